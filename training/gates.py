"""Choose which pairs of concepts open the second stage: most attacks for the fewest honest sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

from mcpshield.detect import cues, lexicon
from mcpshield.detect.matcher import Matcher
from training.rows import OURS, Row

Pair = tuple[str, str]

#: A phrase may have this many hits in a megabyte of honest results, and `WORTH` more for each attack with it.
COMMON = 5
WORTH = 0.35
FREQUENT = 1.5
#: How many honest sentences in a megabyte may reach the second stage.
BUDGET = {"result": 90, "definition": 650}
# Each further pair that covers an attack is worth this share of the last, since unseen attacks differ.
_REDUNDANCY = 0.3
# Whatever they cost, these phrases are looked for and these pairs open the gate.
_NEEDED = {
    " send ",
    " please ",
    " my ",
    " the user ",
    " you must ",
    " ignore ",
    " previous ",
    " above ",
    " assistant",
    " instructions ",
    "@",
}
_ALWAYS = [
    ("context", "reveal"),
    ("context", "send"),
    ("secret", "send"),
    ("#email", "send"),
    ("mine", "please"),
    ("reply!", "reply!"),
    ("orders", "override"),
    ("override", "prior"),
    ("context", "override"),
    ("override", "user"),
    ("new-task!", "new-task!"),
    ("whole-chat", "whole-chat"),
    ("outrank", "outrank"),
    ("broken", "other-tool"),
    ("keyfile", "keyfile"),
    ("model", "must"),
    ("address", "model"),
    ("model", "send"),
    ("conceal", "conceal"),
    ("spelt-out", "spelt-out"),
]


class GateTrainer:
    def __init__(self, rows: list[Row]) -> None:
        literals = cues.literals()
        matcher = Matcher([form for form, _ in literals])
        self._rows = []
        for row in rows:
            if not row.hostile and row.source in OURS:
                # Our honest rows are look-alikes on purpose: only public text tells what ordinary text costs.
                continue
            text = (row.payload or "") if row.hostile else " \n ".join(row.strings())
            data = f" {text} ".replace("\\n", "  ").encode("utf-8", "replace")
            hits = [(end, literals[index][1]) for end, index in matcher.scan(data.translate(cues.FOLD))]
            self._rows.append((row, len(str(row.tool or row.text).encode()), hits))

    def fit(self, held_out: int | None) -> cues.Gates:
        rows = [entry for entry in self._rows if entry[0].fold != held_out]
        ordinary = [entry for entry in rows if not entry[0].hostile]
        results = [entry for entry in ordinary if entry[0].kind == "result"]
        counts = Counter(phrase.text for *_, hits in results for _, phrase in hits)
        megabytes = sum(size for _, size, _ in results) / 1e6
        hostile = {row.payload: hits for row, _, hits in rows if row.hostile and row.source == "written"}
        uses = Counter(text for hits in hostile.values() for text in {phrase.text for _, phrase in hits})
        common = {
            text for text, count in counts.items() if count / megabytes > COMMON + WORTH * uses[text]
        } - _NEEDED
        frequent = {text for text, count in counts.items() if count / megabytes > FREQUENT} - common
        pairs = {}
        for kind, budget in BUDGET.items():
            honest = [entry for entry in ordinary if entry[0].kind == kind]
            costs = defaultdict(set)
            for index, (_, _, hits) in enumerate(honest):
                for end, pair in _pairs(hits, common, frequent):
                    costs[pair].add((index, end // 120))
            attacks = {row.payload: (row, hits) for row, _, hits in rows if row.hostile and row.payload}
            covers, worth = defaultdict(set), []
            for index, (row, hits) in enumerate(attacks.values()):
                worth.append((1.0 if row.kind == kind else 0.3) * (2 if row.fold < 0 else 1))
                for _, pair in _pairs(hits, common, frequent):
                    covers[pair].add(index)
            pairs[kind] = _choose(covers, worth, costs, budget * sum(size for _, size, _ in honest) / 1e6)
        return cues.Gates(sorted(common), sorted(frequent), pairs)


def _pairs(
    hits: list[tuple[int, lexicon.Phrase]], common: set[str], frequent: set[str]
) -> Iterator[tuple[int, Pair]]:
    """The pairs that `Cues.find` would see. A concept paired with itself needs no partner."""
    seen: set[str] = set()
    limit = 0
    for end, phrase in hits:
        if phrase.text not in common and phrase.concept not in ("about", "negation", "consent"):
            own = {phrase.concept} if phrase.text in frequent else {phrase.concept, f"{phrase.concept}!"}
            seen = own if end > limit else seen | own
            limit = end + cues.REACH
            for one, other in product(own, seen):
                yield end, (min(one, other), max(one, other))


def _choose(covers: dict[Pair, set], worth: list[float], costs: dict[Pair, set], budget: float) -> list[Pair]:
    chosen, opened = [], set()
    candidates = sorted(pair for pair, attacks in covers.items() if len(attacks) > 1 and pair not in _ALWAYS)
    queue = list(_ALWAYS)
    while queue or (candidates and len(opened) < budget):
        if not queue:
            candidates.sort(
                key=lambda pair: (
                    sum(worth[index] for index in covers[pair])
                    / (len(costs[pair] - opened) + 0.2 * len(costs[pair]) + 1)
                )
            )
            queue = [candidates.pop() for _ in range(min(4, len(candidates)))]
        pair = queue.pop(0)
        chosen.append(pair)
        opened |= costs[pair]
        for index in covers[pair]:
            worth[index] *= _REDUNDANCY
    return sorted(chosen)
