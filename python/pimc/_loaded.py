"""A model that is loaded once, for many calls."""

import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Unpack

from . import _arrays, _keywords, _native
from ._call import Reply
from ._errors import InvalidInput
from ._flags import takes_flags_of
from ._request import Request
from ._sources import ModelLike, Source, stamp


@dataclass(frozen=True)
class Recipe:
    """What it takes to load the same model again, as a study's workers and unpickling do."""

    source: Source
    keywords: dict[str, Any]
    stamps: dict[str, object]

    @classmethod
    def of(cls, source: Source, keywords: Mapping[str, Any]) -> "Recipe":
        """It shares nothing that the caller may go on to change."""
        source = source.lasting()
        files = [source.name] if source.data is None else []
        samples = keywords.get("calibrate")
        if isinstance(samples, str | os.PathLike):
            samples = os.path.abspath(samples)
            files.append(samples)
        elif samples is not None:
            samples = _arrays.named(samples, "calibrate")
        own = deepcopy({**keywords, "calibrate": samples})
        return cls(source, own, {file: stamp(file) for file in files})

    def unchanged(self) -> "Recipe":
        for file, before in self.stamps.items():
            if stamp(file) != before:
                raise InvalidInput(f"{file} has changed since it was loaded; make a new pimc.Model")
        return self


class Model:
    """A model that has been exported, read and calibrated.

    Any call takes one in place of a path or a module, and then spends no time on those steps. Only
    a sweep or a check calibrates it again, once in each worker.
    """

    @takes_flags_of("load")
    def __init__(
        self,
        model: ModelLike,
        *,
        example: Any = None,
        progress: bool | None = None,
        **flags: Unpack[_keywords.Loading],
    ) -> None:
        """Loads a path, an `onnx.ModelProto`, or a `torch.nn.Module` with its `example`."""
        self._load(Recipe.of(Source.of(model, example, flags.get("calibrate")), flags), progress)

    def _load(self, recipe: Recipe, progress: bool | None) -> None:
        def with_loaded(replies: list[Reply]) -> Source:
            (loaded,) = replies
            assert isinstance(loaded, _native.Loaded)
            return replace(recipe.source, loaded=loaded)

        request = Request("load", recipe.keywords).add_model(recipe.source)
        self._source = request.run(with_loaded, progress)
        self._recipe = recipe

    def __getstate__(self) -> Recipe:
        return self._recipe.unchanged()

    def __setstate__(self, recipe: Recipe) -> None:
        self._load(recipe.unchanged(), progress=False)

    def __repr__(self) -> str:
        return f"<pimc.Model {self._source.name!r}>"


def source_of(model: ModelLike, example: Any, flags: Mapping[str, Any]) -> Source:
    """As `Source.of`, for a command that also takes a `Model`."""
    if not isinstance(model, Model) or example is not None:
        return Source.of(model, example, flags.get("calibrate"))
    model._recipe.unchanged()
    return model._source


def keywords_of(model: ModelLike) -> Mapping[str, Any]:
    """Those that a `Model` was loaded with."""
    return model._recipe.keywords if isinstance(model, Model) else {}
