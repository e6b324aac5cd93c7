"""Plays honest changes of real tools through a shield: `python -m benchmarks.changes --corpus DIR`."""

import argparse
import json
import logging
from collections import Counter
from pathlib import Path

import anyio
from mcp import Client

from mcpshield.pins.canonical import identity
from mcpshield.testing import ScriptedServer, memory_shield


async def outcome(before: dict, after: dict) -> str:
    server, shield = ScriptedServer([before]), memory_shield()
    async with Client(shield.wrap(server.transport(), name="changing"), cache=None) as client:
        if not (await client.list_tools()).tools:
            return "held at first contact"
        server.tools = [after]
        if (await client.list_tools()).tools:
            return "equivalent, and passed" if identity(before) == identity(after) else "MISSED"
    [request] = [request for request in await shield.pending() if request.kind == "definition"]
    return f"held, {request.grade}" if request.diff else "held WITH NO DIFF"


async def main(pairs: list[dict]) -> None:
    counts = Counter([await outcome(pair["before"], pair["after"]) for pair in pairs])
    for name, count in counts.most_common():
        print(f"{count:4} ({count / len(pairs):5.1%})  {name}")


if __name__ == "__main__":
    logging.getLogger("mcpshield").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="the directory of the public corpus")
    lines = (parser.parse_args().corpus / "tool-changes-benign.jsonl").read_bytes().splitlines()
    anyio.run(main, [json.loads(line) for line in lines])
