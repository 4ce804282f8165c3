"""Standard cells, on Debian's OSU library and OpenSTA."""

import gzip
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import systolite
from support.example import ROOT
from support.networks import Network
from support.shared import shared
from support.tools import needs, needs_asic_tools, yosys
from systolite.reports.silicon import SIDE, Tile, floor_plan
from systolite_synth import asic
from systolite_synth.asic import library, switching

SMALL = "icebreaker"


@pytest.fixture(scope="module")
def cells():
    return needs_asic_tools()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    net, path = Network(0), tmp_path_factory.mktemp("model") / "m"
    net.dense(net.input((2, 12)), 5)
    path.write_bytes(net.to_bytes())
    return path


def chip(folder, cells, model, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIM", "icarus")  # For so short a run, it is done before Verilator has built.
        return systolite.asic(folder, liberty=cells, config=SMALL, model=model, **options)


def opensta(folder, cells, *commands):
    script = [f"read_liberty {cells}", *commands]
    (folder / "check.tcl").write_text("\n".join(script))
    command = ["sta", "-no_splash", "-no_init", "-exit", "check.tcl"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_a_block_s_figures_are_those_of_its_files(command, cells):
    """Yosys adds up the area of the netlist, and OpenSTA times it with the constraints."""
    Path("cells.lib.gz").write_bytes(gzip.compress(cells.read_bytes().replace(b"\n", b"\r\n")))
    printed = command("asic", "--block", "pe", "--liberty", "cells.lib.gz", "-o", "out", "--json")
    found, out = json.loads(printed.out), Path("out")
    assert found["stage"] == "before layout" and found["memory_bits"] == 0
    assert "milliwatts" not in found and 100 < found["fmax_mhz"] < 1000

    (out / "cells.lib").write_bytes(cells.read_bytes())
    yosys(
        "read_liberty -lib cells.lib; read_verilog *_netlist.v; flatten; "
        "tee -o area stat -liberty cells.lib; write_verilog -noattr flat.v",
        out,
    )
    area = re.search(r"Chip area for module '.systolite_pe': (\S+)", (out / "area").read_text())
    assert float(area[1]) / 1e6 == pytest.approx(found["logic_mm2"])
    (out / "flat.v").write_text((out / "flat.v").read_text().replace(" signed ", " "))
    design = "read_verilog flat.v", "link_design systolite_pe", "read_sdc systolite_pe.sdc"
    said = opensta(out, cells, *design, "check_setup", "report_worst_slack -digits 3")
    assert 0 <= float(re.fullmatch(r"worst slack (\S+)\s*", said)[1]) < 0.05


def test_memories_are_apart_and_their_area_is_the_user_s(command, cells):
    words = "--config", "4x4", "--block", "fifo", "--liberty", cells, "--um2-per-bit", "2.5"
    said = " ".join(command("asic", *words, "-o", "out").out.split())
    assert "Memories: 16,384 bits, or 0.041 mm² at 2.5 µm² a bit" in said
    assert "before layout" in said and "The critical path takes" in said


def test_without_opensta_it_gives_area_and_says_how_to_get_the_rest(command, cells, monkeypatch):
    monkeypatch.setenv("PATH", "")
    printed = command("asic", "--block", "pe", "--liberty", cells, "-o", "out", "--json")
    found = json.loads(printed.out)
    assert found["logic_mm2"] > 0 and found["fmax_mhz"] is None
    assert "apt install opensta" in printed.err


def test_a_model_with_no_simulator_is_refused_before_mapping(command, cells, model, monkeypatch):
    Path("sta").symlink_to(shutil.which("sta"))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    words = "--config", SMALL, "--model", model, "--liberty", cells, "-o", "out"
    said = command("asic", *words, status=2).err
    assert "apt install make verilator" in said and "mapping" not in said


@needs("iverilog")
def test_gating_saves_energy_and_the_netlist_passes_the_testbench(tmp_path, cells, model, visit):
    gated = chip(tmp_path, cells, model)
    netlist = "RTL=systolite_netlist.v systolite_cells.v"
    said = subprocess.check_output(
        ["make", "-s", "test", "SIM=icarus", netlist], cwd=tmp_path, text=True
    )
    assert said.startswith(f"PASS, in {gated.energy.cycles} cycles")
    assert gated.energy.operations == 2 * 2 * 12 * 5
    assert sum(unit.microjoules for unit in gated.units) == pytest.approx(gated.energy.microjoules)
    page = visit(tmp_path / "systolite.html")
    assert page.locator("svg").count() == 3 and "before layout" in page.inner_text("h1")
    for width in (390, 780, 1160):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate((ROOT / "tests/support/reports/legibility.js").read_text()) == []

    plain = chip(tmp_path, cells, model, clock_gating=False)
    assert plain.gated_flip_flops == plain.energy.joules["clock gates"] == 0
    assert gated.energy.microjoules < 0.5 * plain.energy.microjoules


@needs("iverilog")
@pytest.mark.slow
def test_a_netlist_that_differs_from_the_rtl_is_noticed(tmp_path, cells, model, monkeypatch):
    def with_a_fault(text, *others):
        return read_blif(text.replace(".subckt XOR2X1", ".subckt XNOR2X1", 20), *others)

    read_blif = asic.read_blif
    monkeypatch.setattr(asic, "read_blif", with_a_fault)
    with pytest.raises(systolite.SystoliteError, match="the netlist differs from the RTL at core"):
        chip(tmp_path, cells, model)


def test_switching_is_counted_from_the_values_that_each_gate_has(cells, tmp_path):
    """A register behind a latch and an AND, and a NAND after it, in eight pairs of cycles."""
    blif = """.inputs clk d e\n.outputs y
        .subckt INVX1 A=clk Y=low\n.cname inverter
        .subckt LATCH CLK=low D=e Q=held\n.cname latch
        .subckt AND2X1 A=clk B=held Y=gated\n.cname gate
        .subckt DFFPOSX1 CLK=gated D=d Q=q\n.cname q_reg
        .subckt NAND2X1 A=q B=d Y=y\n.cname nand"""
    known = library.load_library(cells.read_bytes(), "osu", tmp_path)
    netlist = asic.read_blif(re.sub(r"\n +", "\n", blif), known, "ram")
    values = {"d": 0b00001111_00110011, "e": 0b11111111_00000111, "q": 0b01010011_01010101}
    found = switching.Evaluation(netlist, None, switching.Samples(0, 8, values, 0xFF))
    inverter, _, gate, register, nand = netlist.instances
    found.check()
    assert (found.pulses(inverter), found.pulses(gate), found.clocked(register)) == (
        1,
        3 / 8,
        3 / 8,
    )
    assert (found.toggles(register), found.toggles(nand)) == (2 / 8, 2 / 8)
    values["q"] ^= 1 << 15
    with pytest.raises(systolite.SystoliteError, match="differs from the RTL at q"):
        switching.Evaluation(netlist, None, switching.Samples(0, 8, values, 0xFF)).check()


def test_a_gzipped_library_with_its_own_clock_gate(tmp_path):
    cells = shared("asic/sky130hd_tt.lib.gz")
    found = systolite.asic(tmp_path, liberty=cells, config="2x2", block="fifo")
    assert found.gated_flip_flops > found.flip_flops / 2
    assert "sky130_fd_sc_hd__dlclkp_1" in (tmp_path / "systolite_fifo_netlist.v").read_text()


def test_a_floor_plan_fills_its_square_in_proportion():
    shares = np.random.default_rng(0).dirichlet(np.full(25, 0.4))
    tiles = floor_plan([Tile("", "other", share) for share in shares])
    assert [tile.width * tile.height / SIDE**2 for tile in tiles] == pytest.approx(shares)
    for x, y in np.random.default_rng(1).uniform(0, SIDE, (200, 2)):
        assert sum(t.x < x < t.x + t.width and t.y < y < t.y + t.height for t in tiles) == 1


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: b"\x00\x01 a database", "is not a Liberty file"),
        (lambda text: gzip.compress(text)[:5000], "cut short or damaged"),
        (lambda text: text[: len(text) // 2], "is cut short"),
        (
            lambda text: text.replace(b"ff (", b"unknown ("),
            "cut short, or Yosys cannot read|no plain flip-flop",
        ),
    ],
)
def test_a_bad_library_is_refused(command, cells, damage, said):
    Path("bad.lib").write_bytes(damage(cells.read_bytes()))
    printed = command("asic", "--block", "pe", "--liberty", "bad.lib", "-o", "out", status=2)
    assert re.search(said, printed.err)
    assert not Path("out").exists()


def test_a_library_with_no_latch_can_still_be_used(command, cells):
    text = re.sub(r"cell \(LATCH\) \{.*?(?=cell \(MUX2X1\))", "", cells.read_text(), flags=re.S)
    Path("c.lib").write_text(text)
    words = "asic", "--block", "pe", "--liberty", "c.lib", "-o", "out"
    command(*words, re.search(r"Add (\S+)\.", command(*words, status=2).err)[1])
