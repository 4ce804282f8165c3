"""Random layers that only move values, and a check of them against numpy."""

import math

import numpy as np

from support.products import graph_of, run_graph
from systolite.ir import graph
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece
from systolite.references.golden import open_golden

TYPES = ("int8", "int8", "int8", "int16", "int32", "int64")


def fields(x, shape, *others, name="moved", **more):
    y = Tensor(name=name, shape=tuple(shape), dtype=x.dtype)
    return {"name": name, "op": "MOVE", "inputs": (x, *others), "output": y, **more}


def transpose(x, axes):
    return graph.Transpose(axes=tuple(axes), **fields(x, [x.shape[axis] for axis in axes]))


def rearrange(x, take):
    made = fields(x, take(np.empty(x.shape, np.byte)).shape)
    piece = Piece.between(x, made["output"], take)
    return graph.Rearrange(pieces=(piece,), **made)


def gather(x, indices, axis, batch_dims=0, **more):
    shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    return graph.Gather(axis=axis, batch_dims=batch_dims, **fields(x, shape, indices, **more))


def scatter(x, indices, **more):
    updates = Tensor(name="updates", shape=(indices.size, *x.shape[1:]), dtype=x.dtype)
    return graph.Scatter(**fields(x, x.shape, indices, updates, **more))


def random_bytes(random, shape, dtype):
    return np.frombuffer(random.bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(
        shape
    )


def random_tensor(random, most_bytes):
    dtype, shape = random.choice(TYPES), []
    for _ in range(random.integers(1, 5)):
        room = max(most_bytes // np.dtype(dtype).itemsize // math.prod(shape), 1)
        shape.append(min(int(random.choice([2, 3, 8, 16, room ** random.random() + 1])), room))
    shape = tuple(random.permutation(shape).tolist())
    data = random_bytes(random, shape, dtype) if random.random() < 0.15 else None
    return Tensor(name="x", shape=shape, dtype=dtype, data=data)


def _random_view(random, x):
    steps = random.choice([1, 1, 1, -1, -1, 2, -3], len(x.shape)).tolist()
    starts = [None if random.random() < 0.7 else int(random.integers(n)) for n in x.shape]
    axes = random.permutation(len(steps)) if random.random() < 0.3 else range(len(steps))
    place, repeats = (
        random.integers(len(steps) + 1),
        random.choice([1, 1, 2, 3]) if len(steps) < 5 else 1,
    )

    def take(array):
        part = array[tuple(map(slice, starts, [None] * len(steps), steps))].transpose(axes)
        shape = (*part.shape[:place], repeats, *part.shape[place:])
        return np.broadcast_to(np.expand_dims(part, place), shape)

    return rearrange(x, take)


def _random_indices(random, shape, count, given):
    """The tensor, and whether they count from the end. Its value goes into ``given``."""
    dtype, from_end = random.choice(["int32", "int64"]), bool(random.integers(2))
    values = random.integers(-count * from_end, count, shape, dtype)
    if (kind := random.random()) < 0.2:  # Regular ones.
        values = (
            (np.arange(values.size) // random.integers(1, 3) % count).astype(dtype).reshape(shape)
        )
    tensor = Tensor(name="indices", shape=shape, dtype=dtype, data=values if kind < 0.35 else None)
    given[tensor] = values
    return tensor, from_end


def random_layer(random, x, given):
    rank, kind = (
        len(x.shape),
        random.choice(["transpose", "view", "gather", "scatter"], p=[0.3, 0.3, 0.25, 0.15]),
    )
    if kind == "transpose":
        return transpose(x, random.permutation(rank).tolist())
    if kind == "view":
        return _random_view(random, x)
    axis = int(random.integers(rank)) * (kind == "gather")
    batch_dims = int(random.integers(axis + 1)) * (random.random() < 0.4)
    shape = (*x.shape[:batch_dims], int(random.integers(1, min(x.shape[axis] + 4, 80))))
    indices, from_end = _random_indices(random, shape, x.shape[axis], given)
    if kind == "gather":
        return gather(x, indices, axis, batch_dims, from_end=from_end)
    adds = x.dtype != "int64" and random.random() < 0.3
    return scatter(x, indices, from_end=from_end, adds=adds)


def random_graph(seed, config):
    """A chain of layers, and its inputs. Its tensors may be far larger than a small buffer."""
    random, given, layers = np.random.default_rng(seed), {}, []
    x = random_tensor(random, int(random.choice([300, 2000, min(3 * config.buffer_bytes, 40000)])))
    for _ in range(random.integers(1, 4)):
        layers.append(random_layer(random, x, given))
        x = layers[-1].output
    network = graph_of(*layers)
    outputs = [layer.output for layer in layers[:-1] if random.random() < 0.4] + [x]
    inputs = [given.get(t, random_bytes(random, t.shape, t.dtype)) for t in network.inputs]
    return graph.Graph(inputs=network.inputs, outputs=tuple(outputs), layers=network.layers), inputs


def check(network, inputs, config, backend="model"):
    """Gives the runner, once its outputs are found to be right."""
    runner, outputs = run_graph(network, config, inputs, backend)
    for found, expected in zip(outputs, open_golden(network)(inputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    return runner
