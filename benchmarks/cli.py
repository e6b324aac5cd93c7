"""How soon the command line answers, and what scrubbing a server's secrets costs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Options, Row, compare, rounds, row
from mcpshield.detect.known import KnownSecrets
from mcpshield.detect.trees import encode
from mcpshield.messages import Event
from mcpshield.store import trail
from mcpshield.store.opening import open_store

EVENTS = 100_000
COMMANDS = {"--help": 0.2, "review": None, "log --verify": None, "log --verdict deny": None}


async def rows(options: Options) -> AsyncIterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        calls = [
            Event("call", "notes", "get_note", "allow", fingerprint=f"blake3:{n:064}") for n in range(EVENTS)
        ]
        trail.append(open_store(Path(folder, "state.db")), calls)
        # An installed package has its bytecode, which the round that warms up writes here.
        env = os.environ | {
            "PYTHONPYCACHEPREFIX": folder,
            "PYTHONDONTWRITEBYTECODE": "",
            "MCPSHIELD_HOME": folder,
        }
        run = partial(subprocess.run, env=env, capture_output=True, check=True)
        sides = {line: partial(run, [sys.executable, "-m", "mcpshield", *line.split()]) for line in COMMANDS}
        sides["python"] = partial(run, [sys.executable, "-c", "import typer"])
        seconds = await rounds(sides, times=1, count=options.pick(3, 9))
    for line, bound in COMMANDS.items():
        name = f"`mcpshield {line}`" + f", {EVENTS:,} events" * line.startswith("log")
        if bound:
            yield row(name, seconds[line], [bound] * len(seconds[line]), "the bound", most=1)
        yield row(name, seconds[line], seconds["python"], "Python importing typer")

    known = KnownSecrets(os.urandom(20).hex() for _ in range(5))
    for size, label, times in ((1024, "1 KB", 500), (2**20, "1 MB", 5)):
        result = inputs.result("prose", size, 0, options.corpus)
        yield await compare(
            f"looking for 5 secrets in a {label} result",
            *(partial(known.scrub, result), partial(encode, result), "encoding it"),
            times=times,
            count=9,
        )
