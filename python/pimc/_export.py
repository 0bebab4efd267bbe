"""From a `torch.nn.Module` to an ONNX model. Only this file needs PyTorch."""

import importlib.util
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from ._errors import Unsupported, UsageError
from ._sources import serialized

# The exporter keeps its state in globals.
_EXPORTING = threading.Lock()


def export(module: Any, example: Any, samples: Any) -> bytes:
    """The module as it computes in evaluation mode. Its own modes stay as they were."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ImportError("exporting a torch.nn.Module needs `pip install onnx onnxscript`")
    if example is None:
        example = _first_sample(samples)
    arguments, keywords = _arguments(example, module)
    input_names = ["input"] if len(arguments) == 1 and torch.is_tensor(arguments[0]) else None
    with _EXPORTING, _evaluating(module), _quietly():
        try:
            with torch.no_grad():
                result = module(*arguments, **keywords)
        except Exception as cause:
            raise UsageError(f"the module does not run on its example: {cause}") from cause
        try:
            program = torch.onnx.export(
                module,
                arguments,
                kwargs=keywords,
                input_names=input_names,
                output_names=_output_names(result),
                dynamo=True,
                verbose=False,
            )
        except Exception as cause:
            raise Unsupported(f"PyTorch cannot export the module to ONNX: {cause}") from cause
    return serialized(program.model_proto)


def _first_sample(samples: Any) -> Any:
    if samples is None or isinstance(samples, str | os.PathLike):
        raise UsageError("a torch.nn.Module needs example=, an input to call it with")
    if isinstance(samples, Mapping):
        return {name: _first_sample(array) for name, array in samples.items()}
    # A list holds whole inputs, and an array has the samples along its batch axis.
    return samples[0] if isinstance(samples, list | tuple) else samples[:1]


def _arguments(example: Any, module: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple is the module's arguments, and a dict its keywords."""
    weight = next((one for one in module.parameters() if one.is_floating_point()), torch.zeros(()))

    def as_tensor(value: Any) -> Any:
        if not hasattr(value, "__array__"):
            return value
        tensor = value if torch.is_tensor(value) else torch.from_numpy(value.copy())
        return tensor.to(weight) if tensor.is_floating_point() else tensor.to(weight.device)

    if isinstance(example, Mapping):
        return (), {name: as_tensor(value) for name, value in example.items()}
    return tuple(map(as_tensor, example if isinstance(example, tuple) else [example])), {}


def _output_names(result: Any) -> list[str] | None:
    if torch.is_tensor(result):
        return ["output"]
    if isinstance(result, Mapping) and all(map(torch.is_tensor, result.values())):
        return [str(name) for name in result]
    if isinstance(result, list | tuple) and all(map(torch.is_tensor, result)):
        return list(getattr(result, "_fields", [f"output_{i}" for i in range(len(result))]))
    return None


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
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
