import re
import subprocess
import sys

from amaranth.sim import Simulator

from amaranth_soc import Soc
from support.configs import TINY
from support.example import ROOT
from support.tools import yosys
from systolite import assemble


def test_the_amaranth_design_runs_a_program():
    listing = """
        read_host_memory memory=100 buffer=0 length=2
        sync unit=store on=load count=1
        write_host_memory memory=200 buffer=0 length=2
        halt
    """
    code = assemble(listing, TINY)
    soc, seen = Soc(TINY, range(len(code))), []

    async def access(ctx, address, written=None):
        bus = soc.memory
        ctx.set(bus.address, address)
        ctx.set(bus.write, written is not None)
        ctx.set(bus.written, written or 0)
        ctx.set(bus.valid, 1)
        (read,) = await ctx.tick().sample(bus.read).until(bus.done)
        ctx.set(bus.valid, 0)
        return read

    async def host(ctx):
        for address, byte in (*enumerate(code), *enumerate(b"ok", 100)):
            await access(ctx, address, byte)
        ctx.set(soc.go, 1)
        await ctx.tick()
        ctx.set(soc.go, 0)
        await ctx.tick().until(soc.done)
        seen.extend([await access(ctx, 200), await access(ctx, 201)])

    simulator = Simulator(soc)
    simulator.add_clock(1e-6)
    simulator.add_testbench(host)
    simulator.run_until(700e-6)
    assert bytes(seen) == b"ok"


def test_the_litex_soc_elaborates_with_every_port_joined(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/litex_soc.py", tmp_path], check=True)
    top = (tmp_path / "gateware/soc.v").read_text()
    ports = (tmp_path / "systolite/systolite.v").read_text().split("module systolite(")[1]
    assert all(
        f".{port}(" in top.replace(" ", "") for port in re.findall(r"\w+", ports.split(")")[0])
    )
    yosys("read_verilog gateware/soc.v systolite/systolite.v; hierarchy -check -top soc", tmp_path)
