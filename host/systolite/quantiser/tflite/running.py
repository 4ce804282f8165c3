"""Runs a float net in LiteRT."""

from collections.abc import Sequence

import numpy as np
from ai_edge_quantizer.utils.tfl_interpreter_utils import create_tfl_interpreter
from numpy.typing import NDArray

from ...references import quietly
from .net import Net, Value
from .writing import as_bytes

Values = dict[Value, NDArray]


class Runner:
    def __init__(self, net: Net) -> None:
        self.net = net
        self._constants = {x: x.data for op in net.ops for x in op.inputs if x.data is not None}
        with quietly():
            self._interpreter = create_tfl_interpreter(
                as_bytes(net), num_threads=1, preserve_all_tensors=False
            )
        self._inputs = [each["index"] for each in self._interpreter.get_input_details()]
        self._outputs = [each["index"] for each in self._interpreter.get_output_details()]

    @classmethod
    def showing_all(cls, net: Net) -> "Runner":
        """Its outputs are all the tensors that are computed."""
        return cls(Net(net.inputs, [y for y in net.makers() if y.dtype != "resource"], net.ops))

    def run(self, inputs: Sequence[NDArray]) -> Values:
        """Gives the constants, the inputs and the outputs."""
        for number, values in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(number, np.asarray(values))
        self._interpreter.invoke()
        outputs = map(self._interpreter.get_tensor, self._outputs)
        ends = zip([*self.net.inputs, *self.net.outputs], [*inputs, *outputs], strict=True)
        return self._constants | dict(ends)
