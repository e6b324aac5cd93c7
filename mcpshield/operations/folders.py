"""Reads skill folders, and finds what else in a folder can be scanned."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blake3 import blake3

from mcpshield.documents import text_in
from mcpshield.errors import UsageError

_SKIPPED = frozenset({".git", ".hg", "node_modules", ".venv", "venv", ".tox", "__pycache__", "site-packages"})
_FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.S | re.M)
_MOST_BYTES = 64 * 2**20


def is_manifest(path: Path) -> bool:
    return path.name.lower() == "skill.md"


def skill_around(path: Path) -> Path | None:
    """The manifest of the skill that a file is part of."""
    return next(filter(None, map(_manifest_in, path.parents)), None)


def _manifest_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, folder.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")), None)


def files_under(folder: Path, skipped: frozenset[str] = _SKIPPED) -> Iterator[Path]:
    """In order. Links are followed, since skills are often installed as links, but each folder only once."""

    def fail(error: OSError) -> None:
        raise UsageError(f"{error.filename}: {error.strerror}")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        # A skill can be given any name, that of a skipped folder too.
        folders[:] = sorted(
            name for name in folders if name not in skipped or _manifest_in(Path(parent, name))
        )
        yield from (path for name in sorted(files) if (path := Path(parent, name)).is_file())


def skill_files(folder: Path) -> dict[str, bytes]:
    """Every file of a skill, by its name in the folder."""
    files, size = {}, 0
    for path in files_under(folder, frozenset({".git"})):
        if path.match("__pycache__/*.pyc"):  # Running the skill writes these.
            continue
        if (size := size + path.stat().st_size) > _MOST_BYTES:
            raise UsageError(f"{folder}: over {_MOST_BYTES // 2**20} MB, which is too much for a skill")
        files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


def read_skill(manifest: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """A skill's frontmatter, and the text of its files."""
    files = {name: text_in(data) for name, data in skill_files(manifest.parent).items()}
    if not files[manifest.name].strip():
        raise UsageError(f"{manifest}: the file is empty")
    return _frontmatter(files[manifest.name], manifest), files


def digests(folder: Path) -> dict[str, str]:
    """The digest of each file of the skills at or under a folder. Git's line ends make no difference."""
    if not folder.is_dir():
        return {}
    skills = [path.parent for path in files_under(folder) if is_manifest(path)]
    return {
        (skill / name).relative_to(folder).as_posix(): "blake3:"
        + blake3(data if b"\0" in data else data.replace(b"\r\n", b"\n")).hexdigest()
        for skill in skills
        for name, data in skill_files(skill).items()
    }


def _frontmatter(text: str, manifest: Path) -> dict[str, Any]:
    import yaml

    if not (block := _FRONTMATTER.match(text)):
        if text.lstrip().startswith("---"):
            raise UsageError(f"{manifest}: its frontmatter has no closing `---`, so it may be cut off")
        return {}
    # Clients accept a description with a colon in it, which YAML does not.
    source = re.sub(r"(?m)^(description|argument-hint): +(?=[^\s\"'>|])", r"\1: >-\n ", block[1])
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(source)):
            raise UsageError(f"{manifest}: its frontmatter has a YAML alias; write the value out")
        frontmatter = yaml.load(source, yaml.BaseLoader) or {}  # It makes only text, lists and dicts.
    except (yaml.YAMLError, RecursionError) as error:
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply")
        raise UsageError(f"{manifest}: its frontmatter is not valid YAML: {cause}") from None
    if not isinstance(frontmatter, dict):
        raise UsageError(f"{manifest}: its frontmatter is not a table of keys and values")
    return frontmatter
