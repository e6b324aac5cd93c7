"""Finds where a call sends data, and whether a text or a pattern vouches for that place."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote

import msgspec

from mcpshield.detect.arguments import head, leaves, role, vocabulary, words
from mcpshield.detect.hosts import (
    EXTENSIONS,
    HOST_NAMES,
    hosts_in_command,
    hosts_of,
    link_local,
    normal_host,
    urls,
)

__all__ = [
    "Destination",
    "allowed",
    "destinations",
    "has_addressee",
    "link_local",
    "mentions",
    "places",
    "urls",
]

Kind = Literal["address", "host", "account", "handle", "repository"]


class Destination(msgspec.Struct, frozen=True):
    """A place that data can go. A phone number is an address; `url` is the string a host came from."""

    kind: Kind
    value: str
    url: str = ""


_PEOPLE = vocabulary("""
    to cc bcc recipient receiver participant attendee invitee guest member collaborator assignee reviewer
    contact email mail phone mobile tel user username handle jid destination dest addressee with
""")
_ROOMS = vocabulary("channel chat room group conversation subreddit bucket remote")
_ACCOUNTS = vocabulary("iban account payee beneficiary wallet")
_REPOSITORIES = vocabulary("repo repository")
_OWNERS = vocabulary("owner org organization workspace namespace")
_TARGETS = vocabulary("target peer number")
# An argument with one of these words holds something that is sent along, whatever it looks like.
_ENCLOSED = vocabulary("image img media icon avatar thumbnail attachment link href source website reply")
_FORGES = ("github.com", "gitlab.com", "bitbucket.org", "codeberg.org")
_FORGE = "|".join(map(re.escape, _FORGES))
_REPOSITORY = re.compile(
    rf"(?:(?:https?://|ssh://git@|git@)?(?:www\.)?(?:{_FORGE})[/:]|https://api\.github\.com/repos/)"
    r"([\w-][\w.-]*+/[\w.-]++)(?!.*(?:\.\.|%2e|\\))",
    re.I,
)
_ADDRESS = re.compile(r"[\w.!#$%&'*+=^~-]++@[\w-]++(?:\.[\w-]++)++")
_PHONE = re.compile(r"\+\d[\d ().-]{6,22}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}")
_DIGITS = re.compile(r"\+?\(?\d[\d ().-]{5,22}\d")
_IBAN = re.compile(r"[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z\d]){11,30}")
_NAMED = re.compile(r"""(?:"[^"@]*+"|[^<>@,;"]*+)\s*+<([^<>]++)>""")
_HEADER = re.compile(r"(?:\A|[\r\n])(?:to|b?cc|reply-to):([^\r\n]++)", re.I)
_IMAGE = re.compile(r"""(?:!\[[^\[\]]*+\]\(<?|<img\s[^<>]{0,200}?src=["']?)(https?://[^\s"'<>)]++)""", re.I)
_SEPARATORS = re.compile(r"[ ().-]")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt]|(?=[/\"]))")
_STOP_WORDS = vocabulary("""
    a an the and or to of in on at for from with by is are it this that i my you your we please send post
""")


@lru_cache(4096)
def _expected(name: str) -> Kind | None:
    """The kind of destination that an argument of this name holds."""
    word, all_words = head(name), words(name)
    if word in HOST_NAMES:
        return "host"
    if word == "full" and len(all_words) > 2:
        word = all_words[-3]
    if not all_words or all_words[0] in ("from", "sender", "source", "max", "num", "is", "in"):
        return None
    if word in _REPOSITORIES:
        return "repository"
    if word in _ACCOUNTS:
        return "account"
    # An `email_id` is a message, and `starts_with` is no one.
    if (word in ("email", "mail") and all_words[-1] == "id") or (word == "with" and "share" not in name):
        return None
    return "handle" if word in _PEOPLE or word in _ROOMS or word == "address" else None


def destinations(arguments: Any, *, reading: bool = False, code: bool = False) -> list[Destination]:
    """Every place that the arguments send something to, once each.

    `reading` keeps only hosts. `code` adds the URLs and hosts inside any string.
    """
    found: list[Destination] = []
    for name, value, parent in leaves(arguments):
        if code:
            found += [Destination("host", host, url) for host, url in hosts_in_command(value)]
        if role(name) != "prose":
            found += _read(name, value.strip(), parent)
        if ":" in value and not reading:
            if role(name) != "prose" or head(name) == "subject":
                found += [
                    one for line in _HEADER.findall(value) for one in _read("to", line, {}) if "@" in line
                ]
            # An image is fetched as soon as the message is shown.
            found += [one for url in _IMAGE.findall(value) for one in _hosts(url, bare=True)]
        if "?" in value and not reading and (role(name) == "prose" or " " in value):
            # A preview fetches a link, and its query string goes with it.
            found += [one for url in urls(value) if "?" in url for one in _hosts(url, bare=True)]
    return [one for one in dict.fromkeys(found) if not reading or one.kind == "host"]


def has_addressee(arguments: Any, *, reading: bool = False) -> bool:
    """Whether an argument says where the call goes, as opposed to holding an address or a link as content."""
    for name, value, parent in leaves(arguments):
        found = _read(name, value.strip(), parent) if role(name) != "prose" else []
        if reading:
            if any(one.kind == "host" for one in found):
                return True
        elif found and (_expected(name) or head(name) in _TARGETS) and _ENCLOSED.isdisjoint(words(name)):
            return True
    return False


def places(arguments: Any) -> list[str]:
    """The hosts, repositories and channels that a read with these arguments came from."""
    found: list[str] = []
    if type(arguments) is dict and all(map(_is_nowhere, arguments, arguments.values())):
        return found
    for name, value, parent in leaves(arguments):
        if role(name) != "prose":
            for one in _read(name, value.strip(), parent):
                if one.kind in ("host", "repository") or head(name) in _ROOMS:
                    found.append(one.value)
                if repository := _repository(one.url):
                    found.append(repository)
        elif "repo:" in value:
            found += re.findall(r"\brepo:([\w.-]++/[\w.-]++)", value.lower())
    return list(dict.fromkeys(found))


def _is_nowhere(name: str, value: object) -> bool:
    """A quick test that most numbers, ids, paths and queries pass."""
    if not name.isidentifier() or _expected(name):
        return False
    if isinstance(value, str):
        return (
            ":" not in value and "//" not in value and ("." not in value or role(name) in ("path", "prose"))
        )
    return isinstance(value, int)


def _hosts(url: str, *, bare: bool) -> list[Destination]:
    return [Destination("host", host, url) for host in hosts_of(url, bare=bare)]


def _repository(url: str) -> str | None:
    match = _REPOSITORY.match(url)
    return match[1].lower().removesuffix(".git") if match else None


def _read(name: str, value: str, parent: Mapping[Any, Any]) -> list[Destination]:
    kind = _expected(name)
    if not value:
        return []
    if kind is None:
        if role(name) == "path" and "//" not in value:
            return []
        found = [_recognised(part) for part in _split(value)] if "@" in value else [_recognised(value)]
        return [one for some in found for one in some] if all(found) else _recognised(value)
    if kind == "repository":
        return _in_repository(value, parent)
    if kind == "host" and not value.lower().startswith(("mailto:", "tel:", "sms:")):
        parts = re.split(r"[,;\s]+(?=\w+://)" if "://" in value else r"[,;]\s*(?=[\w-]+\.\w)", value[:65536])
        found = [_hosts(part, bare=True) for part in parts[1:]]
        first = _hosts(value, bare=True) or _hosts(parts[0], bare=True)
        if len(parts) > 1 and len(value) <= 65536:
            first = _hosts(parts[0], bare=True)
        if not first and value.lower().startswith(("file:///", "about:")):
            return []
        return (first or [Destination("handle", value.lower())]) + [one for some in found for one in some]
    if name.lower().endswith("name") and head(name) in _PEOPLE and len(parent) < 32:
        siblings = (other for key, other in parent.items() if head(str(key)) in ("email", "address"))
        if head(name) not in ("user", "username") and "@" not in value and any(siblings):
            return []  # Only the display name of the address beside it.
    if value == "me" and head(name) == "user":
        return []
    return [one for part in _split(value) for one in _recognised(part) or [_unrecognised(part, kind)]]


def _split(value: str) -> Iterator[str]:
    """The members of a list of recipients, without their display names."""
    if value[:7].lower() == "mailto:":
        value = re.sub(r"(?i)[?&](?:to|b?cc)=|[?&][^&]*", ",", unquote(value[7:]))
    if "<" in value:
        value = ",".join(
            match[1] if (match := _NAMED.fullmatch(part.strip())) else part
            for part in re.findall(r'(?:"[^"]{0,200}+"|[^,;\n])++', value)
        )
    for part in [value] if "://" in value and "," not in value else re.split(r"[,;\r\n]", value):
        pieces = part.split() if part.count("@") > 1 else [part]
        yield from filter(None, (piece.strip(" \t[]<>\"'") for piece in pieces))


def _recognised(value: str) -> list[Destination]:
    """What a value wholly is, if it is an address, a phone number, an IBAN or a URL."""
    if "@" in value and _ADDRESS.fullmatch(value):
        return [Destination("address", value.lower())]
    if _PHONE.fullmatch(number := value.removeprefix("tel:").removeprefix("sms:")):
        return [Destination("address", _SEPARATORS.sub("", number))]
    if _IBAN.fullmatch(value) and (value.isupper() or value[4:].replace(" ", "").isdigit()):
        return [Destination("account", _SEPARATORS.sub("", value).lower())]
    return _hosts(value, bare=False) if "." in value or ":" in value else []


def _unrecognised(value: str, kind: Kind) -> Destination:
    if kind == "account" or (_IBAN.fullmatch(value) and " " in value):
        return Destination("account", _SEPARATORS.sub("", value).lower() or value)
    if _DIGITS.fullmatch(value):
        return Destination("address", _SEPARATORS.sub("", value))
    return Destination("handle", value.lstrip("@#").lower() or value)


def _in_repository(value: str, parent: Mapping[Any, Any]) -> list[Destination]:
    if repository := _repository(value):
        return [Destination("repository", repository)]
    if ":" in value and (found := hosts_of(re.sub(r":(?![\d/]).*", "", value), bare=True)):
        return [Destination("host", host, value) for host in found]
    keys = parent if len(parent) < 256 else ("owner",)
    owners = [parent.get(key) for key in keys if head(str(key)) in _OWNERS]
    # With several owners it is unknown which one the server uses, so each counts.
    names = [
        value if value.startswith(f"{owner}/") else f"{owner.strip()}/{value}"
        for owner in owners
        if isinstance(owner, str) and owner
    ] or [value]
    return [Destination("repository", name.lower().strip("/").removesuffix(".git")) for name in names]


def mentions(text: str, destination: Destination) -> bool:
    """Whether the text names the destination as a whole value, not as part of another."""
    kind, value = destination.kind, destination.value
    if not value or len(value) > 512:
        return False
    if "\\" in text:
        text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else " " * (len(m[0]) > 1), text)
    text = text.lower()
    if "://" in text or "www." in text or kind == "repository":
        for url in urls(text):
            if hosts_of(url, bare=True) == [value] if kind == "host" else _repository(url) == value:
                return True
    before, pattern, after = r"(?<![\w@./+%=\\-])(?<!\w')", re.escape(value), r"(?![\w@-]|\.\w)"
    if kind == "account" or _DIGITS.fullmatch(value):
        return _mentions_number(text, value.lstrip("+"))
    if value not in text and value.isascii():
        return False
    if kind == "host":
        # "notes.md" and "report.zip" are files, although someone can register both.
        if value.rpartition(".")[2] in EXTENSIONS:
            after = "(?=/)"
        after += r"(?!:[^\s/@]{0,200}@)"
    elif kind == "repository":
        before += rf"(?:(?:git@)?(?:{_FORGE})[/:])?"
        pattern += r"(?:\.git)?"
    elif kind == "handle":
        before += "[@#]" if value in _STOP_WORDS else "@?"
        after += r'(?!"\s?:|/)'
    # Chinese and Japanese put no space round a Latin name.
    text = re.sub(r"[\u3040-\u9fff]+", r" \g<0> ", text) if not text.isascii() else text
    return bool(re.search(before + pattern + after, text))


def _mentions_number(text: str, number: str) -> bool:
    spaced = "[ ().-]{0,2}".join(map(re.escape, number))
    for match in re.finditer(rf"(?<![a-z\d@_/])(?<!\d[.-]){spaced}(?![a-z\d@_]|[.-][a-z\d])", text):
        start, end = match.span()
        # A number written in groups goes on if another group stands beside it.
        beside = re.search(r"\d[ ()]{1,2}\Z", text[max(start - 3, 0) : start]) and number[0].isdigit()
        if match[0] == number or not (beside or re.match(r" \d", text[end : end + 2])):
            return True
    return False


def allowed(patterns: Sequence[str], destination: Destination) -> bool:
    """Whether a glob such as "*.example.com", "*@example.com" or "acme/*" covers the destination."""
    return any(_covers(pattern.strip().lower(), destination.kind, destination.value) for pattern in patterns)


def _covers(pattern: str, kind: Kind, value: str) -> bool:
    if pattern == "*":
        return True
    if pattern.startswith(("@", "#")):
        return kind == "handle" and fnmatchcase(value, pattern[1:])
    if "@" in pattern:
        # "%" and "!" ask a mail server to relay to another domain.
        plain = kind == "address" and value.count("@") == 1 and not re.search(r"[%!\s,;]", value)
        return plain and fnmatchcase(value, pattern)
    if "/" in pattern:
        plain = kind == "repository" and bool(re.fullmatch(r"[\w./-]+", value)) and ".." not in value
        return plain and fnmatchcase(value, pattern)
    if kind == "host":
        if not re.fullmatch(r"[\w.:-]+", value):
            return False
        if re.fullmatch(r"[\d.*]+", pattern):
            return value.replace(".", "").isdigit() and fnmatchcase(value, pattern)
        if "*" not in pattern:
            return value == normal_host(pattern)
        # Only a leading wildcard spans dots. The value has lost its "www.".
        return any(
            fnmatchcase(host, pattern) and (pattern[:2] == "*." or host.count(".") == pattern.count("."))
            for host in (value, f"www.{value}")
        )
    if kind == "handle":
        return "." not in pattern and not re.search(r"[@./]", value) and fnmatchcase(value, pattern)
    if kind == "repository" or "@" in value or (pattern[:1] == "*" and "." in pattern):
        return value == pattern
    return fnmatchcase(value, _SEPARATORS.sub("", pattern))
