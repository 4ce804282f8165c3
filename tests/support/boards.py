"""Boards that simulate quickly, and what can be done to the bytes on their lines."""

import dataclasses
import random

import numpy as np

import systolite
from support.example import INPUT, MODEL
from systolite_hdl.board.boards import BOARDS

# At 4 MHz a bit takes 4 cycles, so little time goes on simulating the line.
ON_CHIP = dataclasses.replace(BOARDS["ulx3s-12f"], clock_mhz=4)


def with_a_small_core(name):
    """A board with DRAM, whole but for its core's size."""
    settings = "2x2,buffer_bytes=2048,int16_activations=false,vector_lanes=0,data_movement=false"
    config = systolite.Config.parse(f"{settings},dram={BOARDS[name].memory.dram}")
    return dataclasses.replace(BOARDS[name], config=config)


def run(board, model, inputs, **options):
    return systolite.run(model, inputs, backend="board", port=board.port, **options)


def check_example(board, samples=1):
    inputs = np.load(INPUT)[:samples]
    expected = systolite.run(MODEL, inputs, backend="model").outputs[0]
    result = run(board, MODEL, inputs)
    np.testing.assert_array_equal(result.outputs[0], expected)
    return result


class Tap:
    """Counts the bytes that pass, and calls ``action`` once as the count reaches ``at``."""

    def __init__(self, at=None, action=None):
        self.count, self.at, self.action = 0, at, action

    def __call__(self, data):
        if self.at is not None and self.count < self.at <= self.count + len(data):
            self.action()
        self.count += len(data)
        return data


class Noise:
    """Drops, flips or doubles one byte in ``every``."""

    def __init__(self, every):
        self.random, self.every, self.hits = random.Random(every), every, 0

    def __call__(self, data):
        return b"".join(map(self.carry, data))

    def carry(self, byte):
        if self.random.randrange(self.every):
            return bytes([byte])
        self.hits += 1
        return bytes([[], [byte ^ 1 << self.random.randrange(8)], [byte] * 2][self.hits % 3])
