"""Notes what each result tells a conversation: whose words it holds, and where they came from."""

from collections.abc import Sequence

from mcpshield.conversation import OVERFLOW, Conversation
from mcpshield.detect.arguments import vocabulary, words
from mcpshield.detect.destinations import Destination, destinations, places
from mcpshield.guards.carrying import declared, own_server, text_of
from mcpshield.guards.memory import memory_of
from mcpshield.guards.opaque import readable
from mcpshield.messages import Call, Definition
from mcpshield.server import Server
from mcpshield.verdicts import Json

UNTRUSTED = "untrusted"
_SENDING = vocabulary("send post create add reply")
_MESSAGES = vocabulary("message email mail sms comment issue pull")
_RETURNING = vocabulary("and or to get read wait update edit label labels assignee assignees reviewers")
_TRUST_HINTS = "io.modelcontextprotocol/trust-annotations"


def note_result(call: Call, result: Json) -> None:
    conversation, server, labels = call.conversation, call.server, call.labels
    memory = memory_of(conversation, server.policy.limits.conversation_bytes)
    text, document = readable(result, call)
    labels |= _declared_labels(result)
    if "untrusted" in labels or "private" in labels:
        _note_places(call, labels)
    if "private" in labels:
        memory.add_private(conversation, server.name, document)
    # A link can be put together in a file, a piece at a time, and then be read back.
    if memory.links.wants(document) and not ("private" in labels and altered(server) in conversation.flags):
        memory.links.add(document, text_of(call))
    if (
        (fields := server.settings_for(call.name).vouches)
        and not result.get("isError")
        and "error" not in result
    ):
        memory.vouchers.add(server.name, text, fields, text_of(call))


def note_resources(server: Server, resources: Sequence[Definition]) -> None:
    if len(listed := server.state.setdefault(note_resources, set())) < server.policy.limits.definitions:
        listed.update(resource.name for resource in resources)


def reads_listed_resource(call: Call) -> bool:
    """Whether the call reads a URI just as its own server listed it."""
    listed = call.method == "resources/read" and call.arguments["uri"] in call.server.state.get(
        note_resources, ()
    )
    return listed and altered(call.server) not in call.conversation.flags


def altered(server: Server) -> str:
    """The flag of a server that the agent has written to, unjudged, since it read untrusted content."""
    return f"altered {server.name}"


def note_untrusted(conversation: Conversation, server: Server) -> None:
    conversation.mark(UNTRUSTED)
    conversation.mark(f"supplied by {server.name}")


def supplied(call: Call, target: Destination) -> bool:
    """Whether untrusted content came from the target, or may have."""
    flags, server = call.conversation.flags, call.server
    if target == own_server(call):
        return f"supplied by {server.name}" in flags
    # A search or a list of notifications does not say which repository its text is from.
    unplaced = target.kind == "repository" and f"supplied somewhere by {server.name}" in flags
    return unplaced or OVERFLOW in flags or f"supplied {_digest(server, target.value)}" in flags


def confided_elsewhere(call: Call, target: Destination) -> bool:
    """Whether anything private has been read that did not come from the target itself."""
    own = f"confided {_digest(call.server, target.value)} {call.server.name}"
    flags = list(call.conversation.flags)
    return OVERFLOW in flags or any(flag.startswith("confided ") and flag != own for flag in flags)


def _note_places(call: Call, labels: frozenset[str]) -> None:
    conversation, server = call.conversation, call.server
    if "outbound" in labels and "untrusted" in labels and _is_receipt(call):
        return note_untrusted(conversation, server)
    found = places(call.arguments) if call.arguments else []
    certain = found and places(declared(call))
    if "untrusted" in labels:
        note_untrusted(conversation, server)
        if not certain:
            conversation.mark(f"supplied somewhere by {server.name}")
        for place in found:
            conversation.mark(f"supplied {_digest(server, place)}", bounded=True)
    if "private" in labels:
        if not certain:
            conversation.mark(f"confided by {server.name}")
        for place in certain:
            conversation.mark(f"confided {_digest(server, place)} {server.name}", bounded=True)


def _is_receipt(call: Call) -> bool:
    """Whether the result only confirms a message, and so holds no text from the place that it went to."""
    name = words(call.name)
    if "writes" not in call.labels or "runs-code" in call.labels or not _RETURNING.isdisjoint(name):
        return False
    return not (
        _SENDING.isdisjoint(name) or _MESSAGES.isdisjoint(name) or destinations(call.arguments, reading=True)
    )


def _digest(server: Server, place: str) -> str:
    return server.ledger.digest(place, size=8)


def _declared_labels(result: Json) -> set[str]:
    """The labels that a result gives itself, which can only add risk."""
    blocks = result.get("content") or result.get("contents")
    labels = set()
    for part in [result, *(blocks if isinstance(blocks, list) else ())]:
        match part:
            case {"_meta": {**meta}} if isinstance(hints := meta.get(_TRUST_HINTS), dict):
                labels |= {"private"} if hints.get("sensitive") else set()
                labels |= {"untrusted"} if hints.get("untrusted") else set()
    return labels
