"""From a checkpoint to one program, which has an entry for each span of the context.

The core has no branches, so attention's length is fixed in its code. The entries share the weights
and the cache, and a token takes the shortest that reaches its position.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from ..compiler import compile_graphs
from ..importers import Model
from ..ir import graph as ir
from ..ir.tensors import DType, Tensor
from ..runtime.backends import Progress
from ..runtime.program import Entry, Language, Program
from .attention import Attention
from .calibration import Piece, quantised_pieces
from .checkpoint import Checkpoint
from .families import Decoder
from .pieces import ROWS


def block_of(config: Config) -> int:
    """The tokens of a prompt that share one pass over the weights.

    They keep the array busy for twice as long as a tile takes to arrive. More would gain nothing.
    """
    return min(max(config.rows, 4), 32)


def build(checkpoint: Checkpoint, config: Config, context: int, progress: Progress) -> Program:
    decoder = checkpoint.decoder
    one, block = _Stack(1), _Stack(min(block_of(config), context))
    attentions, before = [], None
    for number, piece in enumerate(quantised_pieces(checkpoint, context, progress)):
        weights: dict[str, np.ndarray] = {}
        for stack in (one, block):
            stack.add(piece, checkpoint.name, weights)
        if before:
            attentions.append(_attention(decoder, number - 1, context, before, piece.scales))
        before = piece.scales
    graphs = {(1, span): one.graph(attentions, span) for span in spans(decoder, context)}
    for span in spans(decoder, context):
        if span == context or span.bit_count() == 1:  # A block's code is long, so there are fewer.
            whole = block.graph(attentions, span)
            graphs[block.tokens, span], graphs[block.tokens, 0] = _without_last_layer(whole)
    programs = compile_graphs(list(graphs.values()), config, progress)
    if hosted := [layer for each in programs for layer in each.layers if layer.where == "host"]:
        raise SystoliteError(
            f"{checkpoint.name} cannot run: its {hosted[0].op} {hosted[0].name!r} has values "
            "that the core's integers do not hold."
        )
    entries = tuple(
        Entry(
            tokens=tokens,
            span=span,
            inputs=program.inputs,
            outputs=program.outputs,
            layers=program.layers,
            steps=tuple(program.device_steps),
        )
        for (tokens, span), program in zip(graphs, programs, strict=True)
    )
    longest = programs[list(graphs).index((1, context))]
    return dataclasses.replace(
        longest, language=Language(vocabulary=checkpoint.vocabulary, entries=entries)
    )


def spans(decoder: Decoder, context: int) -> Iterator[int]:
    """Each is a quarter more than the last at most, unless that is under 1% of a token's bytes."""
    each = decoder.memory_bytes(1) - decoder.memory_bytes(0)
    least, span = 1 << max(decoder.memory_bytes(0) // each // 100, 8).bit_length() - 1, 0
    while (span := span + max(least, 1 << span.bit_length() >> 3)) < context:
        yield span
    yield context


def _attention(
    decoder: Decoder,
    block: int,
    context: int,
    before: dict[str, np.ndarray],
    after: dict[str, np.ndarray],
) -> Attention:
    name = f"layers.{block}.self_attn"
    keys, values = (
        Attention.cache(f"{name}.{role}", context, decoder.key_heads, decoder.head_size)
        for role in ("keys", "values")
    )
    return Attention(
        name=name,
        keys=keys,
        values=values,
        score_scale=decoder.score_scale(block) * before["queries"].item() * before["keys"].item(),
        gains=before["values"].astype(float) / after["attended"],
    )


def _without_last_layer(graph: ir.Graph) -> tuple[ir.Graph, ir.Graph]:
    """And that layer alone. A prompt needs no logits, but a text's score does."""
    first = max(n for n, layer in enumerate(graph.layers) if isinstance(layer, ir.Dense))
    hidden = graph.layers[first].inputs
    return (
        dataclasses.replace(graph, layers=graph.layers[:first], outputs=hidden),
        dataclasses.replace(graph, layers=graph.layers[first:], inputs=hidden),
    )


@dataclass
class _Stack:
    """The pieces as layers, for so many tokens at a time."""

    tokens: int

    def __post_init__(self) -> None:
        self._inputs = {
            name: Tensor(name=name, shape=(self.tokens,), dtype=DType.INT32)
            for name in ("tokens", "positions")
        }
        self._pieces: list[tuple[list[ir.Layer], dict[str, Tensor]]] = []
        """Each one's layers, and its inputs and outputs by name."""

    def add(self, piece: Piece, name: str, weights: dict[str, np.ndarray]) -> None:
        """``weights`` lets the stacks share one copy, in int8."""
        model = Model(piece.data, name, shape={ROWS: self.tokens})
        assert model.onnx
        graph, names = model.graph, [*(each.name for each in model.inputs), *model.onnx.net.outputs]
        ends = dict(zip(names, (*graph.inputs, *graph.outputs), strict=True))
        given = dict(self._inputs)
        if self._pieces:
            given["residual"] = self._pieces[-1][1]["next_residual"]
        layers: list[ir.Layer] = [
            ir.Reshape(name=graph.layers[0].name, op="Reshape", inputs=(given[key],), output=x)
            for key, x in ends.items()
            if key in given
        ]
        for layer in graph.layers:
            if isinstance(layer, ir.Dense):
                shared = weights.setdefault(layer.name, layer.weights.astype(np.int8))
                if np.array_equal(shared, layer.weights):
                    layer = dataclasses.replace(layer, weights=shared)
            layers.append(layer)
        if "logits" in ends:
            ends["logits"] = dataclasses.replace(
                x := ends["logits"], name="logits", scale=piece.scales["logits"].item()
            )
            layers.append(
                ir.Reshape(name="logits", op="Reshape", inputs=(x,), output=ends["logits"])
            )
        self._pieces.append((layers, ends))

    def graph(self, attentions: list[Attention], span: int) -> ir.Graph:
        layers, positions = list[ir.Layer](), self._inputs["positions"]
        for attention, (piece, after) in zip(attentions, pairwise(self._pieces), strict=True):
            layers += attention.layers(*piece, positions, span, after[1]["attended"])
        last, ends = self._pieces[-1]
        inputs = tuple(self._inputs.values())
        return ir.Graph(inputs=inputs, outputs=(ends["logits"],), layers=(*layers, *last))
