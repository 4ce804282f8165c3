"""The emitter's Verilog does what Amaranth's own does, whatever the design."""

import itertools
import random
import re

import pytest
from amaranth import (
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    DomainRenamer,
    Elaboratable,
    EnableInserter,
    Fragment,
    Instance,
    Module,
    ResetInserter,
    ResetSignal,
    Signal,
)
from amaranth.hdl import DriverConflict, IOPort
from amaranth.lib import cdc, fifo, io, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from support.equivalence import assert_same_as_flat
from support.tools import needs
from systolite_hdl.cores import parse_any
from systolite_hdl.emit.hierarchy import convert
from systolite_hdl.emit.ip_core import IpCore
from systolite_hdl.emit.verilog import emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.lib.held_in_reset import HeldInReset
from systolite_hdl.lib.sram import NO_CONTENTS, Sram
from systolite_hdl.spec.registers import OFFSETS

LIBRARY = r"""
module ours_macro #(parameter STEP = 0, NAME = "")
    (input clk, input rst, input [7:0] d, input \e[0] , output reg [7:0] q);
  initial q = 0;
  always @(posedge clk) if (rst) q <= 0; else if (\e[0] ) q <= d + STEP + (NAME == "\\a[1]");
endmodule
module pad(inout [7:0] p, input [7:0] o, input oe, output [7:0] i);
  assign p = oe ? o : 8'bz;
  assign i = p;
endmodule
"""
COPIES = 4
"""The first two of a kind are always elaborated, so it takes more to try the shortcut."""


class Part(wiring.Component):
    """A byte in and a byte out, joined by ``build(m, part)``."""

    def __init__(self, build, **attributes):
        self.build = build
        vars(self).update(attributes)
        super().__init__({"i": In(8), "o": Out(8)})

    def elaborate(self, platform):
        m = Module()
        result = self.build(m, self)
        return m if result is None else result


class Macro(Part):
    """Its module would have the name of the one that it instantiates."""


def join(m, part, children, wrap=lambda child: child, *, named=True):
    """Every child has a say in the output, in a way of its own."""
    total = 0
    for n, child in enumerate(children):
        if named:
            m.submodules[f"child{n}"] = wrap(child)
        else:
            m.submodules += wrap(child)
        m.d.comb += child.i.eq(part.i.rotate_left(n))
        total ^= child.o.rotate_left(n)
    m.d.comb += part.o.eq(total)


def copies(build):
    return [Part(build) for _ in range(COPIES)]


def counter(m, part):
    total = Signal(8, init=5)
    m.d.sync += total.eq(total + part.i)
    m.d.comb += part.o.eq(total)


def counters(m, part):
    join(m, part, copies(counter))


LEAVES, CASES = [counter], []


def leaf(build):
    """A case that the random designs can use too."""
    LEAVES.append(build)
    return case(build)


def case(build):
    CASES.append(build)
    return build


def macro(part, q, step):
    pins = {"i_clk": ClockSignal(), "i_rst": ResetSignal(allow_reset_less=True), "o_q": q}
    pins |= {"i_d": part.i, "i_e[0]": part.i[step % 8]}
    return Instance("ours_macro", p_STEP=step, p_NAME="\\a[1]", a_init="kept", **pins)


@leaf
def named_instance(m, part):
    m.submodules.macro = macro(part, part.o, 3)


@leaf
def anonymous_instances(m, part):
    a, b = Signal(8), Signal(8)
    m.submodules += [macro(part, a, 1), macro(part, b, 2)]
    m.d.comb += part.o.eq(a + b)


@leaf
def elaborates_to_an_instance(m, part):
    Fragment.get(m, None)
    return macro(part, part.o, 4)


@case
def module_named_as_an_instance(m, part):
    join(m, part, [Macro(named_instance)])


@case
def pad_of_an_instance(m, part):
    m.submodules.pad = Instance(
        "pad", io_p=IOPort(8, name="pads"), i_o=part.i, i_oe=part.i[0], o_i=part.o
    )


