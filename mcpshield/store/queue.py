"""The queue of held requests, and what deciding one does. Every function blocks."""

import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mcpshield.errors import ApprovalError
from mcpshield.messages import Event
from mcpshield.pins.canonical import fingerprint
from mcpshield.policy import Limits
from mcpshield.store.ledger import CONVERSATION_SECONDS, add_pins, set_standing, standing, touch
from mcpshield.store.protocol import Store, Transaction
from mcpshield.store.records import Request, dump, load
from mcpshield.verdicts import Scope

QUARANTINE = "quarantine"
# A held definition or server that expires is queued again when it is next met.
_REVIEW_SECONDS = 30 * 86400


def hold(store: Store, held: Sequence[Request], limits: Limits, *, add: bool = True) -> list[str]:
    """Queue requests, merging duplicates, and give the status of each, which is "new" if it was not there.

    An approved call is spent here, so that of several identical calls exactly one is told "approved".
    """
    statuses: list[str] = []
    with store.transaction(write=True) as tx:
        for request in held:
            stored = tx.get("queue", _scope(request), request.id)
            old = load(stored, Request) if stored else None
            statuses.append(old.status if old else "new")
            if statuses[-1] == "approved":
                _remove(tx, request)
            # After a restart, the default conversation is another, and a lasting approval must reach it.
            elif add and (old is None or old.conversation_key != request.conversation_key):
                _put(tx, replace(request, status=old.status) if old else request, limits)
        for scope, kind in {(_scope(request), request.kind) for request in held} if add else ():
            tx.put("queues", "", {scope: "true"})  # An id is looked up in each of these.
            tx.trim("queue", scope, limits.definitions if kind == "definition" else limits.queue)
    return statuses


def quarantine(store: Store, request: Request, cause: str) -> bool:
    """Hold a whole server until `request` is approved. False if that cause is in force or was pardoned."""
    with store.transaction(write=True) as tx:
        old = standing(tx, request.server)
        if cause in old.quarantine or cause in old.pardoned:
            return False
        set_standing(tx, request.server, replace(old, quarantine=(*old.quarantine[:99], cause)))
        tx.put("quarantine", "", {request.server: dump(request)})
    return True


def requests(store: Store, *ids: str) -> list[Request]:
    """The queued requests, decided or not, oldest first: those with these ids, or with none, all."""
    with store.transaction() as tx:
        found = _find(tx, ids).values() if ids else _load(tx.items("queue") + tx.items("quarantine"))
    return sorted(found, key=lambda request: request.time)


def pending(store: Store) -> list[Request]:
    """The requests that wait for a decision, oldest first."""
    return [request for request in requests(store) if request.status == "pending"]


def decide(store: Store, id: str, scope: Scope | None, limits: Limits) -> list[Request]:
    """Approve a queued request for a scope, or reject it with `None`. Gives it, then those like it."""
    return decide_all(store, [id], scope, limits)


def decide_all(store: Store, ids: Sequence[str], scope: Scope | None, limits: Limits) -> list[Request]:
    """Decide all of these and those like them, or none of them. Gives each with its new status."""
    decided: dict[str, Request] = {}
    with store.transaction(write=True) as tx:
        found = _find(tx, ids)
        for id in ids:
            if (request := found.get(id)) is None:
                raise ApprovalError(
                    f"no request {id!r} is in the queue; it was decided already, or has expired"
                )
            if id in decided:
                continue
            if request.status == "approved" and request.kind != "call" and scope:
                decided[id] = request  # It may have been covered by the answer to one like it.
                continue
            if request.status == "approved" or (
                request.kind == "call" and request.status == "rejected" and not scope
            ):
                raise ApprovalError(f"request {id} was {request.status} already")
            for each in (request, *_alike(tx, request)):
                if each.id not in decided:
                    decided[each.id] = _apply(tx, each, scope, limits)
        for server in {request.server for request in decided.values()}:
            touch(tx, "state", server)
    return list(decided.values())


