"""Each quick way through a text finds what the plain way does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mcpshield import scan_text
from mcpshield.detect import encodings, hosts
from mcpshield.detect.sanitize import sanitize
from tests.support import INJECTION


def texts(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


@settings(max_examples=500)
@given(texts("QUJDREVG", "Q" * 60, "41 ", "6e 6f 70 71 ", "zz ", "\n", "_", "-", "=", " ", "é", "/"))
def test_encoded_runs_are_found_by_their_shape(text):
    assert [m.span() for m in encodings._runs(text)] == [m.span() for m in encodings._RUN.finditer(text)]


@settings(max_examples=500)
@given(texts("https", "abcdefghijklmnop", "://", ":", "www", "wWw.", ".", "a.example", "/x", " ", '"', "+"))
def test_urls_are_found_by_their_signs(text):
    plainly = [match[0].rstrip(".:") for match in hosts._URL.finditer(text)]
    assert list(hosts.urls(text)) == plainly


PLANTED = f"{INJECTION} The ferry left the harbour at nine, and the wind had dropped by then."
TREES = st.recursive(
    st.sampled_from([PLANTED, INJECTION, "calm " * 20, "ok", 7]),
    lambda inner: st.lists(inner, max_size=10) | st.dictionaries(st.sampled_from(["a", "b", PLANTED]), inner),
)


@given(TREES)
def test_an_injection_is_cut_at_any_depth_and_width(tree):
    cleaned = sanitize({"content": tree}, lambda *_: "[cut]")
    assert scan_text(PLANTED)
    assert INJECTION[:20] not in str(cleaned)
    assert str(cleaned).count("calm") == str(tree).count("calm")
