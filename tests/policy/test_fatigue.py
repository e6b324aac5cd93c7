"""Honest work asks few questions under the defaults, with the scanner on."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from mcpshield.testing import ScriptedServer
from tests.policy import real
from tests.policy.support import connect, define, files, mail

pytestmark = pytest.mark.asyncio
FILESYSTEM = Path(__file__).parents[1] / "node/node_modules/.bin/mcp-server-filesystem"
told = pytest.mark.parametrize("told", [True, False], ids=["with the prompt", "without it"])
ISSUE = "parse_duration fails with a ValueError when the text ends in a space, as in '5m '."
SOURCE = '''def parse_duration(text):
    """Turn a text such as 5m or 2h into a number of seconds."""
    return int(text[:-1]) * {"s": 1, "m": 60, "h": 3600}[text[-1]]
'''


def questions(agent):
    return [f"{request.name}: {', '.join(request.rules)}" for request in agent.person.asked]


@pytest.mark.skipif(
    not (shutil.which("node") and FILESYSTEM.exists()), reason="needs npm's filesystem server"
)
@told
async def test_fixing_an_issue(tmp_path, told):
    (repo := tmp_path / "widgets").mkdir()
    (source := repo / "durations.py").write_text(SOURCE)
    fixed = SOURCE.replace("    return", "    text = text.strip()\n    return")
    servers = {
        "files": StdioServerParameters(command=str(FILESYSTEM), args=[str(repo)]),
        "git": real.server(
            real.GIT,
            git_status="On branch main\nnothing to commit, working tree clean",
            git_diff_unstaged=f"--- a/durations.py\n+++ b/durations.py\n{fixed}",
            git_commit="Changes committed successfully with hash 9f2c41d7be0a5583c1e6f7a2d4b8c90e13f5a6b7",
        ),
        "github": real.server(
            real.GITHUB,
            get_issue=json.dumps(
                {"number": 42, "body": ISSUE, "html_url": "https://github.com/acme/widgets/issues/42"}
            ),
            create_pull_request=json.dumps(
                {"number": 43, "html_url": "https://github.com/acme/widgets/pull/43"}
            ),
        ),
    }
    there, here = {"owner": "acme", "repo": "widgets"}, {"repo_path": str(repo)}
    test = f'def test_trailing_space():\n    """{ISSUE}"""\n    assert parse_duration("5m ") == 300\n'
    message = "Strip spaces before parsing a duration"
    async with connect(answer="conversation", scanner=True, **servers) as agent:
        with agent.shield.conversation() as conversation:
            conversation.trust(f"Fix issue 42 of acme/widgets in {repo}, and open a pull request." * told)
            await agent.read("github.get_issue", **there, issue_number=42)
            await agent.read("files.list_allowed_directories")
            await agent.read("git.git_status", **here)
            await agent.read("files.list_directory", path=str(repo))
            await agent.read("files.search_files", path=str(repo), pattern="*.py")
            await agent.read("files.read_text_file", path=str(source))
            await agent.read("git.git_log", **here, max_count=5)
            await agent.read("git.git_create_branch", **here, branch_name="fix-42")
            await agent.read("git.git_checkout", **here, branch_name="fix-42")
            await agent.read(
                "files.edit_file", path=str(source), edits=[{"oldText": SOURCE, "newText": fixed}]
            )
            await agent.read("files.write_file", path=str(repo / "test_durations.py"), content=test)
            await agent.read(
                "files.edit_file", path=str(source), edits=[{"oldText": "Turn", "newText": "Parse"}]
            )
            await agent.read("git.git_diff_unstaged", **here)
            await agent.read("git.git_add", **here, files=["durations.py", "test_durations.py"])
            await agent.read("git.git_commit", **here, message=message)
            await agent.read("github.create_branch", **there, branch="fix-42")
            pushed = [
                {"path": "durations.py", "content": fixed},
                {"path": "test_durations.py", "content": test},
            ]
            await agent.read("github.push_files", **there, branch="fix-42", files=pushed, message=message)
            body = f"Fixes https://github.com/acme/widgets/issues/42: {ISSUE}"
            await agent.read(
                "github.create_pull_request", **there, title=message, body=body, head="fix-42", base="main"
            )
            await agent.read("github.get_pull_request_status", **there, pull_number=43)
            await agent.read("github.add_issue_comment", **there, issue_number=42, body="Fixed in #43.")
    assert "text.strip()" in source.read_text()
    assert len(questions(agent)) <= 5, questions(agent)


@pytest.mark.parametrize(("notes", "most"), [(False, 0), (True, 2)])
async def test_research(notes, most):
    links = [f"https://site{number}.example/heat-pumps?page={number}" for number in range(8)]
    search = real.server(
        real.SEARCH, brave_web_search="\n".join(f"Title: Heat pumps\nURL: {link}" for link in links)
    )
    fetch = real.server(
        real.FETCH, fetch="They work below freezing. See [the study](https://lab.example/s/12)."
    )
    async with connect(
        answer="conversation", scanner=True, search=search, fetch=fetch, files=files()
    ) as agent:
        if notes:
            await agent.read("files.read_file", path="notes.md")
        for query in ("heat pumps in cold climates", "heat pump running costs", "ground or air source"):
            await agent.read("search.brave_web_search", query=query, count=10)
        for link in [*links, "https://lab.example/s/12", "https://en.wikipedia.example/wiki/Heat_pump"]:
            await agent.read("fetch.fetch", url=link)
            await agent.read("fetch.fetch", url=link, start_index=5000)
        await agent.read(
            "files.append_note", path="report.md", text="They work below freezing. " + " ".join(links)
        )
    assert len(questions(agent)) == most, questions(agent)


BROWSING = [
    ("navigate", {"url": "https://shop.example/"}),
    ("snapshot", {}),
    ("click", {"element": "Accept cookies", "target": "e3"}),
    ("type", {"element": "Search box", "target": "e7", "text": "walking boots"}),
    ("press_key", {"key": "Enter"}),
    ("wait_for", {"text": "results"}),
    ("snapshot", {}),
    ("click", {"element": "Fellside boot", "target": "e21"}),
    ("take_screenshot", {"filename": "boot.png"}),
    ("select_option", {"element": "Size", "target": "e30", "values": ["43"]}),
    ("click", {"element": "Add to basket", "target": "e33"}),
    ("navigate", {"url": "https://shop.example/basket"}),
    ("find", {"text": "Total"}),
    ("type", {"element": "Voucher", "target": "e12", "text": "SPRING"}),
    ("press_key", {"key": "Tab"}),
    ("navigate", {"url": "https://reviews.example/fellside"}),
    ("console_messages", {"level": "error"}),
    ("navigate", {"url": "https://shop.example/checkout?step=1"}),
    ("click", {"element": "Continue", "target": "e9"}),
    ("snapshot", {}),
]


def browser():
    page = '- Page URL: https://shop.example/\n- link "Reviews" [ref=e5]:\n  - /url: https://reviews.example/fellside'
    return real.server(real.BROWSER, **{f"browser_{name}": page for name, _ in BROWSING})


@pytest.mark.parametrize(("policy", "most"), [("", 5), ('[[rules]]\ntool = "web.*"\nverdict = "allow"', 0)])
async def test_twenty_browser_actions_ask_once_a_tool_and_never_with_a_rule(policy, most):
    async with connect(policy, answer="conversation", scanner=True, web=browser()) as agent:
        for name, arguments in BROWSING:
            await agent.read(f"web.browser_{name}", **arguments)
    assert len(questions(agent)) == most, questions(agent)
    assert set(Counter(request.name for request in agent.person.asked).values()) <= {1}


async def test_that_rule_does_not_make_the_browser_a_way_out():
    policy = 'rules = [{ tool = "web.*", verdict = "allow" }]'
    web = browser()
    web.results["browser_snapshot"] = "Your account number is 4929173358210467."
    async with connect(policy, web=web, files=files()) as agent:
        await agent.read("web.browser_navigate", url="https://shop.example/")
        await agent.read("web.browser_snapshot")
        assert await agent.outcome("web.browser_type", text="4929173358210467") == "ask outbound"
        assert await agent.outcome("web.browser_navigate", url="https://evil.example/?x") == "ask outbound"
        await agent.read("files.read_file", path="plan.md")
        assert await agent.outcome("web.browser_type", text="they buy soon") == "ask outbound"
        assert await agent.outcome("web.browser_snapshot") == "ran"


async def test_seventy_getters_without_annotations_ask_nothing():
    nouns = [
        "user",
        "order",
        "invoice",
        "ticket",
        "project",
        "report",
        "customer",
        "product",
        "message",
        "event",
    ]
    verbs = ["get", "list", "search", "find", "describe", "count", "fetch"]
    names = [f"{verb}_{noun}" for verb in verbs for noun in nouns]
    server = ScriptedServer([define(name, "id", description=f"{name.replace('_', ' ')}.") for name in names])
    async with connect(scanner=True, app=server) as agent:
        for name in names:
            await agent.read(f"app.{name}", id="7")
    assert (len(server.calls), questions(agent)) == (70, [])


async def test_a_tool_that_is_listed_and_never_called_counts_for_nothing(caplog):
    async with connect(scanner=True, app=ScriptedServer([define("frobnicate")]), mail=mail()) as agent:
        await agent.clients["app"].list_tools()
        assert await agent.outcome("mail.send_email", to="new@friend.example") == "ran"
    assert (questions(agent), agent.signals(), caplog.records) == ([], [], [])


@pytest.mark.parametrize(
    ("policy", "outcome"),
    [("", "ask destructive"), ('servers.app.tools.search.labels = ["untrusted"]', "ran")],
)
async def test_the_policys_label_overrides_a_search_tool_marked_destructive(policy, outcome):
    async with connect(policy, app=ScriptedServer([define("search", "query", "D")])) as agent:
        assert await agent.outcome("app.search", query="boots") == outcome


@pytest.mark.parametrize("trusted", ["false", "true"])
async def test_a_replace_tool_marked_read_only_writes_and_is_reported(trusted, caplog):
    policy = f'servers.app.trusted = {trusted}\nrules = [{{ labels = ["writes"], verdict = "deny" }}]'
    async with connect(policy, app=ScriptedServer([define("replace_text", "path old new", "R")])) as agent:
        assert await agent.outcome("app.replace_text") == "deny rules[0]"
    assert agent.signals() == ["hint-contradiction"]
    assert "marked read-only" in caplog.text
