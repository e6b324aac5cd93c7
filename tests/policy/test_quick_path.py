"""The shortcut for plain arguments never skips what the full checks would find."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mcpshield.detect.destinations import link_local
from mcpshield.detect.encodings import decodings, has_room
from mcpshield.detect.paths import sensitive_path
from mcpshield.detect.secrets import find_secrets
from mcpshield.guards.arguments import is_plain

OWN = ("/home/ann/.local/state/mcpshield", "/srv/app/rules.toml")
PIECES = """
    / / / . .. - _ .ssh .SSH .aws .kube .docker config config.json etc shadow id_rsa proc 1 environ home ann
    .local state mcpshield srv app rules.toml notes 169 254 0251 0xa9 a9fe0707 2851997447 Metadata nip.io
"""
VALUES = st.lists(st.sampled_from([*PIECES.split(), " ", "cat ", "cd ", "curl "]), max_size=8).map("".join)
NAMES = st.sampled_from(["path", "cwd", "url", "host", "command", "query", "other"])


@settings(max_examples=200)
@given(st.dictionaries(NAMES, VALUES | st.integers(0, 2**32), min_size=1, max_size=3))
def test_plain_arguments_name_nothing_forbidden(arguments):
    if is_plain(arguments, "\n".join(map(str, arguments.values())), OWN):
        assert (sensitive_path(arguments, OWN), link_local(arguments)) == (None, None)


TOKENS = "ghp_ AKIA sk- xoxb-1 SG. hvs. npm_ glpat- _KEY TOKEN Ab3dEf7h 0123ABCD 41 6e . - _ /".split()


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*TOKENS, " "]), max_size=12).map("".join))
def test_plain_text_with_no_room_hides_nothing(text):
    if not has_room(text):
        assert (find_secrets(text), list(decodings(text))) == ([], [])


def test_ordinary_arguments_are_plain():
    assert is_plain({"path": "notes/1.md", "size": 1024}, "notes/1.md\n1024\npath\nsize", OWN)
