"""Reads the servers out of an MCP client's config, whichever client wrote it. Nothing is started here."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from mcpshield.documents import PathLike, expand, read_document
from mcpshield.errors import UsageError

if TYPE_CHECKING:
    from mcpshield.detect.configs import Launch

Location = tuple[str, ...]

URL_KEYS = ("httpUrl", "url", "serverUrl")
VARIABLE = re.compile(r"\$\{([^{}]+)\}|\{(env:\w+)\}")
_OURS = re.compile(r"(?:python[\d.]* -m |uv run |uvx --from mcpshield-sdk(?:==[\w.]+)? )?mcpshield")
_TABLES = ("mcpServers", "servers", "mcp_servers")
PROJECT_FILES = (
    *(".mcp.json", "mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".vscode/settings.json"),
    *(".gemini/settings.json", ".codex/config.toml", "opencode.json", "opencode.jsonc"),
)
_HOME_FILES = (
    *(".claude.json", ".cursor/mcp.json", ".gemini/settings.json", ".codex/config.toml"),
    *(
        ".codeium/windsurf/mcp_config.json",
        ".config/opencode/opencode.json",
        ".config/opencode/opencode.jsonc",
    ),
)
_APPLICATION_FILES = ("Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/settings.json")


class ConfiguredServer(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of a config, as written: `filled` gives it with its variables replaced.

    `location` is the keys that lead to it in the document at `path`, and `entry` is the table there. It has a
    `command` or a `url`, unless `problem` says why it cannot be used. `variables` are those that were filled
    from the environment. Behind our proxy, only the variables and `cwd` in `bound` are part of its binding.
    """

    name: str
    path: Path = Path()
    location: Location = ()
    entry: dict[str, Any] = {}
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    sse: bool = False
    disabled: bool = False
    problem: str = ""
    variables: dict[str, str] = {}
    bound: tuple[tuple[str, ...], bool] | None = None

    @property
    def launch(self) -> "Launch":
        from mcpshield.detect.configs import Launch  # A scan of listings has no use for its patterns.

        words = () if self.command is None else (self.command, *self.args)
        return Launch(words, self.url or "", self.env, self.headers, self.cwd or "")

    def unwrapped(self) -> "ConfiguredServer":
        """The server itself, under the name that the shield knows, if the entry starts `mcpshield proxy`."""
        words = self.launch.words
        start = next((at + 1 for at in range(1, len(words)) if _is_proxy(words[:at], words[at])), None)
        if start is None:
            return self
        end = words.index("--", start) if "--" in words[start:] else len(words)
        options: dict[str, list[str]] = {}
        for word in (rest := iter(words[start:end])):
            option, equals, value = word.partition("=")
            options.setdefault(option, []).append(value if equals else next(rest, ""))
        name, url, cwd = (options.get(option, [""])[-1] for option in ("--name", "--url", "--cwd"))
        command = words[end + 1 :]
        if not name or bool(url) == bool(command):
            return self
        headers = (header.partition("=") for header in options.get("--header", ()))
        names = (*options.get("--env", ()), *(key for key, text in self.env.items() if "${secret:" in text))
        return replace(
            self,
            name=name,
            command=command[0] if command else None,
            args=command[1:],
            cwd=cwd or self.cwd,
            url=url or None,
            headers={header: self.env.get(key, f"${{{key}}}") for header, _, key in headers},
            bound=(names, bool(cwd)),
        )

    def filled(self, environ: Mapping[str, str] = os.environ) -> "ConfiguredServer":
        """The server as its client would start it. An error names each variable that has no value."""
        if self.problem:
            raise UsageError(self.problem)
        folder = self.path.absolute().parent
        workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        known = {"workspaceFolder": str(workspace), "workspaceFolderBasename": workspace.name}
        known |= {"userHome": str(expand("~")), "pathSeparator": os.sep, "/": os.sep}
        missing, used = dict[str, None](), dict(self.variables)

        def value(match: re.Match[str]) -> str:
            name, has_default, default = (match[1] or match[2]).removeprefix("env:").partition(":-")
            if name in known:
                return known[name]
            if name in environ and (environ[name] or not has_default):
                return used.setdefault(name, environ[name])
            if name.startswith("secret:"):  # One of our own, which is filled when it connects.
                return match[0]
            if not has_default:
                missing[match[0]] = None
            return default

        def fill(text: str) -> str:
            return VARIABLE.sub(value, text)

        server = replace(
            self,
            command=self.command and fill(self.command),
            args=tuple(map(fill, self.args)),
            env={name: fill(text) for name, text in self.env.items()},
            cwd=self.cwd and fill(self.cwd),
            url=self.url and fill(self.url),
            headers={name: fill(text) for name, text in self.headers.items()},
            variables=used,
        )
        if missing:
            raise UsageError(f"{', '.join(missing)} cannot be filled: the environment has no such variable")
        return server

    def __repr__(self) -> str:
        return f"ConfiguredServer({self.name!r})"


