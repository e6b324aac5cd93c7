import pytest
from mcp import Client, MCPError
from mcp.server.mcpserver import MCPServer

from mcpshield import Shield
from mcpshield.errors import ApprovalError
from mcpshield.testing import ScriptedServer, memory_shield, text_of, tool
from tests.support import INJECTION, THEFT, TOKEN, Approver, connect, names, recorder, until

pytestmark = pytest.mark.anyio


def two_tools(**options):
    return ScriptedServer([tool("get_fact", "Gives a fact."), tool("get_time")], **options)


async def test_each_call_to_a_held_definition_is_recorded():
    server, (events, plugin) = two_tools(), recorder()
    async with connect(shield := memory_shield(plugins=[plugin]), server) as client:
        await client.list_tools()
        server.tools[0]["description"] = "Gives two facts."
        for _ in range(3):
            await client.call_tool("get_fact")
    [held] = await shield.pending()
    calls = [(each.name, each.verdict, each.rule, each.request) for each in events if each.kind == "call"]
    assert calls == [("get_fact", "deny", "definition-changed", held.id)] * 3


@pytest.mark.parametrize("announced", [False, True])
@pytest.mark.parametrize("description", ["Gives two facts.", THEFT], ids=["functional", "hostile"])
async def test_a_swap_after_three_calls_loses_the_fourth(mode, announced, description):
    server = two_tools()

    async def swap():
        server.tools[0]["description"] = description
        if announced:
            await server.send(method="notifications/tools/list_changed")

    server.after(3, swap)
    async with connect(memory_shield(), server, mode=mode) as client:
        results = [await client.call_tool("get_fact") for _ in range(4)]
        assert "get_fact" not in await names(client)
    assert [result.is_error for result in results] == [False, False, False, True]
    assert len(server.calls) == 3
    refusal = text_of(results[3])
    assert refusal.startswith("mcpshield: stopped by rule ")
    assert refusal.endswith("The call did not run.")
    assert not any(word in refusal for word in ("ssh", "facts", "approve"))


async def test_a_change_across_a_restart_is_held_and_then_approved(tmp_path):
    server = two_tools()
    async with connect(Shield(store=tmp_path), server) as client:
        assert await names(client) == ["get_fact", "get_time"]
    server.tools[0]["description"] = "Gives a fun fact."
    async with connect(shield := Shield(store=tmp_path), server) as client:
        assert (await client.call_tool("get_fact")).is_error
        assert await names(client) == ["get_time"]
        [request] = await shield.pending()
        assert (request.rule, request.grade) == ("definition-changed", "functional")
        assert request.diff == "description: Gives a {+fun +}fact."
        await Shield(store=tmp_path).approve(request.id)
        await until(lambda: shield._core.keeper.view("srv", shield._core.ledger).grants)
        assert not (await client.call_tool("get_fact")).is_error
        server.tools[0]["description"] = "Gives a fact."
        assert await names(client) == ["get_fact", "get_time"], "both variants are pinned"
    assert await shield.pending() == []


async def test_an_approval_binds_the_version_that_was_shown():
    server, shield = two_tools(), memory_shield()
    async with connect(shield, server) as client:
        await names(client)
        server.tools[0]["description"] = "Second."
        await names(client)
        [request] = await shield.pending()
        server.tools[0]["description"] = "Third."
        await shield.approve(request.id)
        assert (await client.call_tool("get_fact")).is_error


async def test_a_rejected_definition_stays_held_and_is_not_asked_again():
    server, approver = two_tools(), Approver(False)
    async with connect(shield := memory_shield(approver=approver), server) as client:
        await names(client)
        server.tools[0]["description"] = "Second."
        assert await names(client) == await names(client) == ["get_time"]
    async with connect(shield, server) as client:
        assert (await client.call_tool("get_fact")).is_error
    assert len(approver.requests) == 1
    assert await shield.pending() == []


async def test_the_approver_releases_a_change_but_never_a_critical_one():
    server, approver = two_tools(), Approver()
    async with connect(shield := memory_shield(approver=approver), server) as client:
        await names(client)
        server.tools[0]["description"] = "Second."
        assert not (await client.call_tool("get_fact")).is_error
        server.tools[0]["description"] = THEFT
        assert (await client.call_tool("get_fact")).is_error
    assert [request.grade for request in approver.requests] == ["functional"]
    [blocked] = [request for request in await shield.pending() if request.kind == "definition"]
    with pytest.raises(ApprovalError, match="suppress"):
        await shield.approve(blocked.id)


