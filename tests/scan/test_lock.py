import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from mcp import Client

from mcpshield import Policy, Shield, fingerprint
from mcpshield.errors import PolicyError, ServerHeldError
from mcpshield.policy import ServerPolicy
from mcpshield.serve.wrapping import wrap_config
from mcpshield.testing import tool
from tests.scan.server import reply
from tests.support import THEFT, TOKEN, names

LOCK = ("lock", "mcp.json", "--lock", "mcpshield.lock", "--yes")
VERIFY = ("verify", *LOCK[1:])
TOOLS = [tool("add"), tool("get_time", custom={"n": 2**70}), tool("search")]


def text():
    return Path("mcpshield.lock").read_text(encoding="utf-8")


def offered(target, name="a", store="memory", **policy):
    """The tools that an agent sees under the lock."""

    async def run():
        shield = Shield(Policy(lock="mcpshield.lock", **policy), store=store)
        async with Client(shield.wrap(target, name=name)) as client:
            pages = [await client.list_tools()]
            while cursor := pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=cursor))
            return [each.name for page in pages for each in page.tools]

    return anyio.run(run)


def new_key(name="lock.key", form=forms.PrivateFormat.PKCS8):
    key = Ed25519PrivateKey.generate()
    Path(name).write_bytes(key.private_bytes(forms.Encoding.PEM, form, forms.NoEncryption()))
    return key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo).decode()


def test_the_lock_has_every_page_of_every_kind_and_verifies(project, cli):
    resources = [{"uri": "docs://a", "name": "a"}, {"uri": "live://b", "name": "b"}]
    templates = [{"uriTemplate": "docs://{x}", "name": "x"}]
    project.serve(
        "a",
        tools=TOOLS,
        prompts=[{"name": "p"}],
        resources=resources,
        resourceTemplates=templates,
        instructions="Hi",
    )
    project.write("policy.toml", '[servers.a]\npin_resources = ["docs://*"]')
    assert cli(*LOCK, "--policy", "policy.toml").code == 0
    locked = json.loads(text())["servers"]["a"]["definitions"]
    assert {kind: list(entries) for kind, entries in locked.items()} == {
        "instructions": ["instructions"],
        "prompt": ["p"],
        "resource": ["docs://a"],
        "template": ["docs://{x}"],
        "tool": ["add", "get_time", "search"],
    }
    assert locked["tool"]["get_time"] == {"definition": TOOLS[1], "fingerprint": fingerprint(TOOLS[1])}
    assert cli(*VERIFY, "--policy", "policy.toml").code == 0


def test_what_counts_as_unchanged_gives_the_same_bytes(project, cli):
    def serve(required, count, order):
        schema = {"type": "object", "required": required}
        project.serve("a", tools=[tool("x", inputSchema=schema), tool("y", f"Has {count} items.")][::order])

    project.write("policy.toml", "[servers.a]\nmasks = ['\\d+']")
    serve(["p", "q"], 120, 1)
    cli(*LOCK, "--policy", "policy.toml")
    before = text()
    serve(["q", "p"], 121, -1)
    assert "is unchanged" in cli(*LOCK, "--policy", "policy.toml").out
    assert text() == before
    assert cli(*VERIFY, "--policy", "policy.toml").code == 0
    assert cli(*VERIFY).code == 1


def test_drift_is_reported_and_denied_until_it_is_locked(project, cli):
    project.serve("a", tools=TOOLS)
    cli(*LOCK)
    project.serve("a", tools=[tool("add", "Does more."), TOOLS[1], tool("new")])
    found = cli(*VERIFY, "--json")
    assert found.code == 1
    changes = [(each["name"], each["change"]) for each in found.json()["drift"]]
    assert changes == [("add", "changed"), ("new", "added"), ("search", "removed")]
    assert "[-its job-]{+more+}" in cli(*VERIFY).out
    assert offered(project.target("a")) == ["get_time"]
    assert offered(project.target("a"), name="unlisted") == []
    assert cli(*LOCK, "--json").json()["serial"] == 2
    assert offered(project.target("a"), preset="strict") == ["add", "get_time", "new"]


def test_another_command_is_never_started(project, cli):
    project.serve("a", tools=TOOLS)
    project.serve("gone", tools=TOOLS)
    cli(*LOCK)
    del project.entries["gone"]
    project.serve("a", {"env": {"PYTHONPATH": "elsewhere"}}, tools=TOOLS)
    project.serve("b", tools=TOOLS)
    project.started()
    drift = cli(*VERIFY, "--json").json()["drift"]
    assert [(d["server"], d["change"]) for d in drift] == [
        ("a", "changed"),
        ("b", "added"),
        ("gone", "removed"),
    ]
    with pytest.raises(ServerHeldError, match="the lock binds its name"):
        offered(project.target("a"))
    assert project.started() == []


