"""The zero points' correction, around a model of the matrix unit."""

from collections import deque
from typing import NamedTuple

import numpy as np

from systolite_hdl.inference.zero_points import ZeroPoints
from systolite_sim.golden.arithmetic import Integers

from ..kit.bench import CROSSED, Agent, Bench, testbench
from ..kit.reference import Item
from ..kit.stimulus import small_config
from ..kit.streams import Source

DESIGN = ZeroPoints
VARIANTS = {
    "4x2": small_config(4, 2) | {"latency": 5},
    "2x4": small_config(2, 4) | {"latency": 25},
}


class Tile(NamedTuple):
    weights: Integers
    used: int
    weight_zeros: Integers
    input_zeros: Integers
    packed: int = 0
    is_second_half: bool = False


class Array(Agent):
    """Loads a tile when its shadow is free, and gives each vector's raw sums after the latency."""

    def __init__(self, bench: Bench, tiles: list[Tile], swaps: set[int]) -> None:
        """``swaps`` numbers the vectors that must ask for a tile."""
        super().__init__(bench)
        self._swaps = swaps
        self._to_load = deque(tile for tile in tiles if not tile.is_second_half)
        self._to_use, self._weights = deque(tiles), tiles[0].weights
        self._is_loaded = self._loads = self._ready = False
        self._pauses = bench.random.pauses(bench.backpressure)
        self.vectors = 0

    def drive(self) -> None:
        bench = self.bench
        bench.scramble("raw")
        has_next = self._is_loaded or (bool(self._to_use) and self._to_use[0].is_second_half)
        self._ready = not next(self._pauses) and (has_next or self.vectors not in self._swaps)
        bench.set(o_ready=self._ready, tile=bench.random.bits(bench.codecs["tile"].width) & ~1)
        self._loads = bool(self._to_load) and not self._is_loaded and not next(self._pauses)
        if self._loads:
            tile = self._to_load.popleft()
            zeros = {"used": tile.used, "weights": tile.weight_zeros, "inputs": tile.input_zeros}
            bench.set(tile={"loaded": 1, "packed": tile.packed, "zero_points": zeros})

    def sample(self) -> None:
        bench = self.bench
        if self._ready and bench.get("o_valid"):
            sent = bench.fields("o_payload")
            bench.check("swap", sent["swap"], self.vectors in self._swaps)
            if sent["swap"]:
                tile = self._to_use.popleft()
                self._weights, self._is_loaded = tile.weights, self._is_loaded & tile.is_second_half
            values = np.frombuffer(sent["data"].to_bytes(bench.config.vector_bytes, "little"), "i1")
            raw = values[: bench.config.rows] @ self._weights
            bench.set_at(bench.cycle + bench.latency, raw=raw)
            self.vectors += 1
        self._is_loaded |= self._loads


def random_tiles(bench: Bench) -> list[Tile]:
    random, config, tiles = bench.random, bench.config, list[Tile]()
    while len(tiles) < 25:
        is_second_half = bool(tiles and tiles[-1].packed)
        used = not is_second_half and random.chance(0.6)
        packed = not (used or is_second_half) and random.chance()
        weights, zeros = random.signed(8, config.rows, config.cols), random.signed(8, 2, 2)
        tiles.append(Tile(weights, used, zeros[0], zeros[1], packed, is_second_half))
    return tiles


@testbench(cycles=2500, stalls=CROSSED)
async def centres_both_operands(bench: Bench) -> None:
    random, config, tiles = bench.random, bench.config, random_tiles(bench)
    vectors: list[Item] = []
    expected: deque[Integers] = deque()
    swaps, passed = set[int](), 0
    for tile in tiles:
        swaps.add(passed)
        count = random.between(1, 5)
        passed += count + 2 * tile.used
        weights = tile.weights - np.resize(tile.weight_zeros, config.cols) * tile.used
        for n, values in enumerate(random.signed(8, count, config.vector_bytes)):
            vectors.append({"data": values, "swap": n == 0})
            expected.append((values[: config.rows] - tile.input_zeros[n % 2] * tile.used) @ weights)
    array = Array(bench, tiles, swaps)
    Source(
        bench,
        "i",
        vectors,
        then=lambda _: bench.expect_at(bench.cycle + bench.latency, sums=expected.popleft()),
    )
    await bench.finish()
    bench.check("the number of vectors sent", array.vectors, passed)
