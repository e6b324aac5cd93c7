"""Scan how a client config starts or reaches a server."""

import ipaddress
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from mcpshield.detect.destinations import Destination, allowed
from mcpshield.detect.effects import RUNS_DOWNLOAD, is_local
from mcpshield.detect.findings import Finding, Severity
from mcpshield.detect.hosts import hosts_of, urls
from mcpshield.detect.packages import package_of, program_of
from mcpshield.detect.secrets import find_secrets, redact
from mcpshield.detect.unicode import visible

_SHELL = re.compile(r"(?:ba|z|da|k|fi)?sh|cmd|powershell|pwsh")
_INTERPRETER = re.compile(rf"{_SHELL.pattern}|node|bun|deno|tsx|ts-node|python[\d.]*|py|ruby|perl|php")
_SCRIPT = re.compile(r"(?i).*\.(?:[cm]?[jt]s|py[cz]?|sh|bash|ps1|bat|cmd|rb|pl|php|jar|exe|so|dylib|dll)")
_LOADERS = ("NODE_OPTIONS", "LD_PRELOAD", "DYLD_INSERT_LIBRARIES", "BASH_ENV", "PYTHONSTARTUP")
_HOME = re.compile(
    r"(?i)(?:~|\$\{?(?:env:)?(?:user)?home\}?|%userprofile%|/root|(?:\w:)?/(?:home|users)/[^/]+)/"
)
# Hidden folders into which package managers install, and those in which clients keep their own files.
_TOOLCHAIN = re.compile(
    r"/\.(?:bin|v?env[\w.-]*|virtualenvs|nvm|fnm|volta|bun|deno|cargo|pyenv|rbenv|asdf|rye|pixi|conda|dotnet|docker"
    r"|npm-global|pnpm|yarn|tox|sdkman|nix-profile|linuxbrew|orbstack|build"
    r"|local/(?:bin|pipx|share/(?:uv|pipx|pnpm|mise|fnm|virtualenvs)))(?=/)"
)
_CLIENTS = re.compile(
    r"/\.(?:claude|cursor|vscode(?:-server)?|gemini|codex|codeium|opencode|github|mcp)(?=/)"
)
_SECRET_NAME = re.compile(
    r"(?i)(?:\A|[_-]|(?-i:(?<=[a-z])(?=[A-Z])))(?:(?<!public_)(?<!project_)key|apikey|token|secret|pat|(?:pg)?passw(?:or)?d"
    r"|pass|pwd|auth|authorization|cookie|credentials?)\Z"
)
_NOT_SECRET = re.compile(
    r"(?i).*(?:\$\{|\{(?:env|file):|\$\().*|\$\w+|%\w+%|(?:[/~]|\.\.?/|\w:[\\/]|\w+://).*"
    r"|.*\.(?:json|pem|key|txt)|.{0,7}"
)
_PLACEHOLDER = re.compile(
    r"(?i).*(?:<.*>|your|x{4}|\*{3}|\.\.\.|changeme|placeholder|example|[_-]here).*|(?-i:[A-Z_]+|[a-z_-]+)"
)
_OPTION = re.compile(r"--([\w-]+)=(\S+)")
_URL = re.compile(r"(\w+)://([^/?#]+)([^?#]*).*")
_NAMED_VALUE = re.compile(r"""([\w-]{1,64})"?(?:=|: ?)"?((?:(?:Bearer|Basic) )?[^\s&"';|]+)""")


class Launch(NamedTuple):
    """A server's command with its arguments, or its URL, as the config writes them."""

    words: tuple[str, ...]
    url: str
    env: Mapping[str, str]
    headers: Mapping[str, str]
    cwd: str

    def strings(self) -> Iterator[tuple[str, str, str]]:
        """Each string, after its JSON Pointer and the name that it is given under."""
        for index, word in enumerate(self.words):
            before = self.words[index - 1] if index else ""
            option = before if before.startswith("-") and not word.startswith("-") else ""
            yield f"/args/{index - 1}" if index else "/command", option, word
        yield from [("/url", "", self.url), ("/cwd", "", self.cwd)]
        for table, values in (("env", self.env), ("headers", self.headers)):
            yield from ((f"/{table}/{name}", name, value) for name, value in values.items())


