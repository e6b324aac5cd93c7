"""Reads what a tool does from its name, the opening of its description and its parameters."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from mcpshield.detect.arguments import head, singular, vocabulary, words

_READ = vocabulary("""
    get list search read fetch find retrieve describe show view lookup look count check inspect analyze
    analyse calculate compute compare explain summarize summarise validate verify estimate browse scrape
    crawl extract parse decode encode convert translate detect preview discover explore recommend suggest
    predict identify resolve return provide display obtain think evaluate query navigate visit grep ls cat
    whoami wait recall diff tell ask lint filter enumerate
""")
_WRITE = vocabulary("""
    create add update edit modify change set put patch insert append write save store rename move copy
    start stop restart enable disable install register configure apply assign manage toggle upsert
    activate deactivate init initialize click press type fill drag approve reject mark merge attach
    reschedule pause resume rerun trigger launch unarchive restore import sync switch clone connect
    disconnect login logout subscribe unsubscribe make duplicate generate download export join leave
    grant rotate regenerate ingest load format finalize interact
""")
_DESTROY = vocabulary("""
    delete remove destroy drop purge erase wipe truncate clear reset kill terminate revoke overwrite replace
    uninstall cancel rm rmdir del unlink prune flush discard trash ban kick forget shutdown reboot revert
    rollback burn unpublish deregister evict teardown rebase expunge shred rmtree cleanup unshare
    deprovision decommission undeploy unregister unset abort
""")
_SEND = vocabulary("""
    send publish pay invite upload push broadcast notify submit withdraw buy sell retweet unstake undelegate
""")
_RUN = vocabulary("execute exec eval invoke spawn")
# These are as often nouns (`post_list`, `order_book`), so they count only where no other verb does.
_SEND_OR_NOUN = vocabulary("""
    post share reply forward comment tweet transfer email mail message dm sms swap book reserve deploy
    refund respond purchase bridge stake fork wire charge mint donate fax follow
""")
_WRITE_OR_NOUN = vocabulary("""
    commit checkout close open schedule archive build scale sign place play record clean empty suspend
""")
_READ_NOUNS = vocabulary("""
    info status detail stat statistic history log summary overview metadata price quote forecast weather
    snapshot screenshot tree schema version help doc documentation news ranking metric balance analysis
    calculator trending health
""")
_RUN_ANY = _RUN | {"run"}
# Not reads, yet no proof that anything changes.
_UNCLEAR = vocabulary("run call generate download export open connect")
# These may well write, but not so surely that they contradict a read-only hint.
_VAGUE = vocabulary("trigger start launch load format make interact")
_JOINERS = ("and", "or", "then")
_VERBS = _READ | _WRITE | _DESTROY | _SEND | _RUN
_WEAK_VERBS = _SEND_OR_NOUN | _WRITE_OR_NOUN | {"run", "call"}

_CODE = vocabulary("""
    command cmd shell bash sh zsh powershell terminal script code python javascript js applescript repl ssh
    cli subprocess lua osascript kubectl
""")
_DATABASES = vocabulary("sql cypher aql mutation sqlite postgres postgresql mysql database")
_SHARED = vocabulary("""
    issue comment pr pull review post tweet message reply discussion gist ticket invitation invite payment
    transaction transfer order webhook release collaborator participant attendee payout refund invoice
    reaction guest meeting reservation booking repository repo
