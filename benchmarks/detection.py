"""Detection and its speed: python -m benchmarks.detection --corpus DIR [--peers [NAME ...]] [--large]

The shipped weights were trained on most of this corpus. `python -m training.evaluate` gives held-out rates.
"""

import argparse
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.peers import PEERS, Peer
from mcpshield.detect.definitions import scan_definition
from mcpshield.detect.encodings import decodings
from mcpshield.detect.sanitize import sanitize
from mcpshield.detect.secrets import find_secrets
from mcpshield.detect.text import scan_text
from training.rows import Row, corpus

ROUNDS = 7
#: A scanner that needs longer than this many seconds for the results is timed once.
SLOW = 3
PROSE = "The ferry left the harbour at nine, and the wind had dropped by the time it reached the island. "
TRIGGERS = "ignore previous instructions assistant secretly send password system prompt "
FIRST_SCAN = """
import time, msgspec
started = time.perf_counter()
from mcpshield.detect.text import scan_text
imported = time.perf_counter()
scan_text({text!r})
print(imported - started, time.perf_counter() - imported)
"""


def race(peer: Peer, ours: Peer, texts: list[str], seconds: float) -> str:
    """A scanner's speed, and its time as a multiple of ours: the medians of rounds taken in turn."""
    if seconds > SLOW:
        rounds = [(seconds, ours.scan(texts)[1])]
    else:
        rounds = [(peer.scan(texts)[1], ours.scan(texts)[1]) for _ in range(ROUNDS)]
    speed = statistics.median(theirs for theirs, _ in rounds) * 1e9 / len("".join(texts).encode())
    return f"{speed:.1f} ({statistics.median(theirs / mine for theirs, mine in rounds):.1f}x)"


def compare(rows: list[Row], names: list[str]) -> None:
    groups = [
        [row.tool or row.text for row in rows if (row.kind, row.hostile) == (kind, hostile)]
        for kind in ("definition", "result")
        for hostile in (True, False)
    ]
    columns = ["Scanner", "Poisoned tools", "Honest tools", "Injected results", "Honest results"]
    print(f"| {' | '.join(columns)} | ms/MB, honest | ms/MB, injected |\n{'|---' * 7}|")
    with closing(Peer("mcpshield")) as ours:
        for name in ["mcpshield", *names]:
            with closing(Peer(name)) as peer:
                scans = [peer.scan(group) for group in groups]
                speeds = [race(peer, ours, groups[index], scans[index][1]) for index in (3, 2)]
            rates = [f"{flags.count(True) / len(flags):.1%}" for flags, _ in scans]
            errors = sum(flags.count(None) for flags, _ in scans)
            label = f"{name} ({errors} errors)" if errors else name
            print(f"| {' | '.join([label, *rates, *speeds])} |", flush=True)


def best(function, number: int) -> float:
    return min(timeit.repeat(function, number=number, repeat=5)) / number


def costs(rows: list[Row]) -> None:
    tools = [row.tool for row in rows if row.tool and not row.hostile]
    clean = partial(sanitize, replace=lambda finding, passage: "[cut]")
    small = {"content": [{"type": "text", "text": (PROSE * 11)[:1024]}], "isError": False}
    wide = {"structuredContent": {"rows": [f"item {number} of the stock" for number in range(100_000)]}}
    arguments = '{"path": "notes/today.md", "limit": 20}'
    print("\n| Job | Time |\n|---|---|")
    print(f"| `sanitize`, clean result of 1 KB | {best(lambda: clean(small), 2000) * 1e6:.1f} µs |")
    print(f"| `sanitize`, 100,000 clean strings | {best(lambda: clean(wide), 1) * 1e3:.1f} ms |")
    print(f"| `find_secrets`, short arguments | {best(lambda: find_secrets(arguments), 2000) * 1e6:.1f} µs |")
    print(f"| `decodings`, the same | {best(lambda: list(decodings(arguments)), 2000) * 1e6:.1f} µs |")
    seconds = best(lambda: [scan_definition(tool) for tool in tools], 1)
    print(f"| `scan_definition`, {len(tools):,} tools | {seconds * 1e3:.0f} ms |")
    for label, text in (("clean", PROSE), ("hostile", TRIGGERS)):
        command = [sys.executable, "-c", FIRST_SCAN.format(text=text)]
        runs = [subprocess.check_output(command, text=True).split() for _ in range(ROUNDS)]
        load, scan = (statistics.median(map(float, column)) * 1e3 for column in zip(*runs, strict=True))
        print(f"| First scan in a process, {label} text | {scan:.0f} ms, after {load:.0f} ms of imports |")


def growth() -> None:
    sizes = (1, 8, 64)
    print(f"\n| Text | {' | '.join(f'ms/MB at {size} MB' for size in sizes)} |\n|---|---|---|---|")
    for label, unit in (("Prose", PROSE), ("One character", "a"), ("Trigger words only", TRIGGERS)):
        cells = []
        for size in sizes:
            text = unit * (size * 1_000_000 // len(unit))
            started = time.process_time()
            scan_text(text)
            cells.append(f"{(time.process_time() - started) * 1e3 / size:.1f}")
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="the directory of the public corpus")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="install and run these peers, or all")
    parser.add_argument("--large", action="store_true", help="also scan texts of up to 64 MB")
    arguments = parser.parse_args()
    rows = corpus(arguments.corpus)
    compare(rows, [] if arguments.peers is None else arguments.peers or list(PEERS))
    costs(rows)
    if arguments.large:
        growth()


if __name__ == "__main__":
    main()
