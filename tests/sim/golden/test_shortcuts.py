"""The golden model's quick ways, against lists of every address."""

import random

import numpy as np
import pytest

from support.configs import COMPACT, WIDE
from systolite_hdl.spec import isa
from systolite_hdl.spec.operands import Unit
from systolite_sim.golden import matrix, walks
from systolite_sim.golden.races import Race, RaceDetector, Region


@pytest.mark.parametrize("config", [COMPACT, WIDE], ids=["compact", "2x8"])
def test_a_padded_rectangle_holds_the_vectors_of_the_walk(config):
    pick, taken = random.Random(0).randint, 0
    buffer = np.random.default_rng(0).integers(0, 256, config.buffer_bytes, np.uint8)
    for _ in range(1500):
        most = 2000 if pick(0, 9) == 0 else 12
        counts = ("groups", "kernel_rows", "kernel_cols", "chunks", "rows", "cols")
        job = isa.Matmul(
            **{name: pick(1, 3) for name in counts},
            **{
                f"{name}_step": pick(0, most) for name in ("kernel_row", "kernel_col", "row", "col")
            },
            **{name: pick(-12, 12) for name in ("x", "y", "pad")},
            **{name: pick(1, 60) for name in ("width", "height")},
            **{name: pick(0, 1) for name in ("downward", "depthwise")},
            address=pick(0, config.buffer_bytes),
            depth=pick(1, 2),
        )
        if found := walks.matmul_vectors(job, config, buffer):
            (vectors, bounds), walk = found, walks.matmul(job, config)
            expected = np.full(walk.used.shape, job.pad, np.int8)
            expected[walk.used] = buffer.view(np.int8)[walk.visited]
            np.testing.assert_array_equal(vectors, expected, str(job))
            assert all(address in bounds for address in walk.visited.tolist()), job
            taken += 1
    assert 750 < taken < 1500


def test_loops_that_cannot_overlap_visit_no_address_twice():
    pick, apart = random.Random(0).randint, 0
    for _ in range(1000):
        loops = [(pick(1, 4), pick(0, 12)) for _ in range(3)]
        if not walks.may_overlap(*loops):
            addresses = walks.nest(0, *loops)
            assert len(np.unique(addresses)) == addresses.size, loops
            apart += 1
    assert apart > 100


@pytest.mark.parametrize("chunks", [512, 513, 4000])
def test_long_sums_keep_their_last_bit(chunks):
    vectors = np.full((1, chunks, 1, 1, 2), -128, np.int8)
    tiles = np.full((1, chunks, 2, 2), -128, np.int8)
    vectors[0, 0], tiles[0, 0] = [127, 0], 127
    job = isa.Matmul(address=0, width=1, depth=2, chunks=chunks)
    assert (matrix.totals(job, vectors, tiles) == 127**2 + (chunks - 1) * 2 * 128**2).all()


def test_a_race_is_found_by_its_bytes_and_far_back():
    races = RaceDetector()

    def touch(unit, start, *, writes):
        races.begin(unit)
        region = Region(start, start + 7, lambda: walks.nest(start, (4, 2)))
        races.access(unit, "buffer", region, writes=writes)

    for start in range(0, 2000, 10):
        touch(Unit.LOAD, start, writes=True)
    touch(Unit.MATRIX, 21, writes=False)  # Between the bytes of the third load.
    with pytest.raises(Race, match="sync unit=matrix on=load count=3`"):
        touch(Unit.MATRIX, 22, writes=False)
    races.sync(isa.Sync(unit=Unit.MATRIX, on=Unit.LOAD, count=3))
    touch(Unit.MATRIX, 22, writes=False)
    with pytest.raises(Race, match="count=4`"):
        touch(Unit.MATRIX, 24, writes=False)
