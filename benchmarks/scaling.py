"""How a cost grows with its input, and how long it holds the event loop."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import anyio

from benchmarks.harness import Row, added, row

Run = Callable[[], Any]
_STALL = 0.01


def growth(name: str, seconds: list[list[float]], peaks: list[float]) -> Iterator[Row]:
    """The last size against the one before it, which is a tenth of it."""
    yield row(f"growth in time, {name}", seconds[-1], seconds[-2], "a tenth of it", most=12)
    yield row(f"growth in memory, {name}", peaks[-1:], peaks[-2:-1], "a tenth of it", unit="B", most=12)


async def peak(run: Run) -> float:
    tracemalloc.start()
    try:
        await run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def held(name: str, ours: list[float], bare: list[float]) -> Row:
    extra = [max(value, 0) for value in added(ours, bare)]
    return row(
        f"event loop held, over the SDK's own, {name}", extra, [_STALL] * len(extra), "the bound", most=1
    )


async def stalls(run: Run, count: int = 3) -> list[float]:
    """In each of some runs, the longest that another task had to wait."""
    longest: list[float] = []

    async def tick() -> None:
        while True:
            started = time.perf_counter()
            await anyio.sleep(0.001)
            longest[-1] = max(longest[-1], time.perf_counter() - started - 0.001)

    for _ in range(count):
        longest.append(0.0)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tick)
            await anyio.sleep(0.002)
            await run()
            await anyio.sleep(0.002)
            tasks.cancel_scope.cancel()
    return longest
