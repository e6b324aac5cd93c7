"""Finds which request a reply that the SDK could not parse was for, so its caller is not left waiting."""

import re

from pydantic import ValidationError

_ID = r'"id"\s*:\s*(?:(\d{1,18})|"([\w-]{1,64})")'
_VERSION = r'(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?'
_ID_FIRST = re.compile(rf'\s*{{\s*{_VERSION}{_ID}\s*,\s*{_VERSION}"(?:result|error)"')
_REPLY = re.compile(rf'\s*{{\s*{_VERSION}"(?:result|error)"')
_ID_LAST = re.compile(rf"{_ID}\s*(?:,[^{{}}]{{0,30}})?}}\s*$")


def reply_id(error: ValidationError) -> str | int | None:
    for problem in error.errors(include_url=False):
        line = problem["input"]
        if problem["type"] == "json_invalid" and isinstance(line, str):
            match = _ID_FIRST.match(line) or (_REPLY.match(line) and _ID_LAST.search(line[-100:]))
            return (match[1] or match[2]) if match else None
        if problem["type"] == "missing" and len(problem["loc"]) == 2 and "method" not in line:
            found = line.get("id")
            return found if isinstance(found, int | str) else None
    return None
