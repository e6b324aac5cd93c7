"""Turns objections into requests, and puts requests to a person."""

from __future__ import annotations

import re
import threading
from collections.abc import Container, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import anyio
import msgspec
from msgspec.structs import replace

from mcpshield.core import Core, logger, shown
from mcpshield.detect.secrets import redact
from mcpshield.errors import ApprovalError, CheckError, StoppedError
from mcpshield.messages import Call, Definition, Event
from mcpshield.pins.canonical import identity
from mcpshield.pins.diff import diff
from mcpshield.store import queue
from mcpshield.store.records import Pin, Request, RequestKind
from mcpshield.verdicts import Approval, Json, Scope, Verdict

if TYPE_CHECKING:
    from mcpshield.conversation import Conversation
    from mcpshield.server import Server

# An approval, a refusal, or `None` from an approver that leaves the request to the queue.
Answer = Approval | Literal[False] | None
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
        if (safe := redact(wire)) is wire and kind != "content":
            pin = Pin(kind, name, definition.fingerprint, wire)
        else:
            pin = Pin(kind, redact(name), definition.fingerprint, safe, identity(wire))
        definition.cache[Pin] = pin
    return pin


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
    if status == "approved":
        await core.record([_event(core, "approval", "spent", request)])
        return False
    if status == "rejected" and core.approver is None:
        await core.record(
            [_event(core, request.kind, "deny", replace(request, reason="a person rejected it"))]
        )
        raise StoppedError(request.rule, request.id, "a person rejected it")
    if core.approver is None:
        await report(core, [request])
        raise StoppedError(request.rule, request.id)
    await core.record([_event(core, request.kind, "ask", request)])
    answer = await _ask_about_call(core, request)
    if answer is None:
        await server.update(hold)
        await report(core, [request])
    else:
        if answer and (answer.scope != "once" or request.kind != "call"):
            await server.update(partial(queue.grant, server.store, request, answer.scope))
        await core.record([_decision(core, request, answer.scope if answer else None)])
    if not answer:
        raise StoppedError(request.rule, request.id)
    return True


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
    await core.record([_decision(core, request, scope) for request in decided])
    return [replace(request, status="approved" if scope else "rejected") for request in decided]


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


def _decision(core: Core, request: Request, scope: Scope | None) -> Event:
    event = _event(core, "approval", "approved" if scope else "rejected", replace(request, changes=None))
    return replace(event, detail={"of": request.kind, "scope": scope})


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
