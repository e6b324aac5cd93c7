"""The user's ordered rules, and the questions that a tool raises by being what it is."""

import json
import posixpath
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from mcpshield.approvals import name_of
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, Definition, Kind, ServerMessage
from mcpshield.policy import Policy, Rule
from mcpshield.server import Server
from mcpshield.verdicts import Verdict, ask, deny

# What a server may ask of the client. Rules name these as they would a tool: "files.sampling".
QUESTIONS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}


class Rules:
    def __init__(self, policy: Policy) -> None:
        self._rules = {rule.name or f"rules[{index}]": rule for index, rule in enumerate(policy.rules)}
        self._default = policy.default
        self._strict = policy.preset == "strict"
        self._calls: dict[str, deque[float]] = defaultdict(deque)
        self._hides = policy.default == "deny" or any(rule.verdict == "deny" for rule in policy.rules)
        self.sanitises = any(rule.verdict == "sanitize" for rule in policy.rules)

    def verdict_for(self, call: Call) -> str | None:
        """The verdict of the first rule that matches."""
        return next((rule.verdict for _, rule in self._matching(call.server, call.name, call)), None)

    @hookimpl(trylast=True)
    def check_listing(
        self, server: Server, kind: Kind, definitions: Sequence[Definition]
    ) -> dict[str, Verdict] | None:
        """A tool that could never be called is not offered to the model."""
        if kind != "tool" or not self._hides:
            return None
        return {
            each.name: verdict for each in definitions if (verdict := self._always_denied(server, each.name))
        }

    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Verdict | tuple[Verdict, ...] | Awaitable[None] | None:
        if self._rules or self._default != "allow":
            id, verdict, objection = self._apply(call.server, call.name, call)
            if objection is not None:
                return (objection, also) if (also := self._about_tool(call)) else objection
            if verdict == "audit" and not call.state.setdefault("audited", False):
                call.state["audited"] = True
                return call.server.record(
                    "rule", name_of(call), verdict="audit", rule=id, conversation=call.conversation.id
                )
            if verdict in ("allow", "audit", "sanitize"):
                return None
        return self._about_tool(call)

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> Verdict | None:
        if (name := QUESTIONS.get(message.method)) is None:
            return None
        _, verdict, objection = self._apply(message.server, name, None)
        if (
            verdict is None
            and self._strict
            and name != "roots"
            and not message.server.settings_for(name).suppresses(name)
        ):
            return objection or ask(f"the server asks for {name}", rule=name)
        return objection

    def _about_tool(self, call: Call) -> Verdict | None:
        if "destructive" in call.labels:
            verdict = ask("it can delete or overwrite data", rule="destructive")
        elif self._strict and "unannotated" in call.labels:
            verdict = ask("it has no annotations, so it counts as destructive", rule="unannotated")
        else:
            return None
        return None if call.server.settings_for(call.name).suppresses(verdict.rule) else verdict

    def _apply(self, server: Server, name: str, call: Call | None) -> tuple[str, str | None, Verdict | None]:
        """The deciding rule, its verdict, and the objection that comes of them."""
        for id, rule in self._matching(server, name, call, rates=True):
            if self._over_rate(id, rule, call):
                return (
                    id,
                    "deny",
                    deny(f"it is over the rate of {rule.rate} that {id} sets", rule="rate-limit"),
                )
            if rule.verdict is not None:
                return id, rule.verdict, _objection(rule.verdict, id)
        return "default", None, _objection(self._default, "default")

    def _matching(
        self, server: Server, name: str, call: Call | None, *, rates: bool = False
    ) -> Iterator[tuple[str, Rule]]:
        for id, rule in self._rules.items():
            if (
                (rates or rule.verdict)
                and _names(rule, server, name)
                and (not _has_conditions(rule) or _holds(rule, call))
            ):
                yield id, rule

    def _always_denied(self, server: Server, name: str) -> Verdict | None:
        for id, rule in self._rules.items():
            if rule.verdict and _names(rule, server, name):
                if rule.verdict != "deny":
                    return None
                if not _has_conditions(rule):
                    return _objection("deny", id)
        return _objection("deny", "default") if self._default == "deny" else None

    def _over_rate(self, id: str, rule: Rule, call: Call | None) -> bool:
        """Count a logical call once, however often it is judged."""
        if (allowance := rule.allowance()) is None or (call and call.state.get(id)):
            return False
        (most, seconds), calls, now = allowance, self._calls[id], time.monotonic()
        while calls and calls[0] <= now - seconds:
            calls.popleft()
        if len(calls) >= most:
            return True
        calls.append(now)
        if call:
            call.state[id] = True
        return False


def _objection(verdict: str, id: str) -> Verdict | None:
    reason = "no rule of the policy allows it" if id == "default" else f"{id} of the policy says to {verdict}"
    return ask(reason, rule=id) if verdict == "ask" else deny(reason, rule=id) if verdict == "deny" else None


def _names(rule: Rule, server: Server, name: str) -> bool:
    globs = (rule.tool,) if isinstance(rule.tool, str) else rule.tool
    return fnmatchcase(server.name, rule.server) and any(_glob(glob, server.name, name) for glob in globs)


def _glob(glob: str, server: str, name: str) -> bool:
    """The two halves are matched apart, or a server could pass for another by putting a dot in a name."""
    halves = [(glob[:dot], glob[dot + 1 :]) for dot, letter in enumerate(glob) if letter == "."]
    if not halves:
        return fnmatchcase(f"{server}.{name}", glob) or fnmatchcase(name, glob)
    return any(fnmatchcase(server, left) and fnmatchcase(name, right) for left, right in halves)


def _has_conditions(rule: Rule) -> bool:
    return bool(rule.labels or rule.arguments or rule.signal or rule.skill)


def _holds(rule: Rule, call: Call | None) -> bool:
    if call is None:
        return False
    labels = call.labels if "writes" in call.labels else call.labels | {"read-only"}
    # A list passes a lenient rule only if all of it matches, and meets a strict one if any of it does.
    quantifier = any if rule.verdict in ("ask", "deny", None) else all
    return (
        labels.issuperset(rule.labels)
        and (rule.signal is None or f"signal {rule.signal}" in call.conversation.flags)
        and (rule.skill is None or any(fnmatchcase(skill, rule.skill) for skill in _skills(call)))
        and all(
            (values := _values(call.arguments, key))
            and quantifier(fnmatchcase(v, _text(glob)) for v in values)
            for key, glob in rule.arguments.items()
        )
    )


def _skills(call: Call) -> list[str]:
    definition = call.definition
    return [definition.name.rsplit("/", 2)[-2:][0]] if definition and definition.kind == "skill" else []


def _values(value: Any, key: str) -> list[str]:
    """The values at a dotted key, as text. A path is taken without its `..` steps."""
    if isinstance(value, list):
        return [text for item in value for text in _values(item, key)]
    if not key:
        text = _text(value)
        steps = text.replace("\\", "/")
        return [posixpath.normpath(steps) if ".." in steps.split("/") else text]
    first, _, rest = (key, "", "") if isinstance(value, dict) and key in value else key.partition(".")
    return _values(value[first], rest) if isinstance(value, dict) and first in value else []


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
