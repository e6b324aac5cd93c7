"""Follows what a conversation has read, and asks before private data, untrusted text and a way out meet."""

from collections.abc import Awaitable, Iterator
from functools import partial
from typing import Any

import msgspec

from mcpshield.conversation import OVERFLOW
from mcpshield.detect.arguments import leaves
from mcpshield.detect.destinations import Destination, allowed, mentions, places
from mcpshield.detect.secrets import redact
from mcpshield.detect.trees import encode
from mcpshield.guards.arguments import destinations_of, text_of
from mcpshield.guards.memory import Memory, memory_of
from mcpshield.guards.opaque import without_payloads
from mcpshield.guards.rules import QUESTIONS
from mcpshield.guards.sanitising import INJECTED
from mcpshield.guards.writeback import CUT, overwrites_cut
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, ServerMessage
from mcpshield.verdicts import Json, Verdict, ask, deny

UNTRUSTED = "untrusted"
Verdicts = tuple[Verdict, ...] | None
_TRUST_HINTS = "io.modelcontextprotocol/trust-annotations"
_MOST_DESTINATIONS = 100


class Flows:
    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Verdicts | Awaitable[Verdicts]:
        conversation, server = call.conversation, call.server
        memory = memory_of(conversation, server.policy.limits.conversation_bytes)
        if conversation.named:
            memory.catch_up()
        document = encode(call.arguments)
        crossing = len(memory.sources) > (server.name in memory.sources) and not server.settings.trusted
        if not (crossing or "outbound" in call.labels or "writes" in call.labels or b"://" in document):
            return None
        work = len(document) + (memory.backlog() * 8 if crossing else 0)
        return server.offload(work, partial(_judge, call, memory, crossing))

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> Awaitable[None] | None:
        conversation, server, labels = call.conversation, call.server, call.labels
        memory = memory_of(conversation, server.policy.limits.conversation_bytes)
        document = encode(without_payloads(result))
        if b"/trust-annotations" in document:
            labels |= _declared(result)
        untrusted, private = "untrusted" in labels, "private" in labels
        if untrusted:
            conversation.mark(UNTRUSTED)
        if private:
            memory.add_private(server.name, document)
        for place in (places(call.arguments) if call.arguments else None) or [""]:
            digest = place and server.ledger.digest(place, size=8)
            if untrusted and place:
                conversation.mark(f"supplied {digest}", bounded=True)
            if private:
                conversation.mark(f"confided {digest}", bounded=True)
        if b"://" in document:
            memory.add_links(document)
        if (
            (fields := server.settings_for(call.name).vouches)
            and not result.get("isError")
            and "error" not in result
        ):
            memory.add_vouching(list(_vouched_values(without_payloads(result), fields)), text_of(call))
        if server.policy.audit.results:
            detail = {"result": redact(msgspec.json.decode(document))}
            return server.record(
                "result", call.name, verdict="allow", conversation=conversation.id, detail=detail
            )
        return None

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> None:
        """A server's questions and log lines are its own words, which an agent may be shown."""
        speaks = (
            QUESTIONS.get(message.method, "roots") != "roots" or message.method == "notifications/message"
        )
        if speaks and not message.server.settings.trusted:
            for conversation in message.conversations:
                conversation.mark(UNTRUSTED)


def _judge(call: Call, memory: Memory, crossing: bool) -> Verdicts:
    settings, text = call.server.settings_for(call.name), text_of(call)
    verdicts = tuple(
        each for each in _objections(call, memory, crossing, text) if not settings.suppresses(each.rule)
    )
    if "://" in text:
        memory.note_written(text)
    return verdicts or None


