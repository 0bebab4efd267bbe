#!/usr/bin/env python3
"""Run the ONNX conformance cases of the installed onnx package through pimc.

Each float case whose operators pimc runs on the chip is compiled with all inputs but the first
frozen as constants, executed, and compared with the case's expected outputs. The run fails on a
wrong answer, a crash, a refusal that names no node, or if under 95% of the cases compile.
"""

from __future__ import annotations

import argparse
import enum
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from cases import UNSUPPORTED_STATUS, Array, Case, Pimc, is_float
from onnx import numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
LEAST_COMPILED = 0.95
# Later onnx releases corrected these outputs, and against_runtime.py runs the corrected cases.
SUPERSEDED = {
    "resize_downsample_scales_cubic_align_corners",
    "resize_downsample_scales_linear_align_corners",
}


class Verdict(enum.Enum):
    PASSED = "passed"
    REFUSED = "refused"
    LEFT_OUT = "left out"
    FAILED = "FAILED"


def read_case(folder: Path, operators: set[str]) -> Case | None:
    """The case, if it takes a float tensor and uses only these operators."""
    model = onnx.load(folder / "model.onnx")
    ports = [*model.graph.input, *model.graph.output]
    if not all(port.type.HasField("tensor_type") for port in ports):
        return None
    if not all(node.op_type in operators and not node.domain for node in model.graph.node):
        return None

    def tensors(kind: str, count: int) -> list[Array]:
        paths = (folder / f"test_data_set_0/{kind}_{i}.pb" for i in range(count))
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    inputs = tensors("input", len(model.graph.input))
    outputs = tensors("output", len(model.graph.output))
    if not (inputs and is_float(inputs[0]) and is_float(outputs[0])):
        return None
    return Case(folder.name.removeprefix("test_"), model, inputs, outputs)


def is_left_out(case: Case) -> bool:
    """Whether the case is of a kind that pimc does not set out to compile."""
    is_empty = any(array.size == 0 for array in [case.inputs[0], *case.outputs])
    return is_empty or not all(map(is_float, case.outputs)) or "training" in case.name


def judge(case: Case, pimc: Pimc, verify: bool) -> tuple[Verdict, str]:
    if case.name in SUPERSEDED:
        return Verdict.LEFT_OUT, ""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(case.frozen(1), folder / "model.onnx")
        np.savez(
            folder / "x.npz", allow_pickle=False, **{case.model.graph.input[0].name: case.inputs[0]}
        )
        done = pimc.run(folder, "model.onnx -o bundle")
        names = [node.op_type for node in case.model.graph.node] + ["no work for the chip"]
        if done.status == UNSUPPORTED_STATUS and any(name in done.message for name in names):
            return (Verdict.LEFT_OUT if is_left_out(case) else Verdict.REFUSED), done.message
        if done.status == 0:
            done = pimc.run(folder, "run bundle --input x.npz -o y.npz")
        is_finite = all(np.isfinite(want).all() for want in case.outputs)
        if "is valid from" in done.message and not is_finite:
            return Verdict.REFUSED, done.message
        if fault := done.message if done.status else case.fault(folder / "y.npz"):
            return Verdict.FAILED, fault
        if verify and is_finite:
            done = pimc.run(folder, "verify model.onnx bundle --input x.npz")
            if done.status != 0:
                return Verdict.FAILED, f"right, but verify says: {done.message}"
    return Verdict.PASSED, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pimc", type=Path, help="the pimc binary")
    parser.add_argument("--match", default="", help="only cases with this in their name")
    parser.add_argument("--expanded", action="store_true", help="also spelled-out functions")
    parser.add_argument("--verify", action="store_true", help="also test pimc verify's reference")
    args = parser.parse_args()
    pimc = Pimc(args.pimc.resolve())
    operators = {row["operator"] for row in pimc.operators() if row["runs_on"] == "chip"}
    folders = sorted(f for f in CASES.glob("test_*") if args.match in f.name)
    folders = [f for f in folders if args.expanded or "_expanded" not in f.name]
    cases = [case for f in folders if (case := read_case(f, operators | {"Constant"}))]
    if not cases:
        sys.exit(f"no cases in {CASES}; onnx 1.22.0 is the last release that has them")

    counts: Counter[Verdict] = Counter()
    with ThreadPoolExecutor(2) as pool:
        verdicts = pool.map(lambda case: judge(case, pimc, args.verify), cases)
        for case, (verdict, message) in zip(cases, verdicts, strict=True):
            counts[verdict] += 1
            if verdict in (Verdict.REFUSED, Verdict.FAILED):
                print(f"{verdict.value} {case.name}: {message}")
    counted = len(cases) - counts[Verdict.LEFT_OUT]
    share = counts[Verdict.PASSED] / max(counted, 1)
    print(", ".join(f"{counts[v]} {v.value}" for v in Verdict) + f"; {share:.1%} of {counted}")
    return int(counts[Verdict.FAILED] > 0 or share < LEAST_COMPILED)


if __name__ == "__main__":
    sys.exit(main())
