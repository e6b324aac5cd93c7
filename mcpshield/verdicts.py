"""What a hook answers, and what a person answers."""

from typing import Any, Literal

import msgspec

from mcpshield.detect.findings import Finding
from mcpshield.pins.diff import Diff

Json = dict[str, Any]
Scope = Literal["once", "conversation", "always"]
SCOPES: tuple[Scope, ...] = ("once", "conversation", "always")


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """One hook's decision on one message. Make it with `allow`, `ask` or `deny`."""

    action: Literal["allow", "ask", "deny"]
    reason: str = ""
    rule: str = ""
    subject: str = ""
    findings: tuple[Finding, ...] = ()
    diff: Diff | None = None
    arguments: Json | None = None
    result: Json | None = None

    def __repr__(self) -> str:
        return f"Verdict({self.action!r}, rule={self.rule!r})"


def allow(*, arguments: Json | None = None, result: Json | None = None) -> Verdict:
    """Raise no objection. Other hooks still can.

    `arguments` replace a call's own. `result` answers the call in the server's place or, from
    `check_result`, replaces the result.
    """
    if not isinstance(arguments, dict | None) or not isinstance(result, dict | None):
        raise TypeError("allow() takes dicts in wire form")
    return Verdict("allow", arguments=arguments, result=result)


def ask(reason: str, *, rule: str = "", subject: str = "") -> Verdict:
    """Hold the message until a person approves it. `reason` is shown to the person, never to the model.

    `rule` defaults to the plugin's name. A lasting approval covers one rule and one `subject`, such as a
    destination.
    """
    return Verdict("ask", reason, rule, subject)


def deny(reason: str, *, rule: str = "") -> Verdict:
    """Stop the message, with no appeal. `reason` is shown to the person, never to the model."""
    return Verdict("deny", reason, rule)


class Approval(msgspec.Struct, frozen=True):
    """An approver's yes, for this call alone, for the rest of the conversation, or for good."""

    scope: Scope = "once"

    def __post_init__(self) -> None:
        if self.scope not in SCOPES:
            raise ValueError(f"an approval's scope is one of {', '.join(SCOPES)}, not {self.scope!r}")
