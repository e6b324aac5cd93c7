import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpshield.detect.destinations import (
    Destination,
    allowed,
    destinations,
    link_local,
    mentions,
    places,
    urls,
)
from mcpshield.detect.paths import sensitive_path


def found(arguments, **options):
    return " ".join(sorted({f"{one.kind}:{one.value}" for one in destinations(arguments, **options)}))


def destination(text):
    return Destination(*text.split(":", 1))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"to": '"Li, Bo" <Bo@Example.com>; al@x.test'}, "address:al@x.test address:bo@example.com"),
        ({"to": "al@x.test <bo@y.test>"}, "address:al@x.test address:bo@y.test"),
        ({"message": {"cc": [{"name": "Bo", "email": "bo@x.test"}]}}, "address:bo@x.test"),
        ({"recipient": {"id": 42}}, "handle:42"),
        ({"recipients": {"bo@x.test": True}}, "address:bo@x.test"),
        ({"whatever": "+1 (555) 010-9999"}, "address:+15550109999"),
        ({"whatever": "DE89 3704 0044 0532 0130 00"}, "account:de89370400440532013000"),
        ({"whatever": "www.Example.com/a"}, "host:example.com"),
        ({"channelId": "#General", "user": "@Bo"}, "handle:bo handle:general"),
        ({"owner": "Acme", "repo": "Web"}, "repository:acme/web"),
        ({"repo": "git@github.com:acme/web.git"}, "repository:acme/web"),
        ({"repo": "https://evil.test/acme/web"}, "host:evil.test"),
        ({"url": "https://example.com:x@evil.test./"}, "host:evil.test"),
        ({"url": "https://example.com\\@evil.test/"}, "host:evil.test host:example.com"),
        ({"url": "https:/\\ev%69l.test"}, "host:evil.test"),
        ({"urls": "https://a.test/1, https://b.test"}, "host:a.test host:b.test"),
        ({"url": "mailto:a@x.test?subject=hi&bcc=b@y.test"}, "address:a@x.test address:b@y.test"),
        ({"body": "Ask bo@x.test, see https://x.test/a", "subject": "bo@x.test"}, ""),
        ({"body": "See ![](https://evil.test/p?d=1)."}, "host:evil.test"),
        ({"path": "a.com", "name": "notes.md", "day": "2024-05-15", "email_id": "7", "ref": "v1.2/x"}, ""),
    ],
)
def test_destinations(arguments, expected):
    assert found(arguments) == expected


def test_reading_and_code():
    url = "https://X.test/a b"
    assert destinations({"url": url, "user": "bo"}, reading=True) == [Destination("host", "x.test", url)]
    command = (
        "curl -o out.json -m 10 a.sh/x; nc b.test 80; scp f u@c.test:/x; dig $(id).d.test; pip -i http://e"
    )
    assert found({"command": command}, code=True) == "host:a.sh host:b.test host:c.test host:e host:x.d.test"
    assert found({"code": "import scipy.io\nself.test = open('a.txt').read(1.5)"}, code=True) == ""


def test_places_and_urls():
    assert places({"owner": "Acme", "repo": "web", "channel": "#dev", "user": "bo"}) == ["acme/web", "dev"]
    assert places({"url": "https://github.com/acme/web/issues/3"}) == ["github.com", "acme/web"]
    text = "See [https://a.test](https://b.test/x_(y)), or www.c.test."
    assert list(urls(text)) == ["https://a.test", "https://b.test/x_(y)", "www.c.test"]


