from functools import partial
from typing import Annotated

import typer

from mcpshield.cli._options import JsonOption, PolicyOption, StoreOption
from mcpshield.cli._starting import ConfigArgument, LockOption, OnlyOption, YesOption, insist, note, show


def verify(
    config: ConfigArgument = None,
    path: LockOption = None,
    yes: YesOption = False,
    policy: PolicyOption = None,
    only: OnlyOption = None,
    probe: Annotated[
        int, typer.Option(min=0, metavar="N", help="Make each --call N times, listing again each time.")
    ] = 0,
    call: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SERVER.TOOL[=JSON]", help="A tool that is safe to call, for --probe. Repeatable."
        ),
    ] = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Compare a config's live servers with the lock. The exit code is 1 if anything differs.

    Example: mcpshield verify .mcp.json --lock mcpshield.lock --probe 10 --call 'docs.search={"query": "a"}'
    """
    from mcpshield.operations.reports import counted
    from mcpshield.operations.verify import verify

    outcome = verify(
        config,
        path,
        consent=partial(insist, yes=yes),
        policy=policy,
        only=only or (),
        probe=probe,
        calls=call or (),
        store=store,
        progress=note,
    )
    counts = {
        "differing": len(outcome.drift),
        "risky": len(outcome.risky),
        "not checked": len(outcome.errors),
    }
    result = ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "no drift"
    state = f"serial {outcome.serial}" + ", signature good" * outcome.signed
    show(
        outcome,
        "is risky",
        f"Compared {counted(outcome.checked)} with the lock ({state}): {result}.",
        json=json,
    )
    raise typer.Exit(2 if outcome.errors else int(bool(outcome.drift or outcome.risky)))