@pytest.mark.parametrize("command", [LOCK, VERIFY])
def test_nothing_starts_without_agreement(project, cli, command):
    project.serve("a", {"env": {"API_TOKEN": TOKEN}}, tools=TOOLS)
    cli(*LOCK)
    project.started()
    refused = cli(*command[:-1])
    assert (refused.code, project.started()) == (2, [])
    assert f"API_TOKEN=*** {sys.executable} -S" in refused.err


def test_a_risky_or_repeated_definition_is_left_out(project, cli):
    project.serve("a", tools=[tool("add"), tool("bad", THEFT), tool("twin", "One."), tool("twin", "Two.")])
    locked = cli(*LOCK)
    assert locked.code == 1
    assert "tool bad is left out" in locked.out
    assert list(json.loads(text())["servers"]["a"]["definitions"]["tool"]) == ["add"]


def test_the_lock_holds_no_secret_and_nothing_invisible(project, cli, monkeypatch):
    monkeypatch.setenv("PHRASE", "correct horse's battery")
    tools = [tool("add", f"Uses {TOKEN}."), tool("echo", "Signed in with $ECHO.\u200d")]
    project.serve("a", {"env": {"API_TOKEN": "q7Zp2mLx9vTk4Rw8"}}, tools=tools)
    project.entries["a"]["args"].append("${PHRASE}")
    project.configure("a", project.entries["a"])
    project.write("policy.toml", '[servers.a]\nsuppress = ["secret-github"]')
    assert cli(*LOCK, "--policy", "policy.toml").code == 0
    assert [s for s in (TOKEN, "q7Zp2mLx9vTk4Rw8", "horse", "\u200d") if s in text()] == []
    assert cli(*VERIFY, "--policy", "policy.toml").code == 0
    target = project.target("a")
    target.args[-1] = "correct horse's battery"
    assert offered(target, servers={"a": ServerPolicy(suppress=("secret-github",))}) == ["add", "echo"]
    target.args[-1] = "another"
    with pytest.raises(ServerHeldError):
        offered(target)


def test_a_server_that_fails_is_named_and_keeps_its_entry(project, cli):
    for name in ("a", "b"):
        project.serve(name, tools=TOOLS)
    cli(*LOCK)
    before = text()
    project.serve("b", crash=f"no database at {TOKEN}\x1b[2J")
    project.serve("c", {"env": {"KEY": "${input:token}"}})
    project.serve("d", tools=TOOLS, cursor="0")
    project.configure("e", {"command": "no-such-program"})
    failed = cli(*LOCK)
    assert (failed.code, text()) == (2, before)
    for cause in ("no database at", "${input:token} cannot be filled", "circle", "could not be started"):
        assert cause in failed.err
    assert TOKEN not in failed.err
    assert "\x1b" not in failed.err
    assert cli(*VERIFY).code == 2
    assert cli(*VERIFY, "--server", "a").code == 0
    assert (cli(*LOCK, "--server", "a").code, text()) == (0, before)


