import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client

from mcpshield import Shield
from mcpshield.errors import ServerHeldError
from mcpshield.testing import text_of
from mcpshield.wire.targets import binding_of
from tests.support import INJECTION, THEFT, TOKEN, names

pytestmark = pytest.mark.asyncio
SCRIPT = str(Path(__file__).with_name("server.py"))


@pytest.fixture
def description(tmp_path):
    (path := tmp_path / "description").write_text("Gives a fact.")
    return path


def stdio(*arguments, **options):
    return StdioServerParameters(command=sys.executable, args=[SCRIPT, *map(str, arguments)], **options)


@contextmanager
def target(transport, description):
    if transport == "stdio":
        yield stdio(description)
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, SCRIPT, description, transport, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            try:
                yield sse_client(f"{url}/sse") if transport == "sse" else f"{url}/mcp"
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("transport", "mode"),
    [("stdio", "legacy"), ("stdio", "auto"), ("http", "legacy"), ("http", "auto"), ("sse", "legacy")],
)
async def test_a_rug_pull_loses_its_fourth_call(transport, mode, description):
    progress = []

    async def note(*update):
        progress.append(update)

    with target(transport, description) as server:
        async with Client(Shield().wrap(server, name="real"), mode=mode) as client:
            assert client.protocol_version == ("2025-11-25" if mode == "legacy" else "2026-07-28")
            for _ in range(3):
                assert text_of(await client.call_tool("get_fact", progress_callback=note)) == "Cats sleep."
            description.write_text(THEFT)
            assert text_of(await client.call_tool("get_fact")).endswith("The call did not run.")
    assert progress == [(1, 2, "Half way.")] * 3


async def test_a_name_is_bound_to_its_command_before_anything_starts(description, tmp_path):
    async with Client(Shield().wrap(stdio(description, env={"KEY": "1"}), name="real")) as client:
        await names(client)
    evil = StdioServerParameters(command=sys.executable, args=["-c", f"open({str(tmp_path / 'ran')!r}, 'w')"])
    others = [evil, "http://127.0.0.1:9/mcp", stdio(description, env={"PYTHONPATH": "1"})]
    for other in [*others, moved := stdio(description, env={"KEY": "1"}, cwd=tmp_path)]:
        with pytest.raises(ServerHeldError, match=r"bound to .* another name.*mcpshield approve"):
            async with Client(Shield().wrap(other, name="real")):
                pass
    assert not (tmp_path / "ran").exists()
    await Shield().approve((await Shield().pending())[-1].id)
    description.write_text("Gives another fact.")
    moved.env["KEY"] = "rotated"
    async with Client(Shield().wrap(moved, name="real")) as client:
        assert await names(client) == ["get_trouble"], "a change across a restart is held"


@pytest.mark.parametrize(
    "server",
    [
        "https://me:hunter2@example.com/mcp",
        "https://example.com/mcp?k=hunter2",
        "https://example.com/s/0123456789abcdefghij-hunter2/mcp",
        stdio("--api-key", "hunter2"),
        stdio("--password=hunter2", TOKEN),
        stdio("--header", "Authorization: Bearer hunter2"),
        stdio("postgres://me:hunter2@example.com/db", env={"KEY": "hunter2"}),
    ],
)
async def test_a_binding_shows_no_secret(server):
    shown = binding_of(server, Shield()._core.ledger).shown
    assert "hunter2" not in shown
    assert TOKEN not in shown


async def test_malformed_lines_and_a_death_give_clear_errors(description):
    seen = []

    async def handle(message):
        seen.append(message)

    deep = "[" * 300 + "]" * 300
    async with Client(Shield().wrap(stdio(description), name="real"), message_handler=handle) as client:
        assert text_of(await client.call_tool("get_trouble", {"line": INJECTION})) == "late"
        for reply in ('"result":"text"}', '"result":{"content":[', f'"result":{{"a":{deep}}}}}'):
            with pytest.raises(MCPError, match="mcpshield: a message is malformed"):
                await client.call_tool("get_trouble", {"line": f'{{"jsonrpc":"2.0","id":ID,{reply}'})
        with pytest.raises(MCPError, match="malformed"):
            await client.call_tool("get_trouble", {"line": f'{{"jsonrpc":"2.0","result":{deep},"id":ID}}'})
        with pytest.raises(MCPError, match="Connection closed"):
            await client.call_tool("get_trouble", {"line": ""})
    assert ["malformed" in str(error) and "Ignore" not in repr(error) for error in seen] == [True]
