"""What a call from Python takes, over the same command: the table in docs/performance.md.

    python benches/python_calls.py

It needs the pimc package, and the binary that PIMC names. The two take turns, and each gets its
best time. Calls are given arrays where the commands read files.
"""

import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pimc
from measuring import PIMC, ROOT


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(name: str, model: Path, chip: dict[str, Any], samples: Any, turns: int) -> None:
    np.save("x.npy", samples)
    flags = [word for flag, value in chip.items() for word in (f"--{flag}", str(value))]
    bundle = pimc.compile(model, output="kept", **chip)
    of_sweep = {**chip, "xbars_per_core": [64, 96]}
    jobs: dict[str, tuple[list[Any], Callable[[], Any]]] = {
        "compile": ([model, *flags, "-o", "b"], lambda: pimc.compile(model, output="b", **chip)),
        "estimate": (["estimate", model, *flags], lambda: pimc.estimate(model, **chip)),
        "verify": (["verify", model, "kept"], bundle.verify),
        "run": (["run", "kept", "--input", "x.npy"], lambda: bundle.run(samples)),
        "time": (["time", "kept"], bundle.time),
        "sweep": (
            ["sweep", model, *flags, "--xbars-per-core", "64,96"],
            lambda: pimc.sweep(model, **of_sweep),
        ),
    }
    cells = []
    for words, call in jobs.values():

        def command(words: list[Any] = words) -> None:
            subprocess.run([PIMC, *words], check=True, capture_output=True)

        times = [(seconds(command), seconds(call)) for _ in range(turns)]
        of_command, of_call = np.min(times, axis=0)
        cells.append(f"{of_call / of_command:.2f} of {of_command:.3g} s")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    warnings.simplefilter("ignore", pimc.Notice)
    models = ROOT / "models"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Model | compile | estimate | verify | run | time | sweep |")
        edge = {"chip": "reram-edge", "cores": 16, "calibrate": models / "digits-calibration.npy"}
        images = np.load(models / "digits-images.npy")
        compare("digits", models / "digits.onnx", edge, images, turns=15)
        pimc.fill(models / "peer/resnet50.onnx", "resnet50.onnx")
        images = np.random.default_rng(0).normal(size=(2, 3, 224, 224)).astype(np.float32)
        compare("resnet50", Path("resnet50.onnx"), {"chip": "reference"}, images, turns=5)


if __name__ == "__main__":
    main()