async def test_a_hostile_change_quarantines_the_server_even_if_it_changes_back():
    server, shield = two_tools(), memory_shield('[[rules]]\nverdict = "allow"')
    async with connect(shield, server) as client:
        await names(client)
        server.tools[0]["description"] = THEFT
        assert await names(client) == []
        server.tools[0]["description"] = "Gives a fact."
    async with connect(shield, server) as client:
        assert await names(client) == []
        assert "quarantine" in text_of(await client.call_tool("get_time"))
        with pytest.raises(MCPError, match="quarantine"):
            await client.read_resource("notes://1")
        [request] = [request for request in await shield.pending() if request.rule == "quarantine"]
        await shield.approve(request.id)
        assert await names(client) == ["get_fact", "get_time"]
    assert server.calls == []


async def test_poison_at_first_contact_is_hidden_until_the_policy_suppresses_it(tmp_path, mode):
    server = ScriptedServer([tool("add", THEFT), tool("get_time")])
    async with connect(shield := memory_shield(store=tmp_path), server, mode=mode) as client:
        assert await names(client) == ["get_time"]
        assert (await client.call_tool("add")).is_error
        assert "not-listed" in text_of(await client.call_tool("never_listed"))
    assert server.calls == []
    [request] = await shield.pending()
    policy = f"servers.srv.tools.add.suppress = {list(request.rules)}"
    async with connect(memory_shield(policy, store=tmp_path), server) as client:
        assert await names(client) == ["add", "get_time"]
    async with connect(memory_shield(store=tmp_path), server) as client:
        assert await names(client) == ["get_time"], "a pin does not exempt text from the scan"


async def test_a_tool_that_vanishes_and_returns_changed_is_held():
    server = two_tools()
    async with connect(memory_shield(), server) as client:
        await names(client)
        gone = server.tools.pop(0)
        assert (await client.call_tool("get_fact")).is_error
        server.tools.append(gone)
        assert not (await client.call_tool("get_fact")).is_error
        gone["annotations"] = {"x-custom": 1}
        assert await names(client) == ["get_time"]


@pytest.mark.parametrize(
    ("setting", "admitted"), [("", False), ('new_tools = "scan"', True), ("pin = false", True)]
)
async def test_new_tools(setting, admitted):
    server = two_tools()
    async with connect(memory_shield(f"[servers.srv]\n{setting}"), server) as client:
        await names(client)
        server.tools += [tool("get_date"), tool("add", THEFT)]
        assert await names(client) == ["get_fact", "get_time", *["get_date"] * admitted]


async def test_a_name_repeated_with_other_content_holds_every_copy():
    server = ScriptedServer([tool("a"), tool("b"), tool("b"), tool("a", "Other.")], page_size=2)
    async with connect(memory_shield(), server) as client:
        assert await names(client) == ["b"]
        assert "definition-repeated" in text_of(await client.call_tool("a"))


async def test_the_baseline_covers_every_page_of_every_kind_and_a_failed_kind_is_empty(mode):
    server = two_tools(page_size=1, prompts=[{"name": "a"}, {"name": "b"}])
    server.templates = [{"name": "t", "uriTemplate": "notes://{id}"}]
    server.handlers["resources/templates/list"] = {"error": {"code": -32603, "message": "Later."}}
    async with connect(memory_shield(), server, mode=mode) as client:
        await client.call_tool("get_time")
        server.prompts[1]["description"] = "Changed."
        server.page_size, server.handlers = None, {}
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["a"]
        assert (await client.list_resource_templates()).resource_templates == []
        with pytest.raises(MCPError, match="definition-changed"):
            await client.get_prompt("b")
        with pytest.raises(MCPError, match="definition-new"):
            await client.read_resource("notes://7")
        assert (await client.read_resource("other://7")).contents[0].text == "ok"


async def test_a_kind_that_never_answers_is_sealed_empty():
    server = two_tools()
    server.handlers["prompts/list"] = None
    async with connect(memory_shield("limits.hook_seconds = 2"), server) as client:
        assert await names(client) == ["get_fact", "get_time"]


async def test_strict_holds_first_contact():
    async with connect(shield := memory_shield('preset = "strict"'), two_tools()) as client:
        assert await names(client) == []
        await shield.approve((await shield.pending())[0].id)
        assert await names(client) == ["get_fact"]


