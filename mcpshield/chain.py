"""Runs the compiled hooks: in order, failing closed, and keeping every objection."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from msgspec.structs import replace

from mcpshield.detect.findings import BANDS, Finding
from mcpshield.errors import CheckError
from mcpshield.messages import Call, Definition, Event, Kind, ServerMessage, TextContext
from mcpshield.verdicts import Json, Verdict

if TYPE_CHECKING:
    from mcpshield.plugins import Hook
    from mcpshield.server import Server

T = TypeVar("T")
Subject = TypeVar("Subject", Call, ServerMessage)
# Work that runs in place until a hook has to wait. Unlike a started coroutine, it can then move to a task.
Steps = Generator[Coroutine[Any, Any, Any], Any, T]


async def finish(steps: Steps[T], waiting: Coroutine[Any, Any, Any] | None = None) -> T:
    """Run `steps` to the end. `waiting` is what they last yielded, if they have been started."""
    try:
        waiting = waiting or next(steps)
        while True:
            waiting = steps.send(await waiting)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class Chain:
    """The hooks of one shield. Each check returns objections, which are verdicts that ask or deny."""

    def __init__(self, hooks: Mapping[str, tuple[Hook, ...]], timeout: float) -> None:
        self.hooks = hooks
        self._timeout = timeout
        self.finders_wait = any(hook.waits for hook in hooks["find_in_text"])

    async def check_server(self, server: Server) -> list[Verdict]:
        return [
            objection
            for hook in self.hooks["check_server"]
            for objection in _objections(hook, await self._run(hook, server))
        ]

    async def check_listing(
        self, server: Server, kind: Kind, definitions: Sequence[Definition]
    ) -> dict[str, list[Verdict]]:
        """Objections by name, from `check_listing` and `check_definition` together."""
        found: dict[str, list[Verdict]] = {}
        for hook in self.hooks["check_listing"]:
            answers = await self._run(hook, server, kind, definitions)
            if not isinstance(answers, Mapping | None):
                raise _rubbish(hook, answers)
            for name, answer in (answers or {}).items():
                found.setdefault(name, []).extend(_objections(hook, answer))
        for hook in self.hooks["check_definition"]:
            for definition in definitions:
                if (answer := await self._run(hook, definition)) is not None:
                    found.setdefault(definition.name, []).extend(_objections(hook, answer))
        return found

    async def check_call(
        self, call: Call, hooks: Sequence[Hook] | None = None
    ) -> tuple[Call, list[Verdict], Json | None]:
        """The call as it would be sent, the objections to it, and a ready result if a hook has one.

        With `hooks`, the call is final: those hooks judge it, and their rewrites are not applied.
        """
        objections: list[Verdict] = []
        ready = None
        behind: Sequence[Hook] = ()
        states = call.states
        chain = self.hooks["check_call"] if hooks is None else hooks
        for hook in chain:
            states.running = hook.plugin
            try:
                answer = await hook.run(call) if hook.instant else hook.run(call)
            except Exception as error:
                raise _failure(hook, error) from error
            if answer is None:
                continue
            if isawaitable(answer):
                answer = await self._wait(hook, answer)
            objections += _objections(hook, answer)
            if objections and any(objection.action == "deny" for objection in objections):
                return call, objections, None
            for verdict in _verdicts(hook, answer):
                if hooks is None and verdict.arguments is not None:
                    call, behind = replace(call, arguments=verdict.arguments), chain[: chain.index(hook)]
                    _check_json(hook, call.arguments)
                    ready = None  # It answered other arguments.
                ready = ready if verdict.result is None else verdict.result
        if behind:
            _, again, fresh = await self.check_call(call, behind)
            objections += again
            ready = fresh if ready is None else ready
        return call, objections, ready

    def check_payload(
        self, name: str, subject: Subject, payload: Json, hooks: Sequence[Hook] | None = None
    ) -> Steps[tuple[Json, list[Verdict]]]:
        """Run `check_result`, `check_server_message` or `check_reply`. Gives the final payload too."""
        objections: list[Verdict] = []
        behind: Sequence[Hook] = ()
        chain = self.hooks[name] if hooks is None else hooks
        for hook in chain:
            try:
                if isinstance(subject, Call):
                    subject.states.running = hook.plugin
                    answer = hook.run(subject, payload)
                else:
                    answer = hook.run(subject)
                if hook.instant:
                    answer = yield from answer.__await__()
            except Exception as error:
                raise _failure(hook, error) from error
            if answer is None:
                continue
            if isawaitable(answer):
                answer = yield self._wait(hook, answer)
            if not isinstance(answer, dict):
                objections += _objections(hook, answer)
                answer = answer.result if isinstance(answer, Verdict) else None
            if hooks is None and answer is not None and answer is not payload:
                payload, behind = answer, chain[: chain.index(hook)]
                if isinstance(subject, ServerMessage):
                    subject = replace(subject, params=payload)
        if behind:
            objections += (yield from self.check_payload(name, subject, payload, behind))[1]
        return payload, objections

    async def label_tool(self, definition: Definition) -> frozenset[str]:
        labels: set[str] = set()
        for hook in self.hooks["label_tool"]:
            answer = await self._run(hook, definition)
            labels.update(_items(hook, answer, lambda label: isinstance(label, str)))
        return frozenset(labels)

    def find_in_text(self, text: str, context: TextContext) -> list[Finding]:
        """What plugins' detectors find. Call it from a worker thread if `finders_wait`."""

        def valid(finding: object) -> bool:
            return (
                isinstance(finding, Finding)
                and finding.severity in BANDS
                and 0 <= finding.span[0] <= finding.span[1]
            )

        findings = []
        for hook in self.hooks["find_in_text"]:
            if hook.waits:
                answer = anyio.from_thread.run(self._run, hook, text, context)
            else:
                answer = _call(hook, text, context)
            for finding in _items(hook, answer, valid):
                whole = finding.span[0] == finding.span[1]
                findings.append(replace(finding, span=(0, len(text))) if whole else finding)
        return findings

    async def record(self, event: Event) -> None:
        """A hook that fails keeps the event from no other, unless it is the allowing of what now stops."""
        failure = None
        for hook in self.hooks["record"]:
            try:
                if (answer := _call(hook, event)) is not None and isawaitable(answer):
                    await self._wait(hook, answer)
            except CheckError as error:
                if event.verdict == "allow":
                    raise
                failure = failure or error
        if failure:
            raise failure

    async def _run(self, hook: Hook, *arguments: object) -> Any:
        answer = _call(hook, *arguments)
        return await self._wait(hook, answer) if answer is not None and isawaitable(answer) else answer

    async def _wait(self, hook: Hook, answer: Awaitable[T]) -> T:
        with anyio.move_on_after(self._timeout) as scope:
            try:
                value = await answer
            except Exception as error:
                raise _failure(hook, error) from error
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise _failure(hook, error) from error  # It awaited something that was cancelled.
            if not scope.cancel_called:
                return value
        raise CheckError("hook-failed", f"{hook.plugin}.{hook.name} timed out after {self._timeout:g} s")


