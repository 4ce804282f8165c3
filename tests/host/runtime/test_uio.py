"""The Linux program, as it is written out, against the RTL behind a mapped file."""

import mmap
import os
import socket
import subprocess

import numpy as np
import pytest

import systolite
from support.configs import SQUARE, TINY
from support.example import MODEL, ROOT
from systolite_hdl.spec.registers import REGISTERS, SETTINGS
from systolite_sim.rtl.compiled_core import INTERRUPTED
from systolite_sim.rtl.machine import RtlMachine

PAGE, BUS_ADDRESS, MEMORY_BYTES, REGISTERS_AT = mmap.PAGESIZE, 0x30000, 0x20000, 0x300
COMMANDS = ("interrupt", "control")
"""A write to these does something, whatever they held. They show as 0, so that each is seen."""


class Device:
    """As the kernel's generic driver, it masks the interrupt each time that it comes."""

    def __init__(self, folder, config, memory_bytes=MEMORY_BYTES):
        self.folder, self.machine = folder, RtlMachine(config, BUS_ADDRESS + MEMORY_BYTES)
        self.machine.write_register("interrupt_enable", 0)
        maps = [(0x43C00000, PAGE, REGISTERS_AT), (BUS_ADDRESS, memory_bytes, 0)]
        for number, facts in enumerate(maps):
            (place := folder / f"sys/class/uio/uio3/maps/map{number}").mkdir(parents=True)
            for name, value in zip(("addr", "size", "offset"), facts, strict=True):
                (place / name).write_text(f"{value:#018x}\n")
        file = np.memmap(folder / "uio3", np.uint8, "w+", shape=PAGE + MEMORY_BYTES)
        self.registers, self.memory = file[REGISTERS_AT:PAGE].view("<u4"), file[PAGE:]
        self.unmasked, self.interrupts, self.unread = False, 0, False
        self._show()

    def _show(self):
        for each in (*REGISTERS, *SETTINGS):
            value = 0 if each.name in COMMANDS else self.machine.read_register(each.name)
            self.registers[each.offset // 4] = value
        self._shown = self.registers.copy()
        self.memory[:] = self.machine.memory[BUS_ADDRESS:]

    def answer(self, question):
        machine, answer = self.machine, True
        machine.memory[BUS_ADDRESS:] = self.memory
        for each in sorted(REGISTERS, key=lambda each: each.name == "control"):
            if (value := self.registers[each.offset // 4]) != self._shown[each.offset // 4]:
                machine.write_register(each.name, int(value))
        if question == b"u":
            self.unmasked = True
        elif question == b"p":
            raised = machine._library.harness_run(machine._harness, 10**6) == INTERRUPTED
            answer = self.unread = self.unmasked and raised
            self.interrupts += answer
            self.unmasked &= not answer
        elif question == b"r":
            answer, self.unread = self.unread, False
        self._show()
        return bytes([answer])

    def run(self, program, *words):
        ours, theirs = socket.socketpair()
        with (
            ours,
            theirs,
            subprocess.Popen(
                [program, *words],
                cwd=self.folder,
                env=os.environ | {"CORE": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process,
        ):
            theirs.close()
            while question := ours.recv(1):
                ours.send(self.answer(question))
            return process.stdout.read(), process.wait()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uio")
    systolite.export_c(systolite.compile(MODEL), folder, name="clothes")
    documented = (folder / "linux/run_uio.c").read_text().splitlines()[2].removeprefix(" *")
    subprocess.run(
        f"{documented} -std=c99 -Wall -Wextra -Werror", shell=True, cwd=folder, check=True
    )
    (folder / "fence.h").write_text("void test_fence(void);\n#define SYSTOLITE_FENCE test_fence\n")
    wraps = ",".join(f"--wrap={name}" for name in ("fopen", "read", "write", "poll"))
    command = [documented, "-U_FORTIFY_SOURCE -include fence.h", f"-Wl,{wraps}", '"$0"']
    shim = ROOT / "tests/support/firmware/uio.c"
    subprocess.run(["sh", "-c", " ".join(command), shim], cwd=folder, check=True)
    return folder / "run"


def test_it_runs_the_example_and_sleeps_until_the_interrupt(program, tmp_path):
    sample = np.load(MODEL.with_name("input.npy"))[:1]
    (tmp_path / "in").write_bytes(sample.tobytes())
    (tmp_path / "npu").symlink_to("uio3")
    expected, device = systolite.run(MODEL, sample), Device(tmp_path, SQUARE)
    assert device.run(program, "npu", "in", "out") == (f"{expected.cycles[0]} cycles\n", 0)
    assert (tmp_path / "out").read_bytes() == expected.outputs[0].tobytes()
    assert device.interrupts == 1


@pytest.mark.parametrize(
    ("core", "memory_bytes", "words", "said"),
    [
        (SQUARE, MEMORY_BYTES, ["uio3", "short", "out"], "short: it must have 784 bytes"),
        (SQUARE, MEMORY_BYTES, ["uio3", "in"], "usage: "),
        (SQUARE, MEMORY_BYTES, ["uio4", "in", "out"], "uio4: No such file"),
        (SQUARE, PAGE, ["uio3", "in", "out"], "too small for the model"),
        (TINY, MEMORY_BYTES, ["uio3", "in", "out"], "another configuration"),
    ],
)
def test_a_mistake_is_named_and_keeps_the_old_output(
    program, tmp_path, core, memory_bytes, words, said
):
    for name, size in (("in", 784), ("short", 783), ("out", 3)):
        (tmp_path / name).write_bytes(bytes(size))
    printed, status = Device(tmp_path, core, memory_bytes).run(program, *words)
    assert status == 2 and said in printed
    assert (tmp_path / "out").read_bytes() == bytes(3)
