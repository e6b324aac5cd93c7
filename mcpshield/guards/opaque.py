"""Takes image, audio and blob payloads out of a result while its text is worked on."""

from operator import is_
from typing import Any

from mcpshield.detect.trees import encode
from mcpshield.messages import Call
from mcpshield.verdicts import Json

# Only these lead to content blocks. A look-alike anywhere else, as in `structuredContent`, is text.
_CARRIERS = ("content", "contents", "messages", "resource")


def readable(payload: Json, call: Call | None) -> tuple[Json, bytes]:
    """The payload without what is opaque, and that as JSON."""
    text = without_payloads(payload)
    return text, call.encode(text) if call else encode(text)


def without_payloads(value: Any, inner: bool = False) -> Any:
    """A copy with the payloads emptied, or the same object if it has none. The root is never a block."""
    if type(value) is list:
        items = [without_payloads(item, inner) for item in value]
        return value if all(map(is_, items, value)) else items
    if type(value) is dict:
        if inner and (field := _payload(value)):
            return {**value, field: ""}
        for key in _CARRIERS:
            if key in value and (item := without_payloads(value[key], True)) is not value[key]:
                value = {**value, key: item}
    return value


def with_payloads(value: Any, original: Any, inner: bool = False) -> Any:
    """Put back into a changed copy what `without_payloads` took from the original."""
    if type(original) is list:
        return [with_payloads(new, old, inner) for new, old in zip(value, original, strict=True)]
    if type(original) is not dict:
        return value
    if inner and (field := _payload(original)):
        return {**value, field: original[field]}
    return value | {
        key: with_payloads(value[key], original[key], True) for key in _CARRIERS if key in original
    }


def _payload(block: Json) -> str | None:
    field = "data" if block.get("type") in ("image", "audio") else "blob" if "uri" in block else None
    return field if field and isinstance(block.get(field), str) else None
