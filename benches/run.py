"""The benchmark behind docs/performance.md. Name sections, or none to run them all.

Build with `cargo build --release` first. The sections `scaling` and `integer` need numpy and onnx.
Two peers are measured beside pimc where these are set:
  PIMSIM_NN   the path of pimsim-nn's ChipTest binary
  PIMCOMP_NN  the path of the PIMCOMP-NN binary, in its build folder
The section `exported` needs EXPORTED, a folder in which `optimum-cli export onnx` has written
bert-base, smollm2 and whisper-tiny.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from compare_timing import peer_interval, run_peer
from measuring import PIMC, ROOT, compiled, fastest, figures, run, table

PEER_MODELS, ZOO = ROOT / "models/peer", ROOT / "models/zoo"
REFERENCE = ["--chip", "reference"]
# PIMCOMP's best: latency in ms, throughput pass in ms, energy in mJ, instructions in millions.
PIMCOMP = {
    "resnet18": (20.70, 13.11, 7.05, 3.39),
    "squeezenet": (11.93, 7.20, 3.20, 1.57),
    "googlenet": (20.35, 16.33, 6.88, 3.49),
    "mobilenetv2": (77.77, 38.60, 23.94, 3.68),
    "resnet50": (82.02, 35.14, 19.31, 4.01),
}
TRANSFORMERS = ("bert_mini", "convnext_tiny", "vit_tiny")
# The values in which the chip of pimsim-nn's own example differs from the reference chip.
PIMSIM_EXAMPLE = {
    "rob_size": 1,
    "xbar_latency": 30,
    "adc_latency_cycle": 10,
    "adc_count": 2,
    "vector_width": 16,
    "local_memory_config.write_latency_cycle": 1,
    "local_memory_config.read_latency_cycle": 1,
    "local_memory_config.memory_size": 1 << 20,
    "global_memory_config.data_width": 16,
    "global_memory_config.write_latency_cycle": 1,
    "global_memory_config.read_latency_cycle": 1,
    "bus_width": 8,
}
CHIPS = {
    "rob_size 1": [*REFERENCE, "--set", "rob_size=1"],
    "pimsim-nn's example": ["--cores=64", *(f"--set={k}={v}" for k, v in PIMSIM_EXAMPLE.items())],
    "256×256": [*REFERENCE, "--xbar", "256"],
}
LEVERS = [
    "timed-transfers",
    "pipelining",
    "vector-spreading",
    "core-sharing",
    "in-place-rows",
    "shifted-kernels",
    "crossbar-epilogue",
    "placement",
    "shared-constants",
    "interleaving",
    "kernel-columns",
    "idle-cores",
    "skewed-waves",
    "refinement",
]
# Chips that the model's weights nearly fill.
SMALL_CHIPS = [
    ("resnet18", "--cores 12"),
    ("resnet18", "--cores 64 --xbars-per-core 16"),
    ("resnet18", "--cores 144 --xbars-per-core 8"),
    ("resnet18", "--cores 144 --xbars-per-core 8 --objective throughput"),
    ("resnet50", "--cores 32"),
    ("vgg16", "--cores 144"),
    ("googlenet", "--cores 10"),
    ("mobilenetv2", "--cores 40 --xbars-per-core 8"),
    ("squeezenet", "--cores 16 --xbars-per-core 8"),
]
PHYSICAL = [
    ("resnet18", "--chip reram-edge"),
    ("squeezenet", "--chip reram-edge"),
    ("mobilenetv2", "--chip reram-edge"),
    ("bert_mini", "--chip reram-edge"),
    ("squeezenet", "--chip sram-edge"),
]
# Each file's chip, and the sizes that it leaves open.
EXPORTED = {
    "bert-base/model.onnx": "--cores 144 --dim batch_size=1 --dim sequence_length=128",
    "smollm2/model.onnx": (
        "--cores 160 --dim batch_size=1 --dim sequence_length=32 --dim past_sequence_length=0"
    ),
    "whisper-tiny/encoder_model.onnx": "--cores 144 --input-shape input_features=1x80x3000",
}
CORE_COUNTS = [16, 32, 64, 128, 256]
SMALLER_MODELS = ("resnet18", "squeezenet", "mobilenetv2")

Rows = Iterator[list[object]]


def peer_model(name: str) -> Path:
    return PEER_MODELS / f"{name}.onnx"


def any_model(name: str) -> Path:
    return peer_model(name) if name in PIMCOMP else ZOO / f"{name}.onnx"


def physical(bundle: Path) -> None:
    def row(name: str, chip: str) -> list[object]:
        own = compiled(any_model(name), bundle, chip.split(), None)
        steady = compiled(any_model(name), bundle, [*chip.split(), "--objective=throughput"], None)
        frugal = compiled(any_model(name), bundle, [*chip.split(), "--objective=energy"], None)
        alone = [own.latency_ms * 1e3, own.bound_ratio, own.energy_mj * 1e3]
        overlapped = [steady.interval_ms * 1e3, *steady.efficiency]
        return [name, f"`{chip.split()[1]}`", *alone, *overlapped, frugal.energy_mj * 1e3]

    steady = ["Interval, µs", "W", "TOPS/W"]
    header = ["Model", "Chip", "Latency, µs", "× bound", "Energy, µJ", *steady, "Least energy, µJ"]
    table("Integer programs on physical chips", header, (row(*case) for case in PHYSICAL))


def peer(bundle: Path) -> None:
    """Latency and interval are the larger of the strict model's and pimsim-nn's."""
    simulator = os.environ.get("PIMSIM_NN")

    def rows() -> Rows:
        for name, (latency, interval, energy, instructions) in PIMCOMP.items():
            own = compiled(peer_model(name), bundle, REFERENCE)
            # PIMCOMP's energies are pimsim-nn's, which leaves most leakage out.
            timed = run([PIMC, "time", bundle, "--model", "pimsim-nn", "--json"]).output
            own.energy_mj = json.loads(timed)["energy_pj"] / 1e9
            if simulator:
                judged = run_peer(simulator, bundle).figures
                own.latency_ms = max(own.latency_ms, judged["latency_ns"] / 1e6)
                own.energy_mj = max(own.energy_mj, judged["energy_pj"] / 1e9)
            steady = compiled(peer_model(name), bundle, [*REFERENCE, "--objective", "throughput"])
            if simulator:
                steady.interval_ms = max(steady.interval_ms, peer_interval(simulator, bundle) / 1e6)
            yield [
                name,
                f"{own.latency_ms:.3f} ({latency / own.latency_ms:.1f}×)",
                f"{steady.interval_ms:.3f} ({interval / steady.interval_ms:.1f}×)",
                f"{own.energy_mj:.2f} ({energy / own.energy_mj:.1f}×)",
                f"{own.instructions / 1e6:.2f} ({instructions * 1e6 / own.instructions:.1f}×)",
                own.bound_ratio,
            ]

    judges = "strict and pimsim-nn" if simulator else "strict only"
    header = ["Model", "Latency, ms", "Interval, ms", "Energy, mJ", "Instructions, M", "× bound"]
    table(f"Against PIMCOMP ({judges})", header, rows())


def latencies(
    bundle: Path, title: str, settings: dict[str, list[str]], models: Iterable[str] = PIMCOMP
) -> None:
    rows = (
        [label, *(compiled(peer_model(name), bundle, flags).latency_ms for name in models)]
        for label, flags in settings.items()
    )
    table(f"Latency in ms, by {title}", [title.capitalize(), *models], rows)


def effort(bundle: Path) -> None:
    def row(name: str, chip: str) -> list[object]:
        flags = ([*chip.split(), "--effort", level] for level in levels)
        runs = (compiled(any_model(name), bundle, own, None) for own in flags)
        return [name, f"`{chip.split()[1]}`", *(own.latency_ms * 1e3 for own in runs)]

    levels = ("low", "high")
    rows = (row(*case) for case in PHYSICAL)
    table("Latency in µs, by effort", ["Model", "Chip", *levels], rows)


def chips(bundle: Path) -> None:
    latencies(bundle, "chip", CHIPS, SMALLER_MODELS)


def levers(bundle: Path) -> None:
    def row(label: str, without: list[str]) -> list[object]:
        cases = (("resnet18", REFERENCE), ("squeezenet", REFERENCE), ("resnet18", ["--cores=12"]))
        runs = (compiled(peer_model(name), bundle, [*chip, *without]) for name, chip in cases)
        return [label, *(own.latency_ms for own in runs)]

    rows = [row("none", []), *(row(lever, ["--without", lever]) for lever in LEVERS)]
    header = ["Lever switched off", "resnet18", "squeezenet", "resnet18 on 12 cores"]
    table("Latency in ms, by lever", header, rows)


def small_levers(bundle: Path, chip: list[str], names: list[str]) -> None:
    """A refinement is random, and would hide a small gain, so the other levers go without it."""

    def cell(name: str, without: list[str]) -> str:
        flags = [*chip, *(f"--without={lever}" for lever in without)]
        own = compiled(any_model(name), bundle, flags, None)
        return f"{own.latency_ms * 1e3:.0f} ({own.instructions / 1e6:.3f})"

    models = ("mobilenetv2", "densenet121")
    rows = (
        [lever, *(cell(name, sorted({"refinement", lever})) for name in models)]
        for lever in ["refinement", *names]
    )
    table("Latency in µs and millions of instructions", ["Switched off", *models], rows)


def integer_levers(bundle: Path) -> None:
    small_levers(bundle, ["--chip=reram-edge"], ["narrow-sums", "direct-depthwise"])


def flow_levers(bundle: Path) -> None:
    small_levers(bundle, [*REFERENCE, "--effort=low"], ["fused-ahead", "grid-forms"])


def cores(bundle: Path) -> None:
    counts = {str(count): ["--cores", str(count)] for count in CORE_COUNTS}
    latencies(bundle, "cores", counts, SMALLER_MODELS)


def small_chips(bundle: Path) -> None:
    """The time is the larger of the strict model's and pimsim-nn's."""
    simulator = os.environ.get("PIMSIM_NN")

    def row(name: str, label: str, flags: list[str]) -> list[object]:
        own = compiled(any_model(name), bundle, flags)
        if "throughput" in flags:
            judged = peer_interval(simulator, bundle) / 1e6 if simulator else 0.0
            return [name, label, max(own.interval_ms, judged), own.instructions / 1e6, ""]
        judged = run_peer(simulator, bundle).figures["latency_ns"] / 1e6 if simulator else 0.0
        return [name, label, max(own.latency_ms, judged), own.instructions / 1e6, own.bound_ratio]

    def rows() -> Rows:
        yield from (row(name, f"`{flags}`", flags.split()) for name, flags in SMALL_CHIPS)
        if simulator:
            example = Path(simulator).parent.parent / "example/config/latency_config.json"
            yield row("resnet18", "pimsim-nn's example file", ["--chip", str(example)])

    header = ["Model", "Chip", "Time, ms", "Instructions, M", "× bound"]
    table("Nearly full chips", header, rows())


def exported(bundle: Path) -> None:
    def rows(folder: Path) -> Rows:
        for file, flags in EXPORTED.items():
            cost = run([PIMC, folder / file, "-o", bundle, "--json", *flags.split()])
            run([PIMC, "verify", folder / file, bundle, "--tolerance", "1e-3"])
            own = figures(cost.output)
            on_chip = [own.latency_ms, own.instructions / 1e6, own.bound_ratio]
            yield [Path(file).parent.name, *on_chip, cost.seconds, cost.megabytes]

    if folder := os.environ.get("EXPORTED"):
        header = ["Model", "Latency, ms", "Instructions, M", "× bound", "Compiling, s", "MB"]
        table("Exported transformers", header, rows(Path(folder)))


def zoo(bundle: Path) -> None:
    def rows() -> Rows:
        for model in sorted(ZOO.glob("*.onnx")):
            tolerance = "1e-3" if model.stem.startswith(TRANSFORMERS) else "1e-4"
            own = compiled(model, bundle, [*REFERENCE, "--effort", "low"], tolerance)
            millions = own.instructions / 1e6
            yield [model.stem, own.latency_ms, own.energy_mj, millions, own.bound_ratio]

    header = ["Model", "Latency, ms", "Energy, mJ", "Instructions, M", "× bound"]
    table("The zoo, at low effort", header, rows())


def bits(bundle: Path) -> None:
    def latency(name: str, width: str) -> float:
        flags = [*REFERENCE, "--effort", "low", "--bits", width]
        return compiled(ZOO / f"{name}.onnx", bundle, flags, "1e-3").latency_ms

    widths = ("8", "16", "32")
    rows = ([name, *(latency(name, width) for width in widths)] for name in TRANSFORMERS)
    table("Latency in ms, by --bits, at low effort", ["Model", *widths], rows)


def integer(bundle: Path) -> None:
    """The peer models' latencies are the larger of the strict model's and pimsim-nn's."""
    from samples import random_samples

    simulator, samples = os.environ.get("PIMSIM_NN"), bundle.with_name("samples.npz")

    def row(model: Path, flags: list[str], judge: str | None) -> list[object]:
        random_samples(model, samples)
        own = compiled(model, bundle, [*REFERENCE, *flags, "--calibrate", str(samples)], None)
        if judge:
            own.latency_ms = max(
                own.latency_ms, run_peer(judge, bundle).figures["latency_ns"] / 1e6
            )
        return [model.stem, own.latency_ms, own.energy_mj, own.instructions / 1e6]

    def rows() -> Rows:
        yield from (row(peer_model(name), [], simulator) for name in PIMCOMP)
        yield from (row(ZOO / f"{name}.onnx", ["--effort", "low"], None) for name in TRANSFORMERS)

    table("Under int8", ["Model", "Latency, ms", "Energy, mJ", "Instructions, M"], rows())


