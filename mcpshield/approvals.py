"""Puts requests to a person, through the approver or the queue, and records the answer."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

import anyio
import msgspec
from msgspec.structs import replace

from mcpshield.core import Core, logger
from mcpshield.errors import ApprovalError, CheckError, StoppedError
from mcpshield.messages import Event
from mcpshield.requests import storable
from mcpshield.store import queue
from mcpshield.store.records import Request
from mcpshield.verdicts import Approval, Json, Scope

if TYPE_CHECKING:
    from mcpshield.server import Server

# An approval, a refusal, or `None` from an approver that leaves the request to the queue.
Answer = Approval | Literal[False] | None
_REJECTED = "a person rejected it"


async def report(core: Core, requests: Sequence[Request]) -> None:
    """Tell the person and the audit trail that requests are held or blocked."""
    for request in requests:
        remedy = "review" if request.approvable else f"explain {request.id}"
        subject = request.server if request.kind == "server" else f"{request.name} on {request.server}"
        logger.warning(
            "%s %s (%s, request %s): %s. See `mcpshield %s`.",
            ("Held" if request.approvable else "Blocked") if core.enforcing else "Would stop",
            *(subject, request.rule, request.id, request.reason, remedy),
        )

    def events() -> list[Event]:  # A diff can be long.
        return [_event(core, each.kind, "ask" if each.approvable else "deny", each) for each in requests]

    await core.record(await anyio.to_thread.run_sync(events))


async def settle(server: Server, request: Request) -> bool:
    """Get a call, a message or a server approved, or raise. True if that meant waiting for the approver."""
    core, limits = server.core, server.policy.limits
    if not (request.approvable and core.enforcing):
        await report(core, [request])
        if core.enforcing:
            raise StoppedError(request.rule, request.id)
        return False
    stored = replace(request, arguments=await anyio.to_thread.run_sync(storable, request.arguments))
    hold = partial(queue.hold, server.store, [stored], limits)
    [status] = await server.update(partial(hold, add=core.approver is None))
    if asks := status != "approved" and core.approver is not None:
        await core.record([_event(core, request.kind, "ask", request)])
        if (answer := await _ask_about_call(core, request)) is not None:
            if answer and (answer.scope != "once" or request.kind != "call"):
                await server.update(partial(queue.grant, server.store, request, answer.scope))
            await core.record([queue.decision(request, answer.scope if answer else None)])
            if answer:
                return True
            raise StoppedError(request.rule, request.id)
        [status] = await server.update(hold)  # It may have been decided there while the question was open.
    if status == "approved":
        await core.record([_event(core, "approval", "spent", request)])
        return asks
    if status == "rejected":
        await core.record([_event(core, request.kind, "deny", replace(request, reason=_REJECTED))])
        raise StoppedError(request.rule, request.id, _REJECTED)
    await report(core, [request])
    raise StoppedError(request.rule, request.id)


async def offer(core: Core, request: Request) -> list[str]:
    """Put a queued definition to the approver, and give the ids that the answer covers.

    Callers that need the same answer share one question. If its asker is cancelled, another takes over.
    """
    key = threading.get_ident(), request.id
    while key in core.asking:
        ended, answered = core.asking[key]
        await ended.wait()
        if answered:
            return answered
    ended, answered = core.asking[key] = anyio.Event(), []
    try:
        if (answer := await _ask(core, request)) is not None:
            answered += [each.id for each in await decide(core, request.id, "always" if answer else None)]
    except ApprovalError:  # Someone else decided it meanwhile.
        await core.keeper.run()
    finally:
        del core.asking[key]
        ended.set()
    answered.append(request.id)
    return answered


async def decide(core: Core, id: str, scope: Scope | None) -> list[Request]:
    """Approve a queued request for a scope, or reject it with `None`. Gives it, then those like it."""
    decided = await core.keeper.run(partial(queue.decide, core.ledger.store, id, scope, core.policy.limits))
    await core.record([queue.decision(request, scope) for request in decided])
    return decided


async def _ask_about_call(core: Core, request: Request) -> Answer:
    """A lasting approval also answers the other open questions that it covers."""
    thread = threading.get_ident()
    with anyio.CancelScope() as scope:
        core.open_calls[scope] = thread, request
        try:
            answer = await _ask(core, request)
        finally:
            del core.open_calls[scope]
        for question, (where, other) in list(core.open_calls.items()):
            if answer and where == thread and _covers(request, answer.scope, other):
                question.cancel()
        return answer
    return Approval()


def _covers(request: Request, scope: Scope, other: Request) -> bool:
    reaches = scope == "always" or (scope != "once" and request.conversation_key == other.conversation_key)
    return reaches and request.server == other.server and set(other.grants) <= set(request.grants)


async def _ask(core: Core, request: Request) -> Answer:
    assert core.approver is not None
    try:
        answer = await core.approver(request)
    except Exception as error:
        cause = f"the approver raised {type(error).__name__}"
        raise CheckError("approver-failed", cause, str(error)) from error
    if not isinstance(answer, bool | Approval | None):
        raise CheckError("approver-failed", f"the approver returned a {type(answer).__name__}")
    return Approval() if answer is True else answer


def _event(core: Core, kind: str, verdict: str, request: Request) -> Event:
    detail: Json = {"rules": request.rules, "findings": msgspec.to_builtins(request.findings)}
    if request.changes is not None:
        detail |= {"grade": request.grade, "diff": request.diff}
    if core.policy.audit.arguments and request.arguments is not None:
        detail["arguments"] = storable(request.arguments)
    if not core.enforcing:
        detail["enforced"] = False
    return Event(
        *(kind, request.server, request.name, verdict, request.rule, request.reason),
        *(request.conversation or "", request.id, request.fingerprint, detail),
    )
