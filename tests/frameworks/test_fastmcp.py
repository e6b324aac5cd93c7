"""No path of fastmcp's goes around the shield."""

import gc
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from fastmcp import Client, FastMCP
from fastmcp.client.transports import ClientTransport, SSETransport, StdioTransport, StreamableHttpTransport
from fastmcp.server import create_proxy
from mcp import ClientSession

from mcpshield import ShieldError
from mcpshield.integrations.fastmcp import guard
from mcpshield.store import vault
from mcpshield.testing import memory_shield, text_of
from tests.frameworks.server import FACT, KEY, build, sse_app
from tests.support import until

pytestmark = pytest.mark.asyncio
ENTRY = {"command": sys.executable, "args": ["server.py"]}


async def names(client):
    return [tool.name for tool in await client.list_tools()]


async def ask(client, topic="octopus"):
    return text_of(await client.call_tool_mcp("get_fact", {"topic": topic}))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_http_clones_reconnects_and_proxies_are_guarded(shield, serve, folder, mode):
    url = serve(lambda _: build().streamable_http_app()) + "/mcp"
    client = Client(guard(shield, url, name="facts"), mode=mode, auth="bearer-token", verify=True)
    clients = [client, client, client.new(), Client(create_proxy(client.new()))]
    for each in clients:
        async with each:
            assert await names(each) == ["get_fact"]
            assert await ask(each) == FACT
    folder.pull_rug()
    async with client.new() as clone:
        assert (await ask(clone)).startswith("mcpshield:")
    assert folder.log() == ["get_fact"] * len(clients)


async def test_sse_is_guarded(shield, serve):
    async with Client(guard(shield, SSETransport(serve(sse_app) + "/sse"), name="facts")) as client:
        assert await names(client) == ["get_fact"]


async def test_another_command_is_held_before_it_starts(shield, folder):
    async with Client(guard(shield, {"mcpServers": {"facts": ENTRY}}, name="facts")) as client:
        assert await names(client) == ["get_fact"]
    await client.close()
    other = guard(shield, StdioTransport(sys.executable, ["server.py", "--other"]), name="facts")
    with pytest.raises(RuntimeError, match="was not started"):
        await Client(other).__aenter__()
    with pytest.raises(ShieldError, match="was not started"):
        await other.connect()
    assert folder.log() == ["started"]


async def test_a_kept_process_has_its_secret_and_ends_with_its_transport(folder, monkeypatch):
    monkeypatch.setenv("MCPSHIELD_KEY", "a workspace key for this one test 0123456789")
    shield = memory_shield('servers.facts.env = {KEY = "${secret:key}"}')
    vault.put(shield.store, "key", KEY, ["facts"])
    original = StdioTransport(**ENTRY)
    transport = guard(shield, original, name="facts")
    assert isinstance(transport, StdioTransport)
    assert original.env is None
    del original
    for _ in range(2):
        async with Client(transport) as client:
            answer = await ask(client, "key")
            assert answer.startswith(f"The key has {len(KEY)} characters: [mcpshield:")
    assert folder.log() == ["started", "get_fact", "get_fact"]
    assert psutil.Process().children()
    del transport, client
    await until(lambda: gc.collect() is not None and not psutil.Process().children())


async def test_headers_are_filled_and_can_be_changed_later(shield, serve, monkeypatch):
    monkeypatch.setenv("MCPSHIELD_KEY", "a workspace key for this one test 0123456789")
    url = serve(lambda _: build().streamable_http_app()) + "/mcp"
    transport = guard(shield, StreamableHttpTransport(url, {"X-Key": "${secret:key}"}), name="facts")
    for key in (KEY, KEY + "-rotated"):
        vault.put(shield.store, "key", key, ["facts"])
        async with Client(transport) as client:
            assert (await ask(client, "key")).startswith(f"The key has {len(key)} characters: [mcpshield:")
    transport.headers["X-Key"] = "plain"
    async with Client(transport) as client:
        assert await ask(client, "key") == "The key has 5 characters: plain"


async def test_an_in_process_servers_pins_last_as_long_as_the_shield(shield):
    def version(description):
        server = FastMCP("own")
        server.tool(lambda: FACT, name="get_fact", description=description)
        return server

    restarted = memory_shield(store=shield.store)
    for each, description, listed in [(shield, "One.", 1), (shield, "Two.", 0), (restarted, "Two.", 1)]:
        async with Client(guard(each, version(description), name="own")) as client:
            assert len(await names(client)) == listed


async def test_a_transport_that_makes_its_own_session_is_refused(shield, scripted_server):
    class Custom(ClientTransport):
        @asynccontextmanager
        async def connect_session(self, *, transport_options=None, **options):
            async with scripted_server.transport() as streams, ClientSession(*streams) as session:
                yield session

    with pytest.raises(RuntimeError) as caught:
        await Client(guard(shield, Custom(), name="facts")).__aenter__()
    assert "cannot be guarded" in str(caught.value)
    assert not scripted_server.received


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ({"one": ENTRY, "two": ENTRY}, "several servers"),
        ({"one": ENTRY | {"include_tags": ["a"]}}, "transforms"),
    ],
)
async def test_a_config_that_would_hide_its_servers_is_refused(shield, servers, message):
    with pytest.raises(ShieldError, match=message):
        guard(shield, {"mcpServers": servers}, name="facts")


async def test_bad_arguments_fail_at_once(shield):
    with pytest.raises(ValueError, match="name"):
        guard(shield, StdioTransport(**ENTRY), name="")
    with pytest.raises(ShieldError, match="guarded already"):
        guard(shield, guard(shield, StdioTransport(**ENTRY), name="facts"), name="facts")
