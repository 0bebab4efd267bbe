"""Cases that ONNX's own suite lacks: extreme values, ties, old opsets and other domains."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from cases import Array, Case
from onnx import helper

RUNTIME, ML = "com.microsoft", "ai.onnx.ml"
RANDOM = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1.0) -> Array:
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def floats(values: Any) -> Array:
    return np.array(values, np.float32)


def ints(values: Any) -> Array:
    return np.array(values, np.int64)


def case(op: str, *inputs: Array | None, opset: int = 21, outputs: int = 1, **given: Any) -> Case:
    """One node, whose right outputs are for a runtime to give."""
    names = ["" if value is None else f"in{place}" for place, value in enumerate(inputs)]
    values = [value for value in inputs if value is not None]
    node = helper.make_node(op, names, [f"out{place}" for place in range(outputs)], **given)
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(filter(None, names), values, strict=True)
    ]
    results = [onnx.ValueInfoProto(name=name) for name in node.output]
    imports = [helper.make_opsetid(domain, 1) for domain in {node.domain} - {""}]
    model = helper.make_model(
        helper.make_graph([node], op, ports, results),
        opset_imports=[helper.make_opsetid("", opset), *imports],
        ir_version=10,
    )
    return Case(f"hard {op} {[x.shape for x in values]} {given}", model, values, [])


def extremes() -> Iterator[Case]:
    wide = floats([[-300, -90, -20, -1, -1e-4, 0, 1e-4, 1, 20, 90, 150, 300]])
    for op in "Softplus Mish Elu Selu Celu Softsign Sigmoid Softmax LogSoftmax".split():
        yield case(op, wide)
    yield case("ReduceLogSumExp", wide, ints([1]))
    yield case("Sigmoid", normal(4, 8) - 14)
    for magnitude in (1e-30, 1e-15, 1e-3, 1e20, 1e30):
        positive = (np.abs(normal(4, 8)) + 0.1) * np.float32(magnitude)
        yield from (case(op, positive) for op in ("Log", "Sqrt", "Reciprocal"))
        yield case("Pow", positive, floats(0.37))
    for exponent in (1 / 3, 2.2, 0, 23, -0.75):
        yield case("Pow", floats([0.0 if exponent >= 0 else 3, 0.2, 1, 1.7]), floats(exponent))
    yield case("Pow", normal(3, 4), floats([-3, 0, 2, 19]))
    yield case("LayerNormalization", normal(4, 16, scale=1e12), normal(16))
    yield case("LpNormalization", floats([[0, 0, 0], [1, -2, 3]]), p=1)
    infinite = floats([-np.inf, -1, 0, 1e-44, 1, np.inf])
    for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        yield case(op, infinite, infinite[:, None])
    doubles = case("Add", np.array([1e16, 1 + 1e-12]), np.array([-1e16 + 2, -1]))
    yield replace(doubles, needs_doubles=True)
    yield case("Cast", wide, to=onnx.TensorProto.DOUBLE)
    yield case("CastLike", wide, np.zeros(1))
    yield case("Not", wide > 0)
    yield case("Range", ints(5), ints(-4), ints(-2))
    yield case("Expm1", normal(8, scale=1e-6), opset=29)


def resizes() -> Iterator[Case]:
    mappings = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    for mapping, rounding in itertools.product(mappings, roundings):
        given: dict[str, Any] = {
            "coordinate_transformation_mode": mapping,
            "nearest_mode": rounding,
        }
        for old, new in (([20, 14], [6, 4]), ([6, 100], [21, 30]), ([28, 9], [24, 5])):
            yield case("Resize", normal(1, 1, *old), None, None, ints([1, 1, *new]), **given)
    for mapping, mode, scale in itertools.product(mappings, ("linear", "cubic"), (0.5, 1.5)):
        given = {"coordinate_transformation_mode": mapping, "mode": mode}
        yield case("Resize", normal(1, 2, 7, 9), None, floats([1, 1, scale, scale]), **given)
    for mode in ("nearest", "linear"):
        yield case("Upsample", normal(1, 2, 3, 4), floats([1, 1, 2, 1.5]), opset=9, mode=mode)
        yield case("Resize", normal(1, 2, 7, 4), floats([1, 1, 0.6, 2.5]), opset=10, mode=mode)


def windows() -> Iterator[Case]:
    volume = normal(2, 4, 5, 4, 6)
    given: dict[str, Any] = {"strides": [2, 1, 2], "pads": [1, 0, 1, 1, 1, 0]}
    for op, weights in (("Conv", normal(6, 2, 3, 2, 3)), ("ConvTranspose", normal(4, 3, 3, 2, 3))):
        yield case(op, volume, weights, normal(6), group=2, dilations=[2, 1, 1], **given)
    yield case("MaxPool", volume, kernel_shape=[3, 2, 2], ceil_mode=1, **given)
    yield case("AveragePool", volume, kernel_shape=[3, 2, 2], count_include_pad=1, **given)
    image = normal(1, 4, 6, 6)
    yield case("ConvTranspose", image, normal(4, 2, 4, 4), strides=[2, 2], output_shape=[12, 11])
    yield case("GlobalLpPool", image, p=3)
    statistics = [normal(4, 6, 6), normal(4, 6, 6), normal(4, 6, 6), normal(4, 6, 6) ** 2 + 1]
    yield case("BatchNormalization", image, *statistics, opset=7, spatial=0)
    yield case("Pad", image, ints([0, 0, 2, 1, 0, 0, 1, 3]), mode="wrap")


def products_and_indices() -> Iterator[Case]:
    sizes = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 6, "u": 1}
    for equation in ("bhik,bhjk->bhij", "i,j->ji", "bij,jk,kh->hb", "iij,ju->iu", "bik,j->k"):
        terms = equation.split("->")[0].split(",")
        operands = [normal(*(sizes[label] for label in term)) for term in terms]
        yield case("Einsum", *operands, equation=equation)
    yield case("GatherND", normal(2, 3, 4), ints([[0, -1], [-2, 1]]))
    yield case("ScatterND", normal(2, 3, 4), ints([[0, -1], [-1, 1]]), normal(2, 4))
    yield case("TopK", normal(2, 9), opset=9, k=3, outputs=2)
    yield from (case("Trilu", normal(2, 3, 4), ints(-1), upper=side) for side in (0, 1))
    yield case("Mean", normal(9, 12), normal(2, 9, 12))


def recurrent_layers() -> Iterator[Case]:
    x, lengths = normal(5, 2, 3), np.array([5, 2], np.int32)
    curves = {
        "RNN": {"activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.3]},
        "GRU": {"activations": ["Sigmoid", "Softsign", "Sigmoid", "Tanh"]},
        "LSTM": {
            "activations": ["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "ScaledTanh", "Tanh"],
            "activation_alpha": [0.25, 1.5],
            "activation_beta": [0.5, 0.7],
        },
    }
    variants = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        weights = [normal(2, 4 * gates, 3), normal(2, 4 * gates, 4), normal(2, 8 * gates)]
        states = [normal(2, 2, 4), normal(2, 2, 4), normal(2, 12)][: 3 if op == "LSTM" else 1]
        extras: list[Any] = [{}, {"clip": 0.8}, curves[op], variants[op]]
        for extra in extras:
            given = {"direction": "bidirectional", "hidden_size": 4, **extra}
            yield case(op, x, *weights, lengths, *states, outputs=2 + (op == "LSTM"), **given)


def packed_products() -> Iterator[Case]:
    def packed(*shape: int) -> Array:
        return RANDOM.integers(256, size=shape, dtype=np.uint8)

    for bits in (2, 4, 8):
        given: dict[str, Any] = {"K": 40, "N": 5, "bits": bits, "block_size": 16, "domain": RUNTIME}
        inputs = [normal(2, 40), packed(5, 3, 2 * bits), normal(5, 3)]
        yield case("MatMulNBits", *inputs, **given)
        yield case("MatMulNBits", *inputs, packed(5, -(-3 * bits // 8)), None, normal(5), **given)


def other_domains() -> Iterator[Case]:
    conv = [normal(1, 3, 5, 5), normal(4, 3, 3, 3), normal(4)]
    yield case("FusedConv", *conv, normal(1, 4, 3, 3), activation="Relu", domain=RUNTIME)
    for name, values in (("Clip", [0.0, 2.0]), ("HardSigmoid", [0.1, 0.4]), ("LeakyRelu", [0.3])):
        yield case("FusedConv", *conv, activation=name, activation_params=values, domain=RUNTIME)
    gemm = [normal(2, 5), normal(5, 4), normal(4)]
    yield case("FusedGemm", *gemm, activation="LeakyRelu", activation_alpha=0.2, domain=RUNTIME)
    yield case("FusedGemm", *gemm, activation="Tanh", domain=RUNTIME)
    yield from packed_products()
    rows = normal(2, 3)
    yield case("Gelu", rows, domain=RUNTIME)
    yield case("Scaler", rows, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0], domain=ML)
    yield from (case("Normalizer", rows, norm=norm, domain=ML) for norm in ("MAX", "L1", "L2"))


SEQUENCES = """
<ir_version: 10, opset_import: ["": 18]>
sequences (float[3, 4] x, int64 turns) => (float[N, 4] y, int64 length) {
  zero = Constant<value = int64 {0}>()
  go = Constant<value = bool {1}>()
  rows = SplitToSequence<keepdims = 0>(x)
  none = SequenceEmpty()
  sums = Loop(turns, go, none) <body = turn (int64 i, bool on, seq(float[4]) all)
      => (bool still, seq(float[4]) more) {
    still = Identity(on)
    row = SequenceAt(rows, i)
    sum = Add(row, row)
    more = SequenceInsert(all, sum, zero)
  }>
  fewer = SequenceErase(sums)
  y = ConcatFromSequence<axis = 0, new_axis = 1>(fewer)
  pair = SequenceConstruct(x, x)
  length = SequenceLength(pair)
}
"""


def hard_cases() -> Iterator[Case]:
    for kind in (extremes, resizes, windows, products_and_indices, recurrent_layers, other_domains):
        yield from kind()
    yield Case("hard sequences", onnx.parser.parse_model(SEQUENCES), [normal(3, 4), ints(3)], [])
