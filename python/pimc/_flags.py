"""The flags of each command, which the library defines, and keywords as their words."""

import inspect
import json
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from . import _native
from ._errors import UsageError, WrongType

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What stands between the parts of one value, as in `--xbar 256x64`.
_SEPARATORS = {"xbar": "x", "input_shape": "x", "shard": "/", "together": ","}
_SINGLE = (str, bytes, bytearray, memoryview, Mapping)
# An empty list for any other would be an axis with no points.
_MAY_BE_EMPTY = {"dump_tensor", "emit", "prompt", "set", "state", "together", "without"}


class Flag(NamedTuple):
    """One flag of one command."""

    name: str
    help: str
    default: str | None
    choices: list[str]
    is_switch: bool
    needs_value: bool
    is_repeated: bool
    is_path: bool

    @property
    def keyword(self) -> str:
        return self.name.replace("-", "_")


def _read_table() -> dict[str, dict[str, Flag]]:
    """By command, and then by keyword. Results are data already, so `--json` has no keyword."""
    commands = {}
    for command, listed in json.loads(_native.flags()).items():
        flags = [Flag(**fields) for fields in listed if fields["name"] != "json"]
        commands[command] = {flag.keyword: flag for flag in flags}
    return commands


TABLE = _read_table()


def takes_flags_of(command: str) -> Callable[[_Function], _Function]:
    """Shows a function's `**flags` by name, in its signature and its docstring."""

    def describe(function: _Function) -> _Function:
        signature = inspect.signature(function)
        own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        flags = [f for f in TABLE[command].values() if f.keyword not in signature.parameters]
        kind = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(flag.keyword, kind, default=None) for flag in flags]
        vars(function)["__signature__"] = signature.replace(parameters=own + added)
        text = inspect.cleandoc(function.__doc__ or "")
        function.__doc__ = "\n".join([text, "", "Flags, as keywords:", *map(_help, flags)])
        return function

    return describe


def _help(flag: Flag) -> str:
    choices = f" [one of: {', '.join(flag.choices)}]" if flag.choices else ""
    default = f" [default: {flag.default}]" if flag.default and not flag.is_switch else ""
    line = f"{flag.keyword}: {flag.help}{choices}{default}"
    return textwrap.fill(line, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)


def is_list(value: Any) -> bool:
    """Whether it is a list, tuple, range, array or the like."""
    is_single = isinstance(value, _SINGLE) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_single


def each_value(flag: Flag, value: Any) -> list[Any]:
    """The values for which the flag is repeated."""
    if not (flag.is_repeated and is_list(value)):
        return [value]
    if flag.keyword == "xbar" and isinstance(value, tuple) and len(value) == 2:
        raise UsageError(f"write xbar={list(value)} for two sizes, or xbar=[{value}] for one")
    values = list(value)
    if not values and flag.keyword not in _MAY_BE_EMPTY:
        raise UsageError(f"{flag.keyword} is given no values")
    is_one_group = flag.keyword == "together" and all(_is_one_name(name) for name in values)
    return [values] if values and is_one_group else values


def _is_one_name(value: Any) -> bool:
    return isinstance(value, str) and "," not in value


def words(flag: Flag, value: Any, *, lists_are_axes: bool) -> list[str]:
    """For a flag that names no file, or is given as a switch."""
    value = _builtin(value)
    if isinstance(value, bool) and not flag.needs_value:
        return [f"--{flag.name}"] if value else []
    if flag.is_switch:
        raise WrongType(f"{flag.keyword} must be True or False, not {value!r}")
    if not isinstance(value, Mapping):
        return [f"--{flag.name}={_text(flag, one)}" for one in each_value(flag, value)]
    pairs = []
    for name, own in value.items():
        is_axis = lists_are_axes and flag.keyword in ("set", "dim") and is_list(own)
        pairs.append((name, ",".join(_text(flag, one) for one in (own if is_axis else [own]))))
    return [f"--{flag.name}={name}={text}" for name, text in pairs]


def _text(flag: Flag, value: Any) -> str:
    value = _builtin(value)
    if is_list(value):
        parts = [_text(flag, part) for part in value]
        separator = _SEPARATORS.get(flag.keyword)
        if separator is None and flag.keyword != "set":
            raise WrongType(f"{flag.keyword} takes one value here, and no list")
        return separator.join(parts) if separator else f"[{','.join(parts)}]"
    if isinstance(value, bool):
        return str(int(value)) if flag.keyword == "input_value" else json.dumps(value)
    # A count that has been through a DataFrame is often a float.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, str | int | float):
        return str(value)
    raise WrongType(f"{flag.keyword} takes no value of the type {type(value).__name__}")


def _builtin(value: Any) -> Any:
    """One of NumPy's or PyTorch's scalars as Python's."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
