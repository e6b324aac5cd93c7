"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

PolicyOption = Annotated[Path | None, typer.Option("--policy", help="The policy file.")]
StoreOption = Annotated[str | None, typer.Option("--store", help="The store, if not the default one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
