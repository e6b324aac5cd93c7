"""Why a verdict was given, and what would change it. It blocks."""

import shlex

import msgspec
from msgspec.structs import replace

from mcpshield.detect.findings import Finding
from mcpshield.errors import UsageError
from mcpshield.messages import Event
from mcpshield.operations.log import Filter, query
from mcpshield.operations.remedies import MEANINGS, meaning, policy_lines
from mcpshield.store import queue
from mcpshield.store.protocol import Store
from mcpshield.store.records import Request
from mcpshield.verdicts import Json

_OUTCOMES = {"ask": "held", "deny": "blocked", "sanitize": "withheld", "spent": "approved"}


class Rule(msgspec.Struct, frozen=True):
    name: str
    meaning: str
    findings: tuple[Finding, ...] = ()


class Explanation(msgspec.Struct, frozen=True):
    """`command` lets this one request pass, and `policy` is TOML that would change the verdict for good."""

    id: str
    rules: list[Rule]
    server: str = ""
    name: str = ""
    outcome: str = ""
    reason: str = ""
    diff: str | None = None
    arguments: Json | None = None
    text: str | None = None
    command: str = ""
    policy: str = ""


def explain(store: Store, id: str) -> Explanation:
    """Explain a request, whether it is in the queue or only in the audit trail, or say what a rule means."""
    if id in MEANINGS:
        return Explanation(id, [Rule(id, MEANINGS[id])])
    if queued := queue.requests(store, id):
        return _explain(queued[0], in_queue=True)
    events = [entry.event for entry in query(store, Filter(request=id))] if id else []
    if not events:
        raise UsageError(f"{id!r} is neither a rule nor a request in the queue or the audit trail")
    # An approval's event is the last, but holds none of the evidence.
    cause = next((event for event in reversed(events) if event.kind != "approval"), events[-1])
    return replace(
        _explain(_request(id, cause), in_queue=False),
        outcome=_OUTCOMES.get(events[-1].verdict, events[-1].verdict)
        + (" in audit mode only" if (cause.detail or {}).get("enforced") is False else ""),
        diff=(cause.detail or {}).get("diff"),
    )


def _request(id: str, event: Event) -> Request:
    detail = event.detail or {}
    return Request(
        *(id, "call", event.server, event.name, event.rule, event.reason, tuple(detail.get("rules", ()))),
        arguments=detail.get("arguments"),
        findings=msgspec.convert(detail.get("findings", ()), tuple[Finding, ...]),
    )


def _explain(request: Request, *, in_queue: bool) -> Explanation:
    changes = request.changes.changes if request.changes else ()
    masks = [change.mask for change in changes] if all(change.mask for change in changes) else []
    command = ""
    if request.rule == "disabled":
        command = f"mcpshield servers enable {shlex.quote(request.server)}"
    elif in_queue and request.approvable and request.status != "approved":
        command = f"mcpshield approve {request.id}"
    rules = [
        Rule(rule, meaning(rule, request.reason), tuple(f for f in request.findings if f.rule == rule))
        for rule in dict.fromkeys([*(request.rules or [request.rule]), *(f.rule for f in request.findings)])
    ]
    outcome = request.status if request.status != "pending" else "held" if request.approvable else "blocked"
    return Explanation(
        *(request.id, rules, request.server, request.name, outcome, request.reason, request.diff),
        *(request.arguments, request.text, command, policy_lines(request, masks)),
    )
