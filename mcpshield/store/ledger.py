"""Pins, standing, grants and conversation flags, on any store. Every method blocks."""

import secrets
import time
from collections.abc import Callable, Iterable

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from mcpshield.pins.canonical import canonical
from mcpshield.store.protocol import Store, Transaction
from mcpshield.store.records import Binding, Pin, Standing, dump, load

# How long a conversation's flags and approvals outlast its last use.
CONVERSATION_SECONDS = 30 * 86400


class Baseline(msgspec.Struct, frozen=True, eq=False):
    """A server's pins, by kind and name, oldest first.

    `sealed` holds the kinds whose first contact is over, and the fingerprints that were met then but not
    pinned because of a finding.
    """

    revision: str | None = None
    sealed: frozenset[str] = frozenset()
    pins: dict[tuple[str, str], list[Pin]] = {}
    fingerprints: dict[str, set[str]] = {}

    @classmethod
    def of(cls, pins: Iterable[Pin], sealed: Iterable[str], revision: str | None = None) -> "Baseline":
        baseline = cls(revision, frozenset(sealed))
        for pin in sorted(pins, key=lambda pin: pin.time):
            baseline.pins.setdefault((pin.kind, pin.name), []).append(pin)
            baseline.fingerprints.setdefault(pin.kind, set()).add(pin.fingerprint)
        return baseline


class Ledger:
    """The typed face of a store. Each change to a server renews its revision, which other processes poll."""

    def __init__(self, store: Store) -> None:
        self.store = store
        with store.transaction(write=True) as tx:
            if (key := tx.get("meta", "", "key")) is None:
                key = dump(secrets.token_bytes(32))
                tx.put("meta", "", {"key": key})
        self._key = load(key, bytes)

    def digest(self, *parts: object, size: int = 16) -> str:
        """A keyed digest: it can be compared, but a server cannot compute it."""
        return blake3(canonical(parts), key=self._key).hexdigest(size)

    def revisions(self) -> dict[tuple[str, str], str]:
        """The current revision of each server's "state" and "pins", and of all "flags"."""
        with self.store.transaction() as tx:
            return {(scope, key): value for scope, key, value in tx.items("revision")}

    def state(self, server: str) -> tuple[Standing, frozenset[str]]:
        """A server's standing, and what people have approved on it."""
        with self.store.transaction() as tx:
            return standing(tx, server), frozenset(key for _, key, _ in tx.items("grant", server))

    def baseline(self, server: str) -> Baseline:
        with self.store.transaction() as tx:
            revision = tx.get("revision", "pins", server)
            pins, sealed = tx.items("pin", server), tx.items("sealed", server)
        return Baseline.of((load(pin, Pin) for *_, pin in pins), (key for _, key, _ in sealed), revision)

    def seal(self, server: str, kinds: Iterable[str], pins: Iterable[Pin], unpinned: Iterable[str]) -> None:
        """End the first contact of some kinds. The first process to get here wins."""
        kinds = list(kinds)
        with self.store.transaction(write=True) as tx:
            if not any(tx.get("sealed", server, kind) for kind in kinds):
                tx.put("sealed", server, dict.fromkeys([*kinds, *unpinned], "true"))
                add_pins(tx, server, pins)

    def pin_new(self, server: str, pins: Iterable[Pin]) -> None:
        """Pin definitions whose names have no pin yet. The first process to get here wins."""
        with self.store.transaction(write=True) as tx:
            taken = {key.rpartition(" ")[0] for _, key, _ in tx.items("pin", server)}
            add_pins(tx, server, [pin for pin in pins if _slot(pin) not in taken])

    def bind(self, server: str, binding: Binding) -> None:
        """Bind a name that is not bound yet."""
        self.amend(server, lambda old: replace(old, binding=old.binding or binding))

    def amend(self, server: str, change: Callable[[Standing], Standing]) -> None:
        with self.store.transaction(write=True) as tx:
            set_standing(tx, server, change(standing(tx, server)))

    def flags(self, conversations: Iterable[str]) -> dict[str, list[str]]:
        with self.store.transaction() as tx:
            return {name: [key for _, key, _ in tx.items("flag", name)] for name in conversations}

    def add_flags(self, conversation: str, flags: Iterable[str]) -> None:
        with self.store.transaction(write=True) as tx:
            tx.put("flag", conversation, dict.fromkeys(flags, "true"), time.time() + CONVERSATION_SECONDS)
            touch(tx, "flags", "")


def touch(tx: Transaction, part: str, server: str) -> None:
    tx.put("revision", part, {server: dump(secrets.token_hex(8))})


def standing(tx: Transaction, server: str) -> Standing:
    return load(tx.get("standing", "", server) or "{}", Standing)


def set_standing(tx: Transaction, server: str, new: Standing) -> None:
    tx.put("standing", "", {server: dump(new)})
    touch(tx, "state", server)


def add_pins(tx: Transaction, server: str, pins: Iterable[Pin]) -> None:
    tx.put("pin", server, {f"{_slot(pin)} {pin.fingerprint}": dump(pin) for pin in pins})
    touch(tx, "pins", server)


def _slot(pin: Pin) -> str:
    return f"{pin.kind} {blake3(canonical(pin.name)).hexdigest(16)}"
