"""What each instruction declares that it reads and writes, against what the golden model does."""

import copy
import gc
import random

import numpy as np
import pytest

from support.configs import COMPACT, TALL, TINY, WIDE
from support.rtl.random_programs import DATA_BYTES, random_program
from systolite_hdl.cores import kind_of
from systolite_hdl.spec import isa
from systolite_hdl.spec.accesses import Space
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import decode, legal_values
from systolite_hdl.spec.movement import IndexedTransfer
from systolite_hdl.spec.operands import Unit
from systolite_sim.golden import walks
from systolite_sim.golden.datapath import Datapath, RowQueue
from systolite_sim.golden.races import Region
from systolite_sim.golden.tensor_datapath import TensorDatapath

TENSOR = Config(rows=2, cols=2, format="int8", buffer_bytes=1024)


class Listener:
    """Takes the race detector's place, and notes the bytes that it would be told of."""

    def begin(self, unit):
        self.touched = []

    def access(self, unit, space, addresses, *, writes):
        region = Region.of(addresses)
        addresses = region.addresses().ravel()
        assert ((region.start <= addresses) & (addresses < region.stop)).all()
        self.touched.append((Space(space), writes, addresses))


def inference_jobs(config, seed):
    image, start, end = random_program(config, seed)
    code = decode(image[start:end], config)
    datapath = Datapath(config, np.frombuffer(image, np.uint8).copy())
    return datapath, [job for job in code if isinstance(job, isa.Job)]


def tensor_jobs(config, seed):
    pick = random.Random(seed).randint
    groups, chunks, rows, add = pick(1, 3), pick(1, 3), pick(1, 5), seed % 2
    weights = groups * chunks * config.rows * config.row_bytes
    sums = {"length": groups * rows * config.sums_bytes}
    places = [pick(0, 99) * config.sums_bytes for _ in range(3)]
    steps = {"memory_step": pick(0, 300), "buffer_step": pick(0, 300)}
    jobs = [
        isa.ReadHostMemory(memory=pick(0, 99), buffer=pick(0, 9), length=250, rows=3, **steps),
        isa.ReadWeights(memory=places[0], length=weights, depth=config.rows),
        *[isa.ReadAddends(memory=places[1], **sums)] * add,
        isa.Mma(
            address=pick(9, 99),
            rows=rows,
            row_step=pick(0, 30),
            chunks=chunks,
            groups=groups,
            add=add,
        ),
        isa.WriteSums(memory=places[2], **sums),
    ]
    memory = np.random.default_rng(seed).integers(0, 256, DATA_BYTES, np.uint8)
    return TensorDatapath(config, memory), jobs


def declared(job, datapath, space, *, writes):
    """A flag for each byte of a space."""
    flags = np.zeros(len(getattr(datapath, space.value)), bool)
    for access in job.accesses(datapath.config):
        flags[access.span] |= (access.space, access.writes) == (space, writes)
    return flags


def inner_state(datapath):
    """All that it holds outside memory and the buffer."""
    held = [value for name, value in vars(datapath).items() if name not in ("memory", "buffer")]
    queues = [copy.deepcopy(each) for each in held if isinstance(each, RowQueue)]
    arrays = [each for each in held if isinstance(each, np.ndarray)]
    return arrays + [queue.pop(queue.rows) for queue in queues if queue.rows]


def run_with_all_else_inverted(job, datapath):
    """A twin has other bits wherever ``job`` says that it does not read. Its effect is the same."""
    twin = copy.deepcopy(datapath)
    for space in Space:
        getattr(twin, space.value)[~declared(job, twin, space, writes=False)] ^= 0xFF
    before = copy.deepcopy([datapath, twin])
    datapath.run(job)
    twin.run(job)
    np.testing.assert_equal(inner_state(twin), inner_state(datapath), f"{job} reads more")
    for space in Space:
        old, old_twin, new, new_twin = (getattr(d, space.value) for d in (*before, datapath, twin))
        changed = (old != new) | (old_twin != new_twin)
        assert declared(job, datapath, space, writes=True)[changed].all(), f"{job} writes more"
        assert (new == new_twin)[changed].all(), f"{job} reads more"


