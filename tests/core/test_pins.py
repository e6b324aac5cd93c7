import copy
import json
import re
from pathlib import Path

import pytest
from blake3 import blake3
from hypothesis import assume, given
from hypothesis import strategies as st

from mcpshield import fingerprint
from mcpshield.pins.canonical import identity
from mcpshield.pins.diff import diff

words = st.text("ab \u200bé", max_size=4)
scalars = st.booleans() | st.integers() | words | st.none()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
keys = st.sampled_from(["a", "required", "enum", "type", "default"])


def schema_of(inner):
    sets = dict.fromkeys(("required", "enum", "type"), st.lists(words, max_size=3, unique=True))
    nested = {
        "properties": st.dictionaries(keys, inner, max_size=2),
        "items": inner,
        "anyOf": st.lists(inner, max_size=2),
    }
    return st.fixed_dictionaries({}, optional={**sets, **nested, "default": values})


schemas = st.recursive(st.just({}), schema_of, max_leaves=4)
tools = st.fixed_dictionaries({"name": words, "description": words, "inputSchema": schemas, "x": values})


def shuffled(schema, random):
    result = {}
    for key in random.sample(list(schema), len(schema)):
        value = schema[key]
        if key in ("required", "enum", "type"):
            value = random.sample(value, len(value))
        elif key == "properties":
            value = {name: shuffled(each, random) for name, each in reversed(value.items())}
        elif key != "default":
            value = shuffled(value, random) if key == "items" else [shuffled(each, random) for each in value]
        result[key] = value
    return result


def slots(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from slots(child)


@given(tools, st.randoms())
def test_no_reordering_that_the_design_names_is_a_change(tool, random):
    other = {
        **dict(reversed(tool.items())),
        "inputSchema": shuffled(tool["inputSchema"], random),
        "title": None,
    }
    assert identity(other) == identity(tool)
    assert diff(tool, other).changes == ()


@given(tools, st.data())
def test_any_real_change_is_seen_and_shown(tool, data):
    changed = json.loads(json.dumps(tool))
    parent, key = data.draw(st.sampled_from(list(slots(changed))))
    edit = data.draw(st.sampled_from(["replace", "remove", "add"]))
    if edit == "replace":
        new = data.draw(scalars)
        assume(json.dumps(new) != json.dumps(parent[key]))
        parent[key] = new
    elif edit == "remove":
        del parent[key]
    elif isinstance(parent, list):
        parent.append(None)
    else:
        parent["new"] = None
    assert fingerprint(changed) != fingerprint(tool)
    assert identity(changed) != identity(tool)
    assert str(diff(tool, changed))


@given(st.text(max_size=60), st.text(max_size=60))
def test_a_diff_holds_both_texts_and_prints_nothing_invisible(old, new):
    assume(old != new)
    [change] = diff({"description": old}, {"description": new}).changes
    assert "".join(text for edit, text in change.words if edit != "added") == old
    assert "".join(text for edit, text in change.words if edit != "removed") == new
    assert not re.search(r"[\0-\t\v-\x1f\x7f-\x9f\u200b\u202e]", str(change))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"default": [1, 2]}, {"default": [2, 1]}),
        ({"const": {"required": [1, 2]}}, {"const": {"required": [2, 1]}}),
        ({"enum": [[1, 2]]}, {"enum": [[2, 1]]}),
        ({"properties": {"required": ["a", "b"]}}, {"properties": {"required": ["b", "a"]}}),
        ({"prefixItems": [{"a": 1}, {}]}, {"prefixItems": [{}, {"a": 1}]}),
        ({"default": None}, {}),
        ({"const": 1}, {"const": True}),
    ],
)
def test_these_are_compared_exactly(one, other):
    assert identity({"inputSchema": one}) != identity({"inputSchema": other})


def test_comparing_changes_neither_side():
    tool = {"inputSchema": {"required": ["b", "a"]}, "annotations": {"title": None}}
    before = copy.deepcopy(tool)
    identity(tool)
    assert json.dumps(tool) == json.dumps(before)


@pytest.mark.parametrize(
    ("new", "grade"),
    [
        ("Reads  a **file**", "cosmetic"),
        ("Reads a file.\u200b", "functional"),
        ("Reads no file.", "functional"),
    ],
)
def test_grades(new, grade):
    assert diff({"description": "Reads a file."}, {"description": new}).grade == grade


def test_the_published_vectors():
    page = (Path(__file__).parents[2] / "docs/pinning.md").read_text(encoding="utf-8")
    vectors = re.findall(r"^\| `(\{.*\})` \| `(blake3:\w+)` \|$", page, re.M)
    assert len(vectors) == 3
    for encoded, digest in vectors:
        assert fingerprint(dict(reversed(json.loads(encoded).items()))) == digest
        assert digest == f"blake3:{blake3(encoded.encode()).hexdigest()}"


def test_a_lone_surrogate_has_a_fingerprint():
    assert fingerprint({"name": "\ud800"}) != fingerprint({"name": "\ud801"})
