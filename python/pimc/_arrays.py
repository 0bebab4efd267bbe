"""Samples, labels and states, from whatever holds them to NumPy's arrays."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import WrongType


def named(value: Any, keyword: str) -> dict[str, NDArray[Any]]:
    """The arrays by name. One that is given alone has the empty name, as in an `.npy` file."""
    if isinstance(value, Mapping):
        return {str(name): plain(array, f"{keyword}[{name!r}]") for name, array in value.items()}
    return {"": plain(value, keyword)}


def plain(value: Any, label: str) -> NDArray[Any]:
    """An array of real numbers or booleans. It shares the memory of an array or a CPU tensor."""
    try:
        array = np.asarray(_without_tensors(value))
    except (TypeError, ValueError, RuntimeError) as cause:
        raise WrongType(f"{label} is not an array: {cause}") from cause
    if np.ma.is_masked(value):
        raise WrongType(f"{label} has masked elements; fill them first")
    if array.dtype.kind == "u" and array.itemsize == 8:
        # As for a file: what is too large stays large, and does not turn negative.
        return np.asarray(np.minimum(array, np.uint64(np.iinfo(np.int64).max)))
    if array.dtype.kind not in "fiub":
        held = type(value).__name__ if array.ndim == 0 else f"an array of {array.dtype}"
        raise WrongType(f"{label} must be an array of real numbers, a dict or a path, not {held}")
    return array


def _without_tensors(value: Any) -> Any:
    # Whoever has a tensor has imported torch.
    torch = sys.modules.get("torch")
    if torch is None:
        return value
    if isinstance(value, torch.Tensor):
        is_in_numpy = value.dtype != torch.bfloat16
        return (value if is_in_numpy else value.float()).numpy(force=True)
    if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        return [_without_tensors(item) for item in value]
    return value
