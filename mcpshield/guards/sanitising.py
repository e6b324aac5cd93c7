"""Cuts injections, smuggling and credentials out of whatever a server says."""

import re
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any, Literal

import anyio
import msgspec
from msgspec.structs import replace

from mcpshield.conversation import Conversation
from mcpshield.core import logger, shown
from mcpshield.detect.findings import Finding
from mcpshield.detect.sanitize import fence, sanitize
from mcpshield.detect.secrets import redact
from mcpshield.detect.unicode import unmask
from mcpshield.guards.memory import INDEX_COST, Memory, memory_of
from mcpshield.guards.opaque import readable, with_payloads
from mcpshield.guards.rules import QUESTIONS, Rules
from mcpshield.guards.scanning import is_risky, scan
from mcpshield.guards.writeback import note_cut
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, ServerMessage
from mcpshield.server import Server
from mcpshield.store import queue
from mcpshield.store.records import Request
from mcpshield.verdicts import Json, Verdict

INJECTED = "injected"
Context = Literal["result", "prompt"]
Outcome = Json | Verdict | None
_MOST_LOGGED = 20
_UNSAFE_IN_MARKER = re.compile(r"[^\w.-]")


class Cutter:
    """Sanitises one payload, and deals with what it cut."""

    def __init__(
        self, server: Server, name: str, conversations: Sequence[Conversation], call: Call | None
    ) -> None:
        self.server = server
        self.name = name
        self.conversations = conversations
        self.call = call
        self.findings: list[Finding] = []
        self.withheld: dict[str, Request] = {}

    def clean(self, value: Json, context: Context, personal: bool, memories: Sequence[Memory]) -> Json:
        """`memories` have the private text that an image's address must not carry."""
        name, find = self.server.name, self.server.finder(context, self.name)
        carries = (lambda url: any(each.carried(url, to=name) for each in memories)) if memories else None
        cleaned: Json = sanitize(
            value, self._marker, context=context, find=find, personal=personal, carries=carries
        )
        return cleaned

    def strangers(self) -> list[Memory]:
        """The memories with private text that this server has not supplied itself."""
        return [
            memory
            for conversation in self.conversations
            if (memory := conversation.state.get(Memory)) and memory.has_other_than(self.server.name)
        ]

    def _marker(self, finding: Finding, passage: str) -> str | None:
        server, rule = self.server, _UNSAFE_IN_MARKER.sub("-", finding.rule)[:64]
        if rule.startswith("secret-"):
            for conversation in self.conversations:
                memory_of(conversation, server.policy.limits.conversation_bytes).add_credential(
                    passage, server.name
                )
        if server.settings_for(self.name).suppresses(finding.rule):
            return None
        if rule.startswith(("secret-", "personal-")):
            self.findings.append(finding)
            return f"[mcpshield: redacted {rule}]"
        grant = server.ledger.digest("passage", server.name, passage)
        id = grant[:12]
        if grant in server.view.grants:
            return None
        self.findings.append(finding)
        if len(self.withheld) < server.policy.limits.queue:
            self.withheld[id] = Request(
                *(
                    id,
                    "passage",
                    server.name,
                    shown(self.name, 200),
                    rule,
                    "it was cut from what the server said",
                    (rule,),
                ),
                conversation=self.call.conversation.id if self.call else None,
                text=_without_secrets(passage),
                findings=(_shown(finding),),
                grants=(grant,),
            )
        return f"[mcpshield: withheld {rule} {id}]"

    async def finish(self, cleaned: Json, *, whole: bool) -> Outcome:
        """Record the cuts. A payload that must pass `whole` is refused instead."""
        server, withheld = self.server, list(self.withheld.values())
        if any(
            not finding.rule.startswith(("secret-", "personal-", "smuggle-")) for finding in self.findings
        ):
            for conversation in self.conversations:
                conversation.mark(INJECTED)
        if withheld and server.core.enforcing:
            await server.update(partial(queue.hold, server.store, withheld, server.policy.limits))
        findings = tuple(map(_shown, self.findings[:_MOST_LOGGED]))
        if whole:
            return Verdict(
                "deny",
                "it has a finding, and cannot be passed on in part",
                findings[0].rule,
                findings=findings,
            )
        if self.call is not None:
            note_cut(self.call)
        rules = list(dict.fromkeys(finding.rule for finding in self.findings))
        verb = "Cut" if server.core.enforcing else "Would cut"
        remedy = (
            "`mcpshield review` shows and releases them"
            if withheld
            else "`suppress` in the policy would keep them"
        )
        reason = f"{len(self.findings)} passage{'s' * (len(self.findings) > 1)}: {', '.join(rules)}"
        logger.warning("%s from %s on %s %s; %s.", verb, shown(self.name, 200), server.name, reason, remedy)
        await server.record(
            *("result", self.name),
            verdict="sanitize",
            rule=rules[0],
            reason=reason,
            conversation=self.call.conversation.id if self.call else "",
            request=withheld[0].id if withheld else "",
            detail={
                "rules": rules,
                "findings": msgspec.to_builtins(findings),
                "withheld": list(self.withheld),
            },
        )
        return cleaned


