"""Quantises a decoder's pieces in turn. The floats that one makes of a text calibrate the next."""

from collections.abc import Iterator
from importlib.resources import files

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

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


def quantised_pieces(
    checkpoint: Checkpoint, context: int, progress: Progress
) -> Iterator[onnx.ModelProto]:
    """In QDQ form, with int8 weights and every other tensor in 16 bits. The rows stay open."""
    decoder = checkpoint.decoder
    passages = _passages(Tokeniser(checkpoint.vocabulary, checkpoint.name), decoder, context)
    for block, piece in enumerate(pieces(checkpoint, context)):
        progress(f"Running: quantising part {block + 1} of {decoder.blocks + 2}")
        names, data = [each.name for each in piece.graph.input], piece.SerializeToString()
        del piece
        samples = [[passage[name] for name in names] for passage in passages]
        model = Model(data, checkpoint.name, shape={ROWS: len(samples[0][0])})
        calibrated = float_model(model).calibrated(samples, silent, wide=True)
        wide = {
            each for each in calibrated.choices if each.op != "MatMul" or each.tensor != "weights"
        }
        made = onnx.load_model_from_string(calibrated.written(wide))
        for each in made.graph.input:
            each.type.tensor_type.shape.dim[0].dim_param = ROWS
        yield made
        if block <= decoder.blocks:
            _advance(passages, data, decoder.score_scale(block))


def _passages(tokeniser: Tokeniser, decoder: Decoder, context: int) -> list[Passage]:
    """The first token has by far the largest values, so each passage starts with another.

    Two start as a chat does. The rest of each lies at another place in the context.
    """
    text = (files(__package__) / "calibration.txt").read_text(encoding="utf-8")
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
        if "queries" in names:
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
