#!/usr/bin/env python3
"""Compare `pimc run` with ONNX Runtime on every operator, wherever pimc can place it.

Each case of the installed onnx package, of hard_cases.py and of fused_cases.py is compiled three
times: with its nodes on the chip, folded as constants, and on the host. A fused one is also
compiled with its masks, lengths and caches as inputs. Where ONNX Runtime lacks an operator or an
opset, the case's own outputs are the right ones, and where the two disagree either will do.
The run fails on a wrong answer or a crash, or if some operator was never compared in a place that
pimc offers for it.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cases import UNSUPPORTED_STATUS, Array, Case, Pimc, is_float
from fused_cases import fused_cases
from hard_cases import hard_cases
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

CHIP_INPUT = np.ones((1, 2), np.float32)
# Never on the host, since they have weights.
LAYERS = set(
    "Attention Conv ConvInteger ConvTranspose Einsum FusedConv FusedGemm Gemm GRU LSTM MatMul "
    "MatMulInteger MatMulNBits RNN FusedMatMul GemmFastGelu GroupQueryAttention MatMulBnb4 "
    "MultiHeadAttention NhwcConv TransposeMatMul".split()
)
# Their tensors on the chip are masks, quantized or looked up, which no float input is.
NO_FLOAT_INPUT = set(
    "And ConstantOfShape DequantizeLinear IsNaN Not Or Shape Size Where Xor "
    "EmbedLayerNormalization".split()
)


@dataclass
class Placed:
    model: onnx.ModelProto
    feeds: dict[str, Array]


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)


def session(model: bytes | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model, options)


def suite_cases() -> Iterator[Case]:
    """Those whose inputs and outputs are tensors of NumPy's own number types."""
    for found in collect_testcases(None):  # type: ignore[arg-type]
        if found.model and found.data_sets and not re.search("_expanded|training", found.name):
            inputs, outputs = (list(map(as_array, side)) for side in found.data_sets[0])
            if all(x.dtype.isbuiltin == 1 and x.dtype.kind in "biuf" for x in inputs + outputs):
                yield Case(found.name.removeprefix("test_"), found.model, inputs, outputs)


def as_array(value: object) -> Array:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value if isinstance(value, np.ndarray | np.generic) else None)


def by_runtime(case: Case) -> list[Array] | None:
    names = [port.name for port in case.model.graph.input]
    try:
        runtime = session(case.model.SerializeToString())
        return list(runtime.run(None, dict(zip(names, case.inputs, strict=True))))
    except Exception:  # Its error types have no base of their own.
        return None


def by_specification(case: Case) -> list[Array]:
    feeds = {port.name: x for port, x in zip(case.model.graph.input, case.inputs, strict=True)}
    return case.outputs or list(map(as_array, ReferenceEvaluator(case.model).run(None, feeds)))


def with_layer(model: onnx.ModelProto) -> Placed:
    """Gives the chip some work beside the case's own."""
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("chip.in", onnx.TensorProto.FLOAT, [1, 2]))
    graph.output.append(helper.make_tensor_value_info("chip.out", onnx.TensorProto.FLOAT, [1, 1]))
    graph.initializer.append(numpy_helper.from_array(CHIP_INPUT.T.copy(), "chip.weights"))
    graph.node.append(helper.make_node("MatMul", ["chip.in", "chip.weights"], ["chip.out"]))
    if all(entry.domain for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 17))
    return Placed(model, {"chip.in": CHIP_INPUT})


def on_chip(case: Case) -> Placed | None:
    # The chip reports a value outside a recipe's range, where a runtime gives NaN or infinity.
    is_finite = all(np.isfinite(want).all() for want in case.outputs)
    if not (case.inputs and is_float(case.inputs[0]) and case.inputs[0].size and is_finite):
        return None
    if case.needs_doubles:
        return None
    return Placed(case.frozen(1), {case.model.graph.input[0].name: case.inputs[0]})


def with_varying_inputs(case: Case) -> Placed | None:
    if len(case.varying) < 2:
        return None
    placed = with_layer(case.with_inputs(case.varying))
    placed.feeds |= {case.model.graph.input[at].name: case.inputs[at] for at in case.varying}
    return placed


