#!/usr/bin/env python3
"""The cost of a decoder's step against the length of its cache, from verified bundles.

Flags after the folder go to pimc.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import PIMC, run, table

LENGTHS = [31, 127, 511, 1023]


@dataclass
class Subject:
    folder: Path
    flags: list[str]
    scratch: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def compile(self, name: str, new: int, past: int, *flags: str) -> dict[str, Any]:
        """Gives the report."""
        sizes = {"batch_size": 1, "sequence_length": new, "past_sequence_length": past}
        dims = [f"--dim={key}={size}" for key, size in sizes.items()]
        output: list[str | Path] = ["-o", self.scratch / name, "--json"]
        return json.loads(run([PIMC, self.model, *output, *dims, *self.flags, *flags]).output)


def cost_rows(subject: Subject) -> Iterator[list[object]]:
    for length in LENGTHS:
        report = subject.compile("decode", 1, length, "--state", "auto", "--verify")
        state, timing, totals = report["state"], report["timing"], report["totals"]
        yield [
            length,
            timing["latency_ns"] / 1e6,
            state["tokens_per_s"],
            state["token_energy_pj"] / 1e9,
            state["bytes"] / 2**20,
            totals["global_read_bytes"] + totals["global_write_bytes"],
            max(bound["latency_ns"] for bound in timing["bounds"]) / 1e6,
        ]


def costs(subject: Subject) -> None:
    header = ["Cached tokens", "ms a token", "Tokens/s", "mJ a token", "State, MiB"]
    table(subject.folder.name, [*header, "Global bytes", "Bound, ms"], cost_rows(subject))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what `optimum-cli export onnx` wrote")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        costs(Subject(args.folder, flags, Path(scratch)))


if __name__ == "__main__":
    main()