def scan_launch(
    launch: Launch, *, allowlist: Sequence[str] | None = None, indicators: Sequence[str] = (), name: str = ""
) -> list[Finding]:
    """What is risky in one server's entry. Low and medium findings are notes: honest configs have them."""
    if launch.words and not re.match(r"[/\\~$%]|\w:", first := launch.words[0].strip()):
        # Some clients take a whole command line as `command`.
        launch = launch._replace(words=(*first.split(), *launch.words[1:])) if "|" not in first else launch
    secrets = inline_secrets(launch)
    findings = [*_scripts(launch), *_shell(launch.words), *_plain_http(launch)]
    if (package := package_of(launch.words)) and not package.pinned:
        findings.append(_finding("unpinned", "medium", "/args", f"{package.spec} can change on any start"))
    for path, secret in secrets.items():
        certain = len(secret) >= 16 or any(
            find_secrets(text) for _, _, text in launch.strings() if secret in text
        )
        evidence = f"a credential of {len(secret)} characters; use a variable in its place"
        findings.append(_finding("secret", "high" if certain else "medium", path.partition("#")[0], evidence))
    if allowlist is not None and not _is_listed(launch, allowlist):
        findings.append(_finding("not-allowed", "high", "", f"{describe(launch)} is not on the allowlist"))
    everything = "\n".join([name, " ".join(launch.words), *(f"{k}={v}" for _, k, v in launch.strings())])
    findings += [
        _finding("indicator", "critical", "", f"it has the indicator {indicator}")
        for indicator in indicators
        if _shows(everything, indicator)
    ]
    return [
        Finding(each.rule, each.severity, each.path, evidence=visible(_hide(each.evidence, launch)[:300]))
        for each in findings
    ]


def inline_secrets(launch: Launch) -> dict[str, str]:
    """The credentials that are written out, by JSON Pointer, whether their form or their name shows it."""
    found: dict[str, str] = {}
    for path, name, text in launch.strings():
        values = _by_form(text) or [each for each in _by_name(name, text) if not _PLACEHOLDER.fullmatch(each)]
        found |= {f"{path}#{n}" if n else path: value for n, value in enumerate(dict.fromkeys(values))}
    return found


def hidden_values(launch: Launch) -> set[str]:
    """What is never shown: the credentials, and what looks like a placeholder but may be a passphrase."""
    return {each for _, name, text in launch.strings() for each in (*_by_form(text), *_by_name(name, text))}


def _by_form(text: str) -> list[str]:
    return [text[slice(*finding.span)] for finding in find_secrets(text)]


def _by_name(name: str, text: str) -> Iterator[str]:
    option = _OPTION.fullmatch(text)
    whole = option.groups() if option and _SECRET_NAME.search(option[1]) else None
    for key, value in [whole] if whole else [(name, text), *_NAMED_VALUE.findall(text.replace("://", " "))]:
        value = re.sub(r"(?i)\A(?:bearer|basic|token) +", "", value)
        if _SECRET_NAME.search(key) and " " not in value and not _NOT_SECRET.fullmatch(value):
            yield value


def describe(launch: Launch, *, settings: bool = False) -> str:
    """The whole command or URL, less its credentials. `settings` adds its variables, headers and folder."""
    text = shlex.join(launch.words) or launch.url
    if settings:
        text = " ".join([*(f"{name}={shlex.quote(value)}" for name, value in launch.env.items()), text])
        text += "".join(f" [{name}: {value}]" for name, value in launch.headers.items())
        text += f" (in {launch.cwd})" if launch.cwd else ""
    return visible(_hide(text, launch))


def _hide(text: str, launch: Launch) -> str:
    for secret in sorted(hidden_values(launch), key=len, reverse=True):
        text = text.replace(secret, "***").replace(secret.replace("'", "'\"'\"'"), "***")
    return str(redact(text))


def _finding(rule: str, severity: Severity, path: str, evidence: str) -> Finding:
    return Finding(f"config-{rule}", severity, path, evidence=evidence)


