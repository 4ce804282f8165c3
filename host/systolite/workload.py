"""From the user's model or program, and inputs, to a run on an open backend."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from numpy.typing import NDArray

from systolite_hdl.board.boards import boards_that_hold
from systolite_hdl.errors import SystoliteError

from .compiler import GRAPH_PASSES, compile_graph
from .compiler.image import OutOfMemory
from .compiler.passes.batch import batched
from .data.samples import Samples, Source, read_samples, rereadable, sample_shapes
from .files import check_outputs, read_file
from .importers import Model
from .ir.expected import PixelScaling
from .ir.graph import Graph, HostLayer
from .ir.shapes import Input, Shapes, settle
from .references.comparison import Check, compare
from .runtime.backends import Backend, CoreChoice
from .runtime.batches import run_batches
from .runtime.optional_units import lacking, with_units
from .runtime.program import MAGIC, LayerInfo, Program, TensorInfo
from .runtime.runner import Result
from .runtime.waves import Waves


def open_model(
    source: str | Path | Program, shape: Shapes | None = None, inputs: Source | None = None
) -> Model | Program:
    """What a file holds. Open axes take their lengths from ``shape``, or else from ``inputs``."""
    if isinstance(source, Program):
        program, name = source, "the program"
    elif (data := read_file(Path(source))).startswith(MAGIC):
        program, name = Program.from_bytes(data, str(source)), str(source)
    else:
        sampled = functools.partial(sample_shapes, inputs)
        return Model(data, str(source), folder=Path(source).parent, shape=shape, sampled=sampled)
    tensors = program.for_one_sample(program.inputs)
    settle(name, [Input(each.name, each.dtype, each.shape) for each in tensors], shape)
    return program


def model_only(
    source: str | Path, shape: Shapes | None = None, inputs: Source | None = None
) -> Model:
    if isinstance(model := open_model(source, shape, inputs), Program):
        raise SystoliteError(f"{source} is already a program. Give the model that it came from.")
    return model


def compile_model(
    model: Model, choice: CoreChoice, batch: int = 1, *, keep_dead_channels: bool = False
) -> Program:
    graph, name = batched(model.graph, batch), model.name
    core = choice.core(int4_weights=graph.has_int4_weights)
    try:
        program = compile_graph(graph, core, keep_dead_channels=keep_dead_channels)
    except OutOfMemory as refusal:  # With wider addresses, it shows how much it needs.
        roomy = dataclasses.replace(core, address_bits=32, memory_bits=32)
        needed = compile_graph(graph, roomy, keep_dead_channels=keep_dead_channels).memory_bytes
        raise SystoliteError(
            f"{refusal} In all it needs about {needed:,}. {boards_that_hold(needed)}"
        ) from None
    if graph.has_int4_weights and not program.config.int4_weights:
        logging.getLogger(__name__).warning(
            f"The int4 weights of {name} are widened to int8, as {program.config} lacks "
            "int4_weights. The results are the same, but the weights take twice the memory."
        )
    return _with_needs(program, graph)


def _with_needs(program: Program, graph: Graph) -> Program:
    """Finds which units would take each layer from the host, by placing it on larger cores."""
    missing = tuple(lacking(program.config))
    choices = [
        some for count in range(len(missing)) for some in itertools.combinations(missing, count + 1)
    ]

    @functools.cache
    def left_to_host(units: tuple[str, ...]) -> set[tuple[str, str]]:
        placed, config = graph, with_units(program.config, units)
        for rewrite in GRAPH_PASSES:
            placed = rewrite(placed, config)
        return {(each.name, each.op) for each in placed.layers if isinstance(each, HostLayer)}

    def explained(layer: LayerInfo) -> LayerInfo:
        if layer.where != "host" or not missing or (layer.name, layer.op) in left_to_host(missing):
            return layer
        needs = next(some for some in choices if (layer.name, layer.op) not in left_to_host(some))
        return dataclasses.replace(layer, needs=needs)

    return dataclasses.replace(program, layers=tuple(map(explained, program.layers)))


def program_for(
    source: Model | Program,
    choice: CoreChoice,
    batch: int | None = None,
    name: str = "the program",
    *,
    keep_dead_channels: bool = False,
) -> Program:
    """A program as it is, or a model compiled. A program brings its own configuration and batch."""
    if isinstance(source, Model):
        batch = 1 if batch is None else batch
        return compile_model(source, choice, batch, keep_dead_channels=keep_dead_channels)
    if keep_dead_channels:
        raise SystoliteError(
            f"{name} is compiled already, so it is too late to keep its dead channels. "
            "Give --keep-dead-channels to compile, or run the model itself."
        )
    fitted = choice.fitted(source)
    if fitted and batch in (None, source.batch):
        return fitted
    own, wanted = (source.batch, batch) if fitted else (source.config, choice.config)
    raise SystoliteError(
        f"{name} was compiled for the {'batch' if fitted else 'configuration'} {own}, not "
        f"{wanted}. Compile the model again for this one, or run the program on its own."
    )


class Workload:
    """One run of a model or a program, with its samples. Making it refuses all that can be.

    The options are those of :func:`systolite.run`.
    """

    def __init__(
        self,
        backend: Backend,
        model: str | Path | Program,
        inputs: Source | None = None,
        *,
        shape: Shapes | None = None,
        batch: int | None = None,
        reset_every: int | None = None,
        scaling: PixelScaling | None = None,
        any_range: bool = False,
        keep_dead_channels: bool = False,
        waves: Waves | None = None,
    ) -> None:
        if waves and backend.name != "rtl":
            raise SystoliteError("waveforms come from the RTL, so they need the rtl backend.")
        if reset_every is not None and reset_every < 1:
            raise SystoliteError(f"the state cannot be reset every {reset_every} samples.")
        self._backend, self._reset_every, self._waves = backend, reset_every, waves
        inputs, name = rereadable(inputs), "the program" if isinstance(model, Program) else model
        self._source = source = open_model(model, shape, inputs)
        self._keep = keep_dead_channels
        self.program = program = program_for(
            source, backend.choice, batch, str(name), keep_dead_channels=keep_dead_channels
        )
        tensors = program.for_one_sample(program.inputs)
        self.samples: Samples = read_samples(
            inputs, tensors, program.expected, scaling=scaling, any_range=any_range
        )
        named = (each for each in (model, backend.choice.given) if isinstance(each, str | Path))
        weights = source.files if isinstance(source, Model) else []
        self._files_read = [*named, *weights, *self.samples.files]
        if waves:
            waves.check(program)
            self.check_outputs([])

    def check_outputs(
        self, outputs: Iterable[Path | None], also_read: Iterable[Path | None] = ()
    ) -> None:
        """Refuses outputs that cannot be written, or that would replace an input or each other."""
        recorded = self._waves.files if self._waves else []
        check_outputs([*outputs, *recorded], [*self._files_read, *also_read])

    def check(self) -> Check:
        if isinstance(self._source, Program):
            raise SystoliteError(
                "--check needs a model, and this is already a program. "
                "Give the model that it came from."
            )
        return check_model(self._backend, self._source, self.samples, keep_dead_channels=self._keep)

    def run(self) -> Result:
        record = self._waves.record if self._waves else None
        return run_batches(
            self._backend, self.program, self.samples, reset_every=self._reset_every, record=record
        )


def check_model(
    backend: Backend,
    model: Model,
    inputs: Source | None,
    scaling: PixelScaling | None = None,
    *,
    keep_dead_channels: bool = False,
) -> Check:
    """The comparison asks for a program that keeps every layer, and runs it a sample at a time."""
    graph = model.graph
    core = backend.choice.core(int4_weights=graph.has_int4_weights)

    def running(text: str) -> None:
        backend.progress(f"Running: the check, {text}")

    def prepare(watched: Graph) -> Callable[[Sequence[NDArray]], list[NDArray]]:
        program = compile_graph(watched, core, keep_dead_channels=keep_dead_channels)
        return backend.load(program, running).run

    tensors = [TensorInfo.of(tensor, 0) for tensor in graph.inputs]
    expected = [graph.expected[tensor] for tensor in graph.inputs]
    # Values that clip are as good as any for a comparison.
    samples = read_samples(inputs, tensors, expected, scaling=scaling, any_range=True)
    return compare(model, samples, prepare)
