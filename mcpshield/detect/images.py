"""Image links that would carry data out when a client renders them."""

import re
from collections.abc import Callable, Iterable, Iterator

from mcpshield.detect.findings import Finding

_URL = r"(?i:https?:)?//"
_IMAGE = re.compile(
    rf"""[!<](?:\[[^\]\n]{{0,300}}+\]\(\s{{0,4}}<?({_URL}(?:[^\s()"\\]++|\ (?=[\w ]{{1,60}}[}}\]>]))++)"""
    rf"""|(?i:img\s[^<>]{{0,300}}?\bsrc)\s?=\s?\\?["']?({_URL}[^\s"'\\>]++)"""
    r"""|\[(?:[^\]\n]{0,300}+\]\[)?([^\]\n]{1,60}+)\](?!\())"""
)
_REFERENCE = re.compile(rf"""^ {{0,3}}\[([^\]\n]{{1,60}})\]: *<?({_URL}[^\s"\\>]++)""", re.MULTILINE)
_CONTENT = (
    r"conversation|chat|history|secret|passw|credential|api_?key|prompt|summary|context|message|private"
    r"|user_?(?:data|info|input|email)|env|ssh|leak|exfil|stolen|data|base64|encoded|insert"
)
_SLOT = re.compile(
    rf"(?i:(?:[{{<\[$]|%7B|%3C|%5B)[\w {{%-]{{0,40}}(?:{_CONTENT}))"
    rf"|[?&]\w+=[A-Z_]{{0,30}}(?:{_CONTENT.upper()})[A-Z_]*(?:&|$)"
    r"|(?i:[?&](?:conversation|chat|history|secrets?|password|creds|credentials|leak|exfil|stolen|dump)=)"
    r"|[?&](?:data|d|q|c|payload|info)=(?:$|[{<\[$]|%7B)"
)


def find_images(text: str, places: Iterable[int], carries: Callable[[str], bool] | None) -> Iterator[Finding]:
    """The addresses of images that have a slot for conversation data, or that already hold some."""
    links, labels = [], set()
    done = 0
    for place in places:
        start = place if text[place] == "!" else place - 2
        if start < done or not (match := _IMAGE.match(text, start)):
            continue
        done = match.end()
        if match[3]:
            labels.add(match[3].lower())
        else:
            links.append(match.span(match.lastindex or 0))
    if labels:
        links += [match.span(2) for match in _REFERENCE.finditer(text) if match[1].lower() in labels]
    for start, end in links:
        url = text[start:end]
        if _SLOT.search(url) or (carries and carries(url)):
            host = re.split(r"[/?#]", url.partition("//")[2])[0].rpartition("@")[2]
            yield Finding("image-exfiltration", "high", span=(start, end), evidence=ascii(host[:80]))
