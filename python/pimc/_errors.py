"""The exceptions, one for each exit status of the command line, and the warning."""

import inspect
import os
import warnings
from typing import Any


class Error(Exception):
    """Why a call failed. The text names the cause, and spells a keyword as its flag."""

    exit_status: int = 1
    """That of the command line."""
    result: Any = None
    """What the call had made before it failed, such as the bundle that did not verify."""


class CheckFailed(Error):
    """A comparison or a check failed, or a program faulted in the simulator."""


class UsageError(Error, ValueError):
    """The arguments are incomplete, or contradict the model or each other."""

    exit_status = 2


class WrongType(UsageError, TypeError):
    """There is no such keyword, or it takes no value of this type."""


class InvalidInput(Error):
    """A file cannot be read or written, or it or its stand-in is not what it should be."""

    exit_status = 3


class Unsupported(Error):
    """A valid model uses something that pimc does not support."""

    exit_status = 4


class DoesNotFit(Error):
    """The model does not fit the chip, or is past a stated limit."""

    exit_status = 5
    resource: str = "other"
    """What ran out, such as `cores`, `scratchpad` or `global_memory`."""
    needed: int | None = None
    """How much of it the model takes at least, where that can be counted."""
    available: int | None = None
    """How much there is."""


class InternalError(Error):
    """pimc broke one of its own invariants."""


class Notice(UserWarning):
    """Something that pimc has assumed, or that the user should know."""


# A traceback then shows the names under which they are caught.
for _class in (Error, *Error.__subclasses__(), WrongType, Notice):
    _class.__module__ = "pimc"


def warn(text: str) -> None:
    """Issues a notice, in the name of the nearest line that is not pimc's."""
    package = os.path.dirname(__file__) + os.sep
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(text, Notice, stacklevel=level)
