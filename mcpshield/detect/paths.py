"""Finds arguments that name keys, credentials, shell history or the shield's own files."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from mcpshield.detect.arguments import head, leaves, role
from mcpshield.detect.commands import is_command, without_prose

Parts = tuple[str, ...]

# An entry covers all that is under it, wherever it stands in a path. One that starts with "~" or "/"
# counts only there, since projects have files of that name. A final "/" means the directory alone.
_TABLE = {
    "a private key": """
        .ssh .gnupg id_rsa id_dsa id_ecdsa id_ed25519 id_ecdsa_sk id_ed25519_sk privkey.pem /etc/ssl/private
        /etc/pki/tls/private ssh_host_rsa_key ssh_host_ecdsa_key ssh_host_ed25519_key .ethereum/keystore
        .bitcoin/wallet.dat .config/solana/id.json sops/age/keys.txt private.pem private_key.pem
        private-key.pem ssl/server.key tls/server.key certs/server.key certs/private.key keys/private.key
    """,
    "cloud credentials": """
        ~/.aws/ .aws/credentials ~/.aws/config .aws/sso .aws/cli .config/gcloud roaming/gcloud ~/.azure
        application_default_credentials.json .azure/accesstokens.json .azure/msal_token_cache.json ~/.oci
        .s3cfg .boto .config/doctl .config/rclone .aliyun/config.json .terraform.d/credentials.tfrc.json
        .terraformrc .vault-token .databrickscfg
    """,
    "cluster credentials": """
        .kube/ .kube/config ~/.kube ~/.docker/ .docker/config.json /etc/kubernetes/admin.conf
        /etc/kubernetes/super-admin.conf /etc/kubernetes/kubelet.conf /etc/kubernetes/pki k3s/k3s.yaml
        secrets/kubernetes.io secrets/eks.amazonaws.com .talos/config ~/kubeconfig kubeconfig.yaml
    """,
    "stored passwords or tokens": """
        .netrc ~/_netrc .git-credentials .config/git/credentials .pgpass ~/.my.cnf .pypirc ~/.npmrc
        .config/gh/hosts.yml .cargo/credentials .cargo/credentials.toml .gem/credentials .password-store
        library/keychains .local/share/keyrings huggingface/token /etc/shadow /etc/gshadow /proc/self/environ
    """,
    "shell history": """
        .bash_history .zsh_history .zhistory .sh_history .ash_history ~/.history .histfile .zsh_sessions
        fish/fish_history consolehost_history.txt .python_history .node_repl_history .psql_history
        .mysql_history .sqlite_history .rediscli_history
    """,
}
_OWN = "the shield's own files"
_PUBLIC = re.compile(r".*\.pub|known_hosts.*|allowed_signers")
_VARIABLES = {
    **dict.fromkeys(("home", "userprofile", "homepath"), "~"),
    "homedrive": "",
    "xdg_config_home": "~/.config",
    "xdg_data_home": "~/.local/share",
    "xdg_state_home": "~/.local/state",
    "appdata": "~/appdata/roaming",
    "localappdata": "~/appdata/local",
    "histfile": "~/.bash_history",
    "aws_shared_credentials_file": "~/.aws/credentials",
    "kubeconfig": "~/.kube/config",
}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w++)\}|\$(?:env:)?(\w++)|%([a-z_]{4,}+)%")
_HOME = re.compile(r"(?:(?:/mnt/\w|/\w|/var)?/(?:home|users)/[^/]+|(?:/var)?/root|/?~[^/]*)(?=/|$)")
_ROOT = re.compile(r"\A(?:file:/*+(?:localhost/)?|[\w.@-]{2,}+:(?=[/~]))|\A(?:/*+[?.]/)?/*+[a-z]:")
_GLOB = re.compile(r"[*?\[{]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ESCAPE = re.compile(r"\\(?:x|u00)([2-7][0-9a-f])")
_TOKEN = re.compile(r"(?:\$?\{[^\s{}\"':]{1,200}+\}|[^\s;&|<>()=,`@{}])++")
_ATTRIBUTE = re.compile(r"(?<=[)\]])\.\w++|\.\w++\(")
_JOINED = re.compile(r"""["'] ?(?:(\+)|[,/]) ?["'](?(1)|(?![/~$-]|\.\.))""")
_HOME_CALL = re.compile(r"""\bhome(?:dir)?(?:\(\))? ?[,/+] ?["']""")
_QUOTED = re.compile(r"""["']([^"'\n]* [^"'\n]*)["']""")
_ANCHORED = re.compile(r"""["']?(?:[/\\~$%]|\.\.?[/\\]|[a-z]:[/\\]|file:)""")
_DIRECTORIES = ("dir", "directory", "folder", "cwd", "workdir", "root", "path")


def may_name_path(text: str, own: tuple[str, ...] = ()) -> bool:
    """False only if `sensitive_path` finds nothing in arguments whose values are the lines of plain text."""
    return bool(_places(own).sign.search(text.lower()))


def sensitive_path(arguments: Any, own: Sequence[str] = ()) -> str | None:
    """Describe the first sensitive path that the arguments name. Prose that mentions one passes.

    `own` holds the absolute paths of the shield's files and state directory.
    """
    places = _places(tuple(own))
    bases: dict[int, str] = {}
    for name, value, parent in leaves(arguments):
        kind = role(name)
        if kind == "prose" and (head(name) not in ("query", "text") or not is_command(name, value)):
            continue
        if name == "pattern" and "/" not in value:  # A word to search for.
            continue
        text, base = _fold(value), ""
        if len(parent) > 1 and kind != "prose":
            if id(parent) not in bases:
                bases[id(parent)] = places.directory(parent)
            base = bases[id(parent)]
        if not base and not places.may_be_in(text):
            continue
        if text == base:
            if any(_is_public(other) for key, other in parent.items() if role(str(key)) == "path"):
                continue
            base = ""
        if is_command(name, value):
            candidates = _operands(_fold(without_prose(value)), base)
        elif kind == "path" or _ANCHORED.match(text) or len(text.split(None, 1)) == 1:
            candidates = _listed(text, base)
        else:
            continue
        for path in candidates:
            if places.may_be_in(path) and (what := places.judge(path)):
                return f"{what} ({path[-200:]})"
    return None


def _is_public(value: object) -> bool:
    return isinstance(value, str) and len(value) < 256 and bool(_PUBLIC.fullmatch(value))


def _fold(text: str) -> str:
    for _ in range(3):
        if "%" in text:
            text = _VARIABLE.sub(lambda m: f"${{{m[3]}}}" if m[3] in _VARIABLES else m[0], text.lower())
            text = unquote(text)
    if not text.isascii():
        text = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text))
    text = text.lower().strip()
    return (
        _ESCAPE.sub(lambda m: chr(int(m[1], 16)).lower(), text) if "\\x2" in text or "\\u00" in text else text
    )


