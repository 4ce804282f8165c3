"""The model of a pod: what remote DMA moves, what is refused, and how long it takes."""

import re

import numpy as np
import pytest

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.assembly import assemble
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_sim.golden.races import Race
from systolite_sim.machine import CoreFault
from systolite_sim.pod.machine import PodModel
from systolite_sim.timing.training.links import HOP_CYCLES
from systolite_sim.training.machine import TrainingModel

CORE = TrainingConfig(lanes=4, sublanes=2, vector_memory_bytes=1 << 17)
CODE, WORDS = 1 << 14, 64
ROUTES = {"east": (1, 0), "west": (-1, 0), "north": (0, 1), "south": (0, -1), "here": (0, 0)}


def pod_of(x, y=1, **settings):
    return PodConfig(core=CORE, torus=(x, y), **settings)


def run(pod, *texts, model=None, mirrored=False):
    """Runs one text on all cores, or one on each. A memory's first words count from 1000 × core."""
    model = model or PodModel(pod, 1 << 20, mirrored=mirrored)
    routes = {name: hex(pod.remote(*hops)) for name, hops in ROUTES.items()}
    codes = [assemble(f"{t} / halt".format(**routes).replace("/", "\n"), pod.core) for t in texts]
    for core, memory in enumerate(model.memory):
        code = codes[core % len(codes)]
        memory[CODE : CODE + len(code)] = np.frombuffer(code, np.uint8)
        memory.view(np.uint32)[:WORDS] = data(core)
    model.start(CODE, CODE + max(map(len, codes)))
    return model, model.wait()


def data(core):
    return 1000 * core + np.arange(WORDS)


def shift(address, shape=f"length={WORDS}"):
    return (
        f"mov s1, {hex(address + 100)} | mov s2, 100 / dma_in s0, s0, length={WORDS} / wait"
        f"/ dma_out s1, s0, {shape}, flag=1 / wait flag=1 / dma_out s0, s2, length={WORDS}"
    )


def results(model):
    return model.memory.view(np.uint32)[:, :WORDS]


# Data and flags


@pytest.mark.parametrize(
    ("torus", "cores", "hops"),
    [
        ((1, 1), 1, (1, 0, 0)),
        ((2, 2), 1, (0, 1, 0)),
        ((4, 1), 1, (-1, 0, 0)),
        ((3, 4), 1, (2, -3, 0)),
        ((3, 2), 2, (1, 1, 0)),
        ((3, 2), 2, (-1, 0, 1)),
        ((1, 1), 2, (0, 0, 1)),
    ],
)
def test_ring_shift(torus, cores, hops):
    pod = pod_of(*torus, cores_per_chip=cores)
    model, _ = run(pod, shift(pod.remote(*hops)))
    sent = np.array([data(core) for core in range(pod.cores)]).reshape(*torus[::-1], cores, WORDS)
    expected = np.roll(sent, hops, axis=(1, 0, 2)).reshape(-1, WORDS)
    assert np.array_equal(results(model), expected)


def test_strided_rows():
    pod = pod_of(2)
    shape = "length=3, rows=4, memory_step=7, vector_step=5"
    model, _ = run(pod, shift(pod.remote(1, 0), shape))
    expected = np.zeros(WORDS)
    for row in range(4):
        expected[7 * row : 7 * row + 3] = data(1)[5 * row : 5 * row + 3]
    assert np.array_equal(results(model)[0], expected)


def test_a_block_goes_all_the_way_round():
    laps = (
        f"mov s1, {{east}} | mov s9, 5 / dma_in s0, s0, length={WORDS} / wait"
        f"/ top: add s1, s1, {WORDS} | sub s9, s9, 1 / dma_out s1, s2, length={WORDS}, flag=1"
        f"/ wait flag=1 | add s2, s2, {WORDS} | bnz s9, top / dma_out s0, s2, length={WORDS}"
    )
    model, _ = run(pod_of(5), laps)
    assert np.array_equal(results(model), [data(core) for core in range(5)])


ROUTED = "mov s1, {east} | mov s2, {west} / mov s3, 64 | mov s4, {here}"
EAST, WEST = "dma_out s1, s3, length=8", "dma_out s2, s3, length=8"
"""Each writes the first words of a neighbour."""
TELL_EAST, TELL_WEST = (f"add s5, {route}, 200 / dma_out s5, s3" for route in ("s1", "s2"))
"""Each writes a spare word."""


def each(*texts, model=None):
    return run(pod_of(len(texts)), *(f"{ROUTED} / {text}" for text in texts), model=model)


@pytest.mark.parametrize(("flag", "sent"), [(3, 11), (12, 4)])
def test_a_transfer_raises_one_flag_on_each_side(flag, sent):
    send = f"{EAST}, flag={flag}"
    each(f"{send} / wait flag={sent}", f"wait flag={flag}")
    with pytest.raises(SystoliteError, match=f"of core 0, .*flag {flag} will only reach 0"):
        each(f"{send} / wait flag={flag}", f"wait flag={flag}")
    with pytest.raises(SystoliteError, match=f"of core 1, .*flag {sent} will only reach 0"):
        each(send, f"wait flag={sent}")


