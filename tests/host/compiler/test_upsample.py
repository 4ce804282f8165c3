"""Images that are enlarged by whole factors have the reference's bits, in few cycles."""

import dataclasses

import numpy as np
import pytest

import systolite
from support.configs import LARGE, SQUARE, TALL, TINY, WIDE
from support.networks import Network
from support.operators import Maker, conv, ints, moving, samples_for
from support.oracles.layers import check_layers
from systolite.importers import read_model
from systolite.ir import graph as ir
from systolite_hdl.spec.config import Config

CRAMPED = dataclasses.replace(LARGE, buffer_bytes=2048, count_bits=6)
BOARD = Config.parse("ulx3s-85f")


def resize(op, shape, size, **options):
    result = (shape[0], *size, shape[3])
    return moving(op, shape, [size], result, **{"AlignCorners": False} | options)


def checked(data, config, folder, batch=1):
    (path := folder / "m.tflite").write_bytes(data)
    inputs = samples_for(systolite.compile(path), batch, 0)
    options = {"config": config, "backend": "model"}
    assert systolite.check(path, inputs, **options).first_difference is None
    if batch > 1:
        together = systolite.run(path, inputs, batch=batch, **options).outputs
        np.testing.assert_array_equal(together, systolite.run(path, inputs, **options).outputs)
    return path


@pytest.mark.parametrize("seed", range(36))
def test_bilinear_by_powers_of_two(seed, tmp_path):
    random = np.random.default_rng(seed)
    old, factors = random.integers(2, 9, 2), random.permutation([1, 2, 2, 4, 8])[:2]
    corners, centres = seed % 3 == 0, seed % 3 == 1
    size = ((old - corners) * factors + corners).tolist()
    shape = (1 + (seed % 5 == 0), *old.tolist(), int(random.choice([1, 2, 3, 5, 16, 21])))
    build = resize("RESIZE_BILINEAR", shape, size, AlignCorners=corners, HalfPixelCenters=centres)
    data = build(Maker(seed, "uint8" if seed % 4 == 0 else "int8"))
    assert ir.Upsample in map(type, read_model(data, "m").layers)
    config = [LARGE, SQUARE, CRAMPED, TINY, TALL, WIDE, BOARD][seed % 7]
    checked(data, config, tmp_path, batch=1 + (seed % 11 == 0))


@pytest.mark.parametrize("seed", range(10))
def test_between_other_layers(seed):
    net, channels = Network(seed), [16, 3, 40, 24, 130][seed // 2]
    x = net.conv(net.input((1, 7 + seed, 12, 4)), channels)
    values = net._values[x].repeat(2, axis=2).repeat(2, axis=3)
    options = {"HalfPixelCenters": seed % 3 > 0}
    operands = [x, ints(*values.shape[2:4])]
    y = net._layer("RESIZE_BILINEAR", operands, values, (x.scale, x.zero_point), options)
    net.conv(net.depthwise(y), 8)
    for config in (LARGE, CRAMPED, SQUARE):
        check_layers(net.to_bytes(), config, "model")


def test_weights_of_eight_bits(tmp_path):
    build = resize("RESIZE_BILINEAR", (1, 3, 4, 21), (33, 49), AlignCorners=True)
    checked(build(Maker(0)), LARGE, tmp_path)


@pytest.mark.parametrize(
    ("build", "cycles_a_word"),
    [
        (resize("RESIZE_BILINEAR", (1, 16, 16, 64), (32, 32), HalfPixelCenters=True), 3.3),
        (resize("RESIZE_BILINEAR", (1, 16, 16, 2), (128, 128), HalfPixelCenters=True), 5),
        (resize("RESIZE_NEAREST_NEIGHBOR", (1, 20, 20, 64), (40, 40)), 1.5),
        (
            conv(
                (1, 32, 32, 16),
                (3, 3, 3, 16),
                (1, 64, 64, 3),
                "TRANSPOSE_CONV",
                StrideH=2,
                StrideW=2,
            ),
            12,
        ),
    ],
)
def test_cycles(build, cycles_a_word, tmp_path):
    result = systolite.run(checked(build(Maker(0)), LARGE, tmp_path), config=LARGE, backend="model")
    assert result.cycles[0] <= cycles_a_word * result.outputs[0].nbytes / 16
