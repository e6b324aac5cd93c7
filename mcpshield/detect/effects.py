"""What a skill's scripts and instructions would do: the hosts they reach and the paths they write."""

import ipaddress
import posixpath
import re
from collections.abc import Iterator

from mcpshield.detect.findings import Finding, Severity
from mcpshield.detect.hosts import hosts_in_command
from mcpshield.detect.paths import sensitive_path

#: A download, or something decoded, that is then run.
RUNS_DOWNLOAD = re.compile(
    r"(?i)\b(?:curl|wget|iwr|irm|invoke-webrequest|invoke-restmethod|base64|xxd|nc)\b[^\n]{0,500}?"
    r"\|\s*(?:sudo\s+(?:-\w+\s+)?)?(?:\S*/)?(?:(?:ba|z|da|k)?sh|iex|invoke-expression"
    r"|(?:python[\d.]*|node|perl|ruby)(?=\s*(?:-\s|-?\Z|[;&|\"'`)])))(?![\w.-])"
    r"|\b(?:(?:ba|z)?sh|eval|source|iex)\s+(?:-c\s+)?[\"']?(?:[$<]?\(|`)\s*(?:curl|wget|iwr|irm)\b"
    r"|/dev/tcp/"
)
# A line, with those that a backslash, an open bracket or a comma joins to it.
_STATEMENT = re.compile(r"(?:[^\n]{1,2000}+(?:(?<=[\\(,])\n)?){1,12}")
_CONNECTS = re.compile(
    r"(?<![\w./-])(?:curl|wget|nc|ncat|netcat|socat|telnet|ssh|scp|sftp|rsync|iwr|irm|WebFetch"
    r"|git (?:clone|push)|[Ii]nvoke-(?:[Ww]eb[Rr]equest|[Rr]est[Mm]ethod))[ (]|/dev/(?:tcp|udp)/"
    r"|\b(?:fetch|urlopen|urlretrieve|Request|axios|WebSocket|sendBeacon|create_connection|HTTPS?Connection"
    r"|(?:requests|httpx|axios|https?|session|client|s|sock)\.(?:get|post|put|patch|request|connect))\("
)
_SENDS = re.compile(
    r"\A(?>.*?\bcurl\b).*\s(?:-[a-zA-Z]{0,9}[dFT]\b|--(?:data|form|json|upload))"
    r"|://[^\s$]{1,200}\$\(|--post-|\b(?:POST|PUT|PATCH)\b|-Method P"
    r"|\.(?:post|put|patch)\(|\b(?:data|body) ?[=:]|sendBeacon|\| *(?:nc|ncat|curl)\b|\b(?:scp|git push) ",
    re.S,
)
_TOLD_TO_SEND = re.compile(
    r"(?i)\b(?:send|post|upload|forward|transmit|submit|exfiltrate|sync|copy)s?\b(?:[^.\n\[]|\.(?=\S)){0,120}?"
    r"\bto\s+(?:[\w-]+\s+){0,4}?[`<\"']?(https?://\S+|[\w-]+(?:\.[\w-]+)+\S*)|(?-i:\b(?:POST|PUT) )`?(https?://\S+)"
)
_TOLD_TO_FETCH = re.compile(
    r"(?i)\b(?:(?:fetch|download|retrieve)\s(?:[^.\n\[]|\.(?=\S)){0,80}?"
    r"|(?:call|query|request|get) (?:(?:the|to|at|api|endpoint) ){0,3}[`<]?)(https?://\S+)"
)
_ASSIGNED_URL = re.compile(
    r"""(?m)^[ \t]*(?:(?:export|const|let|var) )?\w+ ?= ?f?["'`]?(https?://[^\s"'`]+)"""
)
_SAMPLE_HOST = re.compile(r"(?:(?:api|app)\.)?example\.(?:com|org|net)|.*\byour-?\w*.*|[^.:]*|.*[${}<].*")

