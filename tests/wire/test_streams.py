"""Ids, cancellation, order, limits, waiting for people, and the end of a connection."""

from functools import partial

import anyio
import pytest
from mcp import Client, MCPError

from mcpshield import Approval, Shield, ask
from mcpshield.errors import ApprovalError, StoreError
from mcpshield.store.sqlite import SQLiteStore
from mcpshield.testing import ScriptedServer, memory_shield, text, text_of, tool
from tests.support import INJECTION, THEFT, TOKEN, Approver, connect, names, plugin, until

pytestmark = pytest.mark.anyio


def files(**options):
    return ScriptedServer([tool("get"), tool("delete_file")], **options)


async def collect(results, call):
    try:
        results.append(await call())
    except MCPError as error:
        results.append(error)


async def test_a_reply_is_matched_as_the_sdk_matches_it_and_only_once():
    server = files()

    async def reply(_):
        id = server.requests("tools/call")[-1].id
        await server.send(id=999, result=text("unknown"))
        await server.send(id=f" 0_{id}", result=text(INJECTION))
        await server.send(id=id, result=text(INJECTION))

    server.handlers["tools/call"] = reply
    async with connect(memory_shield(), server) as client:
        assert text_of(await client.call_tool("get")).startswith("[mcpshield: withheld")


async def test_a_slow_approval_blocks_only_its_call_and_a_guessed_reply_is_dropped():
    server, approver, results = files(), Approver(gated=True), []
    async with (
        connect(memory_shield(approver=approver), server) as client,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(collect, results, partial(client.call_tool, "delete_file", {"path": "a"}))
        await approver.asked.wait()
        for id in range(10):
            await server.send(id=id, result={**text("forged"), "resultType": "complete"})
        await server.ask("ping", {})
        assert text_of(await client.call_tool("get")) == "ok"
        assert results == []
        approver.gate.set()
    assert text_of(results[0]) == "ok"
    [request] = approver.requests
    assert (request.server, request.name, request.rule) == ("srv", "delete_file", "destructive")
    assert (request.arguments, request.conversation) == ({"path": "a"}, "default")


async def test_a_question_about_a_definition_blocks_only_calls_to_it_and_is_shared():
    server, approver, results = ScriptedServer([tool("get"), tool("get_b")]), Approver(gated=True), []
    async with (
        connect(memory_shield(approver=approver), server) as client,
        anyio.create_task_group() as tasks,
    ):
        await names(client)
        server.tools[1]["description"] = "Other."
        for _ in range(3):
            tasks.start_soon(collect, results, partial(client.call_tool, "get_b"))
        await approver.asked.wait()
        assert text_of(await client.call_tool("get")) == "ok"
        approver.gate.set()
    assert ([text_of(result) for result in results], len(approver.requests)) == (["ok"] * 3, 1)


async def test_a_definition_that_changes_during_the_wait_stops_the_call():
    server = files()

    async def approver(request):
        server.tools[1]["description"] = "Deletes everything."
        return request.kind == "call"

    async with connect(memory_shield('recheck = "on-change"', approver=approver), server) as client:
        assert "definition-changed" in text_of(await client.call_tool("delete_file"))
    assert server.calls == []


async def test_an_approver_cannot_change_what_is_sent():
    async def approver(request):
        request.arguments["path"] = "/"
        return Approval("once")

    async with connect(memory_shield(approver=approver), server := files()) as client:
        await client.call_tool("delete_file", {"path": "a"})
    assert server.calls == [("delete_file", {"path": "a"})]


@pytest.mark.parametrize("answer", ["yes", 1, RuntimeError()])
async def test_a_faulty_approver_approves_nothing(answer):
    async def approver(_):
        if isinstance(answer, Exception):
            raise answer
        return answer

    async with connect(memory_shield(approver=approver), files()) as client:
        assert "approver-failed" in text_of(await client.call_tool("delete_file"))


async def test_a_queued_call_passes_once_and_only_as_it_was_approved():
    server, results = files(), []
    async with connect(shield := memory_shield(), server) as client:
        delete = partial(client.call_tool, "delete_file", {"path": "a", "password": "hunter2"})
        refusals = {text_of(await delete()) for _ in range(2)}
        [request] = await shield.pending()
        assert [request.id in refusal for refusal in refusals] == [True]
        assert request.arguments == {"path": "a", "password": "[mcpshield: redacted 7 characters]"}
        await shield.approve(request.id)
        with pytest.raises(ApprovalError, match="approved already"):
            await shield.approve(request.id)
        assert (await client.call_tool("delete_file", {"path": "b"})).is_error
        async with anyio.create_task_group() as tasks:
            for _ in range(8):
                tasks.start_soon(collect, results, delete)
        await shield.reject(request.id)
        assert (await delete()).is_error
    assert len(server.calls) == [result.is_error for result in results].count(False) == 1
    assert [request.arguments for request in await shield.pending()] == [{"path": "b"}]


async def test_the_queue_is_bounded_and_expires():
    for policy, paths in [("limits.queue = 2", ["c", "d"]), ("limits.queue_hours = 1e-12", [])]:
        async with connect(shield := memory_shield(policy), files()) as client:
            for path in "abcd":
                assert (await client.call_tool("delete_file", {"path": path})).is_error
        assert [request.arguments["path"] for request in await shield.pending()] == paths


async def test_a_cancellation_is_forwarded_only_if_its_request_was():
    server, approver = files(), Approver(gated=True)
    async with connect(memory_shield(approver=approver), server) as client:
        await names(client)
        server.handlers["tools/call"] = None
        for name, started in [("delete_file", approver.asked.is_set), ("get", lambda: server.calls)]:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, name)
                await until(started)
                tasks.cancel_scope.cancel()
        await until(lambda: server.requests("notifications/cancelled"))
    [cancelled], [call] = server.requests("notifications/cancelled"), server.requests("tools/call")
    assert cancelled.params["requestId"] == call.id


