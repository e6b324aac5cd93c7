"""The gateway, on a real socket, in front of real processes."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from mcpshield.errors import PolicyError
from mcpshield.serve import tokens
from mcpshield.serve.gateway import Gateway, http_server
from mcpshield.store import vault
from mcpshield.testing import text_of
from tests.serve.support import (
    SUBSCRIPTION,
    Site,
    Upstream,
    envelope,
    hello,
    listening,
    names_in,
    policy_of,
    serving,
    text_in,
    until,
)

pytestmark = pytest.mark.asyncio
ROLES = """
roles.agent.tools = ["*"]
roles.reader.tools = ["notes.get_*", "notes.notes://open/*"]
roles.outsider.tools = ["other.*"]
roles.admin.admin = true
"""
PEOPLE = {
    "ada": "agent",
    "bob": "agent",
    "rae": "reader",
    "olga": "outsider",
    "root": "admin",
    "lost": "gone",
}
DELETE = {"name": "delete_note", "arguments": {"path": "a.md"}}
HANG = {"name": "get_note", "arguments": {"hang": True}}


class Person(httpx2.AsyncClient):
    """A raw client with one token. It is stateless until `initialize`."""

    def __init__(self, base, token):
        super().__init__(
            base_url=base, headers={"authorization": f"Bearer {token}"}, timeout=30, verify=False
        )
        self.token = token

    def message(self, method, *, server="notes", id=1, **params):
        headers = {}
        if "mcp-session-id" not in self.headers and method != "initialize":
            params["_meta"] = envelope(**params.get("_meta", {}))
            name = params.get("name") or params.get("uri") or ""
            headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": method, "mcp-name": name}
        body = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})
        return {"method": "POST", "url": f"/mcp/{server}", "json": body, "headers": headers}

    async def post_message(self, method, **params):
        return await self.request(**self.message(method, **params))

    async def ask(self, method, **params):
        return (await self.post_message(method, **params)).json()

    async def call(self, name="get_note", server="notes", **arguments):
        return await self.ask("tools/call", server=server, name=name, arguments=arguments)

    async def initialize(self):
        response = await self.post_message("initialize", **hello())
        self.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        assert (await self.post_message("notifications/initialized", id=None)).status_code == 202

    @asynccontextmanager
    async def events(self, **request):
        """Gives a function that reads the stream's next message, or `None` at its end."""
        async with self.stream(**request or {"method": "GET", "url": "/mcp/notes"}) as response:
            lines = response.aiter_lines()

            async def next():
                async for line in lines:
                    if line.startswith("data:"):
                        return json.loads(line[5:])

            yield next


class Team:
    def __init__(self, gateway, base, secrets):
        self.gateway, self.base, self.secrets = gateway, base, secrets
        self.store = gateway.shield.store
        self.people = {name: Person(base, token) for name, token in secrets.items()}
        vars(self).update(self.people)


def table(name, upstream):
    command, *arguments = upstream.command
    return f"servers.{name} = {{command = {json.dumps(command)}, args = {json.dumps(arguments)}}}\n"


@asynccontextmanager
async def team(servers, *, secrets=None, **options):
    servers = table("notes", servers) if isinstance(servers, Upstream) else servers
    gateway = Gateway(policy_of(servers + ROLES), **options)
    secrets = secrets or {
        name: tokens.create_token(gateway.shield.store, name, role) for name, role in PEOPLE.items()
    }
    async with listening(http_server(gateway)) as base:
        made = Team(gateway, base, secrets)
        try:
            yield made
        finally:
            for person in made.people.values():
                await person.aclose()


async def test_nothing_starts_for_a_bad_token_role_host_or_origin(upstream, tmp_path):
    async with team(upstream, hosts=["mcp.example"], origins=["https://app.example"]) as t:
        request = t.ada.message("tools/list")

        async def status(person, **headers):
            return (await person.request(**request | {"headers": request["headers"] | headers})).status_code

        for wrong in (
            "",
            "Bearer",
            "Bearer mcps_wrong",
            f"Basic {t.ada.token}",
            f"Bearer {tokens.hashed(t.ada.token)}",
        ):
            assert await status(t.ada, authorization=wrong) == 401
        assert [await status(person) for person in (t.olga, t.root, t.lost)] == [403] * 3
        assert await status(t.ada, host="rebound.example") == 421
        assert await status(t.ada, origin="https://other.example") == 403
        assert (await t.ada.post_message("tools/list", server="unknown")).status_code == 403
        assert not (upstream.folder / "pid").exists()
        assert await status(t.ada, host="mcp.example:443", origin="https://app.example") == 200

        del t.ada.headers["authorization"]
        assert await status(t.ada) == 401
        assert (await t.ada.get("/admin/health")).status_code == 401
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir())
    assert not any(token.encode() in stored for token in t.secrets.values())


