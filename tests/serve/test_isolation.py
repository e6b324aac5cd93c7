"""What one of the gateway's principals cannot reach, hear or use up."""

import asyncio

import pytest
from mcp.types import JSONRPCRequest

from mcpshield.errors import CheckError
from mcpshield.policy import Role
from mcpshield.serve import gateway
from mcpshield.serve.access import Access
from mcpshield.serve.tokens import Principal
from tests.serve.support import text_in, until
from tests.serve.test_gateway import DELETE, HANG, table, team

pytestmark = pytest.mark.asyncio


async def test_no_other_spelling_gets_past_a_role(upstream):
    async with team(upstream) as t:
        await t.rae.initialize()
        for uri in ("open/.\t./shut/a", "open/%252e%252e/shut/a", "open/..?", "open/..;/shut/a", "open/.. "):
            assert "rule role" in str(await t.rae.ask("resources/subscribe", uri=f"notes://{uri}", id=2))
        # Go's JSON decoder takes a key in any case.
        for method, params in [
            ("tools/call", {"name": "get_note", "NAME": "delete_note"}),
            ("tools/call", {"name": "get_note", "argumentſ": {"path": "~/.ssh/id_rsa"}}),
            ("completion/complete", {"ref": {"type": "ref/prompt", "name": "get_a", "Name": "secret"}}),
            ("completion/complete", {"ref": {"type": "ref/tool", "name": "secret", "uri": "get_a"}}),
        ]:
            assert "stopped by rule" in str(await t.rae.ask(method, **params))
        assert {each["method"] for each in upstream.received()} <= {"initialize", "notifications/initialized"}
        assert "result" in await t.rae.ask("resources/subscribe", uri="notes://open/a..b?at=1#top")


@pytest.mark.parametrize("mark", "?#")
async def test_a_query_or_fragment_does_not_complete_a_glob(mark):
    def read(uri):
        return JSONRPCRequest(jsonrpc="2.0", id=1, method="resources/read", params={"uri": uri})

    access = Access(None, Principal("ada", "editor", "ada/1"), Role(tools=("notes.file:///*.md",)), "notes")
    await access.check(read("file:///a.md"))
    with pytest.raises(CheckError):
        await access.check(read(f"file:///a.key{mark}.md"))


async def test_a_task_and_a_resource_are_news_only_to_those_who_may_have_them(upstream):
    async def heard(person, method, **params):
        arguments = {"send": {"method": f"notifications/{method}", "params": params}}
        response = await person.post_message("tools/call", name="get_note", arguments=arguments)
        return f"notifications/{method}" in response.text

    async with team(upstream) as t:
        await t.ada.initialize()
        await t.rae.initialize()
        task = (await t.ada.ask("tools/call", name="get_note", task={}))["result"]["task"]
        assert [await heard(each, "tasks/status", **task) for each in (t.ada, t.rae)] == [True, False]
        for folder, expected in [("open", True), ("shut", False)]:
            assert await heard(t.rae, "resources/updated", uri=f"notes://{folder}/a") is expected

        listen = {"notifications": {"taskIds": [task["taskId"]]}}
        async with t.bob.stream(**t.bob.message("subscriptions/listen", **listen)) as response:
            assert b"rule role" in await anext(response.aiter_bytes())
        assert "rule role" in str(await t.bob.ask("vendor/task", taskId=task["taskId"]))
        async with t.ada.events(**t.ada.message("subscriptions/listen", **listen)) as stream:
            assert "acknowledged" in (await stream())["method"]


async def test_an_approval_for_one_conversation_is_not_announced_to_another(upstream):
    async with team(upstream) as t:
        await t.bob.initialize()
        await t.ada.ask("tools/call", **DELETE)
        [held] = (await t.root.get("/admin/requests")).json()
        async with t.bob.events() as stream:
            await t.root.post(f"/admin/requests/{held['id']}/approve", json={"scope": "conversation"})
            await asyncio.sleep(0.4)
            await t.bob.delete("/mcp/notes")
            assert await stream() is None


async def test_a_tokens_open_requests_are_bounded_even_if_it_hangs_up(upstream, monkeypatch):
    monkeypatch.setattr(gateway, "_ROOM", 3 * gateway._OVERHEAD)
    async with team("limits.message_bytes = 5000\n" + table("notes", upstream)) as t:
        await t.ada.initialize()
        for id in (1, 2, 3):
            request = t.ada.message("tools/call", id=id, **HANG, _meta={"progressToken": id})
            async with t.ada.events(**request) as call:
                await call()
        assert (await t.ada.post_message("ping", id=4)).status_code == 429
        assert text_in(await t.bob.call()) == "done"
        assert not upstream.received("notifications/cancelled")
        assert (await t.ada.delete("/mcp/notes")).status_code == 204
        await until(lambda: not t.gateway._held)
        await t.ada.initialize()