@case
def pad_of_a_buffer(m, part):
    m.submodules.pad = pad = io.Buffer("io", io.SingleEndedPort(IOPort(8, name="pins")))
    m.d.comb += [pad.o.eq(part.i), pad.oe.eq(part.i[0]), part.o.eq(pad.i)]


@leaf
def second_clock(m, part):
    slow = Signal(8)
    m.d.sync += slow.eq(slow + part.i)
    m.d.fast += part.o.eq(part.o ^ slow)


@leaf
def clocks_as_data(m, part):
    reset = ResetSignal(allow_reset_less=True)
    m.d.comb += part.o.eq(part.i ^ Cat(ClockSignal(), reset, ClockSignal("fast")))


@leaf
def renamed(m, part):
    join(m, part, [Part(counters), Part(second_clock)], DomainRenamer("fast"))


@leaf
def swapped(m, part):
    join(m, part, copies(second_clock), DomainRenamer({"sync": "fast", "fast": "sync"}))


def own_domain(m, part, name="own", **kind):
    m.domains += (domain := ClockDomain(name, **kind))
    m.d.comb += domain.clk.eq(ClockSignal("fast"))
    if domain.rst is not None:
        m.d.comb += domain.rst.eq(ResetSignal("fast", allow_reset_less=True))


@case
def domains_of_every_kind(m, part):
    def of_kind(**kind):
        def build(m, part):
            own_domain(m, part, local=True, **kind)
            children = [Part(counters), Part(held), Part(ram)]
            join(m, part, children, DomainRenamer("own"))

        return Part(build)

    kinds = [{}, {"async_reset": True}, {"clk_edge": "neg"}, {"reset_less": True}]
    join(m, part, [of_kind(**kind) for kind in kinds])


@case
def domain_from_a_sibling(m, part):
    def user(m, part):
        m.d.own += part.o.eq(part.o + part.i)

    join(m, part, [*copies(user), Part(lambda m, part: own_domain(m, part, clk_edge="neg"))])


@case
def siblings_define_the_same_domain(m, part):
    def user(m, part):
        m.d.own += part.o.eq(part.o + part.i)

    def side(m, part):
        maker = Part(lambda m, inner: own_domain(m, inner, clk_edge=part.edge))
        join(m, part, [*copies(user), maker])

    join(m, part, [Part(side, edge="pos"), Part(side, edge="neg")])


@case
def async_fifo(m, part):
    m.submodules.fifo = queue = fifo.AsyncFIFO(width=8, depth=4, r_domain="fast", w_domain="sync")
    m.d.comb += [queue.w_data.eq(part.i), queue.w_en.eq(part.i[0]), queue.r_en.eq(part.i[1])]
    with m.If(queue.r_rdy):
        m.d.comb += part.o.eq(queue.r_data)


@leaf
def synchronizer(m, part):
    m.submodules.cross = cdc.FFSynchronizer(part.i, part.o, o_domain="fast")


@leaf
def reset_inserted(m, part):
    join(m, part, [Part(counters), Part(held)], ResetInserter(part.i[:3] == 0))


@leaf
def enable_inserted(m, part):
    join(m, part, [Part(counters), Part(held), Part(ram)], EnableInserter(part.i[0]))


@leaf
def transforms_itself(m, part):
    counters(m, part)
    return EnableInserter(part.i[1])(m)


def hold(part):
    return lambda child: HeldInReset(child, when=part.i[2:5] == 0)


@leaf
def held(m, part):
    join(m, part, [Part(counters)], hold(part))


@case
def held_blocks_that_are_not_simple(m, part):
    builds = [named_instance, second_clock, reaches_in, held, elaborates_to_an_instance]
    children = [Part(lambda m, part, b=b: join(m, part, copies(b))) for b in builds]
    join(m, part, [*children, Part(elaborates_to_an_instance)], hold(part))


@case
def held_then_merged(m, part):
    inner = Part(lambda m, part: join(m, part, copies(second_clock), hold(part)))
    join(m, part, [inner], DomainRenamer("fast"))


@leaf
def elaborates_to_another(m, part):
    Fragment.get(m, None)
    inner = Part(counter)
    inner.i, inner.o = part.i, part.o
    return inner


@leaf
def elaborates_to_a_held_block(m, part):
    return hold(part)(elaborates_to_another(m, part))


