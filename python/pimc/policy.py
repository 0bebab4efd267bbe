"""Mapping policies in Python: how many copies of its weights each layer gets, and on which cores.

A policy is a function from a `Problem` to an `Answer`, given to `compile`, `estimate`, `sweep` or
`check` as `policy=`. pimc checks the answer and does the rest, so a policy can make a program slow,
but not wrong.

    def twice(problem):
        answer = {group.name: group.with_copies(2) or group.smallest for group in problem.groups}
        return answer if problem.fits(answer) else {}
"""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._errors import UsageError, WrongType
from ._native import Choice

__all__ = ["Answer", "Choice", "Core", "Group", "Layer", "Place", "Policy", "Problem"]


class Place(NamedTuple):
    """A choice, or a count of copies, with the core of each of its lanes."""

    choice: Choice | int
    cores: Sequence[int]


Answer: TypeAlias = Mapping[str, Place | Choice | int | None]
"""By the names of groups. One that is left out gets its `smallest`, and `None` puts a depthwise
layer on the vector units. pimc finds cores for all but a `Place`."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One operator, with the element-wise work that is fused after it."""

    name: str
    kind: str
    """The report's `op`, such as `conv`, `matmul` or `max pool`."""
    shape: list[int]
    """The images, rows, columns and channels of its result."""
    input_shape: list[int] | None
    multiply_adds: int
    readers: list[int]
    """The indices of the layers that read its result."""
    group: int | None
    """The index of its weights, if it can run on crossbars."""
    pin: dict[str, Any]
    """What `mapping` fixes: `copies`, `cores` and so on, or `None` for each."""


@dataclass(frozen=True, eq=False)
class Core:
    """A core of the chip."""

    id: int
    """Its index, by which a `Place` names it."""
    crossbars: int
    scratchpad_bytes: int
    position: list[int]
    """Its column and row on the mesh."""


@dataclass(frozen=True, eq=False)
class Group:
    """Layers that have the same weights. Most groups have one layer."""

    name: str
    """That of its first layer."""
    layers: list[Layer] = field(repr=False)
    multiply_adds: int
    most_copies: int
    needs_crossbars: bool
    """False for a depthwise layer that may run on vector units instead."""
    options: list[Choice] = field(repr=False)
    """Every layout at many counts of copies, less those that another beats in every way."""
    smallest: Choice | None
    """What takes the fewest cores. Those of all groups always fit together."""
    _index: int = field(repr=False)
    _problem: _native.Problem = field(repr=False)

    def with_copies(self, copies: int) -> Choice | None:
        """So many copies of its most compact layout. `None` if it cannot use that count."""
        count = operator.index(copies)
        is_possible = 1 <= count <= self.most_copies
        return self._problem.with_copies(self._index, count) if is_possible else None


class Problem:
    """A network, and the cores that it is to be mapped on. Its times are estimates."""

    layers: list[Layer]
    """Every layer, with weights or not, after those that it reads."""
    groups: list[Group]
    """The weights that may go on crossbars."""
    cores: list[Core]
    objective: str

    def __init__(self, native: _native.Problem) -> None:
        described = json.loads(native.json)
        self._native = native
        self.objective = described["objective"]
        self.layers = [Layer(**_known(Layer, fields)) for fields in described["layers"]]
        self.cores = [Core(**{**fields, "id": at}) for at, fields in enumerate(described["cores"])]
        self.groups = []
        parts = zip(described["groups"], native.options, native.smallest, strict=True)
        for index, (fields, options, smallest) in enumerate(parts):
            layers = [self.layers[at] for at in fields["layers"]]
            fields |= {"name": layers[0].name, "layers": layers, "_index": index}
            fields |= {"options": options, "smallest": smallest, "_problem": native}
            self.groups.append(Group(**_known(Group, fields)))

    @property
    def crossbars(self) -> int:
        """Those of all the cores."""
        return sum(core.crossbars for core in self.cores)

    def fits(self, answer: Answer) -> bool:
        """Whether pimc finds cores for it. An answer that is wrong in itself is a `UsageError`."""
        return self._pack(answer) is not None

    def vector_time_ns(self, layer: Layer, cores: int) -> float | None:
        """The time of a layer on the vector units of so many cores, if it can run there."""
        if layer not in self.layers:
            raise WrongType("vector_time_ns takes one of the problem's layers")
        if not 1 <= cores <= len(self.cores):
            raise UsageError(f"a layer runs on 1 to {len(self.cores)} cores, not {cores}")
        return self._native.vector_time(self.layers.index(layer), cores)

    def _pack(self, answer: Answer) -> _native.Decision | None:
        if not isinstance(answer, Mapping):
            raise WrongType(f"a policy answers with a dict or None, not {type(answer).__name__}")
        names = [group.name for group in self.groups]
        if unknown := [name for name in answer if name not in names]:
            raise UsageError(f"the policy names {unknown[0]!r}; the names are {', '.join(names)}")
        choices = []
        places = {}
        for index, group in enumerate(self.groups):
            given = answer.get(group.name, group.smallest)
            if isinstance(given, tuple) and len(given) == 2:
                places[index] = _cores(group, given[1], len(self.cores))
                given = given[0]
            choices.append(_choice(group, given))
        return self._native.pack(choices, places)


Policy: TypeAlias = Callable[[Problem], Answer | None]
"""It gives `None` if it finds no way that fits."""


def _known(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in kind.__annotations__}


def _choice(group: Group, given: Any) -> Choice | None:
    if given is None or isinstance(given, Choice):
        return given
    if not hasattr(given, "__index__"):
        raise WrongType(
            f"the policy gives `{group.name}` {given!r}, which is no count of copies, "
            "Choice or Place"
        )
    if choice := group.with_copies(given):
        return choice
    pinned = group.layers[0].pin["copies"]
    rule = f"the mapping pins {pinned}" if pinned else f"it can use from 1 to {group.most_copies}"
    raise UsageError(f"the policy gives `{group.name}` {given} copies, but {rule}")


def _cores(group: Group, given: Any, count: int) -> list[int]:
    try:
        cores = [operator.index(core) for core in given]
    except TypeError as cause:
        raise WrongType(f"the cores of `{group.name}` must be a list of their ids") from cause
    if wrong := [core for core in cores if not 0 <= core < count]:
        rule = f"the ids are from 0 to {count - 1}"
        raise UsageError(f"the policy gives `{group.name}` core {wrong[0]}, but {rule}")
    return cores


def name_of(policy: Policy | None) -> str | None:
    """What messages call it."""
    if policy is None:
        return None
    if not callable(policy):
        raise WrongType("policy must be a function; a built-in one is named by replication=")
    return str(getattr(policy, "__name__", type(policy).__name__))


def decide(policy: Policy, asked: _native.Problem) -> None:
    """Puts the library's question to a policy, and passes the answer back."""
    problem = Problem(asked)
    answer = policy(problem)
    asked.decide(None if answer is None else problem._pack(answer))
