import runpy
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from typer.main import get_command

from mcpshield.cli import app

MANUAL = runpy.run_path(str(Path(__file__).parents[2] / "docs/make_cli.py"))
IMPORTS = """
import sys
from mcpshield.cli import main

heavy = {"anyio", "importlib.metadata", "mcp", "msgspec", "rich"}
for line in sys.argv[1:]:
    sys.argv = ["mcpshield", *line.split()]
    try:
        main()
    except SystemExit:
        print("imported", *heavy.intersection(sys.modules), file=sys.stderr)
"""


def test_the_reference_is_current():
    assert MANUAL["PAGE"].read_text(encoding="utf-8") == MANUAL["page"](), "run `python docs/make_cli.py`"


def test_every_command_has_an_example(cli):
    for name, _ in MANUAL["commands"](get_command(app)):
        outcome = cli(*name.split(), "--help")
        assert (name, outcome.code, "Example" in outcome.out) == (name, 0, True)


def test_help_imports_nothing_heavy_and_deciding_needs_no_sdk():
    lines = ["--help", "review", "approve x --yes", "reject x", "explain x", "log", "log --verify"]
    lines += ["servers list", "servers disable x", "secrets list"]
    done = subprocess.run([sys.executable, "-c", IMPORTS, *lines], capture_output=True, text=True, check=True)
    imported = [line.split()[1:] for line in done.stderr.splitlines() if line.startswith("imported")]
    assert (len(imported), imported[0], "mcp" in imported[-1]) == (len(lines), [], False)


def test_the_version_is_that_of_the_distribution(cli):
    assert cli("--version") == (0, f"mcpshield {version('mcpshield-sdk')}\n", "")
