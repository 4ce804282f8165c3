"""A core on LiteDRAM's controller, and the chip's model, which must notice a broken rule."""

import dataclasses

import numpy as np
import pytest

import systolite
from support.configs import LARGE
from support.example import INPUT, MODEL
from systolite_hdl.board.memories.dram import litedram
from systolite_hdl.spec.drams import DRAMS
from systolite_hdl.spec.encoding import decode
from systolite_sim.rtl import dram
from systolite_sim.rtl.machine import RtlMachine
from systolite_sim.timing import estimate

SMALL = "2x2,buffer_bytes=32768,int16_activations=false,vector_lanes=0,data_movement=false"
CORES = {
    "sdram": systolite.Config.parse(f"{SMALL},dram=sdram"),
    "ddr3": dataclasses.replace(LARGE, dram="ddr3"),
}
each_dram = pytest.mark.parametrize("name", DRAMS)
TRAFFIC = """
    read_host_memory memory=4096 buffer=0 length=30 rows=60 memory_step=8200 buffer_step=32
    write_host_memory memory=4099 buffer=8192 length=21 rows=60 memory_step=16390
    halt
"""
"""Reads and writes in turn, each to another row of the same few banks."""


def run(config, listing):
    machine, code = RtlMachine(config, 1 << 20), systolite.assemble(listing, config)
    machine.write(0, code)
    machine.start(0, len(code))
    return machine.wait().cycles, estimate(list(decode(code, config)), config).cycles


@each_dram
def test_a_model_is_exact_and_its_cycles_are_foreseen(name):
    program, inputs = systolite.compile(MODEL, config=CORES[name]), np.load(INPUT)[:1]
    counted, estimated = (systolite.run(program, inputs, backend=b) for b in ("rtl", "model"))
    np.testing.assert_array_equal(counted.outputs[0], estimated.outputs[0])
    assert estimated.cycles[0] == pytest.approx(counted.cycles[0], rel=0.05)


@each_dram
def test_a_stream_has_85_percent_of_the_peak(name):
    length = 32_000
    cycles, estimated = run(
        CORES[name], f"read_host_memory memory=64 buffer=0 length={length}\nhalt"
    )
    assert 0.85 < length / cycles / DRAMS[name].peak_bytes < 1
    assert estimated == pytest.approx(cycles, rel=0.03)


@each_dram
def test_the_chips_are_as_litedram_has_them(name):
    chip = DRAMS[name]
    phy, geometry, _ = litedram().settings(chip, 75_000_000)
    assert (chip.banks, chip.row_bytes) == (1 << geometry.bankbits, 2 << geometry.colbits)
    assert chip.size == chip.banks * chip.row_bytes << geometry.rowbits
    assert chip.word_bytes == phy.dfi_databits * phy.nphases // 8


SHARED_RULES = {name: name for name in ("tRP", "tRCD", "tRAS", "tRC", "tRRD", "tWR", "tWTR")}
SHARED_RULES |= {"tRFC": "during tRFC", "tREFI": "refresh", "power_up": "CKE rose too soon"}


@each_dram
@pytest.mark.parametrize("limit", [None, *SHARED_RULES])
def test_a_stricter_data_sheet_is_found_broken(name, limit, monkeypatch):
    if limit is None:
        run(CORES[name], TRAFFIC)
        return
    stricter = {"tREFI": (0, 100), "power_up": (0, 10**7)}.get(limit, (200, 0))
    monkeypatch.setitem(dram.DATA_SHEETS[DRAMS[name].chip], limit, stricter)
    with pytest.raises(systolite.SystoliteError, match=f"data sheet: .*{SHARED_RULES[limit]}"):
        run(CORES[name], TRAFFIC)
