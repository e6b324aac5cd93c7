"""Reads the files that people hand in: JSON with or without comments, JSON Lines and TOML."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from mcpshield.errors import UsageError

PathLike = str | os.PathLike[str]
_TOO_DEEP = "it is nested too deeply to be read"


def expand(path: PathLike) -> Path:
    """The path with `~` filled in. As in a shell, a user who does not exist is left as written."""
    if "\0" in os.fspath(path):
        raise UsageError(f"{os.fspath(path)!r} is not a path: it has a NUL character")
    return Path(os.path.expanduser(Path(path)))


def read_text(path: PathLike) -> str:
    """A UTF-8 file's text, with plain line ends."""
    try:
        text = expand(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{path}: it has NUL bytes, so it is not UTF-8 text; save the file as UTF-8")
    return text


def text_in(data: bytes) -> str:
    """The text in a file of any kind. Neither a stray byte nor UTF-16's NULs keep a script from the scan."""
    text = data.decode("utf-8-sig", "replace")
    if "\0" in text and text.count("\ufffd") > max(2, len(text) // 20):  # An image, a font or the like.
        text = "\n".join(re.findall(r"[\t -~]{16,}", text))
    return text.lstrip("\ufffd").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def read_document(path: PathLike) -> Any:
    """The value in a file: TOML or JSON Lines if it is so named, else JSON."""
    return parse(read_text(path), path)


def parse(text: str, path: PathLike) -> Any:
    if not text.strip():
        raise UsageError(f"{path}: the file is empty")
    if (suffix := Path(path).suffix.lower()) == ".toml":
        return parse_toml(text, path)
    try:
        if suffix in (".jsonl", ".ndjson"):
            lines = enumerate(text.split("\n"))
            return [_json(line, path, before) for before, line in lines if line.strip()]
        return _json(text, path)
    except RecursionError:
        raise UsageError(f"{path}: {_TOO_DEEP}") from None


def parse_toml(text: str, path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:  # Bad syntax, or a number of thousands of digits.
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: {_TOO_DEEP}") from None


def _json(text: str, path: PathLike, lines_before: int = 0) -> Any:
    try:
        return msgspec.json.decode(text)  # Many times quicker, for the large files that have no comments.
    except msgspec.DecodeError:
        import jsonc
    try:
        return jsonc.loads(text)
    except json.JSONDecodeError as error:
        if not error.doc[error.pos :].strip():
            raise UsageError(f"{path}: not valid JSON: it ends too soon, so it may be cut off") from None
        # The parser counts lines after it has dropped comments and trailing commas.
        where = "at" if text.startswith(error.doc[: error.pos]) else "at or after"
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise UsageError(
            f"{path}: not valid JSON: {cause} {where} line {error.lineno + lines_before}"
        ) from None
    except ValueError as error:  # A number of thousands of digits.
        raise UsageError(f"{path}: not valid JSON: {error}") from None