@pytest.mark.parametrize(
    ("config", "make"),
    [*((config, inference_jobs) for config in (TINY, WIDE, TALL)), (TENSOR, tensor_jobs)],
    ids=["2x2", "2x8", "8x2", "tensor"],
)
def test_an_instruction_touches_what_it_declares_and_no_more(config, make):
    tried = set()
    for seed in range(16):
        datapath, jobs = make(config, seed)
        datapath.reset(listener := Listener())
        for job in jobs:
            tried.add(type(job))
            run_with_all_else_inverted(job, datapath)
            accesses = job.accesses(config)
            if isinstance(job, isa.Matmul):  # Its span is only a bound, as padding is not read.
                [(_, _, addresses)] = listener.touched
                assert len(addresses) <= accesses[0].traffic
                continue
            groups = job.groups if isinstance(job, isa.Mma) else 1  # The model reads once for all.
            heard = [
                (space.value, writes, at.min(), at.max() + 1, at.size * groups)
                for space, writes, at in listener.touched
            ]
            said = [
                (a.space.value, a.writes, a.span.start, a.span.stop, a.traffic) for a in accesses
            ]
            if isinstance(job, IndexedTransfer):  # The model notes its whole table, as one run.
                said[0] = (*said[0][:4], said[0][3] - said[0][2])
            assert sorted(said) == sorted(heard), job
    assert tried == {form for form in isa.instructions_of(config) if issubclass(form, isa.Job)}


def test_a_matmul_s_span_holds_its_reads_even_where_its_offsets_wrap():
    rng, legal, wrapped = random.Random(0), legal_values(isa.Matmul, COMPACT), 0
    for _ in range(2000):
        operands = {name: rng.choice(values) for name, values in legal.items()}
        counts = ("groups", "kernel_rows", "kernel_cols", "chunks", "rows", "cols")
        job = isa.Matmul(**operands | {name: rng.randint(1, 4) for name in counts})
        walk, [access] = walks.matmul(job, COMPACT), job.accesses(COMPACT)
        read = walk.addresses[walk.used]
        assert ((access.span.start <= read) & (read < access.span.stop)).all(), job
        wrapped += read.size and job.y >= job.height
    assert wrapped


@pytest.mark.parametrize(
    ("declarations", "missing"),
    [
        ({}, "runs_on"),
        ({"runs_on": Unit.ACTIVATION}, "accesses"),
        ({"runs_on": Unit.MATRIX, "accesses": lambda self, config: []}, "vectors"),
    ],
)
def test_a_class_inherits_no_declaration(declarations, missing):
    with pytest.raises(TypeError, match=f"Toy must declare its `{missing}`"):
        type("Toy", (isa.Activate,), {"opcode": isa.Opcode.BLANK} | declarations)


@pytest.mark.filterwarnings("ignore:.* created but never used")
@pytest.mark.parametrize("config", [TINY, COMPACT, TENSOR], ids=["2x2", "compact", "tensor"])
@pytest.mark.parametrize("unit", [Unit.LOAD, Unit.ACTIVATION, Unit.SEQUENCER], ids=str)
def test_no_core_is_built_with_an_instruction_that_it_has_no_logic_for(config, unit, monkeypatch):
    toy = type("Toy", (isa.Form,), {"opcode": isa.Opcode.BLANK, "runs_on": unit, "accesses": None})
    forms = (*isa.instructions_of(config), toy)
    monkeypatch.setattr("systolite_hdl.queued.sequencer.instructions_of", lambda _: forms)
    with pytest.raises(NotImplementedError, match=f"{unit.name.lower()} unit .* no logic for Toy"):
        kind_of(config)(config).elaborate(None)
    gc.collect()  # The half-built core warns now, and not in a later test.
