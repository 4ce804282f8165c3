"""The whole training core on the RTL, against its model."""

import numpy as np
import pytest

from support.configs import CRAMPED, NARROW
from support.rtl import trials
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.training.assembly import assemble
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.registers import SETTING_OFFSETS
from systolite_sim.machine import CoreFault
from systolite_sim.rtl.training import TrainingRtl
from systolite_sim.training.machine import TrainingModel

TRAIN = TrainingConfig()
OTHERS = [pytest.param(each, marks=pytest.mark.slow) for each in (CRAMPED, NARROW)]


@pytest.mark.parametrize("config", [TRAIN, *OTHERS], ids=lambda config: f"{config.lanes}-lanes")
def test_random_programs_leave_the_same_memory(config):
    for seed in range(12):
        trials.bundles(config, seed)


def run(machine, text):
    code = assemble(text, TRAIN) if isinstance(text, str) else text
    machine.write(0, code)
    machine.start(0, len(code))
    return machine.wait()


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        (bytes(64), "illegal instruction in the sequencer"),
        ("nop", "range in the sequencer"),
        ("sload s1, 1024 | halt", "range in the sequencer"),
        ("vload v0, s0, offset=-1 | halt", "range in the vector"),
        ("vstore v0, s0, offset=262137, stride=0 | halt", "range in the vector"),
        ("mov s1, 262143\ndma_in s0, s1, length=2\nhalt", "range in the load"),
        ("mov s1, 0x40000000\ndma_out s1, s0\nhalt", "range in the store"),
        ("mov s1, 2047\ndma_out s1, s0, length=2\nhalt", "range in the store"),
        (
            "weights v0\n" * 2
            + "push v0, swap=1, hold=1\n"
            + "push v0, hold=1\n" * 16
            + "pop v1\nhalt",
            "range in the matrix",
        ),
    ],
)
@pytest.mark.parametrize("kind", [TrainingModel, TrainingRtl])
def test_a_fault_ends_the_run_and_the_next_starts_clean(kind, program, fault):
    machine = kind(TRAIN, 8192)
    with pytest.raises(CoreFault, match=fault):
        run(machine, program)
    run(machine, "mov v1, 7 | mov s1, 1024\nvstore v1, s0\ndma_out s1, s0, length=2\nhalt")
    assert machine.read(4096, 12) == np.array([7, 7, 0], np.uint32).tobytes()


def test_a_hang_names_its_bundle():
    with pytest.raises(SystoliteError, match=r"hangs .* bundle 1, `wait flag=3`"):
        run(TrainingRtl(TRAIN, 8192), "nop\nwait flag=3\nhalt")


def test_the_core_counts_and_describes_itself():
    machine = TrainingRtl(TRAIN, 8192)
    text = "mov s1, 5\ntop: sub s1, s1, 1 | lane v0\nbnz s1, top\ndma_in s0, s0\nhalt"
    counters = run(machine, text).counters
    assert [counters[n] for n in ("bundles", "vector_alu_bundles", "dma_in", "dma_out")] == [
        13,
        5,
        1,
        0,
    ]
    for name, offset in SETTING_OFFSETS.items():
        assert machine.read_at(offset) == getattr(TRAIN, name)


@pytest.mark.parametrize("transfer", ["nop", "dma_in s1, s0, flag=1", "dma_out s1, s0, flag=1"])
def test_the_estimator_knows_a_transfer_s_latency_and_a_halt_s(transfer):
    text = "mov s1, 1024 | mov v0, 0\nmov s2, 40\ntop: sub s2, s2, 1\nbnz s2, top\nvstore v0, s0\n"
    text += f"{transfer}\nwait flag=1, count={int(transfer != 'nop')}\n" * 5 + "halt"
    rtl, model = (run(kind(TRAIN, 8192), text).cycles for kind in (TrainingRtl, TrainingModel))
    assert model == pytest.approx(rtl, abs=2)
