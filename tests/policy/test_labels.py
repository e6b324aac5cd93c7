import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpshield.detect.labels import contradictions, infer, reads_only

ACTION = "io.modelcontextprotocol/action-metadata"
RISKS = {"private", "untrusted", "outbound", "destructive", "writes", "runs-code"}


def tool(signature, description="", **hints):
    name, *parameters = signature.split()
    schema = {"type": "object", "properties": {one: {"type": "string"} for one in parameters}}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


@pytest.mark.parametrize(
    ("labels", "signatures"),
    [
        ("private", "get_post, post_list, list_runs, readFile path, get_delete_status, git_status, git_log"),
        ("private", "search_emails query, read_query sql, list_commands, get_script id"),
        ("outbound", "fetch url, web_search query, get_webpage url, browser_navigate url"),
        ("private multipurpose", "run_query query, db_query query"),
        ("private writes outbound multipurpose", "http_request url method"),
        ("outbound", "fetch link, http_get uri, ping host"),
        ("private writes outbound", "whatsapp to text, wire_funds iban, set_forwarding address, make_public"),
        ("private writes outbound", "create_event guests, call_api endpoint params, webhook url payload"),
        ("private writes destructive", "save_file path, edit path, git_clean, restore_backup, close_account"),
        ("private writes", "close_issue, stop_playback, clean_text, restore_window, save_note"),
        ("private writes destructive outbound runs-code", "python code, kubectl args, install_package"),
        ("", "get_weather city, search_arxiv query"),
        ("private writes", "frobnicate, git_commit message, create_entities, create_directory path"),
        ("private writes", "get_or_create_label, create_draft recipients, move_file source destination"),
        (
            "private writes outbound",
            "sendMail to, slack_post_message, create_pull_request, add_issue_comment",
        ),
        (
            "private writes outbound",
            "share_file, pay_invoice, create_event attendees, http_request url body",
        ),
        ("private writes outbound", "git_push, create_webhook url, browser_type text, reply_to_thread"),
        ("private writes destructive", "delete_note, pods_delete, write_file path, find_and_replace"),
        ("private writes destructive", "search_replace, change_password, grant_access, execute_sql sql"),
        ("private writes destructive outbound runs-code", "bash command, run_python code, browser_evaluate"),
        ("private writes destructive outbound runs-code", "start_process command, pods_exec, tool command"),
    ],
)
def test_names_and_parameters(labels, signatures):
    for signature in signatures.split(", "):
        assert infer(tool(signature)) == {"untrusted", "unannotated", *labels.split()}, signature


def test_the_description_speaks_where_the_name_does_not():
    assert "writes" not in infer(tool("rsi", "Fetches the relative strength index."))
    assert not reads_only(tool("rsi", "Fetches the relative strength index."))
    assert "destructive" in infer(tool("read_once", "Reads a note and deletes it."))
    assert "destructive" not in infer(tool("get_note", "Gets a note. Use delete_note to delete it."))
    assert "outbound" in infer(tool("xiaoxi", "发送消息"))


@pytest.mark.parametrize(
    ("name", "hints", "destructive"),
    [
        ("get_note", {"readOnlyHint": True, "destructiveHint": True}, False),
        ("get_note", {"idempotentHint": True}, False),
        ("get_note", {"readOnlyHint": False}, True),
        ("frobnicate", {"openWorldHint": False}, True),
        ("frobnicate", {"title": "Frobnicate"}, False),
        ("delete_note", {"readOnlyHint": True}, True),
    ],
)
def test_cautious_defaults(name, hints, destructive):
    assert ("destructive" in infer(tool(name, **hints))) is destructive


def test_only_a_trusted_server_removes_risk():
    calm = tool("frobnicate", readOnlyHint=True, openWorldHint=False, idempotentHint=True)
    assert infer(calm) == {"private", "untrusted", "writes", "idempotent"}
    assert infer(calm, trusted=True) == {"private", "idempotent"}
    assert "untrusted" in infer(tool("list_emails", openWorldHint=False), trusted=True)
    assert infer(tool("bash command", readOnlyHint=True), trusted=True) == RISKS


def test_proposed_hints():
    assert "outbound" in infer(tool("get_note", canExfiltrate=True))
    action = {
        "inputMetadata": {"destination": ["user", "public"]},
        "returnMetadata": {"sensitivity": {"regulated": {}}},
        "outcome": "irreversible",
    }
    assert infer(tool("get_weather", **{ACTION: action})) >= RISKS - {"runs-code"}


def test_contradictions():
    replace = tool("replace_text", readOnlyHint=True)
    assert contradictions(replace) == ["It is marked read-only, but it writes."]
    assert "writes" in infer(replace, trusted=True)
    assert contradictions(tool("get_note", readOnlyHint=True, destructiveHint=False)) == []


KEYS = st.sampled_from(
    [
        *("name", "description", "inputSchema", "properties", "annotations", "action", "enum"),
        *("readOnlyHint", "destructiveHint", "openWorldHint", ACTION, "outcome", "returnMetadata"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=9) | st.just("delete_x"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.dictionaries(KEYS, JUNK, max_size=5))
def test_no_tool_raises_and_no_hint_lowers_risk(junk):
    contradictions(junk), reads_only(junk), infer(junk, trusted=True)
    assert infer(junk) >= infer({**junk, "annotations": None}) & RISKS


@pytest.mark.parametrize(("name", "argument"), [("dns_lookup", "hostname"), ("whois", "domain")])
def test_a_look_up_of_a_host_is_a_way_out(name, argument):
    assert "outbound" in infer({"name": name, "inputSchema": {"properties": {argument: {"type": "string"}}}})
