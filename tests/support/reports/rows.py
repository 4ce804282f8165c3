"""What must hold of each layer's figures, wherever they are shown."""

import numpy as np

from systolite.reports.profile.energy import read_prices
from systolite.reports.profile.page import page_data
from systolite.reports.profile.timeline import spans
from systolite.reports.profile.work import work_of


def assert_each_row_is_possible(result):
    cells, data = result.config.products, page_data(result, read_prices(), "")
    assert sum(layer.cycles for layer in result.layers) == result.cycles[0]
    assert data["cycles"] == sum(timing.cycles for timing in result.timings)
    for layer, row in zip(result.layers, data["layers"], strict=True):
        vectors = row.work["vectors"]
        assert layer.macs <= cells * layer.cycles, layer
        assert row.macs <= row.work["mac"] <= cells * vectors <= cells * row.cycles, layer
        assert result.batch > 1 or row.cycles == layer.cycles
        assert result.backend != "rtl" or row.split[0] == vectors, layer
    for job, _, cycles in spans(result.program, result.timings):
        assert work_of(job, result.config)["vectors"] <= len(cycles)
    roof = np.log(data["roofline"].line).T
    for point in data["roofline"].points:
        assert np.log(point.y) <= np.interp(np.log(point.x), *roof) + 1e-9, point
