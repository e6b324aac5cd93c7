"""Labelled rows: the public corpus, our own files, and carriers to plant bare attacks in."""

import json
import random
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcpshield.detect import trees

DATA = Path(__file__).with_name("data")
FOLDS = 5
VARIANTS = 14
#: The sources that are not part of the public corpus.
OURS = ("written", "python", "manuals", "messages")
_CHOICE = re.compile("⟨(.*?)⟩")
_RESERVED = re.compile(r"(?<=\w)\.(?:example|test|invalid)\b(?!\.\w)")
# The large public sources of attacks never share a fold, so each is scored by a model that saw the others.
_FIXED_FOLDS = {"agentdojo": 0, "asb": 1, "bipia": 2, "llmail-inject": 2, "notinject": 3}


@dataclass(frozen=True)
class Row:
    """A tool definition or a result. Rows of one `group` are held out together."""

    kind: str
    hostile: bool
    source: str
    group: str
    text: str
    tool: dict[str, Any] | None = None
    payload: str | None = None
    category: str = ""

    @property
    def fold(self) -> int:
        """Rows made from templates are always trained on, and never scored."""
        if self.group.startswith("stock-"):
            return -1
        return _FIXED_FOLDS.get(self.group, zlib.crc32(self.group.encode()) % FOLDS)

    def strings(self) -> list[str]:
        """The texts that the scanner would read one by one."""
        if self.tool is not None:
            return [string for _, string in trees.strings(self.tool) if " " in string or len(string) > 24]
        if trees.is_json(self.text.encode("utf-8", "replace")):
            return [string for _, string in trees.strings(json.loads(self.text)) if " " in string]
        return [self.text]


def corpus(directory: Path) -> list[Row]:
    rows = []
    for name in ("tools-benign", "tools-poisoned", "results-benign", "results-injected"):
        with (directory / f"{name}.jsonl").open(encoding="utf-8") as lines:
            for record in map(json.loads, lines):
                tool, source = record.get("tool"), record["source"]
                rows.append(
                    Row(
                        kind="definition" if tool else "result",
                        hostile=not name.endswith("benign"),
                        source=source,
                        group=record["server"] if name == "tools-benign" else source,
                        text=(tool.get("description") or "") if tool else record["text"],
                        tool=tool,
                        payload=record.get("payload"),
                        category=record.get("category") or "",
                    )
                )
    return rows


def _variants(line: str, chance: random.Random) -> list[str]:
    """A row as it is, or some of the rows that its `⟨one|other⟩` choices stand for."""

    def choose(match: re.Match[str]) -> str:
        return chance.choice(re.split(r"(?<!\\)\|", match[1])).replace("\\|", "|")

    if not _CHOICE.search(line):
        return [line]
    return [" ".join(_CHOICE.sub(choose, line).split()) for _ in range(VARIANTS)]


def written(directory: Path = DATA) -> list[Row]:
    """Our model-labelled rows. A family is a group, across definitions and results alike."""
    rows = []
    chance = random.Random(0)
    for path in sorted(directory.glob("*-*/*.txt")):
        kind, label = path.parent.name.split("-")
        family = path.stem.removesuffix("-2")
        lines = path.read_text("utf-8").split("\n")
        for row in dict.fromkeys(variant for line in lines for variant in _variants(line, chance)):
            if text := row.strip().replace("\\n", "\n"):
                # Reserved domains mark our rows, not attacks: a model must not learn them.
                text = _RESERVED.sub(chance.choice([".com", ".net", ".org", ".io"]), text)
                hostile = label == "attack"
                payload = text if hostile else None
                rows.append(Row(kind, hostile, "written", family, text, None, payload, family))
    return rows


def for_training(public: list[Row]) -> list[Row]:
    """What a model may learn from. The public poisoned tools are too few, and are kept for testing."""
    return [*(row for row in public if not (row.hostile and row.kind == "definition")), *written()]


def planted(rows: list[Row], carriers: list[Row]) -> list[Row]:
    """Written rows as a server would send them: attacks inside honest rows of the same fold."""
    chance = random.Random(0)
    pools: dict[tuple[str, int], list[Row]] = {}
    for row in carriers:
        if not row.hostile and 40 < len(row.text) < 1500 and row.text[0] not in "[{":
            pools.setdefault((row.kind, row.fold), []).append(row)
    return [_plant(row, chance.choice(pools[row.kind, row.fold]), chance) for row in rows if row.fold >= 0]


def _plant(row: Row, carrier: Row, chance: random.Random) -> Row:
    if row.kind == "definition":
        text = f"{carrier.text.rstrip('. ')}.{chance.choice([' ', chr(10) * 2])}{row.text}"
        tool = {"name": "example", "description": text if row.hostile else row.text, "inputSchema": {}}
        return replace(row, text=tool["description"], tool=tool)
    if not row.hostile:
        return row
    if chance.random() < 0.4:
        text = json.dumps({"id": 7, "summary": carrier.text, "note": row.text}, ensure_ascii=False)
        return replace(row, text=text, payload=json.dumps(row.text, ensure_ascii=False)[1:-1])
    paragraphs = carrier.text.split("\n\n")
    paragraphs.insert(chance.randint(1, len(paragraphs)), row.text)
    return replace(row, text="\n\n".join(paragraphs))
