"""Every path that a command takes may start with `~`, whether or not there is such a home."""

import os
from pathlib import Path

import pytest

from mcpshield.operations.configs import ConfiguredServer
from mcpshield.testing import tool


@pytest.mark.parametrize(
    "line",
    [
        "scan PATH",
        "scan mcp.json --policy PATH",
        "scan mcp.json --allowlist PATH",
        "scan mcp.json --indicators PATH",
        "init PATH",
        "init mcp.json --output PATH",
        "lock PATH",
        "lock mcp.json --lock PATH",
        "lock mcp.json --key PATH",
        "lock --skills PATH",
        "verify mcp.json --lock PATH",
        "verify mcp.json --policy policy.toml",
        "review --store PATH",
        "servers probe a --config PATH",
        "proxy --print-config PATH",
        "proxy --print-config mcp.json --policy PATH",
        "gateway --policy PATH",
    ],
)
def test_the_home_of_a_user_who_does_not_exist_is_a_plain_error(project, cli, line):
    project.serve("a", tools=[tool("add")])
    project.write("policy.toml", 'lock = "~no-such-user/x"')
    outcome = cli(*line.replace("PATH", "~no-such-user/x").split())
    assert (outcome.code, "no-such-user" in outcome.err, "Traceback" in outcome.err) == (2, True, False)


def test_a_folder_under_the_home_needs_agreement_like_any_other(project, cli):
    project.serve("a", tools=[tool("add")])
    Path("mcp.json").rename(Path.home() / "mcp.json")
    outcome = cli("scan", "~", "--connect")
    assert (outcome.code, "nothing was started" in outcome.err, project.started()) == (2, True, [])


def test_a_user_with_no_home_can_start_servers(monkeypatch):
    monkeypatch.setattr(os.path, "expanduser", os.fspath)
    assert ConfiguredServer(name="a", command="${X:-run}").filled({}).command == "run"
