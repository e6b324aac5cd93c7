"""Fingerprints, and the normal form in which equivalent definitions are equal."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from blake3 import blake3

_encode = msgspec.json.Encoder(order="sorted").encode

_SCHEMA_FIELDS = ("inputSchema", "outputSchema")
_UNORDERED = ("required", "enum", "type")
_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_SUBSCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
# The protocol's optional fields, in which null means absent, and the optional fields inside each of them.
_OPTIONAL: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("title", "description", "outputSchema", "mimeType", "size", "_meta"), ()),
    "annotations": (
        *("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"),
        *("audience", "priority", "lastModified"),
    ),
    "arguments": ("title", "description", "required"),
    "execution": ("taskSupport",),
    "icons": ("mimeType", "sizes", "theme"),
}
# Where the prose is: what a mask applies to, and what can change in wording alone.
TEXT_FIELDS = ("description", "title", "instructions", "text")


def canonical(value: object) -> bytes:
    """Compact JSON with sorted keys."""
    try:
        return _encode(value)
    except UnicodeEncodeError:  # A lone surrogate has no UTF-8 form, so it needs escapes.
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def fingerprint(definition: Mapping[str, Any]) -> str:
    """`"blake3:"` and the hex BLAKE3 of the whole wire object, as compact JSON with sorted keys."""
    return "blake3:" + blake3(canonical(definition)).hexdigest()


def normalise(definition: Mapping[str, Any], masks: Sequence[str] = ()) -> dict[str, Any]:
    """The definition without the differences that mean nothing, and with masked text blanked."""
    normal = {}
    for field, value in _plain(definition, masks).items():
        if field in _SCHEMA_FIELDS:
            _sort_sets(value)
        for part in value if isinstance(value, list) else (value,):
            for key in _OPTIONAL.get(field, ()) if isinstance(part, dict) else ():
                if part.get(key) is None:
                    part.pop(key, None)
        if value is not None or field not in _OPTIONAL:
            normal[field] = value
    return normal


def identity(definition: Mapping[str, Any], masks: Sequence[str] = ()) -> str:
    """A fingerprint that equivalent definitions share."""
    return fingerprint(normalise(definition, masks))


def _plain(value: Any, masks: Sequence[str], key: str = "") -> Any:
    """A copy in which whole floats are integers and masks are applied."""
    if isinstance(value, Mapping):
        return {name: _plain(item, masks, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, masks) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and key in TEXT_FIELDS:
        for mask in masks:
            value = re.sub(mask, lambda match: "\u2026" if match[0] else "", value)
    return value


def _sort_sets(schema: Any) -> None:
    """Sort the arrays that are sets, in schema positions only: a `default` or `const` keeps its order."""
    if isinstance(schema, list):
        for item in schema:
            _sort_sets(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword in _UNORDERED and isinstance(value, list):
                value.sort(key=canonical)
            elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
                _sort_sets(list(value.values()))
            elif keyword in _SUBSCHEMAS:
                _sort_sets(value)
