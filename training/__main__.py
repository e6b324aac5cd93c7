"""Retrain the shipped weights and gates: python -m training --corpus DIR [--ordinary DIR ...]"""

import argparse
from pathlib import Path

import msgspec
from threadpoolctl import threadpool_limits

from mcpshield.detect import lexicon
from training import ordinary, rows
from training.gates import GateTrainer
from training.weights import WeightTrainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="the directory of the public corpus")
    parser.add_argument("--ordinary", type=Path, nargs="*", default=[], help="folders of installed software")
    arguments = parser.parse_args()
    labelled = rows.for_training(rows.corpus(arguments.corpus))
    labelled += [*ordinary.standard_library(), *ordinary.installed(arguments.ordinary)]
    with threadpool_limits(1):
        fitted = {"gates": GateTrainer(labelled).fit(None), **WeightTrainer(labelled).fit(None)}
    for name, value in fitted.items():
        path = lexicon.DATA / f"{name}.json"
        path.write_bytes(msgspec.json.encode(value, order="sorted") + b"\n")
        print(f"wrote {path.name}, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
