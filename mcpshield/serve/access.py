"""What a principal may see and use on one server. It holds in audit mode too, so it is no guard."""

import re
import time
from fnmatch import fnmatchcase
from urllib.parse import unquote

import anyio
from mcp.types import JSONRPCMessage, JSONRPCRequest, JSONRPCResponse

from mcpshield.errors import CheckError
from mcpshield.guards.conditions import names_tool
from mcpshield.pins.canonical import fingerprint
from mcpshield.policy import Role
from mcpshield.serve.relay import LISTEN
from mcpshield.serve.tokens import Principal
from mcpshield.store.ledger import CONVERSATION_SECONDS
from mcpshield.store.protocol import Store
from mcpshield.verdicts import Json
from mcpshield.wire.link import meta_of
from mcpshield.wire.methods import CALLS, HANDSHAKES, LISTED, LISTINGS

_FOR_ALL = {*HANDSHAKES, *LISTINGS, "ping", "logging/setLevel", "tasks/list"}
_BY_URI = ("resources/subscribe", "resources/unsubscribe", "skills/get")
# Stands for a name that could lead anywhere. Only a glob for the whole server matches it.
_ANYTHING = "\0" * 64
_MOST_TASKS = 10_000
_RELATED = "io.modelcontextprotocol/related-task"
_KEYS = {"name", "uri", "arguments", "ref", "type", "taskId", "taskIds", "_meta"}
_KEYS |= {"notifications", "resourceSubscriptions"}
_FOLDED = {key.casefold() for key in _KEYS}
_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:$|[/\\?#;])")
# URL parsers drop some of these, which would join two dots.
_BLANKS = re.compile(r"[\0- ]")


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
        # The tasks that this session's client has been shown to own.
        self._known: dict[str | None, None] = {}

    async def check(self, request: JSONRPCRequest) -> None:
        """Raise unless the principal may send this."""
        params = request.params or {}
        for part in (params, params.get("ref"), params.get("notifications")):
            # Go's JSON decoder takes a key in any case, and would act on one that nothing has checked.
            if isinstance(part, dict) and any(key.casefold() in _FOLDED for key in part.keys() - _KEYS):
                raise CheckError("malformed", "a key of the protocol is written in another case")
        if tasks := _tasks_in(request):
            if not tasks <= await anyio.to_thread.run_sync(self._tasks):
                raise CheckError("role", "this token started no such task")
            self._know(*tasks)
        if not all(map(self._permits, _subjects(request.method, params))):
            detail = f"{self._principal.name} has the role {self._principal.role}"
            raise CheckError("role", "this token's role does not include it", detail)

    def note(self, request: JSONRPCRequest, reply: JSONRPCMessage) -> None:
        """Learn of a new task at once, since news of it can come right behind the reply."""
        if task := _task_started(request, reply):
            self._know(task)

    def may_hear(self, message: JSONRPCMessage) -> bool:
        """Principals share the upstream's credential, so it may tell each of them about everything."""
        method, params = getattr(message, "method", ""), getattr(message, "params", None) or {}
        if method == "notifications/resources/updated":
            return self._permits(params.get("uri"))
        return not method.startswith("notifications/tasks") or _task_key(params) in self._known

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
        elif task := _task_started(request, reply):
            await anyio.to_thread.run_sync(self._own, task)
        if result.get("cacheScope") == "public":
            changes["cacheScope"] = "private"
        return reply.model_copy(update={"result": result | changes}) if changes else reply

    def _permits(self, name: object) -> bool:
        if not isinstance(name, str) or _CLIMBS.search(_BLANKS.sub("", unquote(unquote(name)))):
            name = _ANYTHING
        # A query or a fragment must not supply the ending that a glob asks for.
        bare = re.split(r"(?<!\{)[?#]", name)[0]
        return any(
            names_tool(glob, self._server, name)
            and (bare == name or "?" in glob or "#" in glob or names_tool(glob, self._server, bare))
            for glob in self._globs
        )

    def _know(self, *tasks: str | None) -> None:
        self._known |= dict.fromkeys(tasks)
        while len(self._known) > _MOST_TASKS:
            del self._known[next(iter(self._known))]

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


def _task_started(request: JSONRPCRequest, reply: JSONRPCMessage) -> str | None:
    if request.method in CALLS and isinstance(reply, JSONRPCResponse):
        return _task_key(reply.result.get("task")) or _task_key(reply.result)
    return None


def _tasks_in(request: JSONRPCRequest) -> set[str | None]:
    """The tasks that a request names, whatever its method."""
    params, named = request.params or {}, list[object]()
    if "taskId" in params or (request.method.startswith("tasks/") and request.method not in _FOR_ALL):
        named.append(params)
    if related := meta_of(request).get(_RELATED):
        named.append(related)
    if isinstance(wanted := params.get("notifications"), dict) and (ids := wanted.get("taskIds")):
        named += [{"taskId": id} for id in ids] if isinstance(ids, list) else [None]
    return set(map(_task_key, named))


def _subjects(method: str, params: Json) -> list[object]:
    """The names that a request touches."""
    if method in _FOR_ALL or method.startswith("tasks/"):
        return []
    if method in CALLS:
        return [params.get(CALLS[method][1])]
    if method in _BY_URI:
        return [params.get("uri")]
    if method == "completion/complete" and isinstance(ref := params.get("ref"), dict):
        return [ref[key] for key in ("name", "uri") if key in ref] or [None]
    if method == LISTEN and isinstance(wanted := params.get("notifications"), dict):
        uris = wanted.get("resourceSubscriptions") or []
        if isinstance(uris, list):
            return uris
    return [None]
