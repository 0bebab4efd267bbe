"""One line that tells how far a call has come, in a terminal or a notebook."""

import sys
import threading
import time
from typing import Any

from . import _native

# A call that is over by then shows nothing.
_DELAY_S = 0.3
_PERIOD_S = 0.2
_BAR_WIDTH = 20


class Progress:
    """Unless `wanted` says otherwise, it shows only where a person is waiting for this call."""

    def __init__(self, wanted: bool | None) -> None:
        self._is_in_notebook = _is_in_notebook()
        self._is_wanted = self._is_watched() if wanted is None else wanted
        self._start = time.monotonic()
        self._due = self._start + _DELAY_S
        self._shown = ""
        self._output: Any = None

    def show(self, call: _native.Call) -> None:
        now = time.monotonic()
        if not self._is_wanted or now < self._due:
            return
        self._due = now + _PERIOD_S
        activity, step = call.progress()
        line = f"pimc {now - self._start:.0f}s {activity}"
        if step is not None:
            task, done, total = step
            bar = "#" * (_BAR_WIDTH * done // max(total, 1))
            line += f" [{bar:.<{_BAR_WIDTH}}] {done}/{total} {task}"
        self._draw(line)

    def clear(self) -> None:
        self._draw("")

    def _draw(self, line: str) -> None:
        if line == self._shown:
            return
        if self._is_in_notebook:
            self._draw_in_notebook(line)
        else:
            sys.stderr.write(f"\r{' ' * len(self._shown)}\r{line}")
            sys.stderr.flush()
        self._shown = line

    def _draw_in_notebook(self, line: str) -> None:
        from IPython.display import display

        if self._output is None:
            self._output = display({"text/plain": line}, raw=True, display_id=True)
        else:
            self._output.update({"text/plain": line}, raw=True)

    def _is_watched(self) -> bool:
        processes = sys.modules.get("multiprocessing")
        is_child = processes is not None and processes.parent_process() is not None
        is_foremost = threading.current_thread() is threading.main_thread() and not is_child
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        return is_foremost and (self._is_in_notebook or is_terminal)


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
