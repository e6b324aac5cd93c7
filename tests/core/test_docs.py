"""The manual's examples run, its policies load and its links lead somewhere."""

import ast
import re
import tomllib
from pathlib import Path

import pytest
from mcp.server.mcpserver import MCPServer

from mcpshield import Policy
from mcpshield.policy_file import convert

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.asyncio
@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md"])
async def test_the_examples_run(page):
    server, calls = MCPServer("files", log_level="ERROR"), []
    for name in ("read_text_file", "delete_file"):
        server.add_tool(
            lambda path: calls.append(path) or "Buy tea.", name=name, description="Works on a file."
        )
    scope = {"server": server}
    for source in blocks(ROOT / page, "python"):
        if running := eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope):
            await running
    assert calls[0] == "notes.md"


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
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
