"""Puts the shield's questions to the person, as elicitations that no server can see, answer or imitate."""

import asyncio
import io
import re
import secrets
from itertools import count
from typing import Any

import anyio
from mcp.types import (
    CLIENT_CAPABILITIES_META_KEY,
    INVALID_PARAMS,
    JSONRPCMessage,
    JSONRPCRequest,
    JSONRPCResponse,
)

from mcpshield.detect.secrets import redact
from mcpshield.detect.trees import strings
from mcpshield.detect.unicode import skeleton
from mcpshield.display import show
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import ServerMessage
from mcpshield.serve import frames
from mcpshield.serve.relay import Errand, Relay, Sink, sending
from mcpshield.store.records import Request
from mcpshield.verdicts import SCOPES, Approval, Json, Verdict, deny
from mcpshield.wire.link import meta_of
from mcpshield.wire.methods import CALLS, CANCELLED

ELICIT = "elicitation/create"
_KEY = "mcpshield"
_PATIENCE_SECONDS = 600
_NAME = r"[\W_]{0,3}".join(["(?:m|rn)", *"cp", "[s5]", "h", "[il1|]", "[e3]", "[il1|]", "d"])
# Our name at the start of a line, or anywhere as the speaker. A path or one of our markers is neither.
_SIGNATURE = re.compile(
    rf"(?im)^[^\w\n/~]{{0,20}}{_NAME}(?![\w/-]|\.\w|: (?:redacted|withheld))|(?<!\[){_NAME}\s{{0,3}}:"
)
_LABEL = re.compile(r"/(?:title|description)$")
_SCOPE = {
    "type": "string",
    "title": "Allow it",
    "enum": list(SCOPES),
    "enumNames": ["Once", "For this conversation", "Always"],
    "default": "once",
}


class Forgeries:
    """The plugin that refuses a server's elicitation if it passes itself off as ours."""

    @hookimpl
    def check_server_message(self, message: ServerMessage) -> Verdict | None:
        if message.method != ELICIT:
            return None
        # A client shows the titles and descriptions of the form too.
        texts = strings([message.params.get("message"), message.params.get("requestedSchema")])
        shown = (text for path, text in texts if path == "/0" or _LABEL.search(path))
        if not any(_SIGNATURE.search(skeleton(text)) for text in shown):
            return None
        if message.server.settings_for("elicitation").suppresses("forged-question"):
            return None
        return deny("the server's question claims to come from mcpshield", rule="forged-question")


class Questions:
    """An approver. Where the client cannot ask, or the person does not answer, the queue gets the request."""

    def __init__(self, relay: Relay, client: Sink) -> None:
        self._relay = relay
        self._client = client
        self._prefix = f"mcpshield-{secrets.token_hex(16)}-"
        self._ids = count(1)
        self._answers: dict[str, asyncio.Future[Any]] = {}
        # Calls that were answered with a question, and what has arrived for them since.
        self._parked: dict[str, tuple[Errand, list[JSONRPCMessage]]] = {}
        self._closed = False

    async def __call__(self, request: Request) -> bool | Approval | None:
        if errand := sending.get():
            errand.passed()
        id = f"{self._prefix}{next(self._ids)}"
        if self._closed:
            return None
        if _takes_forms(self._relay.capabilities):
            self._client(JSONRPCRequest(jsonrpc="2.0", id=id, method=ELICIT, params=_form(request)))
        elif errand := self._carrier(errand, request):
            self._park(id, errand, _form(request))
        else:
            return None
        answer = self._answers[id] = asyncio.get_running_loop().create_future()
        try:
            with anyio.move_on_after(_PATIENCE_SECONDS):
                return _decision(await answer)
            return None
        finally:
            del self._answers[id]
            if id in self._parked:
                # The client has gone on without it, so its call must never run.
                self._relay.cancel(self._parked.pop(id)[0])
            elif answer.cancelled():
                self._client(frames.notification(CANCELLED, {"requestId": id}))

    def take(self, message: JSONRPCMessage) -> bool:
        """Consume a client's message if it answers a question of ours, even too late."""
        if isinstance(message, JSONRPCRequest):
            id = (message.params or {}).get("requestState")
        else:
            id = getattr(message, "id", None)
        if not isinstance(id, str) or not id.startswith(self._prefix):
            return False
        if isinstance(message, JSONRPCRequest):
            self._resume(id, message)
        elif id not in self._parked:
            self._answer(id, getattr(message, "result", None))
        return True

    def close(self) -> None:
        """The client will say no more."""
        self._closed = True
        for id in self._answers:
            self._answer(id, None)

    def _answer(self, id: str, result: object) -> None:
        if (answer := self._answers.get(id)) and not answer.done():
            answer.set_result(result)

    def _carrier(self, errand: Errand | None, request: Request) -> Errand | None:
        """In the 2026-07-28 era, a question can only travel as the interim result of a call."""
        busy = [each for each, _ in self._parked.values()]
        calls = [
            each
            for each in ([errand] if errand else self._relay.errands.values())
            if each.request.method in CALLS
            and each not in busy
            and _takes_forms(meta_of(each.request).get(CLIENT_CAPABILITIES_META_KEY))
        ]
        named = [each for each in calls if _substance(each.request)[1] == request.name] or calls
        return named[0] if len(named) == 1 else None

    def _park(self, id: str, errand: Errand, form: Json) -> None:
        question = {_KEY: {"method": ELICIT, "params": form}}
        result = {"resultType": "input_required", "inputRequests": question, "requestState": id}
        errand.sink(JSONRPCResponse(jsonrpc="2.0", id=errand.request.id, result=result))
        kept: list[JSONRPCMessage] = []
        self._parked[id], errand.sink = (errand, kept), kept.append

    def _resume(self, id: str, request: JSONRPCRequest) -> None:
        """The repeated call takes the place of the one that waits. It is not sent itself."""
        if id not in self._parked or _substance(request) != _substance(self._parked[id][0].request):
            problem = "that question has expired, or was about another call; make the call again"
            return self._client(frames.failure(request.id, INVALID_PARAMS, problem))
        errand, kept = self._parked.pop(id)
        errand.request, errand.sink = request, self._client
        for message in kept:
            if isinstance(message, frames.Reply):
                self._client(message.model_copy(update={"id": request.id}))
        responses = (request.params or {}).get("inputResponses")
        self._answer(id, responses.get(_KEY) if isinstance(responses, dict) else None)


def _substance(request: JSONRPCRequest) -> tuple[object, ...]:
    params = request.params or {}
    return request.method, params.get("name") or params.get("uri"), params.get("arguments") or {}


def _takes_forms(capabilities: object) -> bool:
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def _form(request: Request) -> Json:
    show([request], text := io.StringIO())
    return {
        "message": f"mcpshield: {redact(text.getvalue())}Accept to allow it, or decline to stop it.",
        "requestedSchema": {
            "type": "object",
            "properties": {"scope": _SCOPE} if request.kind == "call" else {},
        },
    }


def _decision(result: object) -> bool | Approval | None:
    match result:
        case {"action": "accept", "content": {"scope": scope}} if scope is not None:
            return Approval(scope) if scope in SCOPES else None
        case {"action": "accept"}:
            return True
        case {"action": "decline"}:
            return False
    return None
