"""What `mcpshield proxy` adds to a small stdio call, with every default guard on."""

import sys
import tempfile
from collections.abc import AsyncIterator

from mcp import Client

from benchmarks import servers
from benchmarks.calls import caller, warm
from benchmarks.harness import Options, Row, added, rounds, row

BOUND = 0.3e-3


async def rows(options: Options) -> AsyncIterator[Row]:
    async with servers.target("stdio", [servers.READ], options.corpus) as server:
        with tempfile.TemporaryDirectory() as state:
            words = ["-m", "mcpshield", "proxy", "--name", "benchmark", "--store", state, "--"]
            proxy = server.model_copy(
                update={"command": sys.executable, "args": [*words, server.command, *server.args]}
            )
            for mode, era in options.pick(
                [("auto", "2026-07-28")], [("legacy", "2025-11-25"), ("auto", "2026-07-28")]
            ):
                async with Client(server, mode=mode) as direct, Client(proxy, mode=mode) as proxied:
                    await warm(direct, proxied)
                    sides = {"direct": caller(direct), "proxied": caller(proxied)}
                    seconds = await rounds(sides, times=200, count=options.pick(5, 21))
                extra = added(seconds["proxied"], seconds["direct"])
                yield row(f"proxy, 1 KB result, {era}", seconds["proxied"], seconds["direct"], "direct")
                yield row(f"proxy, time added, {era}", extra, [BOUND] * len(extra), "the bound", most=1)
