"""Small random language models in Hugging Face's files, and their logits by plain numpy."""

import json
from dataclasses import dataclass

import numpy as np
import tokenizers
from safetensors.numpy import save_file

TEXT = "A ferry left the quay at nine, with 37 sheep."
END = 256
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)

_LLAMA = {
    "model_type": "llama",
    "vocab_size": 259,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
    "eos_token_id": END,
}
CONFIGS = {
    "llama": _LLAMA,
    "qwen2": _LLAMA
    | {"model_type": "qwen2", "num_key_value_heads": 4, "tie_word_embeddings": False},
    "qwen3": _LLAMA | {"model_type": "qwen3", "head_dim": 20, "num_key_value_heads": 1},
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": 259,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 2,
        "n_positions": 64,
        "eos_token_id": END,
    },
}


def byte_tokeniser():
    """A token for each byte, and one that ends a text."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.add_special_tokens(["<end>"])
    return made


def tokens_of(text):
    return byte_tokeniser().encode(text).ids


def _llama_shapes(config):
    width, inner, kind = config["hidden_size"], config["intermediate_size"], config["model_type"]
    size = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = (size * config[f"num_{n}_heads"] for n in ("attention", "key_value"))
    block = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    for role, length in zip("qkv", (queries, keys, keys), strict=True):
        block[f"self_attn.{role}_proj.weight"] = (length, width)
        block |= {f"self_attn.{role}_proj.bias": (length,)} if kind == "qwen2" else {}
    if kind == "qwen3":
        block |= {"self_attn.q_norm.weight": (size,), "self_attn.k_norm.weight": (size,)}
    block |= {f"mlp.{role}_proj.weight": (inner, width) for role in ("gate", "up")}
    block |= {"self_attn.o_proj.weight": (width, queries), "mlp.down_proj.weight": (width, inner)}
    for n in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{n}.{name}", shape) for name, shape in block.items())
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    yield "model.norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], width)


def _gpt2_shapes(config):
    width = config["n_embd"]
    block = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    block |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    layers = {f"h.{n}.{name}": s for n in range(config["n_layer"]) for name, s in block.items()}
    for name, shape in (layers | {"ln_f": (width,)}).items():
        yield from ((f"{name}.weight", shape), (f"{name}.bias", shape[-1:]))
    yield "wte.weight", (config["vocab_size"], width)
    yield "wpe.weight", (config["n_positions"], width)


@dataclass
class Tiny:
    config: dict
    weights: dict

    @classmethod
    def of(cls, kind, **changes):
        config, random = CONFIGS[kind] | changes, np.random.RandomState(7)
        weights = {}
        for name, shape in (_gpt2_shapes if kind == "gpt2" else _llama_shapes)(config):
            is_a_gain = len(shape) == 1 and name.endswith("weight")
            weights[name] = random.normal(is_a_gain, 0.2, shape).astype(np.float32)
        return cls(config, weights)

    def save(self, folder, template=TEMPLATE):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        settings = {"chat_template": template, "eos_token": "<end>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        byte_tokeniser().save(str(folder / "tokenizer.json"))
        save_file(self.weights, folder / "model.safetensors", {"format": "pt"})
        return folder

    def logits(self, tokens):
        return (self._gpt2 if self.config["model_type"] == "gpt2" else self._llama)(tokens)

    def perplexity(self, tokens):
        logits = self.logits(tokens[:-1])
        right = logits[np.arange(len(logits)), tokens[1:]]
        return np.exp(np.mean(np.logaddexp.reduce(logits, axis=1) - right))

    def _llama(self, tokens):
        config, w = self.config, {k.removeprefix("model."): v for k, v in self.weights.items()}

        def norm(x, name):
            mean = np.mean(x**2, axis=-1, keepdims=True)
            return x / np.sqrt(mean + config["rms_norm_eps"]) * w[f"{name}.weight"]

        def dense(x, name):
            return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

        def heads(x, name, count):
            x = dense(x, f"{name}_proj").reshape(len(x), count, -1)
            return norm(x, f"{name}_norm") if f"{name}_norm.weight" in w else x

        def rotated(x):
            first, second = np.split(x, 2, axis=-1)
            speeds = config["rope_theta"] ** -(np.arange(first.shape[-1]) / first.shape[-1])
            turned = (first + 1j * second) * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
            return np.concatenate([turned.real, turned.imag], axis=-1)

        x = w["embed_tokens.weight"][tokens].astype(float)
        for block in (f"layers.{n}" for n in range(config["num_hidden_layers"])):
            y = norm(x, f"{block}.input_layernorm")
            q = heads(y, f"{block}.self_attn.q", config["num_attention_heads"])
            k, v = (heads(y, f"{block}.self_attn.{n}", config["num_key_value_heads"]) for n in "kv")
            x = x + dense(_attention(rotated(q), rotated(k), v), f"{block}.self_attn.o_proj")
            y = norm(x, f"{block}.post_attention_layernorm")
            gate, up = (dense(y, f"{block}.mlp.{role}_proj") for role in ("gate", "up"))
            x = x + dense(gate / (1 + np.exp(-gate)) * up, f"{block}.mlp.down_proj")
        return dense(norm(x, "norm"), "lm_head" if "lm_head.weight" in w else "embed_tokens")

    def _gpt2(self, tokens):
        w = self.weights

        def norm(x, name):
            x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
            return x * w[f"{name}.weight"] + w[f"{name}.bias"]

        def dense(x, name):
            return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

        x = w["wte.weight"][tokens].astype(float) + w["wpe.weight"][: len(tokens)]
        for block in (f"h.{n}" for n in range(self.config["n_layer"])):
            y = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            q, k, v = y.reshape(len(x), 3, self.config["n_head"], -1).swapaxes(0, 1)
            x = x + dense(_attention(q, k, v), f"{block}.attn.c_proj")
            y = dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
            x = x + dense(y, f"{block}.mlp.c_proj")
        return norm(x, "ln_f") @ w["wte.weight"].T


def _attention(queries, keys, values):
    keys, values = (x.repeat(queries.shape[1] // x.shape[1], axis=1) for x in (keys, values))
    scores = np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(queries.shape[2])
    shares = np.tril(np.exp(scores - scores.max()))
    shares /= shares.sum(axis=2, keepdims=True)
    return np.einsum("hqk,khd->qhd", shares, values).reshape(len(queries), -1)
