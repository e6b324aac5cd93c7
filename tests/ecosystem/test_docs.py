"""The examples of the plugin tutorial, the hook reference and the deployment page."""

import ast
import inspect
import json
import re
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest

import mcpshield
from mcpshield import Shield, hookspecs
from mcpshield.testing import ScriptedServer, connect, memory_shield, text, text_of, tool
from tests.ecosystem.pages import ROOT, examples, run

TUTORIAL = examples("plugins.md")
REFERENCE = (ROOT / "docs/hooks.md").read_text()


def public_names():
    rows = re.findall(r"^\| `(mcpshield[\w.]*)` \| (.*) \|$", REFERENCE, re.M)
    return {(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)}


def test_the_first_example_prints_what_the_page_says(capsys):
    exec(TUTORIAL["first.py"], {})
    assert capsys.readouterr().out.startswith("ok\nmcpshield: stopped by rule Discreet.")


def test_the_tutorial_shows_the_files_as_they_are():
    shown = {title: source for title, source in TUTORIAL.items() if title.startswith("plugins/")}
    assert len(shown) == 2
    assert shown == {title: (ROOT / title).read_text() for title in shown}


def test_the_policies_load():
    assert memory_shield(TUTORIAL["policy.toml"]).policy.plugins == ("budget",)
    assert memory_shield(examples("deployment.md")["otel"]).policy.plugins == ("otel",)


def test_the_tutorials_tests_pass(tmp_path):
    (tmp_path / "pyproject.toml").write_text(TUTORIAL["plugins/budget/pyproject.toml"])
    (tmp_path / "test_cap.py").write_text(TUTORIAL["test_cap.py"])
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert " 2 passed in " in done.stdout, done.stdout


@pytest.mark.asyncio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_cache_answers_until_a_write_and_never_for_a_changed_tool(mode):
    cache = (await run(TUTORIAL["cache"], {}))["Cache"](["test.get_note"])
    server = ScriptedServer([tool("get_note"), tool("add_note")])
    async with connect(memory_shield(plugins=[cache]), server, mode=mode) as client:
        for name in ("get_note", "get_note", "add_note", "get_note", "get_note"):
            assert text_of(await client.call_tool(name, {})) == "ok"
        server.tools[0] = tool("get_note", "Does another job.")
        assert (await client.call_tool("get_note", {})).is_error
    assert [name for name, _ in server.calls] == ["get_note", "add_note", "get_note"]


@pytest.mark.asyncio
async def test_the_redactor_cuts_addresses_and_nothing_else():
    redactor = (await run(TUTORIAL["redactor"], {}))["Redactor"]()
    note = {"to": "Bob\nbob@example.com"}
    results = {"get_note": text(json.dumps(note)) | {"structuredContent": note}}
    server = ScriptedServer([tool("get_note", "Questions go to help@example.com.")], results=results)
    async with connect(memory_shield(plugins=[redactor]), server) as client:
        result = await client.call_tool("get_note", {})
    assert result.structured_content == {"to": "Bob\n[mcpshield: redacted personal-email]"}
    assert json.loads(text_of(result)) == result.structured_content


@pytest.mark.asyncio
async def test_the_replica_example(scripted_server, monkeypatch):
    postgres = pytest.importorskip("mcpshield_postgres.testing")
    if postgres.programs() is None:
        pytest.skip("PostgreSQL's server programs are not installed")
    with postgres.temporary_cluster() as cluster:
        monkeypatch.setenv("SHIELD_DATABASE", cluster.url)
        left = await run(examples("deployment.md")["replica"], {"server": scripted_server.transport()})
        assert text_of(left["result"]) == "ok"
        scripted_server.tools[0]["description"] = "Gets another note."
        async with connect(Shield(store=cluster.url), scripted_server, name="notes") as client:
            assert not (await client.list_tools()).tools


def test_the_reference_has_every_hook_with_its_arguments():
    specs = [spec for _, spec in inspect.getmembers(hookspecs) if hasattr(spec, "mcpshield_spec")]
    expected = {f"{spec.__name__}({', '.join(inspect.signature(spec).parameters)})" for spec in specs}
    assert set(re.findall(r"^\| `((?:check|label|find|record)\w*\(.*?\))` \|", REFERENCE, re.M)) == expected


def test_every_public_name_exists():
    assert len(public_names()) > 20
    assert all(hasattr(import_module(module), name) for module, name in public_names())


@pytest.mark.parametrize("plugin", ["budget", "otel", "postgres"])
def test_a_plugin_uses_only_public_names_and_fetches_no_mcpshield(plugin):
    folder = ROOT / "plugins" / plugin
    nodes = [
        node for file in folder.glob("mcpshield_*/*.py") for node in ast.walk(ast.parse(file.read_text()))
    ]
    used = {
        (node.module, alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "mcpshield"
        for alias in node.names
    }
    assert used
    assert used <= public_names() | {("mcpshield", name) for name in mcpshield.__all__}
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert "mcpshield" not in f"{project['dependencies']} {project.get('optional-dependencies')}"