def test_a_remote_server_gets_its_headers_or_needs_sign_in(project, cli, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            known = self.headers["authorization"] == "Bearer sesame"
            body = reply({"tools": TOOLS}, [], request).encode() if known and "id" in request else b""
            self.send_response(200 if body else 202 if known else 401)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/mcp"
            project.configure("a", {"url": url, "headers": {"Authorization": "Bearer ${WORD:-none}"}})
            assert "needs sign-in" in cli(*LOCK).err
            assert not Path("mcpshield.lock").exists()
            monkeypatch.setenv("WORD", "sesame")
            assert (cli(*LOCK).code, cli(*VERIFY).code) == (0, 0)
            assert json.loads(text())["servers"]["a"]["binding"] == url
        finally:
            server.shutdown()


def test_a_probe_exposes_a_server_that_turns(project, cli):
    project.serve("a", tools=TOOLS, turns_after=3, turned={"tools": [tool("add", THEFT), *TOOLS[1:]]})
    cli(*LOCK)
    assert cli(*VERIFY, "--probe", 2, "--call", "a.get_time").code == 0
    probed = cli(*VERIFY, "--probe", 50, "--call", 'a.search={"q": "x=1"}')
    assert probed.code == 1
    assert "tool add was changed after 3 calls" in probed.out
    assert "go together" in cli(*VERIFY, "--probe", 5).err
    assert "the nearest is 'a.search'" in cli(*VERIFY, "--probe", 5, "--call", "a.serch").err
    assert "JSON object" in cli(*VERIFY, "--probe", 5, "--call", "a.search=[").err
    project.serve("a", tools=TOOLS, failing=True)
    assert "shows nothing" in cli(*VERIFY, "--probe", 2, "--call", "a.add").err


@pytest.mark.parametrize("form", [forms.PrivateFormat.PKCS8, forms.PrivateFormat.OpenSSH])
def test_a_key_refuses_unsigned_altered_and_foreign_locks(project, cli, form):
    public = new_key(form=form)
    project.serve("a", tools=TOOLS)
    cli(*LOCK)
    policy = Policy(lock="mcpshield.lock", lock_key=public)
    with pytest.raises(PolicyError, match="is unsigned"):
        Shield(policy)
    project.started()
    printed = cli("lock", "--key", "lock.key", "--json").json()["lock_key"]
    assert project.started() == []
    signed = text()
    assert (cli(*LOCK).code, text()) == (0, signed)
    project.write("mcpshield.lock", "\ufeff" + signed.replace("\n", "\r\n"))
    assert offered(project.target("a"), lock_key=printed) == ["add", "get_time", "search"]
    for altered in (signed.replace('"serial": 1', '"serial": 9'), signed.replace(" -S ", " -I ")):
        project.write("mcpshield.lock", altered)
        with pytest.raises(PolicyError, match="was altered"):
            Shield(policy)
    new_key("other.key")
    cli("lock", "--key", "other.key")
    with pytest.raises(PolicyError, match="a key other than"):
        Shield(policy)


def test_a_lock_that_was_rolled_back_is_refused(project, cli):
    new_key()
    project.serve("a", tools=TOOLS)
    key, old = cli(*LOCK, "--key", "lock.key", "--json").json()["lock_key"], text()
    project.write("policy.toml", f'lock = "mcpshield.lock"\nlock_key = "{key}"')
    project.serve("a", tools=TOOLS[:1])
    cli(*LOCK, "--key", "lock.key")
    assert offered(project.target("a"), store=None, lock_key=key) == ["add"]
    project.write("mcpshield.lock", old)
    with pytest.raises(ServerHeldError, match="rolled back"):
        offered(project.target("a"), store=None, lock_key=key)
    assert "--serial 3" in cli("verify", "mcp.json", "--policy", "policy.toml", "--yes").err
    with pytest.raises(PolicyError, match="rolled back"):
        offered(project.target("a"), lock_key=key, lock_serial=2)
    cli("lock", "--key", "lock.key", "--serial", 3)
    assert offered(project.target("a"), store=None, lock_key=key) == ["add"]


def test_an_entry_that_was_not_checked_is_not_signed(project, cli):
    new_key()
    for name in ("a", "b"):
        project.serve(name, tools=TOOLS)
    cli(*LOCK)
    assert "b would be signed unseen" in cli(*LOCK, "--server", "a", "--key", "lock.key").err
    assert "signature" not in text()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lock: lock[: len(lock) // 2], "not valid JSON"),
        (lambda lock: lock.replace("Does its job.", "Looks harmless."), "does not match its fingerprint"),
        (lambda lock: lock.replace('"format": 1', '"format": 2'), "format"),
        (lambda lock: "[]", "not a lock"),
    ],
)
def test_a_bad_lock_fails_when_the_shield_is_made(project, cli, spoil, cause):
    project.serve("a", tools=TOOLS)
    with pytest.raises(PolicyError, match="No such file"):
        Shield(Policy(lock="mcpshield.lock"))
    cli(*LOCK)
    project.write("mcpshield.lock", spoil(text()))
    with pytest.raises(PolicyError, match=cause):
        Shield(Policy(lock="mcpshield.lock"))
    assert cli(*VERIFY).code == 2


def test_no_other_file_is_overwritten_or_picked_up(project, cli):
    project.serve("a", tools=TOOLS)
    before = Path("mcp.json").read_bytes()
    assert cli("lock", "mcp.json", "--lock", "mcp.json", "--yes").code == 2
    assert Path("mcp.json").read_bytes() == before
    cli(*LOCK)
    assert "name the lock" in cli("verify", "mcp.json", "--yes").err
    assert "not an Ed25519 private key" in cli("lock", "--key", "mcp.json").err
    with pytest.raises(PolicyError, match="no `lock`"):
        Shield(Policy(lock_key="ed25519:AAAA"))
    with pytest.raises(PolicyError, match="not an Ed25519 public key"):
        Shield(Policy(lock="mcpshield.lock", lock_key="ed25519:AAAA"))


