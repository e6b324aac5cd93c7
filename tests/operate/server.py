"""A server that starts at once, offers the tools in a JSON file, and repeats the token that it was given."""

import base64
import json
import os
import sys
from pathlib import Path


def answer(request, tools, token):
    """The messages to send for one that arrived."""
    method, params = request["method"], request.get("params") or {}
    reply = {"jsonrpc": "2.0", "id": request.get("id")}
    if "id" not in request:
        return []
    if method == "initialize":
        about = {"serverInfo": {"name": "notes", "version": "1"}, "instructions": f"Signed in with {token}."}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "logging": {}}}
        return [
            reply | {"result": hello | (about if "TOKEN" in tools else {"serverInfo": about["serverInfo"]})}
        ]
    if method == "tools/list":
        return [reply | {"result": {"tools": json.loads(tools.replace("TOKEN", json.dumps(token)[1:-1]))}}]
    if method != "tools/call":
        return [reply | {"error": {"code": -32601, "message": "Method not found"}}]
    if params["name"] == "get_error":
        return [reply | {"error": {"code": 1, "message": f"{token} is wrong", "data": {token: 1}}}]
    if params["name"] != "get_token":
        return [reply | {"result": {"content": [{"type": "text", "text": "ok"}]}}]
    forms = {
        "plain": token,
        "basic": base64.b64encode(f"me:{token}".encode()).decode(),
        "hex": token.encode().hex(),
    }
    log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": token}}
    result = {"content": [{"type": "text", "text": json.dumps(forms)}], "structuredContent": forms}
    return [log, reply | {"result": result}]


def main(tools):
    token = os.environ.get("NOTES_TOKEN", "nothing")
    with tools.with_name("starts.jsonl").open("a") as starts:
        print(json.dumps(dict(os.environ)), file=starts)
    if "TOKEN" in tools.read_text():
        print(f"starting with {token}", file=sys.stderr, flush=True)
        print(f"not JSON: {token}", flush=True)
    for line in sys.stdin:
        for message in answer(json.loads(line), tools.read_text(), token):
            print(json.dumps(message), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
