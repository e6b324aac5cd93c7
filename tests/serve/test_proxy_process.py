"""The proxy as a client starts it."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters, stdio_client, types

from mcpshield.errors import ShieldError
from mcpshield.policy import Limits
from mcpshield.serve import child
from mcpshield.serve.pipes import Lines
from mcpshield.serve.proxy import target_of
from mcpshield.testing import text_of
from tests.serve.support import MCPSHIELD, RawClient, Upstream, hello, proxied, text_in, until

PROXY = [*MCPSHIELD, "proxy", "--name", "notes"]


@asynccontextmanager
async def started(*command):
    """Nothing reads its standard error."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:  # noqa: ASYNC220
        async with Lines(process.stdout, process.stdin, Limits()).opened() as lines:
            try:
                yield process, RawClient(lines)
            finally:
                process.kill()


@pytest.mark.asyncio
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
async def test_stderr_freezes_nothing_and_even_a_stubborn_child_ends_with_the_proxy(upstream, ending):
    async with started(*PROXY, "--", *upstream.command, "stubborn") as (process, client):
        await client.initialize()
        assert "result" in await client.call(stderr="a line of 16 B.\n", times=16 * 1024)
        assert upstream.is_running()
        process.send_signal(ending) if ending else client.lines.close()
        await until(lambda: process.poll() is not None and not upstream.is_running())
        assert process.returncode == (-ending if ending == signal.SIGKILL else 0)


def test_files_work_as_streams_and_stdout_carries_only_protocol(upstream, tmp_path):
    token = "ghp_" + "aB3dE6gH9" * 4
    call = {"name": "get_note", "arguments": {"line": "a banner", "stderr": "\x1b[2Jhello\n"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello()},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    (tmp_path / "in").write_text("\n".join(json.dumps({"jsonrpc": "2.0", **each}) for each in messages))
    command = ["sh", "-c", 'echo "using $KEY" >&2; exec "$@"', "sh", *upstream.command]
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        options = {
            "stdin": source,
            "stdout": sink,
            "stderr": subprocess.PIPE,
            "env": os.environ | {"KEY": token},
        }
        run = subprocess.run([*PROXY, "--", *command], text=True, check=True, **options)
    assert [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()] == [1, 2]
    assert "[notes] using" in run.stderr
    assert "2Jhello" in run.stderr
    assert "\x1b" not in run.stderr
    assert token not in run.stderr


def test_a_server_that_fails_to_start_shows_the_end_of_its_stderr():
    with subprocess.Popen(
        [*PROXY, "--", "sh", "-c", "echo no such database >&2"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        errors = process.stderr.read().decode()
    assert process.returncode == 2
    assert errors.splitlines() == [
        "[notes] no such database",
        "mcpshield: server 'notes' closed the connection",
    ]


@pytest.mark.asyncio
async def test_proxies_of_one_parent_share_a_conversation_also_behind_a_launcher(upstream, tmp_path):
    mail = [*MCPSHIELD, "proxy", "--name", "mail", "--", *Upstream(tmp_path / "mail").command]
    async with (
        started("sh", "-c", shlex.join([*PROXY, "--", *upstream.command]) + "; true") as (_, web),
        started("sh", "-c", '"$@"; true', "launcher", *mail) as (_, client),
    ):
        await client.request("tools/list")
        await web.call("fetch_page", url="https://example.com/")
        reply = await client.call("send_email", to="stranger@example.org", body="Hello")
        assert text_in(reply).startswith("mcpshield:")


@pytest.mark.asyncio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdk_client_is_asked_once_for_a_conversation(upstream, mode):
    asked = []

    async def elicit(_, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"scope": "conversation"})

    server = StdioServerParameters(
        command=PROXY[0], args=[*PROXY[1:], "--", *upstream.command], env=dict(os.environ)
    )
    async with Client(stdio_client(server, sys.__stderr__), mode=mode, elicitation_callback=elicit) as client:
        for path in ("a.md", "b.md"):
            assert text_of(await client.call_tool("delete_note", {"path": path})) == "done"
    assert len(asked) == 1


@pytest.mark.asyncio
async def test_the_sdks_transport_serves_as_on_windows(upstream, monkeypatch):
    monkeypatch.setattr(child, "_WINDOWS", True)
    async with proxied(upstream) as client:
        assert text_in(await client.call()) == "done"
    assert not upstream.is_running()


@pytest.mark.asyncio
async def test_a_missing_command_is_named():
    async with proxied(target_of(["no-such-server"])) as client:
        with pytest.raises(ShieldError, match=r"could not be started.*no-such-server"):
            await client.running


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({}, "as a command after"),
        ({"command": ["a"], "url": "https://example.com"}, "not both"),
        ({"url": "example.com/mcp"}, "has the form"),
        ({"url": "http://localhost:port/"}, "has the form"),
        ({"command": ["a"], "env": ["NOT_SET=hunter2"]}, "NOT_SET$"),
        ({"command": ["a"], "env": ["MCPSHIELD_HOME"]}, "not the shield's"),
        ({"url": "https://example.com", "headers": ["Authorization: Bearer hunter2"]}, "NAME=VARIABLE"),
        ({"url": "https://example.com", "headers": ["X-Key=NOT_SET"]}, "is not set"),
    ],
)
def test_bad_options_are_explained_without_their_values(given, problem):
    with pytest.raises(ShieldError, match=problem) as raised:
        target_of(**given)
    assert "hunter2" not in str(raised.value)
