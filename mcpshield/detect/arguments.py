"""Walks a call's arguments, and tells from an argument's name what it holds."""

import re
import shlex
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

Role = Literal["prose", "command", "path", "other"]


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PROSE = vocabulary("""
    body text subject message msg content title description desc summary comment note caption query q
    search keyword term prompt question answer reason thought markdown html string str diff patch
    observation label snippet explanation reply feedback instruction regex replacement topic bio
    exclude ignore tweet memo heading paragraph sentence
""")
_COMMAND = vocabulary("""
    command cmd cmdline commandline script code shell bash powershell python javascript js expression
    function sql statement arg argv exec program entrypoint keystroke
""")
_PATH = vocabulary("""
    path file filename filepath pathname dir directory folder cwd workdir root glob attachment src
""")
_FILLER = vocabulary("id name value number address list line")
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words(name: str) -> list[str]:
    """The lower-case words of an identifier in any style."""
    return [word.lower() for word in _WORD.findall(name)]


def singular(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("sses", "ches", "shes", "xes")):
        return word[:-2]
    plural = len(word) > 2 and word[-1] == "s" and not word.endswith(("ss", "us", "sis", "news"))
    return word[:-1] if plural else word


@lru_cache(4096)
def head(name: str) -> str:
    """The word that says what an argument is: "channel" in `targetChannelIds`."""
    found = [singular(word) for word in words(name)] or [""]
    return next((word for word in reversed(found) if word not in _FILLER), found[-1])


@lru_cache(4096)
def role(name: str) -> Role:
    word = head(name)
    if word in _PROSE or ("pattern" in word and head(name[: name.lower().rfind("pattern")]) in _PROSE):
        return "prose"
    return "command" if word in _COMMAND else "path" if word in _PATH else "other"


def leaves(arguments: Any) -> Iterator[tuple[str, str, Mapping[Any, Any]]]:
    """Each string and integer as (name, text, the object that holds it), at any depth.

    A key that is itself a path or an address counts as a value, an argument vector comes as one
    command, and a child called `id` or `name` is named after its parent, as in `recipient_id`.
    """
    queue: list[tuple[str, Any, Mapping[Any, Any]]] = [("", arguments, {})]
    for name, value, parent in queue:
        if isinstance(value, str):
            yield name, value, parent
        elif isinstance(value, int):
            if not isinstance(value, bool):
                yield name, str(value) if value.bit_length() < 2000 else hex(value), parent
        elif isinstance(value, dict | Mapping):
            for key, child in value.items():
                key = str(key)
                if not key.isidentifier() and ("/" in key or "@" in key or "\\" in key or key[:1] in "+."):
                    yield name, key, value
                    key = "content" if role(name) == "path" else key
                elif name and key in _FILLER:
                    key = f"{name}_{key}"
                queue.append((key[-64:], child, value))
        elif isinstance(value, list | tuple):
            if name in ("args", "argv", "command", "cmd") and all(isinstance(item, str) for item in value):
                yield name, shlex.join(value), parent
            else:
                queue += [(name, item, parent) for item in value]
