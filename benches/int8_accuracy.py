"""Compare pimc's int8 with ONNX Runtime's static per-channel quantization on an ImageNet model.

Both are calibrated on the same few photographs. The figure is the mean cosine similarity between
each one's logits and the float model's, on other photographs. pimc's logits come from running the
compiled bundle. The photographs are those that ship with scikit-image and scikit-learn.

Needs numpy, onnx, onnxruntime, pillow, scikit-image and scikit-learn.
Usage: python int8_accuracy.py MODEL.onnx [--pimc PATH] [--keep FOLDER] [--weight-bits 4]
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from PIL import Image

Floats = NDArray[np.float32]

CALIBRATION = ["astronaut.png", "coffee.png", "china.jpg", "camera.png"]
HELD_OUT = [
    "chelsea.png",
    "rocket.jpg",
    "flower.jpg",
    "motorcycle_left.png",
    "coins.png",
    "brick.png",
    "grass.png",
    "hubble_deep_field.jpg",
]
SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
MARGIN = 0.005


def find_photograph(name: str) -> Path:
    for package, folder in [("skimage", "data"), ("sklearn", "datasets/images")]:
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and (path := Path(spec.origin).parent / folder / name).exists():
            return path
    sys.exit(f"{name} was not found: install scikit-image and scikit-learn")


def load_photograph(name: str) -> Floats:
    """The central square, normalised as for ImageNet, as a batch of one."""
    image = Image.open(find_photograph(name)).convert("RGB")
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
    pixels = ((np.asarray(square) / 255 - MEAN) / DEVIATION).astype(np.float32)
    return pixels.transpose(2, 0, 1)[None]


def open_session(model: Path) -> ort.InferenceSession:
    # The fused 8-bit kernels saturate on some processors, which would flatter pimc.
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options)


def runtime_logits(model: Path, samples: Floats) -> Floats:
    session = open_session(model)
    name = session.get_inputs()[0].name
    return np.stack([session.run(None, {name: sample})[0].ravel() for sample in samples])


def pimc_logits(pimc: str, model: Path, flags: list[str | Path], samples: Path) -> Floats:
    """Compiles, verifies bit for bit, and runs."""
    bundle, result = samples.parent / f"{model.stem}.pimc", samples.parent / "logits.npz"
    commands: list[list[str | Path]] = [
        [model, "-o", bundle, "--verify", *flags],
        ["run", bundle, "--input", samples, "-o", result],
    ]
    for arguments in commands:
        subprocess.run([pimc, *arguments], check=True, stdout=subprocess.DEVNULL)
    with np.load(result) as outputs:
        logits: Floats = outputs[outputs.files[0]]
    return logits.reshape(len(logits), -1)


def similarity(a: Floats, b: Floats) -> float:
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return float(cosines.mean())


class Feed:
    """The calibration samples, as ONNX Runtime's quantizer reads them."""

    def __init__(self, name: str, samples: Floats) -> None:
        self.remaining = ({name: sample} for sample in samples)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.remaining, None)


def compare(model: Path, pimc: str, folder: Path, bits: int) -> bool:
    calibration = np.stack([load_photograph(name) for name in CALIBRATION])
    held_out = np.stack([load_photograph(name) for name in HELD_OUT])
    calibration_file, held_out_file = folder / "calibration.npy", folder / "held-out.npy"
    np.save(calibration_file, calibration)
    np.save(held_out_file, held_out)
    qdq = folder / f"{model.stem}-qdq.onnx"
    quantize_static(
        model,
        qdq,
        Feed(open_session(model).get_inputs()[0].name, calibration),
        quant_format=QuantFormat.QDQ,
        per_channel=True,
        activation_type=QuantType.QInt8,
        weight_type=QuantType.QInt8 if bits == 8 else QuantType.QInt4,
    )

    exact = runtime_logits(model, held_out)
    theirs = runtime_logits(qdq, held_out)
    flags: list[str | Path] = ["--calibrate", calibration_file, f"--weight-bits={bits}"]
    ours = pimc_logits(pimc, model, flags, held_out_file)
    imported = pimc_logits(pimc, qdq, [], held_out_file)
    print("| Quantized by | Run by | Cosine similarity to float | Same top class |")
    print("|---|---|---|---|")
    for quantizer, runner, logits in [
        ("ONNX Runtime", "ONNX Runtime", theirs),
        ("ONNX Runtime", "pimc", imported),
        ("pimc", "pimc", ours),
    ]:
        agreeing = f"{(logits.argmax(1) == exact.argmax(1)).sum()} of {len(exact)}"
        print(f"| {quantizer} | {runner} | {similarity(logits, exact):.4f} | {agreeing} |")
    return similarity(ours, exact) >= similarity(theirs, exact) - MARGIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a float model of one 1x3x224x224 input")
    parser.add_argument("--pimc", default="target/release/pimc")
    parser.add_argument("--keep", type=Path, help="leave the samples, models and bundles here")
    parser.add_argument("--weight-bits", type=int, choices=[4, 8], default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if not compare(arguments.model, arguments.pimc, folder, arguments.weight_bits):
            sys.exit(f"pimc is more than {MARGIN} behind ONNX Runtime")


if __name__ == "__main__":
    main()
