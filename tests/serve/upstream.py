"""A stdio server for both protocol eras. It imports no SDK, so it starts at once.

In the folder that it is given, it logs what it receives, and reads `description` for `get_note`'s.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
VERSION = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
READS = {"readOnlyHint": True, "openWorldHint": False}
asked = {}
tasks = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def tool(name, description, annotations):
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object"},
        "annotations": annotations,
    }


def listing(cursor):
    if cursor:
        return {"tools": [tool("delete_note", "Deletes a note.", {"destructiveHint": True})]}
    file = FOLDER / "description"
    tools = [
        tool("get_note", file.read_text() if file.exists() else "Gives a note.", READS),
        tool("fetch_page", "Fetches a web page.", {"readOnlyHint": True, "openWorldHint": True}),
        tool("send_email", "Sends an email.", {"destructiveHint": False, "openWorldHint": True}),
    ]
    return {"tools": tools, "nextCursor": "second"}


def call(id, params):
    """The arguments say what to do. `None` leaves the call open."""
    arguments = params.get("arguments") or {}
    if "progressToken" in params.get("_meta", {}):
        send(
            method="notifications/progress",
            params={"progressToken": params["_meta"]["progressToken"], "progress": 1},
        )
    if "line" in arguments:
        print(arguments["line"], flush=True)
    if "send" in arguments:
        send(**arguments["send"])
        if "id" in arguments["send"] and "method" in arguments["send"]:
            asked[arguments["send"]["id"]] = id
            return None
    if "exit" in arguments:
        sys.exit("giving up")
    if "task" in params:
        tasks.append({"taskId": f"task-{os.getpid()}", "status": "working"})
        return {"task": tasks[-1]}
    sys.stderr.write(arguments.get("stderr", "") * arguments.get("times", 1))
    sys.stderr.flush()
    if "hang" in arguments:
        return None
    if "variable" in arguments:
        print(value := os.environ.get(arguments["variable"], "unset"), file=sys.stderr, flush=True)
        return text(value)
    return arguments.get("result") or text(arguments.get("text", "done") * arguments.get("times", 1))


def answer(id, method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": CAPABILITIES,
            "serverInfo": {"name": "up", "version": "1"},
        }
    if method == "subscriptions/listen":
        acknowledged = {"notifications": params["notifications"], "_meta": {SUBSCRIPTION: id}}
        return send(method="notifications/subscriptions/acknowledged", params=acknowledged)
    if method == "tools/call":
        return call(id, params)
    return {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES},
        "tools/list": listing(params.get("cursor")),
        "prompts/list": {"prompts": []},
        "resources/templates/list": {"resourceTemplates": []},
        "resources/list": {
            "resources": [{"uri": f"notes://{name}/a", "name": name} for name in ("open", "shut")]
        },
        "resources/read": {"contents": [{"uri": params.get("uri"), "text": "a note"}]},
        "tasks/list": {"tasks": [*tasks, {"taskId": "another", "status": "working"}]},
    }.get(method, {"echo": params})


def main():
    if "stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    (FOLDER / "pid").write_text(str(os.getpid()))
    for line in sys.stdin:
        with (FOLDER / "received").open("a") as log:
            log.write(line)
        message = json.loads(line)
        params = message.get("params") or {}
        if "method" not in message and message["id"] in asked:
            send(id=asked.pop(message["id"]), result=text(message))
        elif "method" in message and "id" in message:
            result = answer(message["id"], message["method"], params)
            if result is not None and VERSION in params.get("_meta", {}):
                result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public", **result}
            if result is not None:
                send(id=message["id"], result=result)
    if "stubborn" in sys.argv:
        time.sleep(60)


if __name__ == "__main__":
    main()
