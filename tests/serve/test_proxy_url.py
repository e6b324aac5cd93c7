"""The proxy in front of a real HTTP server."""

import pytest

from mcpshield.errors import ShieldError
from mcpshield.serve.proxy import target_of
from tests.serve.support import Site, envelope, hello, proxied, serving, text_in

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize("modern", [False, True])
async def test_headers_are_made_and_large_events_pass(modern, monkeypatch):
    monkeypatch.setenv("SITE_AUTH", "Bearer letmein")
    site = Site()
    async with (
        serving(site) as base,
        proxied(target_of(url=f"{base}/mcp", headers=["Authorization=SITE_AUTH"])) as client,
    ):
        if not modern:
            await client.initialize()
        call = {"name": "get_text", "arguments": {"region": "nörd\n", "times": 400_000}}
        reply = await client.request("tools/call", **call, **({"_meta": envelope()} if modern else {}))
        assert text_in(reply) == "nörd\n" * 400_000
    assert {each["authorization"] for each in site.headers} == {"Bearer letmein"}
    assert {each["mcp-protocol-version"] for each in site.headers[1:]} == {
        "2026-07-28" if modern else "2025-11-25"
    }
    assert any("mcp-param-region" in each for each in site.headers) is modern


async def test_a_401_says_needs_sign_in_and_a_lost_session_ends_the_proxy():
    site = Site()
    async with serving(site) as base, proxied(target_of(url=f"{base}/mcp")) as client:
        site.status = 401
        assert "needs sign-in" in (await client.request("initialize", **hello()))["error"]["message"]
        site.status = None
        await client.initialize()
        assert text_in(await client.call("get_text", region="a")) == "a"
        site.status = 401
        assert "needs sign-in" in str(await client.call("get_text", region="a"))
        site.status = 404
        assert "forgotten the session" in str(await client.call("get_text", region="a"))
        with pytest.raises(ShieldError, match="closed the connection"):
            await client.running


async def test_a_server_that_is_down_fails_the_request():
    async with serving(Site()) as base:
        pass
    async with proxied(target_of(url=f"{base}/mcp")) as client:
        assert "ConnectError" in (await client.request("initialize", **hello()))["error"]["message"]