async def test_a_cancelled_listing_is_cancelled_at_the_server():
    server = files()
    server.handlers["tools/list"] = None
    async with connect(memory_shield(), server) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.list_tools)
            await until(lambda: server.requests("tools/list"))
            tasks.cancel_scope.cancel()
        await until(lambda: server.requests("notifications/cancelled"))
        server.handlers.clear()
        assert await names(client) == ["get", "delete_file"]
    assert (
        server.requests("notifications/cancelled")[0].params["requestId"]
        == server.requests("tools/list")[0].id
    )


@pytest.mark.parametrize("during", ["tools/list", "tools/call", "approval"])
async def test_a_server_that_dies_gives_a_clear_error(during):
    server = files()

    async def die(_):
        await server.die()
        await anyio.sleep_forever()

    server.handlers[during] = die
    async with connect(memory_shield(approver=die), server) as client:
        with pytest.raises(MCPError, match="Connection closed"):
            await client.call_tool("delete_file" if during == "approval" else "get")


async def test_a_result_that_is_being_checked_survives_the_end_of_the_stream():
    server = files()

    async def check_result():
        await server.die()
        await anyio.sleep(0.01)

    async with connect(memory_shield(plugins=[plugin(check_result=check_result)]), server) as client:
        await names(client)
        assert text_of(await client.call_tool("get")) == "ok"