def filled(model: Path, bundle: Path) -> Path:
    """An ordinary file with weights, as users have."""
    path = bundle.with_name(model.name)
    run([PIMC, "fill", model, "-o", path])
    return path


def compile_cost(bundle: Path) -> None:
    def rows() -> Rows:
        resnet = peer_model("resnet18")
        for source, flags in ((resnet, ""), (resnet, "--effort low"), (ZOO / "vgg16.onnx", "")):
            model = filled(source, bundle)
            cost = fastest([PIMC, model, "-o", bundle, *REFERENCE, *flags.split()])
            label = f"pimc {model.stem} {flags}".strip()
            yield [label, model.stat().st_size / 1e6, cost.seconds, cost.megabytes]
        if binary := os.environ.get("PIMCOMP_NN"):
            command = [binary, "-m=resnet18", "-r=balance", "-p=element", "-s=YES"]
            cost = run(command, Path(binary).parent)
            yield ["PIMCOMP resnet18", "no weights", cost.seconds, cost.megabytes]

    table("Compiling", ["Compiler and model", "File, MB", "Seconds", "Peak memory, MB"], rows())


def simulating(bundle: Path) -> None:
    model = filled(peer_model("resnet18"), bundle)
    run([PIMC, model, "-o", bundle, *REFERENCE])
    commands: dict[str, list[str | Path]] = {
        "`pimc verify`, two samples": [PIMC, "verify", model, bundle],
        "`pimc time`": [PIMC, "time", bundle],
    }
    rows: list[list[object]] = [[name, fastest(line).seconds] for name, line in commands.items()]
    if simulator := os.environ.get("PIMSIM_NN"):
        rows.append(["pimsim-nn", run_peer(simulator, bundle).wall_s])
    table("Simulating resnet18", ["Command", "Seconds"], rows)


