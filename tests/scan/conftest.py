import json
import sys
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from tests.operate.conftest import cli  # noqa: F401


class Project:
    """A working directory with a client config, whose servers offer what they are told to."""

    def __init__(self, folder):
        self.folder = folder
        self.entries = {}

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def serve(self, name, entry=None, **spec):
        arguments = ["-S", str(Path(__file__).with_name("server.py")), str(self.write(f"{name}.spec", spec))]
        self.configure(name, {"command": sys.executable, "args": arguments, **(entry or {})})

    def configure(self, name, entry):
        self.entries[name] = entry
        self.write("mcp.json", {"mcpServers": self.entries})

    def target(self, name):
        return StdioServerParameters(**self.entries[name])

    def started(self):
        """The servers that have started since this was last asked."""
        marks = sorted(self.folder.glob("*.started"))
        for mark in marks:
            mark.unlink()
        return [mark.stem for mark in marks]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("project", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name in ("HOME", "USERPROFILE", "APPDATA", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return Project(tmp_path / "project")
