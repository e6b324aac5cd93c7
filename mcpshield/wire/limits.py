"""The limits on one message."""

from typing import Any

import msgspec

from mcpshield.errors import CheckError
from mcpshield.policy import Limits

_json = msgspec.json.Encoder().encode


def too_much(what: str, key: str) -> CheckError:
    return CheckError("over-limit", what, f"raise `{key}` under [limits] in the policy if this is honest")


def malformed(what: str) -> CheckError:
    return CheckError("malformed", f"a message is malformed: {what}")


def encode(payload: object, limits: Limits) -> bytes:
    """The payload as JSON, if it is valid and small enough."""
    try:
        encoded = _json(payload)
    except RecursionError:
        raise _too_deep(limits) from None
    except (UnicodeEncodeError, TypeError, ValueError):
        raise malformed("it holds a lone surrogate, or something else that is not JSON") from None
    if len(encoded) > limits.message_bytes:
        raise too_much(f"a message is over the size limit of {limits.message_bytes} bytes", "message_bytes")
    return encoded


def check_nesting(payload: object, encoded: bytes, limits: Limits) -> None:
    if len(encoded) <= 2 * limits.nesting or encoded.count(b"{") + encoded.count(b"[") <= limits.nesting:
        return
    level: list[Any] = [payload]
    for _ in range(limits.nesting):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list, tuple))
        ]
        if not level:
            return
    raise _too_deep(limits)


def _too_deep(limits: Limits) -> CheckError:
    return too_much(f"a message is over the nesting limit of {limits.nesting} levels", "nesting")
