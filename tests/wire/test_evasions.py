"""Odd fields, odd timing and odd plugins that must not open a way around a check."""

import asyncio
import time
from contextlib import suppress

import anyio
import pytest
from mcp import MCPError
from mcp.types import PromptReference

from mcpshield import Approval, Policy, Shield, allow, ask
from mcpshield.pins.diff import diff
from mcpshield.policy import ServerPolicy
from mcpshield.testing import ScriptedServer, memory_shield, text, text_of, tool
from tests.support import INJECTION, THEFT, TOKEN, Approver, connect, names, plugin, until

pytestmark = pytest.mark.anyio


def rendered(words, **more):
    return {"messages": [{"role": "user", "content": {"type": "text", "text": words}}], **more}


@pytest.mark.parametrize("changed", [rendered("New.", error=None), rendered("Third.")])
async def test_a_prompts_text_is_pinned_under_its_own_name_whatever_else_comes(changed):
    results = {"a": "Same.", "b": "Same.", "c": "Third."}
    server = ScriptedServer(prompts=[{"name": name} for name in results], results=results)
    async with connect(memory_shield(), server) as client:
        for name in "abc":
            await client.get_prompt(name)
        results["b"] = changed
        with pytest.raises(MCPError, match="definition-changed"):
            await client.get_prompt("b")


@pytest.mark.parametrize(
    ("mode", "reply"),
    [
        ("auto", {**text("ok"), "error": {"code": -32020}, "requestState": None}),
        ("legacy", {"error": {"code": -32020, "message": "No."}}),
    ],
)
async def test_no_reply_buys_the_next_call_a_pass(mode, reply):
    server, approver = ScriptedServer([tool("delete_file")], results={"delete_file": reply}), Approver()
    async with connect(memory_shield(approver=approver), server, mode=mode) as client:
        for _ in range(2):
            with suppress(MCPError):
                await client.call_tool("delete_file")
    assert len(approver.requests) == len(server.calls) == 2


async def test_a_log_line_cannot_pass_for_an_image():
    server = ScriptedServer()
    async with memory_shield().wrap(server.transport(), name="srv") as (read, _):
        await server.send(method="notifications/message", params={"type": "image", "data": INJECTION})
        assert (await read.receive()).message.params["data"].startswith("[mcpshield: withheld")


async def test_a_listings_own_fields_are_checked():
    server = ScriptedServer()
    server.handlers["tools/list"] = {"tools": [], "resultType": INJECTION, "ttlMs": "86400000"}
    async with connect(memory_shield(), server) as client:
        listed = await client.list_tools()
    assert (listed.result_type[:11], listed.ttl_ms) == ("[mcpshield:", 0)


async def test_a_hostile_copy_of_a_pinned_name_quarantines():
    server = ScriptedServer([tool("get")])
    async with connect(memory_shield(), server) as client:
        await names(client)
        server.tools.append(tool("get", THEFT))
        await names(client)
        server.tools.pop()
        assert "quarantine" in text_of(await client.call_tool("get"))


async def overruns():
    await anyio.to_thread.run_sync(time.sleep, 0.6)


async def awaits_something_cancelled():
    (future := asyncio.get_running_loop().create_future()).cancel()
    await future


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("hook", [overruns, awaits_something_cancelled, lambda: allow(arguments={"a": b""})])
async def test_these_hooks_fail_closed_and_the_connection_goes_on(hook):
    server, store = ScriptedServer([tool("get")]), Shield().store
    async with connect(Shield(store=store), server) as client:
        await names(client)
    shield = memory_shield("limits.hook_seconds = 0.5", store=store, plugins=[plugin(check_call=hook)])
    async with connect(shield, server) as client:
        assert "Plugin.check_call" in text_of(await client.call_tool("get"))
        assert await names(client) == ["get"]


async def test_a_rewritten_uri_cannot_reach_a_held_resource():
    server = ScriptedServer(resources=[{"name": "a", "uri": "x://held", "description": INJECTION}])
    async with connect(
        memory_shield(plugins=[plugin(check_call=lambda: allow(arguments={"uri": "x://held"}))]), server
    ) as client:
        await client.list_resources()
        with pytest.raises(MCPError, match="mcpshield"):
            await client.read_resource("x://other")
    assert server.requests("resources/read") == []


async def test_a_lasting_approval_of_a_read_covers_that_uri_alone():
    approver = Approver(Approval("always"))
    shield = memory_shield(plugins=[plugin(check_call=lambda: ask("sure?"))], approver=approver)
    async with connect(shield, ScriptedServer()) as client:
        for uri in ("a://1", "a://1", "a://2"):
            await client.read_resource(uri)
    assert [request.name for request in approver.requests] == ["a://1", "a://2"]


