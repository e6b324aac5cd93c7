import io
import re
import sys

import pytest

from mcpshield import Shield, ask_in_terminal
from mcpshield.store import queue
from mcpshield.testing import ScriptedServer, memory_shield, text_of, tool
from tests.support import INJECTION, THEFT, TOKEN, connect, names

pytestmark = pytest.mark.asyncio


async def change(shield, server, tools):
    async with connect(shield, server) as client:
        await names(client)
        server.tools = tools
        await names(client)


async def offered(server, shield=None):
    async with connect(shield or Shield(), server) as client:
        return await names(client)


async def called(server, name, arguments, shield=None):
    async with connect(shield or Shield(), server) as client:
        return text_of(await client.call_tool(name, arguments))


async def test_a_change_is_listed_with_its_diff_and_then_approved(cli):
    assert cli("review")[:2] == (0, "Nothing is waiting for review.\n")
    server = ScriptedServer([tool("get_a", "Gets one note.")])
    await change(Shield(), server, [tool("get_a", "Gets two no\u200bte.")])
    [request] = cli("review", "--json").json()
    listed = cli("review")
    assert listed.code == 0
    assert all(part in listed.out for part in (request["id"], "get_a on srv", "[-one", "{+two", "\\u200b"))
    assert cli("review", "--server", "other", "--json").json() == []

    refused = cli("approve", request["id"], stdin=b"y\n")
    assert (refused.code, "terminal or --yes" in refused.err, await offered(server)) == (2, True, [])
    assert cli("approve", request["id"], "--yes").code == 0
    assert await offered(server) == ["get_a"]
    [event] = cli("log", "--kind", "approval", "--json").lines()
    assert (event["verdict"], event["request"], bool(event["detail"]["by"])) == (
        "approved",
        request["id"],
        True,
    )
    assert cli("approve", request["id"], "--yes").code == 0
    assert cli("log", "--kind", "approval", "--json").lines() == [event]
    assert "approved already" in cli("reject", request["id"]).err
    assert cli("approve", "nonsense", "--yes").code == cli("reject", "nonsense").code == 2


async def test_a_rejected_change_stays_held_and_can_be_found_again(cli):
    server = ScriptedServer([tool("get_a")])
    await change(Shield(), server, [tool("get_a", "Does another job.")])
    [request] = cli("review", "--json").json()
    assert cli("reject", request["id"]).code == 0
    assert (await offered(server), cli("review", "--json").json()) == ([], [])
    assert "Rejected: get_a" in cli("review", "--rejected").out
    cli("approve", request["id"], "--yes")
    assert await offered(server) == ["get_a"]


async def test_like_changes_are_grouped_and_each_context_is_shown(cli):
    server = ScriptedServer([tool(f"get_{x}", f"Gets the {x} thing.") for x in "abc"])
    tools = [tool(f"get_{x}", f"Gets the {x} thing. It is paged.") for x in "ab"]
    await change(Shield(), server, [*tools, tool("get_c", "Other.")])
    out = cli("review").out
    assert re.findall(r"^Held: (.*) on", out, re.M) == ["2 definitions", "get_c"]
    assert all(f"Gets the {x} thing." in out for x in "ab")


async def test_what_is_blocked_cannot_be_approved_even_in_company(cli):
    server = ScriptedServer([tool("get_a"), tool("get_b")])
    await change(Shield(), server, [tool("get_a", "Does another job."), tool("get_b", THEFT)])
    before = cli("review", "--json").json()
    assert "critical theft-concealed" in cli("review").out
    outcome = cli("approve", *(request["id"] for request in before), "--yes")
    assert (outcome.code, "cannot be approved" in outcome.err) == (2, True)
    assert cli("review", "--json").json() == before


async def test_calls_are_decided_one_at_a_time_and_for_a_scope(cli):
    server = ScriptedServer([tool("delete_note")])
    for id in "ab":
        await called(server, "delete_note", {"id": id})
    first, second = (request["id"] for request in cli("review", "--json").json())
    assert "one at a time" in cli("approve", first, second, "--yes").err
    cli("approve", first, "--yes")
    assert [await called(server, "delete_note", {"id": "a"}) == "ok" for _ in range(2)] == [True, False]
    cli("approve", second, "--yes", "--scope", "always")
    assert await called(server, "delete_note", {"id": "c"}) == "ok"


async def test_a_withheld_passage_is_read_and_released(cli):
    server = ScriptedServer([tool("get_page")], results={"get_page": f"Open at nine.\n\n{INJECTION}"})
    [id] = re.findall(r" (\w{12})\]", await called(server, "get_page", {}))
    assert INJECTION in cli("review").out
    assert INJECTION in cli("explain", id).out
    cli("approve", id, "--yes")
    assert INJECTION in await called(server, "get_page", {})


async def test_a_servers_text_stays_text(cli):
    name = "delete\x1b]0;x\x07\nHeld: nothing"
    server = ScriptedServer([tool("get_a")])
    await change(Shield(), server, [tool(name, "A\r\x9b2J\u202e.", **{"\x1b[H": "\n"})])
    await called(ScriptedServer([tool("get_a")]), "get_a", {"\x1b[2J": "\x9b", "path": "~/.ssh/id_rsa"})
    outputs = [cli(*command).out for command in (["review"], ["review", "--json"], ["log"])]
    outputs += [
        cli("explain", line["request"]).out for line in cli("log", "--json").lines() if "request" in line
    ]
    assert all(
        line.isprintable() and "Held: nothing" not in line[:13] for out in outputs for line in out.split("\n")
    )