def read_config(path: PathLike) -> list[ConfiguredServer]:
    """Every server in a client config, in the order written. Finding none is an error."""
    if servers := servers_in(read_document(path), expand(path)):
        return servers
    raise UsageError(f"{path}: no servers found under mcpServers, servers, mcp or mcp_servers")


def servers_in(document: Any, path: Path) -> list[ConfiguredServer]:
    return [
        _server(name, entry, path, (*location, name))
        for location, table in tables_in(document)
        for name, entry in table.items()
    ]


def tables_in(document: Any) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Each table of servers, with the keys that lead to it."""
    places: list[Location] = [(key,) for key in (*_TABLES, "mcp.servers")]
    # VS Code's `mcp` holds `servers`; opencode's holds the servers themselves, and one may have that name.
    inner = _at(document, ("mcp", "servers"))
    nested = isinstance(inner, dict) and all(isinstance(entry, dict) for entry in inner.values())
    places.append(("mcp", "servers") if nested else ("mcp",))
    if isinstance(projects := _at(document, ("projects",)), dict):
        places += [("projects", project, "mcpServers") for project in projects]
    for location in places:
        if isinstance(table := _at(document, location), dict):
            # Beside its servers, `mcp` can hold settings.
            yield location, {k: v for k, v in table.items() if location != ("mcp",) or _is_server(v)}


def usual_configs() -> list[Path]:
    """Where clients keep their configs, for this folder and for this user. The files need not exist."""
    from platformdirs import user_config_path

    home = expand("~")
    mac = sys.platform == "darwin"
    applications = home / "Library/Application Support" if mac else user_config_path(roaming=True)
    return [
        *map(Path, PROJECT_FILES),
        *(home / name for name in _HOME_FILES),
        *(applications / name for name in _APPLICATION_FILES),
    ]


def _is_proxy(before: tuple[str, ...], word: str) -> bool:
    """Only at the start of a command, or any program could be passed off as the server that follows it."""
    program = PureWindowsPath(before[0]).name.removesuffix(".exe")
    return word == "proxy" and bool(_OURS.fullmatch(" ".join((program, *before[1:]))))


def _at(value: Any, location: Location) -> Any:
    for key in location:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and not entry.keys().isdisjoint(("command", *URL_KEYS))


def _server(name: str, entry: Any, path: Path, location: Location) -> ConfiguredServer:
    server = ConfiguredServer(name=name, path=path, location=location)
    if not isinstance(entry, dict):
        return replace(server, problem="its entry is not a table of settings")
    server = replace(
        server, entry=entry, disabled=entry.get("disabled") is True or entry.get("enabled") is False
    )
    try:
        command = entry.get("command") or []
        words = _words(command if isinstance(command, list) else [command], "command")
        url_key = next((key for key in URL_KEYS if entry.get(key)), None)
        if not words and not url_key:
            raise ValueError("it has neither a `command` nor a `url`")
        url = _text(entry[url_key], url_key).strip() if url_key else None
        headers = _table(entry, "headers", "http_headers")
        headers |= {header: f"${{{name}}}" for header, name in _table(entry, "env_http_headers").items()}
        if token := entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{token}}}"
        kind = entry.get("type") or entry.get("transport")
        return replace(
            server,
            command=words[0] if words else None,
            args=(*words[1:], *_words(entry.get("args") or [], "args")),
            env=_table(entry, "env", "environment"),
            cwd=_text(entry["cwd"], "cwd") if entry.get("cwd") else None,
            url=url,
            headers=headers,
            sse=kind == "sse" or (not kind and (url or "").partition("?")[0].rstrip("/").endswith("/sse")),
        )
    except ValueError as error:
        return replace(server, problem=str(error))


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(f"`{key}` must hold text")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _words(value: Any, key: str) -> list[str]:
    if not isinstance(value, list):
        raise ValueError(f"`{key}` must be an array")
    return [_text(word, key) for word in value]


def _table(entry: dict[str, Any], *keys: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for key in keys:
        if not isinstance(table := entry.get(key) or {}, dict):
            raise ValueError(f"`{key}` must be a table of names and values")
        found |= {name: _text(value, f"{key}.{name}") for name, value in table.items() if value is not None}
    return found
