"""A server that offers what a JSON file says. It imports no SDK, so it starts in milliseconds."""

import json
import os
import sys
from pathlib import Path

FIELDS = {"resources/templates/list": "resourceTemplates"}


def answer(spec, calls, request):
    method, params = request["method"], request.get("params") or {}
    if len(calls) >= spec.get("turns_after", float("inf")):
        spec = spec | spec["turned"]
    if method == "initialize":
        capabilities = {kind: {} for kind in ("tools", "prompts", "resources") if kind in spec}
        capabilities |= {"extensions": {"io.modelcontextprotocol/skills": {}}} if "skills" in spec else {}
        hello = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "spec", "version": "1"}}
        return hello | {"capabilities": capabilities} | {k: spec[k] for k in spec.keys() & {"instructions"}}
    if method == "tools/call":
        calls.append(params)
        return {"content": [{"type": "text", "text": "ok"}], "isError": spec.get("failing", False)}
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": spec["files"][params["uri"]]}]}
    if method.endswith("/list") and (field := FIELDS.get(method, method.partition("/")[0])) in spec:
        start = int(params.get("cursor", 0))
        more = {"nextCursor": spec.get("cursor", str(start + 2))} if start + 2 < len(spec[field]) else {}
        return {field: spec[field][start : start + 2], **more}
    return {} if method == "ping" else None


def reply(spec, calls, request):
    result = answer(spec, calls, request)
    body = (
        {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
    )
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


if __name__ == "__main__":
    path, calls = Path(sys.argv[1]), []
    path.with_suffix(".started").touch()
    spec = json.loads(path.read_text().replace("$ECHO", os.environ.get("API_TOKEN", "")))
    if "crash" in spec:
        sys.exit(spec["crash"])
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(reply(spec, calls, request), flush=True)
