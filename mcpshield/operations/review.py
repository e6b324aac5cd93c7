"""The queue of held requests, as a person reviews it. Every function blocks."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from mcpshield.errors import ApprovalError
from mcpshield.messages import Event
from mcpshield.operations.log import Filter, note, query
from mcpshield.policy import Limits
from mcpshield.store import queue
from mcpshield.store.protocol import Store
from mcpshield.store.records import Request
from mcpshield.verdicts import Json, Scope

_PUBLIC = (
    *("id", "kind", "server", "name", "rule", "rules", "reason", "status", "approvable", "conversation"),
    *("arguments", "text", "diff", "grade", "findings", "fingerprint"),
)


def waiting(store: Store, *, server: str | None = None, rejected: bool = False) -> list[Request]:
    """What waits for a decision, oldest first. A quarantine comes after the changes that may explain it."""
    statuses = ("pending", "rejected") if rejected else ("pending",)
    found = [
        each for each in queue.requests(store) if each.status in statuses and server in (None, each.server)
    ]
    return sorted(found, key=lambda request: request.rule == queue.QUARANTINE)


def grouped(requests: Iterable[Request]) -> list[list[Request]]:
    """Definitions of one server with the same edits and rules go together. All else stands alone."""
    groups: dict[object, list[Request]] = {}
    for request in requests:
        key: object = request.id
        if request.kind == "definition" and request.changes and request.changes.changes:
            edits = tuple(
                (change.path, tuple(word for word in change.words if word[0] != "same"))
                for change in request.changes.changes
            )
            key = request.server, request.rules, request.grade, request.approvable, request.status, edits
        groups.setdefault(key, []).append(request)
    return list(groups.values())


def find(store: Store, ids: Sequence[str]) -> list[Request]:
    """The queued requests with these ids, of which one at most may be a call."""
    queued = {request.id: request for request in queue.requests(store, *ids)}
    for id in ids:
        if id not in queued:
            raise ApprovalError(f"no request {id!r} is in the queue: {_fate(store, id)}")
    found = [queued[id] for id in dict.fromkeys(ids)]
    if sum(request.kind == "call" for request in found) > 1:
        raise ApprovalError("held calls are decided one at a time")
    return found


def _fate(store: Store, id: str) -> str:
    match [entry.event for entry in query(store, Filter(request=id), last=1)]:
        case []:
            return "`mcpshield review` lists those that are"
        case [Event(kind="approval", verdict=verdict)]:
            return f"it was {verdict} already"
        case [Event(verdict="deny", rule=rule)]:
            return f"{rule} blocked it, which no approval lifts. See `mcpshield explain {id}`"
    return "it has expired, or was never queued"


def decide(
    store: Store,
    ids: Sequence[str],
    scope: Scope | None,
    *,
    limits: Limits | None = None,
    by: str | None = None,
) -> list[Request]:
    """Approve requests for a scope, or reject them with `None`. Gives all that this decided.

    One answer covers a server's identical cosmetic changes, and approving the change that caused a
    quarantine lifts it.
    """
    approved = {request.id for request in find(store, ids) if request.status == "approved"}
    decided = queue.decide_all(store, ids, scope, limits or Limits())
    if events := [queue.decision(request, scope) for request in decided if request.id not in approved]:
        note(store, *events, by=by)
    return decided


def public(request: Request) -> Json:
    """A request as JSON, without the keys that an approval would write."""
    fields = {field: msgspec.to_builtins(getattr(request, field)) for field in _PUBLIC}
    return fields | {"time": datetime.fromtimestamp(request.time, UTC).isoformat(timespec="seconds")}
