"""The lock: its format, its signature, and how live definitions differ from it."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from mcpshield.detect.unicode import visible
from mcpshield.errors import PolicyError
from mcpshield.pins.canonical import canonical, fingerprint, identity
from mcpshield.pins.diff import Diff, diff

LockedKind = Literal["tool", "prompt", "template", "resource", "skill", "instructions"]

_PREFIX = "ed25519:"
_KEY_BYTES = 32
# What an Ed25519 public key starts with in DER, which is how OpenSSL prints it.
_DER = bytes.fromhex("302a300506032b6570032100")
# A value as it is, and as it stands inside a quoted word of a command.
_FORMS: tuple[Callable[[str], str], ...] = (str, lambda value: value.replace("'", "'\"'\"'"))


class Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A table of the lock."""


class Entry(Part, frozen=True):
    """A definition less any secret. Its fingerprint is checked, so what is reviewed is what is trusted."""

    fingerprint: str
    definition: dict[str, Any]


Entries = dict[LockedKind, dict[str, Entry]]


class LockedServer(Part, frozen=True):
    """`binding` is its command or URL, with no secret, and with `${NAME}` for a variable's value."""

    binding: str
    definitions: Entries


class Lock(Part, frozen=True):
    """`serial` goes up with each change. `skills` has the digest of each file, by folder."""

    format: Literal[1]
    serial: Annotated[int, msgspec.Meta(gt=0)]
    servers: dict[str, LockedServer]
    skills: dict[str, dict[str, str]] = {}
    signature: str = ""


class Drift(msgspec.Struct, frozen=True, omit_defaults=True):
    """One difference from the lock. `calls` is how many probing calls it took to show."""

    server: str
    kind: str
    name: str
    change: Literal["added", "changed", "removed"]
    diff: Diff | None = None
    calls: int = 0


def decode(document: Any, origin: object) -> Lock:
    try:
        lock = msgspec.convert(document, Lock)
    except msgspec.ValidationError as error:
        raise PolicyError(f"{origin}: not a lock that this version of mcpshield wrote: {error}") from None
    for server, locked in lock.servers.items():
        for kind, name, entry in flatten(locked.definitions):
            if fingerprint(entry.definition) != entry.fingerprint:
                raise PolicyError(
                    f"{origin}: the {kind} {name!r} of {server!r} does not match its fingerprint, so the "
                    "lock was altered; restore it, or delete it and run `mcpshield lock`"
                )
    return lock


def encode(lock: Lock) -> str:
    """Sorted and indented, with every character that a reviewer could not see written as an escape."""
    text = json.dumps(msgspec.to_builtins(lock), indent=2, sort_keys=True, ensure_ascii=False)
    return (
        re.sub(r"[^\n -~]", lambda c: c[0] if visible(c[0]) == c[0] else json.dumps(c[0])[1:-1], text) + "\n"
    )


def flatten(entries: Entries) -> Iterator[tuple[LockedKind, str, Entry]]:
    return ((kind, name, entry) for kind, named in entries.items() for name, entry in named.items())


def same(old: Entry, new: Entry, masks: Sequence[str]) -> bool:
    return old.fingerprint == new.fingerprint or identity(old.definition, masks) == identity(
        new.definition, masks
    )


def drift_of(
    server: str, kind: str, name: str, old: Entry | None, new: Entry | None, masks: Sequence[str]
) -> Drift | None:
    if old is None or new is None:
        return Drift(server, kind, name, "removed" if new is None else "added")
    if same(old, new, masks):
        return None
    return Drift(server, kind, name, "changed", diff(old.definition, new.definition, masks))


def portable(binding: str, variables: Mapping[str, str]) -> str:
    """A binding with `${NAME}` for each value that came from the environment, and so may be a secret."""
    names = {form(value): name for name, value in variables.items() if len(value) > 3 for form in _FORMS}
    if not names:
        return binding
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda match: f"${{{names[match[0]]}}}", binding)


def binds(locked: str, binding: str, environ: Mapping[str, str]) -> bool:
    """Whether a command or URL is the locked one, given this environment."""
    parts = re.split(r"\$\{([^{}]+)\}", locked)  # Every second one is a name.
    return binding == locked or any(
        binding == "".join(form(environ.get(part, "\0")) if at % 2 else part for at, part in enumerate(parts))
        for form in _FORMS
    )


def sign(lock: Lock, private_key: bytes) -> tuple[Lock, str]:
    """The lock signed with a key in PEM or OpenSSH form, and the public key as a policy names it."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key

    try:
        key = (load_ssh_private_key if b"OPENSSH" in private_key else load_pem_private_key)(private_key, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise PolicyError(
            "the signing key is not an Ed25519 private key without a passphrase; "
            "make one with `openssl genpkey -algorithm ed25519 -out lock.key`"
        )
    signature = _text(key.sign(_signed_bytes(lock)))
    return replace(lock, signature=signature), _text(key.public_key().public_bytes_raw())


def is_signed_by(lock: Lock, public_key: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    key = Ed25519PublicKey.from_public_bytes(public_bytes(public_key))
    try:
        key.verify(base64.b64decode(lock.signature.removeprefix(_PREFIX)), _signed_bytes(lock))
    except (InvalidSignature, ValueError):
        return False
    return True


def public_bytes(public_key: str) -> bytes:
    text = re.sub(r"-----(?:BEGIN|END) PUBLIC KEY-----|\s", "", public_key).removeprefix(_PREFIX)
    with suppress(ValueError):
        if len(key := base64.b64decode(text, validate=True).removeprefix(_DER)) == _KEY_BYTES:
            return key
    raise PolicyError(
        "`lock_key` is not an Ed25519 public key; use the line that `mcpshield lock --key` prints"
    )


def _signed_bytes(lock: Lock) -> bytes:
    """The content and not the file, so that a checkout with other line ends still verifies."""
    return b"mcpshield lock\n" + canonical(replace(lock, signature=""))


def _text(data: bytes) -> str:
    return _PREFIX + base64.b64encode(data).decode()
