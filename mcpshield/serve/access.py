"""What a principal may see and use on one server. It holds in audit mode too, so it is no guard."""

import time
from fnmatch import fnmatchcase
from urllib.parse import unquote

import anyio
from mcp.types import JSONRPCRequest, JSONRPCResponse

from mcpshield.errors import CheckError
from mcpshield.guards.conditions import names_tool
from mcpshield.pins.canonical import fingerprint
from mcpshield.policy import Role
from mcpshield.serve.relay import LISTEN
from mcpshield.serve.tokens import Principal
from mcpshield.store.ledger import CONVERSATION_SECONDS
from mcpshield.store.protocol import Store
from mcpshield.verdicts import Json
from mcpshield.wire.methods import CALLS, HANDSHAKES, LISTED, LISTINGS

_FOR_ALL = {*HANDSHAKES, *LISTINGS, "ping", "logging/setLevel", "tasks/list"}
_BY_URI = ("resources/subscribe", "resources/unsubscribe", "skills/get")
# Stands for a name that could lead anywhere. Only a glob for the whole server matches it.
_ANYTHING = "\0" * 64
_MOST_TASKS = 10_000


def reaches(role: Role, server: str) -> bool:
    """Whether any of a role's globs can name something on this server."""
    return any(
        "." not in glob or any(fnmatchcase(server, glob[:at]) for at, c in enumerate(glob) if c == ".")
        for glob in role.tools
    )


class Access:
    """A role's globs name tools, prompts and resources. Any other method needs the whole server."""

    def __init__(self, store: Store, principal: Principal, role: Role, server: str) -> None:
        self._store = store
        self._principal = principal
        self._globs = role.tools
        self._server = server
        self._scope = f"{principal.conversation} {server}"

    async def check(self, request: JSONRPCRequest) -> None:
        """Raise unless the principal may send this."""
        params = request.params or {}
        if request.method.startswith("tasks/") and request.method not in _FOR_ALL:
            if _task_key(params) not in await anyio.to_thread.run_sync(self._tasks):
                raise CheckError("role", "this token started no such task")
        elif not all(map(self._permits, _subjects(request.method, params))):
            detail = f"{self._principal.name} has the role {self._principal.role}"
            raise CheckError("role", "this token's role does not include it", detail)

    async def screen(self, request: JSONRPCRequest, reply: JSONRPCResponse) -> JSONRPCResponse:
        """The reply without what the principal may not see."""
        result, changes = reply.result, dict[str, object]()
        if kind := LISTINGS.get(request.method):
            _, field, key = LISTED[kind]
            entries = result[field] if isinstance(result.get(field), list) else []
            changes[field] = [e for e in entries if isinstance(e, dict) and self._permits(e.get(key))]
        elif request.method == "tasks/list" and isinstance(result.get("tasks"), list):
            # Principals share the upstream's credential, so it cannot tell their tasks apart.
            own = await anyio.to_thread.run_sync(self._tasks)
            changes["tasks"] = [task for task in result["tasks"] if _task_key(task) in own]
        elif request.method in CALLS and (task := _task_key(result.get("task")) or _task_key(result)):
            await anyio.to_thread.run_sync(self._own, task)
        if result.get("cacheScope") == "public":
            changes["cacheScope"] = "private"
        return reply.model_copy(update={"result": result | changes}) if changes else reply

    def _permits(self, name: object) -> bool:
        if not isinstance(name, str) or ".." in unquote(name).replace("\\", "/").split("/"):
            name = _ANYTHING
        return any(names_tool(glob, self._server, name) for glob in self._globs)

    def _tasks(self) -> set[str]:
        with self._store.transaction() as tx:
            return {key for _, key, _ in tx.items("task", self._scope)}

    def _own(self, task: str) -> None:
        with self._store.transaction(write=True) as tx:
            tx.put("task", self._scope, {task: "true"}, time.time() + CONVERSATION_SECONDS)
            tx.trim("task", self._scope, _MOST_TASKS)


def _task_key(task: object) -> str | None:
    id = task.get("taskId") if isinstance(task, dict) else None
    return fingerprint({"taskId": id}) if isinstance(id, str) else None


def _subjects(method: str, params: Json) -> list[object]:
    """The names that a request touches."""
    if method in _FOR_ALL:
        return []
    if method in CALLS:
        return [params.get(CALLS[method][1])]
    if method in _BY_URI:
        return [params.get("uri")]
    if method == "completion/complete" and isinstance(ref := params.get("ref"), dict):
        return [ref.get("name" if ref.get("type") == "ref/prompt" else "uri")]
    if method == LISTEN and isinstance(wanted := params.get("notifications"), dict):
        uris = wanted.get("resourceSubscriptions") or []
        if isinstance(uris, list) and not wanted.get("taskIds"):
            return uris
    return [None]
