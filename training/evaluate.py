"""Score each row with gates and weights that never saw its source, server or family.

python -m training.evaluate --corpus DIR [--ordinary DIR ...] [--sealed DIR]
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from threadpoolctl import threadpool_limits

from mcpshield.detect import cues, model
from training import ordinary, rows, scoring
from training.gates import GateTrainer
from training.weights import WeightTrainer


@contextmanager
def installed(gates: cues.Gates, models: dict[str, model.Model]) -> Iterator[None]:
    """Make the scanner use these in place of what it ships with."""
    fitted = cues.Cues(gates)
    with mock.patch.multiple(cues, load=lambda: fitted), mock.patch.object(model, "load", models.get):
        yield


def cross_validate(public: list[rows.Row], manuals: list[rows.Row]) -> Iterator[scoring.Outcome]:
    labelled = [*rows.for_training(public), *ordinary.standard_library(), *manuals]
    gates, weights = GateTrainer(labelled), WeightTrainer(labelled)
    tests = public + manuals + rows.planted(rows.written(), public)
    for fold in range(rows.FOLDS):
        with installed(gates.fit(fold), weights.fit(fold)):
            yield from [scoring.run(row) for row in tests if row.fold == fold]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="the directory of the public corpus")
    parser.add_argument("--ordinary", type=Path, nargs="*", default=[], help="folders of installed software")
    parser.add_argument("--sealed", type=Path, help="score the shipped weights on these rows instead")
    arguments = parser.parse_args()
    public = rows.corpus(arguments.corpus)
    if arguments.sealed:
        print(scoring.table(map(scoring.run, rows.planted(rows.written(arguments.sealed), public))))
    else:
        with threadpool_limits(1):
            print(scoring.table(cross_validate(public, ordinary.installed(arguments.ordinary))))


if __name__ == "__main__":
    main()
