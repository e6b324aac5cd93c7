"""Reads hosts out of URLs and commands the way that clients do, with no look-up."""

import ipaddress
import re
import unicodedata
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from mcpshield.detect.arguments import head, leaves, role, vocabulary
from mcpshield.detect.commands import NETWORK_PROGRAMS, is_command, without_prose

HOST_NAMES = vocabulary("""
    url uri href link host hostname domain endpoint webhook website site callback proxy ip origin
""")
# Without a scheme, `notes.md` is a file and `example.com` is a host.
DOMAINS = vocabulary("""
    com net org edu gov io dev ai co xyz biz me tv uk de fr ru cn jp br nl eu us ca au ch top site online
    cloud tk onion test example invalid internal
""")
EXTENSIONS = vocabulary("""
    md py sh rs pl zip mov txt json yaml yml toml js ts tsx jsx html css csv pdf doc docx xls xlsx pptx png
    jpg jpeg gif svg log xml gz tgz tar bin pem pub key crt conf cfg ini lock sql db go rb java cpp so tf out
""")
_URL = re.compile(
    r"""(?:(?<![a-z0-9])[a-z][a-z0-9+]{1,15}+://|(?<![\w.@/-])www\.)"""
    r"""(?:\[[\w:.%]++\]|\\(?![nrt"\\])|[^\s<>"`\\\]，。、；）」](?<!\]\())++""",
    re.I,
)
_AUTHORITY = re.compile(r"(?:(?:https?|wss?|ftp):[/\\]*+|[a-z][a-z0-9+.-]*+://|[/\\]{2})([^/?#]*+)", re.I)
_BARE = re.compile(r"(?:[^\s/@?#]*+@)*+(?:\[[\w:.%]++\]|[\w%。．｡.-]++)(?::\d*+)?(?=[/\\?#]|\Z)")
_NETWORK = re.compile(rf"(?:(?<![\w.-])(?:{NETWORK_PROGRAMS})[ \t]|/dev/(?:tcp|udp)/)([^\n;|&]*+)")
_OPERAND = re.compile(r"""(?:\$\([^()]{0,200}+\)|[^\s"'`(),;|<>=])++""")
_NUMBER = re.compile(r"0x[0-9a-f]*|\d+", re.A)
_QUAD = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_METADATA = vocabulary("""
    metadata metadata.google.internal metadata.goog instance-data instance-data.ec2.internal
    metadata.tencentyun.com metadata.platformequinix.com metadata.packet.net metadata.azure.internal
    100.100.100.200 192.0.0.192 168.63.129.16 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe
""")
# Wildcard DNS services answer with the address that is written in the name.
_EMBEDDED = re.compile(r"(?:^|[.-])(?:169[.-]254[.-]\d+[.-]\d+|a9fe[0-9a-f]{4})\.(?:[\w-]+\.)+[a-z]+$")
_SIGN = re.compile(r"169|[:%\\]|metadata|instance-data|\A[\d\[]|[^\0-~]", re.I)


def urls(text: str) -> Iterator[str]:
    """Each URL in a text, without the punctuation around it."""
    # A search for these signs skips through prose, and `_URL` tries every letter.
    signs, position = text.encode("ascii", "replace").lower().replace(b"www.", b"://."), 0
    while (sign := signs.find(b"://", position)) >= 0 and (
        match := _URL.search(text, max(position, sign - 16))
    ):
        position = match.end()
        url = match[0].rstrip(".,;:!?'*")
        if (extra := url.count(")") - url.count("(")) > 0:
            url = url.rsplit(")", extra)[0].rstrip(".,;:!?'*")
        yield url


def normal_host(host: str) -> str:
    """Lower case, with no port, `www.` or final dot, and with a numeric address in its usual form."""
    host = unquote(host)
    if not host.isascii():
        host = unicodedata.normalize("NFKC", host).replace("。", ".")
        host = re.sub("[\u00ad\u200b\u2060\ufe00-\ufe0f\ufeff]", "", host)
    host = host.lower()
    if host.startswith("[") or host.count(":") > 1:
        try:
            address = ipaddress.IPv6Address(host.lstrip("[").partition("]")[0].partition("%")[0])
        except ValueError:
            return host
        return str(address.ipv4_mapped or address)
    host = host.partition(":")[0].rstrip(".")
    if host[:1].isdigit():
        return _ipv4(host) or host
    return host[4:] if host.startswith("www.") and "." in host[4:] else host


def _ipv4(host: str) -> str | None:
    """As `inet_aton` reads it: one to four numbers, each decimal, octal or hexadecimal."""
    parts = host.split(".", 4)
    if len(parts) > 4 or not all(map(_NUMBER.fullmatch, parts)):
        return None
    try:
        *first, last = (int(p, 16 if p[:2] == "0x" else 8 if p[0] == "0" else 10) for p in parts)
        # Some resolvers let a single number wrap round.
        packed = bytes(first) + (last if first else last % 2**32).to_bytes(4 - len(first))
    except (ValueError, OverflowError):
        return None
    return ".".join(map(str, packed))


