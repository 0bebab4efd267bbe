"""From a `torch.nn.Module` to an ONNX model. Only this file needs PyTorch."""

import importlib.util
import inspect
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from . import _arrays
from ._errors import Unsupported, UsageError
from ._sources import serialized

# The exporter keeps its state in globals.
_EXPORTING = threading.Lock()


def export(module: Any, example: Any, samples: Any) -> bytes:
    """The module as it computes in evaluation mode. Its own modes stay as they were."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ImportError("exporting a torch.nn.Module needs `pip install onnx onnxscript`")
    examples = _first_samples(samples) if example is None else [example]
    with _EXPORTING, _evaluating(module), _quietly():
        arguments, keywords, result = _first_that_runs(module, examples)
        is_single = len(arguments) == 1 and torch.is_tensor(arguments[0])
        taken = ["input", *keywords, *inspect.signature(module.forward).parameters]
        names = [f"{name}_out" if name in taken else name for name in _names(result, "output")]
        try:
            program = torch.onnx.export(
                module,
                arguments,
                kwargs=keywords,
                input_names=["input"] if is_single else None,
                output_names=names or None,
                dynamo=True,
                verbose=False,
            )
        except Exception as cause:
            raise Unsupported(f"PyTorch cannot export the module to ONNX: {cause}") from cause
    return serialized(program.model_proto)


def _first_samples(samples: Any) -> list[Any]:
    """The first of `calibrate`, in each form that the module may want it in."""
    if samples is None or isinstance(samples, str | os.PathLike):
        raise UsageError("a torch.nn.Module needs example=, an input to call it with")
    arrays = _arrays.named(samples, "calibrate")
    # Samples lie along the batch axis or an extra one, and whole numbers may stand for floats.
    forms = [
        {name: np.array(array[first], kind) for name, array in arrays.items()}
        for kind in (None, np.float32)
        for first in (slice(1), 0)
        if all(array.ndim and array.size for array in arrays.values())
    ]
    if not forms:
        raise UsageError("calibrate has no samples")
    return [next(iter(form.values())) if len(form) == 1 else form for form in forms]


def _first_that_runs(
    module: Any, examples: list[Any]
) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """Its arguments and keywords, and the module's result. A module may write to its inputs and
    its buffers, so it gets copies."""
    failures = []
    for example in examples:
        try:
            buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
            with torch.no_grad():
                result = torch.func.functional_call(module, buffers, *_arguments(example, module))
            return *_arguments(example, module), result
        except Exception as cause:
            failures.append(cause)
    raise UsageError(f"the module does not run on its example: {failures[0]}") from failures[0]


def _arguments(example: Any, module: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple is the module's arguments, and a dict its keywords. Arrays are copied."""
    weight = next((one for one in module.parameters() if one.is_floating_point()), torch.zeros(()))

    def copied(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(copied, value))
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
        if not torch.is_tensor(value):
            return value
        return value.detach().to(weight if value.is_floating_point() else weight.device, copy=True)

    if isinstance(example, Mapping):
        return (), {name: copied(value) for name, value in example.items()}
    return tuple(map(copied, example if isinstance(example, tuple) else [example])), {}


def _names(result: Any, own: str) -> list[str]:
    """Of the tensors in a result, in the exporter's order."""
    if torch.is_tensor(result):
        return [own]
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        prefix = "" if own == "output" else f"{own}_"
        return [name for key, part in result.items() for name in _names(part, f"{prefix}{key}")]
    if isinstance(result, list | tuple):
        return [name for at, part in enumerate(result) for name in _names(part, f"{own}_{at}")]
    return []


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        # Through `train`, which a module may have overridden.
        module.train(modes[module])
        for part, mode in modes.items():
            part.training = mode


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks on its own workings are nothing that pimc's user can act on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        logger.setLevel(level)
