"""Programs that go wrong end the same way on the RTL and the model, and the next one runs."""

import pytest

from support.configs import TINY
from systolite_hdl.spec.assembly import assemble
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import Fault
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.machine import CoreFault, Hang
from systolite_sim.rtl.machine import RtlMachine

CODE = 512
COPY = """
    read_host_memory memory=0 buffer=3 length=5
    sync unit=store on=load count=1
    write_host_memory memory=101 buffer=3 length=5
    halt
"""


@pytest.fixture(params=[ModelMachine, RtlMachine])
def machine(request):
    machine = request.param(TINY, 1024)
    yield machine
    machine.write(0, b"hello")
    run(machine, COPY)
    assert machine.read(101, 5) == b"hello"


def run(machine, listing, tail=b""):
    code = assemble(listing, TINY) + tail
    machine.write(CODE, code)
    machine.start(CODE, CODE + len(code))
    machine.wait()


@pytest.mark.parametrize(
    ("line", "unit"),
    [
        ("matmul address=0 width=2 depth=2", "matrix"),
        ("activate address=0 channels=2", "activation"),
        ("load_table", "activation"),
        ("sync unit=store on=load count=1", "store"),
        ("read_weights memory=0 length=512 depth=2\n" * 9, "weights"),
    ],
    ids=lambda text: text.split()[0],
)
def test_a_hang_names_the_unit_and_the_instruction(machine, line, unit):
    listing = f"nop\n{line}\nwrite_host_memory memory=1000 buffer=0 length=1\nhalt"
    message = rf"the {unit} unit never gets past instruction \d, `{line.split()[0]}"
    with pytest.raises(Hang, match=message):
        run(machine, listing)


@pytest.mark.parametrize(
    ("listing", "unit"),
    [
        ("read_host_memory memory=1020 buffer=0 length=5\nhalt", Unit.LOAD),
        ("read_host_memory memory=0 buffer=4092 length=5\nhalt", Unit.LOAD),
        ("write_host_memory memory=1024 buffer=0 length=1\nhalt", Unit.STORE),
        ("read_weights memory=1024 length=2 depth=1\nhalt", Unit.WEIGHTS),
        ("nop", Unit.SEQUENCER),
    ],
)
def test_an_address_out_of_range(machine, listing, unit):
    with pytest.raises(CoreFault, match="address out of range") as caught:
        run(machine, listing)
    assert (caught.value.fault, caught.value.unit) == (Fault.ADDRESS_OUT_OF_RANGE, unit)


def test_an_illegal_instruction(machine):
    with pytest.raises(CoreFault, match="illegal instruction in the sequencer"):
        run(machine, "nop", tail=b"\xee" * 8)


@pytest.mark.parametrize(
    ("line", "unit"),
    [
        ("move source=4 target=99 length=1 rows=3 source_step=-3 target_step=1", Unit.LOAD),
        ("transpose source=0 target=4090 length=3 rows=2 target_step=3", Unit.LOAD),
        ("read_transposed memory=1020 buffer=0 length=5 buffer_step=1", Unit.LOAD),
        ("gather memory=0 buffer=9 length=1 memory_step=1024 indices=0 count=2", Unit.LOAD),
        (
            "gather memory=0 buffer=9 length=1 memory_step=1 indices=4094 count=4294967295",
            Unit.LOAD,
        ),
        # Neither of these addresses may wrap round to a valid one.
        ("scatter memory=2 buffer=9 length=1 memory_step=4294967295 indices=0 count=2", Unit.STORE),
        (
            "gather memory=0 buffer=99 length=1 rows=2 memory_step=1 buffer_step=8191 indices=0 "
            "count=2",
            Unit.LOAD,
        ),
    ],
)
def test_a_copy_or_an_indexed_transfer_that_leaves_its_space(machine, line, unit):
    machine.write(0, bytes([1, 0, 0, 0] * 2))
    load = "read_host_memory memory=0 buffer=0 length=8"
    with pytest.raises(CoreFault) as caught:
        run(machine, f"{load}\nsync unit={unit.name.lower()} on=load count=1\n{line}\nhalt")
    assert (caught.value.fault, caught.value.unit) == (Fault.ADDRESS_OUT_OF_RANGE, unit)
