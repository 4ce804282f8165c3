"""Reads the ``config.json`` of each family of language models into one description of a decoder."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from systolite_hdl.errors import SystoliteError

from ..names import printable

ACTIVATIONS = {
    "silu": ("Swish", {}),
    "swish": ("Swish", {}),
    "relu": ("Relu", {}),
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "gelu_fast": ("Gelu", {"approximate": "tanh"}),
    "gelu_pytorch_tanh": ("Gelu", {"approximate": "tanh"}),
}
"""By Hugging Face's name: the ONNX operator, and its attributes."""


class Place(NamedTuple):
    """Where a checkpoint has one of a decoder's weights, which go by Llama's names here."""

    key: str
    transposed: bool = False
    """It has a row for each input, and not for each output."""
    third: int | None = None
    """Queries, keys and values lie side by side, and it is this one."""


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """Blocks of causal attention and a feed-forward network, each behind a norm."""

    vocabulary: int
    width: int
    inner: int
    """The width of the feed-forward network."""
    blocks: int
    heads: int
    key_heads: int
    head_size: int
    longest: int
    """The context that it was made for."""
    norm: Literal["RMSNormalization", "LayerNormalization"]
    epsilon: float
    activation: str
    is_gated: bool
    is_tied: bool
    """The embedding's table serves as the last layer's weights."""
    frequencies: NDArray[np.float64] | None
    """Of its rotary positions, in radians a position. Without them it has learnt positions."""
    score_scale: Callable[[int], float]
    """What a block multiplies its attention's scores by."""
    place: Callable[[str], Place]

    def memory_bytes(self, context: int) -> int:
        """Those of its weights, its embedding and its cache. Its code takes a few more."""
        attention = 2 * (self.heads + self.key_heads) * self.head_size
        weights = self.width * (attention + (2 + self.is_gated) * self.inner)
        cache = 4 * self.key_heads * self.head_size * context
        return self.blocks * (weights + cache) + 3 * self.vocabulary * self.width


class _Rotary(BaseModel):
    rope_theta: PositiveFloat | None = None
    rope_type: str | None = None
    type: str = "default"
    """The name that older files have for ``rope_type``."""
    factor: PositiveFloat = 1
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    original_max_position_embeddings: PositiveInt = 8192
    partial_rotary_factor: Literal[1] = 1

    def frequencies(self, theta: float, size: int) -> NDArray[np.float64]:
        plain = (self.rope_theta or theta) ** -(np.arange(0, size, 2) / size)
        match self.rope_type or self.type:
            case "default" | "dynamic":  # That one changes only past the model's own context.
                return plain
            case "linear":
                return plain / self.factor
            case "llama3":
                turns = plain * self.original_max_position_embeddings / (2 * math.pi)
                ends = self.low_freq_factor, self.high_freq_factor
                return plain * np.interp(turns, ends, (1 / self.factor, 1))
            case other:
                raise ValueError(f"it has rotary positions of the type {other!r}")


class _Llama(BaseModel):
    model_type: str
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt = 2048
    sliding_window: PositiveInt | None = None
    use_sliding_window: bool | None = None
    rms_norm_eps: PositiveFloat = 1e-6
    hidden_act: str = "silu"
    tie_word_embeddings: bool = False
    rope_theta: PositiveFloat = 10000
    rope_scaling: _Rotary | None = None
    rope_parameters: _Rotary | None = None
    partial_rotary_factor: Literal[1] = 1

    def decoder(self) -> Decoder:
        size = self.head_dim or self.hidden_size // self.num_attention_heads
        rotary = self.rope_scaling or self.rope_parameters or _Rotary()
        if size % 2:
            raise ValueError(f"its heads have an odd size, {size}")
        # Within one window, attention that slides is the same as any other.
        slides = self.use_sliding_window or self.model_type == "mistral"
        window = (slides and self.sliding_window) or self.max_position_embeddings
        return Decoder(
            vocabulary=self.vocab_size,
            width=self.hidden_size,
            inner=self.intermediate_size,
            blocks=self.num_hidden_layers,
            heads=self.num_attention_heads,
            key_heads=self.num_key_value_heads or self.num_attention_heads,
            head_size=size,
            longest=min(self.max_position_embeddings, window),
            norm="RMSNormalization",
            epsilon=self.rms_norm_eps,
            activation=self.hidden_act,
            is_gated=True,
            is_tied=self.tie_word_embeddings,
            frequencies=rotary.frequencies(self.rope_theta, size),
            score_scale=lambda _: size**-0.5,
            place=Place,
        )


