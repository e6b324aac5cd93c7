"""Scans saved listings, client configs and skill folders. Only `connect` loads the SDK or starts anything."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from mcpshield.detect.findings import BANDS, Finding, Severity, band
from mcpshield.detect.secrets import redact
from mcpshield.detect.unicode import visible
from mcpshield.documents import PathLike, expand, parse, read_text, text_in
from mcpshield.errors import CheckError, ShieldError, UsageError
from mcpshield.operations import folders
from mcpshield.operations.configs import PROJECT_FILES, URL_KEYS, ConfiguredServer, servers_in, usual_configs
from mcpshield.operations.lines import Lines
from mcpshield.operations.reports import Report, Result
from mcpshield.operations.saved import Json, Offer, name_of, offers_in, risk_of, scan_offer
from mcpshield.policy import Policy, ServerPolicy
from mcpshield.policy_file import load_policy

_SKILL_FOLDERS = (".claude/skills", ".agents/skills", ".codex/skills", ".cursor/skills", ".github/skills")
_DATA = (".json", ".jsonc", ".jsonl", ".ndjson", ".toml")
_SIGNS = re.compile(r'"mcpServers"\s*:|\bmcp_servers[.\]]|"inputSchema"\s*:|"tools"\s*:\s*\[\s*\{\s*"name"')


def scan(
    paths: Sequence[PathLike] = (),
    *,
    policy: PathLike | Policy | None = None,
    allowlist: PathLike | None = None,
    indicators: PathLike | None = None,
    fail_on: Severity = "high",
    connect: Callable[[Sequence[ConfiguredServer]], object] | None = None,
    store: PathLike | None = None,
    progress: Callable[[str], object] | None = None,
    if_any: bool = False,
) -> Report:
    """Scan files and folders, or with none the places where clients keep their configs and skills.

    With `connect`, the configs' servers are started and scanned too; it is shown them first, and can raise.
    With `if_any`, a file that holds nothing to scan is passed over, and is no error.
    """
    run = _Run(load_policy(policy), allowlist, indicators, Report(fail_on))
    for path in [expand(each) for each in paths] or _usual_paths():
        run.report.searched.append(_shown(str(path)))
        if paths or path.exists():
            run.attempt(path, lambda path: run.path(path, required=bool(paths) and not if_any))
    if connect is not None and (servers := [each for each in run.servers if not each.disabled]):
        connect(servers)
        run.live(servers, store, progress)
    run.shadowing()
    if not run.report.scanned and not run.report.errors and not if_any:
        searched = "".join(f"\n  {each}" for each in run.report.searched)
        run.report.errors.append(f"no server, listing or skill was found. Searched:{searched}")
    return run.report


def _usual_paths() -> list[Path]:
    return [*usual_configs(), *(home / name for home in (Path(), expand("~")) for name in _SKILL_FOLDERS)]


def _shown(text: str) -> str:
    return visible(redact(text)[:300])


def _entries(path: PathLike) -> list[str]:
    lines = (re.sub(r"(?:\A|\s)#.*", "", line).strip() for line in read_text(path).split("\n"))
    return [line for line in lines if line]


def _tools(offer: Offer) -> dict[str, Json]:
    return {name_of("tool", tool): tool for tool in offer.get("tool", ())}


class _Run:
    def __init__(
        self, policy: Policy, allowlist: PathLike | None, indicators: PathLike | None, report: Report
    ) -> None:
        self.policy = policy
        self.allowlist = None if allowlist is None else _entries(allowlist)
        self.indicators = [] if indicators is None else _entries(indicators)
        self.report = report
        self.servers: list[ConfiguredServer] = []
        self._offers: list[tuple[Path, str, Offer]] = []
        self._seen: set[Path] = set()
        self._lines: dict[Path, Lines] = {}

    def attempt(self, path: Path, work: Callable[[Path], None]) -> None:
        """One file that cannot be checked does not keep the others from it."""
        try:
            work(path)
        except RecursionError:
            self.report.errors.append(_shown(f"{path}: it is nested too deeply to be scanned"))
        except CheckError as error:
            self.report.errors.append(_shown(f"{path}: {error}"))
        except (ShieldError, OSError) as error:
            self.report.errors.append(_shown(str(error)))

    def path(self, path: Path, *, required: bool) -> None:
        if path.is_dir():
            for file in folders.files_under(path):
                self.attempt(file, self._found)
        elif path.is_file() and folders.is_manifest(path):
            self._skill(path)
        elif required or not path.is_file() or self._is_data(path):
            self._document(path, required=required)
        elif manifest := folders.skill_around(path):
            self._skill(manifest)

    def _is_data(self, path: Path) -> bool:
        if path.suffix.lower() not in _DATA:
            return path.name == "mcpshield.lock"
        usual = path in usual_configs() or any(map(path.absolute().match, PROJECT_FILES))
        return usual or bool(_SIGNS.search(text_in(path.read_bytes())))

    def _found(self, path: Path) -> None:
        if folders.is_manifest(path):
            self._skill(path)
        elif self._is_data(path):
            self._document(path, required=False)

    def _is_new(self, path: Path) -> bool:
        new = path.resolve() not in self._seen
        self._seen.add(path.resolve())
        return new

    def _document(self, path: Path, *, required: bool) -> None:
        if not self._is_new(path):
            return
        text = read_text(path)
        self._lines[path] = Lines(text)
        if not required and not text.strip():
            return
        document = parse(text, path)
        locked = isinstance(document, dict) and "serial" in document and "format" in document
        servers = [] if locked else servers_in(document, path)
        listed = locked or not servers or isinstance(document.get("tools"), list)
        offers = (
            offers_in(document, path.stem, path)
            if listed and (required or locked or _SIGNS.search(text))
            else {}
        )
        for server in servers:
            # An inventory has each server's tools beside its command, or in place of it.
            tools = server.entry.get("tools")
            saved = isinstance(tools, list) and any(isinstance(tool, dict) for tool in tools)
            offers |= offers_in({"tools": tools}, server.name, path) if saved else {}
            if not saved or server.entry.keys() & {"command", *URL_KEYS}:
                self._server(server)
        for name, offer in offers.items():
            self._offer(path, name, offer)
        if required and not servers and not offers:
            raise UsageError(f"{path}: it is not a tools listing, and no servers were found in it")

    def _server(self, entry: ConfiguredServer) -> None:
        from mcpshield.detect.configs import scan_launch

        if entry.problem:
            if not entry.disabled:
                self.report.errors.append(_shown(f"{entry.path}: {entry.name}: {entry.problem}"))
            return
        server, line = entry.unwrapped(), self._lines[entry.path].of_entry(entry.location)
        self.servers.append(server)
        self.report.scanned["server"] += 1
        findings = scan_launch(
            server.launch, allowlist=self.allowlist, indicators=self.indicators, name=entry.name
        )
        if server is not entry:  # The proxy's own command could be a hidden script, too.
            outer = entry.launch._replace(words=entry.launch.words[:1], env={})
            findings += scan_launch(outer, indicators=self.indicators)
        for finding in self._unsuppressed(server.name, "", dict.fromkeys(findings)):
            self._add(entry.path, line, server.name, "server", "", [finding], finding.severity)

    def _skill(self, manifest: Path) -> None:
        from mcpshield.detect.skills import MANIFEST, scan_skill, skill_band

        if not self._is_new(manifest):
            return
        frontmatter, files = folders.read_skill(manifest)
        files[MANIFEST] = files.pop(manifest.name)
        name = manifest.absolute().parent.name
        findings = self._unsuppressed(
            "skills", name, scan_skill(frontmatter, files, hosts=self.policy.skills.hosts)
        )
        self.report.scanned["skill"] += 1
        risk, lines = skill_band(findings), {file: Lines(text) for file, text in files.items()}
        for finding in findings:
            file = manifest if finding.path == MANIFEST else manifest.parent / finding.path
            self._add(file, lines[finding.path].at(finding.span[0]), "", "skill", name, [finding], risk)

    def live(
        self,
        servers: Sequence[ConfiguredServer],
        store: PathLike | None,
        progress: Callable[[str], object] | None,
    ) -> None:
        import anyio

        from mcpshield.operations.live import visit_all
        from mcpshield.operations.surveys import survey

        found = anyio.run(visit_all, servers, lambda server: survey(server, self.policy, store), progress)
        for server, result in zip(servers, found, strict=True):
            if isinstance(result, ShieldError):
                self.report.errors.append(f"{_shown(server.name)}: {result}")
            else:
                self._offer(server.path, server.name, result.offer, result.skill_files)

    def _offer(
        self,
        path: Path,
        server: str,
        offer: Offer,
        skill_files: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self._offers.append((path, server, offer))
        self.report.scanned.update(
            {kind: len(found) for kind, found in offer.items() if found or kind == "tool"}
        )
        for kind, definition, findings in scan_offer(server, offer, self.policy, skill_files):
            self._add_to(path, server, kind, name_of(kind, definition), findings, risk_of(kind, findings))
        last = _tools(offer)
        if repeated := {
            name: None for tool in offer.get("tool", ()) if last[name := name_of("tool", tool)] != tool
        }:
            note = Finding(
                "definition-repeated", "low", evidence=f"{len(repeated)} in all; a shield holds these"
            )
            self._add_to(path, server, "tool", next(iter(repeated)), [note], "low")

    def shadowing(self) -> None:
        tools = [_tools(offer) for *_, offer in self._offers]
        for index, (path, server, _) in enumerate(self._offers if len(tools) > 1 else ()):
            from mcpshield.detect.shadowing import scan_shadowing

            others = {
                name: its for (_, name, _), its in zip(self._offers, tools, strict=True) if name != server
            }
            for name, found in scan_shadowing(tools[index], others).items():
                findings = self._unsuppressed(server, name, found)
                self._add_to(path, server, "tool", name, findings, band(findings))

    def _unsuppressed(self, server: str, name: str, findings: Iterable[Finding]) -> list[Finding]:
        settings = self.policy.servers.get(server, ServerPolicy()).tool(name)
        return [finding for finding in findings if not settings.suppresses(finding.rule)]

    def _add_to(
        self, path: Path, server: str, kind: str, name: str, found: list[Finding], risk: Severity | None
    ) -> None:
        """Add findings at the line of the definition that they are in."""
        self._add(path, self._lines[path].of_definition(name), server, kind, name, found, risk)

    def _add(
        self,
        file: Path,
        line: int,
        server: str,
        kind: str,
        name: str,
        found: list[Finding],
        risk: Severity | None,
    ) -> None:
        self.report.findings += [
            Result(
                rule=each.rule,
                severity=each.severity,
                risk=risk or BANDS[0],
                file=str(file),
                line=line,
                server=_shown(server),
                kind=kind,
                name=_shown(name),
                path=_shown(each.path),
                evidence=_shown(each.evidence),
            )
            for each in found
        ]
