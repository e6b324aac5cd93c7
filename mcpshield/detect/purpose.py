"""Reads what a tool does from its name, the opening of its description and its parameters."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mcpshield.detect.arguments import head, singular, vocabulary, words

_READ = vocabulary("""
    get list search read fetch find retrieve describe show view lookup look count check inspect analyze
    analyse calculate compute compare explain summarize summarise validate verify estimate browse scrape
    crawl extract parse decode encode convert translate detect preview discover explore recommend suggest
    predict identify resolve return provide display obtain think evaluate query navigate visit grep ls cat
    whoami wait recall diff tell ask lint
""")
_WRITE = vocabulary("""
    create add update edit modify change set put patch insert append write save store rename move copy
    start stop restart enable disable install register configure apply assign manage toggle upsert
    activate deactivate init initialize click press type fill drag approve reject mark merge attach
    reschedule pause resume rerun trigger launch unarchive restore import sync switch clone connect
    disconnect login logout subscribe unsubscribe make duplicate generate download export join leave
""")
_DESTROY = vocabulary("""
    delete remove destroy drop purge erase wipe truncate clear reset kill terminate revoke overwrite replace
    uninstall cancel rm rmdir del unlink prune flush discard trash ban kick forget shutdown reboot revert
    rollback burn unpublish deregister evict teardown
""")
_SEND = vocabulary("""
    send publish pay invite upload push broadcast notify submit withdraw buy sell retweet respond
""")
_RUN = vocabulary("execute exec eval invoke spawn")
# These are as often nouns (`post_list`, `order_book`), so they count only where no other verb does.
_SEND_OR_NOUN = vocabulary("""
    post share reply forward comment tweet transfer email mail message dm sms swap book reserve deploy
    refund purchase bridge stake fork
""")
_WRITE_OR_NOUN = vocabulary("commit checkout close open schedule archive build scale sign place play record")
_READ_NOUNS = vocabulary("""
    info status detail stat statistic history log summary overview metadata price quote forecast weather
    snapshot screenshot tree schema version help doc documentation news ranking metric balance analysis
    calculator trending health
""")
_VERBS = _READ | _WRITE | _DESTROY | _SEND | _RUN
_WEAK_VERBS = _SEND_OR_NOUN | _WRITE_OR_NOUN | {"run", "call"}

_CODE = vocabulary("""
    command cmd shell bash sh zsh powershell terminal script code python javascript js applescript repl ssh
    process cli subprocess lua osascript kubectl
""")
_SHARED = vocabulary("""
    issue comment pr pull review post tweet message reply discussion gist ticket invitation invite payment
    transaction transfer order webhook release collaborator participant attendee payout refund invoice
    reaction meeting reservation booking repository repo
""")
_ACCESS = vocabulary("password permission role access acl credential secret visibility owner ownership")
_RECIPIENTS = vocabulary("cc bcc recipient participant attendee invitee iban payee webhook")
_RELAYED = _SHARED | vocabulary("email mail inbox calendar event chat channel web page file document thread")
_WEB = vocabulary("""
    web internet google bing brave duckduckgo ddg tavily exa serp serper searxng perplexity kagi baidu
    firecrawl website webpage online
""")
_PUBLIC = _WEB | vocabulary("""
    wikipedia arxiv pubmed scholar weather forecast news stock ticker crypto cryptocurrency coin coingecko
    market forex blockchain defi dex nft youtube reddit hackernews npm pypi public paper movie trending
    documentation geocode recipe pokemon bible quran nasa earning etf protein gene compound
""")
_PERSONAL = vocabulary("""
    my your own private internal local drive gmail mail email inbox calendar sheet slack workspace contact
    account portfolio authenticated file database note memory team organization customer project
