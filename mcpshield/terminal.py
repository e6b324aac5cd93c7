"""An approver that asks on the terminal."""

import json
import sys
import threading

import anyio

from mcpshield.detect.unicode import visible
from mcpshield.store.records import Request
from mcpshield.verdicts import Approval

_ANSWERS = {"y": Approval("once"), "c": Approval("conversation"), "a": Approval("always")}
_WORDS = {"yes": "y", "once": "y", "conversation": "c", "always": "a"}
_terminal = threading.Lock()


async def ask_in_terminal(request: Request) -> bool | Approval | None:
    """Show a request on standard error and read the answer. With no input to read, it goes to the queue."""
    # Questions wait here for their turn, not in threads, of which there are few.
    while not _terminal.acquire(blocking=False):  # noqa: ASYNC110 - the terminal is shared by every loop
        await anyio.sleep(0.05)
    started = threading.Event()
    try:
        return await anyio.to_thread.run_sync(_ask, request, started, abandon_on_cancel=True)
    finally:
        if not started.is_set():
            _terminal.release()


def describe(request: Request) -> str:
    """A request in full, safe to print."""
    lines = [f"mcpshield: {request.name} on {request.server} is held ({request.rule})"]
    lines.append(f"  {request.reason}")
    lines += [
        f"  {finding.severity}: {finding.rule} at {finding.path}: {finding.evidence}"
        for finding in request.findings
    ]
    if request.diff:
        lines += [f"  {line}" for line in request.diff.splitlines()]
    if request.text:
        lines.append(f"  {request.text}")
    for key, value in (request.arguments or {}).items():
        lines.append(f"  {key} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(map(visible, lines))


def _ask(request: Request, started: threading.Event) -> bool | Approval | None:
    """Holds the terminal until a line is read, even if the caller has gone, so it answers nothing else."""
    started.set()
    try:
        choices = "[y] once, [c] for this conversation, [a] always" if request.kind == "call" else "[y] yes"
        print(f"\n{describe(request)}\nAllow? {choices}, [N] no: ", end="", file=sys.stderr, flush=True)
        answer = input().strip().lower()
        return _ANSWERS.get(_WORDS.get(answer, answer), False)
    except (EOFError, OSError):
        return None
    finally:
        _terminal.release()
