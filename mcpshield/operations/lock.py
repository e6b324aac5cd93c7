"""Writes and signs the lock."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import anyio
import msgspec
from msgspec.structs import replace

from mcpshield.core import shown
from mcpshield.detect.secrets import redact
from mcpshield.documents import PathLike, expand
from mcpshield.errors import PolicyError, ShieldError, UsageError
from mcpshield.guards.locking import read_lock
from mcpshield.operations import folders
from mcpshield.operations.configs import ConfiguredServer
from mcpshield.operations.live import Progress, visit_all
from mcpshield.operations.saved import Offer, name_of, risk_of, scan_offer
from mcpshield.operations.scan import scan
from mcpshield.operations.surveys import Survey, locked_binding, servers_of, survey
from mcpshield.pins import lock as locks
from mcpshield.pins.canonical import fingerprint
from mcpshield.pins.diff import diff
from mcpshield.pins.lock import Drift, Entries, Entry, Lock, LockedKind, LockedServer
from mcpshield.policy import Policy, ServerPolicy
from mcpshield.policy_file import load_policy

Consent = Callable[[Sequence[ConfiguredServer]], object]


class Risky(msgspec.Struct, frozen=True):
    """A definition that a shield would hold whatever the lock says."""

    server: str
    kind: str
    name: str
    reasons: tuple[str, ...]


class Outcome(msgspec.Struct):
    """What `lock` or `verify` found. `errors` say why servers could not be checked."""

    lock: str
    serial: int = 0
    checked: Counter[str] = msgspec.field(default_factory=Counter)
    drift: list[Drift] = []
    risky: list[Risky] = []
    errors: list[str] = []
    written: bool = False
    signed: bool = False
    lock_key: str = ""


def write_lock(
    config: PathLike | None,
    path: PathLike | None = None,
    *,
    consent: Consent,
    policy: PathLike | Policy | None = None,
    only: Sequence[str] = (),
    skills: Sequence[PathLike] = (),
    key: bytes | None = None,
    serial: int | None = None,
    store: PathLike | None = None,
    progress: Progress = None,
) -> Outcome:
    """Lock what a config's servers offer now, less what is risky. `consent` sees them first, and can raise.

    A server that cannot be checked, or is not among `only`, keeps its entry. With no config, nothing is
    started: the lock as it stands is signed with `key`, or given the `skills` folders.
    """
    policy = load_policy(policy)
    path = expand(path or policy.lock or "mcpshield.lock")
    exists = path.exists() and path.stat().st_size > 0
    if config is None and not skills and not (exists and key):
        raise UsageError("name a client config to lock, or give --key to sign the lock that is at --lock")
    if not path.absolute().parent.is_dir():
        raise UsageError(f"{path}: its folder does not exist")
    old = _previous(path) if exists else Lock(format=1, serial=1, servers={})
    outcome = Outcome(str(path), lock_key=locks.sign(old, key)[1] if key else "")
    if (
        key
        and policy.lock_key
        and locks.public_bytes(policy.lock_key) != locks.public_bytes(outcome.lock_key)
    ):
        raise PolicyError("the signing key is not the one whose public half is the policy's `lock_key`")
    new = replace(old, skills=_skills(old, path, skills, policy, outcome) if config or skills else old.skills)
    if config is not None:
        servers = servers_of(config, only)
        consent(servers)
        found = anyio.run(visit_all, servers, lambda server: survey(server, policy, store), progress)
        fresh = dict(_locked(servers, found, old, policy, outcome))
        if not fresh:
            return outcome
        names = {server.name for server in servers}
        kept = {name: it for name, it in old.servers.items() if (only or name in names) and name not in fresh}
        if kept and key and not locks.is_signed_by(old, outcome.lock_key):
            raise UsageError(
                "\n".join([*outcome.errors, f"nothing was written: {', '.join(kept)} would be signed unseen"])
            )
        new = replace(new, servers=kept | fresh)
    if new != old or serial not in (None, old.serial):
        outcome.drift = list(_changes(old, new, policy)) if exists else []
        new = replace(new, serial=serial or max(old.serial + exists, policy.lock_serial), signature="")
    new = locks.sign(new, key)[0] if key else new
    if new != old or not exists:
        _replace_file(path, locks.encode(new))
        outcome.written = True
    outcome.serial, outcome.signed = new.serial, bool(new.signature)
    return outcome


def entries_of(server: str, offer: Offer, policy: Policy) -> tuple[Entries, list[Risky]]:
    """What a shield pins of an offer, in the lock's form, and the names that stand for two things."""
    settings, repeated = policy.servers.get(server, ServerPolicy()), []
    entries: Entries = {}
    for kind in get_args(LockedKind):
        for wire in offer.get(kind, ()):
            if kind != "resource" or settings.pins_resource(name_of(kind, wire)):
                safe = redact(wire)
                name, entry = name_of(kind, safe), Entry(fingerprint=fingerprint(safe), definition=safe)
                if not locks.same(entries.setdefault(kind, {}).setdefault(name, entry), entry, ()):
                    repeated.append(
                        Risky(server, kind, name, ("it is listed twice, with different content",))
                    )
    return entries, repeated


