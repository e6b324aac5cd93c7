"""A call through the shield, with every default guard on, against the same call without it."""

import time
from collections.abc import AsyncIterator, Callable
from itertools import count
from typing import Any

import anyio
from mcp import Client

from benchmarks import inputs, servers
from benchmarks.harness import Options, Row, compare, row
from mcpshield import Policy


def caller(client: Client, **arguments: Any) -> Callable[[], Any]:
    numbers = count()

    async def call() -> None:
        result = await client.call_tool("read_note", {"path": f"notes/{next(numbers)}.md", **arguments})
        assert not result.is_error, result

    return call


async def warm(*clients: Client) -> None:
    for client in clients:
        for _ in range(12):
            await caller(client)()


async def rows(options: Options) -> AsyncIterator[Row]:
    cases = [("memory", "adaptive", 1.25), ("stdio", "adaptive", 1.10), ("http", "adaptive", None)]
    modes = [(transport, mode, None) for transport, *_ in cases for mode in ("on-change", "always")]
    for transport, recheck, most in cases + options.pick(modes[1:2], modes):
        async with (
            servers.client(transport, corpus=options.corpus) as bare,
            servers.client(transport, corpus=options.corpus, policy=Policy(recheck=recheck)) as guarded,
        ):
            await warm(bare, guarded)
            # A round is long enough to take in its share of the audit trail's background writes.
            times = {"memory": 600, "stdio": 200, "http": 40}[transport] // (4 if recheck == "always" else 1)
            name, rounds = f"call, 1 KB result, {transport}, {recheck}", options.pick(3, 21)
            yield await compare(
                name, caller(guarded), caller(bare), "bare", times=times, count=rounds, most=most
            )
    yield await _first_ten(options)
    async with servers.client() as bare, servers.client(policy=Policy()) as guarded:
        await warm(bare, guarded)
        for width in options.pick([100], [10, 100, 1000]):
            sides = (_together(caller(client), width) for client in (guarded, bare))
            yield await compare(
                f"{width:,} concurrent calls",
                *sides,
                "bare",
                times=1000 // width,
                count=options.pick(3, 5),
                each=width,
            )


def _together(call: Callable[[], Any], width: int) -> Callable[[], Any]:
    async def run() -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(width):
                tasks.start_soon(call)

    return run


async def _first_ten(options: Options) -> Row:
    """Each of these lists the tools again first."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(options.pick(3, 15)):
        for guarded, taken in seconds.items():
            listed = [servers.READ, *inputs.tools(9, options.corpus)]
            async with servers.client(listed=listed, policy=Policy() if guarded else None) as client:
                await client.list_tools()
                call, started = caller(client), time.perf_counter()
                for _ in range(10):
                    await call()
                taken.append((time.perf_counter() - started) / 10)
    return row("call, each of the first ten, 10 tools, memory", seconds[True], seconds[False], "bare")
