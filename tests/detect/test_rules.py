import re
from pathlib import Path

import pytest

from mcpshield.detect.personal import find_personal
from mcpshield.detect.rules import RULES
from mcpshield.detect.text import scan_text
from tests.detect.support import rules

ROOT = Path(__file__).parents[2]
FOR_TEXT = [rule for rule in RULES if rule.startswith(("inject", "theft", "smuggle", "image", "personal"))]


@pytest.mark.parametrize("rule", sorted(set(FOR_TEXT) - {"theft-parameter"}))
def test_an_example_triggers_its_rule(rule):
    text = RULES[rule].example.encode().decode("unicode_escape")
    assert rules([*find_personal(text)] if rule.startswith("personal") else scan_text(text)) == [rule]


def test_the_docs_list_every_rule():
    page = (ROOT / "docs/rules.md").read_text("utf-8")
    assert [name for name, rule in RULES.items() if f"`{name}`" not in page or rule.summary not in page] == []


def test_there_are_enough_distinct_rows_to_train_on():
    for label in ("attack", "honest"):
        files = (ROOT / "training/data").glob(f"*-{label}/*.txt")
        rows = {re.sub(r"\W", "", row) for file in files for row in file.read_text("utf-8").split("\n")}
        assert len(rows) > 2000
