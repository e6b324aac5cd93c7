"""What a new process pays: to import the shield, to make one, and for its first connection."""

import json
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from benchmarks.harness import Options, Row, installed, row

PROGRAM = """
import json, sys, time
import anyio, mcp
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import MCPServer

def memory():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 if sys.platform == "linux" else 0

async def connect(transport):
    started = time.perf_counter()
    async with mcp.Client(transport) as client:
        await client.list_tools()
        return time.perf_counter() - started

server = MCPServer("benchmark", log_level="ERROR")
server.add_tool(lambda topic: topic, name="get_fact", description="Gives a fact on a topic.")
anyio.run(connect, InMemoryTransport(server))
bare = anyio.run(connect, InMemoryTransport(server))
started, before = time.perf_counter(), memory()
from mcpshield import Shield
shield = Shield()
made = time.perf_counter() - started, memory() - before
print(json.dumps([*made, anyio.run(connect, shield.wrap(InMemoryTransport(server), name="facts")), bare]))
"""


async def rows(options: Options) -> AsyncIterator[Row]:
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(options.pick(3, 10)):
            env = installed(folder, Path(folder, f"state-{number}"))
            done = await anyio.run_process([sys.executable, "-c", PROGRAM], env=env)
            runs.append(json.loads(done.stdout))
    del runs[0]
    seconds, memory, first, bare = map(list, zip(*runs, strict=True))
    yield row("import and Shield(), after mcp", seconds, [0.15] * len(runs), "the bound", most=1)
    if any(memory):
        yield row("memory of import and Shield()", memory, [30e6] * len(runs), "the bound", unit="B", most=1)
    yield row("first connection and listing in a process", first, bare, "bare")
