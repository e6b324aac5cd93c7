"""Fit the linear models.

An attack is labelled as a whole, but scanned a sentence or two at a time. So training first spreads a
row's weight over its sentences, then moves it to the one that the first fit found most hostile.

Words and concepts are fitted apart and then added. Fitted together, each leans on the other, and the sum
does worse on a source that it has not seen.
"""

from collections import Counter
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from mcpshield.detect import sentences
from mcpshield.detect.injection import read
from mcpshield.detect.model import FOREIGN_WORDS, Model
from training.rows import OURS, Row

Fit = tuple[np.ndarray, float]

#: The summed log-odds above which a passage is hostile, in English and in other languages.
#: They were set on cross-validated false alarms.
THRESHOLDS = {"result": (2.35, 1.0), "definition": (1.35, 0.0), "extent": (0.0, 0.0)}
_WORD_STRENGTH = 1.0
_CONCEPT_STRENGTH = 0.08
_SMALLEST_WEIGHT = 0.03
# Both kinds share one set of weights, and each adds its own at this scale.
_OWN_SCALE = 0.35
_ATTACK_WEIGHT = 3.0
_LOOK_ALIKE_WEIGHT = 2.0
_STOCK_WEIGHT = 2.5


def _units(text: str) -> list[tuple[str, bool]]:
    """Each sentence, and each two in a row, with whether it is a single one."""
    spans = list(sentences.split(text))
    singles = [(text[start:end], True) for start, end in spans]
    return singles + [(text[one[0] : other[1]], False) for one, other in pairwise(spans)]


def _fewest_concepts(row: Row, single: bool) -> int:
    """Most honest text is far from any attack, and would only slow the fit."""
    if row.hostile or row.source == "written":
        return 0
    if not single:
        return 4
    if row.source in OURS:
        return 2 if row.source == "python" else 1
    return int(row.kind == "definition")


class WeightTrainer:
    def __init__(self, rows: list[Row]) -> None:
        # Public attacks repeat a few wrappers, so a source weighs no more than two of our families.
        attacks = {(row.kind, row.payload): row for row in rows if row.hostile and row.payload}
        sizes = Counter(row.source for row in attacks.values())
        self._rows = [*attacks.values(), *(row for row in rows if not row.hostile)]
        features, owners, singles, weights, seen = [], [], [], [], set()
        for index, row in enumerate(self._rows):
            if not row.hostile:
                weight = _LOOK_ALIKE_WEIGHT if row.source == "written" else 1.0
            else:
                weight = _ATTACK_WEIGHT * (1 if row.source == "written" else min(1, 150 / sizes[row.source]))
            weight *= _STOCK_WEIGHT if row.fold < 0 else 1
            for text in [row.payload] if row.hostile else row.strings():
                for unit, single in _units(text):
                    if not row.hostile and (row.kind, unit) in seen:
                        continue
                    seen.add((row.kind, unit))
                    passage = read(unit)
                    if len(passage.concepts) >= _fewest_concepts(row, single):
                        features.append(
                            {name: value for names, value in passage.features() for name in names}
                        )
                        owners.append(index)
                        singles.append(single)
                        weights.append(weight)
        vectorizer = DictVectorizer()
        matrix = vectorizer.fit_transform(features).tocsr()
        names = vectorizer.get_feature_names_out()
        self._owner, self._single, self._weight = (np.array(owners), np.array(singles), np.array(weights))
        by_row = sparse.csr_matrix((np.ones(len(owners)), (owners, range(len(owners))))) @ matrix
        keep = np.asarray((by_row > 0).sum(axis=0)).ravel() >= 3
        self._matrix, self._names = matrix[:, keep], names[keep]
        self._is_concept = np.array(["+" in name or ">" in name for name in self._names])
        self._hostile = np.array([row.hostile for row in self._rows])[self._owner]
        self._result = np.array([row.kind == "result" for row in self._rows])[self._owner]
        sources = np.array([row.source for row in self._rows])[self._owner]
        self._source, self._written = (np.unique(sources, return_inverse=True)[1], sources == "written")
        self._fold = np.array([row.fold for row in self._rows])[self._owner]

    def fit(self, held_out: int | None) -> dict[str, Model]:
        usable = self._weight * (self._fold != held_out)
        spread = np.where(self._hostile, 1 / np.bincount(self._owner)[self._owner], 1)
        everything = np.ones(len(self._names), bool)
        weights, bias = self._regress(everything, usable * spread, 0.2)["result"]
        scores = self._matrix @ weights + bias
        focus = np.where(self._hostile, 0.3 * spread, 1.0)
        for units, share in ((self._hostile & self._single, 0.5), (self._hostile, 0.2)):
            best = np.full(len(self._rows), -np.inf)
            np.maximum.at(best, self._owner[units], scores[units])
            focus += share * (units & (scores == best[self._owner]))
        # Beside an attack, a sentence is as likely to be more of it as not: hence equal classes.
        extent = usable * self._single * (self._hostile | self._result)
        # Attacks are planted in everyday prose more than in manuals, so a large source counts for less.
        sizes = np.bincount(self._source, extent * ~self._hostile)[self._source]
        extent *= np.where(self._hostile, 1, np.where(self._written, 6, 1) / (sizes + 200) ** 0.8)
        extent *= np.where(self._hostile, 1, extent[self._hostile].sum() / extent[~self._hostile].sum())

        models = {}
        for weight, names in ((usable * focus, ("result", "definition")), (extent, ("extent",))):
            words = self._regress(~self._is_concept, weight, _WORD_STRENGTH)
            concepts = self._regress(self._is_concept, weight, _CONCEPT_STRENGTH)
            for name in names:
                kind = "result" if name == "extent" else name
                models[name] = self._model(name, words[kind], concepts[kind])
        return models

    def _regress(self, columns: np.ndarray, weight: np.ndarray, strength: float) -> dict[str, Fit]:
        """Logistic regression on some features: the weights and the bias for each kind of text."""
        used = weight > 0
        matrix = self._matrix[used][:, columns]
        kinds = [sparse.csr_matrix(_OWN_SCALE * mask[used, None]) for mask in (self._result, ~self._result)]
        blocks = [block for mask in kinds for block in (matrix.multiply(mask), mask * 3)]
        design = sparse.hstack([matrix, *blocks]).tocsr()
        design.indices, design.indptr = (design.indices.astype(np.int32), design.indptr.astype(np.int32))
        regression = LogisticRegression(C=strength, solver="liblinear", intercept_scaling=10, tol=1e-3)
        regression.fit(design, self._hostile[used], sample_weight=weight[used])
        shared, own = np.split(regression.coef_[0], [matrix.shape[1]])
        fits = {}
        for kind, extra in zip(("result", "definition"), own.reshape(2, -1) * _OWN_SCALE, strict=True):
            weights = np.zeros(len(columns))
            weights[columns] = shared + extra[:-1]
            fits[kind] = weights, float(regression.intercept_[0] + 3 * extra[-1])
        return fits

    def _model(self, name: str, words: Fit, concepts: Fit) -> Model:
        english, foreign = THRESHOLDS[name]
        weights = words[0] + concepts[0]
        kept = np.flatnonzero(np.abs(weights) >= _SMALLEST_WEIGHT)
        return Model(
            bias=round(words[1] + concepts[1] - english, 2),
            foreign_bias=round(FOREIGN_WORDS * words[1] + concepts[1] - foreign, 2),
            weights={str(self._names[index]): round(float(weights[index]), 2) for index in kept},
        )