def scaling(bundle: Path) -> None:
    from chains import convolution_chain

    def seconds(layers: int, side: int) -> float:
        model = bundle.with_name("chain.onnx")
        convolution_chain(layers, side, model)
        return fastest([PIMC, model, "-o", bundle, *REFERENCE]).seconds

    base = seconds(16, 56)
    sizes = {"ten times the pixels": (16, 177), "ten times the layers": (160, 56)}
    rows = ([label, (took := seconds(*size)), took / base] for label, size in sizes.items())
    table("Scaling", ["Chain", "Seconds", "Ratio"], [["16 layers, 56×56", base, 1.0], *rows])


SECTIONS: dict[str, Callable[[Path], None]] = {
    "physical": physical,
    "peer": peer,
    "compile": compile_cost,
    "scaling": scaling,
    "simulating": simulating,
    "small-chips": small_chips,
    "exported": exported,
    "effort": effort,
    "levers": levers,
    "integer-levers": integer_levers,
    "flow-levers": flow_levers,
    "chips": chips,
    "cores": cores,
    "zoo": zoo,
    "bits": bits,
    "integer": integer,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="|".join(SECTIONS))
    sections = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(sections) - SECTIONS.keys():
        parser.error(f"no section is called {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        for section in sections:
            SECTIONS[section](Path(scratch) / "bundle")


if __name__ == "__main__":
    main()
