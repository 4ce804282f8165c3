"""The C driver, compiled for this computer, against the simulated RTL."""

import ctypes
import dataclasses
import os
import re
import shlex
import subprocess
from ctypes import CFUNCTYPE, c_bool, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest

import systolite
from support.configs import SQUARE, TINY
from support.example import MODEL, ROOT
from support.networks import Network, random_inputs
from support.shared import shared
from systolite.ir import fixed_point
from systolite.runtime.host_kernels.norms import softmax
from systolite_sim.rtl.machine import RtlMachine

OK, NO_CORE, WRONG_CONFIG, BAD_MEMORY, NOT_LOADED, FAULT, TIMEOUT, WAS_RESET = range(8)
CC = [*shlex.split(os.environ.get("CC", "cc")), "-std=c99", "-O2", "-ffreestanding"]
CC += ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def pointer(array):
    return c_void_p(array.ctypes.data)


class Firmware:
    """The processor has its own copy of memory, which only the cache hooks keep in step."""

    def __init__(self, program, folder):
        sources = [path for path in systolite.export_c(program, folder) if path.suffix == ".c"]
        sources.append(ROOT / "tests/support/firmware/firmware.c")
        subprocess.run(
            [*CC, "-shared", "-fPIC", "-I.", *sources, "-o", "f.so"], cwd=folder, check=True
        )
        self.program, self.c = program, ctypes.CDLL(str(folder / "f.so"))
        self.bytes = c_size_t.in_dll(self.c, "memory_bytes").value
        self.patient = True

    def load(self, config, bus_address, *, short_by=0, bus_bytes=None):
        self.machine = machine = RtlMachine(config, bus_bytes or bus_address + self.bytes)
        self.cached = cached = np.full(self.bytes, 0x55, np.uint8)
        library, harness = machine._library, machine._harness

        def views(start, size):
            offset = start - cached.ctypes.data
            return cached[offset:][:size], machine.memory[bus_address + offset :][:size]

        def clean(_, start, size):
            ours, theirs = views(start, size)
            theirs[:] = ours[: len(theirs)]

        def invalidate(_, start, size):
            ours, theirs = views(start, size)
            ours[: len(theirs)] = theirs

        def wait(_):
            library.harness_run(harness, 5000)
            return self.patient

        self.hooks = [
            CFUNCTYPE(c_uint32, c_void_p, c_uint32)(
                lambda _, at: library.harness_read(harness, at)
            ),
            CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)(
                lambda _, at, value: library.harness_write(harness, at, value)
            ),
            *(CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)(f) for f in (clean, invalidate)),
            CFUNCTYPE(c_bool, c_void_p)(wait),
        ]
        size = c_size_t(self.bytes - short_by)
        return self.c.load(*self.hooks, pointer(cached), size, c_uint64(bus_address))

    def infer(self, sample):
        output = np.zeros(self.program.outputs[0].sample_shape, np.int8)
        return self.c.infer(pointer(sample), pointer(output)), output


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return Firmware(systolite.compile(MODEL), tmp_path_factory.mktemp("c"))


def test_kws_at_an_odd_address(tmp_path):
    folder = shared("models/mlperf-tiny/kws")
    firmware = Firmware(systolite.compile(folder / "model.tflite"), tmp_path)
    assert firmware.load(SQUARE, 4091 - 48) == OK
    expected = np.load(folder / "expected.npz")["output_0"]
    for sample, wanted in zip(np.load(folder / "input.npy")[:3], expected, strict=False):
        result, output = firmware.infer(sample)
        assert result == OK
        np.testing.assert_array_equal(output, wanted)
        assert 50_000 < firmware.c.cycles() <= 60_000


def test_a_softmax_between_two_runs_and_a_name_that_looks_like_c(tmp_path):
    net, name = Network(0), 'x"*/\\??/ é1'
    (x := net.input((3, 6))).name = name
    net.dense(net.softmax(net.dense(x, 5)), 4)
    (tmp_path / "m").write_bytes(model := net.to_bytes())
    firmware = Firmware(systolite.compile(tmp_path / "m"), tmp_path)
    [sample] = random_inputs(model)
    assert firmware.load(SQUARE, 1) == OK
    expected = systolite.run(firmware.program, sample, backend="model").outputs[0][0]
    np.testing.assert_array_equal(firmware.infer(sample)[1], expected)
    firmware.c.input_name.restype = ctypes.c_char_p
    assert firmware.c.input_name().decode() == name


