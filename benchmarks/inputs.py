"""What the benchmarks feed in: rows of a corpus if one is given, else text from Python's own library."""

import inspect
import json
import random
from functools import cache
from importlib import import_module
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from mcp_types.methods import validate_server_result

_MODULES = (
    "argparse",
    "logging",
    "tarfile",
    "mailbox",
    "smtplib",
    "calendar",
    "decimal",
    "ftplib",
    "pathlib",
)
_NON_LATIN = (
    "Поезд отправляется с третьего пути в половине девятого утра. 明日の会議は午後三時に始まります。"
    "图书馆周末开放到晚上八点。 تفتح المكتبة أبوابها في الساعة التاسعة صباحًا. बाज़ार सोमवार को बंद रहता है। "
)


def rows(corpus: Path, name: str, field: str) -> list[Any]:
    with (corpus / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line)[field] for line in lines]


def _sdk_accepts(tool: dict[str, Any]) -> bool:
    try:
        validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
    except ValueError:
        return False
    return True


@cache
def _all_tools(corpus: Path | None) -> list[dict[str, Any]]:
    if corpus:
        return [tool for tool in rows(corpus, "tools-benign", "tool") if _sdk_accepts(tool)]
    classes = [
        each for name in _MODULES for _, each in inspect.getmembers(import_module(name), inspect.isclass)
    ]
    functions = {
        each for cls in classes for each in vars(cls).values() if inspect.isfunction(each) and each.__doc__
    }
    return [
        {
            "name": function.__name__.strip("_"),
            "description": inspect.getdoc(function),
            "inputSchema": {
                "type": "object",
                "properties": {
                    name: {"type": "string", "description": f"The {name} to use."}
                    for name in inspect.signature(function).parameters
                },
            },
        }
        for function in sorted(functions, key=lambda function: (function.__module__, function.__qualname__))
    ]


def tools(count: int, corpus: Path | None, seed: int = 0) -> list[dict[str, Any]]:
    """A seeded sample, with distinct names, as fresh objects."""
    chosen = random.Random(seed).choices(_all_tools(corpus), k=count)
    return json.loads(json.dumps([{**tool, "name": f"{tool['name']}_{n}"} for n, tool in enumerate(chosen)]))


@cache
def _source(kind: str, corpus: Path | None) -> str:
    if kind == "prose":
        return "\n\n".join(rows(corpus, "results-benign", "text") if corpus else topics.values())
    if kind == "code":
        return "\n".join(inspect.getsource(import_module(name)) for name in _MODULES)
    return _NON_LATIN * 2000


def text(kind: str, size: int, number: int, corpus: Path | None = None) -> str:
    """About `size` bytes of prose, code or non-Latin text, from another place for each `number`."""
    source = _source(kind, corpus)
    length = size * 2 // 5 if kind == "non-latin" else size
    if length > len(source) // 2:
        source *= length // len(source) + 2
    start = number * 7919 % (len(source) - length)
    return source[start : start + length]


def result(kind: str, size: int, number: int, corpus: Path | None = None) -> dict[str, Any]:
    if kind != "structured":
        return {"content": [{"type": "text", "text": text(kind, size, number, corpus)}]}
    rows = [f"item {number}-{index}" for index in range(size)]
    return {"content": [], "structuredContent": {"rows": rows}}