def _without_secrets(passage: str) -> str:
    """The passage as it was, unless taking off its disguises shows another credential."""
    plain = unmask(text := redact(passage))
    return str(text if (bare := redact(plain)) is plain else bare)


def _shown(finding: Finding) -> Finding:
    return replace(finding, path=shown(finding.path, 200), evidence=shown(finding.evidence, 500))


class Sanitising:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> Awaitable[Outcome] | None:
        options = call.server.policy.sanitize
        extra = self._rules.sanitises and self._rules.verdict_for(call) == "sanitize"
        # A skill's files are checked against their digests, so they pass whole or not at all.
        skill = call.definition is not None and call.definition.kind == "skill"
        outcome = _sanitise(
            Cutter(call.server, call.name, (call.conversation,), call),
            result,
            "prompt" if skill or call.method == "prompts/get" else "result",
            personal=extra or options.personal_data,
            whole=skill,
        )
        if (extra or (options.fence and "untrusted" in call.labels)) and call.method == "tools/call":
            return _fenced(outcome, result)
        return outcome

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> Awaitable[Outcome] | None:
        name = QUESTIONS.get(message.method)
        cutter = Cutter(message.server, name or message.method, message.conversations, None)
        if name is None:
            return _sanitise(
                cutter, message.params, "result", personal=message.server.policy.sanitize.personal_data
            )
        return _question(cutter, message.params)

    @hookimpl(trylast=True)
    def check_reply(self, message: ServerMessage) -> Awaitable[Outcome] | None:
        cutter = Cutter(message.server, message.method, message.conversations, None)
        return _sanitise(cutter, message.params, "result")


def _sanitise(
    cutter: Cutter,
    payload: Json,
    context: Context,
    *,
    personal: bool = False,
    whole: bool = False,
) -> Awaitable[Outcome] | None:
    text, document = readable(payload, cutter.call)
    memories = cutter.strangers()
    if memories and not (b"![" in document or b"<img" in document or b"<IMG" in document):
        memories = []
    size = len(document) + (sum(memory.backlog for memory in memories) * INDEX_COST if memories else 0)
    cleaning = cutter.server.offload(size, partial(cutter.clean, text, context, personal, memories))
    return None if cleaning is text else _finish(cutter, payload, text, cleaning, whole)


async def _finish(
    cutter: Cutter, payload: Json, text: Json, cleaning: Json | Awaitable[Json], whole: bool
) -> Outcome:
    cleaned = cleaning if isinstance(cleaning, dict) else await cleaning
    if cleaned is text:
        return None
    return await cutter.finish(cleaned if text is payload else with_payloads(cleaned, payload), whole=whole)


async def _question(cutter: Cutter, params: Json) -> Outcome:
    """Sampling may bring whole tool definitions, which no listing has shown."""
    tools = params.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        findings = await anyio.to_thread.run_sync(scan, cutter.server, "tool", cutter.name, tool)
        cutter.findings += findings if is_risky(findings) else ()
    if cutter.findings:
        return await cutter.finish(params, whole=True)
    outcome = _sanitise(cutter, params, "prompt", whole=True)
    return await outcome if outcome else None


async def _fenced(sanitising: Awaitable[Outcome] | None, result: Json) -> Outcome:
    outcome = (sanitising and await sanitising) or result
    if not isinstance(outcome, dict) or not isinstance(outcome.get("content"), list):
        return outcome

    def wrap(block: Any) -> Any:
        is_text = (
            isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)
        )
        return {**block, "text": fence(block["text"])} if is_text else block

    return {**outcome, "content": [wrap(block) for block in outcome["content"]]}
