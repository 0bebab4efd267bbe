"""Waiting for the library's work, which runs without the GIL, and serving its messages."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from . import _native
from ._errors import Error, warn
from ._progress import Progress
from .policy import Policy, decide

if TYPE_CHECKING:
    from ._cluster import Dispatcher

Reply: TypeAlias = _native.Loaded | _native.Report | _native.Answer

# How long a signal or a change in the progress may go unnoticed.
POLL_MS = 50
# Cancelled work that is in a longer step ends in the background.
_CANCEL_MS = 500

_CLEARING_UP: set[int] = set()


def follow(
    call: _native.Call,
    replies: list[Reply],
    *,
    progress: bool | None,
    policy: Policy | None = None,
    dispatcher: Dispatcher | None = None,
    is_abandoned: Callable[[], bool] = lambda: False,
) -> None:
    """Adds to `replies` until the work ends. Any exception, such as Ctrl-C's, cancels it."""
    _clear_up_at_exit()
    heard = set()
    is_running = True
    display = Progress(progress)
    try:
        while not is_abandoned():
            is_dispatching = dispatcher is not None and dispatcher.step()
            try:
                message = call.next(0 if is_dispatching else POLL_MS)
            except Error:
                is_running = False
                raise
            match message:
                case _native.Ended():
                    is_running = False
                    return
                case str() if message not in heard:
                    heard.add(message)
                    display.clear()
                    warn(message)
                case _native.Problem() if policy is not None:
                    decide(policy, message)
                case _native.Jobs() if dispatcher is not None:
                    dispatcher.start(message)
                case _native.Loaded() | _native.Report() | _native.Answer():
                    replies.append(message)
            display.show(call)
    finally:
        if is_running:
            call.cancel(_CANCEL_MS)
        if dispatcher is not None:
            dispatcher.stop()
        display.clear()


def _clear_up_at_exit() -> None:
    if os.getpid() in _CLEARING_UP:
        return
    _CLEARING_UP.add(os.getpid())
    atexit.register(_native.remove_temporary_files)
    # A process that multiprocessing has forked runs only these when it ends.
    if processes := sys.modules.get("multiprocessing.util"):
        processes.Finalize(None, _native.remove_temporary_files, exitpriority=-1)
