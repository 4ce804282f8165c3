"""Brings the header of a program file from each older format to the next."""

from collections.abc import Callable
from typing import Any

from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS

from ..ir.expected import limits_of

Header = dict[str, Any]


def _add_expected(header: Header) -> Header:
    """Format 2 says what each input expects. In format 1, the steps show where it is quantised."""

    def limits(tensor: Header) -> tuple[float, float] | None:
        for step in header["steps"]:
            moves = step.get("kernel") in ("quantize", "transpose")
            if tensor["dtype"] == "float32" and moves:
                if step["inputs"][0]["address"] == tensor["address"]:
                    tensor = step["output"]
        if tensor["dtype"] not in ("int8", "uint8"):
            return None
        return limits_of(tensor["dtype"], tensor["scale"], tensor["zero_point"])

    return header | {"expected": [{"limits": limits(tensor)} for tensor in header["inputs"]]}


def _name_optional_units(header: Header) -> Header:
    """Format 3 has settings for units that are there by default, and that no earlier core had."""
    return header | {"config": header["config"] | WITHOUT_OPTIONAL_UNITS}


def _add_language(header: Header) -> Header:
    """Format 4 can hold a language model."""
    return header | {"language": None}


def _name_depthwise_rows(header: Header) -> Header:
    """Format 5 has a setting for the banked buffer, which no earlier core had."""
    return header | {"config": header["config"] | {"depthwise_rows": 3}}


MIGRATIONS: dict[int, Callable[[Header], Header]] = {
    1: _add_expected,
    2: _name_optional_units,
    3: _add_language,
    4: _name_depthwise_rows,
}
"""By the version that each starts from."""