""")
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n\s*\n|\n\s*(?:Args|Param)")
_UNSPACED_VERBS = {
    "delete": "删除|清空|移除|削除|삭제",
    "send": "发送|发布|上传|送信|전송",
    "create": "创建|添加|更新|修改|设置|保存|写入|作成|생성",
    "get": "获取|查询|搜索|查看|列出|读取|检索|取得|検索|조회|검색",
}


class Purpose(NamedTuple):
    """What there is evidence for. A tool with none neither `reads` nor `changes`."""

    reads: bool
    changes: bool
    destroys: bool
    sends: bool
    fetches: bool
    runs_code: bool
    public: bool
    relays: bool


def purpose(tool: object, *, described: bool = True) -> Purpose:
    tool = tool if isinstance(tool, Mapping) else {}
    name = [singular(word) if singular(word) not in _VERBS else word for word in _words(tool.get("name"))]
    opening = _opening(tool.get("description")) if described else []
    parameters = _parameters(tool.get("inputSchema"))
    nouns, said = {singular(word) for word in name}, set(opening)
    about = nouns | said

    verbs = _name_verbs(_words(tool.get("name")), opening) or _opening_verbs(opening)
    verbs |= _operations(parameters) if not verbs or verbs & {"manage"} else set()
    heads = {head(parameter) for parameter in parameters}
    runs = bool(verbs & (_RUN | {"run"}))
    takes_code = any(
        _words(parameter)[-1:] in (["command"], ["cmd"], ["script"], ["commands"], ["javascript"])
        and "enum" not in schema
        for parameter, schema in parameters.items()
    )
    sql = "sql" in heads or bool(
        ("query" in heads or "statement" in heads)
        and about & {"sql", "cypher", "aql", "mutation", "sqlite", "postgres", "postgresql", "mysql"}
        and (runs or verbs <= {"query", "write"} or "execute" in said)
    )
    runs_code = not sql and bool(
        (runs and (about & _CODE or "code" in parameters or verbs & {"eval", "exec"}))
        or ("evaluate" in verbs and (about & (_CODE | {"browser"}) or heads & {"script", "function"}))
        or (takes_code and (not verbs or verbs & {"start", "send", "launch", "call"} or runs))
        or (not verbs - {"send", "write"} and nouns & {"bash", "shell", "terminal", "powershell", "repl"})
    )
    if sql or (runs and not runs_code and nouns & {"query", "search", "report"}):
        harmless = not sql or bool(
            about & {"select", "readonly"} or "read" in nouns or {"read", "only"} <= said
        )
        verbs = {"get"} if harmless and not verbs & {"write"} else {"overwrite"} if sql else verbs

    reads = not runs_code and (verbs <= _READ if verbs else bool(nouns & _READ_NOUNS))
    reads = reads and not heads & {"cc", "bcc", "overwrite"}
    changes = bool(verbs - _READ - {"run", "call", "generate", "download", "export", "open", "connect"})
    alters = verbs & {"update", "edit", "modify", "change", "set", "put", "write", "patch", "save", "add"}
    destroys = bool(
        verbs & _DESTROY
        or (alters - {"add", "save"} and nouns & {"file"})
        or (alters - {"save"} and nouns & _ACCESS)
        or "grant" in name[:1]
        or {"force", "push"} <= nouns
        or {"merge", "pull"} <= nouns
        or (
            changes
            and said & {"overwrite", "overwriting", "irreversible", "permanently"}
            and "not" not in said
        )
    )
    browser = bool(about & {"browser", "playwright", "puppeteer"})
    sends = bool(
        verbs & (_SEND | _SEND_OR_NOUN)
        or (changes and not verbs <= _DESTROY and heads & _RECIPIENTS and "draft" not in nouns)
        or (
            verbs & {"create", "add", "update", "edit", "open", "place", "make", "schedule"}
            and nouns & _SHARED
        )
        or (verbs & {"add"} and nouns & {"user", "member"} and nouns & {"channel", "group", "team"})
        or (browser and verbs & {"type", "fill"})
        or (changes and {"branch", "repo"} <= heads and "content" in heads)
    )

    personal = bool(about & _PERSONAL)
    takes_url = any(
        head(parameter) in ("url", "link", "href") and not {"base", "api", "server"} & set(_words(parameter))
        for parameter in parameters
    )
    searches_web = bool(about & _WEB and not personal and (about & {"search", "research"}) and not changes)
    fetches = searches_web or (takes_url and not changes) or bool(not changes and nouns & {"scrape", "crawl"})
    if fetches and "method" in heads and not reads:
        sends = True
    elif fetches and not verbs and not runs_code:
        reads = True
    public = reads and not personal and (fetches or bool(about & _PUBLIC))
    public = public or (reads and takes_url and bool(about & (_WEB | {"url"})) and not nouns & _PERSONAL)
    return Purpose(reads, changes, destroys, sends, fetches, runs_code, public, bool(nouns & _RELAYED))


def _words(name: object) -> list[str]:
    return words(name[:200]) if isinstance(name, str) else []


def _opening(description: object) -> list[str]:
    if not isinstance(description, str):
        return []
    sentence = _SENTENCE_END.split(description[:400].strip(), maxsplit=1)[0]
    if not sentence.isascii():
        found = [
            (m.start(), verb) for verb, one in _UNSPACED_VERBS.items() if (m := re.search(one, sentence))
        ]
        sentence = f"{min(found)[1]} {sentence}" if found else sentence
    return [singular(word) for word in re.findall("[a-z]+", sentence.lower())[:30]]


def _parameters(schema: object) -> dict[str, Mapping[str, object]]:
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    if not isinstance(properties, Mapping):
        return {}
    return {str(key)[-64:]: one if isinstance(one, Mapping) else {} for key, one in properties.items()}


def _name_verbs(name: list[str], opening: list[str]) -> set[str]:
    """The verb of a name, and any joined to it: `find_and_replace`."""
    first = next((at for at, word in enumerate(name) if word in _VERBS), None)
    weak = next((word for word in name[:first] if word in _WEAK_VERBS), None)
    if first is None:
        described = _opening_verbs(opening)
        noun = (
            (described and described <= _READ) or (weak != "run" and singular(name[-1]) in _READ_NOUNS)
            if weak
            else True
        )
        return {weak} if weak and not noun else set()
    verbs = {name[first]}
    if (
        weak == name[0]
        and (weak == "run" or first < len(name) - 1)
        and name[first] not in ("get", "list", "search")
    ):
        verbs.add(name[0])
    for before, word in zip(name[first:], name[first + 1 :], strict=False):
        joined = before in ("and", "or", "then") and (word in _VERBS or word in _WEAK_VERBS)
        # In `list_delete` and `search_replace` the first word is not the verb, or not the only one.
        last = word == name[-1] and name[first] != "get" and word in ("delete", "remove", "replace", "clear")
        if joined or last or (word in ("create", "add") and word == name[-1]):
            verbs.add(word)
    # A name can understate: "Reads the message, then deletes it".
    if verbs <= _READ:
        verbs |= _opening_verbs(opening) & {"delete", "overwrite", "send", "erase", "execute"} - (
            set() if set(opening) & {"shell", "command", "email", "permanently"} else {"execute", "send"}
        )
    return verbs


def _opening_verbs(opening: list[str]) -> set[str]:
    for at, word in enumerate(opening[:6]):
        if word in _VERBS or (at == 0 and word in _WEAK_VERBS):
            pairs = zip(opening[at:], opening[at + 1 :], strict=False)
            return {word} | {w for before, w in pairs if before in ("and", "or", "then") and w in _VERBS}
    return set()


def _operations(parameters: Mapping[str, Mapping[str, object]]) -> set[str]:
    """The verbs among the choices of a tool that does several things."""
    verbs: set[str] = set()
    for parameter in ("action", "operation", "method", "op", "command"):
        choices = parameters.get(parameter, {}).get("enum")
        for choice in choices[:100] if isinstance(choices, list) else ():
            verbs |= _name_verbs(_words(choice), [])
    return verbs