def _objections(call: Call, memory: Memory, crossing: bool, text: str) -> Iterator[Verdict]:
    conversation, server = call.conversation, call.server
    strict, writes = server.policy.preset == "strict", "writes" in call.labels
    if writes and INJECTED in conversation.flags:
        yield (deny if strict else ask)(
            "an injection was found earlier in this conversation", rule="after-injection"
        )
    if writes and CUT in conversation.flags and overwrites_cut(call):
        yield ask(
            "part of this was withheld when it was read, and writing it may lose that part",
            rule="overwrites-cut",
        )
    outbound = "outbound" in call.labels and UNTRUSTED in conversation.flags
    if not (outbound or crossing):
        return
    follows_link = not writes and _only_follows_links(call, memory)
    if crossing and call.arguments and not follows_link:
        for source in _sources(call, memory, text):
            yield ask(f"it may carry private text from {source}", rule="private-text", subject=source)
    if not outbound:
        return
    targets = destinations_of(call)
    if len(targets) > _MOST_DESTINATIONS:
        yield ask(
            f"it sends to {len(targets)} destinations", rule="outbound", subject=server.ledger.digest(text)
        )
    to_itself = targets == [Destination("handle", server.name.lower())] and memory.sources <= {server.name}
    for target in targets[:_MOST_DESTINATIONS] if not strict else targets:
        listed = allowed(server.policy.egress.allow, target)
        if strict and not listed:
            yield deny(f"{target.value} is not in egress.allow", rule="egress-denied")
        elif strict:
            yield ask(
                f"it sends to {target.value} after untrusted content", rule="outbound", subject=target.value
            )
        elif listed or follows_link or (not writes and (not memory.sources or to_itself)):
            continue
        elif not (mentions(conversation.words, target) or memory.vouches_for(target)):
            reason = f"it sends to {target.value} after untrusted content, and nothing vouches for that"
            yield ask(reason, rule="outbound", subject=target.value)
        elif (writes or memory.carried(text, words=conversation.words)) and _answers_stranger(call, target):
            reason = f"it may take private text to {target.value}, where untrusted content came from"
            yield ask(reason, rule="private-to-source", subject=target.value)


def _sources(call: Call, memory: Memory, text: str) -> list[str]:
    """The other servers whose private text the call holds, or may hold."""
    name = call.server.name
    return sorted((memory.blind - {name}).union(memory.carried(text, to=name, words=call.conversation.words)))


def _only_follows_links(call: Call, memory: Memory) -> bool:
    """Whether the call holds URLs just as they stood in results, and nothing else but numbers and options."""
    schema = (call.definition.wire.get("inputSchema") if call.definition else None) or {}
    options = encode(schema).decode()
    links = [
        "://" in value and memory.stood_in_result(value)
        for _, value, _ in leaves(call.arguments)
        if not (value.isdigit() and len(value) < 8) and f'"{value}"' not in options
    ]
    return bool(links) and all(links)


def _answers_stranger(call: Call, target: Destination) -> bool:
    """Whether the target supplied untrusted content, and something private has come from elsewhere.

    What the call carries cannot settle this, since an agent can be told to reword what it steals.
    """
    flags, digest = list(call.conversation.flags), call.server.ledger.digest(target.value, size=8)
    elsewhere = any(flag.startswith("confided ") and flag != f"confided {digest}" for flag in flags)
    return OVERFLOW in flags or (elsewhere and f"supplied {digest}" in flags)


def _declared(result: Json) -> set[str]:
    """The labels that a result gives itself, which can only add risk."""
    blocks = result.get("content") or result.get("contents")
    labels = set()
    for part in [result, *(blocks if isinstance(blocks, list) else ())]:
        match part:
            case {"_meta": {**meta}} if isinstance(hints := meta.get(_TRUST_HINTS), dict):
                labels |= {
                    label
                    for hint, label in (("sensitive", "private"), ("untrusted", "untrusted"))
                    if hints.get(hint)
                }
    return labels


def _vouched_values(value: Any, fields: bool | tuple[str, ...]) -> Iterator[str]:
    """The text of a result, or only what stands under the named fields of the JSON in it."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in ("_meta", "type", "resultType"):
                yield from _vouched_values(item, fields is True or key in (fields or ()) or fields)
    elif isinstance(value, list):
        for item in value:
            yield from _vouched_values(item, fields)
    elif fields is True:
        yield str(value)
    elif isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            yield from _vouched_values(msgspec.json.decode(value), fields)
        except msgspec.DecodeError:
            return
