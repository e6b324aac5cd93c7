import gc
import io
import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
from mcp import StdioServerParameters

from mcpshield.cli import main
from mcpshield.store.opening import open_store
from mcpshield.testing import tool


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(monkeypatch):
    """Runs a command with no terminal, in a thread, since some start an event loop."""

    thresholds = gc.get_threshold()

    def command(arguments, stdin):
        with (
            monkeypatch.context() as patch,
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
        ):
            patch.setattr(sys, "argv", ["mcpshield", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            with pytest.raises(SystemExit) as ended:
                main()
        logging.getLogger("mcpshield").setLevel(logging.NOTSET)
        gc.set_threshold(*thresholds)
        return Outcome(ended.value.code, out.getvalue(), err.getvalue())

    with ThreadPoolExecutor(1) as thread:
        yield lambda *arguments, stdin=b"": thread.submit(command, arguments, stdin).result()


@pytest.fixture
def store():
    return open_store(None)


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("MCPSHIELD_KEY", "a workspace key for tests")


class Notes:
    """A real server, and a client config that names it."""

    def __init__(self, folder):
        folder.mkdir()
        self._tools, self.config = folder / "tools.json", folder / "mcp.json"
        self.offer(tool("get_note", "Gets a note."), tool("list_notes", "Lists the notes."))
        self.configure()

    def offer(self, *tools):
        draft = self._tools.with_suffix(".new")
        draft.write_text(json.dumps(tools))
        draft.replace(self._tools)

    def configure(self, *more, **env):
        arguments = ["-I", str(Path(__file__).with_name("server.py")), str(self._tools), *more]
        self.entry = {"command": sys.executable, "args": arguments, "env": env}
        self.config.write_text(json.dumps({"mcpServers": {"notes": self.entry}}))
        self.parameters = StdioServerParameters(**self.entry)

    def starts(self):
        """The environment of each process that was started."""
        path = self._tools.with_name("starts.jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def notes(tmp_path):
    return Notes(tmp_path / "notes")
