"""Times things side by side, in interleaved rounds, so that a busy machine slows them alike."""

import gc
import inspect
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec


class Options(msgspec.Struct, frozen=True):
    quick: bool = False
    corpus: Path | None = None
    peers: bool = False

    def pick(self, quick: Any, full: Any) -> Any:
        return quick if self.quick else full


class Row(msgspec.Struct, frozen=True):
    """`ratio` is ours over theirs: the median of the rounds, with the quartiles in `low` and `high`."""

    name: str
    ours: float
    theirs: float
    against: str
    ratio: float
    low: float
    high: float
    unit: str = "s"
    most: float | None = None

    @property
    def missed(self) -> bool:
        return self.most is not None and self.ratio > self.most


async def rounds(sides: dict[str, Callable[[], Any]], *, times: int, count: int) -> dict[str, list[float]]:
    """The seconds that each side takes per run, in each of `count` rounds of `times` runs."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    gc.collect()
    for index in range(count + 1):
        for name in sides if index % 2 else reversed(sides):
            run, started = sides[name], time.perf_counter()
            if inspect.iscoroutinefunction(run):
                for _ in range(times):
                    await run()
            else:
                for _ in range(times):
                    run()
            if index:  # The first round warms up.
                seconds[name].append((time.perf_counter() - started) / times)
    return seconds


def row(name: str, ours: list[float], theirs: list[float], against: str, **more: Any) -> Row:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    low, ratio, high = statistics.quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    return Row(name, statistics.median(ours), statistics.median(theirs), against, ratio, low, high, **more)


async def compare(
    name: str,
    ours: Callable[[], Any],
    theirs: Callable[[], Any],
    against: str,
    *,
    times: int,
    count: int,
    each: int = 1,
    most: float | None = None,
) -> Row:
    """One row. A run that does `each` things is reported per thing."""
    seconds = await rounds({"ours": ours, "theirs": theirs}, times=times, count=count)
    mine, other = ([value / each for value in seconds[side]] for side in ("ours", "theirs"))
    return row(name, mine, other, against, most=most)


def installed(folder: str, home: Path) -> dict[str, str]:
    """A child's variables. An installed package has its bytecode, which a first run writes to `folder`."""
    return os.environ | {
        "PYTHONPYCACHEPREFIX": folder,
        "PYTHONDONTWRITEBYTECODE": "",
        "MCPSHIELD_HOME": str(home),
    }


def added(seconds: list[float], base: list[float]) -> list[float]:
    return [one - other for one, other in zip(seconds, base, strict=True)]


def amount(value: float, unit: str) -> str:
    steps = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], "B": [(1e6, "MB"), (1e3, "KB")]}.get(
        unit, [(1, unit)]
    )
    scale, name = next((step for step in steps if abs(value) >= step[0]), steps[-1])
    return f"{value / scale:,.{0 if value / scale >= 100 else 1}f} {name}"
