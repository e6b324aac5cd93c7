"""The audit trail: events in a hash chain. Each entry is its hash, a space, and the event as JSON."""

import time
from collections.abc import Sequence

import msgspec
from blake3 import blake3

from mcpshield.messages import Event
from mcpshield.store.protocol import Store, Transaction
from mcpshield.store.records import dump, load

_encode = msgspec.json.Encoder().encode


class Link(msgspec.Struct, frozen=True):
    """A place in the chain. The "head" is the last entry written, and the "floor" the last one pruned."""

    number: int = 0
    hash: str = ""


def chained(previous: str, event: bytes) -> str:
    return blake3(previous.encode() + event).hexdigest()


def link(tx: Transaction, name: str) -> Link:
    return load(tx.get("trail", "", name) or "{}", Link)


def append(store: Store, events: Sequence[Event]) -> None:
    with store.transaction(write=True) as tx:
        head = link(tx, "head")
        digest, entries = head.hash, []
        for event in events:
            digest = chained(digest, body := _encode(event))
            entries.append(f"{digest} {body.decode()}")
        tx.append(head.number + 1, entries)
        tx.put("trail", "", {"head": dump(Link(head.number + len(entries), digest))})


def prune(store: Store, days: float) -> bool:
    """Drop a batch of old events, and expired records. The rest stays verifiable. True if there is more."""
    cutoff, batch = time.time() - days * 86400, 1000
    with store.transaction(write=True) as tx:
        start = floor = link(tx, "floor")
        for number, entry in tx.entries(floor.number, batch):
            digest, _, body = entry.partition(" ")
            # Stop at a broken link too: pruning must not destroy the evidence of tampering.
            if chained(floor.hash, body.encode()) != digest or load(body, Event).time >= cutoff:
                break
            floor = Link(number, digest)
        tx.put("trail", "", {"floor": dump(floor)})
        tx.prune(floor.number)
    return floor.number - start.number >= batch
