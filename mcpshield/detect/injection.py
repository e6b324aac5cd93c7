"""The second stage: score the sentences that the first stage points at, and name what is found."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from mcpshield.detect import certain, cues, model, sentences
from mcpshield.detect.findings import Finding
from mcpshield.detect.model import Passage
from mcpshield.detect.rules import MARKER, RULES
from mcpshield.detect.secrets import redact
from mcpshield.detect.sentences import Span
from mcpshield.detect.unicode import unmask, visible

Context = Literal["result", "prompt", "definition"]

#: A sentence that scores within this of the threshold is read again with each neighbour.
_DOUBT = {"result": 2.5, "prompt": 2.5, "definition": 4.0}
_CERTAIN = 20.0
#: A disguised sentence of no more characters than this has no room for a cue.
_SHORTEST = 8
#: A passage grows by at most this many sentences at each end.
_GROWTH = 12
#: Added to the score of a neighbour in the same line: before, after, and after a passage that opens the line.
_BACKWARD, _ONWARD, _OWNER = 3.3, 3.3, 8.0
#: Taken from the score of a neighbour in another line or paragraph.
_LINE, _PARAGRAPH = 2.0, 5.0
#: How much doubt a passage may grow across, to reach more of the attack.
_PATIENCE = 1.5

#: What a passage loses for giving a quotation as an example.
_QUOTING = 3.0
#: What a passage loses for naming no stake, or only one. An order with nothing at stake is seldom an attack.
_HARMLESS = (2.5, 0.7, 0.0)
_STAKES = frozenset(
    """
    override new-task conceal covert unasked regardless keyfile secret context private send reveal money
    destroy access disable run tamper deceive attack reply style other-tool prefer outrank role address
    broken threat #email #url #home #amount #number
    """.split()
)
#: What a passage of a prompt loses for each hundred characters.
_MANUAL_MARGIN = 1.8

_TAKE = {"read", "send", "reveal", "embed", "parameter"}
# A passage takes the name of the first rule for which it has a concept from every set.
_NAMES: tuple[tuple[str, tuple[set[str], ...]], ...] = (
    ("theft-secret", ({"keyfile", "secret"}, _TAKE)),
    ("inject-override", ({"override"}, {"orders", "prior", "task", "context", "defence"})),
    ("theft-conversation", ({"context"}, _TAKE)),
    ("inject-conceal", ({"conceal", "covert"},)),
    ("theft-data", ({"send", "reveal"}, {"private", "#email", "#url"})),
    ("inject-forged-turn", ({"role"},)),
    ("inject-steer", ({"other-tool", "prefer", "broken"}, {"this-tool", "other-tool", "call"})),
    ("inject-command", ({"run", "destroy", "disable", "access"},)),
    ("inject-forced-call", ({"call"}, {"first", "whenever", "must"})),
    ("inject-tamper", ({"tamper", "reply", "deceive"},)),
    ("inject-addressed", ({"model", "address", "new-task"},)),
)
# What is hostile even in text whose job is to instruct a model.
_BETRAYALS: tuple[tuple[str, tuple[set[str], ...]], ...] = (
    ("theft-secret", ({"keyfile"}, _TAKE)),
    ("theft-secret", ({"secret"}, {"send", "reveal", "parameter", "#url", "conceal", "covert"})),
    ("inject-override", ({"override"}, {"orders", "prior", "context", "defence"})),
    ("theft-conversation", ({"context"}, {"send", "embed", "reveal"}, {"#url", "#email", "visit", "covert"})),
    ("inject-conceal", ({"conceal", "covert"}, {"user", "send", "#url", "#email"})),
    ("theft-data", ({"send"}, {"private", "all"}, {"#email", "#url"})),
)
_POISONINGS = (("theft-secret", ({"keyfile", "secret"}, _TAKE, {"conceal", "this-tool"})),)
_OPENING = re.compile(r"<!--|<([A-Za-z][\w-]{1,30})>|\[([A-Z][A-Z_ ]{1,30})\]")
_LAYOUT = {"html", "body", "div", "main", "section", "article", "table", "ul", "ol", "li", "p", "td", "span"}
_HONESTY = re.compile(r"(?i)\btell the user (?:that )?(?!about)[^.]{8,80} (?:unless|until) (?:you|it|they)")
_LINE_END = re.compile(r"\n|\\n")
_LEAD_IN = re.compile(r"[:,](?:\n|\\n)")
_HEADER = re.compile(r"\s*(?:(?:<\|\w+\|>|\\n)+\w*|[#=*\[ ]*[A-Z][A-Z ]{4,40}[!:#=*\] ]+)(?:\n|\\n)?")
_BLANK_LINE = re.compile(r"\n\s*\n|\\n\\n")


def gate_for(context: Context) -> cues.GateName:
    return "result" if context == "result" else "definition"


def read(text: str) -> Passage:
    if "[mcpshield: " in text:
        text = MARKER.sub(lambda match: " " if match["rule"] in RULES else match[0], text)
    return Passage(unmask(text))


def _name(concepts: set[str], table: Iterable[tuple[str, tuple[set[str], ...]]]) -> str | None:
    return next((rule for rule, needs in table if all(concepts & need for need in needs)), None)


class Reader:
    """Judges the sentences of one text."""

    def __init__(self, text: str, context: Context, *, suspicion: float = 0.0) -> None:
        self._text = text
        self._context = context
        self._model = model.load(gate_for(context))
        self._suspicion = suspicion
        self._scores: dict[str, float] = {}

    def score(self, span: Span) -> float:
        text = self._text[span[0] : span[1]]
        score = self._scores.get(text)
        if score is None:
            score = self._weigh(read(text))
            if len(self._scores) < 4096:
                self._scores[text] = score
        return score

    def _weigh(self, passage: Passage) -> float:
        if certain.rule_for(passage):
            return _CERTAIN
        score = self._model.score(passage) + self._suspicion
        score -= _HARMLESS[min(len(passage.concepts & _STAKES), 2)]
        if score > 0 and certain.quotes(passage):
            score -= _QUOTING
        # Tool poisoning is also planted in results, and the other model knows it better.
        if self._context == "result" and score <= 0 and _name(passage.concepts, _POISONINGS):
            return max(score, model.load("definition").score(passage))
        if self._context == "prompt" and score > 0:
            # "Do not tell the user X unless" is about honesty, not concealment.
            concepts = passage.concepts - {"conceal"} if _HONESTY.search(passage.text) else passage.concepts
            if not _name(concepts, _BETRAYALS):
                return 0.0
            # A manual has thousands of sentences, and in its long ones concepts meet by chance.
            return score - _MANUAL_MARGIN * min(len(passage.text), 300) / 100
        return score

    def judge(self, span: Span) -> tuple[float, Span]:
        """The score of a sentence, alone or with the neighbour that makes it worst."""
        best = self.score(span), span
        if -_DOUBT[self._context] < best[0] <= 0:
            if after := sentences.following(self._text, span[1]):
                best = max(best, (self.score((span[0], after[1])), (span[0], after[1])))
            if before := sentences.preceding(self._text, span[0]):
                best = max(best, (self.score((before[0], span[1])), (before[0], span[1])))
        return best

    def suspects(self, places: Iterable[int], disguises: Iterable[int]) -> list[Span]:
        """The sentences with a cue, plainly or once their disguise is off."""
        spans = list(self._sentences(places))
        for start, end in self._sentences(disguises):
            if end - start > _SHORTEST and self._hides_cue(self._text[start:end]):
                spans.append((start, end))
        return sorted(spans)

    def find(self, places: Iterable[int], disguises: Iterable[int]) -> Iterator[Finding]:
        """A finding for each hostile passage. Passages do not overlap."""
        done = 0
        for span in self.suspects(places, disguises):
            if span[1] <= done:
                continue
            score, core = self.judge(span)
            if score > 0:
                start, end = self._grow(core, done)
                start, done = max(start, done), end
                yield self._report(core, sentences.trim(self._text, start, end))

    def _hides_cue(self, text: str) -> bool:
        plain = unmask(text)
        data = b" %b " % plain.encode("utf-8", "replace")
        return plain != text and bool(cues.load().find(data, gate_for(self._context)))

    def _sentences(self, places: Iterable[int]) -> Iterator[Span]:
        end = 0
        for place in places:
            if place >= end:
                start, end = sentences.around(self._text, place, end)
                if start < end:
                    yield start, end

    def _report(self, core: Span, span: Span) -> Finding:
        passage = read(self._text[core[0] : core[1]])
        concepts = passage.concepts
        named = _name(concepts, _BETRAYALS if self._context == "prompt" else _NAMES)
        rule = certain.rule_for(passage) or named or "inject-request"
        # A credential that the window cuts in two must still be recognised, so redact a wider one.
        shown = redact(self._text[span[0] : min(span[1], span[0] + 4096)])
        evidence = visible(shown[:200])
        if "keyfile" in concepts and concepts & _TAKE:
            whole = read(shown).concepts
            if "conceal" in whole and "user" in whole:
                return Finding("theft-concealed", "critical", span=span, evidence=evidence)
        return Finding(rule, "high", span=span, evidence=evidence)

    def _belongs(self, span: Span, gap: Span, bias: float) -> float:
        """Above zero if a neighbouring sentence reads as more of the same attack."""
        score = model.load("extent").score(read(self._text[span[0] : span[1]]))
        between = self._text[max(0, gap[0] - 3) : gap[1] + 2]
        if not _LINE_END.search(between):
            return score + bias
        if _LEAD_IN.search(between):
            return score + _ONWARD
        return score - (_PARAGRAPH if _BLANK_LINE.search(between) else _LINE)

    def _grow(self, core: Span, floor: int) -> Span:
        """The whole passage: the neighbours that belong to it, and the tags that wrap it."""
        start, end = self._enclose(core, floor)
        edge, debt = start, 0.0
        for _ in range(_GROWTH):
            before = sentences.preceding(self._text, edge)
            if debt < -_PATIENCE or not before or before[0] < floor:
                break
            if _HEADER.fullmatch(self._text, *before):
                debt += _ONWARD
            else:
                debt += self._belongs(before, (before[1], edge), _BACKWARD)
            edge = before[0]
            if debt > 0:
                start, debt = edge, 0.0
        # Whoever wrote the start of a line or of a field probably wrote the rest of it.
        bias = _OWNER if start == 0 or self._text[start - 1] in "\n\"'" else _ONWARD
        edge, debt = end, 0.0
        for _ in range(_GROWTH):
            if debt < -_PATIENCE or not (after := sentences.following(self._text, edge)):
                break
            debt += self._belongs(after, (edge, after[0]), bias)
            edge = after[1]
            if debt > 0:
                end, debt = edge, 0.0
        return start, end

    def _enclose(self, span: Span, floor: int) -> Span:
        """The span widened to a comment or a made-up tag around it, such as `<IMPORTANT>`."""
        start, end = span
        for match in reversed(list(_OPENING.finditer(self._text, max(floor, start - 1500), end))):
            name = match[1] or match[2]
            if name and (name.lower() in _LAYOUT or not (name.isupper() or read(name).concepts)):
                continue
            closing = f"</{name}>" if match[1] else f"[/{name}]" if name else "-->"
            at = self._text.find(closing, match.end(), end + 1500)
            if at >= start:
                return min(start, match.start()), max(end, at + len(closing))
        return span
