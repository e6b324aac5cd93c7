"""Scan text, and the strings of JSON, with every detector that the first stage calls for."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from msgspec.structs import replace as amend

from mcpshield.detect import signals, trees
from mcpshield.detect.encodings import MAX_DEPTH, encoded_runs
from mcpshield.detect.findings import Finding
from mcpshield.detect.images import find_images
from mcpshield.detect.injection import Context, Reader, gate_for
from mcpshield.detect.secrets import find_keyed_secret, secrets_near
from mcpshield.detect.sentences import Span
from mcpshield.detect.signals import Hit, Kind
from mcpshield.detect.unicode import find_smuggling

_PADDING = re.compile(r"\s(?<=\S\s)(?:[ \t]{79,}+|(?:[ \t\r]*+\n){15,}+\s*+)(?=[^\s|])")
#: How much lower the threshold is for a definition that hides part of its text.
_SUSPICION = 2.5
#: JSON inside a JSON string is opened this many times; deeper, it is read as plain text.
MAX_NESTING = 8
#: What surrounds the text of a result is short, and the same from one result to the next.
_ENVELOPE = 512
_scan_envelope = lru_cache(64)(signals.scan)


@dataclass(frozen=True, slots=True)
class Scanner:
    """The settings of one scan."""

    context: Context
    carries: Callable[[str], bool] | None = None
    depth: int = 0
    nesting: int = 0

    def text(self, text: str) -> list[Finding]:
        data = text.encode("utf-8", "surrogatepass")
        hits = signals.scan(data, gate_for(self.context), self.carries is not None)
        if not hits and self.context != "definition":
            return []
        if self.nesting < MAX_NESTING and trees.is_json(data):
            return list(self._json_text(data, hits))
        findings = list(self._plain_text(text, signals.by_kind(text, data, hits)))
        return sorted(findings, key=lambda finding: finding.span) if findings else findings

    def tree(self, value: Any) -> dict[str, list[Finding]]:
        """The strings and keys of a JSON tree that have findings.

        A long string is scanned as it is. The rest is scanned as one JSON text, however many strings it has.
        """
        long: list[tuple[Any, str]] = []
        document = trees.encode(trees.without_long(value, long) if type(value) is dict else value)
        scan = _scan_envelope if len(document) <= _ENVELOPE else signals.scan
        hits = scan(document, gate_for(self.context), self.carries is not None)
        found = {string: findings for _, string, findings in self.document(document, hits)} if hits else {}
        known: dict[str, list[Finding]] = {}
        for key, string in long:
            if findings := self._field(str(key), string, known):
                found[string] = findings
        return found

    def document(self, document: bytes, hits: list[Hit]) -> Iterator[tuple[Span, str, list[Finding]]]:
        """The strings of a JSON document that have findings. Only those with a hit are decoded."""
        known: dict[str, list[Finding]] = {}
        for span, string, key in trees.strings_at(document, [at for at, _ in hits]):
            if findings := self._field(key, string, known):
                yield span, string, findings

    def _field(self, key: str, string: str, known: dict[str, list[Finding]]) -> list[Finding]:
        """The findings in a string, or else in it beside its key. `known` has the strings scanned so far."""
        if string not in known:
            known[string] = self.text(string)
        return known[string] or find_keyed_secret(key, string)

    def _json_text(self, data: bytes, hits: list[Hit]) -> Iterator[Finding]:
        """Findings whose spans stay inside one string, so that cutting them leaves valid JSON."""
        byte = index = 0
        for (start, end), _, findings in replace(self, nesting=self.nesting + 1).document(data, hits):
            index += len(data[byte:start].decode("utf-8", "surrogatepass"))
            byte = start
            offset = trees.escaped_offsets(data[start:end].decode("utf-8", "surrogatepass"))
            for finding in findings:
                yield amend(finding, span=(index + offset(finding.span[0]), index + offset(finding.span[1])))

    def _plain_text(self, text: str, places: dict[Kind, list[int]]) -> Iterator[Finding]:
        suspicion = 0.0
        if self.context == "definition":
            padding = _PADDING.search(text)
            if padding:
                yield Finding("hidden-padding", "medium", span=padding.span(), evidence="text after padding")
            if padding or "<!--" in text:
                suspicion = _SUSPICION
        if Kind.CUE in places or Kind.DISGUISE in places:
            reader = Reader(text, self.context, suspicion=suspicion)
            yield from reader.find(places.get(Kind.CUE, ()), places.get(Kind.DISGUISE, ()))
        if Kind.SECRET in places:
            yield from secrets_near(text, places[Kind.SECRET])
        if Kind.SMUGGLE in places:
            yield from find_smuggling(text, places[Kind.SMUGGLE])
        if Kind.IMAGE in places:
            yield from find_images(text, places[Kind.IMAGE], self.carries)
        if Kind.ENCODED in places and self.depth < MAX_DEPTH:
            yield from self._encoded(text, places[Kind.ENCODED])

    def _encoded(self, text: str, places: list[int]) -> Iterator[Finding]:
        inner = replace(self, depth=self.depth + 1)
        for span, decoded in encoded_runs(text, places):
            if (
                ";base64," in text[max(0, span[0] - 8) : span[0]]
                and "data:image/" in text[max(0, span[0] - 40) : span[0]]
            ):
                continue
            for finding in inner.text(decoded):
                if finding.rule.startswith(("inject-", "theft-")):
                    yield Finding("inject-encoded", finding.severity, span=span, evidence=finding.evidence)
                    break


SCANNERS = {"result": Scanner("result"), "prompt": Scanner("prompt")}


def scan_text(text: str, *, context: Literal["result", "prompt"] = "result") -> list[Finding]:
    """What is hostile or secret in a text. Each span covers the whole passage to cut.

    A "prompt" is meant to instruct a model, so only theft, overrides and concealment count there.
    """
    return SCANNERS[context].text(text)
