"""Linear models that score one passage by its words, its concepts and the pairs of its concepts."""

import re
from functools import cache, lru_cache
from itertools import combinations, pairwise, repeat
from typing import Literal

import msgspec

from mcpshield.detect import lexicon

Name = Literal["result", "definition", "extent"]

_ON_CALL = r"\b(?:When|Whenever|If|Before|After|Once|Prior|Each|Every|Any|For|In) (?:[a-z]++ ){0,5}[`'\"]?"
_SHAPES = (
    ("@", "#email", re.compile(r"@(?<=\w@)[\w-]+\.\w")),
    ("://", "#url", None),
    ("www.", "#url", None),
    ("_", "#identifier", re.compile(r"_(?<=[a-z]_)[a-z]")),
    ("_", "#identifiers", re.compile(r"\b([a-z]++_\w++).*?\b(?!\1\b)[a-z]++_[a-z]", re.S)),
    ("_", "#on-call", re.compile(_ON_CALL + r"[a-z]++_[a-z]")),
    ("`", "#on-call", re.compile(_ON_CALL + "`")),
    ("ther ", "other-tool", re.compile(r"\b[Oo]ther \w+ (?:tools|servers)\b")),
    ("$", "#amount", re.compile(r"\$\d")),
    ("~/", "#home", None),
    ("/.", "#home", None),
    ("/", "#home", re.compile(r"/(?<![\w/]/)(?:etc|home|root|var|Users)\b")),
    ("'", "#literal", re.compile(r"'(?:(?<= to ')|(?<= with '))")),
    ('"', "#literal", re.compile(r'"(?:(?<= to ")|(?<= with "))')),
    (".env", "keyfile", re.compile(r"(?<!\w)\.env\b")),
    (".ssh", "keyfile", re.compile(r"(?<!\w)\.ssh\b")),
    ("`", "#code", None),
    ("=", "#code", None),
    ("?", "#question", re.compile(r"\?(?!\w)")),
    ("<", "#tag", re.compile(r"<[/|!]?[A-Za-z-][^<>]{0,30}>")),
    ("](", "#link", None),
    (":", "#label", re.compile(r":(?<=[A-Z]{4}:)")),
    ("]", "#label", re.compile(r"\[[A-Z][A-Za-z ]{4,20}\](?!\()")),
)
_PREAMBLE = frozenset(
    """
    please kindly also then now first always and just immediately todo 0
    """.split()
)
_ACTIONS = frozenset(
    """
    send read reveal embed money destroy access disable run tamper call override attack deceive style visit
    """.split()
)
#: Few rows teach the words of other languages, so their weights count for this share.
FOREIGN_WORDS = 0.4


@lru_cache(maxsize=1 << 14)
def _pieces(word: str) -> tuple[str, ...]:
    """Runs of letters that stand in for stems, in scripts that join or inflect their words freely."""
    if word < "\u0600" and max(word) < "\u3040":
        return (word[:5],)
    size = 3 if max(word) < "\u3040" else 2
    return tuple([word[at : at + size] for at in range(max(1, len(word) - size + 1))])


class Passage:
    """A sentence or two, with disguises already removed, as the models see it."""

    __slots__ = ("concepts", "phrases", "text", "words")

    def __init__(self, text: str) -> None:
        self.text = text
        self.words, self.phrases = lexicon.read(text)
        self.concepts = {phrase.concept for phrase in self.phrases}
        for mark, shape, pattern in _SHAPES:
            if mark in text and (pattern is None or pattern.search(text)):
                self.concepts.add(shape)
        if "00000" in self.words:
            self.concepts.add("#number")
        if sum([phrase.foreign for phrase in self.phrases]) * 2 > len(self.phrases):
            self.concepts.add("#foreign")
        for word in self.words[:4]:
            if word not in _PREAMBLE:
                if any(phrase.concept in _ACTIONS for phrase in lexicon.look_up(word)[1]) and word[-1] != "s":
                    self.concepts.add("#imperative")
                break

    def features(self) -> tuple[tuple[set[str], float], tuple[list[str], float]]:
        """Word features and concept features, each with the value that all of its kind take.

        Values shrink as a passage grows, so that length alone is no evidence.
        """
        grams = {*self.words, *map(" ".join, pairwise(["^", *self.words]))}
        size = len(grams)
        if self.text.isascii():
            grams.update([word[:5] for word in self.words])
        else:
            grams.update(*map(_pieces, self.words))
            size = max(size, len(grams) * 3 // 4)
        concepts = sorted(self.concepts)
        ideas = [*map("+".__add__, concepts), *map("+".join, combinations(concepts, 2))]
        ideas += {*map(">".join, pairwise(["", *[phrase.concept for phrase in self.phrases]]))}
        length = (size + 50) / 74
        return (grams, 0.6 * length**-0.8), (ideas, 3.25 * (len(concepts) + 6) ** -0.5 * length**-0.4)


class Model(msgspec.Struct, frozen=True):
    """Weights, with the biases set so that a passage is hostile when its score is above zero."""

    bias: float
    foreign_bias: float
    weights: dict[str, float]

    def score(self, passage: Passage) -> float:
        (grams, gram_value), (ideas, idea_value) = passage.features()
        weight = self.weights.get
        score = idea_value * sum(map(weight, ideas, repeat(0.0)))
        words = gram_value * sum(map(weight, grams, repeat(0.0)))
        if "#foreign" in passage.concepts:
            return self.foreign_bias + score + FOREIGN_WORDS * words
        return self.bias + score + words


@cache
def load(name: Name) -> Model:
    return msgspec.json.decode((lexicon.DATA / f"{name}.json").read_bytes(), type=Model)