async def changed_server(shield, count):
    server = ScriptedServer([tool("get"), *(tool(f"get_{number}") for number in range(count))])
    async with connect(shield, server) as client:
        await names(client)
    for each in server.tools[1:]:
        each["inputSchema"]["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    return server


async def test_the_sdks_listing_after_a_call_asks_nobody():
    shield = memory_shield(approver=(approver := Approver()))
    async with connect(shield, await changed_server(shield, 1)) as client:
        assert text_of(await client.call_tool("get")) == "ok"
        assert approver.requests == []
        assert await names(client) == ["get", "get_0"]


@pytest.mark.parametrize("answer", [False, True])
async def test_one_answer_covers_a_cosmetic_group(answer):
    shield = memory_shield(approver=(approver := Approver(answer)))
    async with connect(shield, await changed_server(shield, 20)) as client:
        assert len(await names(client)) == 1 + 20 * answer
    assert len(approver.requests) == 1


async def test_a_shared_question_outlives_its_first_asker():
    shield = memory_shield(approver=(approver := Approver(gated=True)))
    server = await changed_server(shield, 1)
    async with connect(shield, server) as client, anyio.create_task_group() as second:
        async with anyio.create_task_group() as first:
            first.start_soon(client.call_tool, "get_0")
            await approver.asked.wait()
            second.start_soon(client.call_tool, "get_0")
            await until(
                lambda: (
                    shield._core.asking
                    and next(iter(shield._core.asking.values()))[0].statistics().tasks_waiting
                )
            )
            first.cancel_scope.cancel()
        approver.gate.set()
    assert len(server.calls) == 1


async def test_an_approval_for_the_conversation_reaches_the_one_after_a_restart():
    server = ScriptedServer([tool("delete_file")])
    for restarted in (False, True):
        async with connect(shield := Shield(), server) as client:
            assert (await client.call_tool("delete_file")).is_error
            if restarted:
                await shield.approve((await shield.pending())[0].id, scope="conversation")
                assert not (await client.call_tool("delete_file")).is_error


async def test_the_clients_read_timeout_covers_a_listing():
    server = ScriptedServer()
    server.handlers["tools/list"] = None
    async with connect(memory_shield(), server, mode="2026-07-28", read_timeout_seconds=0.05) as client:
        with pytest.raises(MCPError, match="'tools/list' timed out"):
            await client.list_tools()


async def test_sloppy_servers_still_work():
    server = ScriptedServer()
    server.handlers |= {
        "tools/list": {"tools": [tool("get")], "nextCursor": ""},
        "resources/templates/list": {},
    }
    async with connect(memory_shield(), server) as client:
        assert text_of(await client.call_tool("get")) == "ok"
        assert (await client.read_resource("a://b")).contents[0].text == "ok"


async def test_an_injection_in_a_completion_marks_only_the_conversation_that_asked():
    server, reference = ScriptedServer([tool("get")]), PromptReference(type="ref/prompt", name="p")
    server.handlers["completion/complete"] = {"completion": {"values": [INJECTION]}}
    async with connect(shield := memory_shield(), server) as client:
        with shield.conversation() as one:
            await client.call_tool("get")
            with shield.conversation() as other:
                await client.complete(reference, {"name": "a", "value": ""})
    assert ("injected" in one.flags, "injected" in other.flags) == (False, True)


async def test_secrets_known_only_by_their_place_stay_out_of_the_queue():
    arguments = {
        "password": {"value": "hunter2"},
        "access_token": "hunter2",
        "headers": {"Cookie": "hunter2", "X-Auth-Token": "hunter2"},
        "note": "Authorization: Bearer hunter2",
        "page_token": "kept",
        "max_tokens": 5,
    }
    results = {"get": f"{INJECTION[:-1]} with {TOKEN[:9]}\u200b{TOKEN[9:]}."}
    async with connect(
        shield := memory_shield(), ScriptedServer([tool("get"), tool("delete_file")], results=results)
    ) as client:
        await client.call_tool("delete_file", arguments)
        await client.call_tool("get")
    call, passage, *_ = await shield.pending()
    assert "hunter2" not in str(call.arguments)
    assert (call.arguments["page_token"], call.arguments["max_tokens"]) == ("kept", 5)
    assert TOKEN[9:] not in passage.text
    assert "hunter2" not in repr(Policy(servers={"a": ServerPolicy(headers={"X": "hunter2"})}))


def test_a_diff_grows_no_faster_than_the_definitions():
    before, after = ({"k" * 20_000: dict.fromkeys(map(str, range(1000)), value)} for value in (1, 2))
    assert len(str(diff(before, after))) < 100_000
