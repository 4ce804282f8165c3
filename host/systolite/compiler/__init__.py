"""The compiler: fuse → fold → cascade → allocate → tile and lower → add tokens → encode."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import encode

from ..ir.expected import Expected
from ..ir.graph import Graph, HostLayer, Reshape, Tensor
from ..runtime.program import DeviceStep, HostStep, LayerInfo, Program, TensorInfo
from .allocate import Allocation, allocate
from .emit.copies import lower_copy
from .emit.elementwise import lower_elementwise
from .emit.emitter import Emitter
from .emit.filters import lower_filter
from .emit.products import lower_product
from .lower.layers import fold
from .lower.windows import macs_after_cropping
from .memory import MemoryMap
from .operations import Copy, Elementwise, Filter, Image, Operation, Product
from .passes.fuse import fuse_padding
from .schedule.cascade import cascade
from .tokens import add_tokens

_LOWERINGS: dict[type, Callable[[Any, Emitter], None]] = {
    Filter: lower_filter,
    Product: lower_product,
    Elementwise: lower_elementwise,
    Copy: lower_copy,
}


@dataclasses.dataclass(frozen=True)
class _Segment:
    """What the core does in one run, between two steps on the host."""

    operations: list[Operation]
    allocation: Allocation


def compile_graph(graph: Graph, config: Config) -> Program:
    if config.format:
        raise SystoliteError(
            f"{config} is a tensor core, which multiplies matrices and runs no models. "
            "Leave its format out."
        )
    graph = fuse_padding(graph)
    storage = _share_storage(graph)
    stages = _fold_and_allocate(graph, storage, config)
    memory = MemoryMap(config)
    shared = _tensors_in_memory(graph, stages, storage)
    for tensor in shared:
        memory.reserve(tensor)
    for tensor in shared:
        memory.add_state(tensor)
    writable = memory.size

    def describe(tensor: Tensor) -> TensorInfo:
        return TensorInfo.of(tensor, memory.address(storage.get(tensor, tensor)))

    steps: list[DeviceStep | HostStep] = []
    for stage in stages:
        if isinstance(stage, HostLayer):
            inputs, output = tuple(map(describe, stage.inputs)), describe(stage.output)
            steps.append(
                HostStep(
                    op=stage.op,
                    kernel=stage.kernel,
                    inputs=inputs,
                    output=output,
                    arguments=stage.arguments,
                )
            )
        else:
            instructions = _lower(graph, stage, Emitter(config, memory, stage.allocation), shared)
            code = encode(add_tokens(instructions, config, writable), config)
            start = memory.constant(code)
            steps.append(DeviceStep(start=start, end=start + len(code)))

    return Program(
        config=config,
        inputs=tuple(map(describe, graph.inputs)),
        outputs=tuple(map(describe, graph.outputs)),
        layers=tuple(
            LayerInfo(
                name=layer.name,
                op=layer.op,
                where="host" if isinstance(layer, HostLayer) else "device",
                macs=macs_after_cropping(layer),
            )
            for layer in graph.layers
        ),
        steps=tuple(steps),
        batch=graph.batch,
        state_bytes=memory.state_bytes,
        image_address=memory.image_address,
        image=bytes(memory.image),
        expected=tuple(graph.expected.get(tensor, Expected()) for tensor in graph.inputs),
    )


def _share_storage(graph: Graph) -> dict[Tensor, Tensor]:
    """For each reshaped tensor, the one whose bytes it is."""
    storage: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        if isinstance(layer, Reshape):
            storage[layer.output] = storage.get(layer.inputs[0], layer.inputs[0])
    return storage


def _fold_and_allocate(
    graph: Graph, storage: dict[Tensor, Tensor], config: Config
) -> list[_Segment | HostLayer]:
    def stored(image: Image) -> Image:
        return dataclasses.replace(image, tensor=storage.get(image.tensor, image.tensor))

    # A tensor that one layer alone reads, and that is no output, need not ever be whole.
    readers = Counter(storage.get(t, t) for layer in graph.layers for t in layer.inputs)
    passing = {t for t, n in readers.items() if n == 1 and t.initial is None} - set(graph.outputs)
    stages: list[_Segment | HostLayer] = []
    for _, group in itertools.groupby(
        enumerate(graph.layers), lambda n: isinstance(n[1], HostLayer)
    ):
        operations: list[Operation] = []
        for number, layer in group:
            if isinstance(layer, HostLayer):
                stages.append(layer)
            else:
                operations += (
                    dataclasses.replace(
                        op,
                        sources=tuple(map(stored, op.sources)),
                        from_memory=tuple(storage.get(t, t) for t in op.from_memory),
                    )
                    for op in fold(number, layer, config)
                )
        if operations:
            operations = cascade(
                operations, passing - set(allocate(operations, config).addresses), config
            )
            stages.append(_Segment(operations, allocate(operations, config)))
    return stages


def _tensors_in_memory(
    graph: Graph, stages: Sequence[_Segment | HostLayer], storage: dict[Tensor, Tensor]
) -> dict[Tensor, None]:
    """Those that the host sees, that pass between runs, or that the buffer has no room for."""
    tensors = [*graph.inputs, *graph.outputs]
    for stage in stages:
        if isinstance(stage, HostLayer):
            tensors += [*stage.inputs, stage.output]
        else:
            tensors += [t for op in stage.operations for t in op.from_memory]
            made = {op.target.tensor for op in stage.operations}
            used = [image.tensor for op in stage.operations for image in (*op.sources, op.target)]
            tensors += [
                t
                for t in used
                if t not in made or t not in stage.allocation.addresses or t.initial is not None
            ]
    return dict.fromkeys(storage.get(tensor, tensor) for tensor in tensors)


def _lower(
    graph: Graph, segment: _Segment, emitter: Emitter, shared: dict[Tensor, None]
) -> list[isa.Instruction]:
    finishes = {op.target.tensor: op for op in segment.operations}
    for number, operations in itertools.groupby(segment.operations, lambda op: op.layer):
        emitter.emit(isa.Tag(value=number))
        try:
            for op in operations:
                _LOWERINGS[type(op)](op, emitter)
                is_state = op.target.tensor.initial is not None
                if op.target.tensor in shared and (is_state or finishes[op.target.tensor] is op):
                    emitter.store(op.target.tensor)
        except SystoliteError as error:
            layer = graph.layers[number]
            raise SystoliteError(
                f"operator {number} ({layer.op} {layer.name!r}): {error}"
            ) from None
    return [*emitter.instructions, isa.Halt()]