@leaf
def ram(m, part):
    m.submodules.words = words = memory.Memory(shape=8, depth=16, init=[7, 9, 200])
    write, read = words.write_port(), words.read_port(domain="comb")
    m.d.comb += [write.addr.eq(part.i), write.data.eq(~part.i), write.en.eq(part.i[5:] == 0)]
    m.d.comb += [read.addr.eq(part.i[2:]), part.o.eq(read.data)]


@case
def memories_with_and_without_contents(m, part):
    total = 0
    for name, init in (("a", []), ("b[0]", []), ("rom", range(1, 17)), ("zeros", [])):
        attrs = {NO_CONTENTS: "1"} if name[0] in "ab" else {}
        m.submodules[name] = words = memory.Memory(shape=8, depth=16, init=init, attrs=attrs)
        read = words.read_port(domain="comb")
        m.d.comb += read.addr.eq(part.i)
        total += read.data
    m.d.comb += part.o.eq(total)


class Plain(Elaboratable):
    def __init__(self, build):
        self.build, self.i, self.o = build, Signal(8), Signal(8)

    elaborate = Part.elaborate


@leaf
def plain_elaboratables(m, part):
    join(m, part, [Plain(counter), Plain(counters), Plain(ram), Plain(named_instance)])


@leaf
def anonymous_children(m, part):
    join(m, part, [*copies(counter), Plain(counter)], named=False)


@leaf
def reaches_in(m, part):
    def build(m, part):
        m.d.sync += part.probe.eq(part.probe + part.i)

    children = [Part(build, probe=Signal(8)) for _ in range(COPIES)]
    join(m, part, children)
    m.d.comb += part.o.eq(children[0].probe ^ children[-1].probe)


@leaf
def reaches_out(m, part):
    def grandchild(m, inner):
        m.d.sync += inner.o.eq(inner.i + part.i)

    join(m, part, copies(lambda m, child: join(m, child, copies(grandchild))))


@leaf
def ports_driven_from_the_wrong_side(m, part):
    def low_half(m, part):
        m.d.sync += part.o[:4].eq(part.i)

    def drives_its_input(m, part):
        m.d.sync += part.i.eq(part.i + 1)

    join(m, part, children := copies(low_half))
    m.submodules.back = back = Part(drives_its_input)
    m.d.comb += children[-1].o[4:].eq(back.i)


@leaf
def shares_a_port(m, part):
    children = copies(counter)
    for before, after in itertools.pairwise(children):
        after.i = before.o
    children[0].i = part.i
    m.submodules += children
    m.d.comb += part.o.eq(children[-1].o)


@case
def awkward_names(m, part):
    class Awkward(wiring.Component):
        def __init__(self):
            pair = wiring.Signature({"b": Out(4)})
            super().__init__({"i": In(8), "o": Out(8), "clk": In(1), "a": In(pair), "a_b": In(4)})

        def elaborate(self, platform):
            m = Module()
            wake = Signal(8)
            with m.If(self.clk):
                m.d.comb += wake.eq(Cat(self.a.b, self.a_b))
            m.d.sync += self.o.eq(wake)
            return m

    join(m, part, [child := Awkward()])
    m.d.comb += Cat(child.a_b, child.a.b, child.clk).eq(Cat(part.i, part.i[0]))


@case
def constant_port(m, part):
    class Sink(wiring.Component):
        p: In(stream.Signature(8, always_ready=True))
        o: Out(8)

        def elaborate(self, platform):
            m = Module()
            m.d.sync += self.o.eq(self.p.payload + self.p.ready)
            return m

    m.submodules.sink = sink = Sink()
    m.d.comb += [sink.p.payload.eq(part.i), part.o.eq(sink.o)]


STEPS = (1, 1, 1, 2, 1, 3)
"""Alike for long enough that the emitter takes its shortcut, and then not."""


def adders(m, part, make, step):
    def build(m, part):
        m.d.sync += part.o.eq(part.i + step(part))

    join(m, part, [Part(build, **make(each)) for each in STEPS])


@leaf
def public_attribute(m, part):
    adders(m, part, lambda n: {"step": n}, lambda part: part.step)


