import sqlite3
import time
from contextlib import closing

import pytest

from mcpshield import Shield
from mcpshield.messages import Event
from mcpshield.operations import log
from mcpshield.store import trail
from mcpshield.testing import ScriptedServer, memory_shield, tool
from tests.support import connect, names

DAY = 86400


def fill(store, count=6, age=0):
    events = [Event("call", "srv", f"tool{n}", "allow", time=time.time() - age) for n in range(count)]
    trail.append(store, events)


def tamper(store, statement):
    with closing(sqlite3.connect(store.path)) as db:
        db.executescript(statement)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE log SET entry = replace(entry, 'allow', 'deny') WHERE number = 3", "entry 3 was altered"),
        ("UPDATE log SET entry = replace(entry, 'allow', 'deny') WHERE number = 6", "entry 6 was altered"),
        ("UPDATE log SET entry = 'rubbish' WHERE number = 2", "entry 2 was altered"),
        ("UPDATE log SET entry = x'ff00' WHERE number = 2", "entry 2 was altered"),
        ("DELETE FROM log WHERE number = 1", "entry 1 is missing"),
        ("DELETE FROM log WHERE number = 4", "entry 4 is missing"),
        ("DELETE FROM log WHERE number = 6", "entry 6 is missing"),
        ("DELETE FROM log", "entries 1 to 6 are missing"),
        (
            "DELETE FROM log WHERE number = 5; UPDATE log SET number = 5 WHERE number = 6",
            "entry 5 was altered",
        ),
        ("INSERT INTO log SELECT 7, entry FROM log WHERE number = 6", "entry 7 was altered"),
        ("INSERT INTO log SELECT 0, entry FROM log WHERE number = 6", "entry 0"),
        ("DELETE FROM records WHERE space = 'trail'", "not its recorded head"),
    ],
)
def test_tampering_is_detected_and_pruning_keeps_the_evidence(cli, store, statement, problem):
    fill(store, age=2 * DAY)
    assert cli("log", "--verify").code == 0
    tamper(store, statement)
    outcome = cli("log", "--verify")
    assert (outcome.code, problem in outcome.out) == (1, True)
    assert cli("log").code == cli("log", "--json", "--server", "srv").code == 0
    trail.prune(store, 1)
    assert not log.verify(store).intact or problem == "entry 0"


def test_an_anchor_exposes_a_trail_that_was_written_anew(cli, store):
    fill(store)
    anchor = cli("log", "--verify", "--json").json()["head"]
    fill(store)
    assert cli("log", "--anchor", anchor).code == 0
    for count in (0, 12):
        tamper(store, "DELETE FROM log; DELETE FROM records WHERE space = 'trail'")
        fill(store, count)
        assert (cli("log", "--verify").code, cli("log", "--anchor", anchor).code) == (0, 1)
    assert cli("log", "--anchor", "6").code == 2


def test_a_long_pruned_trail_verifies(store):
    fill(store, 1)
    early = log.verify(store).head
    tamper(store, "DELETE FROM log; DELETE FROM records WHERE space = 'trail'")
    fill(store, 1200, age=2 * DAY)
    at_floor = log.verify(store).head
    fill(store, 2000)
    while trail.prune(store, 1):
        pass
    result = log.verify(store, at_floor)
    assert (result.intact, result.entries, result.pruned) == (True, 2000, 1200)
    assert "pruned" in log.verify(store, early).problems[0]
    assert sum(1 for _ in log.query(store)) == 2000


def test_filters(cli, store):
    fill(store, 2, age=3 * 3600)
    detail = {"rules": ["outbound", "destructive"], "withheld": ["w1"]}
    trail.append(
        store, [Event("result", "méil", "send[1]", "ask", "outbound", "", "c1", "r1", detail=detail)]
    )
    for arguments, numbers in {
        "": [1, 2, 3],
        "--server méil": [3],
        "--server s*": [1, 2],
        "--server sr": [],
        "--tool send[1]": [3],
        "--kind call --name tool1": [2],
        "--verdict ask": [3],
        "--rule destructive": [3],
        "--conversation c1": [3],
        "--request r1": [3],
        "--request w1": [3],
        "--since 2h": [3],
        "--until 2h": [1, 2],
        "--since 2001-01-01T00:00Z --after 1": [2, 3],
        "--kind call --last 1": [2],
    }.items():
        assert [line["number"] for line in cli("log", "--json", *arguments.split()).lines()] == numbers, (
            arguments
        )
    assert "not a time" in cli("log", "--since", "lately").err


def test_an_event_is_one_harmless_line_whatever_it_holds(cli, store):
    trail.append(
        store, [Event("x", "srv", "a\nb\x1b[2J\u2028\x9b", conversation="\ud800", detail={"o": object()})]
    )
    for arguments in ([], ["--json"]):
        [line] = cli("log", *arguments).out.splitlines()
        assert line.isprintable()
    assert log.verify(store).intact


def test_following_gives_each_match_once(store):
    fill(store, 3)
    entries = log.follow(store, log.Filter(name="tool[12]"), last=1)
    assert next(entries).number == 3
    fill(store, 3)
    assert [next(entries).number, next(entries).number] == [5, 6]


@pytest.mark.asyncio
async def test_the_calls_between_the_last_good_listing_and_the_change(cli, store):
    server = ScriptedServer([tool(f"get_{letter}") for letter in "abc"])
    async with connect(memory_shield('recheck = "on-change"', store=store), server) as client:
        await client.call_tool("get_a", {})
        await names(client)
        await client.call_tool("get_b", {})
        assert cli("log", "--server", "srv", "--before-change").code == 2
        server.tools[0] = tool("get_a", "Does another job.")
        await client.call_tool("get_a", {})
        await names(client)
        await client.call_tool("get_c", {})
    async with connect(Shield(), server) as client:  # Meeting it again is no new change.
        await names(client)
    *calls, change = cli("log", "--server", "srv", "--before-change", "--json").lines()
    assert [call["name"] for call in calls] == ["get_b", "get_a"]
    assert change["detail"]["definition"] == server.tools[0]
    assert cli("log", "--server", "srv", "--tool", "get_b", "--before-change").code == 2


def test_a_mistyped_store_is_not_an_intact_one(cli, tmp_path):
    assert cli("log", "--verify", "--store", tmp_path / "typo.db").code == 2
    assert not (tmp_path / "typo.db").exists()
