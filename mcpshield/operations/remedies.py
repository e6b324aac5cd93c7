"""What each rule means, and the narrowest policy lines that would change its verdict."""

import glob
import json
import re
from collections.abc import Iterator, Sequence

from mcpshield.detect.rules import GUARD_RULES, RULES
from mcpshield.store.records import Request

MEANINGS = {
    **{name: rule.summary for name, rule in RULES.items()},
    **GUARD_RULES,
    "config-not-allowed": "The server is not on the allowlist.",
    "config-hidden-script": "The server runs from a hidden directory.",
    "config-home-script": "The server runs from a home directory.",
    "config-shell": "The server is started through a shell pipeline or script.",
    "config-unpinned": "The server's package has no fixed version.",
    "config-plain-http": "The server is reached over plain HTTP.",
    "config-secret": "A credential is written in the config.",
    "config-indicator": "The entry matches an indicator of compromise.",
    "definition-changed": "The definition differs from every version that was pinned.",
    "definition-new": "The definition has no pin, and was not trusted at first contact.",
    "definition-repeated": "A listing has one name twice, with different content. The server must fix that.",
    "not-locked": "The lock does not list this version. Review it, and run `mcpshield lock`.",
    "lock-rolled-back": "A newer signed lock has been seen. Restore that one.",
    "server-changed": "The name is bound to another command or URL.",
    "quarantine": "The whole server is held until a person releases it.",
    "disabled": "The server was switched off with `mcpshield servers disable`.",
    "skill-held": "A skill that is held owns this tool. Decide on the skill.",
    "secret-given": "A secret that the shield gave to a server. It is scrubbed, and no call may carry it.",
    "rate-limit": "The call is over the `rate` of one of the policy's rules. Raise that rate.",
    "default": "No rule of the policy matches, so its `default` applies.",
    "not-listed": "The server does not list anything by that name.",
    "no-conversation": "The shield uses conversations, and the call was made outside them all.",
    "over-limit": "A message or a listing is past one of the policy's [limits].",
    "malformed": "A message is not what the protocol allows.",
    "output-schema": "With a part withheld, a structured result no longer fits its schema.",
    "role": "The gateway token's role does not include this. See the policy's [roles].",
    "forged-question": "A server's question to the user claims to come from the shield.",
    "approver-failed": "The approver raised or returned the wrong type, so the message was stopped.",
    "hook-failed": "A plugin raised, timed out or returned the wrong type, so the message was stopped.",
}
# A destination is an attacker's text. One that is not this plain gets no line, as it could be a glob.
_PLACE = r"([\w.@+/:-]+)"
_DESTINATIONS = {
    "outbound": rf"(?:^|; )it sends to {_PLACE} after untrusted content, and nothing",
    "private-to-source": rf"(?:^|; )it may take private text to {_PLACE}, where",
    "egress-denied": rf"(?:^|; ){_PLACE} is not in egress\.allow",
}


def meaning(rule: str, reason: str) -> str:
    if _is_users(rule, reason):
        return MEANINGS.get(rule, "One of the policy's own [[rules]].")
    return MEANINGS.get(rule, "It comes from a plugin, or from a failure.")


def policy_lines(request: Request, masks: Sequence[str] = ()) -> str:
    """TOML that lifts each of a request's rules for that one tool or destination. Empty if none can."""
    return "\n\n".join("\n".join(table) for table in _tables(request, masks))


def _tables(request: Request, masks: Sequence[str]) -> Iterator[list[str]]:
    rules, reason = request.rules or (request.rule,), request.reason
    server, name = _key(request.server), glob.escape(request.name)
    places = {rule: re.findall(_DESTINATIONS[rule], reason) for rule in rules if rule in _DESTINATIONS}
    known = {*RULES, *GUARD_RULES, *(finding.rule for finding in request.findings)}
    suppress = [rule for rule in rules if rule in known and not places.get(rule)]
    if suppress == ["credential"]:  # One kind of credential, not all of them.
        suppress = re.findall(r"\((secret-[\w-]+)\)", reason) or suppress
    if "definition-new" in rules and "first contact" in reason:
        yield [f"[servers.{server}]", 'new_tools = "scan"  # admits every new tool that scans clean']
    settings = {"suppress": suppress, "masks": masks if "definition-changed" in rules else ()}
    if lines := [f"{key} = {_toml(list(values))}" for key, values in settings.items() if values]:
        yield [f"[servers.{server}.tools.{_key(name)}]", *lines]
    if allow := [place for found in places.values() for place in found]:
        yield ["[egress]", f"allow = {_toml(list(dict.fromkeys(allow)))}"]
    if any(_is_users(rule, reason) for rule in rules):
        tool = _toml(f"{glob.escape(request.server)}.{name}")
        yield ["[[rules]]  # before the others", f"tool = {tool}", 'verdict = "allow"']


def _is_users(rule: str, reason: str) -> bool:
    return rule == "default" or f"{rule} of the policy says to" in reason


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)
