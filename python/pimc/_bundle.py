"""A compiled model, and the commands that take one."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack, overload

from . import _keywords, _native
from ._call import follow
from ._errors import InvalidInput, UsageError
from ._flags import takes_flags_of
from ._keywords import Arrays, File
from ._loaded import source_of
from ._request import Request, path_of
from ._results import Outputs, Result, Table, answer_of, framed, result_of
from ._sources import ModelLike, Source, stamp


class Bundle:
    """A compiled model: a folder of programs, weights and descriptions. A notebook shows its page.

    One that was compiled with no `output` lies in a temporary folder, which goes with this object
    unless it is saved. It can be pickled all the same.
    """

    path: Path
    """Its folder."""
    verification: Result | None = None
    """What a compile with `verify=True` found."""

    # What it was compiled from, and the seed of that model's weights if it has none.
    _source: Source | None = None
    _random_weights: Any = None
    _scratch: _native.Scratch | None = None
    # Of its manifest, when its report was made or read.
    _stamp: object = None

    def __init__(self, path: File) -> None:
        """Names a folder, and reads nothing. `time` and `inspect` take another compiler's too."""
        self.path = Path(os.path.abspath(path_of(path, "a bundle")))
        if isinstance(path, Bundle):
            self._scratch = path._scratch

    @cached_property
    def _report(self) -> _native.Report:
        return _native.Report(Path(self))

    @cached_property
    def report(self) -> dict[str, Any]:
        """What was placed where, and what it costs: `report.json`."""
        return dict(json.loads(self._report.json()))

    @property
    def layers(self) -> list[dict[str, Any]]:
        """A row for each layer of the report, as `pandas.DataFrame` takes them."""
        return [dict(layer) for layer in self.report["layers"]]

    @property
    def cores(self) -> list[dict[str, Any]]:
        """A row for each core: its place on the mesh, and what it holds and runs."""
        names = [layer["name"] for layer in self.report["layers"]]
        return [
            {
                "id": core["id"],
                "column": core["position"][0],
                "row": core["position"][1],
                "crossbars": core["crossbars"],
                "local_bytes": core["local_bytes"],
                "state_bytes": core.get("state_bytes", 0),
                "instructions": sum(core["instructions"].values()),
                "layers": [names[unit["layer"]] for unit in core["units"]],
            }
            for core in self.report["cores"]
        ]

    @takes_flags_of("run")
    def run(
        self,
        input: Arrays | None = None,
        *,
        progress: bool | None = None,
        **flags: Unpack[_keywords.Run],
    ) -> Outputs:
        """Executes the programs on an array, or on a dict with one for each input.

        An extra leading axis holds several samples, or consecutive steps. With `save_state=True`
        the result has the last state, and no file is written. With `generate`, it has `tokens`.
        """
        request = Request("run", {"input": input, **flags}).add_path(self)
        return request.run(lambda replies: Outputs(answer_of(replies)), progress)

    @takes_flags_of("verify")
    def verify(
        self,
        model: ModelLike = None,
        *,
        example: Any = None,
        progress: bool | None = None,
        **flags: Unpack[_keywords.Verify],
    ) -> Result:
        """Executes the programs, and raises `CheckFailed` unless they compute what the model does.

        A bundle that this program has compiled knows its model. One that was loaded needs it.
        """
        source = self._source if model is None else source_of(model, example, flags)
        if source is None:
            raise UsageError("a loaded bundle does not know its model; call verify(model)")
        if model is None and source.loaded is None:
            flags.setdefault("random_weights", self._random_weights)
        request = Request("verify", flags).add_model(source).add_path(self)
        verification: Result = request.run(result_of, progress)
        return verification

    @takes_flags_of("time")
    def time(self, *, progress: bool | None = None, **flags: Unpack[_keywords.Time]) -> Result:
        """Simulates a sample's latency, interval and energy, and finds what limits them."""
        timing: Result = Request("time", flags).add_path(self).run(result_of, progress)
        return timing

    @overload
    def inspect(self, core: None = None) -> Result: ...
    @overload
    def inspect(self, core: int) -> Table: ...
    def inspect(self, core: int | None = None) -> Result | Table:
        """Counts the instructions, or lists those of one core. `print` disassembles them."""
        request = Request("inspect", {"core": core}).add_path(self)
        listing: Result | Table = request.run(result_of)
        return listing

    @overload
    def html(self, output: None = None, *, progress: bool | None = None) -> str: ...
    @overload
    def html(self, output: File, *, progress: bool | None = None) -> None: ...
    def html(self, output: File | None = None, *, progress: bool | None = None) -> str | None:
        """Gives the page of `pimc report`, or saves it to `output`."""
        request = Request("report", {"output": output}).add_path(self)
        if output is None:
            request.keep_in_memory("output")
        answer = request.run(answer_of, progress)
        return answer.text if output is None else None

    def save(self, path: File) -> "Bundle":
        """Copies it to a folder, and gives the copy. Only an earlier bundle there is replaced."""
        saved = Bundle(path)
        follow(_native.copy_bundle(Path(self), saved.path), [], progress=None)
        saved._stamp = saved._present_stamp()
        if saved.path.resolve() == self.path.resolve():
            self._stamp = saved._stamp
        saved.verification = self.verification
        saved._source = self._source
        saved._random_weights = self._random_weights
        return saved

    def __str__(self) -> str:
        return self._report.summary()

    def __repr__(self) -> str:
        return f"<pimc.Bundle {str(self.path)!r}>"

    def __fspath__(self) -> str:
        if self._stamp is not None and self._present_stamp() != self._stamp:
            raise InvalidInput(f"{self.path} has been replaced or removed; load it again")
        return str(self.path)

    def _repr_html_(self) -> str:
        return framed(self.html())

    def __getstate__(self) -> dict[str, Any]:
        state = {name: vars(self).get(name) for name in ("path", "verification", "_random_weights")}
        state["_stamp"] = None if self._scratch else self._stamp
        state["_source"] = self._source and self._source.lasting()
        if self._scratch is not None:
            files = [file for file in self.path.rglob("*") if file.is_file()]
            state["files"] = {f.relative_to(self.path).as_posix(): f.read_bytes() for f in files}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("files", None)
        vars(self).update(state)
        if files is not None:
            self._move_to_scratch()
            for name, contents in files.items():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_bytes(contents)

    def _adopt(self, report: _native.Report) -> None:
        """From now on it is the bundle that its folder holds at present, and no later one."""
        self._report = report
        self._stamp = self._present_stamp()

    def _present_stamp(self) -> object:
        return stamp(self.path / "manifest.json")

    def _move_to_scratch(self) -> None:
        self._scratch = _native.Scratch()
        self.path = self._scratch.path / "bundle"


def load(path: File) -> Bundle:
    """Opens a saved bundle, of this or any earlier version."""
    bundle = Bundle(path)
    # A folder that is no bundle is refused now.
    bundle._adopt(_native.Report(bundle.path))
    return bundle


def diff(
    a: Bundle | File, b: Bundle | File, *, all: bool | None = None, progress: bool | None = None
) -> Result:
    """Times two bundles, and compares them layer by layer. `all` prints the unchanged ones too."""
    changes: Result = Request("diff", {"all": all}).add_path(a).add_path(b).run(result_of, progress)
    return changes
