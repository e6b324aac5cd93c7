"""`mcpshield scan` on a large saved listing, from the start of its process to the end."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator

import anyio

from benchmarks import inputs
from benchmarks.harness import Options, Row, rounds, row


async def rows(options: Options) -> AsyncIterator[Row]:
    corpus = options.corpus
    tools = inputs._rows(corpus, "tools-benign", "tool") if corpus else inputs.tools(6495, None)
    with tempfile.TemporaryDirectory() as folder:
        listing = anyio.Path(folder, "tools.json")
        await listing.write_text(json.dumps({"tools": tools}))
        # An installed package has its bytecode, which the round that warms up writes here.
        env = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def scan() -> None:
            command = [sys.executable, "-m", "mcpshield", "scan", str(listing), "--format", "json"]
            done = subprocess.run(command, env=env, capture_output=True)
            assert json.loads(done.stdout)["scanned"] == {"tool": len(tools)}

        seconds = (await rounds({"scan": scan}, times=1, count=options.pick(3, 9)))["scan"]
    yield row(f"`scan` of {len(tools):,} tools in a file", seconds, [1.0] * len(seconds), "the bound", most=1)