def folded(case: Case) -> Placed:
    return with_layer(case.frozen(0))


def on_host(case: Case) -> Placed | None:
    """Passes each input through a Gather whose index only the host can find."""
    if not case.inputs or LAYERS & operators_of(case.model.graph):
        return None
    model = case.frozen(len(case.inputs))
    graph = model.graph
    graph.node.append(helper.make_node("ArgMax", ["chip.out"], ["chip.row"], keepdims=0))
    graph.node.append(helper.make_node("Squeeze", ["chip.row"], ["chip.index"]))
    for port, value in zip(graph.input, case.inputs, strict=True):
        # Through an Identity, since pimc takes an initializer that holds NaN to be damaged.
        graph.initializer.append(numpy_helper.from_array(value[None], f"{port.name}.stored"))
        graph.node.append(
            helper.make_node("Identity", [f"{port.name}.stored"], [f"{port.name}.stack"])
        )
        graph.node.append(
            helper.make_node("Gather", [f"{port.name}.stack", "chip.index"], [port.name])
        )
    del graph.input[:]
    return with_layer(model)


PLACES: dict[str, Callable[[Case], Placed | None]] = {
    "chip": on_chip,
    "inputs": with_varying_inputs,
    "constant": folded,
    "host": on_host,
}


def operators_of(graph: onnx.GraphProto) -> set[str]:
    inner = [operators_of(a.g) for node in graph.node for a in node.attribute if a.HasField("g")]
    return {node.op_type for node in graph.node}.union(*inner)


def judge(pimc: Pimc, case: Case) -> Findings:
    findings, outputs = Findings(), by_runtime(case)
    stored, case = case, replace(case, outputs=outputs or by_specification(case))
    for place, arrange in PLACES.items():
        if not (placed := arrange(case)):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            onnx.save(placed.model, folder / "model.onnx")
            np.savez(folder / "x.npz", allow_pickle=False, **placed.feeds)
            done = pimc.run(folder, "model.onnx -o bundle --effort low")
            if done.status == UNSUPPORTED_STATUS and not case.varying:
                continue
            if done.status == 0:
                done = pimc.run(folder, "run bundle --input x.npz -o y.npz")
            fault = done.message if done.status else case.fault(folder / "y.npz")
            if fault and not done.status and stored.outputs and not stored.fault(folder / "y.npz"):
                fault = None
            if fault := fault or (host_part_fault(folder / "bundle") if outputs else None):
                findings.faults.append(f"{case.name}, {place}: {fault}")
            findings.compared.append(place)
    return findings


def host_part_fault(bundle: Path) -> str | None:
    """Other tools run a bundle's host parts with ONNX Runtime."""
    try:
        for part in bundle.glob("host_*.onnx"):
            session(part)
    except Exception as error:
        return f"ONNX Runtime refuses a host part: {error}"
    return None


def never_compared(pimc: Pimc, compared: set[tuple[str, str]]) -> Iterator[str]:
    for row in pimc.operators():
        name = row["operator"]
        offered = {
            "chip": row["runs_on"] == "chip" and name not in NO_FLOAT_INPUT,
            "constant": True,
            "host": name not in LAYERS,
        }
        missing = [place for place in offered if offered[place] and (name, place) not in compared]
        if missing:
            yield f"{name} was never compared: {', '.join(missing)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pimc", type=Path, help="the pimc binary")
    parser.add_argument("--match", default="", help="only cases with this in their name")
    args = parser.parse_args()
    pimc = Pimc(args.pimc.resolve())
    warnings.simplefilter("ignore")
    cases = [
        case for case in [*suite_cases(), *hard_cases(), *fused_cases()] if args.match in case.name
    ]

    faults: list[str] = []
    compared: set[tuple[str, str]] = set()
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(2) as pool:
        for case, found in zip(cases, pool.map(lambda c: judge(pimc, c), cases), strict=True):
            faults += found.faults
            counts.update(found.compared)
            compared |= {(op, p) for op in operators_of(case.model.graph) for p in found.compared}
    if not args.match:
        faults += never_compared(pimc, compared)
    print(*faults, f"{len(cases)} cases, compared {dict(counts)}, {len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