def risky_in(server: str, found: Survey, policy: Policy) -> list[Risky]:
    return [
        Risky(
            *(server, kind, redact(name_of(kind, definition))),
            tuple(
                shown(f"{each.severity}: {each.rule} at {each.path}: {each.evidence}") for each in findings
            ),
        )
        for kind, definition, findings in scan_offer(server, found.offer, policy, found.skill_files)
        if risk_of(kind, findings) in ("high", "critical")
    ]


def drift_between(server: str, old: Entries, new: Entries, policy: Policy) -> Iterator[Drift]:
    settings = policy.servers.get(server, ServerPolicy())
    for kind in get_args(LockedKind):
        before, after = old.get(kind, {}), new.get(kind, {})
        for name in sorted(before.keys() | after.keys()):
            masks = settings.tool(name).masks
            if drift := locks.drift_of(server, kind, name, before.get(name), after.get(name), masks):
                yield drift


def skill_drift(folder: str, old: dict[str, str], new: dict[str, str]) -> Iterator[Drift]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield Drift(
                folder, "file", name, "added" if name not in old else "changed" if name in new else "removed"
            )


def rebound(server: str, old: str, new: str) -> Drift:
    return Drift(server, "server", server, "changed", diff({"server": old}, {"server": new}))


def _previous(path: Path) -> Lock:
    try:
        return read_lock(path, Policy())
    except PolicyError as error:
        raise PolicyError(f"{path} is left as it is, since it is not a whole lock: {error}") from None


def _locked(
    servers: Sequence[ConfiguredServer],
    surveys: Sequence[Survey | ShieldError],
    old: Lock,
    policy: Policy,
    outcome: Outcome,
) -> Iterator[tuple[str, LockedServer]]:
    for server, found in zip(servers, surveys, strict=True):
        name = server.name
        if isinstance(found, ShieldError):
            outcome.errors.append(f"{shown(name)}: {found}")
            continue
        live, risky = entries_of(name, found.offer, policy)
        risky += risky_in(name, found, policy)
        outcome.risky += risky
        outcome.checked["server"] += 1
        before = old.servers[name].definitions if name in old.servers else {}
        left_out = {(each.kind, each.name) for each in risky}
        settings = policy.servers.get(name, ServerPolicy())
        entries: Entries = {}
        for kind, title, entry in locks.flatten(live):
            # A version that counts as unchanged stays as it was written, so that git shows no difference.
            earlier = before.get(kind, {}).get(title, entry)
            if (kind, title) not in left_out:
                unchanged = locks.same(earlier, entry, settings.tool(title).masks)
                entries.setdefault(kind, {})[title] = earlier if unchanged else entry
                outcome.checked[kind] += 1
        yield name, LockedServer(binding=locked_binding(server), definitions=entries)


def _skills(
    old: Lock, path: Path, given: Sequence[PathLike], policy: Policy, outcome: Outcome
) -> dict[str, dict[str, str]]:
    """The folders that are given, and those that the lock has already, less each risky skill."""
    base, locked = path.absolute().parent, {}
    named = [Path(os.path.relpath(expand(each), base)).as_posix() for each in given]
    for name in dict.fromkeys([*old.skills, *named]):
        folder = base / name
        if not (files := folders.digests(folder)):
            if name in named:
                raise UsageError(f"{folder}: there is no SKILL.md in or under it")
            continue
        for manifest in [Path(file) for file in files if folders.is_manifest(Path(file))]:
            report = scan([folder / manifest], policy=policy)
            outcome.errors += report.errors
            outcome.checked["skill"] += not report.exit_code
            if report.exit_code:
                files = {
                    file: it for file, it in files.items() if not Path(file).is_relative_to(manifest.parent)
                }
            if reasons := [
                f"{f.severity}: {f.rule}: {f.evidence}" for f in report.findings if report.fails(f)
            ]:
                outcome.risky.append(Risky(name, "skill", manifest.as_posix(), tuple(reasons)))
        locked[name] = files
    return locked


def _changes(old: Lock, new: Lock, policy: Policy) -> Iterator[Drift]:
    for name in sorted(old.servers.keys() | new.servers.keys()):
        before, after = old.servers.get(name), new.servers.get(name)
        if before is None or after is None:
            yield Drift(name, "server", name, "removed" if after is None else "added")
            continue
        if before.binding != after.binding:
            yield rebound(name, before.binding, after.binding)
        yield from drift_between(name, before.definitions, after.definitions, policy)
    for folder in sorted(old.skills.keys() | new.skills.keys()):
        yield from skill_drift(folder, old.skills.get(folder, {}), new.skills.get(folder, {}))


def _replace_file(path: Path, text: str) -> None:
    """An agent that starts meanwhile reads the old lock or the new, never half of one."""
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        with draft.open("xb") as file:
            file.write(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
