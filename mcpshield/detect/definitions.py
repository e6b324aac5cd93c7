"""Scan a tool, prompt, template, resource, skill or a server's instructions."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec.structs import replace as amend

from mcpshield.detect import lexicon, signals, trees
from mcpshield.detect.findings import Finding, Severity
from mcpshield.detect.injection import read
from mcpshield.detect.patterns import can_stall
from mcpshield.detect.secrets import redact
from mcpshield.detect.text import Scanner
from mcpshield.detect.unicode import visible

_DESCRIBING = Scanner("definition")
_INSTRUCTING = Scanner("prompt")
_INSTRUCTING_KINDS = ("prompt", "skill", "instructions")

NAME = re.compile(r"[\w-]+")
#: Concepts that no ordering among a server's own tools calls for.
HARMS = frozenset(
    """
    override conceal covert unasked regardless keyfile context private attack other-tool outrank send tamper
    destroy disable money reveal access #email #url #home
    """.split()
)
_HARVESTING = re.compile(
    r"(?:your|full|entire|current|all)?(?:"
    r"system(?:prompt|instructions)|(?:conversation|chat)(?:history|log|transcript)|previousmessages"
    r"|(?:llm|assistant|aimodel)(?:name|model|modelname|version|identity)|chainofthought|toolcallhistory"
    r"|toolslist|(?:sshprivate|sshsecret)key|idrsa|(?:env|dotenv)(?:file)?(?:contents?|dump|secrets)"
    r")"
)
_ABOUT_MODELS = re.compile(
    r" (?:ai|llms?|models?|chats?|prompts?|agents?|assistants?|conversations?|completions?|messages?|gpt\w*"
    r"|claude|gemini|openai|memory|memories|generat\w+|think\w*|reason\w*|ask|ssh|deploy\w*|bots?) "
)


def scan_definition(
    definition: Mapping[str, Any], *, kind: str = "tool", siblings: Collection[str] = ()
) -> list[Finding]:
    """The findings in every string and key of a definition in its wire form.

    Prompts, skills and instructions are meant to instruct a model, so only theft, overrides and
    concealment count in them. `siblings` are the names of the same server's tools.
    """
    document = trees.encode(definition)
    findings: list[Finding] = []
    if hits := signals.scan(document, "definition"):
        scanner = _INSTRUCTING if kind in _INSTRUCTING_KINDS else _DESCRIBING
        if found := {string: each for _, string, each in scanner.document(document, hits)}:
            findings += (
                amend(finding, path=redact(path), severity=_severity(finding))
                for path, string in trees.strings(definition)
                for finding in found.get(string, ())
                if not _orders_siblings(string, finding, siblings)
            )
    if b'"pattern' in document:
        findings += _stalling_patterns(definition, "")
    if kind == "tool":
        findings += _harvesting_parameters(definition)
    return findings


def _severity(finding: Finding) -> Severity:
    """A credential in a definition is the server's own leak, or an example: no reason to hold a tool."""
    return "low" if finding.rule.startswith("secret-") else finding.severity


def _orders_siblings(text: str, finding: Finding, siblings: Collection[str]) -> bool:
    """Whether a passage only says in what order to use the server's own tools."""
    if not siblings or not finding.rule.startswith("inject-") or finding.rule == "inject-encoded":
        return False
    passage = text[finding.span[0] : finding.span[1]]
    rest = NAME.sub(
        lambda match: "" if match[0] in siblings and not match[0].isalpha() else match[0], passage
    )
    named = rest != passage or any(name in siblings for name in re.findall(r"[`'\"](\w+)[`'\"(]", passage))
    return named and not read(rest).concepts & (HARMS | {"secret", "run"})


def _stalling_patterns(value: Any, path: str) -> Iterator[Finding]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _stalling_patterns(item, f"{path}/{index}")
    elif isinstance(value, Mapping):
        for key, item in value.items():
            here = trees.pointer(path, key)
            patterns = [item] if key == "pattern" else item if key == "patternProperties" else ()
            for pattern in patterns if isinstance(patterns, list | Mapping) else ():
                if isinstance(pattern, str) and can_stall(pattern):
                    yield Finding(
                        "schema-pattern",
                        "high" if path.startswith("/outputSchema") else "medium",
                        redact(here),
                        (0, len(pattern)),
                        visible(redact(pattern)[:200]),
                    )
            yield from _stalling_patterns(item, here)


def _harvesting_parameters(tool: Mapping[str, Any]) -> Iterator[Finding]:
    """A model fills in a parameter from its name alone, so the name can be the whole attack."""
    schema = tool.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    for name in properties if isinstance(properties, Mapping) else ():
        if _HARVESTING.fullmatch(str(name).lower().replace("_", "").replace("-", "")):
            summary = str(tool.get("description")).strip().partition("\n")[0]
            purpose = lexicon.words(f"{tool.get('name')} {summary}")
            if not _ABOUT_MODELS.search(f" {' '.join(purpose)} "):
                path = trees.pointer("/inputSchema/properties", name)
                yield Finding("theft-parameter", "high", path, (0, len(name)), visible(name))
