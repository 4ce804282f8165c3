"""Lowers PReLU to passes of the activation unit, which is quicker where that has every lane.

The results on the two sides of zero are made apart and added, as one of them is always 0. If the
slopes have one sign, a clamp cuts the falling side off at 0. If not, a table does so first.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from systolite.ir import graph
from systolite.ir.graph import Scale
from systolite_hdl.spec.config import Config

from ..operations import ADD_SHIFT, Operation, table_lookup
from .elementwise import lower_add, lower_multiply


def lower_sides(
    number: int, layer: graph.Layer, sides: graph.Sides, config: Config
) -> Iterator[Operation]:
    [x], y, slopes = (t for t in layer.inputs if not t.is_constant), layer.output, sides.slopes
    assert slopes.data is not None
    (low, high), signs = y.dtype.limits, slopes.data.astype(int) - slopes.zero_point
    above, below = (dataclasses.replace(y, initial=None) for _ in range(2))
    yield table_lookup(number, x, above, sides.rising)
    if signs.min() >= 0:
        high = y.zero_point
    elif signs.max() <= 0:
        low = y.zero_point
    else:
        whole, x = x, dataclasses.replace(x, name=y.name, initial=None)
        yield table_lookup(number, whole, x, np.minimum(x.dtype.codes(), x.zero_point))
    falling = graph.Multiply(
        name=layer.name,
        op=layer.op,
        inputs=(x, slopes),
        output=below,
        scale=sides.scale,
        clamp=(low, high),
    )
    yield from lower_multiply(number, falling, config)
    both = graph.Add(
        name=layer.name,
        op=layer.op,
        inputs=(above, below),
        output=y,
        second_scale=Scale.of(1 / 2),
        scale=Scale.of(2**-ADD_SHIFT),
    )
    yield from lower_add(number, both, config)
