"""Refuses arguments that hold a credential, a sensitive path, a forbidden destination or a marker."""

import re
from collections.abc import Awaitable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

from mcpshield.detect.destinations import Destination, allowed, destinations, link_local
from mcpshield.detect.encodings import decodings, has_room
from mcpshield.detect.paths import may_name_path, sensitive_path
from mcpshield.detect.secrets import find_secrets
from mcpshield.detect.trees import encode
from mcpshield.guards.carrying import destinations_of, text_of
from mcpshield.guards.memory import Memory, squeezed
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call
from mcpshield.verdicts import Json, Verdict, deny

_MARKERS = ("[mcpshield: withheld ", "[mcpshield: redacted ")
# A credential that is shorter than this once squeezed would turn up by chance.
_SHORTEST = 8
# Short, flat arguments with no escape, quote, colon or wildcard, and nothing like a numeric or metadata host.
_PLAIN = re.compile(rb'\{(?:"\w{1,40}+":(?:"[\w ./-]{0,200}+"|\w{1,7}+),?+){1,8}+\}')
_HOST_SIGN = re.compile(r"metadata|instance-data|a9fe|0x|\d(?:[.-]\d|\d{7})")


def is_plain(arguments: Json, text: str, own_paths: tuple[str, ...]) -> bool:
    """A quick test that most calls pass, and none that names a sensitive path or a link-local address."""
    if len(text) > 1000 or not _PLAIN.fullmatch(encode(arguments)):
        return False
    return not (_HOST_SIGN.search(text.lower()) or may_name_path(text, own_paths))


class Arguments:
    def __init__(self, own_paths: Sequence[str]) -> None:
        self._own_paths = tuple(own_paths)

    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Verdict | Awaitable[Verdict | None] | None:
        egress = call.server.policy.egress
        if not (call.arguments or egress.only or egress.deny):
            return None
        text, memory = text_of(call), call.conversation.state.get(Memory)
        plain = is_plain(call.arguments, text, self._own_paths)
        if plain and not (has_room(text) or egress.only or egress.deny or (memory and memory.credentials)):
            return None
        return call.server.offload(len(text), partial(self._first_objection, call, text, plain))

    def _first_objection(self, call: Call, text: str, plain: bool) -> Verdict | None:
        for verdict in self._objections(call, text, plain):
            suppresses = call.server.settings_for(call.name).suppresses
            if not (suppresses(verdict.rule) or (verdict.subject and suppresses(verdict.subject))):
                return verdict
        return None

    def _objections(self, call: Call, text: str, plain: bool) -> Iterator[Verdict]:
        egress, memory = call.server.policy.egress, call.conversation.state.get(Memory)
        for form in (text, *decodings(text)):
            if "[mcpshield: " in form and any(marker in form for marker in _MARKERS):
                yield deny(
                    "its arguments hold a marker, which would replace the withheld text", rule="marker"
                )
            if (found := find_secrets(form)) or (memory and memory.credentials):
                rules = {form[slice(*finding.span)]: finding.rule for finding in found}
                yield from _credentials(call, form, rules, dict(memory.credentials) if memory else {})
        if not plain:
            yield from self._places(call)
        if egress.deny or egress.only:
            yield from _egress(call)

    def _places(self, call: Call) -> Iterator[Verdict]:
        if path := sensitive_path(call.arguments, self._own_paths):
            yield deny(f"its arguments name {path}", rule="sensitive-path")
        if host := link_local(call.arguments):
            named = [pattern for pattern in call.server.policy.egress.allow if not pattern.startswith("*")]
            if not allowed(named, Destination("host", host)):
                yield deny(f"it points at {host}, a link-local address", rule="link-local")


def _egress(call: Call) -> Iterator[Verdict]:
    """Any tool can open a URL, and one that writes may send, whatever its labels say."""
    egress, outbound = call.server.policy.egress, "outbound" in call.labels
    for each in (
        destinations_of(call)
        if outbound
        else destinations(call.arguments, reading="writes" not in call.labels)
    ):
        if _forbidden(egress.deny, each):
            yield deny(f"{each.value} is in egress.deny", rule="egress-denied")
        elif egress.only and (outbound or each.kind == "host") and not allowed(egress.allow, each):
            yield deny(f"{each.value} is not in egress.allow", rule="egress-denied")


def _forbidden(patterns: Sequence[str], destination: Destination) -> bool:
    """An odd spelling fails to match an allow list, and has to match a deny list. A host covers its mail."""
    domain = Destination("host", destination.value.rpartition("@")[2].rstrip("."))
    return (
        allowed(patterns, destination)
        or ("@" in destination.value and allowed(patterns, domain))
        or any(fnmatchcase(destination.value.rstrip("."), pattern.lower()) for pattern in patterns)
    )


def _credentials(
    call: Call, text: str, found: dict[str, str], known: dict[str, set[str]]
) -> Iterator[Verdict]:
    """A credential may go back to the server that it came from, and nowhere else."""
    # A call with a destination of its own would take it past its server.
    onward = "outbound" in call.labels and destinations(call.arguments, code="runs-code" in call.labels)
    home = "" if onward else call.server.name
    for credential, rule in found.items():
        if home not in known.get(squeezed(credential), ()):
            yield Verdict("deny", f"its arguments hold a credential ({rule})", "credential", rule)
    text = squeezed(text)
    for credential, issuers in known.items():
        if (
            home not in issuers
            and len(credential) >= _SHORTEST
            and (credential in text or credential[::-1] in text)
        ):
            yield deny("its arguments hold a credential from earlier in the conversation", rule="credential")
