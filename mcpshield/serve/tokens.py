"""The gateway's bearer tokens. The store has only their hashes. Every function blocks."""

import re
import secrets
import time
from pathlib import Path

from blake3 import blake3
from msgspec.structs import replace

from mcpshield.errors import UsageError
from mcpshield.messages import Event
from mcpshield.operations.log import note
from mcpshield.policy_file import load_policy
from mcpshield.store.protocol import Store, Transaction
from mcpshield.store.records import Record, dump, load
from mcpshield.suggest import nearest

_SPACE = "token"
_MOST_DAYS = 36_500


class Principal(Record, frozen=True):
    """Whoever holds one token. All that they do, on any server and any gateway, is one `conversation`."""

    name: str
    role: str
    conversation: str
    expires: float | None = None


def hashed(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return blake3(token.encode()).hexdigest()


def principals(store: Store) -> dict[str, Principal]:
    """The holder of each token that is in force, by its hash."""
    with store.transaction() as tx:
        return _all(tx)


def create_token(
    store: Store, name: str, role: str, *, days: float | None = None, policy: Path | None = None
) -> str:
    """A new principal's token, which cannot be had again. With a `policy`, the role must be in it."""
    if policy is not None and role not in (roles := load_policy(policy).roles):
        raise UsageError(f"{policy} has no role {role!r}{nearest(role, roles)}")
    if not role or not role.isprintable():
        raise UsageError(f"a role's name is printable text, unlike {role!r}")
    if not re.fullmatch(r"\w[\w.@+-]{0,99}", name, re.ASCII):
        raise UsageError(f"a principal's name has letters, digits and any of . _ @ + -, unlike {name!r}")
    if days is not None and not 0 < days <= _MOST_DAYS:
        raise UsageError(f"a token lasts a positive number of days, up to {_MOST_DAYS}, not {days}")
    token = f"mcps_{secrets.token_urlsafe(32)}"
    principal = Principal(name, role, _conversation(name), days and time.time() + days * 86400)
    with store.transaction(write=True) as tx:
        if any(other.name == name for other in _all(tx).values()):
            raise UsageError(f"{name} has a token already; revoke it first, or use another name")
        _put(tx, hashed(token), principal)
    _record(store, principal, "created")
    return token


def revoke_token(store: Store, name: str) -> None:
    """Every gateway refuses the token, and ends its sessions, within a second."""
    with store.transaction(write=True) as tx:
        key, principal = _find(tx, name)
        tx.delete(_SPACE, "", [key])
    _record(store, principal, "revoked")


def reset_conversation(store: Store, name: str) -> None:
    """End a principal's sessions, and forget what it has read. Its token stays the same."""
    with store.transaction(write=True) as tx:
        key, principal = _find(tx, name)
        _put(tx, key, replace(principal, conversation=_conversation(name)))
    _record(store, principal, "reset")


def _conversation(name: str) -> str:
    """A name that is given out again inherits no approval."""
    return f"{name}/{secrets.token_hex(4)}"


def _all(tx: Transaction) -> dict[str, Principal]:
    return {key: load(value, Principal) for _, key, value in tx.items(_SPACE)}


def _find(tx: Transaction, name: str) -> tuple[str, Principal]:
    for key, principal in _all(tx).items():
        if principal.name == name:
            return key, principal
    raise UsageError(f"nobody called {name!r} has a token; see `mcpshield tokens list`")


def _put(tx: Transaction, key: str, principal: Principal) -> None:
    tx.put(_SPACE, "", {key: dump(principal)}, principal.expires)


def _record(store: Store, principal: Principal, verdict: str) -> None:
    detail = {"role": principal.role}
    event = Event("token", "", principal.name, verdict, conversation=principal.conversation, detail=detail)
    note(store, event)
