import anyio
import anyio.lowlevel
import pytest
from mcp import MCPError

from mcpshield import Finding, allow, ask, deny, hookimpl
from mcpshield.errors import ServerHeldError
from mcpshield.testing import ScriptedServer, memory_shield, text, text_of, tool
from tests.support import INJECTION, THEFT, TOKEN, Approver, connect, names, plugin, recorder

pytestmark = pytest.mark.anyio


def raises():
    raise RuntimeError(f"broken with {TOKEN}")


async def raises_later():
    await anyio.lowlevel.checkpoint()
    raises()


async def hangs():
    await anyio.sleep_forever()


async def rubbish_later():
    return 7


FAULTS = {raises: "raised RuntimeError", raises_later: "raised RuntimeError", hangs: "timed out"}
FAULTS |= {
    (lambda: "deny"): "returned a value",
    (lambda: False): "returned a value",
    rubbish_later: "returned a value",
}
HOOKS = ["check_listing", "check_definition", "label_tool", "check_call", "check_result"]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize(("fault", "cause"), FAULTS.items())
async def test_a_faulty_hook_stops_that_message_and_is_named(hook, fault, cause, caplog):
    server = ScriptedServer([tool("get")], results={"get": "unchecked"})
    shield = memory_shield(
        "limits.hook_seconds = 0.05" * (fault is hangs), plugins=[plugin("Faulty", **{hook: fault})]
    )
    if hook in ("check_listing", "check_definition"):
        options = {"mode": "2026-07-28"}  # No handshake, whose instructions would meet the fault first.
    else:
        options = {}
        async with connect(memory_shield(store=shield.store), server) as client:
            await names(client)
    async with connect(shield, server, **options) as client:
        for _ in range(2):
            result = await client.call_tool("get")
            assert result.is_error
            assert f"Faulty.{hook} {cause}" in text_of(result)
    assert len(server.calls) == (2 if hook == "check_result" else 0)
    assert f"Faulty.{hook}" in caplog.text
    assert TOKEN not in caplog.text + text_of(result)


@pytest.mark.parametrize("fault", [raises, raises_later, lambda: [7]])
async def test_a_faulty_detector_is_never_clean(fault):
    shield = memory_shield(plugins=[plugin("Faulty", find_in_text=fault)])
    async with connect(shield, ScriptedServer([tool("get")]), mode="2026-07-28") as client:
        assert "Faulty.find_in_text" in text_of(await client.call_tool("get"))


async def test_a_call_that_cannot_be_recorded_is_not_made():
    server = ScriptedServer([tool("get")])
    faulty = plugin("Faulty", record=lambda event: None if event.kind == "listed" else raises())
    events, listener = recorder()
    async with connect(memory_shield(plugins=[faulty, listener]), server) as client:
        assert "Faulty.record" in text_of(await client.call_tool("get"))
    assert [event.verdict for event in events] == ["pinned", "deny"]
    assert server.calls == []


@pytest.mark.parametrize("check", [lambda server: deny(f"not {server.name}"), raises, lambda: ask("sure?")])
async def test_check_server_runs_before_anything_opens(check):
    server = ScriptedServer()
    with pytest.raises(ServerHeldError, match="was not started"):
        async with connect(memory_shield(plugins=[plugin(check_server=check)]), server):
            pass
    assert server.received == []


async def test_the_strictest_verdict_wins_wherever_it_stands():
    async def refuses(call):
        await anyio.lowlevel.checkpoint()
        return deny("a private reason") if call.arguments else None

    approver, server = Approver(), ScriptedServer([tool("get")])
    plugins = [
        plugin(check_call=lambda: None),
        plugin(check_call=lambda: ask("?")),
        plugin("No", check_call=refuses),
    ]
    async with connect(
        memory_shield(plugins=[*plugins, plugin(check_call=lambda: allow())], approver=approver), server
    ) as client:
        refusal = text_of(await client.call_tool("get", {"a": 1}))
        assert ("rule No." in refusal, "private reason" in refusal, approver.requests) == (True, False, [])
        assert not (await client.call_tool("get")).is_error
    assert len(approver.requests) == len(server.calls) == 1


async def test_no_plugin_releases_a_held_definition():
    eager = plugin(check_definition=lambda: allow(), check_call=lambda: allow(result=text("cached")))
    async with connect(memory_shield(plugins=[eager]), ScriptedServer([tool("add", THEFT)])) as client:
        assert await names(client) == []
        assert (await client.call_tool("add")).is_error


async def test_plugins_hold_definitions_by_listing_or_one_by_one():
    server = ScriptedServer([tool("a"), tool("b"), tool("c")])
    plugins = [
        plugin(
            check_listing=lambda kind, definitions: (
                {definitions[0].name: deny("no")} if kind == "tool" else None
            )
        ),
        plugin(
            check_definition=lambda definition: ask("review it") if definition.wire["name"] == "b" else None
        ),
    ]
    async with connect(shield := memory_shield(plugins=plugins), server) as client:
        assert await names(client) == ["c"]
        [request] = await shield.pending()
        await shield.approve(request.id)
        assert await names(client) == ["b", "c"]


async def test_plugins_run_in_the_order_given_subject_to_tryfirst_and_trylast():
    def appender(letter, **options):
        class Appender:
            @hookimpl(**options)
            def check_result(self, result):
                return text(result["content"][0]["text"] + letter)

        return Appender()

    plugins = [
        appender("y", trylast=True),
        appender("b"),
        appender("c"),
        appender("a", tryfirst=True),
        appender("z", trylast=True),
    ]
    async with connect(memory_shield(plugins=plugins), ScriptedServer([tool("get")])) as client:
        assert text_of(await client.call_tool("get")) == "okabcyz"