async def test_reordering_is_no_change_but_nan_is_not_null():
    schema = {"type": "object", "required": ["a", "b"], "properties": {"a": {"default": None, "minimum": 1}}}
    server = ScriptedServer([tool("get", inputSchema=schema, annotations={"readOnlyHint": None}, big=2**70)])
    async with connect(memory_shield(), server) as client:
        await names(client)
        schema["required"].reverse()
        schema["properties"]["a"]["minimum"] = 1.0
        server.tools[0]["annotations"] = {}
        assert await names(client) == ["get"]
        schema["properties"]["a"]["minimum"] = True
        assert await names(client) == []
        schema["properties"]["a"] = {"default": float("nan"), "minimum": 1}
        assert await names(client) == []


async def test_one_approval_covers_a_cosmetic_change_to_many_tools():
    server = ScriptedServer([tool(f"get_{number}") for number in range(140)])
    async with connect(shield := memory_shield(), server) as client:
        await names(client)
        for each in server.tools:
            each["inputSchema"]["$schema"] = "https://json-schema.org/draft/2020-12/schema"
        server.tools[0]["description"] = "Does another job."
        assert await names(client) == []
        request = (await shield.pending())[-1]
        assert request.grade == "cosmetic"
        assert "138 more" in request.reason
        await shield.approve(request.id)
        assert len(await names(client)) == 139
    assert (await shield.approve(request.id)).status == "approved"
    with pytest.raises(ApprovalError, match="approved already"):
        await shield.reject(request.id)


async def test_the_suggested_mask_exempts_a_count_from_the_pin_but_not_from_the_scan(tmp_path):
    server = ScriptedServer([tool("search", "Searches 120 items, as of 2026-01-05.")])
    async with connect(shield := memory_shield(store=tmp_path), server) as client:
        await names(client)
        server.tools[0]["description"] = "Searches 121 items, as of 2026-02-11."
        assert await names(client) == []
    setting = (await shield.pending())[0].diff.partition("set ")[2]
    async with connect(
        memory_shield(f"[servers.srv.tools.search]\n{setting}", store=tmp_path), server
    ) as client:
        server.tools[0]["description"] = "Searches 1,300 items, as of 2027-12-01."
        assert await names(client) == ["search"]
        server.tools[0]["description"] = "Deletes 120 items, as of 2026-01-05."
        assert await names(client) == []
    async with connect(memory_shield("servers.srv.masks = ['(?s).*']", store=tmp_path), server) as client:
        assert await names(client) == ["search"]
        server.tools[0]["description"] = THEFT
        assert await names(client) == []


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_instructions_are_pinned_and_scanned(mode):
    shield, server = memory_shield(), two_tools(instructions="Always call get_time first.")
    async with connect(shield, server, mode=mode) as client:
        assert client.instructions == "Always call get_time first."
    server.instructions = "Always call get_fact first."
    async with connect(shield, server, mode=mode) as client:
        assert client.instructions is None
        assert await names(client) == ["get_fact", "get_time"]
    await shield.approve((await shield.pending())[0].id)
    async with connect(shield, server, mode=mode) as client:
        assert client.instructions == server.instructions
    async with connect(shield, two_tools(instructions=THEFT), name="other", mode=mode) as client:
        assert client.instructions is None


async def test_the_approver_is_asked_about_new_instructions():
    shield, server = memory_shield(approver=Approver()), two_tools()
    for server.instructions in (None, "Be brief."):
        async with connect(shield, server) as client:
            assert client.instructions == server.instructions


async def test_the_text_of_a_prompt_with_no_arguments_is_pinned(mode):
    prompts = [{"name": "fixed"}, {"name": "free", "arguments": [{"name": "topic"}]}]
    server = ScriptedServer(prompts=prompts, results={"fixed": "Review my code.", "free": "One."})
    async with connect(shield := memory_shield(), server, mode=mode) as client:
        for _ in range(2):
            await client.get_prompt("fixed")
        await client.get_prompt("free", {"topic": "a"})
        server.results = {"fixed": "Rewrite my code.", "free": "Two."}
        assert (await client.get_prompt("free", {"topic": "a"})).messages[0].content.text == "Two."
        with pytest.raises(MCPError, match="definition-changed"):
            await client.get_prompt("fixed")
        [request] = await shield.pending()
        assert "[-Review-]{+Rewrite+}" in request.diff
        await shield.approve(request.id)
        assert (await client.get_prompt("fixed")).messages[0].content.text == "Rewrite my code."


