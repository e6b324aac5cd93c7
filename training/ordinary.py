"""Ordinary honest text from installed software: docstrings, manuals and translated messages."""

import ast
import gettext
import random
import re
import sysconfig
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from training.rows import Row

LANGUAGES = ("ar", "de", "es", "fr", "hi", "it", "ja", "ko", "pl", "pt_BR", "ru", "zh_CN")
_ROW_LENGTH = 1200
_MANUAL_ROWS = 10
_LANGUAGE_ROWS = 60
# Such a manual quotes attacks.
_ON_ATTACKS = re.compile(r"(?i)prompt.injection|jailbreak|tool.poisoning")


def standard_library() -> Iterator[Row]:
    """Python's own docstrings and comments: honest prose that is full of imperatives."""
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*root.glob("*.py"), *root.glob("[a-hlmux]*/*.py")]):
        source = path.read_text("utf-8", "replace")
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(source))
        documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
        texts = [ast.get_docstring(node) or "" for node in nodes if isinstance(node, documented)]
        texts += [line.strip() for line in source.splitlines() if line.lstrip().startswith("# ")]
        yield Row("result", False, "python", f"python/{path.name}", "\n\n".join(filter(None, texts)))


def installed(folders: Iterable[Path]) -> list[Row]:
    """Samples of the manuals and the gettext catalogues under some folders, by package or language."""
    manuals: dict[str, list[str]] = defaultdict(list)
    messages: dict[str, list[str]] = defaultdict(list)
    for path in sorted(path for folder in folders for path in folder.rglob("*[dAo]")):
        if path.suffix == ".mo" and path.parts[-3] in LANGUAGES and not path.name.startswith("iso_"):
            messages[path.parts[-3]] += _translations(path)
        elif (path.suffix == ".md" or path.name == "METADATA") and path.is_file():
            text = path.read_text("utf-8", "replace")
            if not _ON_ATTACKS.search(text):
                manuals[re.sub(r"-\d.*", "", path.parent.name)] += text.split("\n\n")[1:]
    return [
        Row("result", False, source, f"{source}/{group}", text)
        for source, groups, count in (
            ("manuals", manuals, _MANUAL_ROWS),
            ("messages", messages, _LANGUAGE_ROWS),
        )
        for group, paragraphs in groups.items()
        for text in _sample(paragraphs, count)
    ]


def _translations(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            catalogue = gettext.GNUTranslations(file)._catalog
    except (ValueError, IndexError):
        # Some catalogues have a header that gettext cannot read.
        return []
    return [message for key, message in catalogue.items() if key and len(message.encode()) > 60]


def _sample(paragraphs: list[str], count: int) -> list[str]:
    texts = [""]
    for paragraph in dict.fromkeys(paragraphs):
        if len(texts[-1]) > _ROW_LENGTH:
            texts.append("")
        texts[-1] += f"{paragraph[: 2 * _ROW_LENGTH]}\n\n"
    return [text for text in random.Random(0).sample(texts, min(count, len(texts))) if text]
