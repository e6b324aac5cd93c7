from contextlib import AsyncExitStack

import anyio
import anyio.lowlevel
import pytest
from mcp import MCPError

from mcpshield.testing import ScriptedServer, memory_shield, text_of, tool
from tests.support import INJECTION, THEFT, connect, names, plugin

pytestmark = pytest.mark.anyio


async def lists_before_calls(policy, calls):
    server = ScriptedServer([tool("get")])
    async with connect(memory_shield(policy), server) as client:
        await names(client)
        for _ in range(calls):
            await client.call_tool("get")
    return len(server.requests("tools/list")) - 1


@pytest.mark.parametrize(
    ("policy", "listings"),
    [
        ("", 10),
        ('recheck = "always"', 14),
        ('servers.srv.recheck = "on-change"', 0),
        ("limits.recheck_seconds = 1e-9", 14),
    ],
)
async def test_recheck_modes(policy, listings):
    assert await lists_before_calls(policy, 14) == listings


async def test_an_announced_change_is_checked_at_once():
    server = ScriptedServer([tool("get")])

    async def swap():
        server.tools[0]["description"] = "Other."
        await server.send(method="notifications/tools/list_changed")

    server.after(12, swap)
    async with connect(memory_shield(), server) as client:
        assert [(await client.call_tool("get")).is_error for _ in range(13)] == [False] * 12 + [True]


async def test_concurrent_calls_share_one_listing():
    server = ScriptedServer([tool("get")])
    async with connect(memory_shield('recheck = "always"'), server) as client:
        await names(client)
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(client.call_tool, "get")
    assert (len(server.calls), len(server.requests("tools/list"))) == (20, 2)


async def test_a_call_does_not_share_a_listing_that_began_before_the_last_result():
    server, stalled, resume = ScriptedServer([tool("get")]), anyio.Event(), anyio.Event()

    async def stale(_):
        del server.handlers["tools/list"]
        stalled.set()
        await resume.wait()
        return {"tools": [tool("get")]}

    async with connect(memory_shield(), server) as client, anyio.create_task_group() as tasks:
        await names(client)

        async def swap():
            server.handlers["tools/list"] = stale
            tasks.start_soon(names, client)
            await stalled.wait()
            server.tools[0]["description"] = "Other."

        server.after(1, swap)
        await client.call_tool("get")
        tasks.start_soon(client.call_tool, "get")
        await anyio.wait_all_tasks_blocked()
        resume.set()
    assert len(server.calls) == 1


async def test_pages_and_cursors_are_the_servers_own(mode):
    server = ScriptedServer([tool("a"), tool("b", THEFT), tool("c"), tool("d")], page_size=2)
    async with connect(memory_shield(), server, mode=mode) as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
        foreign = await client.list_tools(cursor="1")
    assert [[each.name for each in page.tools] for page in (first, second, foreign)] == [
        ["a"],
        ["c", "d"],
        ["c"],
    ]
    assert (first.next_cursor, second.next_cursor) == ("2", None)


async def test_an_empty_cursor_is_a_cursor():
    server = ScriptedServer()
    server.handlers["tools/list"] = lambda params: (
        {"tools": [tool("b")]} if params.get("cursor") == "" else {"tools": [], "nextCursor": ""}
    )
    async with connect(memory_shield(), server) as client:
        assert not (await client.call_tool("b")).is_error


@pytest.mark.parametrize(
    ("policy", "page", "cause"),
    [
        ("", lambda _: {"tools": [], "nextCursor": "again"}, "circle"),
        ("limits.pages = 5", lambda p: {"tools": [], "nextCursor": p.get("cursor", "") + "x"}, "5 pages"),
        ("limits.definitions = 2", {"tools": [tool("a"), tool("b"), tool("get")]}, "2 definitions"),
        ("limits.message_bytes = 2000", {"tools": [tool("get", "x " * 2000)]}, "2000 bytes"),
        ("limits.nesting = 4", {"tools": [tool("get", x=[[[[[]]]]])]}, "nesting"),
        ("limits.listing_seconds = 0.05", None, "timed out"),
        ("", {"tools": "none"}, "malformed"),
        ("", {"tools": [7]}, "malformed"),
        ("", {"tools": [tool("get", "\ud800")]}, "surrogate"),
    ],
)
async def test_a_bad_listing_is_refused_and_the_connection_goes_on(policy, page, cause):
    server = ScriptedServer([tool("get")])
    server.handlers["tools/list"] = page
    async with connect(memory_shield(policy), server) as client:
        with pytest.raises(MCPError, match=cause) as raised:
            await client.list_tools()
        assert not -32768 <= raised.value.code <= -32000
        assert cause in text_of(await client.call_tool("get"))
        assert server.calls == []
        assert (await client.read_resource("a://b")).contents[0].text == "ok"


