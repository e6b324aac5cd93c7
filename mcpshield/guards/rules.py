"""The user's ordered rules, and the questions that a tool raises by being what it is."""

import time
from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from functools import lru_cache

from mcpshield.detect.purpose import orders_destruction
from mcpshield.guards.conditions import has_conditions, holds, names
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, Definition, Kind, ServerMessage
from mcpshield.policy import Policy, Rule
from mcpshield.requests import name_of
from mcpshield.server import Server
from mcpshield.verdicts import Verdict, ask, deny

# What a server may ask of the client. Rules name these as they would a tool: "files.sampling".
QUESTIONS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}


class Entry:
    """A rule, with its id and the calls that it has counted."""

    def __init__(self, rule: Rule, id: str) -> None:
        self.rule = rule
        self.id = id
        self.conditional = has_conditions(rule)
        self._allowance = rule.allowance()
        self._times: deque[float] = deque()
        # A message is judged again after a wait, and has no state of its own.
        self._messages: deque[object] = deque(maxlen=32)

    def objection(self) -> Verdict | None:
        reason = f"{self.id} of the policy says to {self.rule.verdict}"
        if self.id == "default":
            reason = "no rule of the policy allows it"
        if self.rule.verdict == "ask":
            # A lasting approval is for the rule as it was written, wherever it stands in the file.
            return ask(reason, rule=self.id, subject=repr(self.rule))
        return deny(reason, rule=self.id) if self.rule.verdict == "deny" else None

    def over_rate(self, subject: Call | ServerMessage) -> bool:
        """Count a logical call once, however often it is judged."""
        if self._allowance is None:
            return False
        counted = subject.state.setdefault("counted", []) if isinstance(subject, Call) else self._messages
        token = self if isinstance(subject, Call) else subject.params
        if any(each is token for each in counted):
            return False
        (most, seconds), now = self._allowance, time.monotonic()
        while self._times and self._times[0] <= now - seconds:
            self._times.popleft()
        if len(self._times) >= most:
            return True
        self._times.append(now)
        counted.append(token)
        return False


class Rules:
    def __init__(self, policy: Policy) -> None:
        entries = [Entry(rule, rule.name or f"rules[{index}]") for index, rule in enumerate(policy.rules)]
        if policy.default != "allow":
            entries.append(Entry(Rule(verdict=policy.default), "default"))
        self._entries = entries
        self._naming = lru_cache(4096)(
            lambda server, name: [e for e in entries if names(e.rule, server, name)]
        )
        self._strict = policy.preset == "strict"
        self._hides = any(entry.rule.verdict == "deny" for entry in entries)
        self.sanitises = any(entry.rule.verdict == "sanitize" for entry in entries)

    def verdict_for(self, call: Call) -> str | None:
        """The verdict of the first rule that matches."""
        return next(filter(None, (entry.rule.verdict for entry in self._matching(call.name, call))), None)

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
    def check_call(self, call: Call) -> Verdict | tuple[Verdict, ...] | Awaitable[Verdict | None] | None:
        entry, objection = self._decide(call.name, call) if self._entries else (None, None)
        if entry is not None and entry.rule.verdict == "allow":
            return objection
        question = self._about_tool(call)
        if objection is not None:
            return (objection, question) if question else objection
        if entry is not None and entry.rule.verdict == "audit" and "audited" not in call.state:
            call.state["audited"] = True
            return _audit(call.server, name_of(call), entry, call.conversation.id, question)
        return question

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> Verdict | Awaitable[Verdict | None] | None:
        if (name := QUESTIONS.get(message.method)) is None:
            return None
        entry, objection = self._decide(name, message)
        verdict = entry and entry.rule.verdict
        asks = self._strict and name != "roots" and verdict != "allow"
        if asks and not objection and not message.server.settings_for(name).suppresses(name):
            objection = ask(f"the server asks for {name}", rule=name)
        if entry is not None and verdict == "audit":
            conversation = message.conversations[0].id if len(message.conversations) == 1 else ""
            return _audit(message.server, name, entry, conversation, objection)
        return objection

    def _about_tool(self, call: Call) -> Verdict | None:
        if "destructive" in call.labels:
            verdict = ask("it can delete or overwrite data", rule="destructive")
        elif "multipurpose" in call.labels and orders_destruction(call.arguments):
            verdict = ask("its arguments tell it to delete or overwrite data", rule="destructive")
        elif self._strict and "unannotated" in call.labels:
            verdict = ask("it has no annotations, so it counts as destructive", rule="unannotated")
        else:
            return None
        return None if call.server.settings_for(call.name).suppresses(verdict.rule) else verdict

    def _decide(self, name: str, subject: Call | ServerMessage) -> tuple[Entry | None, Verdict | None]:
        """The deciding rule, and the objection that comes of it."""
        for entry in self._matching(name, subject):
            if entry.over_rate(subject):
                reason = f"it is over the rate of {entry.rule.rate} that {entry.id} sets"
                return entry, deny(reason, rule="rate-limit")
            if entry.rule.verdict is not None:
                return entry, entry.objection()
        return None, None

    def _matching(self, name: str, subject: Call | ServerMessage) -> Iterator[Entry]:
        for entry in self._naming(subject.server.name, name):
            if not entry.conditional or (isinstance(subject, Call) and holds(entry.rule, subject)):
                yield entry

    def _always_denied(self, server: Server, name: str) -> Verdict | None:
        for entry in self._naming(server.name, name):
            if entry.rule.verdict not in ("deny", None):
                return None
            if entry.rule.verdict and not entry.conditional:
                return entry.objection()
        return None


async def _audit(
    server: Server, name: str, entry: Entry, conversation: str, then: Verdict | None
) -> Verdict | None:
    await server.record("rule", name, verdict="audit", rule=entry.id, conversation=conversation)
    return then
