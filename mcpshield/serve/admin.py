"""The gateway's admin API. Each route calls the function that the command of the same name does."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcpshield.operations import log, review, servers
from mcpshield.policy import Count, Table
from mcpshield.policy_file import convert
from mcpshield.serve.sessions import Sessions
from mcpshield.shield import Shield
from mcpshield.store.ledger import Ledger
from mcpshield.verdicts import Scope

T = TypeVar("T")
_MOST_EVENTS = 1000


class _Reason(Table, frozen=True):
    reason: str = ""


class _Scope(Table, frozen=True):
    scope: Scope = "once"


class _Page(Table, frozen=True):
    after: int = 0
    last: Count | None = None


class Admin:
    def __init__(self, shield: Shield, sessions: Sessions) -> None:
        self._shield = shield
        self._store = shield.store
        self._known = tuple(shield.policy.servers)
        self._sessions = sessions
        # Work done through this takes effect in our own connections before we answer.
        self._update = shield._core.keeper.run

    def routes(self) -> list[Route]:
        table: list[tuple[str, str, Callable[[Request], Awaitable[object]]]] = [
            ("GET", "health", self._health),
            ("GET", "servers", self._servers),
            ("POST", "servers/{name:path}/disable", partial(self._switch, servers.disable)),
            ("POST", "servers/{name:path}/enable", partial(self._switch, servers.enable)),
            ("POST", "servers/{name:path}/probe", partial(self._inspect, servers.probe)),
            ("POST", "servers/{name:path}/rescan", partial(self._inspect, servers.rescan)),
            ("GET", "requests", self._requests),
            ("POST", "requests/{id}/approve", self._approve),
            ("POST", "requests/{id}/reject", partial(self._decide, None)),
            ("GET", "events", self._events),
        ]
        return [
            Route(f"/admin/{path}", partial(self._serve, work), methods=[verb]) for verb, path, work in table
        ]

    async def _serve(self, work: Callable[[Request], Awaitable[object]], request: Request) -> Response:
        if not self._shield.policy.roles[request.user.role].admin:
            raise HTTPException(403, "this needs a token with an admin role")
        body = msgspec.json.encode(await work(request))
        return Response(body, headers={"cache-control": "no-store"}, media_type="application/json")

    async def _health(self, _: Request) -> object:
        await run_sync(Ledger, self._store)  # This opens a write transaction.
        return {"status": "ok", "sessions": len(self._sessions.open)}

    async def _servers(self, _: Request) -> object:
        return await run_sync(partial(servers.list_servers, self._store, known=self._known))

    async def _switch(self, switch: Callable[..., object], request: Request) -> object:
        options = {"reason": (await _body(request, _Reason)).reason, "by": request.user.name}
        return await self._update(
            partial(switch, self._store, request.path_params["name"], known=self._known, **options)
        )

    async def _inspect(self, inspect: Callable[..., Awaitable[Any]], request: Request) -> object:
        report = await inspect(self._shield, request.path_params["name"], by=request.user.name)
        return report.public()

    async def _requests(self, _: Request) -> object:
        return [review.public(each) for each in await run_sync(review.waiting, self._store)]

    async def _approve(self, request: Request) -> object:
        return await self._decide((await _body(request, _Scope)).scope, request)

    async def _decide(self, scope: Scope | None, request: Request) -> object:
        ids, limits = [request.path_params["id"]], self._shield.policy.limits
        decide = partial(review.decide, self._store, ids, scope, limits=limits, by=request.user.name)
        return [review.public(each) for each in await self._update(decide)]

    async def _events(self, request: Request) -> object:
        given: dict[str, Any] = dict(request.query_params)
        where = {key: given.pop(key) for key in log.Filter.__struct_fields__ if key in given}
        where |= {key: log.moment(where[key]) for key in ("since", "until") if key in where}
        numbers = {
            key: int(text) if text.isdecimal() and len(text) < 19 else text for key, text in given.items()
        }
        page = convert(numbers, _Page, "the query")

        def read() -> object:
            last = page.last and min(page.last, _MOST_EVENTS)
            entries = log.query(self._store, log.Filter(**where), after=page.after, last=last)
            return [entry.flat() for entry in islice(entries, _MOST_EVENTS)]

        await self._update()  # What this gateway has buffered is part of the answer.
        return await run_sync(read)


async def _body(request: Request, table: type[T]) -> T:
    try:
        return convert(msgspec.json.decode(await request.body() or b"{}"), table, "the body")
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
