"""Each recipe of docs/frameworks.md, as it stands there, with the real package."""

import textwrap
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthClientMetadata

from tests.ecosystem.pages import examples, run
from tests.frameworks.server import FACT, build

pytestmark = pytest.mark.asyncio
RECIPES = examples("frameworks.md")
START = RECIPES.pop("start")
# A recipe ends with a call. It is made in a conversation too, and again after the rug pull.
AGAIN = """
first = result
with shield.conversation("named"):
    {call}
    second = result
    folder.pull_rug()
    try:
        {call}
    except Exception as error:
        result = error
"""


async def check(recipe, folder, **given):
    call = recipe.splitlines()[-1]
    indent = call.removesuffix(call.lstrip())
    source = START + recipe + textwrap.indent(AGAIN.format(call=call.lstrip()), indent)
    left = await run(source, {"folder": folder, **given})
    assert [name.removeprefix("facts_") for name in left["names"]] == ["get_fact"]
    assert FACT in str(left["first"])
    assert FACT in str(left["second"])
    assert "mcpshield: stopped by rule" in str(left["result"])
    assert "id_rsa" not in str(left["result"])
    held = {(request.name, request.rule == "quarantine") for request in await left["shield"].pending()}
    assert held == {("get_joke", False), ("get_fact", False), ("facts", True)}


@pytest.mark.parametrize("title", [title for title in RECIPES if title != "oauth"])
async def test_a_recipe_hides_the_poisoned_tool_and_stops_the_rug_pull(title, folder):
    await check(RECIPES[title], folder)
    assert folder.log() == ["started", "get_fact", "get_fact"]


class Tokens:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def test_the_oauth_recipe_signs_in_to_a_real_authorisation_server(folder, serve):
    def app(base):
        provider = InMemoryOAuthProvider(base_url=base)
        settings = AuthSettings(
            issuer_url=base,
            resource_server_url=f"{base}/mcp",
            client_registration_options=ClientRegistrationOptions(enabled=True),
            validate_token_resource=False,
        )
        return build().streamable_http_app(
            auth=settings, auth_server_provider=provider, token_verifier=provider
        )

    base, answer, tokens = serve(app), {}, Tokens()

    async def browse(address):
        async with httpx2.AsyncClient() as browser:
            answer.update(parse_qsl(urlsplit((await browser.get(address)).headers["location"]).query))

    async def callback():
        return AuthorizationCodeResult(**answer)

    metadata = OAuthClientMetadata(redirect_uris=[f"{base}/callback"])
    oauth = OAuthClientProvider(f"{base}/mcp", metadata, tokens, browse, callback)
    await check(RECIPES["oauth"], folder, url=f"{base}/mcp", oauth=oauth)
    assert tokens.tokens is not None
    assert folder.log() == ["get_fact", "get_fact"]
