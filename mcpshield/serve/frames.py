"""JSON-RPC messages to and from bytes."""

import json
from contextlib import suppress
from typing import Any

import msgspec
from mcp.types import (
    INVALID_REQUEST,
    PARSE_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)
from pydantic import ValidationError

from mcpshield.errors import ShieldError
from mcpshield.verdicts import Json

Reply = JSONRPCResponse | JSONRPCError
# Error codes for what can go wrong on the way to an HTTP server.
NEEDS_SIGN_IN, SESSION_LOST, UNREACHABLE = -31401, -31404, -31502


class BadFrameError(ShieldError):
    """A client sent something that is not one JSON-RPC message. `reply` tells it so."""

    def __init__(self, code: int, problem: str, id: object = None) -> None:
        super().__init__(problem)
        self.reply = failure(id if type(id) in (int, str) else None, code, problem)  # type: ignore[arg-type]


def decode(data: bytes) -> JSONRPCMessage:
    """A client's message. Its keys decide its kind, so a request with a bad id is no notification."""
    try:
        fields = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError) as error:
        raise BadFrameError(PARSE_ERROR, f"the message is not valid JSON ({error})", _id_in(data)) from None
    if not isinstance(fields, dict):
        raise BadFrameError(INVALID_REQUEST, "a message is one JSON object; batches are not supported")
    kind: type[JSONRPCMessage] = JSONRPCError if "error" in fields else JSONRPCResponse
    if "method" in fields:
        notifies = fields.get("id") is None and str(fields["method"]).startswith("notifications/")
        kind = JSONRPCNotification if notifies or "id" not in fields else JSONRPCRequest
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = f"the message has no valid `{error.errors()[0]['loc'][0]}`"
        raise BadFrameError(INVALID_REQUEST, problem, "method" in fields and fields.get("id")) from None


def _id_in(data: bytes) -> Any:
    """The standard parser takes lone surrogates, so such a request can still be answered."""
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        fields = json.loads(data.decode(errors="replace"))
        return fields["method"] and msgspec.json.decode(json.dumps(fields["id"]))


def encode(message: JSONRPCMessage) -> bytes:
    return message.__pydantic_serializer__.to_json(message, by_alias=True, exclude_unset=True)


def failure(id: RequestId | None, code: int, problem: str) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=id, error=ErrorData(code=code, message=f"mcpshield: {problem}"))


def notification(method: str, params: Json | None = None) -> JSONRPCNotification:
    return JSONRPCNotification(jsonrpc="2.0", method=method, **({"params": params} if params else {}))