def test_a_deadlock_names_each_bundle_once():
    first, second = f"wait flag=1 / {EAST}, flag=1", f"nop / wait flag=1 / {EAST}, flag=1"
    with pytest.raises(SystoliteError) as error:
        each(first, first, second, second)
    assert re.findall(r"bundle (\d) of core (\d)", str(error.value)) == [("2", "0"), ("3", "2")]


def test_memory_is_committed_lazily():
    model = PodModel(pod_of(8, 8), 1 << 30)
    run(model.pod, shift(model.pod.remote(0, 1)), model=model)
    assert model.memory.shape == (64, 1 << 30) and results(model)[8, 5] == 5


# Races

LOAD, STORE = "vload v1, s0", "vstore v1, s0"
RACES = {
    "a load before the flag": ([EAST, f"{LOAD} / wait"], [EAST, f"wait / {LOAD}"]),
    "a store before the flag": ([EAST, f"{STORE} / wait"], [EAST, f"{STORE}, offset=8 / wait"]),
    "a load after leave to write": (
        [f"wait / {EAST}", f"{TELL_WEST} / {LOAD} / wait"],
        [f"wait / {EAST}", f"{LOAD} / {TELL_WEST} / wait"],
    ),
    "a dma_in that is still open": (
        [f"wait / {EAST}", f"dma_in s0, s0, flag=1 / {TELL_WEST} / wait"],
        [f"wait / {EAST}", f"dma_in s0, s0, flag=1 / wait flag=1 / {TELL_WEST} / wait"],
    ),
    "a dma_out behind leave to write": (
        [f"wait / {EAST}", f"{TELL_WEST} / dma_out s0, s0, flag=1 / wait"],
        [f"wait / {EAST}", f"dma_out s0, s0, flag=1 / {TELL_WEST} / wait"],
    ),
    "a source that has not left": (
        [f"{EAST} / vstore v1, s3", "wait"],
        [f"{EAST} / wait flag=8 / vstore v1, s3", "wait"],
    ),
    "a transfer onto its own source": (
        ["add s4, s4, 4 / dma_out s4, s0, length=5 / wait"],
        ["add s4, s4, 4 / dma_out s4, s0, length=4 / wait"],
    ),
    "two senders to words that are read": (
        [EAST, f"wait count=2 / {LOAD}", WEST],
        [EAST, f"wait count=2 / {LOAD}, offset=8", WEST],
    ),
    "two routes from one sender": (
        [f"{EAST}, flag=1 / {TELL_WEST}", f"wait / {LOAD} / wait flag=1"],
        [f"{EAST}, flag=1 / {TELL_EAST}", f"wait / {LOAD} / wait flag=1"],
    ),
    "a flag that two senders raise": (
        [EAST, f"wait / {LOAD} / wait", TELL_WEST],
        [EAST, f"wait / wait / {LOAD}", TELL_WEST],
    ),
    "a second sender that need not be later": (
        [EAST, f"{TELL_EAST} / wait / {LOAD} / wait", f"wait / {TELL_WEST}"],
        [EAST, f"wait / {TELL_EAST} / {LOAD} / wait", f"wait / {TELL_WEST}"],
    ),
    "a chain through a third core": (
        [f"wait / {EAST}", f"{LOAD} / {TELL_EAST} / wait", f"{TELL_EAST} / wait"],
        [f"wait / {EAST}", f"{LOAD} / {TELL_EAST} / wait", f"wait / {TELL_EAST}"],
    ),
    "a flag shared with dma_in": (
        [f"dma_in s0, s0 / wait / {LOAD} / wait", TELL_WEST],
        [f"dma_in s0, s0 / wait / wait / {LOAD}", TELL_WEST],
    ),
    "a flag shared with dma_in, for memory": (
        ["dma_in s0, s0 / wait / dma_out s0, s3, flag=1 / wait", TELL_WEST],
        ["dma_in s0, s0 / wait / wait / dma_out s0, s3, flag=1", TELL_WEST],
    ),
    "rows that interleave": (
        ["dma_out s1, s3, length=4, rows=3, memory_step=8", f"{LOAD}, offset=5, stride=8 / wait"],
        ["dma_out s1, s3, length=4, rows=3, memory_step=8", f"{LOAD}, offset=4, stride=8 / wait"],
    ),
    "a halt before the landing": ([EAST, "nop"], [EAST, "wait"]),
}


@pytest.mark.parametrize("name", RACES)
def test_races_whichever_core_runs_first(name):
    racing, safe = RACES[name]
    for turn in range(len(safe)):
        model, _ = each(*safe[turn:], *safe[:turn])
        with pytest.raises(Race, match=r"^bundle \d+ of core \d, `.*`, has no defined result"):
            each(*racing[turn:], *racing[:turn], model=model)


