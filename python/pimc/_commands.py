"""The commands that start from a model or a chip."""

from concurrent.futures import Executor
from typing import Any, Unpack

from . import _keywords, _native
from ._bundle import Bundle
from ._call import Reply
from ._errors import UsageError, warn
from ._flags import is_list, takes_flags_of
from ._keywords import File, Json
from ._loaded import Model
from ._request import Request
from ._results import Result, Sweep, Table, answer_of, result_of
from ._sources import ModelLike, Source, is_module, source_of
from .policy import Policy


@takes_flags_of("compile")
def compile(
    model: ModelLike,
    *,
    example: Any = None,
    policy: Policy | None = None,
    progress: bool | None = None,
    **flags: Unpack[_keywords.Compile],
) -> Bundle:
    """Compiles a model for a chip. Without `output`, the bundle is temporary until it is saved.

    `model` is a path, an `onnx.ModelProto`, a `pimc.Model`, or a `torch.nn.Module`. A module is
    called with `example`: a tensor, a tuple of arguments or a dict of keywords, and by default the
    first sample of `calibrate`. `policy` is a function that chooses copies and places.
    """
    output = flags.get("output")
    bundle = Bundle("" if output is None else output)
    if output is None:
        bundle._move_to_scratch()
        flags["output"] = bundle.path
    request = Request("compile", flags)
    source = source_of(model, example, flags)
    bundle._source = source if source.loaded else source.lasting()
    loading = model._pimc_flags if isinstance(model, Model) else flags
    bundle._random_weights = loading.get("random_weights")

    def finished(replies: list[Reply]) -> Bundle:
        report, *verification = replies
        assert isinstance(report, _native.Report)
        bundle._report = report
        bundle.verification = result_of(verification)
        return bundle

    return request.add_model(source).run(finished, progress, policy)


@takes_flags_of("estimate")
def estimate(
    model: ModelLike,
    *,
    example: Any = None,
    policy: Policy | None = None,
    progress: bool | None = None,
    **flags: Unpack[_keywords.Estimate],
) -> Result:
    """Estimates what `compile` would achieve, with the same arguments, and makes no program.

    The result has `latency_ns`, `interval_ns`, `energy_pj`, `lower_bound_ns` and `layers`. To
    compare many chips, load a `pimc.Model` first.
    """
    request = Request("estimate", flags).add_model(source_of(model, example, flags))
    costs: Result = request.run(result_of, progress, policy)
    return costs


@takes_flags_of("sweep")
def sweep(
    models: ModelLike = (),
    *,
    example: Any = None,
    policy: Policy | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **flags: Unpack[_keywords.Sweep],
) -> Sweep:
    """Compiles a model, or a list of them, on every combination of the values that are lists.

    Points run in worker processes or, with an `executor`, wherever that runs them. One that fails
    has its `status` and `message`, and causes a warning unless it merely does not fit.
    """
    request = _study("sweep", models, example, dict(flags))

    def finished(replies: list[Reply]) -> Sweep:
        answer = answer_of(replies)
        if failure := answer.verdict():
            warn(str(failure))
        return Sweep(answer)

    return request.run(finished, progress, policy, executor)


@takes_flags_of("check")
def check(
    models: ModelLike,
    *,
    example: Any = None,
    policy: Policy | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **flags: Unpack[_keywords.Check],
) -> Result:
    """Compiles each model once, and compares it with a baseline.

    If any fails, it raises `CheckFailed`, whose `result` is what it would have returned.
    """
    request = _study("check", models, example, dict(flags))
    answers: list[Reply] = []

    def kept(replies: list[Reply]) -> Result:
        answers.extend(replies)
        findings: Result = result_of(replies)
        return findings

    findings = request.run(kept, progress, policy, executor)
    if failure := answer_of(answers).verdict():
        failure.result = findings
        raise failure
    return findings


def _study(command: str, models: ModelLike, example: Any, flags: dict[str, Any]) -> Request:
    # A `torch.nn.Sequential` can be iterated over, and is one model.
    models = list(models) if is_list(models) and not is_module(models) else [models]
    loading = [model._pimc_flags for model in models if isinstance(model, Model)]
    if any(loading):
        if len(models) > 1 or any(flags.get(keyword) is not None for keyword in loading[0]):
            raise UsageError(
                "a pimc.Model with keywords of its own must be a study's only model, and the "
                "study cannot give those keywords again"
            )
        flags = {**flags, **loading[0]}
    request = Request(command, flags)
    for model in models:
        source = source_of(model, example if is_module(model) else None, flags)
        request.add_model(Source(source.name, source.data))
    return request


@takes_flags_of("chips")
def chips(name: Json | None = None, **flags: Unpack[_keywords.Chips]) -> Any:
    """Lists the presets, or gives one chip as a dict, to edit and to pass as `chip`.

    With `peak=True` it gives the chip's area, its capacity, and its rate and power at full load.
    """
    request = Request("chips", flags)
    return (request if name is None else request.add_chip(name)).run(result_of)


def ops() -> Table:
    """Lists the supported ONNX operators, and their constraints."""
    operators: Table = Request("ops", {}).run(result_of)
    return operators


def fill(model: File, output: File, *, seed: int | None = None) -> None:
    """Writes a model that is stored without its weights, with those of `random_weights=seed`."""
    Request("fill", {"output": output, "seed": seed}).add_path(model).run(result_of)
