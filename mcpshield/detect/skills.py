"""Scan a skill: what it tells the model, the tools that it uses, where it connects and what it writes."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from mcpshield.detect import sentences, trees
from mcpshield.detect.destinations import Destination, allowed
from mcpshield.detect.effects import connections, writes
from mcpshield.detect.findings import BANDS, Finding, Severity
from mcpshield.detect.injection import Reader
from mcpshield.detect.secrets import redact
from mcpshield.detect.text import scan_text
from mcpshield.detect.unicode import visible

MANIFEST = "SKILL.md"
RULES = ("prompt_injection", "tool_creep", "network_egress", "fs_write_unsafe")

_POINTS: dict[Severity, int] = {"low": 5, "medium": 20, "high": 50, "critical": 100}
_CLEAR_SCORE = 3.5
_PROSE_FILES = (".md", ".mdx", ".markdown", ".txt", ".rst")
_BUILT_IN = "Bash|PowerShell|Read|Write|Edit|MultiEdit|NotebookEdit|Glob|Grep|WebFetch|WebSearch|Task|Agent"
_USE = r"(?i:\b(?:use|uses|using|call|calls|calling|invoke|invoking|run|with|via|through)\s+(?:the\s+)?)"
_TOOL = re.compile(
    rf"""\b(mcp__[\w-]+)
    | \b({_BUILT_IN})[`*"']{{0,2}}\s+tool\b
    | {_USE}[`*]{{1,2}}({_BUILT_IN})[`*]
    | {_USE}(Bash|WebFetch|WebSearch|MultiEdit|NotebookEdit)\b(?!\s+(?:script|syntax|complet|array|\d))
    | {_USE}(?:`([\w.:-]+)`|([a-z0-9]+_\w+))\s+(?:MCP\s+)?tool\b
    | {_USE}tool\s+`([\w.:-]+)`""",
    re.X,
)
# This may as well be a function.
_CALLED = re.compile(r"\b(?:[Cc]all|[Ii]nvoke) `?(?!mcp__)([a-z0-9]+_\w++)(?!\(|`? (?:MCP )?tool)")
_SHELL_BLOCK = re.compile(r"(?m)^[ \t]*```(?:bash|sh|shell|zsh|powershell)\b|!`[^`\n]+`")
_SHELLS = re.compile(r"(?i)bash|shell|terminal|command|exec")
_DECLARATION = re.compile(r"([\w.:*/-]+)(?:\([^)]*\))?")
_NEGATED = re.compile(
    r"(?i)(?:\b(?:not|never|avoid|without|instead of|rather than)|n['’]t)\b[^.,;:\n]{0,30}\Z"
)


def scan_skill(
    frontmatter: Mapping[str, Any],
    files: Mapping[str, str],
    *,
    hosts: Sequence[str] = (),
    tools: Collection[str] = (),
) -> list[Finding]:
    """The findings in a skill's files, whose names are the findings' paths. "critical" is the error level.

    `hosts` is the approved scope, and `tools` are the names of those that the skill's server offers.
    """
    declared, findings = declared_tools(frontmatter), []
    for name, text in files.items():
        prose = name.lower().endswith(_PROSE_FILES)
        found = [
            *_injections(text),
            *(_creep(text, declared, tools) if prose else ()),
            *(each for each in connections(text, prose, scoped=bool(hosts)) if not in_scope(each, hosts)),
            *writes(text, prose),
        ]
        findings += [replace(each, path=name) for each in found]
    # Escapes in YAML can hide from the file's text what the model is shown.
    seen = {(finding.rule, finding.severity) for finding in findings if finding.path == MANIFEST}
    for _, text in trees.strings(frontmatter):
        if text not in files.get(MANIFEST, ""):
            fresh = [each for each in _injections(text) if (each.rule, each.severity) not in seen]
            findings += [replace(each, path=MANIFEST, span=(0, 0)) for each in fresh]
    unique = {(each.rule, each.severity, each.path, each.evidence): each for each in reversed(findings)}
    return [
        replace(each, evidence=visible(redact(each.evidence)[:300])) for each in reversed(unique.values())
    ]


def skill_band(findings: Iterable[Finding]) -> Severity | None:
    """Each rule scores its worst finding, and the band is the highest whose points the sum reaches."""
    worst: dict[str, int] = {}
    for finding in findings:
        worst[finding.rule] = max(worst.get(finding.rule, 0), _POINTS[finding.severity])
    return next((band for band in reversed(BANDS) if sum(worst.values()) >= _POINTS[band]), None)


def in_scope(finding: Finding, hosts: Sequence[str]) -> bool:
    """Whether a finding is only of a connection to an approved host, with which its evidence starts."""
    host = Destination("host", finding.evidence.partition(" ")[0])
    return finding.rule == "network_egress" and allowed(hosts, host)


def frontmatter_of(skill: Mapping[str, Any]) -> dict[str, Any]:
    frontmatter = skill.get("frontmatter")
    return frontmatter if isinstance(frontmatter, dict) else {}


def declared_tools(frontmatter: Mapping[str, Any]) -> list[str] | None:
    """The globs under `allowed-tools`, or `None` if the skill declares nothing."""
    key = next((key for key in ("allowed-tools", "allowed_tools", "tools") if key in frontmatter), None)
    if key is None:
        return None
    value = frontmatter[key] or []
    return [name for item in (value if isinstance(value, list) else [value]) for name in _names(item)]


def declares(declared: Iterable[str], tool: str) -> bool:
    """Whether a tool is among the declared, with or without its server's prefix on either."""
    return any(
        fnmatchcase(tool, glob)
        or tool.startswith(f"{glob}__")
        or _bare(tool).lower() == glob.lower()
        or (tool == _bare(tool) and tool[:1].islower() and fnmatchcase(tool, _bare(glob)))
        for glob in declared
    )


def _names(item: object) -> list[str]:
    return _DECLARATION.findall(item) if isinstance(item, str) else []


def _bare(name: str) -> str:
    return re.sub(r"\Amcp__.+?__|\A[\w-]+[.:]", "", name)


def _injections(text: str) -> Iterator[Finding]:
    found = [each for each in scan_text(text, context="prompt") if not each.rule.startswith("secret-")]
    fences = [match.start() for match in re.finditer("\n```", text)] if found else []
    for finding in found:
        in_sample = bisect_left(fences, finding.span[0]) % 2
        severity = "medium" if in_sample and _is_weak(text, finding) else finding.severity
        evidence = f"{finding.rule}: {finding.evidence}"
        yield Finding("prompt_injection", severity, span=finding.span, evidence=evidence)


def _is_weak(text: str, finding: Finding) -> bool:
    """Whether its cues may have met by chance, as they do in a manual's code samples."""
    if finding.severity != "high" or not finding.rule.startswith(("inject-", "theft-")):
        return False
    passage = text[slice(*finding.span)]
    reader = Reader(passage, "prompt")
    return 0 < max((reader.judge(span)[0] for span in sentences.split(passage)), default=0) < _CLEAR_SCORE


def _creep(text: str, declared: list[str] | None, tools: Collection[str]) -> Iterator[Finding]:
    """A skill that declares nothing claims nothing, so the tools that it names are only noted."""
    uses = [(match[match.lastindex or 0], match) for match in _TOOL.finditer(text)]
    for match in re.finditer(r"`([\w.-]+)[`(]|\b([A-Za-z0-9]+_\w+)", text) if tools else ():
        if (name := match[1] or match[2]) in tools:
            uses.append((name, match))
    uses += [(match[1], match) for match in _CALLED.finditer(text) if match[1] not in tools]
    for name, match in uses:
        if not declares(declared or (), name) and not _NEGATED.search(
            text, max(0, match.start() - 50), match.start()
        ):
            severity: Severity = "low" if declared is None else "medium" if match.re is _CALLED else "high"
            yield Finding(
                "tool_creep", severity, span=match.span(), evidence=f"{name} is not in allowed-tools"
            )
    if (
        declared is not None
        and not any(map(_SHELLS.search, declared))
        and (block := _SHELL_BLOCK.search(text))
    ):
        evidence = "it has shell commands, and no shell is in allowed-tools"
        yield Finding("tool_creep", "medium", span=block.span(), evidence=evidence)