def test_a_race_names_both_sides():
    message = "bundle 3 of core 1, .* vload races with the remote dma_out of bundle 2 of core 0 "
    with pytest.raises(Race, match=message + "for word 6 of core 1's"):
        each(EAST, f"{LOAD}, offset=8 / {LOAD}, offset=6 / wait")


def test_barriers_with_both_neighbours_must_alternate_their_flags():
    def laps(other):
        barrier = f"{TELL_EAST}, flag=F / {TELL_WEST}, flag=F / wait flag=F, count=2"
        body = [barrier.replace("F", "1"), EAST, barrier.replace("F", other), "wait", LOAD]
        return [f"mov s9, 4 / top: sub s9, s9, 1 / {' / '.join(body)} / bnz s9, top"] * 4

    each(*laps("2"))
    with pytest.raises(Race):
        each(*laps("1"))


# Faults


@pytest.mark.parametrize(
    ("text", "unit", "message"),
    [
        ("add s1, s1, 32765 / dma_out s1, s0, length=4", Unit.STORE, "32768 of core 2's vector"),
        ("mov s3, 32765 / dma_out s1, s3, length=4", Unit.STORE, "32768 of the vector memory"),
        ("dma_in s1, s0", Unit.LOAD, "of memory"),
        ("vload v1, s0, offset=-1", Unit.ACTIVATION, "leaves the vector memory"),
    ],
)
def test_a_fault_names_its_core(text, unit, message):
    with pytest.raises(CoreFault, match=f"of core 1, .*{message}") as error:
        each("nop", text, "nop")
    assert error.value.unit == unit


def test_a_lone_core_has_no_remote_addresses():
    code = assemble(f"mov s1, {hex(pod_of(1).remote(0, 0))}\ndma_out s1, s0\nhalt", CORE)
    model = TrainingModel(CORE, 4096)
    model.write(0, code)
    model.start(0, len(code))
    with pytest.raises(CoreFault, match="address out of range in the store unit"):
        model.wait()


# Cycles

LONG = 4096


def cycles(pod, *hops, length=LONG, before="nop", after="nop"):
    """Of a transfer by each of the ``hops``, all at once."""
    sends = [
        f"mov s1, {hex(pod.remote(*hop) + LONG * (1 + n))} / dma_out s1, s0, length={length}"
        for n, hop in enumerate(hops)
    ]
    text = f"{before} / {' / '.join(sends)} / {after} / tag value=7 / wait count={len(hops)}"
    whole, mirrored = (run(pod, text, mirrored=each)[1] for each in (False, True))
    assert (whole.cycles, whole.tags) == (mirrored.cycles, mirrored.tags)
    assert set(whole.tags) == {0, 7} and sum(whole.tags.values()) == whole.cycles
    return whole.cycles


@pytest.mark.parametrize(
    ("settings", "hops", "bytes_a_cycle"),
    [
        ({}, [(1, 0)], 4),
        ({"link_bytes": 1}, [(0, -1)], 1),
        ({}, [(2, 0)], 2),
        ({}, [(1, -3)], 4 / 3),
        ({}, [(1, 0), (1, 0)], 2),
        ({"cores_per_chip": 2}, [(1, 0)], 2),
        ({"cores_per_chip": 2}, [(0, 0, 1)], CORE.bus_bytes),
    ],
)
def test_long_transfers_go_at_the_rate_of_the_links(settings, hops, bytes_a_cycle):
    pod = pod_of(3, 2, **settings)
    bound, taken = 4 * LONG / bytes_a_cycle, cycles(pod, *hops)
    assert bound < taken < bound + 250
    assert taken - cycles(pod, *hops, length=LONG // 2) == pytest.approx(bound / 2, rel=0.01)


def test_links_work_side_by_side_as_far_as_their_queues_reach():
    pod, four = pod_of(3, 3), [(1, 0), (-1, 0), (0, 1), (0, -1)]
    queue = pod.network.queue_packets * CORE.bus_bytes // 4
    assert cycles(pod, *four, length=queue) < 1.5 * cycles(pod, four[0], length=queue)
    assert cycles(pod, *four) > 3.5 * LONG


def test_each_hop_adds_the_wire_and_a_stored_packet():
    pod = pod_of(4, link_latency=100)
    packet = pod.network.data_cycles + pod.network.header_cycles
    added = cycles(pod, (2, 0), length=1) - cycles(pod, (1, 0), length=1)
    assert added == 100 + packet + HOP_CYCLES


def test_stores_hold_up_landing_words_which_hold_up_dma_in():
    pod, beats = pod_of(1), 4 * LONG // CORE.bus_bytes
    lap = "vstore v0, s2 / " * 32  # Written out in full, they would wait for their own fetch.
    stores = f"mov s9, {beats // 32} / lap: sub s9, s9, 1 / {lap} bnz s9, lap"
    for rival in (stores, f"dma_in s0, s2, length={LONG}, flag=1"):
        assert 2 * beats < cycles(pod, (0, 0), before="mov s2, 20000", after=rival) < 3.3 * beats