def decision(request: Request, scope: Scope | None) -> Event:
    """The audit event of an approval for a scope, or of a rejection."""
    verdict, detail = "approved" if scope else "rejected", {"of": request.kind, "scope": scope}
    return Event(
        *("approval", request.server, request.name, verdict, request.rule, request.reason),
        *(request.conversation or "", request.id, request.fingerprint, detail),
    )


def grant(store: Store, request: Request, scope: Scope) -> None:
    """Apply a lasting approval of a request that need not be in the queue."""
    with store.transaction(write=True) as tx:
        _grant(tx, request, scope)


def _apply(tx: Transaction, request: Request, scope: Scope | None, limits: Limits) -> Request:
    request = replace(request, status="approved" if scope else "rejected")
    if scope and (request.kind, scope) != ("call", "once"):
        _grant(tx, request, scope)
        if request.kind in ("call", "server"):
            return request
    _put(tx, request, limits)
    return request


def _grant(tx: Transaction, request: Request, scope: Scope) -> None:
    if not request.approvable:
        raise ApprovalError(
            f"request {request.id} cannot be approved: {request.rule} blocks it. If that is wrong, "
            f'add suppress = ["{request.rule}"] for that tool to the policy'
        )
    server = request.server
    if request.kind == "call" and scope == "conversation":
        keys = [f"{request.conversation_key} {key}" for key in request.grants]
        tx.put("grant", server, dict.fromkeys(keys, "true"), time.time() + CONVERSATION_SECONDS)
    else:
        tx.put("grant", server, dict.fromkeys(request.grants, "true"))
    if request.pin is not None:
        add_pins(tx, server, [request.pin])
    old = standing(tx, server)
    reviewed = [
        cause
        for cause in old.quarantine
        if request.rule == QUARANTINE or (request.kind == "definition" and cause == request.fingerprint)
    ]
    new = replace(
        old,
        binding=request.binding or old.binding,
        quarantine=tuple(cause for cause in old.quarantine if cause not in reviewed),
        pardoned=(*old.pardoned[-1000:], *filter(None, reviewed)),
    )
    set_standing(tx, server, new)
    _remove(tx, request)
    if not new.quarantine:
        tx.delete("quarantine", "", [server])


def _likeness(request: Request) -> str | None:
    """What the waiting cosmetic changes that one answer covers have in common."""
    if request.grade != "cosmetic" or request.status != "pending":
        return None
    return fingerprint({"server": request.server, "changes": request.changes, "rules": request.rules})


def _alike(tx: Transaction, request: Request) -> list[Request]:
    ids = [id for _, id, _ in tx.items("alike", likeness)] if (likeness := _likeness(request)) else []
    found = (load(text, Request) for id in ids if (text := tx.get("queue", _scope(request), id)))
    return [each for each in found if _likeness(each) == likeness]


def _find(tx: Transaction, ids: Sequence[str]) -> dict[str, Request]:
    found = {request.id: request for request in _load(tx.items("quarantine")) if request.id in ids}
    scopes = [scope for _, scope, _ in tx.items("queues")]
    for id in ids:
        if text := next(filter(None, (tx.get("queue", scope, id) for scope in scopes)), None):
            found[id] = load(text, Request)
    return found


def _load(rows: Iterable[tuple[str, str, str]]) -> list[Request]:
    return [load(text, Request) for *_, text in rows]


def _scope(request: Request) -> str:
    return f"{request.kind} {request.server}"


def _put(tx: Transaction, request: Request, limits: Limits) -> None:
    if request.rule == QUARANTINE:
        tx.put("quarantine", "", {request.server: dump(request)})
        return
    life = limits.queue_hours * 3600 if request.kind in ("call", "passage") else _REVIEW_SECONDS
    tx.put("queue", _scope(request), {request.id: dump(request)}, time.time() + life)
    if likeness := _likeness(request):
        tx.put("alike", likeness, {request.id: "true"}, time.time() + life)


def _remove(tx: Transaction, request: Request) -> None:
    tx.delete("queue", _scope(request), [request.id])
