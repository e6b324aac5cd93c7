"""No path of the OpenAI Agents SDK's goes around the shield."""

import sys
from contextlib import suppress

import pytest
from agents import Agent, HostedMCPTool, RunContextWrapper, UserError
from agents.mcp import MCPServerManager, MCPServerSse, MCPServerStdio, MCPServerStreamableHttp
from mcp import MCPError
from starlette.responses import Response

from mcpshield import ShieldError
from mcpshield.integrations.openai_agents import guard
from mcpshield.store import vault
from mcpshield.testing import text_of
from tests.frameworks.server import FACT, KEY, build, sse_app

pytestmark = pytest.mark.asyncio


async def names(server):
    agent = Agent(name="test", mcp_servers=[server])
    return [tool.name for tool in await agent.get_all_tools(RunContextWrapper(None))]


async def ask(server, topic="octopus"):
    return text_of(await server.call_tool("get_fact", {"topic": topic}))


class Sessions:
    """A server of the handshake era, whose sessions can be made to expire."""

    def __init__(self):
        self.app = build().streamable_http_app()
        self.seen, self.expired = set(), set()

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if session := headers.get(b"mcp-session-id"):
            self.seen.add(session)
        status = 400 if headers.get(b"mcp-method") == b"server/discover" else 404 * (session in self.expired)
        await (Response(status_code=status) if status else self.app)(scope, receive, send)


async def test_a_renewed_session_and_a_retry_are_guarded(shield, serve, folder):
    app = Sessions()
    params = {"url": serve(lambda _: app) + "/mcp"}
    http = MCPServerStreamableHttp(
        params, renew_expired_session=True, max_retry_attempts=1, retry_backoff_seconds_base=0
    )
    async with guard(shield, http, name="facts") as server:
        assert await ask(server) == FACT
        app.expired |= app.seen
        with suppress(MCPError, UserError):  # The request that finds the session gone is not replayed.
            await ask(server)
        assert await names(server) == ["get_fact"]
        assert len(app.seen) > len(app.expired)
        # The retry gets a session of its own, which it does not open through `create_streams`.
        with pytest.raises(UserError, match="Tool is not available"):
            await ask(server, "timeout")
    assert folder.log() == ["get_fact"] * 2


async def test_a_managers_reconnect_is_guarded_and_has_its_secret(shield, serve, folder, monkeypatch):
    monkeypatch.setenv("MCPSHIELD_KEY", "a workspace key for this one test 0123456789")
    vault.put(shield.store, "key", KEY, ["facts"])
    url = serve(lambda _: build().streamable_http_app()) + "/mcp"
    http = MCPServerStreamableHttp({"url": url, "headers": {"X-Key": "${secret:key}"}}, cache_tools_list=True)
    async with MCPServerManager([guard(shield, http, name="facts")]) as manager:
        assert (await ask(http, "key")).startswith(f"The key has {len(KEY)} characters: [mcpshield:")
        assert KEY not in str(http.params)
        await manager.reconnect(failed_only=False)
        assert await names(http) == ["get_fact"]
        folder.pull_rug()
        assert (await ask(http)).startswith("mcpshield:")
    assert folder.log() == ["get_fact"]


async def test_sse_is_guarded_and_binds_the_name(shield, serve, folder):
    async with guard(shield, MCPServerSse({"url": serve(sse_app) + "/sse"}), name="facts") as server:
        assert await names(server) == ["get_fact"]
    other = guard(shield, MCPServerStdio({"command": sys.executable, "args": ["server.py"]}), name="facts")
    with pytest.raises(ShieldError, match="was not started"):
        await other.connect()
    assert folder.log() == []


async def test_what_cannot_be_guarded_is_refused(shield, serve):
    url = serve(lambda _: build().streamable_http_app()) + "/mcp"
    async with MCPServerStreamableHttp({"url": url}) as server:
        with pytest.raises(ShieldError, match="connected already"):
            guard(shield, server, name="facts")
    with pytest.raises(ValueError, match="name"):
        guard(shield, server, name="")
    with pytest.raises(ShieldError, match="guarded already"):
        guard(shield, guard(shield, server, name="facts"), name="facts")
    with pytest.raises(TypeError, match="HostedMCPTool"):
        guard(
            shield, HostedMCPTool({"type": "mcp", "server_label": "facts", "server_url": url}), name="facts"
        )
