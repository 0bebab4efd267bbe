#!/usr/bin/env python3
"""Hold pimc's operator table to the schemas of the installed onnx package.

Each row must list exactly the attributes that its operator has had since opset 7, and accept each
with its schema's type. The newest opset must be one that pimc knows.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from cases import Pimc
from onnx import defs, helper

OLDEST_OPSET = 7
# ONNX has no schemas for this domain.
RUNTIME = "com.microsoft"
# Nor for this operator, which ONNX Runtime has put in the standard domain.
ADOPTED = "SimplifiedLayerNormalization"
SAMPLES = {int(helper.make_attribute("", x).type): x for x in (1.0, 1, "text", [1.0], [1])}


def versions_by_operator() -> dict[tuple[str, str], list[defs.OpSchema]]:
    versions = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        key = (schema.domain, schema.name)
        if not schema.domain and schema.since_version <= OLDEST_OPSET:
            versions[key] = [schema]
        else:
            versions[key].append(schema)
    return versions


def complaint(pimc: Pimc, node: onnx.NodeProto) -> str:
    """What pimc says of a model of this one node, in the newest opset."""
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy"]
    graph = helper.make_graph([node], "node", ports[:1], ports[1:])
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(helper.make_model(graph), Path(scratch) / "model.onnx")
        return pimc.run(Path(scratch), "model.onnx --effort low").message


def faults(pimc: Pimc) -> Iterator[str]:
    if message := complaint(pimc, helper.make_node("Relu", ["x"], ["y"])):
        yield f"opset {defs.onnx_opset_version()}: {message}"
    versions = versions_by_operator()
    for row in pimc.operators():
        if row["domain"] == RUNTIME or row["operator"] == ADOPTED:
            continue
        name, schemas = row["operator"], versions[row["domain"], row["operator"]]
        attributes: list[Any] = [a for schema in schemas for a in schema.attributes.values()]
        defined = {attribute.name: int(attribute.type) for attribute in attributes}
        if not schemas or set(defined) != set(row["attributes"]):
            yield f"{name} lists {row['attributes']}, and ONNX has {sorted(defined)}"
        node = helper.make_node(name, ["x"], ["y"], domain=row["domain"])
        typed = [(key, SAMPLES[kind]) for key, kind in defined.items() if kind in SAMPLES]
        node.attribute.extend(helper.make_attribute(key, value) for key, value in typed)
        if typed and "its attribute" in (message := complaint(pimc, node)):
            yield message


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pimc", type=Path, help="the pimc binary")
    found = list(faults(Pimc(parser.parse_args().pimc.resolve())))
    print(*found, f"{len(found)} differences from onnx {onnx.__version__}", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
