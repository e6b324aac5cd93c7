"""An agent in a process of its own: it calls the tool named on each line of input, and prints the answer."""

import json
import sys

import anyio
from mcp import Client, StdioServerParameters

from mcpshield import Shield
from mcpshield.testing import text_of


async def main(entry):
    async with Client(Shield().wrap(StdioServerParameters(**entry), name="notes")) as client:
        while name := (await anyio.to_thread.run_sync(sys.stdin.readline)).strip():
            print(text_of(await client.call_tool(name, {})), flush=True)


if __name__ == "__main__":
    anyio.run(main, json.loads(sys.argv[1]))
