"""Manages servers' credentials. Nothing here gives a value back. Every function blocks."""

import secrets
from collections.abc import Sequence

import msgspec

from mcpshield.messages import Event
from mcpshield.operations.log import note
from mcpshield.store import vault
from mcpshield.store.protocol import Store


class Summary(msgspec.Struct, frozen=True):
    """A stored secret, the servers that may have it, and when it was last set."""

    name: str
    servers: tuple[str, ...]
    time: float


def generate_key() -> str:
    """A workspace key, for `$MCPSHIELD_KEY`."""
    return secrets.token_hex(32)


def list_secrets(store: Store) -> list[Summary]:
    return [Summary(each.name, each.servers, each.time) for each in vault.stored(store)]


def set_secret(store: Store, name: str, value: str, *, servers: Sequence[str] = ()) -> None:
    """Encrypt and keep a value. If no `servers` are named, it belongs to the first that is given it."""
    vault.put(store, name, value, servers)
    note(store, Event("secret", ", ".join(servers), name, "set"))


def remove_secret(store: Store, name: str) -> None:
    vault.remove(store, name)
    note(store, Event("secret", "", name, "removed"))


def rotate_key(store: Store) -> int:
    """Move every secret from `$MCPSHIELD_KEY` to `$MCPSHIELD_NEW_KEY`. Gives their number."""
    count = vault.rotate(store)
    note(store, Event("secret", "", verdict="rotated", reason=f"{count} secrets are under a new key"))
    return count
