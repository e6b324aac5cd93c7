"""An approver that asks on the terminal."""

from __future__ import annotations

import sys
import threading

import anyio

from mcpshield.display import show, subject
from mcpshield.store.records import Request
from mcpshield.verdicts import Approval, Scope

_ANSWERS: dict[str, Scope] = {
    **dict.fromkeys(("y", "yes", "once"), "once"),
    **dict.fromkeys(("c", "conversation"), "conversation"),
    **dict.fromkeys(("a", "always"), "always"),
}
_terminal = threading.Lock()


async def ask_in_terminal(request: Request) -> bool | Approval | None:
    """Show a request on standard error and read the answer. With no input to read, it goes to the queue."""
    # Questions wait here for their turn, not in threads, of which there are few.
    while not _terminal.acquire(blocking=False):  # noqa: ASYNC110 - the terminal is shared by every loop
        await anyio.sleep(0.05)
    # Whichever of this task and its thread takes the duty is the one to free the terminal.
    duty, over = threading.Lock(), threading.Event()
    try:
        return await anyio.to_thread.run_sync(_ask, request, duty, over, abandon_on_cancel=True)
    finally:
        if duty.acquire(blocking=False):
            _terminal.release()
        elif not over.is_set():
            _withdraw()


def choices(request: Request) -> str:
    """The ways to say yes to a request."""
    return "[y] once, [c] for this conversation, [a] always" if request.kind == "call" else "[y] yes"


def scope_of(answer: str) -> Scope | None:
    """What a typed answer approves. Anything but a plain yes approves nothing."""
    return _ANSWERS.get(answer.strip().lower())


def _withdraw() -> None:
    import ctypes

    print("\nmcpshield: that question was withdrawn; press Enter.", file=sys.stderr, flush=True)
    # The thread is still reading. Python would abort if it closed that stream on its way out.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.stdin))


def _ask(request: Request, duty: threading.Lock, over: threading.Event) -> bool | Approval | None:
    """Holds the terminal until a line is read, even if the caller has gone, so it answers nothing else."""
    if not duty.acquire(blocking=False):
        return None
    try:
        show([request], sys.stderr)
        question = f"mcpshield: allow {subject([request])}? {choices(request)}, [N] no: "
        print(question, end="", file=sys.stderr, flush=True)
        return Approval(scope) if (scope := scope_of(input())) else False
    except (EOFError, OSError, ValueError, RuntimeError):  # The input has ended, is closed or is missing.
        return None
    finally:
        over.set()
        _terminal.release()