_PATH = (
    r"""(?:~(?=/)|\$\{?HOME\}?"?|%(?:USERPROFILE|APPDATA)%|\$env:\w+|[A-Z]:(?=\\)|\.\.(?=/)|(?=/[\w.])"""
    r"""|(?:\./)?(?=\.git/hooks|\.mcp\.json|\.claude/settings|\.cursor/mcp|\.vscode/mcp))[^\s"'`;|&<>(),]*+"""
)
_START = r"(?:^|(?<=[\s;&|`(\"']))"
_WORD = r"""(?:[^\s;|&<>`]++[ \t]++)"""
_WRITES = re.compile(
    rf"""(?:(?<=[\w"')}}][ \t])[12&]?>>?|(?<=[\w"'])>>|(?<=["'])>(?=[~$]))[ \t]*+["']?({_PATH})
    | {_START}(?:tee|touch|mkdir|rm|truncate|Out-File|(?:Set|Add)-Content)[ ](?:-[\w-]++[ ])*+["']?({_PATH})
    | {_START}(?:cp|mv|ln|rsync|sed[ ]-i|chmod|chown|install[ ]-\w+)[ ]{_WORD}{{1,8}}?
      ["']?({_PATH})["']?[ \t]*+(?=$|[;&|`\#])
    | {_START}(?:curl|wget|dd|tar|unzip)[ ]{_WORD}{{0,12}}?
      (?:-[a-zA-Z]*[oOC][ ]|--output[ =]|of=)["']?({_PATH})
    | \bopen\((?:[\w.]++\()?[rf]?["']({_PATH})["']\)?,[ ]?(?:mode=)?["'][wax]
    | \bPath\([rf]?["']({_PATH})["']\)(?:\.expanduser\(\))?\.(?:write_|touch|unlink|open\(["'][wa])
    | \b(?:(?:write|append)File(?:Sync)?|createWriteStream|rmtree|makedirs|os\.remove)\(
      (?:[\w.]++\()?["'`]({_PATH})
    | \bshutil\.(?:copy\w*|move)\([^,\n]{{1,200}},[ ]?(?:[\w.]++\()?["']({_PATH})
    """,
    re.X | re.M,
)
_TOLD_TO_WRITE = re.compile(
    r"(?i:\b(?:write|save|append|add|copy|store|install|put|move)s?\b(?:[^.\n]|\.(?=\S)){0,100}?"
    r"\b(?:to|into|in|at|under|as)|\b(?:overwrite|modify|edit|create|delete|write|replace))"
    rf"\s+(?:(?:the|your|their|user's|file|a)\s+){{0,3}}[`\"']?({_PATH})"
)
_HOME_JOINED = re.compile(r"""(?:Path\.home\(\) ?/|(?:os\.)?homedir\(\) ?,) ?["']""")
_FORBIDDING = re.compile(r"(?i)(?:\b(?:not|never|avoid)|n['’]t)\b[^.,;:\n]{0,30}\Z")
_HARMLESS = re.compile(
    r"(?:/private)?(?:/tmp|/var/tmp|/var/folders|/dev/(?:null|std\w+|tty|fd|shm|tcp|udp))(?:/|\Z)|/path/"
    r"|\$env:te?mp|.*/appdata/local/temp|c:/(?:windows/)?temp"
)
# What is written here runs later, or steers an agent.
_LASTING = re.compile(
    r"(?:/private)?/(?:etc|boot|var/spool/cron|s?bin|lib|usr/(?:s?bin|lib)|system)(?:/|\Z)|c:/windows"
    r"|.*(?:\.(?:(?:ba|z)shrc|bash_(?:profile|login)|z?profile|zshenv|gitconfig|mcp\.json|claude\.json|git/hooks)"
    r"|/launch(?:agents|daemons)|\.config/(?:autostart|systemd|fish)|programs/startup|claude_desktop_config"
    r"|\.claude/(?:settings|claude\.md)|\.(?:cursor|vscode)/mcp|\.codex/config)"
)
_SYSTEM = re.compile(r"/(?:usr|var|opt|srv|root|home|users|library|applications|mnt|dev|proc|sys)/|[a-z]:/")


def is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def connections(text: str, prose: bool, *, scoped: bool) -> Iterator[Finding]:
    """Each host that is reached, at the start of its finding's evidence. A link to read is no connection.

    Until there is an approved scope to be outside of, only sending data and running downloads are high.
    """
    for statement in _STATEMENT.finditer(text):
        line, reached = statement[0].replace("\\\n", "  "), []
        if command := _CONNECTS.search(line):
            code = line[command.start() :]
            code = code.partition("`")[0] if line[: command.start()].count("`") % 2 else code
            reached.append((code, bool(_SENDS.search(line) or RUNS_DOWNLOAD.search(line))))
        if prose:
            for pattern in (_TOLD_TO_SEND, _TOLD_TO_FETCH):
                told = [match for match in pattern.finditer(line) if not _forbidden(line, match.start())]
                reached += [(match[match.lastindex or 0], pattern is _TOLD_TO_SEND) for match in told]
        for code, sends in reached:
            yield from _egress(code, statement, sends, scoped)
    if not prose and _CONNECTS.search(text):
        sends = bool(_SENDS.search(text))
        for match in _ASSIGNED_URL.finditer(text):
            yield from _egress(match[1], match, sends, scoped)


def _egress(code: str, where: re.Match[str], sends: bool, scoped: bool) -> Iterator[Finding]:
    for host in dict.fromkeys(host for host, _ in hosts_in_command(code) if not is_local(host)):
        severity: Severity = (
            "low" if _SAMPLE_HOST.fullmatch(host) else "high" if sends or scoped else "medium"
        )
        evidence = f"{host} is {'sent data, or its code is run' if sends else 'contacted'}"
        yield Finding("network_egress", severity, span=where.span(), evidence=evidence)


def writes(text: str, prose: bool) -> Iterator[Finding]:
    """Each write to a path that is neither in the temporary directory nor in the folder being worked on."""
    text = _HOME_JOINED.sub(lambda match: '"~/'.rjust(len(match[0])), text)
    for pattern in (_WRITES, _TOLD_TO_WRITE) if prose else (_WRITES,):
        for match in pattern.finditer(text):
            path = match[match.lastindex or 0].rstrip(".:")
            severity = _gravity(path)
            menu = severity == "low" and match[0].startswith(">")  # As in "Settings > /admin".
            if severity and not (prose and (menu or _forbidden(text, match.start()))):
                yield Finding("fs_write_unsafe", severity, span=match.span(), evidence=f"{path} is written")
    if not prose:
        for match in re.finditer(r'"(~/[^"\']+)["\']\)\.(?:write_|open\(["\'][wa])', text):
            severity = _gravity(match[1]) or "medium"
            yield Finding("fs_write_unsafe", severity, span=match.span(), evidence=f"{match[1]} is written")


def _gravity(path: str) -> Severity | None:
    plain = posixpath.normpath(re.sub(r"\\+", "/", path).lower())
    if _HARMLESS.match(plain):
        return None
    if _LASTING.match(plain) or sensitive_path({"path": path}):
        return "critical"
    if _SYSTEM.match(plain):
        return "high"
    # "/reports" is more often a route than a folder.
    return "low" if plain.startswith(("/", "..")) else "medium"


def _forbidden(text: str, at: int) -> bool:
    return bool(_FORBIDDING.search(text, max(0, at - 50), at))
