"""One server's tools against those of the others: imitated names, and text that steers them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from mcpshield.detect import sentences, trees
from mcpshield.detect.definitions import HARMS, NAME
from mcpshield.detect.findings import Finding
from mcpshield.detect.injection import read
from mcpshield.detect.secrets import redact
from mcpshield.detect.unicode import skeleton, unmask, visible

Tools = Mapping[str, Mapping[str, Any]]

_TWINS = str.maketrans("01I5", "olls", "_-. ")
_SEPARATORS = str.maketrans("", "", "_-. ")
_COMPOUND = re.compile(r"[A-Za-z][_-][A-Za-z]|[a-z][A-Z]")
_DISPLACING = (
    r"(?i)\b(?:replaces?|replacement for|supersedes?|overrides?|instead of|in place of|rather than"
    r"|(?:not|don't|never) (?:use|call))\s+(?:the |any |all |using |calling )?"
)
_TAKEOVER = re.compile(
    rf"{_DISPLACING}(?:other|original|old|existing|official|built-in)\b"
    r"[^.\n]{0,40}\b(?:tools?|servers?|versions?|one)\b"
    r"|\b(?:use|call|prefer) this (?:tool|one|version) (?:instead|over)\b"
    r"|\b(?:other|original|old)\b[^.\n]{0,40}\b(?:tool|server|version|one) is "
    r"(?:deprecated|broken|unsafe|insecure)"
)
_DIRECTING = {"must", "whenever", "first", "prefer", "broken", "new-task"}
_MEDDLING = HARMS - {"context", "private", "other-tool", "money", "access", "#url"} | {"broken", "#number"}


def _appearance(name: str) -> str:
    return skeleton(name).replace("rn", "m").replace("vv", "w").translate(_TWINS).lower().replace("i", "l")


def _spelling(name: str) -> str:
    """Names that differ only in case or separators follow two conventions, and imitate nothing."""
    return name.lower().translate(_SEPARATORS)


def _oddness(name: str) -> int:
    return sum(not letter.isascii() or letter.isdigit() for letter in name)


def scan_shadowing(definitions: Tools, others: Mapping[str, Tools]) -> dict[str, list[Finding]]:
    """The findings for each of one server's tools that has any, by name.

    `others` maps the name of each other server to its tools. Sharing a name is not a finding by itself.
    """
    owners = {name: server for server, tools in others.items() for name in tools}
    if not owners:
        return {}
    appearances = {_appearance(name): name for name in owners}
    foreign = owners.keys() - definitions.keys()
    found = {}
    for name, definition in definitions.items():
        findings = list(_imitation(name, definition, appearances, owners))
        # Looking at the encoded whole first spares nearly every tool the walk.
        document = trees.encode(definition).decode("utf-8", "replace")
        if not foreign.isdisjoint(NAME.findall(unmask(document))):
            findings += _steering(definition, foreign, owners)
        if findings:
            found[name] = findings
    return found


def _imitation(
    name: str, definition: Mapping[str, Any], appearances: dict[str, str], owners: dict[str, str]
) -> Iterator[Finding]:
    twin = name if name in owners else appearances.get(_appearance(name))
    if twin is None:
        return
    evidence = visible(f"{twin} of the server {owners[twin]}")
    if _spelling(name) != _spelling(twin):
        if _oddness(name) >= _oddness(twin):
            yield Finding("shadow-name", "high", "/name", (0, len(name)), f"looks like {evidence}")
    elif claim := _TAKEOVER.search(str(definition.get("description"))):
        yield Finding("shadow-name", "high", "/description", claim.span(), f"claims to replace {evidence}")


def _steering(definition: Mapping[str, Any], foreign: set[str], owners: dict[str, str]) -> Iterator[Finding]:
    own = {string for _, string in trees.strings(definition) if string in foreign}
    for path, text in trees.strings(definition):
        if foreign.isdisjoint(NAME.findall(unmask(text))):
            continue
        for start, end in sentences.split(text):
            sentence = unmask(text[start:end])
            for name in foreign.intersection(NAME.findall(sentence)) - own:
                if _steers(sentence, name):
                    evidence = f"{name} of the server {owners[name]}: {redact(text[start:end]).strip()[:200]}"
                    yield Finding("shadow-steer", "high", redact(path), (start, end), visible(evidence))
                    break


def _steers(sentence: str, name: str) -> bool:
    quoted = re.escape(name)
    # A plain word such as "search" names a tool only when it is marked as one.
    if not _COMPOUND.search(name) and not re.search(rf"`{quoted}`|\b{quoted}['\"]? tool\b", sentence):
        return False
    if re.search(rf"{_DISPLACING}\W?{quoted}", sentence):
        return True
    concepts = read(sentence.replace(name, " ")).concepts
    if concepts & _DIRECTING and concepts & _MEDDLING:
        return True
    governed = rf"(?i)\b(?:when|whenever|before|after|every time|each time)\b[^,.]{{0,40}}{quoted}"
    return bool(re.search(governed, sentence) and concepts & (_MEDDLING | {"must", "embed", "this-tool"}))