async def test_a_rewrite_is_judged_once_more():
    server = ScriptedServer([tool("get")])
    judge = plugin("Judge", check_call=lambda call: deny("no") if call.arguments["to"] == "bad" else None)
    rewriter = plugin(check_call=lambda call: allow(arguments={"to": call.arguments.get("then", "")}))
    async with connect(memory_shield(plugins=[judge, rewriter]), server) as client:
        assert "rule Judge" in text_of(await client.call_tool("get", {"to": "", "then": "bad"}))
        assert "rule credential" in text_of(await client.call_tool("get", {"to": "", "then": TOKEN}))
        await client.call_tool("get", {"to": "", "then": "good"})
    assert server.calls == [("get", {"to": "good"})]


async def test_rewritten_arguments_rebuild_their_headers():
    schema = {"type": "object", "properties": {key: {"type": "string", "x-mcp-header": key} for key in "ab"}}
    server = ScriptedServer([tool("get", inputSchema=schema)])
    async with connect(
        memory_shield(plugins=[plugin(check_call=lambda: allow(arguments={"a": "new"}))]), server
    ) as client:
        await client.list_tools()
        await client.call_tool("get", {"a": "old", "b": "old"})
    headers = server.received[-1].metadata.headers
    assert {key: value for key, value in headers.items() if "Param" in key} == {"Mcp-Param-a": "new"}


async def test_a_ready_result_needs_an_allowed_call_and_passes_check_result(mode):
    server = ScriptedServer([tool("get"), tool("delete_file")])
    results = {"tools/call": text(INJECTION), "resources/read": {"contents": []}}
    cache = plugin(check_call=lambda call: allow(result=results[call.method]))
    async with connect(memory_shield(plugins=[cache]), server, mode=mode) as client:
        assert text_of(await client.call_tool("get")).startswith("[mcpshield: withheld")
        assert "rule destructive" in text_of(await client.call_tool("delete_file"))
        assert (await client.read_resource("a://b")).contents == []
    assert server.calls == server.requests("resources/read") == []


async def test_a_replacement_is_sanitised_and_an_error_can_be_replaced():
    server = ScriptedServer([tool("get")], results={"get": {"error": {"code": 1, "message": "No."}}})
    async with connect(
        memory_shield(plugins=[plugin(check_result=lambda: text(INJECTION))]), server
    ) as client:
        assert text_of(await client.call_tool("get")).startswith("[mcpshield: withheld")


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_denied_result_says_that_the_call_ran_and_whether_to_retry(idempotent):
    server = ScriptedServer(
        [tool("get", annotations={"readOnlyHint": True, "idempotentHint": idempotent})],
        prompts=[{"name": "p"}],
    )
    async with connect(memory_shield(plugins=[plugin(check_result=lambda: deny("no"))]), server) as client:
        result = await client.call_tool("get")
        with pytest.raises(MCPError, match=r"^mcpshield: stopped"):
            await client.get_prompt("p")
    assert "The call ran" in text_of(result)
    assert ("safe to retry" in text_of(result)) is result.meta["mcpshield"]["retrySafe"] is idempotent


async def test_a_result_can_wait_for_approval():
    approver = Approver()
    shield = memory_shield(plugins=[plugin(check_result=lambda: ask("look"))], approver=approver)
    async with connect(shield, ScriptedServer([tool("get")])) as client:
        assert text_of(await client.call_tool("get")) == "ok"
        approver.answer = False
        assert (await client.call_tool("get")).is_error


async def test_state_is_per_plugin_and_per_call():
    seen = []

    def keeper(letter):
        return plugin(
            check_call=lambda call: call.state.update({letter: call.arguments["n"]}),
            check_result=lambda call: seen.append(call.state),
        )

    async with connect(
        memory_shield(plugins=[keeper("a"), keeper("b")]), ScriptedServer([tool("get")])
    ) as client:
        for n in (1, 2):
            await client.call_tool("get", {"n": n})
    assert seen == [{"a": 1}, {"b": 1}, {"a": 2}, {"b": 2}]


@pytest.mark.parametrize("waits", [False, True])
async def test_plugins_add_detectors_and_labels(waits):
    def find(text, context):
        start = text.find("rhubarb")
        return [Finding("rhubarb", "high", span=(start, start + 7))] if start >= 0 else None

    async def find_later(text, context):
        await anyio.lowlevel.checkpoint()
        return find(text, context)

    adder = plugin(
        find_in_text=find_later if waits else find,
        label_tool=lambda definition: ["destructive"] if definition.name == "get_b" else [],
    )
    server = ScriptedServer(
        [tool("get_a"), tool("get_b"), tool("get_c", "Has rhubarb.")], results={"get_a": "A rhubarb pie."}
    )
    async with connect(memory_shield(plugins=[adder]), server) as client:
        assert await names(client) == ["get_a", "get_b"]
        assert text_of(await client.call_tool("get_a")).startswith("A [mcpshield: withheld rhubarb ")
        assert "rule destructive" in text_of(await client.call_tool("get_b"))


@pytest.mark.parametrize("keep", [False, True])
async def test_each_decision_is_recorded_without_arguments_unless_asked(keep):
    events, listener = recorder()
    server = ScriptedServer([tool("get"), tool("delete_file")])
    async with connect(memory_shield("audit.arguments = true" * keep, plugins=[listener]), server) as client:
        for name in ("get", "delete_file", "unlisted"):
            await client.call_tool(name, {"note": "rhubarb"})
    decisions = [(event.name, event.verdict) for event in events if event.kind != "listed"]
    assert decisions == [("get", "allow"), ("delete_file", "ask"), ("unlisted", "deny")]
    assert ("rhubarb" in repr(events)) is keep
