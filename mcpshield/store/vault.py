"""Servers' credentials, encrypted under a workspace key from the environment. Every function blocks."""

import os
import re
import secrets
import time
from collections.abc import Collection, Sequence
from functools import lru_cache

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from msgspec.structs import replace

from mcpshield.errors import SecretError
from mcpshield.store.ledger import standing
from mcpshield.store.protocol import Store, Transaction
from mcpshield.store.records import Record, dump, load
from mcpshield.suggest import nearest

KEY = "MCPSHIELD_KEY"
NEW_KEY = "MCPSHIELD_NEW_KEY"
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_LEAST_KEY = 16
_LEAST, _MOST = 8, 8192
_NONCE = 12


class Secret(Record, frozen=True):
    """One encrypted value, and the servers that may have it. With none, the first to ask claims it."""

    name: str
    salt: bytes
    sealed: bytes
    servers: tuple[str, ...] = ()
    time: float = msgspec.field(default_factory=time.time)


def stored(store: Store) -> list[Secret]:
    with store.transaction() as tx:
        return list(_all(tx).values())


def put(store: Store, name: str, value: str, servers: Sequence[str] = ()) -> None:
    """Add a secret, or give one a new value. It keeps its servers unless others are named."""
    if not _NAME.fullmatch(name):
        raise SecretError("a secret's name is up to 64 letters, digits, dots, dashes and underscores")
    if not _LEAST <= len(value) <= _MOST or value.isdigit() or "\0" in value:
        raise SecretError(
            f"a secret is text of {_LEAST} to {_MOST} characters, and not digits alone; "
            "an echo of anything else could not be told from ordinary data"
        )
    with store.transaction(write=True) as tx:
        known = _all(tx)
        other = next((secret for secret in known.values() if secret.name != name), None)
        if other is not None:  # All of a store's secrets are under one key.
            _open(other)
        salt = other.salt if other else secrets.token_bytes(16)
        servers = servers or (known[name].servers if name in known else ())
        _write(tx, Secret(name, salt, _seal(name, value, salt, KEY), tuple(servers)))


def remove(store: Store, name: str) -> None:
    with store.transaction(write=True) as tx:
        _find(_all(tx), name)
        tx.delete("secret", "", [name])


def rotate(store: Store) -> int:
    """Encrypt every secret under the new key, all or none. Gives their number."""
    salt = secrets.token_bytes(16)
    with store.transaction(write=True) as tx:
        known = _all(tx)
        for name, secret in known.items():
            _write(tx, replace(secret, salt=salt, sealed=_seal(name, _open(secret), salt, NEW_KEY)))
    return len(known)


def reveal(store: Store, server: str, names: Collection[str]) -> dict[str, str]:
    """The values of some secrets, for a server that is not disabled and may have them all."""
    with store.transaction(write=True) as tx:
        if standing(tx, server).disabled:
            raise SecretError(f"server {server!r} is disabled, so its secrets stay encrypted")
        known = _all(tx)
        wanted = [_find(known, name) for name in names]
        for secret in wanted:
            if not secret.servers:
                _write(tx, replace(secret, servers=(server,)))
            elif server not in secret.servers:
                raise SecretError(
                    f"secret {secret.name} is for {', '.join(secret.servers)}, not for {server!r}; to share "
                    f"it, run `mcpshield secrets set {secret.name}` with a --server for each"
                )
        return {secret.name: _open(secret) for secret in wanted}


def _all(tx: Transaction) -> dict[str, Secret]:
    return {name: load(text, Secret) for _, name, text in sorted(tx.items("secret", ""))}


def _find(known: dict[str, Secret], name: str) -> Secret:
    if name not in known:
        raise SecretError(f"no secret is called {name!r}{nearest(name, known)}. See `mcpshield secrets set`")
    return known[name]


def _write(tx: Transaction, secret: Secret) -> None:
    tx.put("secret", "", {secret.name: dump(secret)})


def _seal(name: str, value: str, salt: bytes, variable: str) -> bytes:
    nonce = secrets.token_bytes(_NONCE)
    return nonce + _cipher(variable, salt).encrypt(nonce, os.fsencode(value), name.encode())


def _open(secret: Secret) -> str:
    nonce, data = secret.sealed[:_NONCE], secret.sealed[_NONCE:]
    try:
        return os.fsdecode(_cipher(KEY, secret.salt).decrypt(nonce, data, secret.name.encode()))
    except (InvalidTag, ValueError):
        raise SecretError(
            f"secret {secret.name} cannot be decrypted: {KEY} is not the key that it was stored under, "
            "or its record was altered"
        ) from None


def _cipher(variable: str, salt: bytes) -> AESGCM:
    key = os.environ.get(variable, "").strip()
    if len(key) < _LEAST_KEY:
        state = f"is shorter than {_LEAST_KEY} characters" if key else "is not set"
        raise SecretError(f"{variable} {state}; `mcpshield secrets keygen` makes a workspace key")
    return _derive(key, salt)


@lru_cache(4)
def _derive(key: str, salt: bytes) -> AESGCM:
    """Stretched, since a person may choose the key instead of generating it."""
    return AESGCM(Scrypt(salt, 32, 2**15, 8, 1).derive(os.fsencode(key)))
