"""The replies that the shield writes itself."""

from mcp.shared.message import SessionMessage
from mcp.types import ErrorData, JSONRPCError, JSONRPCRequest, JSONRPCResponse

from mcpshield.errors import StoppedError
from mcpshield.verdicts import Json
from mcpshield.wire.link import Exchange, meta_of
from mcpshield.wire.methods import VERSION

# Outside the range that JSON-RPC and MCP reserve.
STOPPED = -31403


def answer(request: JSONRPCRequest, result: Json) -> SessionMessage:
    return SessionMessage(JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result))


def error(request: JSONRPCRequest, data: ErrorData) -> SessionMessage:
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=request.id, error=data))


def complete(request: JSONRPCRequest, result: Json) -> Json:
    """A result that no server wrote, with the fields that the request's protocol era requires."""
    if VERSION not in meta_of(request):
        return result
    cacheable = request.method == "resources/read"
    return {
        "resultType": "complete",
        **({"ttlMs": 0, "cacheScope": "private"} if cacheable else {}),
        **result,
    }


def refusal(exchange: Exchange, stop: StoppedError, *, ran: bool) -> SessionMessage:
    """What a stopped request gets: an error result if it is a tool call, else a JSON-RPC error."""
    request, call = exchange.request, exchange.call
    repeatable = not ran or (call is not None and "idempotent" in call.labels)
    facts = {"rule": stop.rule, "request": stop.request, "ran": ran, "retrySafe": repeatable}
    # A call that asks for a task expects a task back, not a result.
    if request.method not in ("tools/call", "tasks/result") or "task" in (request.params or {}):
        return error(request, ErrorData(code=STOPPED, message=str(stop), data={"mcpshield": facts}))
    outcome = "The call did not run."
    if ran:
        repeat = (
            "The tool declares that it is safe to retry." if repeatable else "A retry may repeat its effect."
        )
        outcome = f"The call ran, but its result is withheld. {repeat}"
    content = [{"type": "text", "text": f"{stop} {outcome}"}]
    return answer(
        request, complete(request, {"content": content, "isError": True, "_meta": {"mcpshield": facts}})
    )
