"""Runs a float model in onnxruntime a node at a time, to see or change any tensor."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from ...importers.onnx.normalise.net import Net

Values = dict[str, NDArray]


def name_apart(nodes: Sequence[NodeProto]) -> None:
    """onnxruntime takes no name twice. Of the nodes that one became, its product keeps the name."""
    taken, repeats = {node.name for node in nodes}, Counter[str]()
    for node in sorted(nodes, key=lambda node: node.op_type not in ("Conv", "MatMul")):
        name = node.name
        while repeats[name] and node.name in taken:
            node.name = f"{name}_{repeats[name]}"
            repeats[name] += 1
        repeats[name] = repeats[name] or 1
        taken.add(node.name)


def as_model(
    net: Net, nodes: Sequence[NodeProto], inputs: Iterable[str], outputs: Iterable[str]
) -> onnx.ModelProto:
    """Those nodes of the net, with each constant that they read and that is not an input."""

    def described(name: str) -> onnx.ValueInfoProto:
        dtype, shape = net.types[name]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    given = dict.fromkeys(inputs)
    read = dict.fromkeys(name for node in nodes for name in node.input if name not in given)
    constants = (numpy_helper.from_array(net.constants[n], n) for n in read if n in net.constants)
    ends = [*map(described, given)], [*map(described, outputs)]
    sets = [helper.make_opsetid("", net.opset)]
    model = helper.make_model(
        helper.make_graph(nodes, "model", *ends),
        opset_imports=sets,
        ir_version=helper.find_min_ir_version_for(sets),
        producer_name="systolite",
    )
    model.graph.initializer.extend(constants)
    return model


class Stepper:
    def __init__(self, net: Net, inputs: Sequence[str]) -> None:
        self.net, self._inputs = net, inputs
        options = onnxruntime.SessionOptions()  # Each node would otherwise keep threads and memory.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        self._reads = [[*dict.fromkeys(filter(None, node.input))] for node in net.nodes]
        self._sessions = [
            onnxruntime.InferenceSession(
                as_model(net, [node], reads, filter(None, node.output)).SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
            )
            for node, reads in zip(net.nodes, self._reads, strict=True)
        ]
        self._last_read = {name: n for n, names in enumerate(self._reads) for name in names}
        self._last_read |= dict.fromkeys(net.outputs.values(), len(net.nodes))

    def start(self, sample: Sequence[NDArray]) -> Values:
        return dict(zip(self._inputs, sample, strict=True))

    def step(self, number: int, values: Values, instead: Mapping[str, NDArray] = {}) -> Values:
        """Runs a node, and gives what it made. ``values`` keeps only what is still needed."""
        found = ChainMap(dict(instead), values, self.net.constants)
        feed = {name: np.asarray(found[name], order="C") for name in self._reads[number]}
        results = map(np.asarray, self._sessions[number].run(None, feed))
        made = dict(zip(filter(None, self.net.nodes[number].output), results, strict=True))
        values |= made
        for name in [name for name in values if self._last_read.get(name, 0) <= number]:
            del values[name]
        return made

    def run(
        self, sample: Sequence[NDArray], see: Callable[[str, NDArray], object]
    ) -> list[NDArray]:
        """Shows every tensor to ``see``, and gives the model's outputs."""
        values = self.start(sample)
        for name, value in values.items():
            see(name, value)
        for number in range(len(self.net.nodes)):
            for name, value in self.step(number, values).items():
                see(name, value)
        return self.outputs(values)

    def outputs(self, values: Values) -> list[NDArray]:
        return [(self.net.constants | values)[name] for name in self.net.outputs.values()]
