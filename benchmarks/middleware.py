"""The time that mcpshield adds, against the time that Deconvolute adds, both with their defaults.

Deconvolute is installed in an environment of its own, and both are then timed there in one process.
"""

import logging
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import msgspec

from benchmarks import inputs, servers
from benchmarks.calls import caller, warm
from benchmarks.harness import Options, Row, added, rounds, row
from benchmarks.peers import install
from mcpshield import Policy

ROOT = Path(__file__).parents[1]
RULES = '{version: "2.0", default_action: block, servers: {benchmark: {tools: [{name: "*", action: allow}]}}}'


async def rows(options: Options) -> AsyncIterator[Row]:
    if options.peers:
        python = install("middleware", "deconvolute==0.1.5", f"mcp=={version('mcp')}", "-e", str(ROOT))
        done = await anyio.run_process(
            [python, "-m", __name__, str(options.corpus or "")], cwd=ROOT, stderr=None
        )
        for each in msgspec.json.decode(done.stdout, type=list[Row]):
            yield each


@asynccontextmanager
async def _session(side: str, listed: list[Any] | None, corpus: Path | None) -> AsyncIterator[Any]:
    from deconvolute import mcp_guard

    policy = Policy() if side == "ours" else None
    async with servers.client(listed=listed, corpus=corpus, policy=policy, mode="legacy") as client:
        if side != "theirs":
            yield client.session
        else:
            rules = Path(os.environ["DECONVOLUTE_CACHE_DIR"], "policy.yaml")
            await anyio.Path(rules).write_text(RULES)
            yield mcp_guard(client.session, str(rules), init_result=client.session.initialize_result)


async def _measure(corpus: Path | None) -> list[Row]:
    sides = ("bare", "ours", "theirs")
    cases: dict[str, dict[str, list[float]]] = {}
    for _ in range(9):
        for side in sides:
            async with _session(side, inputs.tools(100, corpus), corpus) as session:
                seconds = []
                for _ in range(10):
                    started = time.perf_counter()
                    assert len((await session.list_tools()).tools) > 95
                    seconds.append(time.perf_counter() - started)
            cases.setdefault("first pin of 100 tools", {}).setdefault(side, []).append(seconds[0])
            repeated = cases.setdefault("repeated listing of 100 tools", {})
            repeated.setdefault(side, []).append(statistics.median(seconds[1:]))
    async with (
        _session("bare", None, corpus) as bare,
        _session("ours", None, corpus) as ours,
        _session("theirs", None, corpus) as theirs,
    ):
        await theirs.list_tools()
        await warm(bare, ours, theirs)
        callers = dict(zip(sides, map(caller, (bare, ours, theirs)), strict=True))
        cases["call, 1 KB result"] = await rounds(callers, times=300, count=11)
    return [
        row(
            f"time added to a {name}",
            *(added(seconds[side], seconds["bare"]) for side in sides[1:]),
            "Deconvolute",
            most=1 / 10 if "repeated" in name else 1 / 20,
        )
        for name, seconds in cases.items()
    ]


def _refuse_network(event: str, _: object) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("a benchmark of peers uses no network")


if __name__ == "__main__":
    sys.addaudithook(_refuse_network)
    logging.disable(logging.CRITICAL)
    os.environ.pop("DECONVOLUTE_API_KEY", None)
    with tempfile.TemporaryDirectory() as os.environ["DECONVOLUTE_CACHE_DIR"]:
        measured = anyio.run(_measure, Path(sys.argv[1]) if sys.argv[1] else None)
    sys.stdout.buffer.write(msgspec.json.encode(measured))