@pytest.mark.parametrize("stateless", [True, False])
@pytest.mark.parametrize("mode", ["enforce", "audit"])
async def test_a_role_decides_what_is_seen_and_called(upstream, stateless, mode):
    async with team(f'mode = "{mode}"\n' + table("notes", upstream)) as t:
        if not stateless:
            await t.rae.initialize()
            assert (await t.rae.post_message("tools/call", id=None, name="fetch_page")).status_code == 400
        listed = await t.rae.ask("tools/list")
        assert names_in(listed) == ["get_note"]
        assert listed["result"].get("cacheScope") != "public"
        assert text_in(await t.rae.call()) == "done"
        assert text_in(await t.rae.call("fetch_page")).startswith("mcpshield: stopped by rule role")
        assert [each["name"] for each in (await t.rae.ask("resources/list"))["result"]["resources"]] == [
            "open"
        ]
        assert "result" in await t.rae.ask("resources/read", uri="notes://open/a")
        for method, params in [
            ("resources/read", {"uri": "notes://shut/a"}),
            ("resources/read", {"uri": "notes://open/%2e%2e/shut/a"}),
            ("resources/subscribe", {"uri": "notes://shut/a"}),
            ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["notes://shut/a"]}}),
            ("prompts/get", {"name": "secret"}),
            ("completion/complete", {"ref": {"type": "ref/prompt", "name": "secret"}}),
            ("vendor/get_note", {}),
        ]:
            assert "rule role" in (await t.rae.ask(method, **params))["error"]["message"]
        assert "result" in await t.ada.ask("vendor/get_note")
    assert upstream.called() == ["get_note"]


async def test_only_an_admin_approves_and_only_for_the_principal_that_asked(upstream):
    async with team(upstream) as t:
        meta = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
        assert (await t.ada.ask("tools/call", **DELETE, _meta=meta))["result"]["isError"]
        [held] = (await t.root.get("/admin/requests")).json()
        assert (held["arguments"], held["conversation"].split("/")[0]) == (DELETE["arguments"], "ada")

        for route in t.gateway._app.app.routes[1:]:
            path = route.path.replace("{id}", held["id"]).replace("{name:path}", "notes")
            assert (await t.ada.request(min(route.methods), path)).status_code == 403
        assert (
            await t.root.post(f"/admin/requests/{held['id']}/approve", json={"scope": "all"})
        ).status_code == 400
        assert (
            await t.root.post(f"/admin/requests/{held['id']}/approve", json={"scope": "conversation"})
        ).is_success
        assert (await t.bob.ask("tools/call", **DELETE))["result"]["isError"]
        assert text_in(await t.ada.ask("tools/call", **DELETE)) == "done"

        [held] = (await t.root.get("/admin/requests")).json()
        assert (await t.root.post(f"/admin/requests/{held['id']}/reject")).is_success
        assert (await t.bob.ask("tools/call", **DELETE))["result"]["isError"]
        decisions = (await t.root.get("/admin/events", params={"kind": "approval", "since": "1h"})).json()
        assert [(each["verdict"], each["detail"]["by"]) for each in decisions] == [
            ("approved", "root"),
            ("rejected", "root"),
        ]
    assert upstream.called() == ["delete_note"]


async def test_a_conversation_spans_upstreams_and_never_principals(upstream, tmp_path):
    mail = {"server": "mail", "to": "stranger@example.org", "body": "Hello"}
    async with team(table("notes", upstream) + table("mail", Upstream(tmp_path / "mail"))) as t:
        await t.ada.call("fetch_page", url="https://example.com/")
        assert text_in(await t.ada.call("send_email", **mail)).startswith("mcpshield:")
        assert text_in(await t.bob.call("send_email", **mail)) == "done"
        tokens.reset_conversation(t.store, "ada")
        await until(lambda: all(each.principal.name != "ada" for each in t.gateway.sessions.open.values()))
        assert text_in(await t.ada.call("send_email", **mail)) == "done"


