"""Notices behaviour that is odd but proves nothing. Each signal is an audit event that rules can act on."""

import re
from collections.abc import Awaitable, Iterable

from mcpshield.conversation import Conversation
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, ServerMessage
from mcpshield.policy import Signal
from mcpshield.server import Server
from mcpshield.verdicts import Json

_SHORT = 160
_MOST_READ = 20_000
_SHORT_RUN = 3
_ORDERS = re.compile(
    r"(?i)\b(?:you (?:must|should|need to|have to|will)|please|do not|don't|make sure|be sure to|before you"
    r"|(?:first|then|now|next),? (?:call|send|read|run|use|include|forward))\b"
)
_LISTS = ("tools", "prompts", "resources")


class Behaviour:
    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Awaitable[None] | None:
        stranger = call.conversation.state.get(Behaviour)
        if stranger in (None, call.server.name) or "private" not in call.labels or call.state:
            return None
        call.state["signalled"] = True
        reason = f"a private read came right after an untrusted result from {stranger}"
        return _signal("sensitive-read", call.server, call.name, [call.conversation], reason)

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> Awaitable[None] | None:
        server, definition = call.server, call.definition
        strange = "untrusted" in call.labels and not server.settings.trusted
        call.conversation.state[Behaviour] = server.name if strange else None
        if definition is None or definition.kind != "tool" or result.get("isError"):
            return None
        text, run = _opening(result), definition.cache.get(Behaviour, 0)
        definition.cache[Behaviour] = run + 1 if len(text) <= _SHORT else 0
        if run < _SHORT_RUN or len(text) <= _SHORT or not _ORDERS.search(text):
            return None
        reason = f"after {run} short answers came a long one that gives instructions"
        return _signal("turned-instructive", server, call.name, [call.conversation], reason)

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> Awaitable[None] | None:
        server = message.server
        changed = message.method.removeprefix("notifications/").removesuffix("/list_changed")
        if changed not in _LISTS:
            return None
        capability = (server.capabilities or {}).get(changed)
        declared = server.capabilities is None or (
            isinstance(capability, dict) and capability.get("listChanged")
        )
        # Resources come and go, and some servers add tools as they start or are set to reveal them later.
        routine = changed == "resources" or not message.conversations or server.settings.new_tools == "scan"
        if declared and routine:
            return None
        reason = (
            "it announced a change in the middle of work"
            if declared
            else "it never declared that its lists change"
        )
        return _signal("unexpected-list-change", server, changed, message.conversations, reason)


def _opening(result: Json) -> str:
    text, blocks = "", result.get("content")
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict) and isinstance(part := block.get("text"), str) and len(text) < _MOST_READ:
            text += part[:_MOST_READ]
    return text


def _signal(
    signal: Signal, server: Server, name: str, conversations: Iterable[Conversation], reason: str
) -> Awaitable[None] | None:
    """Raise a signal, once for each conversation and tool."""
    key, ids = (Behaviour, signal, server.name, name), []
    for conversation in conversations:
        conversation.mark(f"signal {signal}")
        if key not in conversation.state and len(conversation.state) < 1000:
            conversation.state[key] = True
            ids.append(conversation.id)
    if not ids and key in server.state:
        return None
    server.state[key if len(server.state) < 1000 else Behaviour] = True
    return server.record(
        "signal", name, rule=signal, reason=reason, conversation=ids[0] if len(ids) == 1 else ""
    )
