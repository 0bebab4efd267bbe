"""Small bundles for comparing timing simulators: seeded random ones, and ones written by hand."""

from __future__ import annotations

import copy
import json
import random
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

OPCODES = (
    "nop sldi sld sadd ssub smul saddi smuli setbw mvmul vvadd vvsub vvmul vvdmul vvmax vvsll "
    "vvsra vavg vrelu vtanh vsigm vsoftmax vmv vrsu vrsl ld st lldi lmv send recv wait sync"
).split()
VECTOR = [op for op in OPCODES[OPCODES.index("vvadd") : OPCODES.index("ld")] if op != "vsoftmax"]
HEADER = struct.Struct("<4sII")
RECORD = struct.Struct("<BBBxiiii")
GLOBAL_MEMORY = -10


class Instruction(NamedTuple):
    op: str
    rd: int = 0
    rs1: int = 0
    arg: int = 0
    a: int = 0
    b: int = 0
    n: int = 0

    @staticmethod
    def parse(text: str) -> Instruction:
        """Reads a line such as `vvadd rd=1 rs1=2 arg=3 n=64`."""
        op, *fields = text.split()
        pairs = (item.split("=") for item in fields)
        return Instruction(op, **{key: int(value) for key, value in pairs})


@dataclass
class Bundle:
    chip: dict[str, Any]
    network: dict[str, Any]
    groups: list[list[int]] = field(default_factory=list)
    programs: list[list[Instruction]] = field(default_factory=list)

    @staticmethod
    def on_chip(folder: Path) -> Bundle:
        chip, network = (
            json.loads((folder / name).read_text()) for name in ("chip.json", "network.json")
        )
        return Bundle(chip, network)

    def set(self, path: str, value: Any) -> None:
        *sections, key = path.split(".")
        section = self.chip["chip_config"]
        for name in sections:
            section = section[name]
        section[key] = value

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        groups = {f"core{core}": own for core, own in enumerate(self.groups)}
        config = {"core_cnt": len(self.programs), "array_group_map": groups}
        for name, value in (("config", config), ("chip", self.chip), ("network", self.network)):
            (folder / f"{name}.json").write_text(json.dumps(value))
        for core, program in enumerate(self.programs):
            records = b"".join(RECORD.pack(OPCODES.index(op), *rest) for op, *rest in program)
            header = HEADER.pack(b"PIMB", 1, len(program))
            (folder / f"core_{core}.pim").write_bytes(header + records)


def from_case(reference: Bundle, case: dict[str, Any]) -> Bundle:
    """One entry of tests/it/timing_cases.json."""
    bundle = Bundle(copy.deepcopy(reference.chip), reference.network)
    for path, value in case.get("set", {}).items():
        bundle.set(path, value)
    bundle.programs = [[Instruction.parse(line) for line in core] for core in case["cores"]]
    bundle.groups = [case.get("groups", [])] * len(bundle.programs)
    return bundle


def random_bundle(reference: Bundle, seed: int, is_short: bool) -> Bundle:
    rng = random.Random(seed)
    cores = rng.randint(1, 9)
    bundle = Bundle(copy.deepcopy(reference.chip), random_network(rng, cores))
    bundle.set("core_cnt", cores)
    bundle.set("core_config.rob_size", (1, 4, 16)[seed % 3])
    for path, choices in chip_choices(bundle.chip["chip_config"]).items():
        if rng.random() < 0.6:
            bundle.set(path, rng.choice(choices))
    bundle.groups = [[rng.randint(1, 3) for _ in range(rng.randint(1, 6))] for _ in range(cores)]
    bundle.programs = [[Instruction("setbw", a=8, b=8)] for _ in range(cores)]
    # Every program is a projection of one order of tasks, so none can deadlock.
    tasks_of_a_core = rng.randint(1, 10) if is_short else rng.randint(60, 200)
    for _ in range(cores * tasks_of_a_core):
        add_task(rng, bundle)
    for program in bundle.programs:
        program += [Instruction("sldi", rd=1), Instruction("lldi", rd=1, a=1, n=16)]
    return bundle