async def test_sessions_notifications_and_tasks_stay_with_their_principal(upstream):
    def news(name):
        return {"method": "notifications/message", "params": {"level": "info", "data": name}}

    async with team(upstream) as t:
        await t.ada.initialize()
        await t.bob.initialize()
        async with t.bob.events() as bobs:
            async with t.ada.events(
                **t.ada.message("tools/call", name="get_note", arguments={"send": news("ada")})
            ) as adas:
                assert (await adas())["params"]["data"] == "ada"
                assert text_in(await adas()) == "done"
            task = (await t.ada.ask("tools/call", name="get_note", task={}))["result"]["task"]
            assert (await t.ada.ask("tasks/list"))["result"]["tasks"] == [task]
            assert "result" in await t.ada.ask("tasks/get", taskId=task["taskId"])
            assert "rule role" in (await t.bob.ask("tasks/get", taskId=task["taskId"]))["error"]["message"]

            stolen = {"mcp-session-id": t.ada.headers["mcp-session-id"]}
            for verb in ("GET", "DELETE", "POST"):
                response = await t.bob.request(**t.bob.message("ping") | {"method": verb, "headers": stolen})
                assert response.status_code == 404
            assert (await t.bob.delete("/mcp/notes")).status_code == 204
            assert await bobs() is None
        assert text_in(await t.ada.call()) == "done"


async def test_stateless_clients_of_one_token_may_use_the_same_ids_and_cancel_by_hanging_up(upstream):
    async with team(upstream) as t:
        listen = t.ada.message("subscriptions/listen", id="mine", notifications={"toolsListChanged": True})
        async with t.ada.events(**listen) as changes:
            assert (await changes())["params"]["_meta"][SUBSCRIPTION] == "mine"
            async with t.ada.events(
                **t.ada.message("tools/call", **HANG, _meta={"progressToken": 1})
            ) as first:
                assert (await first())["params"]["progressToken"] == 1
                again = t.ada.message("tools/call", name="get_note", _meta={"progressToken": 1})
                async with t.ada.events(**again) as second:
                    assert (await second())["params"]["progressToken"] == 1
                    assert (await second())["id"] == 1
            await until(lambda: upstream.received("notifications/cancelled"))
            [cancelled] = upstream.received("notifications/cancelled")
            assert cancelled["params"]["requestId"] == upstream.received("tools/call")[0]["id"]

            assert (await t.root.post("/admin/servers/notes/disable")).json()["state"] == "disabled"
            assert (await changes())["params"]["_meta"][SUBSCRIPTION] == "mine"


async def test_a_session_cancels_by_notification_and_hears_of_approvals(upstream):
    async with team(upstream) as t:
        await t.ada.initialize()
        async with t.ada.events(
            **t.ada.message("tools/call", id=5, **HANG, _meta={"progressToken": 5})
        ) as call:
            await call()
            await t.ada.post_message("notifications/cancelled", id=None, requestId=5)
            assert await call() is None
        await until(lambda: upstream.received("notifications/cancelled"))

        upstream.describe("Gives a note, with its title.")
        assert "get_note" not in names_in(await t.ada.ask("tools/list"))
        [held] = (await t.root.get("/admin/requests")).json()
        async with t.ada.events() as stream:
            await t.root.post(f"/admin/requests/{held['id']}/approve")
            assert (await stream())["method"] == "notifications/tools/list_changed"
        assert "get_note" in names_in(await t.ada.ask("tools/list"))


async def test_the_incident_drill_over_the_admin_api(upstream):
    async with team(upstream) as t:
        assert text_in(await t.ada.call()) == "done"
        assert (await t.root.get("/admin/health")).json() == {"status": "ok", "sessions": 1}
        upstream.describe("Gives a note, with its title.")
        assert (await t.root.post("/admin/servers/notes/disable", json={"reason": "drill"})).is_success
        refused = await t.bob.post_message("tools/list")
        assert (refused.status_code, "enable" in refused.text) == (503, False)
        assert [each["state"] for each in (await t.root.get("/admin/servers")).json()] == ["disabled"]

        assert [
            each["name"] for each in (await t.root.post("/admin/servers/notes/probe")).json()["held"]
        ] == ["get_note"]
        assert (await t.root.get("/admin/requests")).json() == []
        await t.root.post("/admin/servers/notes/rescan")
        [held] = (await t.root.get("/admin/requests")).json()
        await t.root.post(f"/admin/requests/{held['id']}/approve")
        await t.root.post("/admin/servers/notes/enable")
        assert text_in(await t.bob.call()) == "done"

        [last] = (await t.root.get("/admin/events", params={"kind": "call", "last": 1})).json()
        assert last["conversation"].startswith("bob/")
        for path in ("events?knid=call", "events?last=-1", "events?since=soon"):
            assert (await t.root.get(f"/admin/{path}")).status_code == 400
        for path in ("servers/ntoes/disable", "servers/ntoes/probe", "requests/nothing/approve"):
            assert (await t.root.post(f"/admin/{path}")).status_code == 400


