"""Encodes a finished plan's instructions into its image, and describes the whole as a program."""

from systolite_hdl.spec.encoding import encode

from ..ir.expected import Expected
from ..ir.graph import HostLayer
from ..ir.tensors import Tensor
from ..runtime.program import DeviceStep, HostStep, LayerInfo, Program, TensorInfo
from .lower.windows import macs_after_cropping
from .plan import Plan, Stage


def link_program(plan: Plan) -> Program:
    """Encodes the plan's code into its memory image, and gives the program that runs it.

    Its ``image`` is left empty, as other plans may still add to that.
    """
    graph, memory = plan.graph, plan.memory
    assert memory is not None

    def described(tensor: Tensor) -> TensorInfo:
        return TensorInfo.of(tensor, memory.address(plan.owner(tensor)))

    def step(stage: Stage) -> DeviceStep | HostStep:
        if isinstance(stage, HostLayer):
            return HostStep(
                op=stage.op,
                kernel=stage.kernel,
                inputs=tuple(map(described, stage.inputs)),
                output=described(stage.output),
                arguments=stage.arguments,
            )
        start = memory.constant(code := encode(stage.instructions, plan.config))
        return DeviceStep(start=start, end=start + len(code))

    steps, outputs = tuple(map(step, plan.stages)), tuple(map(described, graph.outputs))
    return Program(
        config=plan.config,
        inputs=tuple(map(described, graph.inputs)),
        outputs=outputs,
        layers=tuple(
            LayerInfo(
                name=layer.name,
                op=layer.op,
                where="host" if isinstance(layer, HostLayer) else "device",
                macs=macs_after_cropping(layer),
            )
            for layer in graph.layers
        ),
        steps=steps,
        batch=graph.batch,
        state_bytes=memory.state_bytes,
        image_address=memory.start,
        image=b"",
        expected=tuple(graph.expected.get(tensor, Expected()) for tensor in graph.inputs),
    )
