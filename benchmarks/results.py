"""Large results and arguments, against the bare SDK."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from benchmarks import inputs, scaling, servers
from benchmarks.calls import caller, warm
from benchmarks.harness import Options, Row, added, rounds, row
from mcpshield import Policy


async def rows(options: Options) -> AsyncIterator[Row]:
    sizes = options.pick([100, 50_000, 500_000], [100, 50_000, 500_000, 5_000_000, 50_000_000])
    cases = [(f"B result, {kind}", sizes, partial(_result, kind)) for kind in ("prose", "code", "non-latin")]
    cases.append(("strings in a result", [10_000, 100_000], partial(_result, "structured")))
    cases.append(("B of arguments", [size * 2 for size in sizes[1:4]], _arguments))
    for case in cases:
        async for each in _rows(options, *case):
            yield each


def _result(kind: str, size: int) -> dict[str, Any]:
    return {"kind": kind, "size": size}


def _arguments(size: int) -> dict[str, Any]:
    return {"content": inputs.text("code", size, 1)}


async def _rows(
    options: Options, what: str, sizes: list[int], arguments: Callable[[int], dict[str, Any]]
) -> AsyncIterator[Row]:
    costs, peaks = [], []
    async with servers.client() as bare, servers.client(policy=Policy()) as guarded:
        await warm(bare, guarded)
        for size in sizes:
            name = f"{size:,} {what}"
            ours, theirs = (caller(client, **arguments(size)) for client in (guarded, bare))
            times = max(1, min(200, 200_000 // size))
            seconds = await rounds({"ours": ours, "bare": theirs}, times=times, count=options.pick(3, 5))
            yield row(name, seconds["ours"], seconds["bare"], "bare")
            costs.append(added(seconds["ours"], seconds["bare"]))
            peaks.append(await scaling.peak(ours))
            if size >= 100_000:
                yield scaling.held(name, await scaling.stalls(ours), await scaling.stalls(theirs))
    for each in scaling.growth(name, costs, peaks):
        yield each