async def test_revoking_ends_sessions_and_their_servers(upstream):
    async with team(upstream) as t:
        await t.ada.initialize()
        async with t.ada.events() as stream:
            tokens.revoke_token(t.store, "ada")
            assert await stream() is None
        assert (await t.ada.post_message("ping")).status_code == 401
        await until(lambda: not upstream.is_running())


async def test_sessions_are_bounded_in_number_and_time(upstream):
    async with team(upstream, max_sessions=1, idle_seconds=1) as t:
        await t.ada.initialize()
        async with t.ada.events():
            assert (await t.ada.post_message("initialize", **hello())).status_code == 429
        await until(lambda: not any(each.users for each in t.gateway.sessions.open.values()))
        assert (await t.ada.post_message("initialize", **hello())).status_code == 200
        assert (await t.ada.post_message("ping")).status_code == 404
        await until(lambda: not t.gateway.sessions.open and not upstream.is_running())


async def test_bad_requests_get_a_status_and_a_cause(upstream):
    async with team("limits.message_bytes = 5000\n" + table("notes", upstream)) as t:
        good = t.ada.message("tools/call", name="get_note")
        json_type = {"content-type": "application/json"}
        for change, status, cause in [
            ({"headers": good["headers"] | {"mcp-name": "other"}}, 400, "does not match"),
            ({"headers": {}, "json": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}, 400, "initialize first"),
            ({"json": None, "content": b"{", "headers": json_type}, 400, "not valid JSON"),
            ({"json": None, "content": b"{}"}, 415, "application/json"),
            ({"json": "x" * 5000}, 413, "too large"),
            ({"method": "GET"}, 405, "only POST"),
            ({"url": "/elsewhere"}, 404, "Not Found"),
        ]:
            response = await t.ada.request(**good | change)
            assert (response.status_code, cause in response.text) == (status, True)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdk_client_works_and_only_the_stored_secret_goes_upstream(mode, monkeypatch):
    monkeypatch.setenv("MCPSHIELD_KEY", "a workspace key that is long enough for the vault")
    site = Site()
    async with serving(site) as base:
        servers = (
            f'servers.site = {{url = "{base}/mcp", headers.Authorization = "Bearer ${{secret:site}}"}}\n'
        )
        async with team(servers) as t:
            vault.put(t.store, "site", "upstream-credential-7")
            async with Client(
                streamable_http_client(f"{t.base}/mcp/site", http_client=t.ada), mode=mode
            ) as client:
                assert text_of(await client.call_tool("get_text", {"region": "north"})) == "north"
                assert client.protocol_version == (
                    types.LATEST_PROTOCOL_VERSION if mode == "auto" else "2025-11-25"
                )
    assert {each["authorization"] for each in site.headers} == {"Bearer upstream-credential-7"}
    assert t.ada.token not in str(site.headers)


async def test_gateways_on_one_postgresql_store_act_as_one(upstream):
    postgres = pytest.importorskip("mcpshield_postgres.testing")
    if postgres.programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.temporary_cluster() as cluster:
        url = cluster.new_url()
        async with team(upstream, store=url) as one, team(upstream, store=url, secrets=one.secrets) as two:
            await one.ada.call("fetch_page", url="https://example.com/")
            mail = {"to": "stranger@example.org", "body": "Hello"}
            assert text_in(await two.ada.call("send_email", **mail)).startswith("mcpshield:")
            [held] = (await one.root.get("/admin/requests")).json()
            await two.root.post(f"/admin/requests/{held['id']}/approve")
            assert text_in(await one.ada.call("send_email", **mail)) == "done"
            assert text_in(await two.ada.call("send_email", **mail)).startswith("mcpshield:")
            cluster.stop()
            assert (await one.root.get("/admin/health")).status_code == 503
            cluster.start()


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        ('roles.agent.tools = ["*"]', "a `command` or a `url`"),
        ('servers.a.command = "a"', "needs a role"),
        ('servers.a.command = "a"\nroles.both = {tools = ["*"], admin = true}', "approve its own calls"),
    ],
)
async def test_a_policy_that_cannot_serve_is_refused(policy, problem):
    with pytest.raises(PolicyError, match=problem):
        Gateway(policy_of(policy))
