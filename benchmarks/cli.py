"""Each command from the start of its process to the end, and what scrubbing a server's secrets costs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Options, Row, compare, installed, rounds, row
from mcpshield.detect.known import KnownSecrets
from mcpshield.detect.trees import encode
from mcpshield.messages import Event
from mcpshield.policy import Limits
from mcpshield.store import queue, trail
from mcpshield.store.opening import open_store
from mcpshield.store.records import Request

EVENTS, HELD, LIVE_TOOLS = 100_000, 100, 100
BOUNDS = {"--help": 0.2, "scan tools.json --format json": 1.0}
# These exit with 1 if the corpus has a finding.
MAY_FIND = {"scan", "lock", "verify"}
QUICK = [*BOUNDS, "review"]
# In each line, ID stands for another held request at every run.
COMMANDS = [
    *QUICK,
    *("log --verify", "log --verdict deny", "explain ID", "approve ID --yes", "reject ID", "plugins"),
    *("secrets list", "tokens list", "servers list", "demo", "init config.json --yes -o -"),
    *("lock config.json --yes --lock a.lock", "verify config.json --yes --lock a.lock"),
]


def _prepare(folder: Path, tools: list[object], corpus: Path | None) -> None:
    store = open_store(folder / "state")
    calls = [
        Event("call", "notes", "get_note", "allow", fingerprint=f"blake3:{n:064}") for n in range(EVENTS)
    ]
    trail.append(store, calls)
    held = [Request(f"{n:012}", "call", "notes", "delete", "destructive", "it deletes") for n in range(HELD)]
    queue.hold(store, held, Limits())
    (folder / "tools.json").write_text(json.dumps({"tools": tools}))
    server = {
        "command": sys.executable,
        "args": ["-m", "benchmarks.servers", str(LIVE_TOOLS), str(corpus or "")],
        "cwd": str(Path(__file__).parents[1]),
    }
    (folder / "config.json").write_text(json.dumps({"mcpServers": {"live": server}}))


async def rows(options: Options) -> AsyncIterator[Row]:
    lines, ids = options.pick(QUICK, COMMANDS), (f"{n:012}" for n in range(HELD))
    corpus = options.corpus
    tools = inputs.rows(corpus, "tools-benign", "tool") if corpus else inputs.tools(6495, None)
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(state := Path(folder, "state"))
        _prepare(Path(folder), tools, corpus)
        env = installed(folder, state)

        def run(*words: str) -> None:
            command = [sys.executable, *(next(ids) if word == "ID" else word for word in words)]
            done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
            assert done.returncode <= (1 if MAY_FIND.intersection(words) else 0), done
            assert "Traceback" not in done.stderr, done
            if "scan" in words:
                assert json.loads(done.stdout)["scanned"] == {"tool": len(tools)}

        sides = {line: partial(run, "-m", "mcpshield", *line.split()) for line in reversed(lines)}
        sides["python"] = partial(run, "-c", "import typer")
        seconds = await rounds(sides, times=1, count=options.pick(3, 9))
    for line in lines:
        name, taken = f"`mcpshield {line}`", seconds[line]
        if bound := BOUNDS.get(line):
            yield row(name, taken, [bound] * len(taken), "the bound", most=1)
        else:
            yield row(name, taken, seconds["python"], "Python importing typer")

    known = KnownSecrets(os.urandom(20).hex() for _ in range(5))
    for size, label, times in ((1024, "1 KB", 500), (2**20, "1 MB", 5)):
        result = inputs.result("prose", size, 0, options.corpus)
        yield await compare(
            f"looking for 5 secrets in a {label} result",
            *(partial(known.scrub, result), partial(encode, result), "encoding it"),
            times=times,
            count=9,
        )
