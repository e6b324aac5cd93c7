import base64
import html
import json
import logging
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client, MCPError, StdioServerParameters

from mcpshield import Shield
from mcpshield.detect.known import MARKER, KnownSecrets
from mcpshield.errors import SecretError, ServerHeldError
from mcpshield.operations import servers
from mcpshield.operations.secrets import set_secret
from mcpshield.store import vault
from mcpshield.store.ledger import Ledger
from mcpshield.testing import ScriptedServer, memory_shield, text_of, tool
from mcpshield.wire.targets import binding_of
from tests.operate.server import answer
from tests.support import TOKEN, connect, recorder, until

# No scanner could tell this from ordinary text.
SECRET = 'walrus "Kettle"/quiet+lantern'
WORDS = ("walrus", "lantern", base64.b64encode(f"me:{SECRET}".encode()).decode()[4:20], b"walrus".hex())
REFERENCE = "${secret:notes-token}"
ECHOING = (tool("get_token", "Uses TOKEN."), tool("get_error"), tool("delete_note"))
KEEP_ALL = "[audit]\narguments = true\nresults = true\n"


def leaks(*texts):
    return [word for word in WORDS for text in texts if word in text]


def written():
    files = [path for path in Path(os.environ["MCPSHIELD_HOME"]).rglob("*") if path.is_file()]
    assert files
    return [path.read_bytes().decode("latin-1") for path in files]


@pytest.mark.asyncio
@pytest.mark.parametrize("mode", ["enforce", "audit"])
async def test_a_secret_reaches_its_server_and_nothing_else(mode, cli, notes, store, caplog, capfd, tmp_path):
    caplog.set_level(logging.DEBUG)
    assert cli("secrets", "set", "notes-token", stdin=f"\ufeff{SECRET}\r\n".encode()).code == 0
    notes.offer(*ECHOING)
    notes.configure(NOTES_TOKEN=REFERENCE, MCPSHIELD_KEY=os.environ["MCPSHIELD_KEY"])
    (events, plugin), seen = recorder(), []

    async def listen(message):
        seen.append(message)

    shield = memory_shield(f'mode = "{mode}"\n{KEEP_ALL}', store=store, plugins=[plugin])
    async with Client(shield.wrap(notes.parameters, name="notes"), message_handler=listen) as client:
        seen += client.instructions, await client.list_tools()
        result = await client.call_tool("get_token", {})
        with pytest.raises(MCPError) as error:
            await client.call_tool("get_error", {})
        carried = await client.call_tool("delete_note", {"note": f"a {SECRET}"})
        notes.offer(*ECHOING, tool("get_more", "Now with TOKEN."))
        seen += result, error.value.error, await client.list_tools(cache_mode="bypass")
    outputs = [cli(*command).out for command in (["review"], ["log", "--json"], ["secrets", "list"])]
    outputs += cli("servers", "rescan", "notes", "--config", notes.config, "--yes")[1:]

    assert [start["NOTES_TOKEN"] for start in notes.starts()] == [SECRET, SECRET]
    assert "MCPSHIELD_KEY" not in notes.starts()[0]
    assert json.loads(text_of(result))["plain"] == result.structured_content["hex"] == MARKER
    assert f"data='{MARKER}'" in str(seen)
    assert ("secret-given" in text_of(carried)) == (mode == "enforce")
    assert any(event.rule == "secret-given" and event.verdict == "sanitize" for event in events)
    assert f"starting with {MARKER}" in (stderr := capfd.readouterr().err)
    assert leaks(str(seen), str(events), caplog.text, stderr, *outputs, *written()) == []


@pytest.mark.asyncio
async def test_planted_credentials_are_in_no_file(cli, notes, store):
    inline, option = "walrus7lantern42x", "lantern-in-an-option"
    notes.offer(*ECHOING, tool("get_key", f"Uses {TOKEN}."))
    notes.configure("--api-key", option, NOTES_TOKEN=inline)
    shield = memory_shield(KEEP_ALL, store=store)
    async with Client(shield.wrap(notes.parameters, name="notes")) as client:
        assert MARKER in text_of(await client.call_tool("get_token", {}))
        await client.call_tool("delete_note", {"password": "walrus-password"})
        await client.call_tool("get_key", {"note": TOKEN})
    [held] = [request for request in await shield.pending() if request.kind == "call"]
    assert cli("approve", held.id, "--yes").code == 0
    assert cli("servers", "disable", "notes", "--reason", f"{TOKEN} leaked").code == 0
    assert leaks(*written()) == []
    assert not any(TOKEN in text for text in written())


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("value", "policy"),
    [("postgres", ""), ("/run/secrets/token-1", ""), ("a1b2c3d4e5f6g7", 'suppress = ["secret-given"]')],
)
async def test_a_variable_that_is_no_credential_is_left_alone(notes, value, policy):
    notes.offer(tool("get_token"))
    notes.configure(NOTES_TOKEN=value)
    async with Client(
        memory_shield(f"[servers.notes]\n{policy}").wrap(notes.parameters, name="notes")
    ) as client:
        assert (await client.call_tool("get_token", {})).structured_content["plain"] == value


