"""The commands that start from a model or a chip."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

from . import _keywords, _native
from ._bundle import Bundle
from ._call import Reply
from ._errors import UsageError, warn
from ._flags import is_list, takes_flags_of
from ._keywords import File, Json
from ._loaded import keywords_of, source_of
from ._request import Request
from ._results import Result, Sweep, Table, answer_of, result_of
from ._sources import ModelLike, is_module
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
    bundle._random_weights = (keywords_of(model) or flags).get("random_weights")

    def finished(replies: list[Reply]) -> Bundle:
        report, *verification = replies
        assert isinstance(report, _native.Report)
        bundle._adopt(report)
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

    The result has `latency_ns`, `interval_ns`, `energy_pj`, `lower_bound_ns` and `layers`. Its
    times err high, since a compile searches longer. To compare many chips, load a `pimc.Model`.
    """
    request = Request("estimate", flags).add_model(source_of(model, example, flags))
    costs: Result = request.run(result_of, progress, policy)
    return costs


@takes_flags_of("generate")
def generate(
    model: File,
    *,
    policy: Policy | None = None,
    progress: bool | None = None,
    **flags: Unpack[_keywords.Generate],
) -> Result:
    """Generates text with a language model's folder, and says what each token costs on the chip.

    The result has `tokens`, `text`, `first_token_ns`, `token_ns`, `tokens_per_s`, `token_pj` and
    `power_w`. With `prompt_length` in place of a prompt it has only the costs.
    """
    generated: Result = Request("generate", flags).add_path(model).run(result_of, progress, policy)
    return generated


@takes_flags_of("sweep")
def sweep(
    model: ModelLike = (),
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
    # A shard is merged from its file.
    scratch = _native.Scratch() if is_list(flags.get("merge")) else None
    if scratch is not None:
        shards = enumerate(flags["merge"] or [])
        flags["merge"] = [_as_file(one, scratch.path / f"shard {n + 1}") for n, one in shards]
    request = _study("sweep", model, example, flags)

    def finished(replies: list[Reply]) -> Sweep:
        answer = answer_of(replies)
        if failure := answer.verdict():
            warn(str(failure))
        return Sweep(answer)

    return request.run(finished, progress, policy, executor)


@takes_flags_of("check")
def check(
    model: ModelLike,
    *,
    example: Any = None,
    policy: Policy | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **flags: Unpack[_keywords.Check],
) -> Result:
    """Compiles a model, a list or a folder of them, each once, and compares it with a baseline.

    If any fails, it raises `CheckFailed`, whose `result` is what it would have returned.
    """
    request = _study("check", model, example, flags)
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


def _study(command: str, given: ModelLike, example: Any, flags: Mapping[str, Any]) -> Request:
    # A `torch.nn.Sequential` can be iterated over, and is one model.
    models = list(given) if is_list(given) and not is_module(given) else [given]
    has_modules = any(map(is_module, models))
    request = Request(command, flags)
    for model in models:
        own = keywords_of(model)
        if repeated := [k for k in own if own[k] is not None and flags.get(k) is not None]:
            raise UsageError(f"{model!r} has its own {repeated[0]}; give that in one place")
        is_meant = is_module(model) or not has_modules
        request.add_to_study(source_of(model, example if is_meant else None, flags), own)
    return request


def _as_file(shard: Any, path: Path) -> Any:
    if not isinstance(shard, Sweep):
        return shard
    path.write_text(json.dumps(shard.json))
    return path


@takes_flags_of("chips")
def chips(name: Json | None = None, **flags: Unpack[_keywords.Chips]) -> Any:
    """Lists the presets, or gives one chip as a dict, to edit and to pass as `chip`.

    With `peak=True` it gives the chip's area, its capacity, and its rate and power at full load.
    """
    request = Request("chips", flags)
    result = (request if name is None else request.add_chip(name)).run(result_of)
    # A `Result` would go on printing the chip as it was before any edit.
    return dict(result) if isinstance(result, Result) and not flags.get("peak") else result


def ops() -> Table:
    """Lists the supported ONNX operators, and their constraints."""
    operators: Table = Request("ops", {}).run(result_of)
    return operators


def fill(model: File, output: File, *, seed: int | None = None) -> None:
    """Writes a model that is stored without its weights, with those of `random_weights=seed`."""
    Request("fill", {"output": output, "seed": seed}).add_path(model).run(result_of)
