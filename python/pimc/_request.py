"""A command with its keywords, made into words and files in memory, and then run."""

import difflib
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, TypeVar

from . import _arrays, _flags, _native
from .__main__ import launcher
from ._call import Reply, follow
from ._cluster import Dispatcher
from ._errors import Error, WrongType
from ._flags import Flag
from ._sources import Source
from .policy import Policy, name_of

_Value = TypeVar("_Value")

# The files that something in memory can stand for.
_ARRAYS = {"calibrate", "input", "labels", "state"}
_JSON = {"chip", "device", "mapping"}


class Request:
    """One command, ready to run once."""

    def __init__(self, command: str, keywords: Mapping[str, Any]) -> None:
        self._native = _native.Request()
        self._command = command
        self._operands: list[str] = []
        self._names: set[str] = set()
        self._jobs = keywords.get("jobs")
        self._flags = self._spelled(command, keywords)

    def add_path(self, path: Any) -> "Request":
        """Adds an argument that is no flag."""
        self._operands.append(path_of(path, "a path"))
        return self

    def add_model(self, source: Source) -> "Request":
        if source.loaded is not None:
            self._native.add_loaded(source.loaded)
        return self.add_path(self._model_name(source))

    def add_to_study(self, source: Source, keywords: Mapping[str, Any]) -> None:
        """Adds a model, which the study's workers are to load with keywords of its own."""
        name = self._model_name(source)
        self._native.add_model_flags(name, self._spelled("load", keywords))
        self.add_path(name)

    def add_chip(self, chip: Any) -> "Request":
        return self.add_path(self._file("chip", chip))

    def keep_in_memory(self, flag: str) -> "Request":
        """Asks for the output of this flag, and for it not to be saved."""
        self._flags.append(f"--{flag}={self._hold(f'<{flag}>', b'')}")
        return self

    def run(
        self,
        result: Callable[[list[Reply]], _Value],
        progress: bool | None = None,
        policy: Policy | None = None,
        executor: Executor | None = None,
    ) -> _Value:
        """Gives what `result` makes of the replies. An error after some replies carries that."""
        if executor is not None and not hasattr(executor, "submit"):
            raise WrongType("executor must be a concurrent.futures.Executor")
        words = [self._command, *self._flags, "--", *self._operands]
        call = self._native.start(words, launcher(), name_of(policy), executor is not None)
        dispatcher = None if executor is None else Dispatcher(executor, policy, self._jobs)
        replies: list[Reply] = []
        try:
            follow(call, replies, progress=progress, policy=policy, dispatcher=dispatcher)
        except Error as error:
            if replies:
                error.result = result(replies)
            raise
        return result(replies)

    def _model_name(self, source: Source) -> str:
        return source.name if source.data is None else self._hold(source.name, source.data)

    def _spelled(self, command: str, keywords: Mapping[str, Any]) -> list[str]:
        known = _flags.TABLE[command]
        words = []
        for keyword, value in keywords.items():
            if keyword not in known:
                near = difflib.get_close_matches(keyword, known, n=1)
                hint = f"; did you mean {near[0]!r}?" if near else ""
                raise WrongType(f"{command} takes no keyword {keyword!r}{hint}")
            if value is not None:
                words += self._words(known[keyword], value)
        return words

    def _words(self, flag: Flag, value: Any) -> list[str]:
        if flag.keyword == "save_state" and isinstance(value, bool):
            return [f"--{flag.name}={self._hold('<state to save>', b'')}"] if value else []
        if not flag.is_path or (isinstance(value, bool) and not flag.needs_value):
            return _flags.words(flag, value, lists_are_axes=self._command == "sweep")
        files = [self._file(flag.keyword, one) for one in _flags.each_value(flag, value)]
        return [f"--{flag.name}={file}" for file in files]

    def _file(self, keyword: str, value: Any) -> str:
        """A path, or the name under which the value stands for a file."""
        if keyword in _JSON and isinstance(value, Mapping):
            return self._hold(f"<{keyword}>", _json(keyword, value))
        if keyword in _ARRAYS and not isinstance(value, str | os.PathLike):
            name = self._new_name(f"<{keyword}>")
            self._native.add_arrays(name, _arrays.named(value, keyword))
            return name
        path = path_of(value, f"{keyword}, unless it is a dict," if keyword in _JSON else keyword)
        self._names.add(path)
        return path

    def _hold(self, wanted_name: str, contents: bytes) -> str:
        name = self._new_name(wanted_name)
        self._native.add_file(name, contents)
        return name

    def _new_name(self, wanted: str) -> str:
        """One that hides no file, and nothing else that the command names."""
        name = wanted
        number = 1
        while name in self._names or os.path.lexists(name):
            number += 1
            name = f"{wanted} {number}"
        self._names.add(name)
        return name


def path_of(value: Any, label: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise WrongType(f"{label} must be a str or a Path, not {type(value).__name__}")
    return os.fsdecode(value)


def _json(keyword: str, value: Mapping[str, Any]) -> bytes:
    def builtin(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):
            return other.tolist()
        raise TypeError(f"it holds a value of the type {type(other).__name__}")

    try:
        return json.dumps(value, default=builtin, allow_nan=False).encode()
    except (TypeError, ValueError) as cause:
        raise WrongType(f"{keyword} cannot be written as JSON: {cause}") from cause
