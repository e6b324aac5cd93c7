"""The official TypeScript client sees the same of npm's everything server, whichever way it gets there."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mcpshield.cli import app
from tests.serve.support import MCPSHIELD

EVERYTHING = Path(__file__).parents[1] / "node/node_modules/.bin/mcp-server-everything"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and EVERYTHING.exists()), reason="needs Node, and `make node`"
)


def tour(**way):
    script = Path(__file__).with_name("client.mjs")
    run = subprocess.run(["node", script, json.dumps(way)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.fixture(scope="module")
def direct():
    seen = tour(command=str(EVERYTHING), args=[])
    assert (len(seen["asked"]), len(seen["progress"])) == (2, 4)
    assert ("enough" in seen["cancelled"], seen["cancelledWasAnswered"]) == (True, False)
    return seen


def test_through_the_proxy(direct):
    arguments = [*MCPSHIELD[1:], "proxy", "--name", "everything", "--", str(EVERYTHING)]
    assert tour(command=MCPSHIELD[0], args=arguments) == direct


def test_through_the_gateway(direct, tmp_path):
    policy = tmp_path / "team.toml"
    policy.write_text(
        f'servers.everything.command = {json.dumps(str(EVERYTHING))}\nroles.agent.tools = ["*"]'
    )
    token = CliRunner().invoke(app, ["tokens", "create", "ada", "--role", "agent"]).stdout.strip()
    command = [*MCPSHIELD, "gateway", "--policy", policy, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+/mcp/everything", gateway.stderr.readline())
            assert tour(url=url, token=token) == direct
        finally:
            gateway.terminate()
        assert "Traceback" not in gateway.stderr.read()
