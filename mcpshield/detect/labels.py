"""Labels a tool by what it can do, from its hints and from what its definition says."""

from collections.abc import Mapping
from typing import Any

from mcpshield.detect.purpose import Purpose, purpose

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_CODE = {"runs-code", "private", "untrusted", "outbound", "destructive", "writes"}


def infer(tool: Mapping[str, Any], *, trusted: bool = False) -> frozenset[str]:
    """A tool's labels. Hints may always add risk, and remove it only if the server is `trusted`."""
    does, hints = purpose(tool), _hints(tool)
    inferred = {
        "private": not does.public,
        "untrusted": True,
        "outbound": does.sends or does.fetches,
        "destructive": does.destroys,
        "writes": not does.reads,
    }
    declared = _declared(hints, does)
    labels = {
        label
        for label, holds in inferred.items()
        if declared.get(label) or (holds and not (trusted and label in declared))
    }
    if "destructive" in labels:
        labels.add("writes")
    if does.runs_code:
        labels |= _CODE
    if (
        does.multipurpose
        and "destructive" not in labels
        and not (trusted and hints.get("readOnlyHint") is True)
    ):
        labels.add("multipurpose")
    if hints.get("idempotentHint") is True:
        labels.add("idempotent")
    if not any(isinstance(hints.get(hint), bool) for hint in _HINTS):
        labels.add("unannotated")
    return frozenset(labels)


def reads_only(tool: Mapping[str, Any]) -> bool:
    """Whether the name and the schema alone say that the tool changes nothing."""
    return purpose(tool, described=False).reads


def contradictions(tool: Mapping[str, Any]) -> list[str]:
    """A sentence for each hint that claims less risk than the rest of the definition shows."""
    does, hints = purpose(tool), _hints(tool)
    found = []
    if hints.get("readOnlyHint") is True:
        if does.runs_code or does.changes:
            found.append(f"It is marked read-only, but it {'runs code' if does.runs_code else 'writes'}.")
        elif hints.get("destructiveHint") is True:
            found.append("It is marked both read-only and destructive.")
    elif hints.get("destructiveHint") is False and (does.destroys or does.runs_code):
        found.append("It is marked not destructive, but it can delete or overwrite.")
    if hints.get("openWorldHint") is False and does.fetches:
        found.append("It is marked closed-world, but it reaches the web.")
    if hints.get("canExfiltrate") is False and (does.sends or does.fetches or does.runs_code):
        found.append("It is marked unable to send data out, but it can.")
    return found


def _object(parent: object, key: str) -> Mapping[str, Any]:
    value = parent.get(key) if isinstance(parent, Mapping) else None
    return value if isinstance(value, Mapping) else {}


def _hints(tool: object) -> Mapping[str, Any]:
    return _object(tool, "annotations")


def _choices(value: object) -> set[str]:
    """The draft extension gives one value, or a list of those possible."""
    values = value if isinstance(value, list) else [] if value is None else [value]
    return {one.lower().replace("-", "").replace("_", "") if isinstance(one, str) else "?" for one in values}


def _declared(hints: Mapping[str, Any], does: Purpose) -> dict[str, bool]:
    """What the hints say of each label that they speak of. Where they disagree, the risk stands."""
    said: dict[str, bool] = {}

    def say(label: str, holds: object) -> None:
        if isinstance(holds, bool):
            said[label] = said.get(label, False) or holds

    read_only, destructive, _, open_world = given = [
        value if isinstance(value := hints.get(hint), bool) else None for hint in _HINTS
    ]
    if read_only:
        if not does.changes:
            say("writes", False)
        if destructive is False:
            say("destructive", False)
    else:
        if read_only is False:
            say("writes", True)
        if destructive is None and given != [None] * 4 and (read_only is False or not does.reads):
            destructive = True
        say("destructive", destructive)
    say("outbound", open_world)
    say("outbound", hints.get("canExfiltrate"))
    say("untrusted", hints.get("seesUntrustedData"))
    # A closed world still holds outsiders' words if it is a mailbox or an issue tracker.
    if open_world is False and not does.relays:
        say("untrusted", False)

    action = _object(hints, "io.modelcontextprotocol/action-metadata")
    returned = _object(action, "returnMetadata")
    for label, value, harmless in (
        ("outbound", _object(action, "inputMetadata").get("destination"), {"ephemeral", "system", "user"}),
        ("untrusted", returned.get("source"), {"trustedpublic", "internal", "user", "system"}),
        ("private", returned.get("sensitivity"), {"none", "public"}),
        ("destructive", action.get("outcome"), {"benign", "consequential"}),
    ):
        if choices := _choices(value):
            say(label, not choices <= harmless)
    if "consequential" in _choices(action.get("outcome")):
        say("writes", True)
    if action.get("requiresReview") is True:
        say("destructive", True)
    return said
