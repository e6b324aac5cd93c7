"""Fit the linear models.

An attack is labelled as a whole, but scanned a sentence or two at a time. So training first spreads a
row's weight over its sentences, then moves it to the one that the first fit found most hostile.
"""

from collections import Counter
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from mcpshield.detect import sentences
from mcpshield.detect.injection import read
from mcpshield.detect.model import Model
from training.rows import Row

#: The log-odds above which a passage is hostile, set on cross-validated false alarms.
THRESHOLDS = {"result": 2.0, "definition": 2.0, "extent": 0.0}
_STRENGTH = 0.5
_SMALLEST_WEIGHT = 0.02
# Both kinds share one set of weights, and each adds its own at this scale.
_OWN_SCALE = 0.7
_ATTACK_WEIGHT = 3.0
_LOOK_ALIKE_WEIGHT = 2.0


def _units(text: str) -> list[tuple[str, bool]]:
    """Each sentence, and each two in a row, with whether it is a single one."""
    spans = list(sentences.split(text))
    singles = [(text[start:end], True) for start, end in spans]
    return singles + [(text[one[0] : other[1]], False) for one, other in pairwise(spans)]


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
            for text in [row.payload] if row.hostile else row.strings():
                for unit, single in _units(text):
                    if not row.hostile and (row.kind, unit) in seen:
                        continue
                    seen.add((row.kind, unit))
                    passage = read(unit)
                    if (
                        row.hostile
                        or row.source == "written"
                        or len(passage.concepts) >= (1 if single else 4)
                    ):
                        features.append(
                            {name: value for names, value in passage.features() for name in names}
                        )
                        owners.append(index)
                        singles.append(single)
                        weights.append(weight)
        vectorizer = DictVectorizer()
        matrix = vectorizer.fit_transform(features).tocsr()
        names = vectorizer.get_feature_names_out()
        self._owner, self._single, self._weight = np.array(owners), np.array(singles), np.array(weights)
        by_row = sparse.csr_matrix((np.ones(len(owners)), (owners, range(len(owners))))) @ matrix
        keep = np.asarray((by_row > 0).sum(axis=0)).ravel() >= 3
        self._matrix, self._names = matrix[:, keep], names[keep]
        self._matrix.indices = self._matrix.indices.astype(np.int32)
        self._matrix.indptr = self._matrix.indptr.astype(np.int32)
        self._hostile = np.array([row.hostile for row in self._rows])[self._owner]
        self._result = np.array([row.kind == "result" for row in self._rows])[self._owner]
        self._fold = np.array([row.fold for row in self._rows])[self._owner]

    def fit(self, held_out: int | None) -> dict[str, Model]:
        own = [sparse.csr_matrix(_OWN_SCALE * mask[:, None]) for mask in (self._result, ~self._result)]
        blocks = [block for mask in own for block in (self._matrix.multiply(mask), mask * 3)]
        matrix = sparse.hstack([self._matrix, *blocks]).tocsr()
        usable = self._weight * (self._fold != held_out)
        spread = np.where(self._hostile, 1 / np.bincount(self._owner)[self._owner], 1)
        scores = _regress(matrix, self._hostile, usable * spread).decision_function(matrix)
        focus = np.where(self._hostile, 0.3 * spread, 1.0)
        for units, share in ((self._hostile & self._single, 0.5), (self._hostile, 0.2)):
            best = np.full(len(self._rows), -np.inf)
            np.maximum.at(best, self._owner[units], scores[units])
            focus += share * (units & (scores == best[self._owner]))
        fitted = _regress(matrix, self._hostile, usable * focus)

        width = len(self._names)
        shared, rest = fitted.coef_[0][:width], fitted.coef_[0][width:].reshape(2, width + 1) * _OWN_SCALE
        models = {
            name: self._model(name, shared + extra[:-1], fitted.intercept_[0] + 3 * extra[-1])
            for name, extra in zip(("result", "definition"), rest, strict=True)
        }
        # Beside an attack, a sentence is as likely to be more of it as not: hence equal classes.
        weight = usable * self._single * (self._hostile | self._result)
        weight = np.where(
            self._hostile, weight, weight * weight[self._hostile].sum() / weight[~self._hostile].sum()
        )
        extent = _regress(self._matrix, self._hostile, weight)
        return models | {"extent": self._model("extent", extent.coef_[0], extent.intercept_[0])}

    def _model(self, name: str, weights: np.ndarray, bias: float) -> Model:
        kept = np.abs(weights) >= _SMALLEST_WEIGHT
        table = {
            str(key): round(float(value), 2)
            for key, value in zip(self._names[kept], weights[kept], strict=True)
        }
        return Model(round(float(bias) - THRESHOLDS[name], 2), table)


def _regress(matrix: sparse.csr_matrix, labels: np.ndarray, weights: np.ndarray) -> LogisticRegression:
    used = weights > 0
    regression = LogisticRegression(
        C=_STRENGTH, solver="liblinear", intercept_scaling=10, tol=1e-3, random_state=0
    )
    return regression.fit(matrix[used], labels[used], sample_weight=weights[used])
