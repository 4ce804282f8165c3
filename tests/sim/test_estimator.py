"""A weight port with its own bandwidth gives the first TPU's roofline."""

import pytest

from systolite_hdl import isa
from systolite_hdl.config import Config
from systolite_sim.estimator import estimate


@pytest.mark.parametrize(("vectors", "tops"), [(100, 6.8), (1000, 68), (1350, 92), (4096, 92)])
def test_the_roofline_of_tpuv1(vectors, tops):
    program = [
        isa.ReadWeights(memory=0, length=100 << 16, depth=256),
        isa.Matmul(address=0, width=1, depth=256, chunks=100, rows=vectors, hold=True),
        isa.Halt(),
    ]
    cycles = estimate(program, Config.parse("tpuv1"), weight_bandwidth=34e9 / 700e6).cycles
    assert 2 * (100 << 16) * vectors / cycles * 700e6 / 1e12 == pytest.approx(tops, rel=0.02)