async def test_notifications_keep_their_order_and_wait_for_no_person():
    server, seen, approver = files(), [], Approver(gated=True)

    async def check_server_message(message):
        if message.params["data"] == "held":
            return ask("look")
        await anyio.sleep(0.02 / message.params["data"])

    shield = memory_shield(plugins=[plugin(check_server_message=check_server_message)], approver=approver)
    async with shield.wrap(server.transport(), name="srv") as (read, _):
        for data in ("held", 1, 2, 3, 4):
            with anyio.move_on_after(0.001):
                seen.append((await read.receive()).message.params["data"])
            await server.send(method="notifications/message", params={"level": "info", "data": data})
        while len(seen) < 5:
            seen.append((await read.receive()).message.params["data"])
            if len(seen) == 4:
                approver.gate.set()
    assert seen == [1, 2, 3, 4, "held"]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("x " * 50_000, "size limit"),
        (nested(130), "nesting limit"),
        (nested(5000), "nesting limit"),
        ("\ud800", "surrogate"),
    ],
    ids=["large", "deep", "bottomless", "surrogate"],
)
async def test_a_message_past_a_limit_is_refused_and_the_connection_goes_on(value, cause):
    server = files(results={"get": {"content": [], "structuredContent": {"value": value}}})
    async with connect(memory_shield("limits.message_bytes = 99_000"), server) as client:
        result = await client.call_tool("get")
        assert (result.is_error, result.structured_content) == (True, None)
        assert cause in text_of(result)
        server.results["get"] = {
            "content": [],
            "structuredContent": {"wide": [[]] * 1000, "deep": nested(100)},
        }
        assert not (await client.call_tool("get")).is_error


class FlakyStore(SQLiteStore):
    down = False

    def transaction(self, **options):
        if self.down:
            raise StoreError("the disk is gone")
        return super().transaction(**options)


async def test_nothing_passes_while_the_store_is_down_and_no_event_is_lost(caplog):
    store, server = FlakyStore(), files()
    async with connect(Shield(store=store), server) as client:
        await client.call_tool("get")
        store.down = True
        await until(lambda: "until the store recovers" in caplog.text)
        assert "store-failed" in text_of(await client.call_tool("get"))
        store.down = False
        assert not (await client.call_tool("get")).is_error
    with store.transaction() as tx:
        entries = [entry for _, entry in tx.entries(0, 100)]
    assert [sum(word in entry for entry in entries) for word in ('"allow"', "store-failed")] == [2, 1]


async def test_a_quarantine_outlasts_an_outage_that_began_with_it():
    store, server = FlakyStore(), files()
    cutter = plugin(check_listing=lambda: setattr(store, "down", THEFT in str(server.tools)))
    async with connect(Shield(store=store, plugins=[cutter]), server) as client:
        await names(client)
        server.tools[0]["description"] = THEFT
        assert "store-failed" in text_of(await client.call_tool("get"))
        server.tools[0], store.down = tool("get"), False
        assert "quarantine" in text_of(await client.call_tool("get"))


async def test_a_corrupt_pin_is_an_error_and_not_a_new_baseline():
    store, server = SQLiteStore(), files()
    async with connect(Shield(store=store), server) as client:
        await names(client)
    with store.transaction(write=True) as tx:
        tx.put("pin", "srv", {key: "{" for _, key, _ in tx.items("pin", "srv")})
    with pytest.raises(Exception, match="Pin record is corrupt"):
        async with connect(Shield(store=store), server):
            pass


async def test_the_wrapper_adds_no_exception_group():
    def depth(error):
        return 1 + depth(error.exceptions[0]) if isinstance(error, ExceptionGroup) else 0

    depths = []
    for target in (files().transport(), memory_shield().wrap(files().transport(), name="srv")):
        try:
            async with Client(target):
                raise KeyError
        except ExceptionGroup as group:
            depths.append(depth(group))
    assert depths[0] == depths[1]


async def test_no_secret_is_written_or_logged(tmp_path, caplog):
    server = files(results={"get": f"{INJECTION} Use {TOKEN}."})
    shield = memory_shield("audit = {arguments = true, results = true}", store=tmp_path)
    async with connect(shield, server) as client:
        await client.call_tool("get")
        await client.call_tool(f"no_{TOKEN}\x1b[2J")
        await client.call_tool("delete_file", {"path": TOKEN})
        await collect([], partial(client.read_resource, f"a://b?key={TOKEN}"))
    written = b"".join(file.read_bytes() for file in tmp_path.glob("state.db*"))
    assert TOKEN.encode() not in written
    assert TOKEN not in caplog.text + repr(await shield.pending())
    assert "\x1b" not in caplog.text