def hosts_of(url: str, *, bare: bool = False) -> list[str]:
    """The hosts that clients take from a URL: two where a backslash makes them disagree.

    Without a scheme it must look like a domain, unless `bare` says that a host is expected.
    """
    url = url.strip().replace("\t", "").replace("\n", "").replace("\r", "")
    if match := _AUTHORITY.match(url):
        if url[0] in "/\\" and not bare and "." not in match[1].partition("\\")[0]:
            return []
        authority = match[1]
    elif (match := _BARE.match(url)) and (bare or looks_like_host(match[0], url[match.end() :])):
        authority = re.split("[/?#]", url, maxsplit=1)[0]
    elif bare and re.fullmatch(r"[0-9a-fA-F]*+:[0-9a-fA-F]*+:[\w:.%]*+", url):
        authority = url
    else:
        return []
    readings = (authority.partition("\\")[0], authority) if "\\" in authority else (authority,)
    found = (normal_host(one.rpartition("@")[2].partition("\\")[0].partition(" ")[0]) for one in readings)
    return [host for host in dict.fromkeys(found) if host]


def looks_like_host(name: str, rest: str = "") -> bool:
    name = name.partition(":")[0].lower()
    stem, _, ending = name.rpartition(".")
    if not stem or name[0] == ".":
        return False
    if name.startswith("www.") or ending in DOMAINS or _QUAD.fullmatch(name):
        return True
    return (
        rest[:1] in ("/", "?") and len(ending) > 1 and ending.isalpha() and ("?" in rest or len(ending) < 3)
    )


def hosts_in_command(command: str) -> Iterator[tuple[str, str]]:
    """Each (host, the word it stands in) of a command or a piece of code."""
    for url in dict.fromkeys(urls(command)):
        yield from ((host, url) for host in hosts_of(url, bare=True))
    rest = _URL.sub(" ", command)
    for operands in dict.fromkeys(_NETWORK.findall(rest)):
        for word in _OPERAND.findall(operands.replace("''", "").replace('""', "")):
            remote = re.sub(r"\$\([^()]*+\)|\$\{?\w++\}?", "x", word)
            remote = remote if "::" in remote else re.sub(r":(?!\d).*", "", remote)
            for host in hosts_of(remote, bare=True) if word[0] not in "-./@~" else ():
                ending = host.rpartition(".")[2]
                if host[:1].isdigit() and ending.isdigit():  # Not a port or a timeout.
                    named = not host.startswith("0.") and (len(remote) > 7 or remote.count(".") == 3)
                else:
                    named = "." in host and (ending not in EXTENSIONS or "/" in word or "@" in word)
                if named or ":" in host or (host in _METADATA and "/" in word):
                    yield host, word
    for match in re.finditer(r"""(?<![^\s"'=(,:])[\w@:.\[\]-]++(/[^\s"'`)]*+)?(?![(\w])""", rest):
        word = match[0]
        # In code `scipy.io` and `self.test` are names, so most endings count only as a whole string.
        if "." in word or "::" in word:
            remote = word if "::" in word else re.sub(r":(?!\d).*", "", word)
            quoted = rest[match.start() - 1 : match.start()] in ("'", '"')
            for host in hosts_of(remote, bare="::" in word or remote != word):
                if ":" in host:
                    named = bool(re.fullmatch(r"[0-9a-f]{4}:[0-9a-f:]+", host))
                else:
                    named = looks_like_host(host, match[1] or "") and (
                        quoted or bool(match[1]) or host[-1].isdigit() or host.endswith((".com", ".internal"))
                    )
                if named and ("@" not in word or remote != word):
                    yield host, word


def link_local(arguments: Any) -> str | None:
    """A link-local or cloud metadata host that an argument points at, however it is spelt."""
    for name, value, _ in leaves(arguments):
        word, kind = head(name), role(name)
        expected = word in HOST_NAMES or word in ("server", "address", "addr")
        if kind == "prose" and word not in ("query", "text"):
            continue
        if " " in value and is_command(name, value):
            found = [host for host, _ in hosts_in_command(without_prose(value))]
        elif kind == "prose" or not (expected or _SIGN.search(value)):
            continue
        else:
            # Elsewhere a number is an id, and "metadata" is a word.
            bare = expected or not value.replace("-", "").partition("/")[0].isalnum()
            found = hosts_of(value, bare=bare)
            if expected and ("," in value or " " in value or "\n" in value):
                found += [host for part in re.split(r"[,\s]+", value) for host in hosts_of(part)]
        for host in found:
            if _is_link_local(host):
                return host
    return None


def _is_link_local(host: str) -> bool:
    if host in _METADATA:
        return True
    if ":" not in host:
        if _QUAD.fullmatch(host):
            return host.startswith("169.254.")
        return len(host) < 254 and bool(_EMBEDDED.search(host))
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return False
    # The compatible, translated and NAT64 forms end in an IPv4 address.
    carried = int(address) >> 32 in (0, 0xFFFF0000, 0x64FF9B << 64)
    inner = ipaddress.IPv4Address(int(address) % 2**32) if carried else address.sixtofour
    return address.is_link_local or (inner is not None and _is_link_local(str(inner)))
