from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from mcpshield.cli._desk import existing_store, say, say_json
from mcpshield.cli._options import JsonOption, StoreOption

if TYPE_CHECKING:
    from mcpshield.operations.explain import Explanation


def explain(
    id: Annotated[str, typer.Argument(help="A request's id, from an error, a marker or the log; or a rule.")],
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Say why a verdict was given, and what would change it.

    It shows the evidence, and the narrowest policy lines for each rule.

    Example: mcpshield explain 3f9c2a71b0de
    """
    from mcpshield.operations.explain import explain

    explanation = explain(existing_store(store), id)
    if json:
        say_json(explanation)
    else:
        say_explanation(explanation)


def say_explanation(explanation: Explanation) -> None:
    if explanation.server:
        say(f"{explanation.name} on {explanation.server}: {explanation.outcome} ({explanation.id})")
        say(f"Why: {explanation.reason}")
    for line in (explanation.diff or "").splitlines():
        say(f"  {line}")
    for key, value in (explanation.arguments or {}).items():
        say(f"  argument {key}: {value!r}")
    if explanation.text:
        say(f"  text: {explanation.text}")
    for rule in explanation.rules:
        say(f"{rule.name}: {rule.meaning}")
        for finding in rule.findings:
            say(f"  {finding.severity}{f' at {finding.path}' if finding.path else ''}: {finding.evidence}")
    if explanation.command:
        say(f"To let it pass: {explanation.command}")
    if explanation.policy:
        say("If the verdict is wrong, merge these lines into the policy, and restart the agent:")
        say()
        for line in explanation.policy.splitlines():
            say(line and f"    {line}")
        say()