@case
def attribute_with_a_vague_repr(m, part):
    class Setting:
        __slots__ = ("n",)

        def __init__(self, n):
            self.n = n

        def __repr__(self):
            return "Setting()"

    adders(m, part, lambda n: {"_setting": [Setting(n)]}, lambda part: part._setting[0].n)


@leaf
def closure(m, part):
    adders(m, part, lambda n: {"step": lambda: n}, lambda part: part.step())


@case
def closure_that_elaboration_changes(m, part):
    steps = list(STEPS)

    class Taker(Part):
        def elaborate(self, platform):
            m = Module()
            m.d.sync += self.o.eq(self.i + steps.pop(0))
            return m

    join(m, part, [Taker(None) for _ in STEPS])


@case
def attribute_that_cannot_be_looked_into(m, part):
    adders(m, part, lambda n: {"step": (n for _ in "x")}, lambda part: next(part.step))


@case
def classes_of_one_name(m, part):
    def kind(n):
        return type("Same", (Part,), {"step": n})

    kinds = {n: kind(n) for n in STEPS}

    def build(m, part):
        m.d.sync += part.o.eq(part.i + part.step)

    join(m, part, [kinds[n](build) for n in STEPS])


@leaf
def port_properties(m, part):
    def build(m, part):
        m.d.sync += part.o.eq(part.o + part.i)

    children = [Part(build) for _ in STEPS]
    children[3].o = Signal(8, init=9)
    children[5].o = Signal(8, reset_less=True)
    join(m, part, children)


GLOBALS = {}


@case
def global_counter(m, part):
    GLOBALS["count"] = itertools.count()
    adders(m, part, lambda n: {}, lambda part: next(GLOBALS["count"]))


@case
def global_signal(m, part):
    GLOBALS["signal"] = part.i
    adders(m, part, lambda n: {}, lambda part: GLOBALS["signal"])


ALONE = [domain_from_a_sibling, siblings_define_the_same_domain]
"""Their domains reach the whole design."""


class Cases(wiring.Component):
    """Side by side, each with an output of its name."""

    def __init__(self, builds):
        self.builds = builds
        super().__init__({"i": In(8)} | {build.__name__: Out(8) for build in builds})

    def elaborate(self, platform):
        m = Module()
        for build in self.builds:
            # Each is in a domain scope of its own, so that no case lends its blocks to another.
            parts = [Part(build) for _ in range(COPIES if build in LEAVES else 1)]
            part = Part(lambda m, part, parts=parts: join(m, part, parts))
            m.submodules[f"case_{build.__name__}"] = DomainRenamer({})(part)
            m.d.comb += [part.i.eq(self.i), getattr(self, build.__name__).eq(part.o)]
        return m


@needs("iverilog")
@pytest.mark.filterwarnings("ignore:Domain '.*' is used in:DeprecationWarning")
@pytest.mark.parametrize(
    "builds",
    [
        pytest.param([build for build in CASES if build not in ALONE], id="together"),
        *(
            pytest.param(
                [build], id=build.__name__, marks=[pytest.mark.slow] * (build not in ALONE)
            )
            for build in CASES
        ),
    ],
)
def test_the_same_as_amaranth(tmp_path, builds):
    moves = [build.__name__ for build in builds]
    assert_same_as_flat(lambda: Cases(builds), tmp_path, moves=moves, library=LIBRARY)


def branch(m, part):
    """Grows from its ``seed``, so that parts with the same one are alike."""
    draw = random.Random(part.seed)
    if part.depth == 0:
        return draw.choice(LEAVES)(m, part)
    wraps = [
        lambda child: child,
        hold(part),
        DomainRenamer(draw.choice(["fast", {"fast": "sync"}])),
        ResetInserter({draw.choice(["sync", "fast"]): part.i[4:] == 3}),
        EnableInserter({draw.choice(["sync", "fast"]): part.i[6]}),
    ]
    kinds = [(draw.randrange(1000), draw.randrange(part.depth)) for _ in range(2)]
    picked = draw.choices(kinds, [3, 1], k=draw.randint(2, 4))
    children = [Part(branch, seed=seed, depth=depth) for seed, depth in picked]
    join(
        m,
        part,
        children,
        lambda child: draw.choices(wraps, [8, 2, 1, 1, 1])[0](child),
        named=draw.random() < 0.8,
    )
    return None


