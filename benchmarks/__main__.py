"""Runs the benchmarks, and prints ratios that were measured side by side."""

import argparse
import logging
import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import anyio
import msgspec

from benchmarks.chart import chart
from benchmarks.harness import Options, Row, amount

GROUPS = (
    "chain",
    "pinning",
    "calls",
    "guards",
    "results",
    "startup",
    "cli",
    "proxy",
    "gateway",
    "middleware",
)


class Run(msgspec.Struct):
    machine: str
    rows: list[Row]


def line(row: Row, earlier: Row | None) -> str:
    ratio = f"{row.ratio:.2f}x ({row.low:.2f} to {row.high:.2f})"
    if 0 < row.low <= row.ratio < 0.5 and row.against != "the bound":
        ratio = f"1/{1 / row.ratio:.1f} (1/{1 / row.low:.1f} to 1/{1 / row.high:.1f})"
    target = "" if row.most is None else f"{row.most:g}x" if row.most >= 1 else f"1/{1 / row.most:g}"
    target += " MISSED" * row.missed
    target += f" (was {earlier.ratio:.2f}x)" if earlier else ""
    theirs = f"{amount(row.theirs, row.unit)}, {row.against}"
    return f"| {row.name} | {amount(row.ours, row.unit)} | {theirs} | {ratio} | {target.strip()} |"


async def measure(groups: list[str], options: Options, earlier: dict[str, Row]) -> Run:
    software = f"Python {platform.python_version()}, mcp {version('mcp')}"
    machine = f"{platform.machine()}, {os.cpu_count()} cores, {software}"
    run = Run(machine, [])
    print(f"{machine}\n\n| Case | mcpshield | Against | Ratio (quartiles) | At most |\n|---|---|---|---|---|")
    for group in groups:
        async for row in import_module(f"benchmarks.{group}").rows(options):
            run.rows.append(row)
            print(line(row, earlier.get(row.name)), flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="NAME", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and sizes: under a minute")
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="use real tools and results from here")
    parser.add_argument("--peers", action="store_true", help="install and run the peers too")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here too")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the headline rows as SVG")
    parser.add_argument("--compare", type=Path, metavar="FILE", help="show the ratios of an earlier --json")
    given = parser.parse_args()
    if unknown := set(given.groups) - set(GROUPS):
        parser.error(f"no benchmark is called {unknown.pop()!r}; choose from {', '.join(GROUPS)}")
    earlier = msgspec.json.decode(given.compare.read_bytes(), type=Run).rows if given.compare else []
    logging.getLogger("mcpshield").setLevel(logging.ERROR)
    options = Options(given.quick, given.corpus and given.corpus.absolute(), given.peers)
    run = anyio.run(measure, given.groups or list(GROUPS), options, {row.name: row for row in earlier})
    if given.chart:
        given.chart.write_text(chart(run.rows), encoding="utf-8")
    if given.json:
        given.json.write_bytes(msgspec.json.format(msgspec.json.encode(run)))


if __name__ == "__main__":
    main()
