"""A model that is loaded once, for many calls."""

from dataclasses import replace
from typing import Any, Unpack

from . import _keywords, _native
from ._call import Reply
from ._flags import takes_flags_of
from ._request import Request
from ._sources import ModelLike, Source


class Model:
    """A model that has been exported, read and calibrated.

    Any call takes one in place of a path or a module, and then spends no time on those steps.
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
        self._load(Source.of(model, example, flags.get("calibrate")), dict(flags), progress)

    def _load(self, source: Source, flags: dict[str, Any], progress: bool | None) -> None:
        def with_loaded(replies: list[Reply]) -> Source:
            (loaded,) = replies
            assert isinstance(loaded, _native.Loaded)
            return replace(source.lasting(), loaded=loaded)

        self._pimc_source = Request("load", flags).add_model(source).run(with_loaded, progress)
        # A study loads it again in each of its workers, and so does unpickling.
        self._pimc_flags = flags

    def __getstate__(self) -> tuple[Source, dict[str, Any]]:
        return self._pimc_source.lasting(), self._pimc_flags

    def __setstate__(self, state: tuple[Source, dict[str, Any]]) -> None:
        self._load(*state, progress=False)

    def __repr__(self) -> str:
        return f"<pimc.Model {self._pimc_source.name!r}>"
