"""A compiled torus of routers delivers every packet once, unchanged and in order."""

import re

import numpy as np
import pytest

from systolite_hdl.errors import SystoliteError
from systolite_hdl.pod.router import EXIT_CYCLES, Router, hop_cycles
from systolite_hdl.spec.pod.network import DIRECTIONS, Network
from systolite_sim.rtl.routers import Cut, deliver

NETWORK = Network(
    data_bytes=4, tag_bits=10, hop_bits=4, cores=2, link_bytes=2, link_latency=2, queue_packets=4
)
STALLS = [(0, 0), (0, 0.7), (0.5, 0.5), (0.9, 0.2)]
"""The share of the time for which senders pause, and receivers."""


def pack(**fields):
    layout = NETWORK.packet
    parts = ((v % (1 << layout[n].width)) << layout[n].offset for n, v in fields.items())
    return np.array(sum(parts), np.uint64)


class Traffic:
    """Each core sends about ``count`` packets, in runs whose tags count up, by the shortest way.

    A run goes to any core, or as many hops away as one of ``steps`` says. No two packets have the
    same data.
    """

    def __init__(self, torus, count, *, steps=None, seed=1):
        random = np.random.default_rng(seed)
        self.torus, (width, height) = torus, torus
        self.cores = width * height * NETWORK.cores
        total = self.cores * count
        lengths = random.choice([1, 1, 1, 2, 3, 20], total)
        run = np.repeat(np.arange(total), lengths)[:total]
        self.sources = np.arange(total) // count
        if steps:
            dx, dy = random.choice(steps, total)[run].T
        else:
            dx, dy = (random.integers(-(n // 2), n - n // 2, total)[run] for n in torus)
            # Half way round is as near one way as the other, so some cores go each way.
            dx, dy = (
                np.where((2 * d == -n) & (self.sources % 3 == 0), -d, d)
                for d, n in ((dx, width), (dy, height))
            )
        core = random.integers(0, NETWORK.cores, total)[run]
        y, x = np.divmod(self.sources // NETWORK.cores, width)
        self.targets = ((y + dy) % height * width + (x + dx) % width) * NETWORK.cores + core
        tag = random.integers(0, 1 << NETWORK.tag_bits, total)[run] + np.arange(total)
        self.expected = pack(tag=tag, core=core, data=random.choice(1 << 32, total, replace=False))
        self.packets = self.expected | pack(dx=dx, dy=dy)

    def deliver(self, **options):
        return deliver(NETWORK, self.torus, np.split(self.packets, self.cores), **options)

    def check(self, arrivals):
        sent, arrived = np.argsort(self.expected), np.argsort(arrivals["packet"])
        assert np.array_equal(arrivals["packet"][arrived], self.expected[sent]), "not once each"
        as_sent = np.empty_like(arrivals)
        as_sent[sent] = arrivals[arrived]
        assert np.array_equal(as_sent["core"], self.targets), "at the wrong core"
        pairs = self.sources * self.cores + self.targets
        by_pair = np.argsort(pairs, kind="stable")
        same_pair = np.diff(pairs[by_pair]) == 0
        assert (np.diff(as_sent["cycle"][by_pair])[same_pair] > 0).all(), "out of order"


@pytest.mark.parametrize(("idle", "backpressure"), STALLS)
def test_a_million_random_packets_on_4x4(idle, backpressure):
    """A quarter of them under each kind of stall."""
    seed = STALLS.index((idle, backpressure))
    traffic = Traffic((4, 4), 7813, seed=seed)
    arrivals = traffic.deliver(idle=idle, backpressure=backpressure, seed=seed)
    traffic.check(arrivals)
    assert len(arrivals) * len(STALLS) >= 1_000_000


RINGS = {
    "east": [(2, 0)],
    "south": [(0, -2)],
    "turning": [(-2, 2)],
    "far": [(3, 0), (0, 3), (-3, -3)],
}


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("backpressure", [0, 0.7])
def test_saturated_rings_keep_moving(ring, backpressure):
    traffic = Traffic((4, 4), 200, steps=RINGS[ring])
    traffic.check(traffic.deliver(backpressure=backpressure))


@pytest.mark.parametrize("torus", [(1, 1), (1, 3), (3, 1), (2, 2), (2, 5), (7, 3)], ids=str)
def test_other_sizes(torus):
    traffic = Traffic(torus, 300)
    traffic.check(traffic.deliver(idle=0.2, backpressure=0.5))


def test_a_lone_packet_takes_the_stated_cycles():
    packets = [np.array([], np.uint64)] * 2 * 15
    packets[0] = pack(dx=np.array([-2]), dy=1, core=1)
    [arrival] = deliver(NETWORK, (5, 3), packets)
    words = NETWORK.header_cycles + NETWORK.data_cycles
    hop = hop_cycles(NETWORK) + NETWORK.link_latency + words
    assert (arrival["core"], arrival["cycle"]) == (2 * (5 + 3) + 1, 3 * hop + EXIT_CYCLES)


@pytest.mark.parametrize("cycle", [0, 150])
@pytest.mark.parametrize(
    ("direction", "far"), list(zip(DIRECTIONS, [(0, 2), (2, 2), (3, 0), (3, 1)], strict=True))
)
def test_a_dead_link_is_named(direction, far, cycle):
    message = f"the link {direction} from chip (3, 2) to chip {far} is dead"
    with pytest.raises(SystoliteError, match="^" + re.escape(message)):
        Traffic((4, 3), 100).deliver(cut=Cut(3, 2, direction, cycle))


def test_the_check_notices_each_kind_of_fault():
    traffic = Traffic((2, 2), 100)
    arrivals = traffic.deliver()
    for field, fault, complaint in (
        ("packet", arrivals["packet"] ^ np.uint64(1), "not once each"),
        ("packet", arrivals["packet"][[1, *range(1, len(arrivals))]], "not once each"),
        ("core", arrivals["core"] ^ 1, "at the wrong core"),
        ("cycle", -arrivals["cycle"], "out of order"),
    ):
        faulty = arrivals.copy()
        faulty[field] = fault
        with pytest.raises(AssertionError, match=complaint):
            traffic.check(faulty)


class RouterWithNoBubble(Router):
    """A packet that enters a ring may take a queue's last place."""

    def _queue(self, m, name, link):
        output, _, may_continue = super()._queue(m, name, link)
        return output, may_continue, may_continue


@pytest.mark.slow
@pytest.mark.parametrize("ring", RINGS)
def test_without_the_bubble_a_ring_deadlocks(ring):
    with pytest.raises(SystoliteError, match="deadlocked"):
        Traffic((4, 4), 200, steps=RINGS[ring]).deliver(router=RouterWithNoBubble)
