"""Refuses arguments that hold a credential, a sensitive path, a forbidden destination or a marker."""

from collections.abc import Awaitable, Iterator, Sequence
from functools import partial

from mcpshield.detect.destinations import Destination, allowed, destinations, link_local
from mcpshield.detect.encodings import decodings
from mcpshield.detect.paths import sensitive_path
from mcpshield.detect.secrets import find_secrets
from mcpshield.detect.trees import encode, strings
from mcpshield.guards.memory import Memory
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call
from mcpshield.verdicts import Verdict, deny

_MARKERS = ("[mcpshield: withheld ", "[mcpshield: redacted ")


def text_of(call: Call) -> str:
    """Every string and key of the arguments, a line each."""
    return "\n".join([text for _, text in strings(call.arguments)])


def destinations_of(call: Call) -> list[Destination]:
    """Where an outbound call sends. With no destination that is its server, and code can send anywhere."""
    code = "runs-code" in call.labels
    found = destinations(call.arguments, reading="writes" not in call.labels, code=code)
    return [*found, Destination("handle", call.server.name.lower())] if code or not found else found


class Arguments:
    def __init__(self, own_paths: Sequence[str]) -> None:
        self._own_paths = tuple(own_paths)

    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Verdict | Awaitable[Verdict | None] | None:
        if not call.arguments and not call.server.policy.egress.only:
            return None
        return call.server.offload(len(encode(call.arguments)), partial(self._first_objection, call))

    def _first_objection(self, call: Call) -> Verdict | None:
        for verdict in self._objections(call):
            settings = call.server.settings_for(call.name)
            if not (
                settings.suppresses(verdict.rule)
                or (verdict.subject and settings.suppresses(verdict.subject))
            ):
                return verdict
        return None

    def _objections(self, call: Call) -> Iterator[Verdict]:
        text, egress = text_of(call), call.server.policy.egress
        if "[mcpshield: " in text and any(marker in text for marker in _MARKERS):
            yield deny("its arguments hold a marker, which would replace the withheld text", rule="marker")
        yield from _credentials(call, text)
        if path := sensitive_path(call.arguments, self._own_paths):
            yield deny(f"its arguments name {path}", rule="sensitive-path")
        if (host := link_local(call.arguments)) and not allowed(egress.allow, Destination("host", host)):
            yield deny(f"it points at {host}, a link-local address", rule="link-local")
        if egress.deny or egress.only:
            outbound = "outbound" in call.labels
            for each in destinations_of(call) if outbound else destinations(call.arguments, reading=True):
                if allowed(egress.deny, each):
                    yield deny(f"{each.value} is in egress.deny", rule="egress-denied")
                elif egress.only and not allowed(egress.allow, each):
                    yield deny(f"{each.value} is not in egress.allow", rule="egress-denied")


def _credentials(call: Call, text: str) -> Iterator[Verdict]:
    """A credential may go back to the server that it came from, and nowhere else."""
    memory: Memory | None = call.conversation.state.get(Memory)
    known = dict(memory.credentials) if memory and memory.credentials else {}
    # A call with a destination of its own would take it past its server.
    onward = (
        known and "outbound" in call.labels and destinations(call.arguments, code="runs-code" in call.labels)
    )
    home = "" if onward else call.server.name
    for form in (text, *decodings(text)):
        for finding in find_secrets(form):
            if home not in known.get(form[slice(*finding.span)], ()):
                yield Verdict(
                    "deny", f"its arguments hold a credential ({finding.rule})", "credential", finding.rule
                )
        squeezed = _squeezed(form) if known else ""
        for credential, issuers in known.items():
            core = _squeezed(credential)
            if home not in issuers and len(core) >= 8 and (core in squeezed or core[::-1] in squeezed):
                yield deny(
                    "its arguments hold a credential from earlier in the conversation", rule="credential"
                )


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("-", "").replace("_", "").replace(".", "").casefold()