def _unquoted(text: str) -> str:
    return text.replace("$'", "").replace('"', "").replace("'", "")


def _listed(text: str, base: str) -> Iterator[str]:
    """The paths in an argument that holds one, or several with separators."""
    text = _unquoted(text)
    if re.match(r"https?://", text):
        return
    for path in dict.fromkeys([text, *_TOKEN.findall(text)] if _ANCHORED.match(text) else text.split(",")):
        yield path.strip()
        if base:
            yield f"{base}/{path}"


def _operands(command: str, base: str) -> Iterator[str]:
    """Every word of a command or of code that could be a path, also as seen from the last `cd`."""
    command = _HOME_CALL.sub(" '~/", command)
    command = _JOINED.sub(lambda m: "" if m[1] else "/", _ATTRIBUTE.sub(" ", command))
    yield from (path for path in _QUOTED.findall(command) if _ANCHORED.match(path))
    previous, seen = "", set()
    for word in _TOKEN.findall(_unquoted(command).replace("\\\n", "")):
        word = word.rstrip(":") if "[" in word[1:] and "]" in word else word.strip("[]:")
        if (base, word) not in seen and not word.startswith(("http://", "https://")):
            seen.add((base, word))
            yield word
            if ":" in word:  # A volume, or a path on another host.
                yield from word.split(":")
            if base and not _ANCHORED.match(word):
                yield f"{base}/{word}"
        if previous in ("cd", "pushd", "-c") and (previous != "-c" or _ANCHORED.match(word)):
            base = (word if _ANCHORED.match(word) or not base else f"{base}/{word}")[-300:]
        previous = word


def _parts(path: str, home: str) -> Parts:
    """A path's segments, of which the first is "~" for any home, "" for the root or "." if relative."""
    path = _ROOT.sub("/", _ROOT.sub("/", path.replace("\\", "/")))
    path = path[1:] if path.startswith("/~") else path
    if path.startswith("~"):
        path = f"{home}/{path.partition('/')[2]}"
    kept: list[str] = []
    rooted = path.startswith("/")
    for part in path.split("/"):
        if part == "..":
            rooted = rooted or kept[:1] == ["~"]
            del kept[-1:]
        # Windows ignores trailing dots and spaces, and reads `name::$DATA` as `name`.
        elif part := part.partition("\0")[0].partition("::")[0].rstrip(". "):
            kept.append(part)
    path = re.sub(r"\A/proc/[^/]+(/root(?=/))?", lambda m: "" if m[1] else "/proc/self", "/" + "/".join(kept))
    path = path.removeprefix("/private") if path.startswith(("/private/etc", "/private/var")) else path
    if f"{path}/".startswith(f"{home}/") and rooted:
        return ("~", *path[len(home) :].split("/")[1:])
    if match := _HOME.match(path) if rooted else None:
        return ("~", *path[match.end() :].split("/")[1:])
    return ("" if rooted else ".", *path.split("/")[1:])


def _expanded(path: str) -> list[str]:
    """The paths that `{a,b}` stands for, up to a bound."""
    paths = [path]
    for one in paths:
        if len(paths) < 256 and len(one) < 1024 and (match := _BRACES.search(one)):
            paths += [one[: match.start()] + choice + one[match.end() :] for choice in match[1].split(",")]
    return [one for one in paths if len(paths) >= 256 or not _BRACES.search(one)] or [path]


