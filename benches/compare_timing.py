"""Compare `pimc time --model pimsim-nn` with pimsim-nn itself, whose binary PIMSIM_NN names."""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from small_bundles import HEADER, Bundle, from_case, random_bundle

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests/it/timing_cases.json"


@dataclass
class Run:
    figures: dict[str, float]
    wall_s: float
    cpu_s: float


def timed(*command: str | Path) -> tuple[str, float, float]:
    def cpu() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    wall_before, cpu_before = time.perf_counter(), cpu()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed: {done.stderr}")
    return done.stdout, time.perf_counter() - wall_before, cpu() - cpu_before


def run_pimc(pimc: Path, bundle: Path) -> Run:
    text, wall, cpu = timed(pimc, "time", bundle, "--model", "pimsim-nn", "--json")
    return Run(json.loads(text), wall, cpu)


def run_peer(peer: str, bundle: Path) -> Run:
    text, wall, cpu = timed(peer, bundle, bundle / "chip.json")

    def figure(label: str) -> float:
        found = re.search(rf"- {label}: +(\S+)", text)
        if not found:
            sys.exit(f"pimsim-nn gave no {label} for {bundle}; is sim_mode 1 in its chip.json?")
        return float(found[1])

    figures = {"latency_ns": figure("latency") * 1e6, "energy_pj": figure("average energy")}
    return Run(figures, wall, cpu)


def peer_interval(peer: str, bundle: Path) -> float:
    """Half the difference between the latencies of the programs repeated four times and twice."""
    latencies = []
    for rounds in (2, 4):
        with tempfile.TemporaryDirectory() as scratch:
            for name in ("config.json", "chip.json", "network.json"):
                shutil.copy(bundle / name, scratch)
            for path in bundle.glob("core_*.pim"):
                code = path.read_bytes()
                magic, version, count = HEADER.unpack_from(code)
                header = HEADER.pack(magic, version, count * rounds)
                Path(scratch, path.name).write_bytes(header + code[HEADER.size :] * rounds)
            latencies.append(run_peer(peer, Path(scratch)).figures["latency_ns"])
    return (latencies[1] - latencies[0]) / 2


def record_cases(peer: str, reference: Bundle, scratch: Path) -> None:
    cases = json.loads(CASES.read_text())
    for index, case in enumerate(cases):
        folder = scratch / f"case{index}"
        from_case(reference, case).write(folder)
        figures = run_peer(peer, folder).figures | {"interval_ns": peer_interval(peer, folder)}
        case["pimsim_nn"] = {key: round(value, 3) for key, value in figures.items()}
    CASES.write_text(json.dumps(cases, indent=1) + "\n")


def compare(args: argparse.Namespace, peer: str, bundles: Iterator[tuple[Path, float]]) -> bool:
    keys = ["latency_ns", "energy_pj"] + ["interval_ns"] * args.interval
    columns = "".join(f"{key:>16}{'off':>9}" for key in keys)
    print(f"{'bundle':<24}{columns}{'pimsim-nn s':>13}{'pimc s':>9}{'wall':>8}{'cpu':>8}")
    worst, failures, total = dict.fromkeys(keys, 0.0), 0, 0
    for bundle, tolerance in bundles:
        ours, theirs = run_pimc(args.pimc, bundle), run_peer(peer, bundle)
        if args.interval:
            theirs.figures["interval_ns"] = peer_interval(peer, bundle)
        wanted = theirs.figures
        errors = {key: (ours.figures[key] - wanted[key]) / (wanted[key] or 1) for key in keys}
        worst = {key: max(worst[key], abs(errors[key])) for key in keys}
        agrees = all(abs(error) <= tolerance for error in errors.values())
        failures, total = failures + (not agrees), total + 1
        print(
            f"{bundle.name:<24}",
            *(f"{wanted[key]:>16.1f}{errors[key]:>+9.3%}" for key in keys),
            f"{theirs.wall_s:>13.2f}{ours.wall_s:>9.3f}",
            f"{theirs.wall_s / ours.wall_s:>7.0f}x{theirs.cpu_s / max(ours.cpu_s, 1e-3):>7.0f}x",
            "" if agrees else f"  past {tolerance:.0%}",
            sep="",
            flush=True,
        )
    summary = ", ".join(f"{key} {error:.3%}" for key, error in worst.items())
    print(f"{total - failures} of {total} agree; largest differences: {summary}")
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", type=Path, help="folders that must agree within 1%%")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="N more, within 2%%")
    parser.add_argument("--short", action="store_true", help="of up to 10 tasks for each core")
    parser.add_argument("--seed", type=int, default=0, help="of the first random bundle")
    parser.add_argument("--interval", action="store_true", help="compare intervals too (7x slower)")
    parser.add_argument("--record", action="store_true", help=f"renew the figures in {CASES.name}")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the random bundles here")
    parser.add_argument("--pimc", type=Path, default=ROOT / "target/release/pimc")
    args = parser.parse_args()
    peer = os.environ.get("PIMSIM_NN")
    if not peer:
        parser.error("set PIMSIM_NN to the path of pimsim-nn's ChipTest binary")
    if not (args.bundles or args.random or args.record):
        parser.error("give bundle folders, --random N or --record")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        timed(args.pimc, "chips", "reference", "-o", scratch)
        reference = Bundle.on_chip(scratch)
        if args.record:
            record_cases(peer, reference, scratch)
            return 0

        def bundles() -> Iterator[tuple[Path, float]]:
            yield from ((bundle, 0.01) for bundle in args.bundles)
            for seed in range(args.seed, args.seed + args.random):
                folder = (args.keep or scratch) / f"random{seed}"
                random_bundle(reference, seed, args.short).write(folder)
                yield folder, 0.02

        return 0 if compare(args, peer, bundles()) else 1


if __name__ == "__main__":
    sys.exit(main())
