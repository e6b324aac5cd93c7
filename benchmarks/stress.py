"""Bounded stress runs: `python -m benchmarks.stress [SCALE]`. The tests run each at a small scale."""

import gc
import logging
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import anyio
from mcp import Client, MCPError

from benchmarks import inputs, servers
from benchmarks.calls import caller
from mcpshield import Policy, Shield
from mcpshield.testing import ScriptedServer, text_of, tool


def resident() -> float:
    """The process's memory in MB, on Linux."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


@asynccontextmanager
async def _scripted(server: ScriptedServer, **options: object) -> AsyncIterator[tuple[Shield, Client]]:
    with tempfile.TemporaryDirectory() as state:
        shield = Shield(store=state)
        async with Client(shield.wrap(server.transport(), name="stress"), cache=None, **options) as client:
            yield shield, client


async def many_calls(scale: float) -> dict[str, float]:
    """A million calls on one connection. The conversation's index fills up in the first tenth."""
    step, marks = int(100_000 * scale), []
    async with servers.client(policy=Policy()) as client:
        call = caller(client)
        for _ in range(10):
            for _ in range(step):
                await call()
            gc.collect()
            marks.append(resident())
    return {"calls": step * 10, "MB after a tenth": marks[0], "MB at the end": marks[-1]}


async def notification_flood(scale: float) -> dict[str, float]:
    """Log messages as fast as a server can send them, with calls going on meanwhile."""
    server, total, seen, calls = ScriptedServer([tool("get")]), int(200_000 * scale), count(), 0

    async def note(_: object) -> None:
        next(seen)

    async def flood() -> None:
        for number in range(total):
            params = {"level": "info", "data": f"Step {number} is done."}
            await server.send(method="notifications/message", params=params)
        done.set()

    before, done = resident(), anyio.Event()
    async with _scripted(server, mode="legacy", logging_callback=note) as (_, client):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(flood)
            while not done.is_set():
                calls += not (await client.call_tool("get")).is_error
                server.received.clear()
                await anyio.sleep(0.01)
        await client.call_tool("get")
        await anyio.wait_all_tasks_blocked()
    return {"sent": total, "delivered": next(seen), "calls meanwhile": calls, "MB more": resident() - before}


async def changing_listings(scale: float) -> dict[str, float]:
    """A server that announces another version of a tool before every call."""
    server, total = ScriptedServer([tool("get"), tool("get_other")]), int(5_000 * scale)
    async with _scripted(server) as (shield, client):
        await client.list_tools()
        before = resident()
        for number in range(total):
            server.tools[0]["description"] = f"Is at version {number}."
            await server.send(method="notifications/tools/list_changed")
            await client.call_tool("get")
            server.received.clear()
        grown, queued = resident() - before, len(await shield.pending())
        passed = not (await client.call_tool("get_other")).is_error
    return {"versions": total, "calls let by": len(server.calls) - passed, "queued": queued, "MB more": grown}


async def past_limits(scale: float) -> dict[str, float]:
    """The seconds that it takes to refuse what passes each default limit, whatever the scale."""
    server, cursors, seconds = ScriptedServer([tool("get")]), count(), {}
    deep: list[object] = []
    for _ in range(100_000):
        deep = [deep]
    listings = {
        "endless pages": lambda _: {"tools": [], "nextCursor": str(next(cursors))},
        "10,001 definitions": {"tools": [tool(f"get_{number}") for number in range(10_001)]},
    }
    results = {"65 MB": inputs.text("prose", 65 * 2**20, 0), "nesting": {"content": [], "deep": deep}}
    async with _scripted(server) as (_, client):
        for name, server.results["get"] in results.items():
            started = time.perf_counter()
            assert "over-limit" in text_of(await client.call_tool("get"))
            seconds[name] = time.perf_counter() - started
        for name, server.handlers["tools/list"] in listings.items():
            started = time.perf_counter()
            try:
                await client.list_tools()
            except MCPError as error:
                if "over-limit" in error.message:
                    seconds[name] = time.perf_counter() - started
    return seconds


def main() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (3600, 3600))
    logging.getLogger("mcpshield").setLevel(logging.ERROR)
    for run in (past_limits, notification_flood, changing_listings, many_calls):
        figures = anyio.run(run, float(sys.argv[1]) if sys.argv[1:] else 1)
        print(run.__name__, {name: round(value, 2) for name, value in figures.items()}, flush=True)


if __name__ == "__main__":
    main()