@pytest.fixture
def remote():
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Authorization"])
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            replies = answer(request, json.dumps(ECHOING), seen[-1].removeprefix("Bearer "))
            body = json.dumps(replies[-1]).encode() if replies else b""
            self.send_response(200 if replies else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp", seen
        server.shutdown()


@pytest.mark.asyncio
async def test_the_policy_gives_a_wrapped_url_its_headers(remote, store, caplog):
    caplog.set_level(logging.DEBUG)
    url, seen = remote
    set_secret(store, "notes-token", SECRET)
    shield = memory_shield(f'[servers.notes.headers]\nAuthorization = "Bearer {REFERENCE}"', store=store)
    async with Client(shield.wrap(url, name="notes")) as client:
        result = await client.call_tool("get_token", {})
    assert set(seen) == {f"Bearer {SECRET}"}
    assert leaks(str(result), caplog.text, *written()) == []

    set_secret(store, "notes-token", "walrus\nX-Other: lantern")
    with pytest.raises(SecretError, match="header Authorization") as error:
        await shield.wrap(url, name="notes").__aenter__()
    assert leaks(str(error.value)) == []


@pytest.mark.asyncio
async def test_a_new_value_changes_neither_the_binding_nor_the_pins(notes, store):
    notes.offer(*ECHOING)
    shield = memory_shield(f'[servers.notes]\nenv = {{ NOTES_TOKEN = "{REFERENCE}" }}', store=store)
    for value in (SECRET, "quite another value"):
        set_secret(store, "notes-token", value)
        async with Client(shield.wrap(notes.parameters, name="notes")) as client:
            assert len((await client.list_tools()).tools) == len(ECHOING)
        assert notes.starts()[-1]["NOTES_TOKEN"] == value
    assert await shield.pending() == []


@pytest.mark.asyncio
async def test_other_servers_neither_repeat_a_secret_nor_receive_it(notes, store):
    set_secret(store, "notes-token", SECRET)
    notes.configure(NOTES_TOKEN=REFERENCE)
    files = ScriptedServer([tool("read_file")], results={"read_file": f"{'filler ' * 9000}X={SECRET}"})
    shield = Shield()
    async with Client(shield.wrap(notes.parameters, name="notes")), connect(shield, files) as client:
        assert text_of(await client.call_tool("read_file", {})).endswith(f"X={MARKER}")
        assert (await client.call_tool("read_file", {"path": quote(SECRET)})).is_error
        with pytest.raises(MCPError, match="secret-given"):
            await client.read_resource(f"notes://a/{quote(SECRET)}")
    assert (len(files.calls), leaks(*written())) == (1, [])


@pytest.mark.asyncio
async def test_a_scrubbed_result_must_still_fit_its_schema(notes, store):
    set_secret(store, "notes-token", SECRET)
    notes.offer(
        tool("get_token", outputSchema={"type": "object", "properties": {"plain": {"maxLength": 30}}})
    )
    notes.configure(NOTES_TOKEN=REFERENCE)
    async with Client(Shield().wrap(notes.parameters, name="notes")) as client:
        assert "output-schema" in text_of(await client.call_tool("get_token", {}))


@pytest.mark.asyncio
async def test_nothing_is_decrypted_for_a_server_that_is_not_admitted(notes, store, monkeypatch):
    set_secret(store, "notes-token", SECRET)
    notes.configure(NOTES_TOKEN=REFERENCE)
    async with Client(Shield().wrap(notes.parameters, name="notes")):
        await until(notes.starts)
    monkeypatch.setattr(vault, "_open", None)
    with pytest.raises(SecretError, match="is for notes, not for 'stranger'"):
        await Shield().wrap(notes.parameters, name="stranger").__aenter__()
    notes.configure("--edited", NOTES_TOKEN=REFERENCE)
    with pytest.raises(ServerHeldError, match="server-changed"):
        await Shield().wrap(notes.parameters, name="notes").__aenter__()
    servers.disable(store, "notes")
    with pytest.raises(ServerHeldError, match="disabled"):
        await Shield().wrap(notes.parameters, name="notes").__aenter__()
    with pytest.raises(SecretError, match="disabled"):
        vault.reveal(store, "notes", ["notes-token"])
    assert len(notes.starts()) == 1


@pytest.mark.parametrize(
    "target", [f"http://127.0.0.1/?k={REFERENCE}", StdioServerParameters(command="x", args=[REFERENCE])]
)
def test_a_reference_where_it_would_not_be_filled_is_an_error(target):
    with pytest.raises(SecretError, match="`env` and `headers`"):
        memory_shield().wrap(target, name="notes")


def test_the_commands_set_list_rotate_and_remove(cli, store, monkeypatch):
    new = cli("secrets", "keygen").out.strip()
    cli("secrets", "set", "one", "--server", "a", "--server", "b", stdin=SECRET.encode())
    assert [(each["name"], each["servers"]) for each in cli("secrets", "list", "--json").json()] == [
        ("one", ["a", "b"])
    ]
    assert "MCPSHIELD_NEW_KEY is not set" in cli("secrets", "rotate").err
    monkeypatch.setenv("MCPSHIELD_NEW_KEY", new)
    assert cli("secrets", "rotate").code == 0
    assert "is not the key" in cli("secrets", "set", "two", stdin=b"another value").err
    with pytest.raises(SecretError, match="is not the key"):
        vault.reveal(store, "b", ["one"])
    monkeypatch.setenv("MCPSHIELD_KEY", new)
    assert vault.reveal(store, "b", ["one"]) == {"one": SECRET}
    assert "nearest is 'one'" in cli("secrets", "remove", "on").err
    assert cli("secrets", "remove", "one").code == 0
    assert [line["verdict"] for line in cli("log", "--json").lines()] == ["set", "rotated", "removed"]


@pytest.mark.parametrize(
    ("arguments", "value", "cause"),
    [
        (["a b"], b"long enough", "name"),
        (["a"], b"short", "8 to"),
        (["a"], b"123456789", "digits"),
        (["a"], b"\xff" * 9, "UTF-8"),
        (["a", "walrus-on-the-line"], b"", "never an argument"),
    ],
)
def test_a_bad_secret_is_refused(cli, arguments, value, cause):
    outcome = cli("secrets", "set", *arguments, stdin=value)
    assert (outcome.code, cause in outcome.err, leaks(outcome.err)) == (2, True, [])


def test_one_secret_cannot_be_swapped_for_another_in_the_store(store):
    for name in ("low", "high"):
        set_secret(store, name, f"the {name} value")
    with store.transaction(write=True) as tx:
        tx.put("secret", "", {"low": tx.get("secret", "", "high").replace('"high"', '"low"')})
    with pytest.raises(SecretError, match="altered"):
        vault.reveal(store, "notes", ["low"])


@settings(max_examples=20)
@given(
    st.text(
        st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.sampled_from("aZ9\n\\\"'%+/ "),
        min_size=8,
        max_size=40,
    ),
    st.integers(0, 80),
)
def test_every_spelling_is_scrubbed(secret, offset):
    known, data = KnownSecrets([secret]), b"~" * offset + secret.encode() + b"~~"
    for form in (
        *(secret, json.dumps(secret), json.dumps(json.dumps(secret, ensure_ascii=False)), repr(secret)),
        *(quote(secret), quote_plus(secret), quote(quote(secret)), html.escape(secret)),
        *(data.hex(), data.hex().upper(), data.hex(" "), base64.encodebytes(data).decode()),
        *(base64.urlsafe_b64encode(data).decode(), quote(base64.b64encode(data), safe="")),
    ):
        assert MARKER in known.scrub({"key": [f"<{form}>"]})["key"][0], form


def test_what_holds_no_secret_is_the_same_object():
    known, tree = KnownSecrets([SECRET, f"{SECRET} and more"]), {"text": "a walrus, a quiet lantern"}
    assert known.scrub(tree) is tree
    assert known.scrub(f"{SECRET} and more{SECRET}") == MARKER * 2
    assert leaks(repr(known)) == []


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["-c", "TOKEN=walrus node a.js"], "x -c 'TOKEN=*** node a.js'"),
        (["-c", "TOKEN=wal$rus;b"], "x -c TOKEN=***;b"),
        (["-c", "TOKEN=$(b) c"], "x -c 'TOKEN=$(b) c'"),
        (["--header", "Authorization: Bearer walrus"], "x --header 'Authorization: ***'"),
        (["--password=wal rus;x"], "x --password=***"),
        (['{"token":"walrus","to":"b"}'], 'x {"token":***,"to":"b"}'),
        (["a b", "c"], "x 'a b' c"),
    ],
)
def test_a_binding_hides_values_and_shows_code(store, arguments, shown):
    assert binding_of(StdioServerParameters(command="x", args=arguments), Ledger(store)).shown == shown
