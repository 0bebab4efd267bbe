#!/usr/bin/env python3
"""Perplexity of a language model that Optimum has exported, in floats and in integers.

The rows are the float model and its 4-bit form in ONNX Runtime, and pimc's verified bundles with
8-bit and 4-bit weights. Further flags go to pimc. Needs numpy, onnxruntime and transformers.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from decoding import Subject
from generation import Array, whole_sequence
from measuring import PIMC, run, table
from transformers import AutoTokenizer

PREDICTED = 2048
# The tokens of a window, which are those of the cache and the step's own.
WINDOW = 256
ROWS = ["float", "ort4", "pimc8", "pimc4"]


def in_onnx_runtime(model: Path, tokens: Array) -> float:
    """With the windows of `pimc run --metric perplexity`, each in one run."""
    session = onnxruntime.InferenceSession(model)
    caches = [port for port in session.get_inputs() if port.name.startswith("past")]
    empty = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), "f4") for port in caches}
    surprise = 0.0
    for start in range(0, len(tokens) - 1, WINDOW):
        window = tokens[start : start + WINDOW + 1]
        outputs: Any = session.run(["logits"], whole_sequence(list(window[:-1])) | empty)
        scores = outputs[0][0].astype(float)
        scores -= scores.max(axis=1, keepdims=True)
        own = scores[np.arange(len(scores)), window[1:]]
        surprise += (np.log(np.exp(scores).sum(axis=1)) - own).sum()
    return float(np.exp(surprise / (len(tokens) - 1)))


def quantized_by_onnx_runtime(subject: Subject) -> Path:
    """With the quantizer's defaults: blocks of 128 weights, each with a scale and a zero point."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(subject.model))
    quantizer.process()
    path = subject.scratch / "4-bit.onnx"
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)
    return path


def in_pimc(subject: Subject, calibration: Path, tokens: Array, bits: int) -> float:
    flags = ["--state", "auto", "--calibrate", str(calibration), "--weight-bits", str(bits)]
    subject.compile("decode", 1, WINDOW - 1, *flags, "--verify", "--min-snr", "0")
    ids = subject.scratch / "tokens.npy"
    np.save(ids, tokens)
    scoring = ["--metric", "perplexity", "--exact", "--json"]
    printed = run([PIMC, "run", subject.scratch / "decode", "--input", ids, *scoring]).output
    return float(json.loads(printed)["value"])


def measure(row: str, subject: Subject, calibration: Path, tokens: Array) -> float:
    if row == "float":
        return in_onnx_runtime(subject.model, tokens)
    if row == "ort4":
        return in_onnx_runtime(quantized_by_onnx_runtime(subject), tokens)
    return in_pimc(subject, calibration, tokens, int(row.removeprefix("pimc")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("calibration", type=Path, help="a .txt file")
    parser.add_argument("test", type=Path, help="another")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    args, flags = parser.parse_known_args()
    tokenizer = AutoTokenizer.from_pretrained(args.folder)
    tokens = np.array(tokenizer.encode(args.test.read_text())[: PREDICTED + 1])
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(args.folder, flags, Path(scratch))
        rows = (
            [row, f"{measure(row, subject, args.calibration, tokens):.2f}"] for row in args.rows
        )
        table(f"{len(tokens) - 1:,} tokens", ["Model", "Perplexity"], rows)


if __name__ == "__main__":
    main()
