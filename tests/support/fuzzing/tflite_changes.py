"""Changes to a ``.tflite`` model that leave its flatbuffer whole."""

import copy
from unittest import mock

import numpy as np

import tflite_writer
from support.damage import ODD_FLOATS, odd_number
from systolite.importers.tflite.file import unpack
from systolite.importers.tflite.operators import READERS
from tflite_writer import Subgraph, write_tflite

_TYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "string"]


def described(build):
    """The operators and tensors that a builder of models gives the writer."""
    with mock.patch.object(tflite_writer, "_subgraph", wraps=tflite_writer._subgraph) as write:
        build()
    return write.call_args_list[0].args[1]


def written(graph):
    return write_tflite(graph.operators, inputs=graph.inputs, outputs=graph.outputs)


def changed(graph, rng):
    """The file for a graph that has a few changes."""
    while True:
        other = copy.deepcopy(graph)
        try:
            for _ in range(rng.choice([1, 1, 2, 3])):
                rng.choice(_CHANGES)(rng.choice(list(_graphs(other))), rng)
            return written(other)
        except (AttributeError, IndexError, OverflowError, RuntimeError, TypeError, ValueError):
            continue  # There was nothing to change, or the schema's field cannot hold the value.


def with_a_bad_index(data, rng):
    """A tensor's number is another's, or none's. The arrays are views of the bytes."""
    file = unpack(data := bytearray(data), "model")
    lists = [each for op in file.operators for each in (op.inputs, op.outputs)]
    numbers = rng.choice([each for each in (*lists, file.inputs, file.outputs) if each.size])
    numbers[rng.randrange(numbers.size)] = rng.randint(-2, len(file.tensors))
    return bytes(data)


def _graphs(graph):
    yield graph
    for value in (value for operator in graph.operators for value in operator.options.values()):
        if isinstance(value, Subgraph):
            yield from _graphs(value)


def _tensors(graph):
    operands = (t for op in graph.operators for t in (*op.inputs, *op.outputs, *op.intermediates))
    return list(dict.fromkeys(filter(None, operands)))


def _reshape(tensor, shape):
    """A constant keeps a value for each place, if they are few."""
    tensor.shape = tuple(shape)
    if tensor.data is not None and all(n >= 0 for n in shape) and np.prod(shape, dtype=float) < 1e4:
        tensor.data = np.resize(tensor.data, shape) if max(shape, default=0) < 1e4 else tensor.data


def _one_shape(graph, rng):
    tensor = rng.choice(_tensors(graph))
    old, at = tensor.shape, rng.randint(0, len(tensor.shape))
    middle = rng.choice([(), (odd_number(int(old[at - 1]) if old else 1, rng),), (1, 1, 1, 1)])
    _reshape(tensor, (*old[:at], *middle, *old[at + rng.randrange(2) :]))


def _a_length_everywhere(graph, rng):
    """The shapes still agree, so the change gets past the checks that compare them."""
    old = int(rng.choice(rng.choice(_tensors(graph)).shape))
    new = odd_number(old, rng)
    for tensor in _tensors(graph):
        if old in tensor.shape:
            _reshape(tensor, [new if length == old else length for length in tensor.shape])


def _type(graph, rng):
    old, new = rng.choice(_tensors(graph)), rng.choice(_TYPES)
    alike = [tensor for tensor in _tensors(graph) if tensor.dtype == old.dtype]
    for tensor in rng.choice([[old], alike]):
        tensor.dtype = new
        if tensor.data is not None and new != "string":
            tensor.data = tensor.data.astype(new)


def _quantisation(graph, rng):
    tensor = rng.choice(_tensors(graph))
    scale = rng.choice([None, [0.5, 0.25], rng.choice(ODD_FLOATS), 10 ** rng.uniform(-12, 12)])
    choices = [{"scale": scale}] * 3 + [
        {name: odd_number(0, rng)} for name in ("zero_point", "axis")
    ]
    vars(tensor).update(rng.choice(choices))


def _kind(graph, rng):
    tensor = rng.choice(_tensors(graph))
    signature = tuple(rng.choice([length, -1]) for length in tensor.shape)
    choices = [{"variable": not tensor.variable}, {"data": None}, {"signature": signature}]
    vars(tensor).update(rng.choice(choices))


def _constant(graph, rng):
    """The shortest are the likeliest, as they hold axes, sizes and indices."""
    constants = [tensor for tensor in _tensors(graph) if tensor.data is not None]
    [tensor] = rng.choices(constants, [1 / (1 + each.data.size) for each in constants])
    tensor.data, at = np.array(tensor.data), rng.randrange(tensor.data.size or 1)
    tensor.data.flat[at] = odd_number(tensor.data.flat[at].item(), rng)


def _option(graph, rng):
    options = rng.choice(graph.operators).options
    name = rng.choice(list(options))
    options[name] = odd_number(options[name], rng)


def _operand(graph, rng):
    operator = rng.choice(graph.operators)
    operands = rng.choice([operator.inputs, operator.outputs])
    at, other = rng.randint(0, len(operands)), rng.choice(_tensors(graph))
    operands[at : at + 1] = rng.choice([[], [None], [other], [other, other]])


def _operator(graph, rng):
    operator = rng.choice(graph.operators)
    operator.op, operator.options = rng.choice(sorted(READERS)), {}


_CHANGES = [_one_shape, _a_length_everywhere, _type, _quantisation, _constant, _option] * 2
_CHANGES += [_kind, _operand, _operator]
