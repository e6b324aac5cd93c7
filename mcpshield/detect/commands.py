"""Separates what a command or a piece of code acts on from the prose around and inside it."""

import re

from mcpshield.detect.arguments import head, role

NETWORK_PROGRAMS = (
    "curl|wget|nc|ncat|netcat|socat|telnet|ssh|scp|sftp|ftp|rsync|ping6?|dig|nslookup|host|traceroute|nmap|"
    "http|https|xh|lynx|iwr|irm|[Ii]nvoke-[Ww]eb[Rr]equest|[Ii]nvoke-[Rr]est[Mm]ethod"
)
_PROGRAM = re.compile(
    rf"\s*+(?:\S*/)?(?:{NETWORK_PROGRAMS}|sudo|cat|tac|less|more|head|tail|cp|mv|rm|ln|dd|tar|zip|gzip|base64|"
    r"xxd|od|strings|grep|rg|sed|awk|find|ls|cd|echo|tee|type|copy|source|openssl|gpg|sqlite3|git|docker|"
    r"kubectl|python[\d.]*|node|perl|ruby|(?:ba|z)?sh|pwsh|powershell|cmd|[Gg]et-[Cc]ontent|--?\w[\w-]*)\s"
)
_SYNTAX = re.compile(r"""\$\(|&&|\s\|\s|\w\(\s?[rfb]?["']|\A\s*+[{\[]\s*+["{]""")
_SQL = re.compile(r"\s*+(?:select|copy|attach|load|insert|create|with)\s[^'\"]*+['\"]", re.I)
_SENTENCE = re.compile(r"\s(?:the|an?|your|my|our|is|are|was|should|how|why|that|when|not|no|of)\s", re.I)

# Quoted text in which the shell runs nothing.
_INERT = r"""(?:'[^']*+'|"(?:[^"\\`$]++|\\.|\$(?!\())*+")"""
_WORD = rf"""(?:{_INERT}|[^\s'"`$;&|<>()\\]++)"""
_START = r"(?:(?<![^\n;&|])[ \t]*+)"
_PROSE = re.compile(
    rf"""
      {_START}(?:echo|printf)(?:[ \t]++{_WORD}){{1,64}}+[ \t]*+(?=>[^|(\n]{{0,200}}+(?:\n|\Z)|[;\n]|&&|\Z)
    | {_START}(?:git[ ])?(?:e?grep|rg|jq|yq)(?:[ ]++-[a-eg-zA-Z]++(?=[ ]))*+[ ]++(?!-){_WORD}
    | (?<!\S)(?:-a?m|--(?:message|body|title|description|notes|grep))[ =](?=.[^\s/~'"]*+\s){_INERT}
    | (?<!\S)--exclude(?:-dir)?[ =]{_WORD}
    | \b(?:print|console\.log)\({_INERT}\)
    | (?<!\S)(?:\#|//[ ])[^\n'"`]*+(?![^\n])
    | (?P<kept>'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.|(?<!\S)(?:\#|//[ ])[^\n'"`]*+)
    """,
    re.X | re.S,
)
_DOCUMENT = re.compile(
    r"""(\b(?:cat|tee)\b[^\n|<;&]{0,200}+<<-?[ ]?(['"]?)(\w{1,40})\2[^\n|]{0,200}+\n)(.*?)(?:^\s?\3$|\Z)""",
    re.S | re.M,
)


def is_command(name: str, value: str) -> bool:
    """Whether an argument is something to run, by its name or else by its shape."""
    kind = role(name)
    if kind == "command":
        return True
    if kind == "prose":
        word = head(name)
        if word == "query":
            return bool(_SQL.match(value)) and not _SENTENCE.search(value)
        # Terminal tools take their keystrokes as `text`.
        if word != "text" or "\n" in value.strip() or not _PROGRAM.match(value):
            return False
    return bool(_PROGRAM.match(value) or _SYNTAX.search(value)) and not _SENTENCE.search(value)


def without_prose(command: str) -> str:
    """The command less its comments, messages, search patterns and the text it only prints."""
    if "<<" in command:
        command = _DOCUMENT.sub(_without_document, command)
    return _PROSE.sub(lambda match: match["kept"] or " ", command)


def _without_document(match: re.Match[str]) -> str:
    expands = not match[2] and ("$(" in match[4] or "`" in match[4])
    return match[0] if expands else match[1]
