"""One seed's network or program, on RTL that is stalled, reset and powered up at random."""

import dataclasses
import random
from collections import Counter

import numpy as np

from support.networks import random_inputs, random_network
from support.oracles.reference import reference_layers
from support.rtl import random_bundles, random_programs
from support.varied_networks import varied_network
from systolite.compiler import compile_graph
from systolite.importers import Model
from systolite.importers.tflite import read_tflite
from systolite.references.comparison import compare
from systolite.references.departures import aborts_tflite
from systolite.runtime.runner import Runner
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.rtl.machine import RtlMachine
from systolite_sim.rtl.training import TrainingRtl
from systolite_sim.training.machine import TrainingModel


class _Disturbed:
    """Resets the core in about half of its runs, and then does as a host would: it starts again."""

    def __init__(self, config, memory_bytes, seed, tally):
        self._random, self._tally = random.Random(seed), tally
        super().__init__(
            config,
            memory_bytes,
            latency=self._random.choice([1, 20, 20, 70]),
            stall_percent=self._random.choice([0, 10, 30, 80]),
            seed=seed + 1,
        )

    def start(self, start, end):
        before = self.memory.copy()
        while self._random.random() < 0.5:
            super().start(start, end)
            self._tally["resets in mid-run"] += self.reset(after=int(3000 ** self._random.random()))
            self.memory[:] = before
        super().start(start, end)


class _DisturbedCore(_Disturbed, RtlMachine):
    pass


class _DisturbedTrainingCore(_Disturbed, TrainingRtl):
    pass


def network(config, seed, *, rtl):
    """Every layer against tflite-micro, or for odd seeds the model as a user compiles it."""
    model, tally = random_network(seed), Counter({f"networks on {'rtl' if rtl else 'model'}": 1})
    graph, inputs = read_tflite(model, "test.tflite"), random_inputs(model, seed)
    layers = (layer.output for layer in graph.layers)
    expected = dict(zip(layers, reference_layers(model, inputs), strict=True))
    outputs = graph.outputs if seed % 2 else tuple(expected)
    program = compile_graph(dataclasses.replace(graph, outputs=outputs), config)
    sizes = config, program.memory_bytes
    machine = _DisturbedCore(*sizes, seed, tally) if rtl else ModelMachine(*sizes)
    for tensor, got in zip(outputs, Runner(program, machine).run(inputs), strict=True):
        np.testing.assert_array_equal(got, expected[tensor].reshape(got.shape), tensor.name)
    return tally


def varied(config, seed, *, rtl):
    """A network of any operators and types, held to its reference as ``--check`` holds one."""
    tally = Counter({f"varied networks on {'rtl' if rtl else 'model'}": 1})

    def ours(graph):
        program = compile_graph(graph, config)
        sizes = config, program.memory_bytes
        machine = _DisturbedCore(*sizes, seed, tally) if rtl else ModelMachine(*sizes)
        return Runner(program, machine).run

    data = varied_network(seed)
    check = compare(model := Model(data, "test.tflite"), [random_inputs(data, seed)], ours)
    if "golden" in check.reference:
        assert aborts_tflite(model.graph)
        tally["held to the golden model, as the runtimes would abort"] += 1
    assert check.first_difference is None, check.first_difference
    return tally


def program(config, seed):
    image, start, end = random_programs.random_program(config, seed)
    tally = Counter({"programs on rtl": 1})
    rtl, model = _DisturbedCore(config, len(image), seed, tally), ModelMachine(config, len(image))
    timing = random_programs.run(rtl, image, start, end)
    random_programs.run(model, image, start, end)
    assert model.read(0, len(image)) != image
    np.testing.assert_array_equal(rtl.memory, model.memory)
    assert sum(timing.counters.values()) == (0 if config.compact else timing.cycles)
    return tally


def bundles(config, seed):
    rng, size = np.random.default_rng(seed), random_bundles.memory_bytes(config)
    code, data = random_bundles.random_program(rng, config), random_bundles.random_data(rng, config)
    tally = Counter({"training programs on rtl": 1})
    machines = _DisturbedTrainingCore(config, size, seed, tally), TrainingModel(config, size)
    memories = (random_bundles.run(each, code, data)[0] for each in machines)
    np.testing.assert_array_equal(*(np.frombuffer(each, np.uint32) for each in memories))
    return tally
