"""The settings of each core that has a name. A board's core has the board's name."""

from .settings import Value

KIB = 1024

WITHOUT_OPTIONAL_UNITS: dict[str, Value] = {
    "int16_activations": False,
    "vector_lanes": 0,
    "data_movement": False,
}
"""The settings that leave a core with int8 arithmetic alone, and the rest to its host."""

_NARROW = WITHOUT_OPTIONAL_UNITS | {"address_bits": 20, "count_bits": 10, "accumulator_rows": 128}
_IN_64_KIB = _NARROW | {"buffer_bytes": 16 * KIB, "address_bits": 16, "count_bits": 8}
_FOR_KWS = _IN_64_KIB | {"result_fifo_rows": 16, "weight_fifo_rows": 32}
_FOR_UP5K: dict[str, Value] = {
    "rows": 2,
    "cols": 2,
    "bus_bytes": 2,
    "buffer_bytes": 2 * KIB,
    "accumulator_rows": 64,
    "result_fifo_rows": 16,
    "weight_fifo_rows": 16,
    "burst_beats": 1,
    "address_bits": 17,
    "count_bits": 6,
    "compact": True,
}
_ON_DRAM: dict[str, Value] = {
    "rows": 16,
    "cols": 8,
    "depthwise_rows": 9,
    "lanes": 4,
    "vector_lanes": 2,
    "buffer_bytes": 128 * KIB,
    "weight_fifo_rows": 1024,
}

# A core is shown by the first name that it has here.
NAMED_CORES: dict[str, dict[str, Value]] = {
    "tpuv1": WITHOUT_OPTIONAL_UNITS
    | {
        "rows": 256,
        "cols": 256,
        "buffer_bytes": 24 << 20,
        "accumulator_rows": 4096,
        "result_fifo_rows": 4096,
        "weight_fifo_rows": 1024,
        "weight_port": True,
        "depthwise_rows": 3,
    },
    "ulx3s-85f": WITHOUT_OPTIONAL_UNITS
    | {"rows": 8, "cols": 8, "depthwise_rows": 6, "lanes": 4, "result_fifo_rows": 256},
    "ulx3s-85f-16x16": WITHOUT_OPTIONAL_UNITS | {"rows": 16, "cols": 16, "depthwise_rows": 3},
    "ulx3s-45f": _NARROW | {"rows": 4, "cols": 8, "lanes": 2, "buffer_bytes": 48 * KIB},
    "ulx3s-25f": _IN_64_KIB | {"rows": 8, "cols": 8, "lanes": 2},
    "ulx3s-12f": _FOR_KWS | {"rows": 4, "cols": 4, "lanes": 1, "accumulator_rows": 32},
    # The full core needs 16,000 flip-flops, which is more than a GW2A-18 has.
    "tang-primer-20k": _FOR_KWS | {"rows": 4, "cols": 4, "compact": True},
    "tang-primer-20k-8x8": _FOR_KWS | {"rows": 8, "cols": 8, "compact": True},
    "icebreaker": _FOR_UP5K,
    "icesugar": _FOR_UP5K,
    "ulx3s-85f-sdram": _ON_DRAM | {"dram": "sdram", "address_bits": 25, "burst_beats": 64},
    "ecpix5-85f": _ON_DRAM | {"dram": "ddr3", "address_bits": 29, "burst_beats": 32},
}
