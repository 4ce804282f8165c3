"""The C driver, compiled for this computer, against the simulated RTL."""

import ctypes
import dataclasses
import os
import re
import shlex
import subprocess
from ctypes import CFUNCTYPE, c_bool, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

import systolite
from support.configs import COMPACT, SQUARE, TALL, TINY
from support.example import MODEL, ROOT
from support.networks import Network, random_inputs
from support.operators import Maker, floats, ints, lstm, operator_model, samples_for
from support.shared import shared
from systolite.importers.tflite.operators import READERS
from systolite.ir import fixed_point
from systolite.runtime.host_kernels.norms import softmax
from systolite.runtime.runner import Runner
from systolite_hdl.spec.registers import description
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.rtl.machine import RtlMachine
from tflite_writer import Operator, write_tflite

OK, NO_CORE, WRONG_CONFIG, BAD_MEMORY, NOT_LOADED, FAULT, TIMEOUT, WAS_RESET = range(8)
CC = [*shlex.split(os.environ.get("CC", "cc")), "-std=c99", "-O2", "-ffreestanding"]
CC += ["-Wall", "-Wextra", "-pedantic", "-Werror"]
BARE = "8x8,int16_activations=false,vector_lanes=0,data_movement=false"
"""It has no optional unit. Its programs run here on the usual 8x8 core, which has them all."""


def pointer(array):
    return c_void_p(array.ctypes.data)


def c_sources(program, folder):
    systolite.export_c(program, folder)
    return sorted(folder.glob("*.c"))


class Firmware:
    """The processor has its own copy of memory, which only the cache hooks keep in step."""

    def __init__(self, program, folder):
        sources = [*c_sources(program, folder), ROOT / "tests/support/firmware/firmware.c"]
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

    def load_in_place(self, config, bus_address, flash_address, *, short_by=0):
        """Whatever is not the model's RAM, or its image in flash, is noise."""
        image, ram_bytes = self.program.image, c_size_t.in_dll(self.c, "ram_bytes").value
        assert self.load(config, bus_address, bus_bytes=flash_address + self.bytes) == OK
        for memory in (self.cached, self.machine.memory):
            memory[:] = np.random.default_rng(0).integers(0, 256, len(memory))
        self.machine.write(flash_address, image)
        addresses = c_uint64(bus_address), c_uint64(flash_address)
        return self.c.load_in_place(
            pointer(self.cached), c_size_t(ram_bytes - short_by), *addresses
        )

    def infer(self, sample):
        output = np.zeros(self.program.outputs[0].sample_shape, np.int8)
        return self.c.infer(pointer(sample), pointer(output)), output

    def call(self, name, *arguments):
        function = getattr(self.c, f"systolite_{name}")
        function.restype = c_bool if name in ("set_input", "get_output") else ctypes.c_int
        return function(ctypes.byref(ctypes.c_char.in_dll(self.c, "core")), *arguments)

    def run(self, sample):
        """For any tensors."""
        for n, values in enumerate(map(np.ascontiguousarray, sample)):
            assert self.call("set_input", n, pointer(values), c_size_t(values.nbytes))
        assert self.call("run") == OK
        outputs = [np.zeros(t.shape, t.dtype) for t in self.program.outputs]
        for n, values in enumerate(outputs):
            assert self.call("get_output", n, pointer(values), c_size_t(values.nbytes))
        return outputs


def assert_same_bytes_as_run(firmware, inputs):
    """``inputs`` has a stack of samples for each input."""
    expected = systolite.run(firmware.program, inputs, backend="model", any_range=True).outputs
    for sample, wanted in zip(zip(*inputs, strict=True), zip(*expected, strict=True), strict=True):
        assert [each.tobytes() for each in firmware.run(sample)] == [w.tobytes() for w in wanted]