@needs("iverilog")
@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 60))]
)
def test_random_hierarchies(tmp_path, seed):
    assert_same_as_flat(
        lambda: Part(branch, seed=seed, depth=3), tmp_path, moves=["o"], library=LIBRARY
    )


@needs("iverilog")
@pytest.mark.parametrize(
    "config", ["2x2", *(pytest.param(c, marks=pytest.mark.slow) for c in ("8x8", "train-4x4"))]
)
def test_a_real_core(tmp_path, config):
    """A host starts it again and again, on programs of noise."""
    registers = [OFFSETS[name] for name in ("control", "control", "program_end", "size")]
    address = "".join(f"step / 8 % 4 == {n} ? {at} : " for n, at in enumerate(registers)) + "0"
    stimulus = {
        "aclk": "step % 2",
        "aresetn": "step % 400 > 3",
        "s_axi_awaddr": address,
        "m_axi_rresp": "0",
        "m_axi_bresp": "0",
    }
    assert_same_as_flat(
        lambda: IpCore(parse_any(config)),
        tmp_path,
        moves=["s_axi_rdata", "m_axi_arvalid"],
        steps=1200,
        stimulus=stimulus,
    )


def modules(design):
    return re.findall(r"^module \\(\S+)", convert(design, "top"), re.M)


@pytest.mark.parametrize("wrap", [hold, lambda part: DomainRenamer("other")])
def test_a_block_that_repeats_is_defined_once_and_elaborated_twice(wrap):
    def cell(m, part):
        GLOBALS["count"] += 1
        counter(m, part)

    def row(m, part):
        join(m, part, [Part(cell) for _ in range(10)])

    def grid(m, part):
        join(m, part, [Part(row) for _ in range(10)])

    GLOBALS["count"] = 0
    assert len(modules(Part(lambda m, part: join(m, part, [Part(grid)], wrap(part))))) == 4
    assert GLOBALS["count"] == 2


def test_an_instance_keeps_its_attributes_and_its_name():
    assert re.search(
        r'\(\* init = "kept" \*\)\n  ours_macro #\([^;]*\) macro \(',
        emit(Part(named_instance), name="top"),
    )


def test_only_a_memory_that_says_so_has_no_contents():
    assert "$meminit" not in convert(Sram(width=8, depth=4), "top")
    assert convert(Part(memories_with_and_without_contents), "top").count("$meminit") == 2


def test_clocks_come_in_a_fixed_order():
    def build(m, part):
        for n, name in enumerate("zebra sync ant moth".split()):
            m.d[name] += part.o[n].eq(1)

    clocks = re.findall(r"input \d+ +\\(\w*)clk", convert(Part(build), "top"))
    assert clocks == ["", "ant_", "moth_", "zebra_"]


@pytest.mark.parametrize("kind", [Part, Plain])
def test_two_drivers_are_refused(kind):
    def build(m, part):
        join(m, part, children := [kind(counter) for _ in range(COPIES)])
        m.d.comb += children[-1].o.eq(1)

    with pytest.raises(DriverConflict):
        convert(Part(build), "top")


class Top(wiring.Component):
    def elaborate(self, platform):
        m = Module()
        m.d.sync += Signal().eq(1)
        return m


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"a": In(1).array(1), "a_0": In(1)}, "two ports of Top would both be called a_0"),
        ({"rst": In(1)}, "Top has a port called rst"),
    ],
)
def test_ports_of_one_name_are_refused(members, said):
    with pytest.raises(SystoliteError, match=said):
        convert(Top(members), "top")


def test_a_top_port_may_be_a_constant_but_not_an_expression():
    top = Top({"o": Out(4)})
    top.o = Const(5, 4)
    assert "connect \\o 4'0101" in convert(top, "top")
    top.o = Signal(8)[:4]
    with pytest.raises(SystoliteError, match="port o of Top is an expression"):
        convert(top, "top")
