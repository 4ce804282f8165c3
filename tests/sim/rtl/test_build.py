import errno
import os
import shutil

import numpy as np
import pytest

import systolite_hdl
from support.configs import COMPACT, SQUARE, TINY
from support.rtl.random_programs import random_program
from systolite_hdl.emit.tools import installed_version
from systolite_hdl.errors import SystoliteError
from systolite_sim.rtl import build, compilers
from systolite_sim.rtl.machine import RtlMachine


def test_a_simulator_is_built_once():
    RtlMachine(TINY, 64)
    said = []
    RtlMachine(TINY, 64, announce=said.append)
    assert said == []


def test_the_cache_follows_the_gateware_and_the_configuration(tmp_path, monkeypatch):
    before = build.fingerprint(build.core_design(TINY))
    assert build.fingerprint(build.core_design(SQUARE)) != before
    copy = shutil.copytree(systolite_hdl.__path__[0], tmp_path / "hdl")
    monkeypatch.setattr(systolite_hdl, "__file__", str(copy / "__init__.py"))
    assert build.fingerprint(build.core_design(TINY)) == before
    with (copy / "matrix" / "pe.py").open("a") as file:
        file.write("# edited\n")
    assert build.fingerprint(build.core_design(TINY)) != before


def test_a_missing_compiler_is_named_with_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("SYSTOLITE_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SystoliteError, match=r"no-such-compiler.*--backend model"):
        RtlMachine(TINY, 64)
    assert not list(tmp_path.glob("*.so"))


def test_a_full_disk_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    def copy_half(source, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setenv("SYSTOLITE_CACHE", str(tmp_path))
    monkeypatch.setattr(build, "_build", lambda *arguments: None)
    monkeypatch.setattr(shutil, "copy", copy_half)
    with pytest.raises(SystoliteError, match=r"No space left.*SYSTOLITE_CACHE"):
        RtlMachine(TINY, 64)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize(("version", "chosen"), [("4.038", "cxxrtl"), ("5.006", "verilator")])
def test_verilator_is_used_if_it_is_new_enough(tmp_path, monkeypatch, version, chosen):
    monkeypatch.delenv("SYSTOLITE_SIMULATOR", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert build.default_simulator() == "cxxrtl"
    (tmp_path / "verilator").write_text(f"#!/bin/sh\necho Verilator {version} 2023-01-22\n")
    (tmp_path / "verilator").chmod(0o755)
    assert build.default_simulator() == chosen


@pytest.mark.skipif(
    installed_version("verilator") < build.OLDEST_VERILATOR, reason="Verilator 5 is not on PATH"
)
@pytest.mark.parametrize(
    "config", [COMPACT, pytest.param(TINY, marks=pytest.mark.slow)], ids=["compact", "2x2"]
)
def test_both_simulators_agree_to_the_cycle(config):
    for seed in range(10):
        image, start, end = random_program(config, seed)
        pair = [RtlMachine(config, len(image), simulator=name) for name in build.SIMULATORS]
        for machine in pair:
            machine.write(0, image)
            machine.start(start, end)
        assert pair[0].wait() == pair[1].wait()
        np.testing.assert_array_equal(pair[0].memory, pair[1].memory)


def test_cxxrtl_can_clock_a_core_with_every_unit(tmp_path):
    """Translating refuses a signal that feeds itself. Compiling the result is the slow part."""
    (tmp_path / "core.v").write_text(build.core_design(TINY).verilog(), encoding="utf-8")
    compilers.translate(tmp_path, waves=False)
    assert "vector__unit" in (tmp_path / "whole.cc").read_text(encoding="utf-8")


@pytest.mark.parametrize("damaged", [b"", b"who", b"wh\0le"])
def test_a_damaged_simulator_is_built_again(tmp_path, monkeypatch, damaged):
    def make(design, folder, flavour, announce):
        builds.append((folder / compilers.LIBRARY).write_bytes(b"whole"))

    def library():
        return build.library(
            build.core_design(TINY), simulator="cxxrtl", waves=False, announce=print
        )

    builds = []
    monkeypatch.setenv("SYSTOLITE_CACHE", str(tmp_path))
    monkeypatch.setattr(build, "_build", make)
    library().write_bytes(damaged)
    assert library().read_bytes() == library().read_bytes() == b"whole"
    assert len(builds) == 2


def test_a_damaged_part_of_verilator_s_runtime_is_compiled_again(tmp_path, monkeypatch):
    def tool(name, command, folder):
        if name == "make" and not (folder / "verilated.o").exists():
            compiled.append((folder / "verilated.o").write_bytes(b"whole"))
        return ""

    def verilate(name):
        (folder := tmp_path / name).mkdir()
        compilers.verilate(folder, ["c++"], tmp_path, coverage=False)
        return (folder / "verilated.o").read_bytes()

    compiled = []
    monkeypatch.setattr(compilers, "run_tool", tool)
    verilate("first")
    [kept] = tmp_path.glob("verilator-runtime-*/*.o")
    kept.write_bytes(b"who")
    assert verilate("second") == verilate("third") == b"whole"
    assert len(compiled) == 2
