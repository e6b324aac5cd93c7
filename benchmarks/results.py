"""Large results: their cost against the bare SDK, how it grows, and how long they hold the event loop."""

import time
import tracemalloc
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from benchmarks import servers
from benchmarks.calls import caller, warm
from benchmarks.harness import Options, Row, added, rounds, row
from mcpshield import Policy


async def rows(options: Options) -> AsyncIterator[Row]:
    sizes = options.pick([100, 50_000, 500_000], [100, 50_000, 500_000, 5_000_000, 50_000_000])
    cases = dict.fromkeys(("prose", "code", "non-latin"), sizes) | {"structured": [10_000, 100_000]}
    for kind, sizes in cases.items():
        unit, costs, peaks = "strings" if kind == "structured" else "B", [], []
        async with servers.client() as bare, servers.client(policy=Policy()) as guarded:
            await warm(bare, guarded)
            for size in sizes:
                sides = {
                    "ours": caller(guarded, kind=kind, size=size),
                    "bare": caller(bare, kind=kind, size=size),
                }
                seconds = await rounds(
                    sides, times=max(1, min(200, 200_000 // size)), count=options.pick(3, 5)
                )
                yield row(f"result, {size:,} {unit}, {kind}", seconds["ours"], seconds["bare"], "bare")
                costs.append(added(seconds["ours"], seconds["bare"]))
                peaks.append([await _peak(sides["ours"])])
            name, tenth = f"{sizes[-1]:,} {unit}, {kind}", "a tenth of it"
            yield row(f"growth in time, {name}", costs[-1], costs[-2], tenth, most=12)
            yield row(f"growth in memory, {name}", peaks[-1], peaks[-2], tenth, unit="B", most=12)
            stalls = {side: [await _longest_stall(run) for _ in range(3)] for side, run in sides.items()}
            extra = [max(value, 0) for value in added(stalls["ours"], stalls["bare"])]
            yield row(f"event loop held, over the SDK's own, {name}", extra, [0.01] * 3, "the bound", most=1)


async def _peak(run: Callable[[], Any]) -> float:
    tracemalloc.start()
    try:
        await run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def _longest_stall(run: Callable[[], Any]) -> float:
    longest = 0.0

    async def tick() -> None:
        nonlocal longest
        while True:
            started = time.perf_counter()
            await anyio.sleep(0.001)
            longest = max(longest, time.perf_counter() - started - 0.001)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        await anyio.sleep(0.002)
        await run()
        await anyio.sleep(0.002)
        tasks.cancel_scope.cancel()
    return longest
