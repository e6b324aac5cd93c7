import pytest

from mcpshield import Policy, Shield
from mcpshield.errors import PolicyError
from mcpshield.policy_file import load_policy

GOOD = '# Ours.\npreset = "strict"\n[servers.github.tools."get_*"]\nlabels = ["untrusted"]\n'


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('presett = "strict"', ["`presett`", "'preset'"]),
        ('preset = "strikt"', ["`preset`", "'strict'"]),
        ("[servers.github]\ntrustd = true", ["`servers.github.trustd`", "'trusted'"]),
        ('[servers.github]\ntrusted = "yes"', ["servers.github", "trusted", "bool"]),
        ('[servers.a]\nrecheck = "allways"', ["`servers.a.recheck`", "'always'"]),
        (
            '[servers.a.tools."get_*"]\nlabels = ["privat"]',
            ['`servers.a.tools."get_*".labels[0]`', "'private'"],
        ),
        ('[[rules]]\nverdict = "ask"\n[[rules]]\nverdict = "denny"', ["`rules[1].verdict`", "'deny'"]),
        ('[[rules]]\ntool = "*"', ["rules[0]", "verdict"]),
        ('[[rules]]\nrate = "often"', ["rules[0]", "10/minute"]),
        ('[servers.a]\nmasks = ["("]', ["servers.a", "regular expression"]),
        ('[servers.a.tools.b]\nsuppress = ["destructiv"]', ["servers.a.tools.b", "'destructive'"]),
        ("[limits]\npages = 0", ["limits", "pages"]),
        ('egress.deny = ["https://example.com"]', ["egress", "is a URL"]),
        ("preset = ", ["Invalid value"]),
    ],
)
def test_an_error_names_the_file_the_key_and_what_is_nearest(tmp_path, text, parts):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(PolicyError) as raised:
        Shield(path)
    assert [part for part in [str(path), *parts] if part not in str(raised.value)] == []


def test_a_bom_and_crlf_change_nothing(tmp_path):
    (clean := tmp_path / "a.toml").write_bytes(GOOD.encode())
    (saved := tmp_path / "b.toml").write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_policy(saved) == load_policy(clean) != Policy()


def test_a_file_that_is_missing_or_not_utf8_says_so(tmp_path):
    with pytest.raises(PolicyError, match="No such file"):
        load_policy(tmp_path / "none.toml")
    (path := tmp_path / "a.toml").write_text(GOOD, encoding="utf-16")
    with pytest.raises(PolicyError, match="UTF-8"):
        load_policy(path)


def test_a_policy_made_in_code_is_checked_too():
    assert load_policy(Policy(servers={"a": {"trusted": True}})).servers["a"].trusted
    with pytest.raises(PolicyError, match="'strict'"):
        Shield(Policy(preset="strikt"))


def test_nothing_is_read_from_the_working_directory(tmp_path, monkeypatch):
    for name in ("mcpshield.toml", "policy.toml", "mcpshield.lock"):
        (tmp_path / name).write_text('mode = "audit"')
    monkeypatch.chdir(tmp_path)
    assert Shield().policy == Policy()


def test_an_exact_name_wins_over_a_glob_and_lists_add_up():
    tools = {"*": {"labels": ["private"], "suppress": ["a"]}, "get": {"labels": [], "suppress": ["b"]}}
    settings = load_policy(Policy(servers={"s": {"tools": tools}})).servers["s"]
    assert (settings.tool("get").labels, set(settings.tool("get").suppress)) == ((), {"a", "b"})
    assert settings.tool("other").labels == ("private",)


def test_an_empty_file_means_the_defaults_and_says_so(tmp_path, caplog):
    (path := tmp_path / "policy.toml").touch()
    assert load_policy(path) == Policy()
    assert f"{path} has no settings" in caplog.text


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "1" * 5000, "not valid TOML"),
        ('lock = "a\\u0000"', "NUL character"),
    ],
    ids=["deep", "digits", "nul"],
)
def test_whatever_cannot_be_read_is_a_policy_error(tmp_path, text, problem):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(PolicyError, match=problem):
        load_policy(path)