class _Gpt2(BaseModel):
    vocab_size: PositiveInt = 50257
    n_embd: PositiveInt = 768
    n_inner: PositiveInt | None = None
    n_layer: PositiveInt = 12
    n_head: PositiveInt = 12
    n_positions: PositiveInt = 1024
    layer_norm_epsilon: PositiveFloat = 1e-5
    activation_function: str = "gelu_new"
    tie_word_embeddings: bool = True
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False

    def decoder(self) -> Decoder:
        size = self.n_embd // self.n_head
        scale = size**-0.5 if self.scale_attn_weights else 1
        return Decoder(
            vocabulary=self.vocab_size,
            width=self.n_embd,
            inner=self.n_inner or 4 * self.n_embd,
            blocks=self.n_layer,
            heads=self.n_head,
            key_heads=self.n_head,
            head_size=size,
            longest=self.n_positions,
            norm="LayerNormalization",
            epsilon=self.layer_norm_epsilon,
            activation=self.activation_function,
            is_gated=False,
            is_tied=self.tie_word_embeddings,
            frequencies=None,
            score_scale=lambda block: scale / (1 + block * self.scale_attn_by_inverse_layer_idx),
            place=_place_in_gpt2,
        )


_GPT2_PLACES = {
    "embed_tokens": Place("wte"),
    "embed_positions": Place("wpe"),
    "input_layernorm": Place("ln_1"),
    "self_attn.q_proj": Place("attn.c_attn", transposed=True, third=0),
    "self_attn.k_proj": Place("attn.c_attn", transposed=True, third=1),
    "self_attn.v_proj": Place("attn.c_attn", transposed=True, third=2),
    "self_attn.o_proj": Place("attn.c_proj", transposed=True),
    "post_attention_layernorm": Place("ln_2"),
    "mlp.up_proj": Place("mlp.c_fc", transposed=True),
    "mlp.down_proj": Place("mlp.c_proj", transposed=True),
    "norm": Place("ln_f"),
}


def _place_in_gpt2(name: str) -> Place:
    if not name.startswith("layers."):
        return _GPT2_PLACES.get(name, Place(name))
    _, block, inner = name.split(".", 2)
    place = _GPT2_PLACES.get(inner, Place(inner))
    return place._replace(key=f"h.{block}.{place.key}")


_FAMILIES = {"llama": _Llama, "mistral": _Llama, "qwen2": _Llama, "qwen3": _Llama, "gpt2": _Gpt2}


def read_decoder(config: dict[str, Any], name: str) -> Decoder:
    """Refuses an architecture, or a setting, that is not built here."""
    kind = printable(str(config.get("model_type"))[:100])
    if kind not in _FAMILIES:
        raise SystoliteError(
            f"{name} has the architecture {kind!r}, and generate knows {', '.join(_FAMILIES)}.\n"
            "For an encoder or a classifier, export it to ONNX and use `systolite quantize`."
        )
    try:
        decoder = _FAMILIES[kind].model_validate(config).decoder()
        if config.get("quantization_config"):
            raise ValueError("its weights are packed by another quantiser. Use the float model")
        if decoder.activation not in ACTIVATIONS:
            raise ValueError(f"it has the activation {decoder.activation!r}")
        if decoder.heads % decoder.key_heads or not decoder.head_size:
            raise ValueError("its numbers of heads do not fit each other and its width")
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))} in its config.json: {first['msg'].lower()}"
        raise SystoliteError(f"{name} cannot run, for {cause}.") from None
    except ValueError as error:
        raise SystoliteError(f"{name} cannot run: {printable(str(error)[:200])}.") from None
    return decoder
