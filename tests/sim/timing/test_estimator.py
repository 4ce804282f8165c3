"""The estimator on the first TPU's roofline, and on a compact core's exponents."""

import pytest

import systolite
from support.configs import COMPACT
from support.networks import Network
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_sim.timing import estimate


@pytest.mark.parametrize(("vectors", "tops"), [(100, 6.8), (1000, 68), (1350, 92), (4096, 92)])
def test_the_roofline_of_tpuv1(vectors, tops):
    program = [
        isa.ReadWeights(memory=0, length=100 << 16, depth=256),
        isa.Matmul(address=0, width=1, depth=256, chunks=100, rows=vectors, hold=True),
        isa.Halt(),
    ]
    cycles = estimate(program, Config.parse("tpuv1"), weight_bandwidth=34e9 / 700e6).cycles
    assert 2 * (100 << 16) * vectors / cycles * 700e6 / 1e12 == pytest.approx(tops, rel=0.02)


@pytest.mark.parametrize(("int4", "depth"), [(True, 1), (False, 1), (False, 40)])
def test_a_compact_core_s_exponents_are_counted(tmp_path, int4, depth):
    """Narrow weights and short sums make for small exponents, and so for quick values."""
    net = Network(int4=int4)
    x = net.tanh(net.conv(net.input((1, 5, 5, depth)), 7))
    net.add(x, net.conv(x, 7))
    (path := tmp_path / "model.tflite").write_bytes(net.to_bytes())
    counted, estimated = (systolite.run(path, config=COMPACT, backend=b) for b in ("rtl", "model"))
    assert estimated.cycles == pytest.approx(counted.cycles, rel=0.025)
