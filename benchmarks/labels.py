"""Precision and recall of label inference, on a model-labelled sample of real tools.

labels.txt holds each sampled tool's key and labels. The sample is held out: do not tune on it.
"""

import argparse
import hashlib
import json
import random
from pathlib import Path

from mcpshield.detect.labels import infer

LABELS = ("private", "outbound", "destructive", "writes", "runs-code")


def sample(corpus: Path) -> dict[str, dict]:
    tools = {}
    with (corpus / "tools-benign.jsonl").open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            key = hashlib.sha256(f"{row['server']}\n{row['tool']['name']}".encode()).hexdigest()[:12]
            tools.setdefault(key, row["tool"])
    return {key: tools[key] for key in random.Random(0).sample(sorted(tools), min(300, len(tools)))}


def share(part: set[str], whole: set[str]) -> str:
    return f"{len(part) / len(whole):.0%} ({len(part)}/{len(whole)})" if whole else "none"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.labels", description=__doc__)
    parser.add_argument("--corpus", type=Path, metavar="DIR", required=True, help="holds tools-benign.jsonl")
    tools = sample(parser.parse_args().corpus)
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    expected = {key: labels for key, *labels in map(str.split, lines)}
    if tools.keys() != expected.keys():
        parser.error("this is not the corpus that was labelled")
    inferred = {key: infer(tool) for key, tool in tools.items()}
    print("| Label | Precision | Recall |\n|---|---|---|")
    for label in LABELS:
        given = {key for key in tools if label in inferred[key]}
        true = {key for key in tools if label in expected[key]}
        print(f"| `{label}` | {share(given & true, given)} | {share(given & true, true)} |")


if __name__ == "__main__":
    main()