UNTRUSTED_FIRST = [
    ("fetch_url", {"url": "https://news.example"}),
    ("send_email", {"to": "bo@x.example", "body": "Hi"}),
]


@pytest.mark.parametrize(
    ("policy", "calls", "line"),
    [
        ("", [("delete_*", {})], '[servers."my.srv".tools."delete_[*]"]'),
        ("", [("read_file", {"path": "~/.ssh/id_rsa"})], 'suppress = ["sensitive-path"]'),
        ("", [("read_file", {"note": TOKEN})], 'suppress = ["secret-github"]'),
        ("", [("get_page", {})], 'suppress = ["inject-'),
        ("", UNTRUSTED_FIRST, 'allow = ["bo@x.example"]'),
        ('default = "ask"\n', [("read_file", {})], 'tool = "my.srv.read_file"'),
        ('[[rules]]\nname = "mine"\nverdict = "ask"', [("read_file", {})], 'verdict = "allow"'),
    ],
)
async def test_the_lines_that_explain_gives_change_the_verdict(cli, store, policy, calls, line):
    server = ScriptedServer([tool(name) for name, _ in calls], results={"get_page": INJECTION})

    async def run(policy):
        async with connect(memory_shield(policy, store=store), server, name="my.srv") as client:
            return [text_of(await client.call_tool(*call)) for call in calls][-1]

    [id] = re.findall(r"\b[0-9a-f]{12}\b", await run(policy))
    assert line in cli("explain", id).out
    lines = cli("explain", id, "--json").json()["policy"]
    assert "mcpshield" not in await run(f"{lines}\n{policy}" if policy.startswith("[") else policy + lines)


@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        ([tool("get_a", THEFT)], [tool("get_a", THEFT)], "theft-concealed"),
        ([tool("get_a", "Searches 120 items.")], [tool("get_a", "Searches 121 items.")], "masks = "),
        ([], [tool("get_a")], 'new_tools = "scan"'),
    ],
)
async def test_and_so_they_do_for_definitions(cli, store, before, after, line):
    await change(Shield(), server := ScriptedServer(before), after)
    [request] = cli("review", "--json").json()
    lines = cli("explain", request["id"], "--json").json()["policy"]
    assert line in lines
    assert await offered(server, memory_shield(lines, store=store)) == ["get_a"]


async def test_explain_knows_rules_and_failures_and_nothing_else(cli):
    assert "instructions" in cli("explain", "inject-override").out
    [id] = re.findall(r"Request (\w+)", await called(ScriptedServer([tool("get_a")]), "get_b", {}))
    explanation = cli("explain", id, "--json").json()
    assert (explanation["outcome"], explanation["rules"][0]["name"]) == ("blocked", "not-listed")
    assert explanation["policy"] == explanation["command"] == ""
    assert "no approval lifts" in cli("approve", id, "--yes").err
    assert cli("explain", "0" * 12).code == 2


@pytest.mark.parametrize("ending", [" quickly", "."], ids=["functional", "cosmetic"])
async def test_approving_many_reads_each_request_a_few_times(cli, monkeypatch, ending):
    server = ScriptedServer([tool(f"get_{n}", f"Gets note {n}") for n in range(40)])
    await change(Shield(), server, [tool(f"get_{n}", f"Gets note {n}{ending}") for n in range(40)])
    first, *rest = (request["id"] for request in cli("review", "--json").json())
    load, reads = queue.load, []
    monkeypatch.setattr(queue, "load", lambda *record: reads.append(record) or load(*record))
    assert (cli("explain", first).code, len(reads)) == (0, 1)
    await Shield().approve(first)
    assert len(reads) <= 3
    assert cli("approve", first, *rest, "--yes").code == 0
    assert len(reads) <= 5 * 40
    assert len(await offered(server)) == len(cli("log", "--kind", "approval", "--json").lines()) == 40


@pytest.mark.parametrize(("scope", "passes"), [("once", [True, False]), ("conversation", [True, True])])
async def test_a_rejected_call_can_be_approved_after_all(cli, scope, passes):
    server = ScriptedServer([tool("delete_note")])
    await called(server, "delete_note", {})
    [request] = cli("review", "--json").json()
    cli("reject", request["id"])
    assert "rejected already" in cli("reject", request["id"]).err
    restarted = Shield()
    assert "a person rejected it" in await called(server, "delete_note", {}, restarted)
    assert cli("review", "--json").json() == []
    assert f"mcpshield approve {request['id']}" in cli("explain", request["id"]).out
    assert cli("approve", request["id"], "--yes", "--scope", scope).code == 0
    assert [await called(server, "delete_note", {}, restarted) == "ok" for _ in passes] == passes


@pytest.mark.parametrize(("decide", "text"), [("approve", "ok"), ("reject", "a person rejected it")])
async def test_a_decision_made_while_a_question_goes_unanswered_counts(decide, text):
    async def absent(request):
        for waiting in await shield.pending():
            await getattr(shield, decide)(waiting.id)

    shield, server = Shield(approver=absent), ScriptedServer([tool("delete_note")])
    assert "stopped" in await called(server, "delete_note", {}, shield)
    assert text in await called(server, "delete_note", {}, shield)
    assert len(server.calls) == (decide == "approve")


@pytest.mark.parametrize("closed", [False, True])
async def test_with_no_standard_input_a_question_goes_to_the_queue(monkeypatch, closed):
    (stdin := io.StringIO()).close()
    monkeypatch.setattr(sys, "stdin", stdin if closed else None)
    shield = Shield(approver=ask_in_terminal)
    await called(ScriptedServer([tool("delete_note")]), "delete_note", {}, shield)
    assert [request.name for request in await shield.pending()] == ["delete_note"]