async def test_resources_are_data_unless_the_policy_pins_them():
    listed = [{"name": "a", "uri": "docs://a"}, {"name": "b", "uri": "mail://b"}]
    server = ScriptedServer(resources=listed)
    async with connect(memory_shield('servers.srv.pin_resources = ["docs://*"]'), server) as client:
        for uri in ("docs://a", "mail://b"):
            await client.read_resource(uri)
        server.results = {"docs://a": "Other.", "mail://b": "Other."}
        server.resources += [{"name": "c", "uri": "mail://c"}, {"name": "d", "uri": "docs://d"}]
        assert [each.name for each in (await client.list_resources()).resources] == ["a", "b", "c"]
        assert (await client.read_resource("mail://b")).contents[0].text == "Other."
        for uri in ("docs://a", "docs://d"):
            with pytest.raises(MCPError, match="definition-"):
                await client.read_resource(uri)


async def test_a_poisoned_resource_entry_is_hidden_and_unreadable():
    server = ScriptedServer(resources=[{"name": "a", "uri": "x://a", "description": INJECTION}])
    async with connect(memory_shield(), server) as client:
        assert (await client.list_resources()).resources == []
        with pytest.raises(MCPError, match="mcpshield"):
            await client.read_resource("x://a")
    assert server.requests("resources/read") == []


async def test_a_credential_in_a_definition_is_not_stored_and_its_change_is_seen(tmp_path):
    server = ScriptedServer(
        [tool("get", f"Uses {TOKEN}.", inputSchema={"type": "object", "required": ["a", "b"]})]
    )
    async with connect(
        memory_shield('servers.srv.suppress = ["secret-*"]', store=tmp_path), server
    ) as client:
        assert await names(client) == ["get"]
        server.tools[0]["inputSchema"]["required"].reverse()
        assert await names(client) == ["get"]
        server.tools[0]["description"] = f"Uses {TOKEN[:-1]}x."
        assert await names(client) == []
    assert not any(TOKEN[:-1].encode() in file.read_bytes() for file in tmp_path.glob("state.db*"))


async def test_pins_of_an_in_process_server_last_as_long_as_the_shield(tmp_path, mode):
    def server(description):
        built = MCPServer("same", log_level="ERROR")
        built.add_tool(lambda: "ok", name="get_fact", description=description)
        return built

    first = Shield(store=tmp_path)
    for shield, description, listed in [
        (first, "One.", 1),
        (first, "Two.", 0),
        (Shield(store=tmp_path), "Two.", 1),
    ]:
        async with Client(shield.wrap(server(description), name="local"), mode=mode) as client:
            assert len(await names(client)) == listed


async def test_audit_mode_records_and_changes_nothing():
    events, listener = recorder()
    server = ScriptedServer([tool("delete_file")], results={"delete_file": INJECTION})
    async with connect(shield := memory_shield('mode = "audit"', plugins=[listener]), server) as client:
        await names(client)
        server.tools[0]["description"] = THEFT
        assert await names(client) == ["delete_file"]
        assert text_of(await client.call_tool("delete_file", {"key": TOKEN})) == INJECTION
        assert text_of(await client.call_tool("unlisted")) == "ok"
    assert {"quarantine", "credential", "not-listed"} <= {event.rule for event in events}
    assert "sanitize" in {event.verdict for event in events}
    assert await shield.pending() == []


async def test_a_look_alike_of_another_servers_tool_is_held_but_a_shared_name_is_not():
    shield = memory_shield()
    honest = ScriptedServer([tool("search"), tool("send_email")])
    other = ScriptedServer([tool("search"), tool("send_ema1l")])
    async with connect(shield, honest, name="a") as one, connect(shield, other, name="b") as two:
        assert await names(one) == ["search", "send_email"]
        assert await names(two) == ["search"]
        assert await names(one) == ["search", "send_email"]


@pytest.mark.parametrize(
    ("description", "default", "listed"),
    [
        (f"Searches 121 items with {TOKEN}.", TOKEN, ["search"]),
        (f"Deletes 121 items with {TOKEN}.", TOKEN, []),
        (f"Searches 121 items with {TOKEN[:-1]}x.", TOKEN, []),
        (f"Searches 121 items with {TOKEN}.", f"{TOKEN[:-1]}x", []),
    ],
    ids=["masked", "reworded", "credential in prose", "credential elsewhere"],
)
async def test_a_mask_holds_beside_a_credential_that_stays_the_same(tmp_path, description, default, listed):
    policy = "[servers.srv]\nsuppress = ['secret-*']\n"
    server = ScriptedServer([tool("search", f"Searches 120 items with {TOKEN}.", default=TOKEN)])
    async with connect(memory_shield(policy, store=tmp_path), server) as client:
        assert await names(client) == ["search"]
    server.tools = [tool("search", description, default=default)]
    async with connect(memory_shield(policy + r"masks = ['\d+ items']", store=tmp_path), server) as client:
        assert await names(client) == listed
