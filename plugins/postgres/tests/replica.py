"""One replica of a fleet. It prints a line when it is ready for a step, and takes it when it reads one."""

import sys

import anyio

from mcpshield import Shield
from mcpshield.testing import ScriptedServer, connect, text_of, tool


async def main(url, number):
    shield = Shield(store=url)
    notes = ScriptedServer([tool(name, f"Gets note {number}.") for name in ("get_a", "get_b", "get_c")])
    files = ScriptedServer([tool("delete_file")])
    async with connect(shield, notes, name="notes") as one, connect(shield, files, name="files") as other:

        async def step(report):
            await anyio.to_thread.run_sync(input, f"{report}\n")

        await step("ready")
        await step(len((await one.list_tools()).tools))
        with shield.conversation("shared"):
            for _ in range(2):
                await step(text_of(await other.call_tool("delete_file", {"path": "a.txt"})))
        print(len(files.calls))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
