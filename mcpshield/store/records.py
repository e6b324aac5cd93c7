"""What is kept in a store, and its encoding."""

import time
from typing import Any, Literal, TypeVar

import msgspec

from mcpshield.detect.findings import Finding
from mcpshield.errors import StoreError
from mcpshield.pins.diff import Diff, Grade

T = TypeVar("T")
RequestKind = Literal["call", "definition", "server", "passage"]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something stored as JSON."""


class Pin(Record, frozen=True):
    """One trusted version of a definition. `identity` is a keyed digest of the secrets redacted from it."""

    kind: str
    name: str
    fingerprint: str
    definition: dict[str, Any]
    identity: str = ""
    time: float = msgspec.field(default_factory=time.time)


class Binding(Record, frozen=True):
    """The command or URL behind a server's name: a keyed digest of it, and a form with no secrets."""

    digest: str
    shown: str


class Standing(Record, frozen=True):
    """A server's state. `quarantine` holds the causes in force, and `pardoned` those already reviewed."""

    binding: Binding | None = None
    disabled: bool = False
    quarantine: tuple[str, ...] = ()
    pardoned: tuple[str, ...] = ()


class Request(Record, frozen=True):
    """Something held for a person to decide.

    `rule` is the strictest of `rules`, and `reason` covers them all. A call has `arguments`, a definition
    has `diff`, and a withheld passage has `text`. `approvable` is false where only the policy can help.
    """

    id: str
    kind: RequestKind
    server: str
    name: str
    rule: str
    reason: str
    rules: tuple[str, ...] = ()
    conversation: str | None = None
    arguments: dict[str, Any] | None = None
    text: str | None = None
    changes: Diff | None = None
    findings: tuple[Finding, ...] = ()
    fingerprint: str = ""
    approvable: bool = True
    status: Literal["pending", "approved", "rejected"] = "pending"
    time: float = msgspec.field(default_factory=time.time)
    # What an approval writes: the grants, the conversation that they may be limited to, a pin, a binding.
    grants: tuple[str, ...] = ()
    conversation_key: str = ""
    pin: Pin | None = None
    binding: Binding | None = None

    @property
    def diff(self) -> str | None:
        """The word-level diff, with `[-removed-]` and `{+added+}` words."""
        return None if self.changes is None else str(self.changes)

    @property
    def grade(self) -> Grade | None:
        return None if self.changes is None else self.changes.grade

    def __repr__(self) -> str:
        return f"Request({self.id!r}, {self.kind!r}, server={self.server!r}, rule={self.rule!r})"


def dump(value: object) -> str:
    return msgspec.json.encode(value).decode()


def load(text: str, record: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=record)
    except msgspec.MsgspecError as error:
        raise StoreError(f"a {record.__name__} record is corrupt ({error}); restore the store") from error