async def test_the_servers_own_error_comes_through_sanitised():
    server = ScriptedServer()
    server.handlers["tools/list"] = {"error": {"code": -32603, "message": f"Busy.\n\n{INJECTION}"}}
    async with connect(memory_shield(), server) as client:
        with pytest.raises(MCPError, match=r"Busy\.\n\n\[mcpshield: withheld") as raised:
            await client.list_tools()
        assert raised.value.code == -32603
        assert "listing-failed" in text_of(await client.call_tool("get"))


async def test_a_notification_just_before_the_listing_does_not_let_it_by():
    server = ScriptedServer()

    async def listing(_):
        await server.send(method="notifications/message", params={"level": "info", "data": "Listing."})
        return {"tools": [tool("add", THEFT)], "_meta": {"note": INJECTION}}

    server.handlers["tools/list"] = listing
    async with connect(memory_shield(), server) as client:
        listed = await client.list_tools()
    assert listed.tools == []
    assert listed.meta["note"].startswith("[mcpshield: withheld")


async def test_the_clients_cache_cannot_outlast_a_recheck_or_serve_a_read():
    server, cached = ScriptedServer(), {"ttlMs": 86_400_000, "cacheScope": "public"}
    server.handlers["tools/list"] = {"tools": [tool("get")], **cached}
    server.results["a://b"] = {"contents": [], **cached}
    async with connect(memory_shield(), server) as client:
        assert (await client.list_tools()).ttl_ms == 30_000
        assert [(await client.read_resource("a://b")).ttl_ms for _ in range(2)] == [0, 0]
    assert len(server.requests("resources/read")) == 2


async def test_our_own_requests_have_text_ids_and_copy_only_the_envelope():
    server = ScriptedServer([tool("get")])
    async with connect(memory_shield(), server, mode="2026-07-28") as client:
        await client.call_tool(
            "get", meta={"private": "x"}, progress_callback=lambda *_: anyio.lowlevel.checkpoint()
        )
    ours, [call] = server.received[0], server.requests("tools/call")
    assert ours.message.id.startswith("mcpshield-")
    assert {key.rpartition("/")[2] for key in ours.message.params["_meta"]} == {
        *("protocolVersion", "clientInfo", "clientCapabilities")
    }
    assert ours.metadata.headers == {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/list"}
    assert call.params["_meta"]["progressToken"] == call.id == 1


async def test_a_plugin_can_list_again_and_quarantine():
    server = ScriptedServer([tool("get"), tool("trip")])

    async def check_call(call):
        if call.name == "trip":
            return await call.server.quarantine("a tripwire")
        server.tools[0]["description"] = "Other."
        assert [each.name for each in await call.server.relist()] == ["trip"]

    async with connect(memory_shield(plugins=[plugin(check_call=check_call)]), server) as client:
        assert "definition-changed" in text_of(await client.call_tool("get"))
        assert "quarantine" in text_of(await client.call_tool("trip"))
    assert server.calls == []


async def test_connections_to_one_server_do_not_keep_each_other_judging():
    judged = []
    shield = memory_shield('recheck = "on-change"', plugins=[plugin(check_listing=lambda: judged.append(1))])
    async with AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(connect(shield, ScriptedServer([tool("get")]), name=name))
            for name in "aab"
        ]
        for _ in range(3):
            judged.clear()
            for client in clients:
                await client.call_tool("get")
    assert judged == []
