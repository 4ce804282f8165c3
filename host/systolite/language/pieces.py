"""Writes a decoder as float ONNX models, cut at each attention, for the quantiser to take in turn.

=========  =============================  ===================================================
Piece      From                           To
=========  =============================  ===================================================
First      ``tokens``, ``positions``      ``next_residual``, ``queries``, ``keys``, ``values``
Middle     ``residual``, ``attended``     The same, for the next block
Last       ``residual``, ``attended``     ``logits``
=========  =============================  ===================================================

Each tensor has a row for each token, and a piece takes any number of those. Only one piece's floats
are in memory at a time.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from ..importers.onnx.normalise.net import OPSET
from .checkpoint import Checkpoint
from .families import ACTIVATIONS

ROWS = "rows"
"""The name of each input's first axis."""


def pieces(checkpoint: Checkpoint, context: int) -> Iterator[bytes]:
    decoder = checkpoint.decoder
    for block in range(decoder.blocks + 1):
        piece = _Piece(checkpoint, context)
        x = piece.after_attention(f"layers.{block - 1}") if block else piece.embedded()
        if block == decoder.blocks:
            yield piece.model(logits=piece.head(x))
        else:
            yield piece.model(next_residual=x, **piece.before_attention(f"layers.{block}", x))


class _Piece:
    def __init__(self, checkpoint: Checkpoint, context: int) -> None:
        self._checkpoint, self._decoder, self._context = checkpoint, checkpoint.decoder, context
        sets = [helper.make_opsetid("", OPSET)]
        self._model = onnx.ModelProto(
            opset_import=sets, ir_version=helper.find_min_ir_version_for(sets)
        )
        self._graph = self._model.graph
        self._graph.name = "piece"

    def embedded(self) -> str:
        decoder, weights = self._decoder, self._checkpoint.values
        table = weights("embed_tokens", "weight", decoder.vocabulary, decoder.width)
        x = self._add("embed_tokens", "Gather", self._constant(table), self._indices("tokens"))
        if decoder.frequencies is not None:
            return x
        table = weights("embed_positions", "weight", decoder.longest, decoder.width)
        return self._add("embedding", "Add", x, self._by_position("embed_positions", table))

    def before_attention(self, block: str, x: str) -> dict[str, str]:
        decoder, made = self._decoder, {}
        x = self._normalised(f"{block}.input_layernorm", x, decoder.width)
        for role in ("queries", "keys", "values"):
            name = f"{block}.self_attn.{role[0]}"
            heads = decoder.heads if role == "queries" else decoder.key_heads
            y = self._dense(f"{name}_proj", x, decoder.width, heads * decoder.head_size)
            y = self._reshaped(f"{name}_heads", y, heads, decoder.head_size)
            if self._checkpoint.has(f"{name}_norm", "weight"):
                y = self._normalised(f"{name}_norm", y, decoder.head_size)
            made[role] = y if role == "values" else self._rotated(f"{name}_rotary", y, heads)
        return made

    def after_attention(self, block: str) -> str:
        decoder, mlp = self._decoder, f"{block}.mlp"
        width, inner, attended = decoder.width, decoder.inner, decoder.heads * decoder.head_size
        x = self._floats("residual", width)
        y = self._dense(
            f"{block}.self_attn.o_proj", self._floats("attended", attended), attended, width
        )
        x = self._add(f"{block}.self_attn.residual", "Add", x, y)
        normal = self._normalised(f"{block}.post_attention_layernorm", x, width)
        op, settings = ACTIVATIONS[decoder.activation]
        y = self._dense(f"{mlp}.{'gate' if decoder.is_gated else 'up'}_proj", normal, width, inner)
        y = self._add(f"{mlp}.act_fn", op, y, **settings)
        if decoder.is_gated:
            y = self._add(
                f"{mlp}.gated", "Mul", y, self._dense(f"{mlp}.up_proj", normal, width, inner)
            )
        return self._add(
            f"{mlp}.residual", "Add", x, self._dense(f"{mlp}.down_proj", y, inner, width)
        )

    def head(self, x: str) -> str:
        decoder = self._decoder
        x, source = self._normalised("norm", x, decoder.width), "lm_head"
        if decoder.is_tied and not self._checkpoint.has(source, "weight"):
            source = "embed_tokens"
        weights = self._checkpoint.values(source, "weight", decoder.vocabulary, decoder.width)
        return self._add("lm_head", "MatMul", x, self._constant(weights.T))

    def _normalised(self, name: str, x: str, length: int) -> str:
        parts = ["weight", *["bias"] * (self._decoder.norm == "LayerNormalization")]
        weights = (self._constant(self._checkpoint.values(name, part, length)) for part in parts)
        return self._add(name, self._decoder.norm, x, *weights, epsilon=self._decoder.epsilon)

    def model(self, **outputs: str) -> bytes:
        for role, name in outputs.items():
            self._graph.output.add(name=self._add(role, "Identity", name))
        return self._model.SerializeToString()

    def _dense(self, name: str, x: str, inputs: int, outputs: int) -> str:
        weights = self._checkpoint.values(name, "weight", outputs, inputs)
        y = self._add(name, "MatMul", x, self._constant(weights.T))
        if not self._checkpoint.has(name, "bias"):
            return y
        bias = self._checkpoint.values(name, "bias", outputs)
        return self._add(f"{name}.bias", "Add", y, self._constant(bias))

    def _rotated(self, name: str, x: str, heads: int) -> str:
        """Turns each value of a head's first half, with its twin in the second, by an angle."""
        if (frequencies := self._decoder.frequencies) is None:
            return x
        angles = np.arange(self._context)[:, None, None] * frequencies
        cosines, sines = np.cos(angles), np.sin(angles)
        halves = self._reshaped(f"{name}.halves", x, heads, 2, len(frequencies))
        backwards = (self._constant([n], np.int64) for n in (1, -3, 2, -1))
        twins = self._add(f"{name}.swap", "Slice", halves, *backwards)
        twins = self._reshaped(f"{name}.twins", twins, heads, 2 * len(frequencies))
        terms = (
            self._add(f"{name}.by_{role}", "Mul", y, self._by_position(f"{name}.{role}", table))
            for role, y, table in (
                ("cos", x, np.dstack([cosines, cosines])),
                ("sin", twins, np.dstack([-sines, sines])),
            )
        )
        return self._add(name, "Add", *terms)

    def _by_position(self, name: str, table: NDArray) -> str:
        rows = self._constant(table[: self._context])
        return self._add(name, "Gather", rows, self._indices("positions"))

    def _reshaped(self, name: str, x: str, *row: int) -> str:
        return self._add(name, "Reshape", x, self._constant([-1, *row], np.int64))

    def _add(self, name: str, op: str, *inputs: str, **settings: object) -> str:
        self._graph.node.append(helper.make_node(op, inputs, [name], name, **settings))  # pyright: ignore[reportArgumentType]
        return name

    def _constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _floats(self, name: str, length: int) -> str:
        self._graph.input.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [ROWS, length])
        )
        return name

    def _indices(self, name: str) -> str:
        if all(each.name != name for each in self._graph.input):
            self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT32, [ROWS]))
        return name
