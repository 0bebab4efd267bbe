from . import policy
from ._bundle import Bundle, diff, load
from ._commands import check, chips, compile, estimate, fill, generate, ops, sweep
from ._errors import (
    CheckFailed,
    DoesNotFit,
    Error,
    InternalError,
    InvalidInput,
    Notice,
    Unsupported,
    UsageError,
    WrongType,
)
from ._loaded import Model
from ._results import Outputs, Result, Sweep, Table

__version__: str
__all__ = [
    "Bundle",
    "CheckFailed",
    "DoesNotFit",
    "Error",
    "InternalError",
    "InvalidInput",
    "Model",
    "Notice",
    "Outputs",
    "Result",
    "Sweep",
    "Table",
    "Unsupported",
    "UsageError",
    "WrongType",
    "check",
    "chips",
    "compile",
    "diff",
    "estimate",
    "fill",
    "generate",
    "load",
    "ops",
    "policy",
    "sweep",
]
