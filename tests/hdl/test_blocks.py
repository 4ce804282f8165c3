"""The cocotb testbenches, and proof that they notice a fault."""

import re

import pytest

from systolite_hdl.errors import SystoliteError
from systolite_sim.testbenches import runner
from systolite_sim.testbenches.__main__ import main

SLOW = {
    "activation": ("2-of-2", "int8-only"),
    "core": ("256-beats", "1024-bits"),
    "data_setup": ("2x4", "int8-only"),
    "inference_vector_unit": ("4-lanes",),
    "matrix_port": ("4x4",),
    "matrix_unit": ("15x3",),
    "serial_activation": ("4-cols",),
}
"""Costly variants of blocks that have others."""
CASES = [
    pytest.param(block, variant, marks=[pytest.mark.slow] * (variant in SLOW.get(block, ())))
    for block in runner.BLOCKS
    for variant in runner.variants(block)
]


@pytest.mark.parametrize(("block", "variant"), CASES)
def test_block(block, variant, tmp_path):
    outcome = runner.run(block, variant, folder=tmp_path, seed=1)
    assert not outcome.failures, f"see {outcome.log}"


def test_every_block_keeps_a_variant_that_is_not_slow():
    assert all(set(slow) < set(runner.variants(block)) for block, slow in SLOW.items())


def test_a_mismatch_names_the_cycle_the_signal_and_both_values(tmp_path):
    source, planted = re.subn(r"(\$signed\(\w+\)) \+ ", r"\1 - ", runner.verilog("pe", "18-bit"))
    assert planted == 1
    outcome = runner.run("pe", "18-bit", folder=tmp_path, seed=7, source=source)
    [failure] = outcome.failures
    assert re.search(r"cycle \d+ .*: sum_out is -?\d+, expected -?\d+ \(seed 7\)", failure)


def test_one_block_with_waves(tmp_path, capsys):
    assert main(["sram", "--waves", "--seed", "7", "-o", str(tmp_path)]) == 0
    waves = next(path for path in tmp_path.rglob("sram.*") if path.suffix in (".fst", ".vcd"))
    assert waves.stat().st_size > 1000
    assert str(waves) in capsys.readouterr().out


def test_an_unknown_block_is_refused_with_the_list(capsys):
    assert main(["alu"]) == 2
    assert re.search("no block is called alu.*fifo", capsys.readouterr().err)


def test_two_testbenches_cannot_share_a_name(tmp_path):
    for folder in ("queued", "training"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "sequencer.py").touch()
    with pytest.raises(SystoliteError, match="queued/ and training/ both have"):
        runner.find_blocks(tmp_path)


def test_simulators_that_are_too_old_are_passed_over(tmp_path, monkeypatch):
    for name, banner in (("iverilog", "Icarus Verilog version 10.3"), ("verilator", "5.020")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{banner}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystoliteError, match="need Icarus Verilog 11"):
        runner.find_simulator()
