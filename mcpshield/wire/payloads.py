"""Takes each payload from a server through its hooks, wherever in a message it is nested."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import anyio
from msgspec.structs import replace

from mcpshield import approvals
from mcpshield.chain import Steps, Subject, finish
from mcpshield.conversation import Conversation
from mcpshield.errors import CheckError, StoppedError
from mcpshield.messages import Call, ServerMessage
from mcpshield.requests import call_request, identity_of, unsettled
from mcpshield.server import INLINE_BYTES, Server
from mcpshield.verdicts import Json, Verdict
from mcpshield.wire import limits
from mcpshield.wire.link import Link
from mcpshield.wire.methods import PLUMBING
from mcpshield.wire.order import release_turn
from mcpshield.wire.pages import define
from mcpshield.wire.review import Review

_MOST_TASKS = 10_000
_MOST_QUESTIONS = 100


class Payloads:
    """Each method gives back the very object that it was given if nothing had to change."""

    def __init__(self, server: Server, link: Link, review: Review) -> None:
        self.conversations: WeakSet[Conversation] = WeakSet()
        # The call behind each task that the server has started.
        self.tasks: OrderedDict[str, Call] = OrderedDict()
        self._server = server
        self._link = link
        self._review = review
        self._chain = server.core.chain

    def within_limits(self, payload: Json) -> Steps[bytes]:
        bounds = self._server.policy.limits
        encoded = limits.encode(payload, bounds)
        if len(encoded) <= INLINE_BYTES:
            limits.check_nesting(payload, encoded, bounds)
        else:
            yield anyio.to_thread.run_sync(limits.check_nesting, payload, encoded, bounds)
        return encoded

    def concerning(self, method: str, params: Json, call: Call | None) -> ServerMessage:
        conversations = (call.conversation,) if call else tuple(self.conversations)
        return ServerMessage(self._server, method, params, conversations, call)

    def message(self, hook: str, message: ServerMessage) -> Steps[Json]:
        params, objections = yield from self._chain.check_payload(hook, message, message.params)
        if objections:
            yield self._settle(hook, message, params, objections, message.conversations)
        for conversation in message.conversations:
            if conversation.unsaved:
                yield self._server.core.keeper.save(conversation)
        return params if self._server.core.enforcing else message.params

    def result(self, call: Call, result: Json) -> Steps[Json]:
        """A call's result or error. Every field that is present counts, whatever `resultType` says."""
        if "inputRequests" in result or "requestState" in result:
            return self._round(call, result)
        return self._result(call, result)

    def task(self, hook: str, message: ServerMessage) -> Steps[Json]:
        """A task's status, which may have the call's result, error or questions inside it."""
        assert message.call is not None
        status, inner = message.params, {}
        if isinstance(status.get("result"), dict):
            inner["result"] = yield from self.result(message.call, status["result"])
        if isinstance(status.get("error"), dict):
            inner["error"] = (yield from self._result(message.call, {"error": status["error"]}))["error"]
        if status.get("inputRequests") is not None:
            inner["inputRequests"] = yield from self._questions(message.call, status["inputRequests"])
        rest = {key: value for key, value in status.items() if key not in inner}
        return _joined(status, rest, (yield from self.message(hook, replace(message, params=rest))), inner)

    def _round(self, call: Call, result: Json) -> Steps[Json]:
        apart = {}
        if isinstance(result.get("requestState"), str):  # Opaque, and to be echoed unchanged.
            apart["requestState"] = result["requestState"]
        if result.get("inputRequests") is not None:
            apart["inputRequests"] = yield from self._questions(call, result["inputRequests"])
        rest = {key: value for key, value in result.items() if key not in apart}
        if rest.keys() - {"_meta"} <= PLUMBING:
            final = yield from self.message("check_reply", self.concerning(call.method, rest, call))
        else:
            final = yield from self._result(call, rest)
        return _joined(result, rest, final, apart)

    def _questions(self, call: Call, requests: Any) -> Steps[Json]:
        if not isinstance(requests, dict) or not all(isinstance(each, dict) for each in requests.values()):
            raise limits.malformed("`inputRequests` is not a table of requests")
        if len(requests) > _MOST_QUESTIONS:
            raise limits.malformed(f"it has over {_MOST_QUESTIONS} input requests")
        checked = {}
        for key, request in requests.items():
            method, params = request.get("method"), request.get("params") or {}
            if not isinstance(method, str) or not isinstance(params, dict):
                raise limits.malformed("an input request has no method, or its params are not an object")
            final = yield from self.message("check_server_message", self.concerning(method, params, call))
            if final is not params:
                checked[key] = {**request, "params": final}
        # Its key and any unknown fields are text from the server too, but the key cannot be rewritten.
        outside = {key: {k: v for k, v in each.items() if k != "params"} for key, each in requests.items()}
        if (
            yield from self.message("check_reply", self.concerning(call.method, outside, call))
        ) is not outside:
            raise limits.malformed("an input request has text outside its params")
        return requests | checked if checked else requests

    def _result(self, call: Call, result: Json) -> Steps[Json]:
        server = self._server
        if (
            call.method != "tools/call"
            and ("messages" in result or "contents" in result)
            and server.pins_content(call)
        ):
            yield self._pin_content(call, result)
        final, objections = yield from self._chain.check_payload("check_result", call, result)
        if objections:
            yield self._settle("check_result", call, final, objections, [call.conversation])
        if call.conversation.unsaved:
            yield server.core.keeper.save(call.conversation)
        if "task" in result or "taskId" in result:
            self._note_task(call, result)
        if final is result or not server.core.enforcing:
            return result
        if ("structuredContent" in final or "structuredContent" in result) and not final.get("isError"):
            yield anyio.to_thread.run_sync(check_output, call, final)
        return final

    async def _pin_content(self, call: Call, result: Json) -> None:
        release_turn()
        content = {key: value for key, value in result.items() if key not in PLUMBING and key != "_meta"}
        if hold := await self._review.admit(
            define(self._server, "content", call.name, content | {"of": call.name})
        ):
            raise StoppedError(hold.rule, hold.id)
        self._server.check_standing()

    def _note_task(self, call: Call, result: Json) -> None:
        for task in (result, result.get("task")):
            if isinstance(task, dict) and isinstance(task.get("taskId"), str):
                self.tasks[task["taskId"]] = call
        while len(self.tasks) > _MOST_TASKS:
            self.tasks.popitem(last=False)

    async def _settle(
        self,
        hook: str,
        subject: Subject,
        payload: Json,
        objections: list[Verdict],
        conversations: Sequence[Conversation],
    ) -> None:
        """Return once every objection is approved, judging again after each wait."""
        server, approved = self._server, set[str]()
        name = subject.name if isinstance(subject, Call) else subject.method
        call = subject if isinstance(subject, Call) else subject.call
        about = hook, name, identity_of(call.definition) if call and call.definition else ""
        if isinstance(subject, ServerMessage):
            subject = replace(subject, params=payload)
        conversation = conversations[0] if len(conversations) == 1 else None
        while left := unsettled(server, about, objections, conversation, approved):
            release_turn()
            # A progress token, for one, would make each repeat of a message a new question.
            shown = {key: value for key, value in payload.items() if key != "_meta"}
            request = call_request(server, name, left, shown, conversation)
            if not await self._link.while_open(partial(approvals.settle, server, request)):
                return
            approved.update(left)
            server.check_standing()
            _, objections = await finish(
                self._chain.check_payload(hook, subject, payload, self._chain.hooks[hook])
            )


def _joined(whole: Json, rest: Json, final: Json, apart: Json) -> Json:
    unchanged = final is rest and all(whole[key] is value for key, value in apart.items())
    return whole if unchanged else final | apart


def check_output(call: Call, result: Json) -> None:
    """Raise if a changed result no longer fits its tool's output schema. No reference is ever fetched."""
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = call.definition.wire.get("outputSchema") if call.definition else None
    if schema and not validator_for(schema)(schema, registry=Registry()).is_valid(
        result.get("structuredContent")
    ):
        raise CheckError("output-schema", "with what was withheld, the result no longer fits its schema")
