import multiprocessing
import os
import random
import signal
import sqlite3
import stat
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from mcpshield.errors import StoreError
from mcpshield.messages import Event
from mcpshield.policy import Limits
from mcpshield.store import queue, trail
from mcpshield.store.ledger import Ledger
from mcpshield.store.opening import open_store
from mcpshield.store.records import Pin, Request

CALL = Request("id", "call", "srv", "delete_file", "destructive", "")
processes = multiprocessing.get_context("spawn")


def test_the_default_store_is_private_and_in_the_home_of_the_moment():
    path = open_store(None).path
    assert path.parent == Path(os.environ["MCPSHIELD_HOME"])
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]


def test_a_store_that_cannot_be_written_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match='store="memory" with a lock'):
        open_store(tmp_path / "file" / "state.db")


def test_a_corrupt_store_is_refused_and_left_as_it_is(tmp_path):
    (path := tmp_path / "state.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(StoreError, match="not a database"):
        open_store(path)
    assert path.read_bytes() == b"rubbish" * 1000


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        open_store(tmp_path)


def test_a_full_disk_is_an_error_and_loses_nothing_earlier(tmp_path):
    store = open_store(tmp_path)
    queue.hold(store, [CALL], Limits())
    store._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(StoreError, match="full"):
        trail.append(store, [Event("call", "srv", reason="x" * 1000)] * 1000)
    assert [request.id for request in queue.pending(store)] == ["id"]
    trail.append(store, [Event("call", "srv")])
    assert chain_length(store) == 1


def chain_length(store):
    with store.transaction() as tx:
        entries, head = tx.entries(0, 10**9), trail.link(tx, "head")
    digest = ""
    for _, entry in entries:
        digest = trail.chained(digest, entry.partition(" ")[2].encode())
        assert entry.startswith(digest)
    assert head == trail.Link(len(entries), digest)
    return len(entries)


def race(path, number, barrier, outcomes):
    barrier.wait()
    ledger = Ledger(open_store(path))
    ledger.seal(
        "srv", ["tool"], [Pin("tool", f"tool-{number}-{n}", f"{number}-{n}", {}) for n in range(5)], []
    )
    if not number:
        queue.hold(ledger.store, [CALL], Limits())
        queue.decide(ledger.store, "id", "once", Limits())
    barrier.wait()
    [status] = queue.hold(ledger.store, [CALL], Limits())
    for _ in range(10):
        trail.append(ledger.store, [Event("call", "srv")])
    outcomes.put((status, ledger.digest("same")))


def test_eight_processes_seal_one_baseline_and_spend_one_approval(tmp_path):
    barrier, outcomes = processes.Barrier(8), processes.Queue()
    racers = [processes.Process(target=race, args=(tmp_path, n, barrier, outcomes)) for n in range(8)]
    for racer in racers:
        racer.start()
    statuses, digests = zip(*(outcomes.get(timeout=100) for _ in racers), strict=True)
    for racer in racers:
        racer.join()
    store = open_store(tmp_path)
    pins = Ledger(store).baseline("srv").fingerprints["tool"]
    assert (len(pins), len({pin.partition("-")[0] for pin in pins})) == (5, 1)
    assert (statuses.count("approved"), len(set(digests)), chain_length(store)) == (1, 1, 80)


def write_until_killed(path, round, acknowledged):
    ledger = Ledger(open_store(path))
    for number in count():
        name = f"{round}-{number}"
        pin = Pin("tool", name, name, {"description": "x" * 3000})
        queue.hold(
            ledger.store,
            [Request(name, "definition", "srv", name, "new", "", grants=(name,), pin=pin)],
            Limits(),
        )
        queue.decide(ledger.store, name, "always", Limits())
        trail.append(ledger.store, [Event("approval", "srv", name)])
        acknowledged.send(name)


def test_kill_9_loses_nothing_that_was_acknowledged(tmp_path):
    """Set MCPSHIELD_KILLS for a longer run."""
    delays, names = random.Random(0), set()
    for round in range(int(os.environ.get("MCPSHIELD_KILLS", "4"))):
        receiver, sender = processes.Pipe(duplex=False)
        writer = processes.Process(target=write_until_killed, args=(tmp_path, round, sender))
        writer.start()
        sender.close()
        names.add(receiver.recv())
        time.sleep(delays.random() / 50)
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        with receiver, pytest.raises(EOFError):  # noqa: PT012
            while True:
                names.add(receiver.recv())
    ledger = Ledger(open_store(tmp_path))
    assert names <= ledger.baseline("srv").fingerprints["tool"] == ledger.state("srv")[1]
    assert chain_length(ledger.store) >= len(names)


def test_the_home_of_a_user_who_does_not_exist_is_a_store_error():
    with pytest.raises(StoreError, match="no-such-user"):
        open_store("~no-such-user/state.db")
