"""Reads a policy, and explains what is wrong with a bad one."""

import logging
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from mcpshield.documents import PathLike, expand, parse_toml, read_text
from mcpshield.errors import PolicyError, UsageError
from mcpshield.policy import Policy
from mcpshield.suggest import nearest

T = TypeVar("T")


def load_policy(source: PathLike | Policy | None) -> Policy:
    """The policy in a TOML file. A `Policy` made in code is checked just as strictly."""
    if source is None:
        return Policy()
    if isinstance(source, Policy):
        return convert(msgspec.to_builtins(source), Policy, "Policy")
    try:
        return _read(source)
    except UsageError as error:
        raise PolicyError(str(error)) from None


def _read(source: PathLike) -> Policy:
    data = parse_toml(read_text(source), source)
    if not data:  # Valid TOML, but also what a failed copy leaves.
        logging.getLogger("mcpshield").warning("%s has no settings, so the defaults apply", source)
    policy = convert(data, Policy, str(source))
    if policy.lock is None:
        return policy
    folder = expand(source).absolute().parent
    return msgspec.structs.replace(policy, lock=str(folder / expand(policy.lock)))


def convert(data: object, table: type[T], origin: str) -> T:
    """Check `data` against a struct. An error names `origin`, the key, and the nearest valid key or value."""
    try:
        return msgspec.convert(data, table)
    except msgspec.ValidationError as error:
        problem = next(_problems(data, inspect.type_info(table), ""), str(error))
        raise PolicyError(f"{origin}: {problem}") from None


def _problems(value: Any, expected: inspect.Type, key: str) -> Iterator[str]:
    """msgspec's own errors name neither the keys of a dict nor what would have been right."""
    match expected, value:
        case inspect.UnionType(types=types), _ if value is not None:
            options = [list(_problems(value, t, key)) for t in types if not isinstance(t, inspect.NoneType)]
            if all(options):
                yield options[-1][0]
        case inspect.StructType(fields=fields, cls=cls), dict():
            known = {field.encode_name: field.type for field in fields}
            for name, item in value.items():
                if name in known:
                    yield from _problems(item, known[name], _join(key, name))
                else:
                    yield f"unknown key `{_join(key, name)}`{nearest(name, known)}"
            try:
                msgspec.convert(value, cls)
            except msgspec.ValidationError as error:
                yield f"`{key}`: {error}" if key else str(error)
        case inspect.DictType(value_type=item_type), dict():
            for name, item in value.items():
                yield from _problems(item, item_type, _join(key, name))
        case inspect.CollectionType(item_type=item_type), list() | tuple():
            for index, item in enumerate(value):
                yield from _problems(item, item_type, f"{key}[{index}]")
        case inspect.LiteralType(values=values), _ if value not in values:
            valid = [str(option) for option in values]
            yield f"`{key}` is {value!r}, not one of {', '.join(valid)}{nearest(str(value), valid)}"


def _join(table: str, name: str) -> str:
    name = name if name.replace("-", "_").isidentifier() else f'"{name}"'
    return f"{table}.{name}" if table else name
