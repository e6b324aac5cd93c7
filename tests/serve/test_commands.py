"""`proxy --print-config`, and `tokens`."""

import json
import time
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mcpshield.cli import app
from mcpshield.errors import ShieldError
from mcpshield.operations.configs import read_config
from mcpshield.serve import tokens
from mcpshield.store.opening import open_store

LOCAL = {"command": "npx", "args": ["-y", "notes", "--name", "x"], "env": {"REGION": "${input:region}"}}
REMOTE = {"type": "http", "url": "https://example.com/mcp", "headers": {"X-Key": "${input:key}"}}
WRAPPED = ("proxy", "--name", "notes", "--env", "REGION", "--", "npx", "-y", "notes", "--name", "x")


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def printed(path, text, *options):
    path.write_text(text, encoding="utf-8", newline="")
    result = run("proxy", "--print-config", path, *options)
    assert path.read_bytes() == text.encode()
    (new := path.with_stem("wrapped")).write_text(result.stdout)
    return result, new


@pytest.mark.parametrize(
    "shape",
    [
        lambda servers: {"mcpServers": servers},
        lambda servers: {"servers": servers},
        lambda servers: {"mcp": {"servers": servers}},
        lambda servers: {"projects": {"/app": {"mcpServers": servers}}},
    ],
)
def test_every_server_is_wrapped_once_and_the_rest_is_kept(tmp_path, shape):
    text = json.dumps({"theme": "dárk", **shape({"notes": LOCAL, "site": REMOTE})}, indent=1)
    result, new = printed(tmp_path / "mcp.json", f"\ufeff// mine\r\n{text[:-1]},}}")
    assert (result.exit_code, json.loads(result.stdout)["theme"]) == (0, "dárk")
    notes, site = read_config(new)
    assert (Path(notes.command).stem, notes.args, notes.env) == ("mcpshield", WRAPPED, LOCAL["env"])
    assert site.args[3:] == ("--url", REMOTE["url"], "--header", "X-Key=MCP_HEADER_X_KEY")
    assert (site.entry["type"], site.url, site.env) == ("stdio", None, {"MCP_HEADER_X_KEY": "${input:key}"})
    assert run("proxy", "--print-config", new).stdout == result.stdout


def test_opencode_and_codex_keep_their_own_forms(tmp_path):
    entry = {"type": "local", "command": ["npx", *LOCAL["args"]], "environment": LOCAL["env"]}
    result, _ = printed(tmp_path / "opencode.json", json.dumps({"mcp": {"notes": entry, "site": REMOTE}}))
    servers = json.loads(result.stdout)["mcp"]
    assert tuple(servers["notes"]["command"][1:]) == WRAPPED
    assert servers["site"].keys() == {"type", "command", "environment"}

    result, _ = printed(
        tmp_path / "config.toml",
        '[mcp_servers.site]\nurl = "https://example.com"\nbearer_token_env_var = "SITE"',
    )
    site = tomllib.loads(result.stdout)["mcp_servers"]["site"]
    assert (site["env"], site["env_vars"]) == ({"MCP_HEADER_AUTHORIZATION": "Bearer ${SITE}"}, ["SITE"])


def test_what_cannot_be_wrapped_is_named_and_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.toml").touch()
    servers = {"old": {"type": "sse", "url": "https://example.com/sse"}, "empty": {}, "notes": LOCAL}
    result, new = printed(
        tmp_path / "mcp.json", json.dumps({"mcpServers": servers}), "--policy", "policy.toml"
    )
    assert result.exit_code == 1
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["old", "empty"]
    assert read_config(new)[2].args[3:5] == ("--policy", str(tmp_path / "policy.toml"))


def test_a_server_cannot_pass_for_wrapped_by_its_arguments(tmp_path):
    entry = {"command": "node", "args": ["server.js", "mcpshield", "proxy"]}
    _, new = printed(tmp_path / "mcp.json", json.dumps({"mcpServers": {"notes": entry}}))
    assert read_config(new)[0].args == ("proxy", "--name", "notes", "--", "node", *entry["args"])


def test_two_projects_servers_of_one_name_get_their_own_pins(tmp_path):
    projects = {f"/{name}": {"mcpServers": {"db": {"command": name}}} for name in "ab"}
    _, new = printed(tmp_path / "claude.json", json.dumps({"projects": projects}))
    assert [server.args[2] for server in read_config(new)] == ["db in /a", "db in /b"]


def test_tokens_are_made_listed_reset_and_revoked(tmp_path, monkeypatch):
    (policy := tmp_path / "team.toml").write_text('roles.agent.tools = ["*"]')
    token = run("tokens", "create", "ada", "--role", "agent", "--policy", policy).stdout.strip()
    run("tokens", "create", "bob", "--role", "agent", "--days", 1)
    ada = tokens.principals(open_store(None))[tokens.hashed(token)]
    assert ada.conversation in run("tokens", "list").stdout
    run("tokens", "reset", "ada")
    assert ada.conversation not in run("tokens", "list").stdout
    for arguments, problem in [
        (["create", "ada", "--role", "agent"], "has a token already"),
        (["create", "eve", "--role", "agnet", "--policy", policy], "no role 'agnet'.*agent"),
        (["create", "a\nb", "--role", "agent"], "a principal's name"),
        (["create", "eve", "--role", "agent", "--days", 0], "positive number"),
        (["create", "eve", "--role", "agent", "--days", 1e20], "up to 36500"),
        (["revoke", "eve"], "nobody called"),
    ]:
        with pytest.raises(ShieldError, match=problem):
            run("tokens", *arguments)
    run("tokens", "revoke", "ada")
    assert [each["name"] for each in json.loads(run("tokens", "list", "--json").stdout)] == ["bob"]
    later = time.time() + 86401
    monkeypatch.setattr(time, "time", lambda: later)
    assert run("tokens", "list").stdout == "Nobody has a token.\n"
