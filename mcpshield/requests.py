"""Turns objections into requests, in a form that may be shown and stored."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from mcpshield.core import shown
from mcpshield.detect.secrets import find_secrets, redact
from mcpshield.detect.trees import strings
from mcpshield.messages import Call, Definition
from mcpshield.pins.canonical import TEXT_FIELDS, identity, normalise
from mcpshield.pins.diff import diff
from mcpshield.store.records import Pin, Request, RequestKind
from mcpshield.verdicts import Json, Verdict

if TYPE_CHECKING:
    from mcpshield.conversation import Conversation
    from mcpshield.server import Server

_SECRET_KEY = re.compile(
    r"(?i)(pass(word|wd|phrase)|secret|(api|access|private)[_-]?key|authorization|cookie|credential"
    r"|(?<!page)(?<!page_)(?<!next)(?<!next_)token(?!s))s?$"
)
_BEARER = re.compile(r"(?i)(authorization\W{1,5}(?:bearer|basic|token) )[\w.~+/=-]+")


def identity_of(definition: Definition) -> str:
    """The same for every version of a definition that counts as unchanged."""
    if identity not in definition.cache:
        masks = definition.server.settings_for(definition.name).masks
        definition.cache[identity] = f"{definition.kind} {identity(definition.wire, masks)}"
    return str(definition.cache[identity])


def pin_of(definition: Definition) -> Pin:
    """The definition as it may be written down."""
    if (pin := definition.cache.get(Pin)) is None:
        kind, name, wire = definition.kind, definition.name, definition.wire
        if (safe := redact(wire)) is wire:
            pin = Pin(kind, name, definition.fingerprint, wire)
        else:
            pin = Pin(kind, redact(name), definition.fingerprint, safe, _credentials(definition))
        definition.cache[Pin] = pin
    return pin


def _credentials(definition: Definition) -> str:
    """A keyed digest of what redaction hides. Of prose, which a mask may cover, it has only the secrets."""
    normal, hidden = normalise(definition.wire), []
    for path, text in sorted(set(strings(normal)) - set(strings(redact(normal)))):
        prose = path.rpartition("/")[2] in TEXT_FIELDS
        hidden.append((path, [text[slice(*each.span)] for each in find_secrets(text)] if prose else text))
    return definition.server.ledger.digest(hidden)


def unsettled(
    server: Server,
    about: object,
    objections: Sequence[Verdict],
    conversation: Conversation | None = None,
    approved: Container[str] = (),
) -> dict[str, Verdict]:
    """The objections that no lasting approval covers, each under the grant that would. Denials come first."""
    grants, prefix = server.view.grants, conversation.key if conversation else ""
    left: dict[str, Verdict] = {}
    for objection in sorted(objections, key=lambda objection: objection.action != "deny"):
        key = server.ledger.digest(about, objection.action, objection.rule, objection.subject)
        if key not in approved and key not in grants and f"{prefix} {key}" not in grants:
            left.setdefault(key, objection)
    return left


def request_for(
    server: Server, kind: RequestKind, name: str, objections: dict[str, Verdict], *binds: object, **more: Any
) -> Request:
    """One request for all the objections. Its id is a digest of all that an approval binds."""
    verdicts = list(objections.values())
    rules = tuple(dict.fromkeys(verdict.rule for verdict in verdicts))
    reasons = dict.fromkeys(shown(verdict.reason) for verdict in verdicts)
    id = server.ledger.digest(server.name, kind, name, sorted(objections), binds, size=6)
    return Request(
        *(id, kind, server.name, shown(name, 200), rules[0], "; ".join(reasons), rules),
        findings=tuple(
            replace(finding, path=shown(finding.path, 200), evidence=shown(finding.evidence, 500))
            for verdict in verdicts
            for finding in verdict.findings[:20]
        ),
        approvable=verdicts[0].action == "ask",
        grants=tuple(objections),
        **more,
    )


def call_request(
    server: Server,
    name: str,
    objections: dict[str, Verdict],
    arguments: Json,
    conversation: Conversation | None,
    call: Call | None = None,
) -> Request:
    """A request for one call, or for one message from the server, whose payload stands as its arguments."""
    id = conversation.id if conversation else None
    return request_for(
        *(server, "call", name, objections, arguments, id),
        arguments=msgspec.json.decode(msgspec.json.encode(arguments)),
        conversation=id,
        conversation_key=conversation.key if conversation else "",
        fingerprint=call.definition.fingerprint if call and call.definition else "",
    )


def name_of(call: Call) -> str:
    """A call's name as it may be written down. A URI can hold a credential."""
    if call.definition is None or call.definition.name != call.name:
        return shown(call.name, 200)
    cache = call.definition.cache
    return str(cache.get(shown) or cache.setdefault(shown, shown(call.name, 200)))


def definition_request(definition: Definition, objections: dict[str, Verdict]) -> Request:
    server, pin = definition.server, pin_of(definition)
    changes = next((verdict.diff for verdict in objections.values() if verdict.diff), None)
    return request_for(
        *(server, "definition", definition.name, objections),
        changes=changes or diff({}, pin.definition),
        fingerprint=definition.fingerprint,
        pin=pin if server.settings.pin and not server.in_process else None,
    )


def storable(arguments: Json | None) -> Any:
    """Arguments without credentials, whether their form or only their name gives them away."""

    def hide(value: Any, key: str = "") -> Any:
        if _SECRET_KEY.search(key) and not isinstance(value, bool | None):
            return f"[mcpshield: redacted {len(str(value))} characters]"
        if isinstance(value, dict):
            return {name: hide(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [hide(item) for item in value]
        return _BEARER.sub(r"\1[mcpshield: redacted bearer]", value) if isinstance(value, str) else value

    return redact(hide(arguments))