def _call(hook: Hook, *arguments: object) -> Any:
    try:
        answer = hook.run(*arguments)
        return _outcome(answer) if hook.instant else answer
    except Exception as error:
        raise _failure(hook, error) from error


def _outcome(instant: Coroutine[Any, Any, Any]) -> Any:
    try:
        instant.send(None)
    except StopIteration as done:
        return done.value


def _failure(hook: Hook, error: BaseException) -> CheckError:
    if isinstance(error, CheckError):
        return error
    return CheckError("hook-failed", f"{hook.plugin}.{hook.name} raised {type(error).__name__}", str(error))


def _rubbish(hook: Hook, answer: object) -> CheckError:
    cause = f"{hook.plugin}.{hook.name} returned a value that it may not ({type(answer).__name__})"
    return CheckError("hook-failed", cause)


def _check_json(hook: Hook, arguments: Json) -> None:
    """Anything else would bring down the transport that has to write it."""
    try:
        json.dumps(arguments, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError):
        raise _rubbish(hook, arguments) from None


def _verdicts(hook: Hook, answer: object) -> tuple[Verdict, ...]:
    if answer is None:
        return ()
    verdicts = answer if isinstance(answer, tuple) and answer else (answer,)
    for verdict in verdicts:
        if not isinstance(verdict, Verdict) or not isinstance(verdict.reason, str):
            raise _rubbish(hook, answer)
    return verdicts


def _objections(hook: Hook, answer: object) -> list[Verdict]:
    return [
        verdict if verdict.rule else replace(verdict, rule=hook.plugin)
        for verdict in _verdicts(hook, answer)
        if verdict.action != "allow"
    ]


def _items(hook: Hook, answer: Any, valid: Callable[[object], bool]) -> list[Any]:
    if answer is None:
        return []
    if not isinstance(answer, Iterable) or isinstance(answer, str | bytes | Mapping):
        raise _rubbish(hook, answer)
    try:
        items = list(answer)
        if all(map(valid, items)):
            return items
    except Exception as error:
        raise _failure(hook, error) from error
    raise _rubbish(hook, answer)
