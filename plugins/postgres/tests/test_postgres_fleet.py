"""Several shields on one database."""

import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest

from mcpshield import Shield, hookimpl
from mcpshield.operations.servers import disable
from mcpshield.store import trail
from mcpshield.testing import ScriptedServer, connect, text_of, tool
from mcpshield_postgres import PostgresStore

pytestmark = pytest.mark.asyncio


async def say(client, name="get_note"):
    return text_of(await client.call_tool(name, {}))


async def until_it_says(client, words):
    with anyio.fail_after(30):
        while words not in await say(client):  # noqa: ASYNC110 - there is nothing to wait on
            await anyio.sleep(0.05)


class Recorder:
    def __init__(self):
        self.events = []
        self.flags = set()

    @hookimpl
    def record(self, event):
        self.events.append(event)

    @hookimpl
    def check_call(self, call):
        self.flags = set(call.conversation.flags)


async def test_four_processes_race_for_one_baseline_and_one_approval(url):
    def step():
        for replica in replicas:
            print(file=replica.stdin, flush=True)
        return read()

    def read():
        return [replica.stdout.readline().strip() for replica in replicas]

    with ExitStack() as stack:
        command = [sys.executable, str(Path(__file__).with_name("replica.py")), url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        replicas = [stack.enter_context(subprocess.Popen([*command, str(n)], **pipes)) for n in range(4)]  # noqa: ASYNC220
        assert read() == ["ready"] * 4
        # Each was offered its own version of three tools. One set is pinned whole, and the others are held.
        assert sorted(step()) == ["0", "0", "0", "3"]
        assert all("stopped by rule destructive" in answer for answer in step())
        shield = Shield(store=url)
        [request] = [request for request in await shield.pending() if request.kind == "call"]
        await shield.approve(request.id)
        assert step().count("ok") == 1
        assert sorted(step()) == ["0", "0", "0", "1"]
    verdicts = Counter(entry.event.verdict for entry in trail.read(shield.store))
    assert verdicts["spent"] == 1
    assert trail.verify(shield.store).intact


async def test_an_outage_stops_every_call_loses_no_decision_and_needs_no_restart(cluster, url):
    recorder = Recorder()
    shield, server = (
        Shield(store=url, plugins=[recorder]),
        ScriptedServer([tool("get_note"), tool("delete_note")]),
    )
    async with connect(shield, server) as client:
        assert "destructive" in await say(client, "delete_note")
        await shield.approve((await shield.pending())[0].id)
        assert await say(client) == "ok"
        await anyio.to_thread.run_sync(cluster.stop)
        await until_it_says(client, "store-failed")
        sent = len(server.calls)
        for name in ("get_note", "delete_note", "get_note"):
            assert "store-failed" in await say(client, name)
        assert len(server.calls) == sent
        await anyio.to_thread.run_sync(cluster.start)
        assert await say(client) == "ok"
        assert await say(client, "delete_note") == "ok"
        assert "destructive" in await say(client, "delete_note")
    stored = [entry.event for entry in trail.read(PostgresStore(url))]
    assert sum(event.rule == "store-failed" for event in stored) >= 4
    # A batch whose commit was cut off may be written twice.
    assert {(event.time, event.kind) for event in stored} >= {
        (event.time, event.kind) for event in recorder.events
    }
    assert trail.verify(shield.store).intact


async def test_flags_and_disables_reach_other_replicas(url, scripted_server):
    recorder = Recorder()
    one, other = Shield(store=url), Shield(store=url, plugins=[recorder])
    with one.conversation("chat") as conversation:
        conversation.mark("noted")
        async with connect(one, scripted_server) as client:
            await say(client)
    with other.conversation("chat"):
        async with connect(other, scripted_server) as client:
            assert await say(client) == "ok"
            assert "noted" in recorder.flags
            await anyio.to_thread.run_sync(disable, one.store, "test")
            await until_it_says(client, "disabled")


async def test_an_allowed_call_makes_no_round_trip(url, scripted_server):
    """The shield's own thread reads and writes on a clock, however many calls there are."""
    transactions = Counter()

    class Counting(PostgresStore):
        def transaction(self, *, write=False):
            transactions[threading.current_thread().name] += 1
            return super().transaction(write=write)

    shield = Shield(store=Counting(url))
    async with connect(shield, scripted_server) as client:
        with shield.conversation("chat"):
            for _ in range(12):
                await say(client)
            rounds = []
            # A call does read if that thread is late, as on a busy machine, so the best round counts.
            for _ in range(3):
                transactions.clear()
                assert [await say(client) for _ in range(100)] == ["ok"] * 100
                rounds.append(transactions.total() - transactions["mcpshield"])
    assert min(rounds) == 0
