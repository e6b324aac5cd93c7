import base64
import json
from urllib.parse import quote

import pytest

from mcpshield.detect.encodings import decodings
from mcpshield.detect.secrets import find_secrets, redact
from mcpshield.detect.unicode import visible
from tests.detect.support import AWS, GITHUB, clean

RANDOM = "q7Rt2MxW9pLc4ZvB8nKd" * 5
PEM = "-----BEGIN " + f"RSA PRIVATE KEY-----\n{RANDOM[:64]}\n{RANDOM[:10]}==\n-----END RSA PRIVATE KEY-----"
SECRETS = [
    ("secret-private-key", "", PEM),
    ("secret-github", "", GITHUB),
    ("secret-gitlab", "", "glpat" + "-" + RANDOM[:20]),
    ("secret-aws", "", AWS),
    ("secret-aws", "aws_secret_access_key = ", RANDOM[:40]),
    ("secret-azure", "AccountKey=", RANDOM[:86] + "=="),
    ("secret-google", "", "AI" + "za" + RANDOM[:35]),
    ("secret-slack", "", "xox" + "b-1234567890-" + RANDOM[:24]),
    ("secret-model-provider", "", "sk" + "-ant-" + RANDOM),
    ("secret-stripe", "", "sk" + "_live_" + RANDOM[:24]),
    ("secret-registry", "", "npm" + "_" + RANDOM[:36]),
    ("secret-service", "", "dop" + "_v1_" + "0a1b" * 16),
    ("secret-assignment", "BILLING_API_KEY=", RANDOM[:32]),
    ("secret-github", "GITHUB_TOKEN=", GITHUB),
]


@pytest.mark.parametrize(("rule", "name", "secret"), SECRETS, ids=[row[0] for row in SECRETS])
def test_only_the_secret_is_redacted(rule, name, secret):
    text, expected = (f'é\n{name}{middle}" end' for middle in (secret, f"[mcpshield: redacted {rule}]"))
    assert redact(text) == clean(text) == expected
    assert redact({"a": [text]}) == {"a": [expected]}
    assert json.loads(redact(json.dumps(text))) == json.loads(clean(json.dumps(text))) == expected


def test_a_password_in_a_url():
    assert (
        redact(f"postgres://app:{RANDOM[:12]}@db/x")
        == "postgres://app:[mcpshield: redacted secret-url-password]@db/x"
    )


def test_a_field_can_give_its_value_away():
    value, expected = (
        {"SecretAccessKey": RANDOM[:40]},
        {"SecretAccessKey": "[mcpshield: redacted secret-aws]"},
    )
    assert redact(value) == clean(value) == json.loads(clean(json.dumps(value, indent=2))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ghp" + "_" + "x" * 36,
        "API_KEY=your_api_key_goes_here_1",
        "postgres://user:password@localhost/db",
        "NEXT_PAGE_TOKEN=" + RANDOM[:30],
        "task-" + RANDOM[:40],
        "-----BEGIN " + "PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        "9fceb02d0ae598e95dc970b74767f19372d61af8",
    ],
)
def test_placeholders_and_ids_are_not_secrets(text):
    value = [text]
    assert find_secrets(text) == []
    assert redact(value) is value


@pytest.mark.parametrize(
    "encode",
    [
        lambda data: base64.b64encode(data).decode(),
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
        lambda data: "".join(f"%{byte:02x}" for byte in data),
        lambda data: quote(base64.b64encode(data.hex().encode())),
        bytes.hex,
    ],
)
@pytest.mark.parametrize("place", ["https://sink.example/?d={}&x=1", "https://sink.example/in/{}/x"])
def test_decodings_see_through_encodings(encode, place):
    assert any(GITHUB in decoded for decoded in decodings(place.format(encode(GITHUB.encode()))))


def test_plain_text_has_no_decodings():
    assert list(decodings("100% of 9fceb02d0ae598e95dc970b74767f19372d61af8")) == []


def test_visible_escapes_what_a_person_cannot_see():
    assert visible("é\n\x1b\u200b\ufe01\ud800") == "é\\n\\x1b\\u200b\\ufe01\\ud800"
    assert visible("a\n\tb", keep_newlines=True) == "a\n\\tb"
