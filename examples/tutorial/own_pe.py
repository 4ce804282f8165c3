"""Puts an approximate multiplier in every cell, and measures what that saves and costs."""

import argparse
from pathlib import Path

import numpy as np
from amaranth import Module, Value

import systolite
from systolite.runtime.runner import Runner
from systolite_hdl.matrix.array import SystolicArray
from systolite_hdl.matrix.cells import Cell
from systolite_hdl.matrix.multiplier import LutMultiplier
from systolite_sim.rtl.machine import RtlMachine
from systolite_synth.fpga.area import synthesise

EXAMPLE = Path(__file__).parent.parent / "fashion"


class Coarse(LutMultiplier):
    """Ignores the two lowest bits of ``a``, so the logic for them falls away."""

    @staticmethod
    def terms(m: Module, a: Value, stored: Value) -> list[Value]:
        return LutMultiplier.terms(m, (a & ~3)[:8].as_signed(), stored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fpga", action="store_true", help="place and route a 4x4 array of each")
    if parser.parse_args().fpga:
        for kind in (LutMultiplier, Coarse):
            array = SystolicArray(rows=4, cols=4, cell=Cell(product_cycles=2, multiplier=kind))
            found = synthesise(array, route=True)
            print(f"{kind.__name__}: {found['luts']:,} LUTs, {found['fmax_mhz']:.0f} MHz")
        return

    inputs, labels = np.load(EXAMPLE / "input.npy"), np.load(EXAMPLE / "labels.npy")
    program = systolite.compile(EXAMPLE / "model.tflite", config="4x4")
    exact = systolite.run(program, inputs, backend="model").outputs[0]
    runner = Runner(program, RtlMachine(program.config, program.memory_bytes, multiplier=Coarse))
    coarse = np.concatenate([runner.run([sample])[0] for sample in inputs])
    for name, scores in (("Exact", exact), ("Coarse, on the RTL", coarse)):
        print(f"{name}: {np.sum(scores.argmax(axis=1) == labels)} of {len(labels)} right")
    print(f"A score moves by up to {np.abs(coarse.astype(int) - exact).max()} steps of 256.")


if __name__ == "__main__":
    main()
