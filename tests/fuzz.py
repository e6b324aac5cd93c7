"""Coverage-guided fuzzing of the parsers and walkers: `python -m tests.fuzz -max_total_time=300`.

It needs atheris. Add each input that it finds to `FINDINGS` in tests/core/test_fuzz.py.
"""

import json
import sys
import tomllib
from contextlib import suppress

_SEEDS = ["description", "inputSchema", "outputSchema", "properties", "pattern", "required", "annotations"]
_SEEDS += ["content", "type", "image", "text", "url", "to", "path", "command", "owner", "repo", "name"]


def shapes(text):
    """The text by itself, as JSON if it is that, and planted where definitions and arguments have text."""
    yield text
    with suppress(ValueError, RecursionError):
        yield json.loads(text)
    first, *rest = text.split("\t")
    key = _SEEDS[len(first) % len(_SEEDS)]
    yield {key: first, **dict(zip(_SEEDS[len(rest) :], rest, strict=False))}
    yield {"name": first, "outputSchema": {"pattern": text, "properties": {first: {key: rest}}}}


def check(data):
    from mcpshield import Policy, scan_definition
    from mcpshield.detect.destinations import allowed, destinations, link_local, mentions, places
    from mcpshield.detect.labels import contradictions, infer
    from mcpshield.detect.overlap import TextIndex
    from mcpshield.detect.paths import sensitive_path
    from mcpshield.detect.sanitize import sanitize
    from mcpshield.detect.secrets import redact
    from mcpshield.errors import PolicyError
    from mcpshield.pins.diff import diff
    from mcpshield.policy_file import convert

    text = data.decode(errors="replace")
    with suppress(tomllib.TOMLDecodeError, PolicyError):
        convert(tomllib.loads(text), Policy, "fuzz")
    (index := TextIndex()).add(text)
    index.marks(text[::-1] + text)
    for value in shapes(text):
        clean = sanitize(value, lambda finding, _: f"[mcpshield: redacted {finding.rule}]")
        assert sanitize(clean, lambda *_: "again") is clean, "sanitising twice changed more"
        redact(value)
        if isinstance(value, dict):
            scan_definition(value)
            infer(value), contradictions(value), sensitive_path(value), link_local(value), places(value)
            for destination in destinations(value, code=True):
                mentions(text, destination), allowed(["*.example.com", "a/*"], destination)
            assert diff(value, value).changes == ()
            str(diff({"description": text[::2], "name": 1}, value))


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["mcpshield"]):
        check(b"")
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
