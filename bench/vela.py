"""Vela's estimates for Arm's Ethos-U, on the part of a model that Systolite's core runs."""

import csv
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from ai_edge_litert.tools import flatbuffer_utils

from systolite import Config
from systolite.compiler import GRAPH_PASSES
from systolite.importers import read_model
from systolite.ir.graph import HostLayer
from systolite_hdl.emit.tools import run_tool


class Peer(NamedTuple):
    name: str
    system: str
    """Its quickest setting in Vela's own ``vela.ini``."""


U85 = Peer("Ethos-U85", "Ethos_U85_SYS_Flash_Low")
U55 = Peer("Ethos-U55", "Ethos_U55_High_End_Embedded")


class Estimate(NamedTuple):
    cycles: int
    sram_kib: float
    """What Vela gives to tensors, beside the weights."""
    left_out: int
    """Operators that it leaves to the processor, and does not count."""


def without_host_operators(data: bytes) -> bytes:
    """What a removed operator read becomes an output, and what it wrote an input."""
    graph = read_model(data, "the model")
    for rewrite in GRAPH_PASSES:
        graph = rewrite(graph, Config())
    on_host = {
        graph.sources[layer.output].key
        for layer in graph.layers
        if isinstance(layer, HostLayer) and layer.output in graph.sources
    }
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(data))
    subgraph, model.signatureDefs = model.subgraphs[0], None
    kept = [op for op in subgraph.operators if on_host.isdisjoint(op.outputs)]
    made = {int(n) for op in kept for n in op.outputs}
    read = {int(n) for op in kept for n in op.inputs}
    wanted = [n for op in subgraph.operators if op not in kept for n in op.inputs]
    subgraph.inputs = sorted(read & (on_host | set(subgraph.inputs)))
    subgraph.outputs = sorted(made & {*wanted, *subgraph.outputs})
    subgraph.operators = kept
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def estimate(data: bytes, peer: Peer, macs: int = 256) -> Estimate:
    """With everything in SRAM, of which there is as much as Vela wants."""
    command = [sys.executable, "-m", "ethosu.vela", "model.tflite", "--output-dir", "."]
    command += ["--accelerator-config", f"{peer.name.lower()}-{macs}", "--config", "Arm/vela.ini"]
    command += ["--system-config", peer.system, "--memory-mode", "Sram_Only"]
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "model.tflite").write_bytes(without_host_operators(data))
        printed = run_tool("vela", [*command, "--optimise", "Performance"], folder=Path(name))
        with next(Path(name).glob("*summary*.csv")).open(newline="") as summary:
            row = next(csv.DictReader(summary))
    [left_out] = re.findall(r"CPU operators = (\d+)", printed)
    cycles, sram_kib = round(float(row["cycles_total"])), float(row["sram_memory_used"])
    return Estimate(cycles, sram_kib, int(left_out))
