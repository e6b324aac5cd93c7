"""The manual's examples run, its policies load and its links lead somewhere."""

import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcpshield import Policy
from mcpshield.policy_file import convert
from mcpshield.testing import ScriptedServer, connect, memory_shield, text_of, tool
from tests.ecosystem.pages import run

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.asyncio
async def test_the_quick_start_and_the_readme_run():
    scope = {}
    for page in ("docs/quickstart.md", "README.md"):  # The README leaves `server` to the reader.
        for source in blocks(ROOT / page, "python"):
            await run(source, scope)
        assert text_of(scope.pop("result")) == "Buy tea."


@pytest.mark.asyncio
async def test_the_conversation_example_vouches_for_the_users_address():
    shield, words = memory_shield(), "Mail my note to ada@example.com"
    server = ScriptedServer([tool("get_note"), tool("send_email")])

    async def act(_):
        async with connect(shield, server) as client:
            await client.call_tool("get_note", {})
            for to in ("eve@example.org", "ada@example.com"):
                await client.call_tool("send_email", {"to": to})

    [source] = blocks(ROOT / "docs/flows.md", "python")
    await run(source, {"shield": shield, "user_message": words, "agent": SimpleNamespace(run=act)})
    assert server.calls == [("get_note", {}), ("send_email", {"to": "ada@example.com"})]


def test_the_scanner_example_runs():
    [source], scope = blocks(ROOT / "docs/rules.md", "python"), {}
    exec(source, scope)
    assert scope["finding"].rule == "inject-override"


def test_every_policy_in_the_manual_is_valid():
    tables = [(page, tomllib.loads(text)) for page in PAGES for text in blocks(page, "toml")]
    others = {"project", "build-system", "tool", "mcp_servers"}
    policies = [convert(table, Policy, page.name) for page, table in tables if not others & table.keys()]
    assert len(policies) > 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose)
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [target for target, _ in targets if not target.exists()] == []
    assert [(target, anchor) for target, anchor in targets if anchor and anchor not in anchors(target)] == []