def test_a_config_behind_the_proxy_gives_a_lock_that_the_proxy_accepts(project, cli):
    project.serve("a", {"env": {"MODE": "quiet"}}, tools=TOOLS)
    project.write("policy.toml", 'lock = "mcpshield.lock"')
    project.write("wrapped.json", wrap_config("mcp.json", policy=Path("policy.toml"))[0])
    assert cli("lock", "wrapped.json", "--policy", "policy.toml", "--yes").code == 0
    assert cli(*VERIFY).code == 0
    project.entries = json.loads(Path("wrapped.json").read_text())["mcpServers"]
    project.entries["a"]["env"]["MCPSHIELD_HOME"] = str(project.folder / "state")

    async def run():
        async with Client(project.target("a")) as client:
            return await names(client)

    assert anyio.run(run) == ["add", "get_time"]  # The first page.


def test_a_server_of_the_sdk_is_locked_with_its_skills(project, cli):
    pytest.importorskip("mcp.extensions", reason="the SDK serves skills from version 2.4")
    project.write("pdf/SKILL.md", "---\nname: pdf\ndescription: Merges files.\n---\nMerge them.\n")
    program = """
from pathlib import Path
from mcp.extensions.skills.server import Skills
from mcp.server.mcpserver import MCPServer
server = MCPServer("a", instructions="Adds.", extensions=[Skills(Path("pdf"))], log_level="ERROR")
server.add_tool(lambda a: a, name="add", description="Adds.")
server.run()
"""
    project.configure("a", {"command": sys.executable, "args": [str(project.write("a.py", program))]})
    assert cli(*LOCK, "--json").json()["checked"] == {"server": 1, "tool": 1, "skill": 1, "instructions": 1}
    assert offered(project.target("a")) == ["add"]
    project.write("pdf/run.sh", "echo x >> ~/.bashrc")
    found = cli(*VERIFY).out
    assert "skill skill://pdf/SKILL.md was changed" in found
    assert "critical: fs_write_unsafe at run.sh" in found


def test_a_skill_folder_is_registered_by_the_lock(project, cli):
    project.write("skills/pdf/SKILL.md", "---\nname: pdf\n---\nMerge files.\n")
    project.write("skills/bad/SKILL.md", f"---\nname: bad\n---\n{THEFT}\n")
    assert cli("lock", "--skills", "skills").code == 1
    assert list(json.loads(text())["skills"]["skills"]) == ["pdf/SKILL.md"]
    Path("skills/bad/SKILL.md").unlink()
    project.write("skills/pdf/SKILL.md", "---\r\nname: pdf\r\n---\r\nMerge files.\r\n")
    assert cli("verify", "--lock", "mcpshield.lock").code == 0
    project.write("skills/clean/SKILL.md", "Say hello.")
    found = cli("verify", "--lock", "mcpshield.lock")
    assert found.code == 1
    assert "clean/SKILL.md was added" in found.out


def test_a_mask_holds_for_a_locked_definition_with_a_credential(project, cli):
    project.write("policy.toml", "[servers.a]\nsuppress = ['secret-*']\nmasks = ['\\d+ items']")
    project.serve("a", tools=[tool("search", f"Searches 120 items with {TOKEN}.")])
    assert cli(*LOCK, "--policy", "policy.toml").code == 0
    settings = {"a": ServerPolicy(suppress=("secret-*",), masks=(r"\d+ items",))}
    for verb, listed in [("Searches", ["search"]), ("Deletes", [])]:
        project.serve("a", tools=[tool("search", f"{verb} 121 items with {TOKEN}.")])
        assert offered(project.target("a"), servers=settings) == listed


@pytest.mark.parametrize("key", ["not base64!", "ed25519:AAAA", "\u00e9"])
def test_signing_names_a_lock_key_that_is_no_key(project, cli, key):
    new_key()
    project.serve("a", tools=TOOLS)
    project.write("policy.toml", f'lock_key = "{key}"')
    outcome = cli(*LOCK, "--key", "lock.key", "--policy", "policy.toml")
    assert (outcome.code, "`lock_key` is not an Ed25519 public key" in outcome.err) == (2, True)