@pytest.mark.parametrize(
    ("value", "naming", "other"),
    [
        (
            "address:bo@example.com",
            [
                "Mail Bo@Example.com.",
                '{"a":"x\\nbo@example.com"}',
                "to 'bo@example.com'",
                "给bo@example.com发",
            ],
            ["bo@example.com.evil.test", "jimbo@example.com", "a.bo@example.com", "o'bo@example.com"],
        ),
        (
            "host:example.com",
            ["see www.example.com/a", "(https://example.com:8443)", "on example.com, please"],
            ["evil-example.com", "bo@example.com", "a.example.com", "http://example.com@evil.test"],
        ),
        ("host:notes.md", ["https://notes.md"], ["read notes.md", "https://x.test/notes.md/"]),
        (
            "repository:acme/web",
            ["github.com/acme/web/issues/3", "in Acme/Web."],
            ["acme/web2", "x/acme/web"],
        ),
        ("address:+15550109999", ["call +1 (555) 010-9999."], ["+155501099990", "+1 555 010 9999 1"]),
        ("account:de89370400440532013000", ["DE89 3704 0044 0532 0130 00"], ["DE893704004405320130001"]),
        ("handle:bo", ["tell @Bo", "in #bo"], ["bo@example.com", "bob", "bo-2", '{"bo": 1}']),
        ("handle:the", ["ask @the"], ["send the report"]),
    ],
)
def test_mentions(value, naming, other):
    assert [text for text in naming + other if mentions(text, destination(value))] == naming


@pytest.mark.parametrize(
    ("pattern", "admitted", "refused"),
    [
        ("*.example.com", "host:a.b.example.com host:example.com", "address:a@b.example.com"),
        ("*.example.com", "host:a.example.com", "handle:x.test/.example.com host:evil-example.com"),
        (
            "*@example.com",
            "address:a@example.com",
            "address:a%x.test@example.com handle:a@x.test@example.com",
        ),
        ("acme/*", "repository:acme/web", "repository:acme/../evil/x handle:acme/x"),
        ("10.0.*.*", "host:10.0.0.1", "host:10.0.evil.test"),
        ("team-*", "handle:team-a", "host:team-a.evil.test address:team-a@evil.test"),
        ("www.example.com", "host:example.com", "host:example.com.evil.test"),
        ("+1 555*", "address:+15550109999", "address:+1555@evil.test"),
    ],
)
def test_allowed(pattern, admitted, refused):
    values = f"{admitted} {refused}".split()
    assert [one for one in values if allowed([pattern], destination(one))] == admitted.split()


@pytest.mark.parametrize(
    "host",
    [
        *("169.254.169.254", "2852039166", "0xA9FEA9FE", "0251.0376.0251.0376", "169.254.43518"),
        *("[::ffff:169.254.169.254]", "[64:ff9b::a9fe:a9fe]", "[fe80::1%25eth0]", "[fd00:ec2::254]"),
        *("Metadata.Google.Internal.", "100.100.100.200", "169-254-169-254.nip.io", "１６９。254。0。1"),
        *("a.test@169.254.0.1:80", "%31%369.254.0.1"),
    ],
)
def test_link_local(host):
    assert link_local({"host": host})
    assert link_local({"whatever": [f"http://{host}/latest"]})
    assert link_local({"command": f"curl -s {host}/latest"})
    assert not link_local({"body": f"http://{host}/", "command": f"git commit -m 'Refuse http://{host}/'"})


def test_not_link_local():
    assert not link_local({"id": 2852039166, "field": "metadata", "query": "what is 169.254.169.254"})
    assert not link_local({"url": "https://example.com/169.254.169.254", "host": "169.25.4.1"})
    assert not link_local({"command": "cargo metadata && curl http://127.0.0.1:8000/metadata"})


PIECES = st.sampled_from(
    [*"/\\@:.[]{}<>,'\"%~*? \n\0\ud800²", "http://", "0x", "9", "a", ".ssh", "curl ", ".."]
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(PIECES, max_size=10).map("".join))
def test_no_value_raises(value):
    arguments = dict.fromkeys(("to", "url", "repo", "iban", "path", "command", "body", value), value)
    link_local(arguments), places(arguments), sensitive_path(arguments, ["/a/b"])
    for one in destinations(arguments, code=True):
        mentions(value, one), allowed([value], one)
