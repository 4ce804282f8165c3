"""A language model's program gives the float model's logits, and the RTL gives the model's bits."""

import numpy as np
import pytest

import systolite
from support.checkpoints import CONFIGS, TEXT, Tiny, tokens_of
from systolite.language.decoding import Decoding
from systolite.language.families import read_decoder
from systolite.runtime.backends import open_backend, silent

TOKENS = tokens_of(TEXT)


def error(made, wanted):
    """The worst token's."""
    return max(np.linalg.norm(made - wanted, axis=1) / np.linalg.norm(wanted, axis=1))


def one_by_one(decoding, tokens, first):
    cycles = [decoding.prepare(tokens[:first])]
    made = [decoding.next_logits(tokens[: n + 1], "") for n in range(first, len(tokens))]
    return np.array([logits for logits, _ in made]), cycles + [count for _, count in made]


@pytest.mark.parametrize(
    ("kind", "perplexity"),
    {"llama": 936.248, "qwen2": 957.897, "qwen3": 531.417, "gpt2": 384.197}.items(),
)
def test_the_reference_scores_as_transformers_5_27_does(kind, perplexity):
    assert Tiny.of(kind).perplexity(TOKENS) == pytest.approx(perplexity, rel=1e-5)


@pytest.mark.parametrize("kind", CONFIGS)
def test_blocks_and_single_tokens_give_the_float_model_s_logits(kind, program_of):
    wanted, program = Tiny.of(kind).logits(TOKENS), program_of(kind)
    assert {layer.where for each in program.language.entries for layer in each.layers} == {"device"}
    with open_backend("model", program.config, None, silent) as backend:
        in_blocks = np.array(list(Decoding(backend, program).all_logits(TOKENS)))
        alone, _ = one_by_one(Decoding(backend, program), TOKENS, 0)
    assert error(in_blocks, wanted) < 0.08
    assert error(alone, wanted) < 0.08
    assert error(alone, in_blocks) < 0.005


@pytest.mark.parametrize(("kind", "config"), [("llama", "16x16"), ("gpt2", "8x8")])
def test_the_rtl_gives_the_model_s_bits(kind, config, program_of):
    made = {}
    for name in ("model", "rtl"):
        with open_backend(name, config, None, silent) as backend:
            decoding = Decoding(backend, program_of(kind, config))
            logits, cycles = one_by_one(decoding, TOKENS[:35], 30)
            made[name] = [*logits, *decoding.all_logits(TOKENS[:5])], cycles
    np.testing.assert_array_equal(made["rtl"][0], made["model"][0])
    np.testing.assert_allclose(made["model"][1], made["rtl"][1], rtol=0.05)


def test_attention_costs_only_as_much_as_the_context_so_far(program_of):
    program = program_of("llama", "16x16")
    with open_backend("model", program.config, None, silent) as backend:
        _, (_, *cycles) = one_by_one(Decoding(backend, program), TOKENS, 0)
        in_blocks = Decoding(backend, program).prepare(TOKENS[:32])
    assert cycles == sorted(cycles)
    assert len(set(cycles)) > 3
    assert in_blocks < sum(cycles[:32]) / 2


def test_a_changed_text_is_fed_from_where_it_differs(program_of):
    program, other = program_of("llama"), [*TOKENS[:20], *TOKENS[:9]]
    with open_backend("model", program.config, None, silent) as backend:
        fresh, (whole, *_) = one_by_one(Decoding(backend, program), other, 28)
        (decoding := Decoding(backend, program)).prepare(TOKENS)
        again, (rest, *_) = one_by_one(decoding, other, 28)
    assert error(again, fresh) < 0.005
    assert rest < 0.6 * whole


def test_the_entries_share_one_copy_of_the_weights(tmp_path):
    tiny = Tiny.of("llama", hidden_size=256, intermediate_size=2048, num_hidden_layers=1)
    program = systolite.compile(tiny.save(tmp_path), config="16x16", context=16)
    assert len(program.image) < 1.1 * read_decoder(tiny.config, "").memory_bytes(16)


@pytest.mark.parametrize("context", [2, 17])
def test_any_context_can_be_filled(context, folder_of):
    made = systolite.generate(folder_of("gpt2"), "A", backend="model", context=context, tokens=40)
    list(made)
    assert (len(made.tokens), made.is_cut_short) == (context, True)
    logits = Tiny.of("gpt2").logits(tokens_of("A") + made.tokens[:-1])
    assert max(logits.max(axis=1) - logits[range(context), made.tokens]) < 0.1


def test_llama_3_s_rotary_positions_slow_only_the_long_waves():
    scaling = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64}
    plain, scaled = (
        read_decoder(CONFIGS["llama"] | {"rope_scaling": each}, "").frequencies
        for each in (None, scaling)
    )
    np.testing.assert_allclose(scaled / plain, [1, 0.888, 0.2076, 0.125, 0.125, 0.125], rtol=1e-3)
