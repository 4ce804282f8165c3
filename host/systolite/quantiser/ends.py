"""A float model's inputs and outputs, which the quantiser of each format must find."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from systolite_hdl.errors import SystoliteError

from ..ir.tensors import DType
from ..runtime.program import TensorInfo


class Ends(NamedTuple):
    inputs: list[TensorInfo]
    outputs: Sequence[int | str]
    """As the file calls them."""


def refuse_quantised(model: str) -> NoReturn:
    raise SystoliteError(f"{model} is already quantised. Give the float32 model that it came from.")


def float_input(model: str, name: str, shape: Sequence[int], is_float: bool) -> TensorInfo:
    if not is_float or min(shape, default=0) < 1:
        raise SystoliteError(
            f"{model}: input {name!r} must be float32, with a fixed shape but for the batch."
        )
    return TensorInfo(
        name=name, shape=tuple(shape), dtype=DType.FLOAT32, scale=1, zero_point=0, address=0
    )
