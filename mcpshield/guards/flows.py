"""Follows what a conversation has read, and asks before private data, untrusted text and a way out meet."""

from collections.abc import Awaitable, Iterator, Sequence
from functools import partial

from mcpshield.detect.destinations import destinations
from mcpshield.detect.trees import encode
from mcpshield.guards.carrying import text_of
from mcpshield.guards.memory import INDEX_COST, Memory, memory_of
from mcpshield.guards.outbound import Outbound
from mcpshield.guards.provenance import has_link
from mcpshield.guards.reading import UNTRUSTED, altered, note_resources, note_result, note_untrusted
from mcpshield.guards.rules import QUESTIONS
from mcpshield.guards.sanitising import INJECTED
from mcpshield.guards.writeback import CUT, overwrites_cut
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, Definition, Kind, ServerMessage
from mcpshield.server import Server
from mcpshield.verdicts import Json, Verdict, ask, deny

Verdicts = tuple[Verdict, ...] | None


class Flows:
    @hookimpl(trylast=True)
    def check_listing(self, server: Server, kind: Kind, definitions: Sequence[Definition]) -> None:
        if kind == "resource":
            note_resources(server, definitions)

    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Verdicts | Awaitable[Verdicts]:
        conversation, server, labels = call.conversation, call.server, call.labels
        memory = memory_of(conversation, server.policy.limits.conversation_bytes)
        if conversation.named:
            memory.catch_up()
        document = encode(call.arguments)
        crossing = memory.has_other_than(server.name) and not server.settings.trusted
        looks_back = crossing or ("outbound" in labels and UNTRUSTED in conversation.flags)
        if not (looks_back or "writes" in labels or has_link(document)):
            return None
        looks_back = looks_back or (UNTRUSTED in conversation.flags and "writes" not in labels)
        work = len(document) + memory.links.backlog
        if looks_back:
            work += (memory.backlog + len(conversation.words)) * INDEX_COST + memory.vouchers.size
        return server.offload(work, partial(_judge, call, memory, crossing))

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> None:
        note_result(call, result)

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> None:
        """A server's questions and log lines are its own words, which an agent may be shown."""
        speaks = (
            QUESTIONS.get(message.method, "roots") != "roots" or message.method == "notifications/message"
        )
        if speaks and not message.server.settings.trusted:
            for conversation in message.conversations:
                note_untrusted(conversation, message.server)


def _judge(call: Call, memory: Memory, crossing: bool) -> Verdicts:
    conversation, server, text = call.conversation, call.server, text_of(call)
    settings = server.settings_for(call.name)
    verdicts = [
        each for each in _objections(call, memory, crossing, text) if not settings.suppresses(each.rule)
    ]
    memory.links.note_written(text)
    if "writes" in call.labels and "outbound" not in call.labels and UNTRUSTED in conversation.flags:
        conversation.mark(altered(server))
        if any(tool.vouches for tool in server.settings.tools.values()):
            memory.vouchers.note_written(server.name, text)
    return tuple(verdicts) or None


def _objections(call: Call, memory: Memory, crossing: bool, text: str) -> Iterator[Verdict]:
    conversation, server = call.conversation, call.server
    if "writes" in call.labels:
        if INJECTED in conversation.flags:
            objection = deny if server.policy.preset == "strict" else ask
            yield objection("an injection was found earlier in this conversation", rule="after-injection")
        if CUT in conversation.flags and overwrites_cut(call):
            reason = "part of this was withheld when it was read, and writing it may lose that part"
            yield ask(reason, rule="overwrites-cut")
    if crossing and call.arguments:
        carried = memory.carried(text, to=server.name, words=conversation.words)
        sources = (memory.blind - {server.name}).union(carried)
        for source in sorted(sources) if sources and not Outbound(call, memory, text).follows_links else ():
            yield ask(f"it may carry private text from {source}", rule="private-text", subject=source)
    if UNTRUSTED in conversation.flags and ("outbound" in call.labels or _opens_url(call)):
        yield from Outbound(call, memory, text).objections()


def _opens_url(call: Call) -> bool:
    """A reader that is given a URL for a path or a source will fetch it, unless the policy knows better."""
    if "writes" in call.labels or "corrected" in call.labels:
        return False
    found = destinations(call.arguments, reading=True)
    return any(each.url.lower().startswith(("http://", "https://")) for each in found)