def test_softmax_matches_the_reference_kernel_at_every_scale(example):
    random = np.random.default_rng(0)
    for factor in 2 ** np.linspace(-8, 30.99, 400):
        multiplier, exponent = fixed_point.split_multiplier(factor)
        row = random.integers(-128, 128, random.choice([1, 2, 10, 1000, 9000]), np.int8)
        output = np.empty_like(row)
        example.c.systolite_softmax(pointer(row), pointer(output), len(row), multiplier, exponent)
        np.testing.assert_array_equal(
            output, softmax(row, multiplier=multiplier, exponent=exponent)
        )


def test_each_mistake_has_its_result(example):
    sample = np.zeros(784, np.int8)
    assert example.load(TINY, 0) == WRONG_CONFIG
    assert example.infer(sample)[0] == NOT_LOADED
    assert example.load(SQUARE, 1, short_by=1) == BAD_MEMORY
    assert example.load(SQUARE, 2**32 - 1024, bus_bytes=64) == BAD_MEMORY
    assert example.load(SQUARE, 0, bus_bytes=4096) == OK
    assert example.infer(sample)[0] == FAULT

    assert example.load(SQUARE, 0) == OK
    example.patient = False
    assert example.infer(sample)[0] == TIMEOUT
    example.patient = True
    assert example.infer(sample)[0] == OK


def test_the_driver_needs_no_library(tmp_path):
    sources = [
        p for p in systolite.export_c(systolite.compile(MODEL), tmp_path) if p.suffix == ".c"
    ]
    link = [*CC, "-fno-stack-protector", "-nostdlib", "-r", *sources, "-o", "all.o"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert subprocess.check_output(["nm", "-u", "all.o"], cwd=tmp_path) == b""


def test_other_host_steps_are_refused_by_name(tmp_path):
    program = systolite.compile(MODEL)
    steps = (
        *program.steps,
        dataclasses.replace(program.steps[-1], op="ARG_MAX", kernel="arg_extreme"),
    )
    with pytest.raises(systolite.SystoliteError, match="cannot run these host steps: ARG_MAX"):
        systolite.export_c(dataclasses.replace(program, steps=steps), tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_an_export_replaces_an_earlier_one_but_not_the_user_s_own_file(example, tmp_path):
    for _ in range(2):
        systolite.export_c(example.program, tmp_path)
    (tmp_path / "network_model.c").write_text("int mine;")
    with pytest.raises(systolite.SystoliteError, match=r"network_model\.c is there already"):
        systolite.export_c(example.program, tmp_path)


def steps_of_a_run(program, folder, status):
    """Runs tests/support/firmware/fences.c, whose core always has this status."""
    sources = [path for path in systolite.export_c(program, folder) if path.suffix == ".c"]
    sources = [path for path in sources if path.name != "systolite_driver.c"]
    sources.append(ROOT / "tests/support/firmware/fences.c")
    subprocess.run([*CC, f"-DSTATUS={status}", "-I.", *sources], cwd=folder, check=True)
    return subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True)


def test_fences_keep_memory_and_registers_in_order(example, tmp_path):
    ran = steps_of_a_run(example.program, tmp_path, "SYSTOLITE_STATUS_DONE")
    assert ran.returncode == OK
    assert ran.stdout == "status fence clean fence start fence status fence invalidate fence "


def test_a_core_that_was_reset_in_mid_run_is_no_success(example, tmp_path):
    assert steps_of_a_run(example.program, tmp_path, 0).returncode == WAS_RESET


def test_the_default_fence_is_an_instruction(example, tmp_path):
    systolite.export_c(example.program, tmp_path)
    code = subprocess.check_output(
        [*CC, "-S", "-o-", "systolite_driver.c"], cwd=tmp_path, text=True
    )
    assert re.search(r"\b(mfence|lock|dsb\s+sy|fence\s+iorw)\b", code)
