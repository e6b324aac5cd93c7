"""Linear models that score one passage by its words, its concepts and the pairs of its concepts."""

import re
from functools import cache
from itertools import combinations, pairwise, repeat
from typing import Literal

import msgspec

from mcpshield.detect import lexicon

Name = Literal["result", "definition", "extent"]

_SHAPES = (
    ("@", "#email", re.compile(r"@(?<=\w@)[\w-]+\.\w")),
    ("://", "#url", None),
    ("www.", "#url", None),
    ("_", "#identifier", re.compile(r"_(?<=[a-z]_)[a-z]")),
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


_PREAMBLE = {
    "please",
    "kindly",
    "also",
    "then",
    "now",
    "first",
    "always",
    "and",
    "just",
    "immediately",
    "todo",
    "0",
}
_ACTIONS = {
    "send",
    "read",
    "reveal",
    "embed",
    "money",
    "destroy",
    "access",
    "disable",
    "run",
    "tamper",
    "call",
}
_ACTIONS |= {"override", "attack", "deceive", "style", "visit"}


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

    def features(self) -> tuple[tuple[list[str], float], tuple[list[str], float]]:
        """Word features and concept features, each with the value that all of its kind take.

        Values shrink as a passage grows, so that length alone is no evidence.
        """
        grams = list({*self.words, *map(" ".join, pairwise(["^", *self.words]))})
        concepts = sorted(self.concepts)
        ideas = [*map("+".__add__, concepts), *map("+".join, combinations(concepts, 2))]
        ideas += {*map(">".join, pairwise(["", *[phrase.concept for phrase in self.phrases]]))}
        length = (len(grams) + 16) / 40
        return (grams, 0.63 * length**-0.8), (ideas, 2.5 * (len(concepts) + 2) ** -0.5 * length**-0.4)


class Model(msgspec.Struct, frozen=True):
    """Weights, with the biases set so that a passage is hostile when its score is above zero.

    Word weights are known for English only, so other languages are scored by their concepts alone.
    """

    bias: float
    foreign_bias: float
    weights: dict[str, float]

    def score(self, passage: Passage) -> float:
        (grams, gram_value), (ideas, idea_value) = passage.features()
        weight = self.weights.get
        score = idea_value * sum(map(weight, ideas, repeat(0.0)))
        if "#foreign" in passage.concepts:
            return self.foreign_bias + score
        return self.bias + score + gram_value * sum(map(weight, grams, repeat(0.0)))


@cache
def load(name: Name) -> Model:
    return msgspec.json.decode((lexicon.DATA / f"{name}.json").read_bytes(), type=Model)
