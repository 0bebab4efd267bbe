"""One model with inputs and right outputs, and running it through pimc."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

UNSUPPORTED_STATUS = 4
# Of an output's largest magnitude. A float16 result was rounded at every step.
TOLERANCES = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-4}

Array = np.ndarray[Any, Any]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Array]
    outputs: list[Array]
    # Whether it would be wrong in `float`, in which the chip computes.
    needs_doubles: bool = False
    # The places of the inputs that a real model gives as it runs.
    varying: tuple[int, ...] = ()

    def frozen(self, free: int) -> onnx.ModelProto:
        """The model, with all inputs but the first `free` as constants."""
        return self.with_inputs(range(free))

    def with_inputs(self, places: Container[int]) -> onnx.ModelProto:
        """The model, with its other inputs as constants."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.input[:]
        for place, port in enumerate(self.model.graph.input):
            if place in places:
                model.graph.input.append(port)
            else:
                model.graph.initializer.append(
                    numpy_helper.from_array(self.inputs[place], port.name)
                )
        return model

    def fault(self, results: Path) -> str | None:
        """How the arrays of an .npz file differ from the right outputs."""
        with np.load(results) as arrays:
            for port, want in zip(self.model.graph.output, self.outputs, strict=True):
                if fault := difference(arrays[port.name], want):
                    return f"{port.name}: {fault}"
        return None


@dataclass
class Exit:
    status: int
    message: str


@dataclass
class Pimc:
    binary: Path

    def run(self, folder: Path, line: str) -> Exit:
        done = subprocess.run(
            [self.binary, *line.split()], cwd=folder, capture_output=True, text=True, check=False
        )
        silent = f"status {done.returncode}" if done.returncode else ""
        return Exit(done.returncode, " ".join(done.stderr.split()) or silent)

    def operators(self) -> list[dict[str, Any]]:
        return list(json.loads(subprocess.check_output([self.binary, "ops", "--json"])))


def is_float(array: Array) -> bool:
    return array.dtype.name in TOLERANCES


def difference(got: Array, want: Array) -> str | None:
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    if not is_float(want):
        return None if np.array_equal(got, want) else f"{got.ravel()[:8]}, not {want.ravel()[:8]}"
    # The suite's own tolerance, which some cases need since they state few digits.
    if np.allclose(got, want, rtol=1e-3, atol=1e-7, equal_nan=True):
        return None
    tolerance, want = TOLERANCES[want.dtype.name], want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0.0)
    if np.allclose(got, want, rtol=0, atol=tolerance * largest, equal_nan=True):
        return None
    return f"off by {np.nanmax(np.abs(got - want), initial=0.0):.3g}, of {largest:.3g}"
