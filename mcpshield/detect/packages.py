"""The package or image that a command fetches and runs, and whether its version is fixed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_RUNNERS = {
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "pnpm dlx", "yarn dlx", "bun x", "deno run"), "npm"),
    **dict.fromkeys(("uvx", "pipx run", "uv tool run"), "pypi"),
    **dict.fromkeys(("docker run", "podman run"), "image"),
}
_NAMING = {"npm": ("-p", "--package"), "pypi": ("--from", "--spec"), "image": ()}
# Options that make a runner fetch from elsewhere, or run something more.
_DIVERTING = re.compile(
    r"-c|--(?:call|registry|(?:default-|extra-)?index.*|find-links|with.*|entrypoint|pip-args)"
)
_TAKES_VALUE = {
    "npm": re.compile(r"-c|--(?:call|registry|cache|prefix|loglevel|node-options|userconfig)"),
    "pypi": re.compile(
        r"-[pwifc]|--(?:python|with.*|(?:default-|extra-)?index.*|find-links|directory|env-file)"
    ),
    "image": re.compile(
        r"(?!-[itdP]+\Z|--(?:rm|init|interactive|tty|detach|privileged|read-only|quiet)\Z).*"
    ),
}
_VERSIONS = {
    "npm": (re.compile(r"(@?[^@]+)(?:@(.*))?"), re.compile(r"[v=]?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?")),
    "pypi": (re.compile(r"([\w.-]+)(?:\[.*\])?(.*)"), re.compile(r"(?:===?|@)v?\d[\w.+!-]*")),
    "image": (re.compile(r"(.+?)((?::[\w.-]+)?(?:@.*)?)"), re.compile(r".*@sha256:\w+|:v?\d+\.\d+.*")),
}


class Package(NamedTuple):
    """`spec` is as written. `plain` says that the name alone tells what is run."""

    name: str
    spec: str
    pinned: bool
    plain: bool


def program_of(command: str) -> str:
    return re.sub(r"\A.*[/\\]|\.(?:exe|cmd|bat)\Z", "", command.lower())


def package_of(words: Sequence[str]) -> Package | None:
    if (
        len(words) > 2
        and program_of(words[0]) in ("cmd", "sh", "bash", "zsh")
        and re.fullmatch("[-/]l?c", words[1])
    ):
        line = " ".join(words[2:])
        last = re.split(r"&&|;", line)[-1].partition("|")[0].split()
        inner = package_of(last[1:] if last[:1] == ["exec"] else last)
        return inner and inner._replace(plain=inner.plain and not re.search(r"[;&|`\n<>]|\$\(", line))
    for length in (1, 2, 3) if words else ():
        if registry := _RUNNERS.get(" ".join([program_of(words[0]), *words[1:length]])):
            return _package(registry, words[length:])
    return None


def _package(registry: str, arguments: Sequence[str]) -> Package | None:
    specs, plain, rest = list[str](), True, iter(arguments)
    for word in rest:
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            specs = specs or [word]
            break
        plain = plain and not _DIVERTING.fullmatch(option)
        if option in _NAMING[registry]:
            specs.append(value if equals else next(rest, ""))
        elif not equals and word != "--" and _TAKES_VALUE[registry].fullmatch(option):
            next(rest, "")
    if not specs or re.match(r"[./~$]|\w:[\\/]|file:|[\w/-]+\.[cm]?ts\Z|\Z", spec := specs[0]):
        return None
    if registry != "image" and re.search(r"://|\bgithub:|@npm:", spec):
        return Package(spec, spec, bool(re.search(r"[@#][0-9a-f]{40}", spec)), False)
    form, fixed = _VERSIONS[registry]
    parts = form.fullmatch(re.sub(r"\A(?:npm|jsr):", "", spec))
    name, version = (parts[1], parts[2] or "") if parts else (spec, "")
    plain = plain and len(specs) == 1 and (registry == "image" or "/" not in version)
    return Package(name, spec, bool(fixed.fullmatch(version)), plain)
