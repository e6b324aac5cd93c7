"""Takes image, audio and blob payloads out of a result while its text is worked on."""

from typing import Any

from mcpshield.detect.trees import encode
from mcpshield.verdicts import Json

# Only these lead to content blocks. A look-alike anywhere else, as in `structuredContent`, is text.
_CARRIERS = ("content", "contents", "messages", "resource")


def readable(payload: Json) -> tuple[Json, bytes]:
    """The payload without what is opaque, and that as JSON."""
    document = encode(payload)
    if (b'"data":' in document or b'"blob":' in document) and (
        text := without_payloads(payload)
    ) is not payload:
        return text, encode(text)
    return payload, document


def without_payloads(value: Any) -> Any:
    """A copy with the payloads emptied, or the same object if it has none."""
    if type(value) is list:
        items = [without_payloads(item) for item in value]
        for item, old in zip(items, value, strict=True):
            if item is not old:
                return items
    elif type(value) is dict:
        if value.get("type") == "text":
            return value
        if field := _payload(value):
            return {**value, field: ""}
        for key in _CARRIERS:
            if key in value and (item := without_payloads(value[key])) is not value[key]:
                value = {**value, key: item}
    return value


def with_payloads(value: Any, original: Any) -> Any:
    """Put back into a changed copy what `without_payloads` took from the original."""
    if type(original) is list:
        return [with_payloads(*pair) for pair in zip(value, original, strict=True)]
    if type(original) is not dict or original.get("type") == "text":
        return value
    if field := _payload(original):
        return {**value, field: original[field]}
    return value | {key: with_payloads(value[key], original[key]) for key in _CARRIERS if key in original}


def _payload(block: Json) -> str | None:
    field = "data" if block.get("type") in ("image", "audio") else "blob" if "uri" in block else None
    return field if field and isinstance(block.get(field), str) else None