def _matches(pattern: str, name: str) -> bool:
    """As in a shell, where a wildcard does not match a leading dot."""
    if pattern == name:
        return True
    if len(pattern) > 64 or not _GLOB.search(pattern) or (name[:1] == "." and pattern[0] != "."):
        return False
    return name not in ("", "~") and fnmatchcase(name, pattern)


class _Places:
    """The table and the shield's own paths, arranged for look-up."""

    def __init__(self, own: Parts) -> None:
        self.home = "/" + "/".join(re.findall(r"[^/\\]+", os.path.expanduser("~").lower().split(":")[-1]))
        self.home = "/root" if self.home == "/" else self.home
        self.variables = dict(_VARIABLES)
        self.entries: dict[str, list[tuple[Parts, bool, str]]] = {}
        for what, entries in _TABLE.items():
            for entry in entries.split():
                self._add(tuple(entry.rstrip("/").split("/")), what, alone=entry.endswith("/"))
        here = _parts(os.path.abspath("").lower(), self.home) if own else ()
        for path in own:
            parts = _parts(_fold(path), self.home)
            self._add(parts, _OWN)
            # A server's working directory is unknown, so a relative path counts if it is telling.
            for start in range(1, len(parts)):
                telling = start < len(parts) - 1 or ("mcpshield" in parts[-1] and "." in parts[-1])
                if telling or parts[:start] == here:
                    self._add((".", *parts[start:]), _OWN)
        if own:
            self.variables["mcpshield_home"] = "~/$mcpshield_home"
            self._add(("~", "$mcpshield_home"), _OWN)
        names = {max(parts, key=len) for entries in self.entries.values() for parts, _, _ in entries}
        self.sign = re.compile("|".join(map(re.escape, sorted(names | {"$", "*", "?", "[", "{"}))))
        steps = {part for entries in self.entries.values() for parts, _, _ in entries for part in parts[:-1]}
        self.steps = steps - {"", "."}

    def _add(self, parts: Parts, what: str, *, alone: bool = False) -> None:
        self.entries.setdefault(parts[0], []).append((parts, alone, what))

    def may_be_in(self, text: str) -> bool:
        """A quick test that nearly all ordinary values fail."""
        if '"' in text or "'" in text or "\\" in text:
            text = _unquoted(_JOINED.sub("", text)).replace("\\\n", "").replace("\\", "")
        return bool(self.sign.search(text))

    def directory(self, siblings: Mapping[Any, Any]) -> str:
        """The directory among these arguments, if a relative path from it could be sensitive."""
        for key, value in siblings.items():
            if isinstance(value, str) and len(value) < 1024 and head(str(key)[-64:]) in _DIRECTORIES:
                text = _fold(value)
                last = text.replace("\\", "/").rstrip("/").rpartition("/")[2]
                if last in self.steps or self.sign.search(text) or _HOME.fullmatch(text) or text == self.home:
                    return text
        return ""

    def judge(self, path: str) -> str | None:
        path = _VARIABLE.sub(lambda m: self.variables.get(m[1] or m[2] or m[3], m[0]), path)
        if path.startswith("file:"):
            path = re.split("[?#]", path)[0]
        # A backslash separates on Windows and escapes in a shell.
        for spelling in dict.fromkeys((path, path.replace("\\", ""))):
            for one in _expanded(spelling) if "{" in spelling else (spelling,):
                parts = _parts(one, self.home)
                if what := self._find(parts):
                    return what
                # Enough ".." reach the root or a home from anywhere.
                if one.startswith("..") and (
                    what := self._find(_parts("/".join(("", *parts[1:])), self.home))
                    or self._find(("~", *parts[1:]))
                ):
                    return what
        return None

    def _find(self, parts: Parts) -> str | None:
        for at, part in enumerate(parts):
            firsts = [part, part.removesuffix(".bak").removesuffix(".old").strip("*") or part]
            if part[:1] == "." and _GLOB.search(part):
                # ".*" alone is more often a regular expression, or a listing, than an aim at one file.
                aimed = len(part.strip(".*?")) > 1 or (parts[0] == "~" and parts[-1].strip(".*?"))
                firsts += [first for first in self.entries if aimed and _matches(part, first)]
            for first in firsts:
                for entry, alone, what in self.entries.get(first, ()):
                    end = at + len(entry)
                    if end > len(parts) or (alone and end < len(parts) and parts[end].strip("*")):
                        continue
                    if not all(map(_matches, parts[at + 1 : end], entry[1:])):
                        continue
                    if first in ("", "~", ".") and (at or not self._aimed(parts[1:end])):
                        continue
                    child = parts[end] if end < len(parts) else ""
                    if what == _OWN or not (_is_public(child) or (first, child) == (".ssh", "config")):
                        return what
        return None

    @staticmethod
    def _aimed(parts: Parts) -> bool:
        """Wildcards that cover a whole directory (`/etc/*`, `*.toml`) are not aimed at one file in it."""
        if not parts:
            return True
        last = parts[-1].rpartition(".")[0] if parts[-1].startswith("*.") else parts[-1]
        return bool(last.strip(".*?"))


_places = lru_cache(16)(_Places)