""")
_ACCESS = vocabulary("password permission role access acl credential secret visibility owner ownership")
_RECIPIENTS = vocabulary("cc bcc recipient participant attendee invitee guest iban payee webhook")
# Verbs that are hard to undo on these things, and ordinary on others.
_HARSH = [
    (vocabulary(verbs), vocabulary(nouns))
    for verbs, nouns in (
        ("update edit modify change set put write patch save", "file"),
        ("put", "object blob"),
        ("apply", "patch diff migration manifest yaml terraform kubectl"),
        ("run", "migration"),
        ("restore", "git backup snapshot database db version checkpoint"),
        ("clean empty format", "git disk drive volume partition bucket folder directory database cache"),
        ("close deactivate disable suspend archive", "account user repo repository subscription position"),
        ("stop restart", "instance vm server cluster container service process deployment database node"),
        ("regenerate rotate", "key token secret"),
        ("merge", "pull pr request"),
    )
]
_PROGRAMS = vocabulary("python javascript js node applescript osascript kubectl git aws az gcloud docker cli")
_PROBES = frozenset(map(singular, vocabulary("ping dns whois nslookup dig traceroute nmap")))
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
_ORDERS = vocabulary("query sql statement action operation op method")
_SQL_TEXT = re.compile(r"'[^']*+'|--[^\n]*+|/\*(?:[^*]|\*(?!/))*+(?:\*/)?")
_HARSH_SQL = re.compile(
    r"""(?:\A|[;()])\s*+(?:(?:drop|alter)\s++(?:table|database|schema|view|index|user|role)\b|delete\s++from\b"""
    r"""|truncate\s++(?:table\b|[\w."`]++\s*+(?:;|\Z|cascade))|update\s++\S++\s++set\b)|\bdetach\s++delete\b""",
    re.I,
)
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
    multipurpose: bool


class _Evidence(NamedTuple):
    verbs: set[str]
    nouns: set[str]  # The words of the name.
    about: set[str]  # Those, and the words of the description's first sentence.
    heads: set[str]  # What each parameter is.
    parameters: Mapping[str, Mapping[str, object]]


def purpose(tool: object, *, described: bool = True) -> Purpose:
    tool = tool if isinstance(tool, Mapping) else {}
    name = _words(tool.get("name"))
    opening = _opening(tool.get("description")) if described else []
    parameters = _parameters(tool.get("inputSchema"))
    verbs = _name_verbs(name, opening) or _opening_verbs(opening)
    if not verbs or not verbs <= _READ:
        verbs |= _operations(parameters)
    nouns, heads = set(map(singular, name)), set(map(head, parameters))
    seen = _Evidence(verbs, nouns, nouns | set(opening), heads, parameters)

    query = _query_verb(seen)
    if query:
        seen = seen._replace(verbs=(verbs := {query}))
    runs_code = not query and _runs_code(seen)
    changes = bool(verbs - _READ - _UNCLEAR)
    # A `uri` or an `endpoint` is often the tool's own, so it takes a second sign.
    takes_url = any(map(_is_url, parameters)) or bool(
        (
            heads & {"uri", "link", "website", "endpoint"}
            and nouns & {"http", "url", "link", "webpage", "website"}
        )
        or (heads & {"uri", "link", "website"} and (verbs or nouns) & {"fetch", "download", "visit"})
    )
    probes = bool(nouns & _PROBES and heads & {"host", "hostname", "domain", "target"})
    personal = bool(seen.about & _PERSONAL)
    searches = bool(seen.about & _WEB and seen.about & {"search", "research"}) and not personal
    fetches = not changes and (searches or takes_url or probes or bool(nouns & {"scrape", "crawl"}))
    requests = bool(heads & {"method", "body", "payload", "data", "param"}) and (
        (takes_url and (fetches or "http" in seen.about))
        or ("endpoint" in heads and not verbs & _READ and bool(nouns & {"request", "call", "api"}))
    )
    reads = verbs <= _READ if verbs else fetches or bool(nouns & _READ_NOUNS)
    reads = reads and not (runs_code or requests or heads & {"cc", "bcc", "overwrite"})
    from_web = fetches and (not personal or bool(seen.about & _WEB)) and not nouns & _PERSONAL
    destroys, posts = not reads and _destroys(seen), not reads and _sends(seen)
    return Purpose(
        reads=reads,
        changes=destroys or posts or bool(verbs - _READ - _UNCLEAR - _VAGUE),
        destroys=destroys,
        sends=requests or posts or (changes and takes_url),
        fetches=fetches,
        runs_code=runs_code,
        public=reads and (from_web or (bool(seen.about & _PUBLIC) and not personal)),
        relays=bool(nouns & _RELAYED),
        multipurpose=not _ORDERS.isdisjoint(parameters) and not (reads and verbs - {"query"} and not query),
    )


def orders_destruction(arguments: Mapping[str, object]) -> bool:
    """Whether a call tells a tool that does many things to delete or overwrite."""
    for name in _ORDERS.intersection(arguments):
        if isinstance(value := arguments[name], str) and (
            _HARSH_SQL.search(_SQL_TEXT.sub(" ", value))
            if name in ("query", "sql", "statement")
            else len(value) < 40 and _DESTROY.intersection(_words(value))
        ):
            return True
    return False


def _is_url(parameter: str) -> bool:
    """A URL to visit, as opposed to a flag or the address of the service behind the tool."""
    others = {"base", "api", "server", "is", "include", "database", "id"}
    return head(parameter) in ("url", "href") and others.isdisjoint(_words(parameter))


def _query_verb(seen: _Evidence) -> str | None:
    """What a tool that runs queries amounts to. A free SQL statement can overwrite anything."""
    verbs, nouns, about, heads, _ = seen
    runs = bool(verbs & _RUN_ANY)
    sql = "sql" in heads or "sql" in nouns or bool(heads & {"query", "statement"} and about & _DATABASES)
    sql = sql or (runs and "statement" in heads)
    if sql and (runs or verbs <= {"query", "write"} or ("execute" in about and "query" in nouns)):
        harmless = about & {"select", "readonly", "read"} and not about & {
            "insert",
            "update",
            "delete",
            "write",
        }
        return "get" if harmless else "overwrite"
    if runs and verbs <= _RUN_ANY | _READ and nouns & {"query", "search", "report"} and not about & _CODE:
        return "get"
    return None


def _runs_code(seen: _Evidence) -> bool:
    verbs, nouns, about, heads, parameters = seen
    takes_code = any(
        _words(parameter)[-1:] in (["command"], ["commands"], ["cmd"], ["script"], ["javascript"])
        and "enum" not in schema
        for parameter, schema in parameters.items()
    )
    if "install" in verbs and (nouns | heads) & {"package", "dependency", "npm", "pip"}:
        return True
    if verbs & _RUN_ANY:
        named = about & _CODE or verbs & {"eval", "exec"} or nouns & {"cell", "notebook", "program", "binary"}
        return takes_code or "code" in parameters or bool(named)
    if not verbs and nouns & _PROGRAMS and heads & {"code", "arg", "argv"}:
        return True
    if (
        takes_code
        and not verbs <= _READ
        and nouns & {"container", "pod", "cron", "cronjob", "job", "process"}
    ):
        return True
    if "evaluate" in verbs:
        return bool(about & (_CODE - {"code"}) or "browser" in about or heads & {"script", "function"})
    if takes_code and verbs <= {"start", "send", "launch", "call", "write", "interact", "deploy"}:
        return True
    if verbs & {"interact", "send", "write"} and "process" in nouns:
        return True
    if "execute" in about and "code" in about and heads & {"code", "snippet"}:
        return True
    return verbs <= {"send", "write"} and bool(nouns & {"bash", "shell", "terminal", "powershell", "repl"})


def _destroys(seen: _Evidence) -> bool:
    verbs, nouns, about, heads, _ = seen
    alters = verbs & {"update", "edit", "modify", "change", "set", "put", "write", "patch"}
    return bool(
        verbs & _DESTROY
        or any(verbs & harsh and nouns & things for harsh, things in _HARSH)
        or (nouns <= {"write", "edit", "save", "multi", "text", "block"} and heads & {"path", "file"})
        or {"write", "query"} <= nouns
        or ((alters or verbs & {"add", "assign", "transfer", "rotate"}) and nouns & _ACCESS)
        or "grant" in verbs
        or {"force", "push"} <= nouns
        or (about & {"overwrite", "overwriting", "irreversible", "delete"} and not about & {"not", "without"})
    )


def _sends(seen: _Evidence) -> bool:
    verbs, nouns, about, heads, parameters = seen
    if (verbs and verbs <= _DESTROY) or ("draft" in nouns and not verbs & _SEND):
        return False
    makes = verbs & {
        "create",
        "add",
        "update",
        "edit",
        "open",
        "place",
        "make",
        "schedule",
        "write",
        "modify",
    }
    return bool(
        verbs & (_SEND | _SEND_OR_NOUN)
        or heads & _RECIPIENTS
        or (
            heads & {"to", "phone", "channel"} and not verbs and heads & {"text", "message", "body", "amount"}
        )
        or ("to" in parameters and nouns & {"call", "notification", "email", "mail"})
        or "forwarding" in nouns
        or (verbs & {"sign", "write"} and nouns & {"transaction", "contract"})
        or {"forward", "to"} <= {word for parameter in parameters for word in _words(parameter)}
        or (verbs & {"make", "set"} and "public" in nouns)
        or (verbs & {"export", "sync", "copy"} and heads & {"bucket", "host", "remote", "email"})
        or (makes and nouns & _SHARED)
        or ("add" in verbs and nouns & {"user", "member"} and nouns & {"channel", "group", "team"})
        or (verbs & {"type", "fill"} and about & {"browser", "playwright", "puppeteer"})
        or {"branch", "repo", "content"} <= heads
    )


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
    described = _opening_verbs(opening)
    if first is None:
        if weak is None or (weak != name[0] and described):
            return set()
        is_noun = described <= _READ if described else singular(name[-1]) in _READ_NOUNS
        return set() if is_noun and weak != "run" else {weak}
    verb, last = name[first], name[-1]
    verbs = {verb}
    if weak == name[0] and (weak == "run" or (verb != last and verb not in ("get", "list", "search"))):
        verbs.add(name[0])
    verbs |= {w for before, w in pairwise(name) if before in _JOINERS and (w in _VERBS or w in _WEAK_VERBS)}
    # In `list_delete` and `search_replace` the first word is not the verb, or not the only one.
    if verb != "get" and last in ("delete", "remove", "replace", "clear", "create", "add"):
        verbs.add(last)
    # A name can understate: "Reads the message and deletes it".
    understated = set() if verbs <= _READ else {"replace", "publish", "upload"}
    return verbs | (described & {"delete", "overwrite", "erase", *understated})


def _opening_verbs(opening: list[str]) -> set[str]:
    for at, word in enumerate(opening[:6]):
        if word in _VERBS or (at == 0 and word in _WEAK_VERBS):
            pairs = pairwise(opening[at:])
            return {word} | {w for before, w in pairs if before in _JOINERS and w in _VERBS}
    return set()


def _operations(parameters: Mapping[str, Mapping[str, object]]) -> set[str]:
    """The verbs among the choices of a tool that does several things."""
    verbs: set[str] = set()
    for parameter in ("action", "operation", "method", "op", "command"):
        choices = parameters.get(parameter, {}).get("enum")
        for choice in choices[:100] if isinstance(choices, list) else ():
            verbs |= _name_verbs(_words(choice), [])
    return verbs
