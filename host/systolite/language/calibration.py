"""Quantises a decoder's pieces in turn. The floats that one makes of a text calibrate the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ..importers import Model
from ..quantiser import float_model
from ..runtime.backends import Progress, silent
from .checkpoint import Checkpoint
from .families import Decoder
from .pieces import ROWS, pieces
from .text import Tokeniser

_PASSAGE = 128
"""Tokens that are taken from each paragraph of the text."""

Passage = dict[str, NDArray]
"""The tensors that pass between pieces, by name."""


@dataclass(frozen=True)
class Piece:
    """In QDQ form, with int8 weights and 16 bits for all else. Its inputs and outputs are codes."""

    data: bytes
    scales: dict[str, NDArray[np.float32]]
    """Of those, by name: one for the tensor, or one for each channel."""


def quantised_pieces(checkpoint: Checkpoint, context: int, progress: Progress) -> Iterator[Piece]:
    decoder, residual = checkpoint.decoder, None
    passages = _passages(Tokeniser(checkpoint.vocabulary, checkpoint.name), decoder, context)
    for block, data in enumerate(pieces(checkpoint, context)):
        progress(f"Running: quantising part {block + 1} of {decoder.blocks + 1}")
        piece = _with_codes_at_its_ends(_quantised(data, passages, checkpoint.name), residual)
        yield piece
        if block < decoder.blocks:
            residual = piece.scales["next_residual"]
            _advance(passages, data, decoder.score_scale(block))


def _quantised(data: bytes, passages: list[Passage], name: str) -> onnx.ModelProto:
    model = Model(data, name, shape={ROWS: len(passages[0]["tokens"])})
    samples = [[passage[each.name] for each in model.inputs] for passage in passages]
    calibrated = float_model(model).calibrated(samples, silent, bits=16)
    wide = {each for each in calibrated.choices if (each.op, each.tensor) != ("MatMul", "weights")}
    return onnx.load_model_from_string(calibrated.written(wide))


def _with_codes_at_its_ends(model: onnx.ModelProto, residual: NDArray | None) -> Piece:
    """Cuts off the conversions from and to floats. ``residual`` is its scale in the last piece."""
    graph, scales = model.graph, {}
    constants = {each.name: each for each in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}

    def reader(name: str) -> onnx.NodeProto:
        return next(node for node in graph.node if name in node.input)

    def constant(node: onnx.NodeProto) -> NDArray:
        return numpy_helper.to_array(constants[node.input[1]])

    for end in graph.input:
        kind = end.type.tensor_type
        kind.shape.dim[0].dim_param = ROWS
        if kind.elem_type == onnx.TensorProto.FLOAT:
            first, factors = reader(end.name), 1
            if first.op_type == "Mul":  # It evens out the channels.
                first, factors = reader(first.output[0]), constant(first)
            kind.elem_type, second = onnx.TensorProto.INT16, reader(first.output[0])
            scales[end.name], second.input[0] = constant(first) / factors, end.name
            if end.name == "residual" and residual is not None:
                zeros = np.zeros(residual.shape, np.int16)
                fields = [
                    numpy_helper.from_array(*each)
                    for each in ((residual, "scale"), (zeros, "zero"))
                ]
                graph.initializer.extend(fields)
                second.CopyFrom(
                    helper.make_node(
                        second.op_type, [end.name, "scale", "zero"], second.output, axis=-1
                    )
                )
    for end in graph.output:
        last = makers[makers[end.name].input[0]]
        makers[end.name].input[0], scales[end.name] = last.input[0], constant(last)
        end.ClearField("type")
    return Piece(model.SerializeToString(), scales)


def _passages(tokeniser: Tokeniser, decoder: Decoder, context: int) -> list[Passage]:
    """The first token has by far the largest values, so each passage starts with another.

    Two start as a chat does. The rest of each lies at another place in the context.
    """
    text = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
    paragraphs, length = text.split("\n\n"), min(_PASSAGE, context)
    starts = [tokeniser.tokens("\n\n".join(paragraphs[n:])) for n in range(len(paragraphs))]
    if tokeniser.has_template:
        starts.append(tokeniser.chat([{"role": "user", "content": paragraphs[3]}]) + starts[1])
    starts += [[end, *starts[0]] for end in tokeniser.ends[:1]]
    starts.append(np.random.default_rng(0).integers(decoder.vocabulary, size=length).tolist())
    jumps = np.linspace(0, context - length, len(starts)).astype(int)
    return [
        {
            "tokens": np.resize(np.array(tokens, np.int32), length) % decoder.vocabulary,
            "positions": np.append(0, np.arange(1, length) + jump).astype(np.int32),
        }
        for tokens, jump in zip(starts, jumps, strict=True)
    ]


def _advance(passages: list[Passage], piece: bytes, score_scale: float) -> None:
    """Takes each passage through a float piece, and through the attention after it."""
    session = onnxruntime.InferenceSession(piece, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    for passage in passages:
        feed = {each.name: passage[each.name] for each in session.get_inputs()}
        passage |= dict(zip(names, map(np.asarray, session.run(names, feed)), strict=True))
        passage["residual"] = passage["next_residual"]
        passage["attended"] = _attended(passage, score_scale)


def _attended(passage: Passage, score_scale: float) -> NDArray[np.float32]:
    queries, keys, values = (passage[name].swapaxes(0, 1) for name in ("queries", "keys", "values"))
    keys, values = (each.repeat(len(queries) // len(each), axis=0) for each in (keys, values))
    scores = queries @ keys.swapaxes(1, 2) * np.float32(score_scale)
    scores = np.where(np.tri(scores.shape[1], dtype=bool), scores, -np.inf)
    shares = np.exp(scores - scores.max(axis=2, keepdims=True))
    result = shares / shares.sum(axis=2, keepdims=True) @ values
    return result.swapaxes(0, 1).reshape(scores.shape[1], -1)