def firmware_for(model, folder, **options):
    (folder / "model").write_bytes(model)
    firmware = Firmware(systolite.compile(folder / "model", **options), folder)
    assert firmware.load(SQUARE, 3) == OK
    return firmware


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Its softmax is in the driver."""
    return Firmware(systolite.compile(MODEL, config=BARE), tmp_path_factory.mktemp("c"))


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


def test_kws_with_its_weights_in_flash(tmp_path):
    folder = shared("models/mlperf-tiny/kws")
    firmware = Firmware(systolite.compile(folder / "model.tflite"), tmp_path)
    ram_bytes = c_size_t.in_dll(firmware.c, "ram_bytes").value
    assert ram_bytes < 700 < 25_000 < firmware.bytes
    assert firmware.load_in_place(SQUARE, 4091, 0x10028) == OK
    before = firmware.machine.memory.copy()
    result, output = firmware.infer(np.load(folder / "input.npy")[0])
    assert result == OK
    np.testing.assert_array_equal(output, np.load(folder / "expected.npz")["output_0"][0])
    changed = np.flatnonzero(firmware.machine.memory != before)
    assert 4091 <= changed.min() <= changed.max() < 4091 + ram_bytes


@pytest.mark.parametrize("core", [TALL, COMPACT])
def test_flash_through_a_weight_port_and_on_a_compact_core(core, tmp_path):
    net = Network(0)
    net.softmax(net.dense(net.dense(net.input((3, 40)), 30), 5))
    (tmp_path / "m").write_bytes(net.to_bytes())
    firmware = Firmware(systolite.compile(tmp_path / "m", config=core), tmp_path)
    assert firmware.load_in_place(core, 5, 0x8030) == OK
    assert_same_bytes_as_run(firmware, samples_for(firmware.program, 1))


def test_flash_is_refused_where_it_cannot_work(example):
    """The last core has no such registers, as one on a board or from release 0.1.0."""
    assert example.load_in_place(SQUARE, 1, 0x10004) == BAD_MEMORY
    assert example.load_in_place(SQUARE, 1, 0x10000, short_by=128) == BAD_MEMORY
    assert example.infer(np.zeros(784, np.int8))[0] == NOT_LOADED
    values, memory = description(SQUARE), np.zeros(example.bytes, np.uint8)
    read = CFUNCTYPE(c_uint32, c_void_p, c_uint32)(lambda _, at: values.get(at, 0))
    write = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)(lambda *_: None)
    ram = pointer(memory), c_size_t(len(memory)), c_uint64(0)
    assert example.c.load(read, write, None, None, None, *ram) == OK
    assert example.c.load_in_place(*ram, c_uint64(0x10000)) == WRONG_CONFIG


def test_a_softmax_between_two_runs_and_a_name_that_looks_like_c(tmp_path):
    net, name = Network(0), 'x"*/\\??/ é1'
    (x := net.input((3, 6))).name = name
    net.dense(net.softmax(net.dense(x, 5)), 4)
    (tmp_path / "m").write_bytes(model := net.to_bytes())
    firmware = Firmware(systolite.compile(tmp_path / "m", config=BARE), tmp_path)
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
    (tmp_path / "m").write_bytes(operator_model("quantise", "int8", 0))
    sources = c_sources(systolite.compile(tmp_path / "m"), tmp_path)
    link = [*CC, "-fno-stack-protector", "-nostdlib", "-r", *sources, "-o", "all.o"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert subprocess.check_output(["nm", "-u", "all.o"], cwd=tmp_path) == b""


def test_a_program_of_format_1_runs_on_a_core_with_more_units(tmp_path):
    path = ROOT / "tests/released/fashion-v1.systolite"
    firmware, stored = (
        Firmware(systolite.Program.load(path), tmp_path),
        np.load(path.with_suffix(".npz")),
    )
    assert firmware.load(SQUARE, 0) == OK
    np.testing.assert_array_equal(firmware.infer(stored["input_0"][0])[1], stored["output_0"][0])


@pytest.mark.parametrize(
    ("config", "core", "result"),
    [
        (BARE, BARE, OK),
        ("8x8", BARE, WRONG_CONFIG),
        (BARE, "8x8,depthwise_rows=6", OK),
        (BARE, "8x8,lanes=8", WRONG_CONFIG),
    ],
)
def test_a_core_takes_only_a_model_that_needs_no_more(config, core, result, tmp_path):
    firmware = Firmware(systolite.compile(MODEL, config=config), tmp_path)
    values, memory = description(systolite.Config.parse(core)), np.zeros(firmware.bytes, np.uint8)
    read = CFUNCTYPE(c_uint32, c_void_p, c_uint32)(lambda _, at: values.get(at, 0))
    write = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)(lambda *_: None)
    hooks = read, write, None, None, None
    assert firmware.c.load(*hooks, pointer(memory), c_size_t(len(memory)), c_uint64(0)) == result


@pytest.mark.parametrize("ties", ["away", "even"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_float_ends_have_the_host_s_bits(dtype, ties, tmp_path):
    m, operators, outputs = Maker(0, dtype), [], []
    x = m.t(1, 4000, dtype="float32")
    for q in (m.t(1, 4000, scale=0.25), m.t(1, 4000)):
        outputs += [q, m.t(1, 4000, dtype="float32")]
        operators += [Operator("QUANTIZE", [x], [q]), Operator("DEQUANTIZE", [q], outputs[-1:])]
    (tmp_path / "m").write_bytes(write_tflite(operators, inputs=[x], outputs=outputs))
    program = systolite.compile(tmp_path / "m", config=BARE)
    steps = [
        dataclasses.replace(step, arguments=step.arguments | {"ties": ties})
        if getattr(step, "kernel", None) == "quantize"
        else step
        for step in program.steps
    ]
    firmware = Firmware(program := dataclasses.replace(program, steps=tuple(steps)), tmp_path)
    assert firmware.load(SQUARE, 3) == OK

    halves = np.arange(-500, 500, dtype=np.float32) / 8
    near = [np.nextafter(halves, np.float32(way)) for way in (-np.inf, np.inf)]
    odd = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0, 8191.9, -8192.2, 4e4]
    values = np.concatenate([halves, *near, odd, m.rng.normal(0, 3, 990)]).astype(np.float32)
    expected = Runner(program, ModelMachine(program.config, program.memory_bytes)).run([values])
    assert [each.tobytes() for each in firmware.run([values])] == [e.tobytes() for e in expected]
    assert (expected[0].ravel()[501] == outputs[0].zero_point) == (ties == "even")


@pytest.mark.parametrize("config", ["8x8", BARE])
def test_uint8_ends_and_several_of_each(config, tmp_path):
    m = Maker(0, "uint8")
    a, b, total, real = m.t(2, 9), m.t(2, 9), m.t(2, 9, gain=2), m.t(2, 9, dtype="float32")
    operators = [Operator("ADD", [a, b], [total]), Operator("DEQUANTIZE", [total], [real])]
    model = write_tflite(operators, inputs=[a, b], outputs=[real, total])
    firmware = firmware_for(model, tmp_path, config=config)
    assert_same_bytes_as_run(firmware, samples_for(firmware.program, 2))
    spare = np.zeros(100, np.uint8)
    assert not firmware.call("set_input", 0, pointer(spare), c_size_t(17))
    assert not firmware.call("get_output", 2, pointer(spare), c_size_t(18))


@pytest.mark.parametrize("batch", [1, 2])
def test_floats_are_moved_and_normalised_at_the_ends(batch, tmp_path):
    m, operators = Maker(0), []

    def made(op, inputs, *shape, dtype="float32", **options):
        y = m.t(*shape, dtype=dtype)
        operators.append(Operator(op, inputs, [y], options, READERS[op].options))
        return y

    x = y = m.t(2, 3, 4, dtype="float32")
    for op in ("SUB", "DIV", "MUL", "MINIMUM", "MAXIMUM"):
        y = made(op, [y, m.c(*m.rng.choice([(3, 1), (1, 4)]).tolist(), dtype="float32")], 2, 3, 4)
    y = made("ADD", [y, x], 2, 3, 4, FusedActivationFunction=3)  # RELU6
    real = made("DEQUANTIZE", [made("QUANTIZE", [y], 2, 3, 4, dtype="int8")], 2, 3, 4)
    both = made("CONCATENATION", [real, y, x], 2, 9, 4, Axis=1)
    ends = [made("TRANSPOSE", [both, ints(2, 0, 1)], 4, 2, 9)]
    ends.append(made("REVERSE_V2", [both, ints([1])], 2, 9, 4))
    firmware = firmware_for(
        write_tflite(operators, inputs=[x], outputs=ends), tmp_path, batch=batch
    )
    kernels = {getattr(step, "kernel", None) for step in firmware.program.steps}
    assert kernels >= {"elementwise", "transpose", "rearrange"}
    values = m.rng.normal(0, 4, (batch, 2, 3, 4)).astype(np.float32)
    expected = systolite.run(firmware.program, values, backend="model").outputs
    assert [each.tobytes() for each in firmware.run([values])] == [e.tobytes() for e in expected]
    assert firmware.load_in_place(SQUARE, 3, 0x8000) == OK  # The constants are then in flash.
    assert [each.tobytes() for each in firmware.run([values])] == [e.tobytes() for e in expected]


def test_integers_and_bools(tmp_path):
    m = Maker(0)
    a, b, x = m.t(2, 9, dtype="int32"), m.t(2, 9, dtype="int32"), m.t(4, 30)
    less, top = m.t(2, 9, dtype="bool"), m.t(4, dtype="int64")
    operators = [Operator("LESS", [a, b], [less])]
    operators.append(Operator("ARG_MAX", [x, ints(1)], [top], {"OutputType": 4}))
    firmware = firmware_for(
        write_tflite(operators, inputs=[a, b, x], outputs=[less, top]), tmp_path
    )
    assert_same_bytes_as_run(firmware, samples_for(firmware.program, 2))


@pytest.mark.parametrize("in_place", [False, True])
def test_state_is_kept_and_can_be_reset(in_place, tmp_path):
    firmware = firmware_for(lstm(3, False, 0, 2**-11)(Maker(0)), tmp_path)
    if in_place:
        assert firmware.load_in_place(SQUARE, 3, 0x8008) == OK
    inputs = [np.repeat(each, 3, axis=0) for each in samples_for(firmware.program, 1)]
    assert_same_bytes_as_run(firmware, inputs)
    with pytest.raises(AssertionError):
        assert_same_bytes_as_run(firmware, inputs)
    assert firmware.call("reset_state") == OK
    assert_same_bytes_as_run(firmware, inputs)


def test_other_host_steps_are_refused_with_a_setting_that_takes_them(command):
    Path("m").write_bytes(operator_model("arg max", "int8", 0))
    export = "compile", "m", "--emit-c", "-o", "c", "--config"
    said = command(*export, BARE, status=2).err
    assert "cannot run these host steps: ARG_MAX" in said and "layer 0 (ARG_MAX 't" in said
    assert not Path("c").exists()
    command(*export, re.findall(r"--config (\S+)", said)[0])


def test_a_float_layer_is_refused_by_name(command):
    Path("m").write_bytes(floats("EXP", count=1)(Maker(0)))
    said = command("compile", "m", "--emit-c", "-o", "c", status=2).err
    assert "layer 1 (EXP 't" in said and "--config" not in said


def test_an_export_replaces_an_earlier_one_but_not_the_user_s_own_file(example, tmp_path):
    for _ in range(2):
        systolite.export_c(example.program, tmp_path)
    (tmp_path / "network_model.c").write_text("int mine;")
    with pytest.raises(systolite.SystoliteError, match=r"network_model\.c is there already"):
        systolite.export_c(example.program, tmp_path)


def steps_of_a_run(program, folder, status):
    """Runs tests/support/firmware/fences.c, whose core always has this status."""
    sources = [path for path in c_sources(program, folder) if path.name != "systolite_driver.c"]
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
