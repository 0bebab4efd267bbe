"""Cases of ONNX Runtime's fused operators, and of narrow weight types."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from cases import Array, Case
from hard_cases import RANDOM, RUNTIME, case, floats, ints, normal
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def fused(op: str, *inputs: Array | None, **given: Any) -> Case:
    """Activations have three axes or more, and masks, ids and lengths are lists of integers."""
    whole = case(op, *inputs, domain=RUNTIME, **given)
    is_given = [x.ndim >= (1 if x.dtype in (np.int32, np.int64) else 3) for x in whole.inputs]
    return replace(whole, varying=tuple(np.flatnonzero(is_given)))


def short(values: Any) -> Array:
    return np.array(values, np.int32)


def without_outputs(whole: Case, *places: int) -> Case:
    graph = whole.model.graph
    for place in sorted(places, reverse=True):
        graph.node[0].output[place] = ""
        del graph.output[place]
    return whole


def tables(positions: int, pairs: int) -> list[Array]:
    angles = np.outer(np.arange(positions), 100.0 ** (-np.arange(pairs) / pairs))
    return [floats(np.cos(angles)), floats(np.sin(angles))]


def activations() -> Iterator[Case]:
    x, bias = normal(2, 3, 8, scale=2), normal(8)
    yield fused("QuickGelu", x)
    yield fused("QuickGelu", x, alpha=1.0)
    yield fused("BiasGelu", x, bias)
    yield fused("FastGelu", x)
    yield fused("FastGelu", x, bias)


def products() -> Iterator[Case]:
    for flags in itertools.product((0, 1), repeat=4):
        given = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags, strict=True))
        yield fused("FusedMatMul", normal(3, 3, 3, 3), normal(3, 3, 3, 3), alpha=0.5, **given)
    yield fused("FusedMatMul", normal(2, 4, 5), normal(3, 5), transB=1)
    yield fused("FusedMatMul", normal(5), normal(5, 3), transA=1)
    for kind in (0, 1):
        codes = RANDOM.integers(256, size=103, dtype=np.uint8)
        sizes: dict[str, Any] = {"K": 41, "N": 5, "block_size": 16, "quant_type": kind}
        yield fused("MatMulBnb4", normal(2, 41), codes, normal(13), **sizes)
    yield fused("TransposeMatMul", normal(5, 4), normal(5, 3), transA=1, alpha=2.0)


def normalizations() -> Iterator[Case]:
    x, gamma, beta, bias = normal(2, 3, 8), normal(8), normal(8), normal(8)
    for skip in (normal(2, 3, 8), normal(1, 3, 8), normal(3, 8)):
        yield fused("SkipLayerNormalization", x, skip, gamma)
        yield fused("SkipSimplifiedLayerNormalization", x, skip, gamma, epsilon=0.1)
    yield fused("SkipLayerNormalization", x, x**2, gamma, beta, bias, outputs=4)
    rms = fused("SkipSimplifiedLayerNormalization", x, x**2, gamma, bias, outputs=4)
    yield without_outputs(rms, 1, 2)
    yield case("SimplifiedLayerNormalization", x, gamma, opset=14, outputs=2)
    yield case("SimplifiedLayerNormalization", x, normal(3, 8), opset=14, axis=1, epsilon=0.1)


def gelu(x: Array) -> Array:
    return floats(x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2)


def for_graphics_cards() -> Iterator[Case]:
    """ONNX Runtime has no CPU kernel for these, so their outputs follow its documentation."""
    x, bias, skip, w = normal(2, 3, 8), normal(8), normal(2, 3, 8), normal(8, 8)
    yield replace(fused("BiasAdd", x, bias, skip), outputs=[x + bias + skip])
    values, gates = np.split(x + bias, 2, axis=2)
    yield replace(fused("BiasSplitGelu", x, bias), outputs=[values * gelu(gates)])
    z = x @ w + bias
    curve = floats(z * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2)
    yield replace(fused("GemmFastGelu", x, w, bias), outputs=[curve])
    image, kernel = normal(2, 3, 5, 8), normal(4, 2, 3, 8)
    windows = np.lib.stride_tricks.sliding_window_view(image, (2, 3), axis=(1, 2))
    sums = np.einsum("nhwcyx,myxc->nhwm", windows, kernel) + bias[:4]
    yield replace(fused("NhwcConv", image, kernel, bias[:4]), outputs=[sums], varying=())

    def normalised(x: Array) -> Array:
        groups = x.reshape(2, 15, 2, 4)
        unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
            groups.var((1, 3), keepdims=True) + 1e-5
        )
        return floats(unit.reshape(x.shape) * w[0] + w[1])

    plain = normalised(image)
    norm = fused("GroupNorm", image, w[0], w[1], groups=2, activation=1)
    yield replace(norm, outputs=[plain / (1 + np.exp(-plain))])
    first = image.transpose(0, 3, 1, 2).copy()
    norm = fused("GroupNorm", first, w[0], w[1], groups=2, activation=0, channels_last=0)
    yield replace(norm, outputs=[plain.transpose(0, 3, 1, 2)])
    for skip in (normal(2, 3, 5, 8), normal(2, 1, 1, 8), normal(2, 8)):
        total = image + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
        norm = fused(
            "SkipGroupNorm", image, w[0], w[1], skip, bias, groups=2, activation=0, outputs=2
        )
        yield replace(norm, outputs=[normalised(total), total])


def embeddings() -> Iterator[Case]:
    ids, segments = short(RANDOM.integers(9, size=(2, 4))), short([[0, 0, 1, 1], [0, 1, 1, 1]])
    words, places, kinds, affine = normal(9, 8), normal(6, 8), normal(2, 8), [normal(8), normal(8)]
    mask = short([[1, 1, 1, 0], [1, 1, 0, 0]])
    op = "EmbedLayerNormalization"
    for opset in (11, 17):
        yield fused(op, ids, segments, words, places, kinds, *affine, mask, outputs=3, opset=opset)
    for positions in (None, short([[2, 3, 4, 5]]), short([[0, 1, 2, 3], [5, 5, 0, 1]])):
        yield fused(op, ids, None, words, places, None, *affine, None, positions, outputs=2)


def rotations() -> Iterator[Case]:
    op, positions = "RotaryEmbedding", ints([[0, 1, 2], [7, 4, 5]])
    for x, where, interleaved in itertools.product(
        (normal(2, 3, 16), normal(2, 2, 3, 8)), (positions, ints([4])), (0, 1)
    ):
        yield fused(op, x, where, *tables(9, 4), interleaved=interleaved)
        partial = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        yield fused(op, x, where, *tables(9, 2), **partial)
    yield fused(op, normal(2, 3, 16), positions, *tables(9, 4), scale=0.5, opset=9)


def masks(queries: int, keys: int) -> list[Array | None]:
    """Every form for two samples. Some hide the first keys, so a causal row has none left."""
    padded = short([[1] * keys, [0] + [1] * (keys - 2) + [0]])
    cells = short(RANDOM.integers(2, size=(2, queries, keys)))
    cells[..., 0] = 1
    return [None, short([keys, 2]), short([keys - 1, keys, 0, 1]), padded, cells]


def projected_attention() -> Iterator[Case]:
    x, weights, bias = normal(2, 3, 6), normal(6, 24, scale=0.4), normal(24)
    given: dict[str, Any] = {"num_heads": 2, "mask_filter_value": -3.4028235e38}
    for causal, past in itertools.product((0, 1), (None, normal(2, 2, 2, 2, 4))):
        for mask in masks(3, 3 if past is None else 5):
            outputs = 1 if past is None else 2
            inputs = [x, weights, bias, mask, past]
            yield fused("Attention", *inputs, unidirectional=causal, outputs=outputs, **given)
    ends = short([3, 2])
    yield fused("Attention", x, weights, bias, ends, num_heads=2, mask_filter_value=-1.0, scale=0.3)
    yield fused("Attention", x, weights, bias, short([[1], [0]]), num_heads=2)
    yield fused("Attention", x, weights, bias, short([3, 2, 0, 3, 5, 0, 3, 5]), num_heads=2)
    yield fused("Attention", x, weights, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12], opset=11)
    yield fused("Attention", x, weights, bias, None, normal(2, 2, 2, 0, 4), num_heads=2, outputs=2)
    for mask, added in itertools.product((None, ends), (normal(1, 2, 3, 3), normal(2, 1, 3, 3))):
        yield fused("Attention", x, weights, bias, mask, None, added, num_heads=2, unidirectional=1)


def multi_head_attention() -> Iterator[Case]:
    op, q, bias = "MultiHeadAttention", normal(2, 3, 8), normal(24)
    for mask in masks(3, 5):
        if mask is not None and mask.shape == (4,):
            continue
        yield fused(op, q, normal(2, 5, 8), normal(2, 5, 12), normal(28), mask, num_heads=2)
    by_head = [normal(2, 2, 5, 4), normal(2, 2, 5, 4)]
    yield fused(op, q, *by_head, num_heads=2)
    yield fused(op, q, *by_head, floats([*normal(8), *[0] * 16]), num_heads=2, scale=0.2)
    for tokens, causal in itertools.product((1, 3), (0, 1)):
        new = [normal(2, tokens, 8) for _ in "qkv"]
        given: dict[str, Any] = {"num_heads": 2, "unidirectional": causal, "outputs": 3}
        yield fused(op, *new, **given)
        for mask in masks(tokens, 5 + tokens)[::3]:
            added = normal(1, 2, tokens, 5 + tokens)
            yield fused(op, *new, bias, mask, added, *by_head, **given)


def grouped_attention() -> Iterator[Case]:
    # The lengths of the cache, of the new tokens and of all, and each sample's count of tokens.
    runs = [
        (0, 4, 4, [4, 4]),
        (0, 4, 4, [4, 2]),
        (6, 4, 4, [3, 4]),
        (3, 1, 4, [4, 4]),
        (3, 1, 4, [4, 2]),
        (8, 1, 5, [5, 3]),
        (3, 2, 5, [5]),
        (8, 3, 7, [7]),
    ]
    for cached, tokens, total, counts in runs:
        batch = len(counts)
        new = [normal(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
        past = [normal(batch, 2, cached, 16) if cached else None for _ in "kv"]
        rest = [*past, short(counts) - 1, short(total)]
        positions = ints(RANDOM.integers(5, size=(batch, tokens)))
        variants: list[tuple[list[Array | None], dict[str, Any]]] = [
            ([], {}),
            ([], {"local_window_size": 2, "softcap": 1.5, "scale": 0.4}),
            ([], {"smooth_softmax": 1}),
            ([], {"causal": 0}),
            ([*tables(12, 8)], {"do_rotary": 1}),
            ([*tables(12, 8), positions], {"do_rotary": 1, "rotary_interleaved": 1}),
            ([None] * 3 + [normal(1, 4, tokens, total)], {"softcap": 2.0}),
            ([None] * 4 + [normal(4)], {}),
        ]
        sizes: dict[str, Any] = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
        for extra, given in variants:
            yield fused("GroupQueryAttention", *new, *rest, *extra, **given, **sizes)
        packed = [normal(batch, tokens, 32 * 8), None, None]
        past = [normal(batch, 2, cached, 32) for _ in "kv"]
        inputs = [*packed, *past, *rest[2:], *tables(12, 8)]
        whole = fused("GroupQueryAttention", *inputs, do_rotary=1, **sizes)
        # The total too.
        yield replace(whole, varying=(*whole.varying, 4))


def with_constants(whole: Case, *places: int) -> Case:
    """Inputs of types that NumPy lacks become initializers."""
    graph = whole.model.graph
    for place in sorted(places, reverse=True):
        graph.initializer.append(
            numpy_helper.from_array(whole.inputs[place], graph.input[place].name)
        )
        del graph.input[place], whole.inputs[place]
    whole.model.ir_version = 13
    return replace(whole, varying=())


def narrow(kind: int, values: Array) -> Array:
    return values.astype(helper.tensor_dtype_to_np_dtype(kind))


def packed_embeddings() -> Iterator[Case]:
    op, ids = "GatherBlockQuantized", ints([[0, 4], [-1, 2]])
    for kind, least in ((TensorProto.INT4, -8), (TensorProto.UINT4, 0)):
        table = narrow(kind, RANDOM.integers(least, least + 16, (5, 41)))
        zeros = narrow(kind, RANDOM.integers(least, least + 16, (5, 3)))
        yield with_constants(fused(op, table, ids, normal(5, 3), block_size=16), 0)
        yield with_constants(fused(op, table, ids, normal(5, 3), zeros, block_size=16), 0, 3)
        yield with_constants(
            fused(op, table, ids, normal(1, 41), gather_axis=1, quantize_axis=0), 0
        )
    for bits in (2, 4, 8):
        table = RANDOM.integers(256, size=(5, 6 * bits), dtype=np.uint8)
        zeros = RANDOM.integers(256, size=(5, -(-3 * bits // 8)), dtype=np.uint8)
        yield fused(op, table, ids, normal(5, 3), bits=bits, block_size=16)
        yield fused(op, table, ids, normal(5, 3), zeros, bits=bits, block_size=16)
    table = narrow(TensorProto.FLOAT8E4M3FN, normal(5, 32, scale=20))
    yield with_constants(fused(op, table, ids, normal(5, 2), block_size=16), 0)
    yield with_constants(fused(op, table, ids, normal(1, 1), block_size=0), 0)


def rounded(kind: str, **given: Any) -> Case:
    """A Cast to a narrow type and back, of every tie and of values past its range."""
    powers = 2.0 ** np.arange(-18, 18)
    values = np.outer(powers, 1 + np.arange(16) / 16).ravel()
    values = floats(values if kind == "FLOAT8E8M0" else [*values, 0, *-values])
    whole = case("Cast", values, to=getattr(TensorProto, kind), opset=25, **given)
    whole.model.graph.node[0].output[0] = "narrow"
    whole.model.graph.node.append(
        helper.make_node("Cast", ["narrow"], ["out0"], to=TensorProto.FLOAT)
    )
    whole.model.ir_version = 13
    # Without saturation, ONNX Runtime departs from the specification just past the largest value.
    specified = [floats(x) for x in ReferenceEvaluator(whole.model).run(None, {"in0": values})]
    return replace(whole, name=f"{whole.name} {kind}", outputs=specified)


def narrow_weights() -> Iterator[Case]:
    for kind in ("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"):
        yield rounded(kind)
        weights = narrow(getattr(TensorProto, kind), normal(6, 5, scale=2))
        scales = narrow(TensorProto.FLOAT8E8M0, 2.0 ** RANDOM.integers(-3, 3, (3, 5)))
        blocked = {"axis": 0, "block_size": 2, "output_dtype": TensorProto.FLOAT, "opset": 25}
        yield with_constants(case("DequantizeLinear", weights, normal(5), opset=25), 0)
        yield with_constants(case("DequantizeLinear", weights, scales, **blocked), 0, 1)
    yield from (rounded("FLOAT8E8M0", round_mode=mode) for mode in ("up", "down", "nearest"))
    yield from (rounded(kind, saturate=0) for kind in ("FLOAT8E4M3FN", "FLOAT8E5M2"))
    for code, least in ((TensorProto.INT2, -2), (TensorProto.UINT2, 0)):
        weights, zeros = (
            narrow(code, RANDOM.integers(least, least + 4, size)) for size in ((3, 5), 5)
        )
        yield with_constants(case("DequantizeLinear", weights, normal(5), zeros, opset=25), 0, 2)


def standard_operators() -> Iterator[Case]:
    q, k, v = normal(2, 2, 3, 4), normal(2, 2, 6, 4), normal(2, 2, 6, 4)
    for mask, causal in itertools.product((None, normal(3, 6), normal(3, 6) > -1), (0, 1)):
        lengths = case(
            "Attention", q, k, v, mask, None, None, ints([4, 3]), is_causal=causal, opset=24
        )
        yield replace(lengths, varying=tuple(range(len(lengths.inputs))))
    for axis, exclusive, reverse in itertools.product((0, 1, -1), (0, 1), (0, 1)):
        yield case("CumSum", normal(3, 7, 5), ints(axis), exclusive=exclusive, reverse=reverse)
    parameters = [normal(4), normal(4), normal(4), normal(4) ** 2]
    given: dict[str, Any] = {"epsilon": 1e-3, "momentum": 0.8}
    yield case(
        "BatchNormalization", normal(2, 4, 9), *parameters, training_mode=1, outputs=3, **given
    )


def fused_cases() -> Iterator[Case]:
    kinds = (
        activations,
        products,
        normalizations,
        for_graphics_cards,
        embeddings,
        rotations,
        projected_attention,
        multi_head_attention,
        grouped_attention,
        packed_embeddings,
        narrow_weights,
        standard_operators,
    )
    for kind in kinds:
        yield from kind()
