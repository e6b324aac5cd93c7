"""The audit trail: events in a hash chain. Each entry is its hash, a space, and the event as JSON."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec
from blake3 import blake3

from mcpshield.detect.trees import rewrite
from mcpshield.errors import StoreError
from mcpshield.messages import Event
from mcpshield.store.protocol import Store, Transaction
from mcpshield.store.records import dump, load
from mcpshield.verdicts import Json

_PAGE = 1000
_MOST_PROBLEMS = 100
# One event that could not be encoded would hold up all that follow it.
_encode = msgspec.json.Encoder(enc_hook=lambda value: f"<{type(value).__name__}>").encode


class Link(msgspec.Struct, frozen=True):
    """A place in the chain. The "head" is the last entry written, and the "floor" the last one pruned."""

    number: int = 0
    hash: str = ""

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"


class Entry(msgspec.Struct, frozen=True):
    """One event, and its place in the chain."""

    number: int
    hash: str
    event: Event

    def flat(self) -> Json:
        """As one JSON object, with the time in RFC 3339."""
        time = datetime.fromtimestamp(self.event.time, UTC).isoformat(timespec="microseconds")
        return {"number": self.number, **msgspec.to_builtins(self.event), "time": time, "hash": self.hash}


class Verification(msgspec.Struct, frozen=True):
    """`head` names the last entry: kept elsewhere, it is an anchor for a later check."""

    intact: bool
    entries: int
    pruned: int
    head: str
    problems: tuple[str, ...]


def chained(previous: str, event: bytes) -> str:
    return blake3(previous.encode() + event).hexdigest()


def link(tx: Transaction, name: str) -> Link:
    return load(tx.get("trail", "", name) or "{}", Link)


def append(store: Store, events: Sequence[Event]) -> None:
    with store.transaction(write=True) as tx:
        head = link(tx, "head")
        digest, entries = head.hash, []
        for event in events:
            digest = chained(digest, body := _body(event))
            entries.append(f"{digest} {body.decode()}")
        tx.append(head.number + 1, entries)
        tx.put("trail", "", {"head": dump(Link(head.number + len(entries), digest))})


def _body(event: Event) -> bytes:
    try:
        return _encode(event)
    except UnicodeEncodeError:  # A lone surrogate.
        plain = msgspec.structs.asdict(event)
        return _encode(rewrite(plain, lambda text, _: text.encode(errors="backslashreplace").decode()))


def read(store: Store, after: int = 0, *, holding: Sequence[str] = ()) -> Iterator[Entry]:
    """The entries past a number, in order. Those whose text lacks any of `holding` are not even decoded."""
    while True:
        with store.transaction() as tx:
            page = tx.entries(after, _PAGE)
        rows = page
        for word in holding:
            rows = [row for row in rows if word in str(row[1])]
        yield from (_entry(number, str(text)) for number, text in rows)
        if len(page) < _PAGE:
            return
        after = page[-1][0]


def _entry(number: int, text: str) -> Entry:
    digest, _, body = text.partition(" ")
    try:
        return Entry(number, digest, load(body, Event))
    except StoreError:  # The entries around it are evidence too.
        return Entry(number, "", Event("corrupt", "", reason="see `mcpshield log --verify`", time=0))


def verify(store: Store, anchor: Link | None = None) -> Verification:
    """Follow the chain from the floor to the head, in short transactions, while others write and prune."""
    last, count, problems = Link(), 0, list[str]()
    met = None
    while True:
        with store.transaction() as tx:
            floor, head = link(tx, "floor"), link(tx, "head")
            last = floor if floor.number > last.number else last
            page, first = tx.entries(last.number, _PAGE), tx.entries(-(2**63), 1)
        met = last if anchor and anchor.number == last.number else met
        for number, entry in page:
            digest, _, body = str(entry).partition(" ")
            if number != last.number + 1:
                problems.append(_missing(last.number + 1, number - 1))
            elif chained(last.hash, body.encode()) != digest:
                problems.append(f"entry {number} was altered, or does not follow the one before it")
            last, count = Link(number, digest), count + 1
            met = last if anchor and anchor.number == number else met
        del problems[_MOST_PROBLEMS:]
        if len(page) < _PAGE:
            break
    if first and first[0][0] <= floor.number:
        problems.append(f"entry {first[0][0]} stands before the start of the chain")
    if last.number < head.number:
        problems.append(_missing(last.number + 1, head.number))
    elif last != head:
        problems.append(f"the trail ends at entry {last.number}, which is not its recorded head")
    if anchor and met is None and anchor.number < floor.number:
        problems.append(f"the anchor, entry {anchor.number}, is among those pruned, so it proves nothing")
    elif anchor and met != anchor:
        problems.append(
            f"the anchor does not match: the trail up to entry {anchor.number} was rewritten or cut"
        )
    return Verification(not problems, count, floor.number, str(last), tuple(problems))


def _missing(first: int, last: int) -> str:
    return f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"


def prune(store: Store, days: float) -> bool:
    """Drop a batch of old events, and expired records. The rest stays verifiable. True if there is more."""
    cutoff = time.time() - days * 86400
    with store.transaction(write=True) as tx:
        start = floor = link(tx, "floor")
        for number, entry in tx.entries(floor.number, _PAGE):
            digest, _, body = str(entry).partition(" ")
            # Stop at a broken link too: pruning must not destroy the evidence of tampering.
            broken = number != floor.number + 1 or chained(floor.hash, body.encode()) != digest
            if broken or load(body, Event).time >= cutoff:
                break
            floor = Link(number, digest)
        tx.put("trail", "", {"floor": dump(floor)})
        tx.prune(floor.number)
    return floor.number - start.number >= _PAGE