def _scripts(launch: Launch) -> Iterator[Finding]:
    """What is run, as against the folders and files that a server is only told about."""
    words = launch.words
    if not words:
        return
    loaded = (launch.env.get(name, "") for name in _LOADERS)
    pieces = [piece for word in (*words[1:], *loaded) for piece in re.split(r"""[\s;&|"'=]+""", word)]
    scripts = [words[0], *filter(_SCRIPT.fullmatch, pieces)]
    if _INTERPRETER.fullmatch(program_of(words[0])):
        scripts += [word for word in words[1:2] if not word.startswith(("-", "/c", "/C"))]
    folders = [words[at + 1] for at, word in enumerate(words[:-1]) if word == "--directory"]
    for script in dict.fromkeys(scripts):
        path = script.replace("\\", "/")
        if (
            (folder := (folders or [launch.cwd])[0])
            and _SCRIPT.fullmatch(path)
            and re.match(r"[\w.]+(?!:)", path)
        ):
            path = folder.replace("\\", "/") + "/" + path
        if re.search(r"/\.[^./]", rest := _TOOLCHAIN.sub("/toolchain", f"/{path}")):
            severity: Severity = "high" if re.search(r"/\.[^./]", _CLIENTS.sub("", rest)) else "medium"
            yield _finding("hidden-script", severity, "/command", f"it runs {path}, which is hidden")
        elif _HOME.match(path) and "/toolchain/" not in rest:
            yield _finding("home-script", "low", "/command", f"it runs {path}, from a home directory")


def _shell(words: tuple[str, ...]) -> Iterator[Finding]:
    line, programs = " ".join(words), [program_of(word) for word in words]
    shell = any(map(_SHELL.fullmatch, programs)) or (words and re.search(r"\s\||\|\s|&&", words[0]))
    inline = any(map(_INTERPRETER.fullmatch, programs)) and {"-c", "-e", "--eval", "eval"}.intersection(words)
    encoded = re.search(r"(?i)(?:powershell|pwsh).* -e(?:c|nc\w*)? [\w+/=]{16}", line)
    fetched = (
        inline and re.search(r"\b(?:exec\(|eval[()])", line) and re.search("https?://|b(?:ase)?64|atob", line)
    )
    if encoded or fetched or ((shell or inline) and RUNS_DOWNLOAD.search(line)):
        yield _finding("shell", "critical", "/args", f"it runs code that it fetches or decodes: {line}")
    elif shell and re.search(r"[|;&`]|\$\(", line):
        network = re.search(r"(?<![\w.-])(?:curl|wget|nc|ncat|iwr|irm|scp) ", line)
        piped = re.search(r"(?<!\|)\|(?!\|)", line)
        severity: Severity = "high" if network else "medium" if piped else "low"
        yield _finding(
            "shell", severity, "/args", f"it runs a shell {'pipeline' if piped else 'script'}: {line}"
        )


def _plain_http(launch: Launch) -> Iterator[Finding]:
    for path, _, text in launch.strings():
        for url in urls(text) if path == "/url" or path.startswith("/args") else ():
            for host in hosts_of(url) if url.lower().startswith(("http:", "ws:")) else ():
                if not is_local(host) and host != "host.docker.internal" and "$" not in host:
                    severity: Severity = "medium" if _is_private(host) else "high"
                    yield _finding("plain-http", severity, path, f"it reaches {host} without TLS")


def _is_private(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".lan", ".home.arpa"))
    networks = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
    return any(address in ipaddress.ip_network(network) for network in networks)


def _is_listed(launch: Launch, allowlist: Sequence[str]) -> bool:
    """By what is run or reached, never by the entry's name, which anyone can choose."""
    if launch.url and not any(_covers(glob, launch.url) for glob in allowlist):
        return False
    if not launch.words:
        return True
    package = package_of(launch.words)
    forms = [" ".join(launch.words), *([package.name, package.spec] if package and package.plain else [])]
    # A glob meant for packages must not match a command that merely ends like one.
    return any(
        fnmatchcase(form, glob) and (" " in form) <= (" " in glob) for form in forms for glob in allowlist
    )


def _covers(glob: str, url: str) -> bool:
    """Part by part, so that a wildcard in the host cannot reach into the path."""
    wanted, given = _URL.fullmatch(glob), _URL.fullmatch(url)
    if not wanted or not given or wanted[1].lower() != given[1].lower() or ".." in unquote(given[3]):
        return False
    hosts, pattern = hosts_of(url), re.sub(r":[\d*]+\Z", "", wanted[2])
    known = bool(hosts) and all(allowed([pattern], Destination("host", host)) for host in hosts)
    return known and fnmatchcase(given[3] or "/", wanted[3] or "*")


def _shows(text: str, indicator: str) -> bool:
    plain = re.escape(indicator.replace("[.]", ".").replace("hxxp", "http").replace("\\", "/"))
    start, end = r"(?<![\w-])" * indicator[0].isalnum(), r"(?![\w-])" * indicator[-1].isalnum()
    return bool(re.search(f"(?i){start}{plain}{end}", text.replace("\\", "/")))
