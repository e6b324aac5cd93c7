"""Trusts only what the lock lists."""

import os
from collections.abc import Sequence
from functools import partial
from typing import get_args

from mcpshield.detect.secrets import redact
from mcpshield.documents import PathLike, expand, read_document
from mcpshield.errors import PolicyError, ShieldError
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Definition, Kind
from mcpshield.pins import lock as locks
from mcpshield.pins.canonical import canonical, identity
from mcpshield.pins.lock import Lock, LockedKind
from mcpshield.policy import Policy
from mcpshield.server import Server
from mcpshield.store.ledger import Baseline
from mcpshield.store.protocol import Store
from mcpshield.store.records import Pin, dump, load
from mcpshield.verdicts import Verdict, deny


def guards(policy: Policy) -> list[object]:
    if policy.lock is not None:
        return [Locking(read_lock(policy.lock, policy), policy.lock)]
    if policy.lock_key is not None:
        raise PolicyError("the policy has a `lock_key` but no `lock`; name the lock that it signs")
    return []


def read_lock(path: PathLike, policy: Policy) -> Lock:
    """The lock at `path`, if it is whole, and as signed and as recent as the policy demands."""
    try:
        document = read_document(path)
    except ShieldError as error:
        raise PolicyError(f"the lock cannot be read: {error}. `mcpshield lock` writes it") from None
    lock = locks.decode(document, path)
    if policy.lock_key is not None and not locks.is_signed_by(lock, policy.lock_key):
        fault = "was altered, or signed with a key other than `lock_key`" if lock.signature else "is unsigned"
        raise PolicyError(f"{path}: the lock {fault}; review it, and sign it with `mcpshield lock --key`")
    if lock.serial < policy.lock_serial:
        raise PolicyError(f"{path}: {_rolled_back(lock, policy.lock_serial)}")
    return lock


def check_serial(lock: Lock, path: PathLike, policy: Policy, store: Store) -> str | None:
    """Remember the highest serial that the key has signed at this path. Says why, if the lock's is lower."""
    if policy.lock_key is None:
        return None
    slot = locks.public_bytes(policy.lock_key).hex(), os.path.abspath(expand(path))
    with store.transaction(write=True) as tx:
        newest = load(tx.get("lock", *slot) or "0", int)
        if lock.serial > newest:
            tx.put("lock", slot[0], {slot[1]: dump(lock.serial)})
    return _rolled_back(lock, newest) if lock.serial < newest else None


def _rolled_back(lock: Lock, newest: int) -> str:
    return (
        f"the lock was rolled back: its serial is {lock.serial}, and at least {newest} is required. Restore "
        f"the newer lock, or sign this one again with `mcpshield lock --key KEY --serial {newest + 1}`"
    )


class Locking:
    def __init__(self, lock: Lock, path: str) -> None:
        self._lock = lock
        self._path = path
        self._current = not lock.signature
        self._pins = {
            server: [
                Pin(kind, name, entry.fingerprint, entry.definition)
                for kind, name, entry in locks.flatten(locked.definitions)
            ]
            for server, locked in lock.servers.items()
        }
        self._redacted = {
            (server, pin.kind, pin.name): pin.definition
            for server, pins in self._pins.items()
            for pin in pins
            if b"[mcpshield: redacted" in canonical(pin.definition)
        }

    @hookimpl(trylast=True)
    async def check_server(self, server: Server) -> Verdict | None:
        server.locked = Baseline.of(self._pins.get(server.name, ()), get_args(LockedKind))
        if not self._current:
            check = partial(check_serial, self._lock, self._path, server.policy, server.store)
            if reason := await server.update(check):
                return deny(reason, rule="lock-rolled-back")
            self._current = True
        locked, binding = self._lock.servers.get(server.name), server.binding
        if locked is None or binding is None or locks.binds(locked.binding, binding.shown, os.environ):
            return None
        return deny(
            f"the lock binds its name to `{locked.binding}`, but it is now `{binding.shown}`. Restore that, "
            "or run `mcpshield lock`",
            rule="server-changed",
        )

    @hookimpl(trylast=True)
    def check_listing(self, server: Server, kind: Kind, definitions: Sequence[Definition]) -> None:
        """A definition with a credential in it is locked without that, and matches in all the rest."""
        if not self._redacted or server.locked is None:
            return
        for each in definitions:
            if (locked := self._redacted.get((server.name, kind, redact(each.name)))) is None:
                continue
            masks = server.settings_for(each.name).masks
            if identity(locked, masks) == identity(redact(each.wire), masks):
                server.locked.fingerprints[kind].add(each.fingerprint)
