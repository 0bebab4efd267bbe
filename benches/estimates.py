"""How near `pimc.estimate` comes to a compile, and how much sooner: the tables in docs/mapping.md.

    python benches/estimates.py [errors] [ranks]

It needs the pimc package and SciPy. `ranks` compiles and verifies ResNet-18 a hundred times.
"""

import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pimc
from scipy.stats import spearmanr

MODELS = Path(__file__).resolve().parents[1] / "models"
FIGURES = ["latency_ns", "interval_ns", "energy_pj"]

ROWS: list[tuple[str, dict[str, Any]]] = [
    ("tiny", {"cores": 16}),
    ("digits", {"cores": 8}),
    ("peer/resnet18", {"cores": 12}),
    ("peer/resnet18", {"chip": "reference"}),
    ("peer/resnet18", {"chip": "reram-edge"}),
    ("peer/resnet18", {"chip": "sram-edge"}),
    ("peer/resnet50", {"cores": 32}),
    ("peer/googlenet", {"cores": 64}),
    ("peer/googlenet", {"cores": 32, "objective": "throughput"}),
    ("peer/squeezenet", {"chip": "reram-edge"}),
    ("zoo/bert_mini", {"cores": 32}),
]

# Around each preset: the values to draw from, first of flags and then of the chip's keys.
FAMILIES: dict[str, tuple[dict[str, list[Any]], dict[str, list[Any]]]] = {
    "reram-edge": (
        {
            "cores": [48, 64, 80, 96, 128, 160],
            "xbar": [128, 256, 512],
            "xbars_per_core": [32, 48, 64],
            "local_memory": ["64KiB", "128KiB", "256KiB"],
        },
        {"adc_resolution": [5, 6, 8], "vector_width": [16, 32, 64, 128], "rob_size": [2, 8, 16]},
    ),
    "reference": (
        {
            "cores": [16, 24, 36, 64, 100, 144],
            "xbar": [128, 256],
            "xbars_per_core": [64, 96],
            "local_memory": ["64KiB", "256KiB", "1MiB"],
        },
        {"vector_width": [8, 32, 128], "rob_size": [1, 4, 16]},
    ),
}


def varied_chips(preset: str, seed: int, count: int = 50) -> list[dict[str, Any]]:
    draw = random.Random(seed).choice
    flags, keys = FAMILIES[preset]
    chips: list[dict[str, Any]] = []
    while len(chips) < count:
        chip = {"chip": preset, **{flag: draw(values) for flag, values in flags.items()}}
        chip["set"] = {key: draw(values) for key, values in keys.items()}
        if chip not in chips:
            chips.append(chip)
    return chips


def timed(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*arguments, **keywords), time.perf_counter() - start


def compare(model: Path, keywords: dict[str, Any]) -> list[list[float]]:
    """The figures and the seconds of an estimate, and of a compile. Each loads the model."""
    estimate, estimating = timed(pimc.estimate, model, **keywords)
    bundle, compiling = timed(pimc.compile, model, **keywords)
    bundle.verify(tolerance=1e-3 if bundle.report["numerics"] == "ideal" else None, min_snr=-99)
    both = [(estimate, estimating), (bundle.report["timing"], compiling)]
    return [[*(costs[figure] for figure in FIGURES), seconds] for costs, seconds in both]


def errors(filled: Callable[[str], Path]) -> None:
    print("| Model | Flags | Latency | Interval | Energy | Time |")
    for name, keywords in ROWS:
        estimated, compiled = np.array(compare(filled(name), keywords))
        flags = " ".join(f"--{flag} {value}" for flag, value in keywords.items())
        ratios = " | ".join(f"{ratio:.2f}" for ratio in estimated / compiled)
        print(f"| {Path(name).name} | `{flags}` | {ratios} |", flush=True)


def ranks(filled: Callable[[str], Path]) -> None:
    print("| Around | Latency | Interval | Energy | Latency's ratio | Time |")
    for preset in FAMILIES:
        pairs = [compare(filled("peer/resnet18"), chip) for chip in varied_chips(preset, seed=1)]
        estimated, compiled = np.transpose(pairs, (1, 2, 0))
        cells = [f"{spearmanr(estimated[at], compiled[at])[0]:.3f}" for at in range(len(FIGURES))]
        least, most = np.quantile(estimated[0] / compiled[0], [0, 1])
        cells += [f"{least:.2f} to {most:.2f}", f"{estimated[-1].sum() / compiled[-1].sum():.2f}"]
        print(f"| `{preset}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    warnings.simplefilter("ignore", pimc.Notice)
    with tempfile.TemporaryDirectory() as folder:

        def filled(name: str) -> Path:
            path = Path(folder, f"{Path(name).name}.onnx")
            if not path.exists():
                pimc.fill(MODELS / f"{name}.onnx", path)
            return path

        for table in sys.argv[1:] or ["errors", "ranks"]:
            {"errors": errors, "ranks": ranks}[table](filled)


if __name__ == "__main__":
    main()