def chip_choices(chip: dict[str, Any]) -> dict[str, list[Any]]:
    matrix = "core_config.matrix_config."
    choices: dict[str, list[Any]] = {
        "core_config.period": [0.5, 0.8, 1, 2],
        "core_config.vector_width": [8, 16, 64],
        "core_config.vector_latency_cycle": [1, 3, 8],
        "network_config.bus_width": [8, 16, 64],
        matrix + "xbar_size": [[64, 64], [64, 64], [256, 64], [128, 256]],
        matrix + "period": [0.78125, 1, 2],
        matrix + "pipeline_mode": [True, False],
        matrix + "cell_precision": [2, 4, 8],
        matrix + "xbar_latency": [3.5, 30, 100],
        matrix + "dac_count": [32, 48, 64],
        matrix + "dac_resolution": [1, 2, 3],
        matrix + "adc_count": [4, 12, 32],
        matrix + "adc_latency_cycle": [1, 5, 10],
    }
    for stage in ("dac", "sample_hold", "shift_adder", "input_buffer", "output_buffer"):
        choices[f"{matrix}{stage}_latency_cycle"] = [1, 2, 4]
    for memory in ("core_config.local_memory_config.", "global_memory_config."):
        choices[memory + "data_width"] = [16, 32, 128]
        choices[memory + "period"] = [0.5, 1, 1.5]
        choices[memory + "read_latency_cycle"] = [1, 4, 25]
        choices[memory + "write_latency_cycle"] = [1, 6, 35]

    def add_powers(prefix: str, section: dict[str, Any]) -> None:
        for key, value in section.items():
            if isinstance(value, dict):
                add_powers(f"{prefix}{key}.", value)
            elif key.endswith(("_power", "_energy")):
                choices[prefix + key] = [0.05, 0.7, 3, 20]

    add_powers("", chip)
    return choices


def random_network(rng: random.Random, cores: int) -> dict[str, Any]:
    nodes = [GLOBAL_MEMORY, *range(cores)]

    def table(values: list[float]) -> dict[int, dict[int, float]]:
        return {a: {b: rng.choice(values) for b in nodes if b != a} for a in nodes}

    return {"latency": table([2, 4, 6.5, 15, 20]), "energy": table([5, 20.5, 46])}


def add_task(rng: random.Random, bundle: Bundle) -> None:
    core = rng.randrange(len(bundle.programs))
    others = [other for other in range(len(bundle.programs)) if other != core]
    program = bundle.programs[core]
    size = rng.choice([1, 16, 64, 100, 128, 256, 512])
    select, offset = rng.choice([(0, 0), (0, 0), (rng.randrange(8), rng.choice([4, 6, 64, 513]))])

    def address(own: list[Instruction], register: int) -> int:
        """Few buffers, some of them touching, so that hazards are common."""
        own.append(Instruction("sldi", rd=register, arg=512 * rng.randrange(24)))
        return register

    kinds = {"mvmul": 6, "vector": 6, "lmv": 2, "lldi": 1, "ld": 1, "st": 1, "setbw": 0.3}
    kinds |= {"send": 2, "sync": 0.5} if others else {}
    [kind] = rng.choices(list(kinds), list(kinds.values()))
    if kind == "setbw":
        program.append(Instruction(kind, a=rng.choice([4, 8, 16, 32]), b=rng.choice([8, 16, 32])))
    elif kind == "mvmul":
        group = rng.randrange(len(bundle.groups[core]))
        program.append(Instruction(kind, address(program, 1), address(program, 2), 8, 0, group))
    elif kind == "vector":
        op, rd, rs1 = rng.choice(VECTOR), address(program, 1), address(program, 2)
        if op in ("vmv", "vavg"):
            program.append(Instruction("sldi", rd=3, arg=rng.choice([0, 1, 2, 16])))
        else:
            address(program, 3)
        program.append(Instruction(op, rd, rs1, 3, select, offset, size))
    elif kind in ("lmv", "lldi"):
        rd, rs1 = address(program, 1), address(program, 2) if kind == "lmv" else 0
        program.append(Instruction(kind, rd, rs1, 0, select if rs1 else 1, offset, size))
    elif kind in ("ld", "st"):
        program += [Instruction("sldi", rd=4), Instruction("sldi", rd=5, arg=rng.randrange(4096))]
        rd, rs1 = (address(program, 1), 4) if kind == "ld" else (4, address(program, 1))
        program.append(Instruction(kind, rd, rs1, 0, select, offset, size))
    elif kind == "send":
        peer = rng.choice(others)
        program.append(Instruction(kind, address(program, 1), 1, peer, 3, offset, size))
        theirs = bundle.programs[peer]
        theirs.append(Instruction("recv", address(theirs, 1), 0, core, 1, offset, size))
    else:
        senders = rng.sample(others, min(len(others), rng.randint(1, 2)))
        event = rng.randrange(32)
        for sender in senders:
            bundle.programs[sender].append(Instruction("sync", arg=core, a=event))
        program.append(Instruction("wait", a=event, b=len(senders)))
