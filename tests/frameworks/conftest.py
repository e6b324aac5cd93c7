import os
import shutil
import socket
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import uvicorn

os.environ.update(
    FASTMCP_CHECK_FOR_UPDATES="off",
    FASTMCP_TELEMETRY_MODE="off",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
)


class Folder:
    """The working directory, through which a test talks to `server.py`."""

    def __init__(self, path):
        self.path = path

    def pull_rug(self):
        (self.path / "pull").touch()

    def log(self):
        return (self.path / "log").read_text().split()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("server.py"), tmp_path)
    (tmp_path / "log").touch()
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path)


@pytest.fixture
def serve():
    """Serves the ASGI app that a function makes for a base URL on loopback, and gives that URL."""

    def start(make):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        base = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(
            uvicorn.Config(make(base), log_config=None, ws="none", timeout_graceful_shutdown=2)
        )
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        return base

    with ExitStack() as stack:
        yield start
