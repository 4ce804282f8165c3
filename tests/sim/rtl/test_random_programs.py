from collections import Counter

import numpy as np
import pytest

from support.configs import AWKWARD, LARGE, TALL, TINY
from support.rtl import trials
from support.rtl.random_programs import random_program, run
from systolite_hdl.spec.encoding import decode, encode
from systolite_hdl.spec.isa import Pairwise, Sync, instructions_of
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.golden.races import Race
from systolite_sim.rtl.machine import RtlMachine


@pytest.mark.parametrize("name", AWKWARD)
def test_rtl_and_model_leave_the_same_memory(name):
    tally = sum((trials.program(AWKWARD[name], seed) for seed in range(40)), Counter())
    assert tally["resets in mid-run"] > 12


def test_so_do_they_with_every_row_of_taps():
    for seed in range(20):
        trials.program(LARGE, seed)


def test_timing_does_not_depend_on_data():
    """Only an indexed transfer's does, as a row's place decides its bursts."""
    image, start, end = random_program(TINY, 1, indexed=False)
    blank = bytes(start) + image[start:]
    first, second = (run(RtlMachine(TINY, len(image)), data, start, end) for data in (image, blank))
    assert first == second


def test_the_programs_use_every_instruction():
    used, paired = set(), set()
    for seed in range(30):
        image, start, end = random_program(TALL, seed)
        jobs = list(decode(image[start:end], TALL))
        used |= set(map(type, jobs))
        paired |= {job.inner for job in jobs if isinstance(job, Pairwise) and job.is_paired(TALL)}
    assert used == set(instructions_of(LARGE)) and {2, 3} <= paired


def test_a_missing_token_is_a_race_or_changes_nothing():
    """The model must refuse every program whose result on the RTL would depend on timing."""
    races = 0
    for seed in range(4):
        image, start, end = random_program(TINY, seed, length=6)
        program = list(decode(image[start:end], TINY))
        for gone in (n for n, each in enumerate(program) if isinstance(each, Sync)):
            broken = image[:start] + encode(program[:gone] + program[gone + 1 :], TINY)
            model = ModelMachine(TINY, len(broken))
            try:
                run(model, broken, start, len(broken))
            except Race:
                races += 1
                continue
            rtl = RtlMachine(TINY, len(broken), stall_percent=50, seed=gone)
            run(rtl, broken, start, len(broken))
            np.testing.assert_array_equal(rtl.memory, model.memory, f"seed {seed}, sync {gone}")
    assert races > 10
