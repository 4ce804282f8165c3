"""The estimator on the first TPU's roofline, a compact core's exponents and the write port."""

import pytest

import systolite
from support.configs import COMPACT, LARGE
from support.networks import Network
from support.rtl.random_programs import run
from systolite_hdl.spec import isa
from systolite_hdl.spec.assembly import assemble
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import decode
from systolite_sim.rtl.machine import RtlMachine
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


LOAD = "read_host_memory memory=0 buffer=32768 length=24000"
VECTOR = "vector address=16384 stored=int8 length=12000 a_stored=int8"
ADD = """read_parameters memory=0 length=144
add address=8192 channels=16 inner=500 inner_step=16 a=0 a_inner_step=16 b=0 b_inner_step=16"""


@pytest.mark.parametrize("rivals", [(VECTOR, LOAD), (ADD, ADD, LOAD)], ids=["vector", "add"])
def test_units_take_turns_at_the_buffer_s_write_port(rivals):
    code = assemble("\n".join([*rivals, "halt"]), LARGE)
    counted = run(RtlMachine(LARGE, 1 << 15), code, 0, len(code)).cycles
    assert counted > 2400
    assert estimate(list(decode(code, LARGE)), LARGE).cycles == pytest.approx(counted, rel=0.03)
