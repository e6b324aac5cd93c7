"""The variables and headers that a server is given when it connects, with their secrets filled in."""

import os
import re
from collections.abc import Iterator, Mapping

import msgspec

from mcpshield.detect.known import RULE, KnownSecrets
from mcpshield.errors import SecretError
from mcpshield.policy import Policy, ServerPolicy
from mcpshield.store.opening import open_store
from mcpshield.store.protocol import Store

REFERENCE = re.compile(r"\$\{secret:([^{}]*)\}")
_WORKSPACE_KEYS = ("MCPSHIELD_KEY", "MCPSHIELD_NEW_KEY")
_CREDENTIAL_NAME = re.compile(
    r"(?i)((api|access|secret|private|master)[_-]?key|token|secret|passw(or)?d|authorization|credentials?)$"
)
# Not a word, a path, a URL or a placeholder, any of which an honest server may well repeat.
_CREDENTIAL = re.compile(r"(?![/~.$]|\w+://|\w:[\\/])(?=.*\d)(?=.*[A-Za-z])\S{12,8192}")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")


class Supplies(msgspec.Struct, frozen=True):
    """`stored` are the values that came from the vault, and `secrets` are all that must be scrubbed."""

    env: dict[str, str]
    headers: dict[str, str]
    stored: frozenset[str]
    secrets: KnownSecrets

    def __repr__(self) -> str:
        return f"Supplies({[*self.env, *self.headers]})"


def supply(
    name: str,
    policy: Policy,
    store: str | os.PathLike[str] | Store | None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Supplies:
    """A server's own variables and headers, then the policy's, with each reference filled. This blocks."""
    settings = policy.servers.get(name, ServerPolicy())
    env = {k: v for k, v in {**(env or {}), **settings.env}.items() if k.upper() not in _WORKSPACE_KEYS}
    headers = dict(
        {k.lower(): (k, v) for k, v in [*(headers or {}).items(), *settings.headers.items()]}.values()
    )
    values: dict[str, str] = {}
    if names := {name for text in (*env.values(), *headers.values()) for name in REFERENCE.findall(text)}:
        from mcpshield.store import vault

        values = vault.reveal(open_store(store), name, sorted(names))
    inline = [] if settings.tool("").suppresses(RULE) else [*_credentials(env), *_credentials(headers)]
    env, headers = (
        {key: REFERENCE.sub(lambda match: values[match[1]], text) for key, text in table.items()}
        for table in (env, headers)
    )
    for header, value in headers.items():
        if not _HEADER_VALUE.fullmatch(value):  # The HTTP library's own error would quote it.
            raise SecretError(f"header {header} of server {name!r} has a character that no header may hold")
    return Supplies(env, headers, frozenset(values.values()), KnownSecrets([*values.values(), *inline]))


def _credentials(table: Mapping[str, str]) -> Iterator[str]:
    """The values, written out in full, whose name and form both mark them as credentials."""
    for key, text in table.items():
        value = _SCHEME.sub("", text)
        if _CREDENTIAL_NAME.search(key) and _CREDENTIAL.fullmatch(value) and not REFERENCE.search(value):
            yield value
