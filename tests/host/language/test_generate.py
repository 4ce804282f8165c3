"""``generate``, from Python and from the command line."""

import io
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import systolite
from support.checkpoints import END, TEXT, Tiny, byte_tokeniser, tokens_of
from systolite.language import building, sources

MODEL = ("--backend", "model")


@pytest.fixture
def llama(folder_of):
    return folder_of("llama")


@pytest.fixture
def no_building(monkeypatch):
    monkeypatch.setattr(building, "build", lambda *_: pytest.fail("it built a program"))


def generated(model, prompt="A ferry", **options):
    made = systolite.generate(model, prompt, **{"backend": "model", "tokens": 6} | options)
    assert "".join(made) == made.text
    return made


def test_json_from_the_rtl(command, llama):
    printed = json.loads(
        command("generate", llama, "--prompt", "A ferry", "--tokens", 3, "--json").out
    )
    assert printed["tokens"] == generated(llama).tokens[:3]
    assert printed["text"] == byte_tokeniser().decode(printed["tokens"])
    assert len(printed["cycles"]) == 3
    assert printed["prompt_cycles"] > max(printed["cycles"]) > 0


def test_text_comes_a_token_at_a_time(llama):
    made = systolite.generate(llama, "A ferry", tokens=20, backend="model")
    assert next(made) == made.text
    assert 0 < len(made.tokens) < 20


def test_a_seed_repeats_a_sample(llama):
    first, again, other = (generated(llama, temperature=2, seed=n).tokens for n in (1, 1, 2))
    assert first == again != other


def test_it_stops_at_the_model_s_end_token(llama, tmp_path):
    tokens = generated(llama).tokens
    folder = Tiny.of("llama").save(tmp_path)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [END, tokens[0]]}))
    assert generated(folder, context=16).tokens == tokens[:1]


def test_a_score_is_the_float_model_s(command, llama, tmp_path):
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + TEXT.encode())
    printed = json.loads(command("generate", llama, "--score", "text", "--json", *MODEL).out)
    wanted = Tiny.of("llama").perplexity(tokens_of(TEXT))
    assert printed == {"perplexity": pytest.approx(wanted, rel=0.02)}


def test_a_long_text_is_scored_in_windows(program_of):
    tiny, tokens = Tiny.of("llama"), tokens_of(TEXT)[:25]
    ends = ((tokens[:17], 16), (tokens[8:], 16), (tokens[8:17], -8))
    total = sum(np.log(tiny.perplexity(some)) * count for some, count in ends)
    made = systolite.perplexity(program_of("llama"), TEXT[:25], backend="model", context=16)
    assert made == pytest.approx(np.exp(total / 24), rel=0.02)


def test_a_chat_goes_through_the_template_and_keeps_its_turns(command, llama, monkeypatch):
    from systolite.language.generation import LanguageModel

    prompts, real = [], LanguageModel._generation
    monkeypatch.setattr(
        LanguageModel, "_generation", lambda *given: prompts.append(given[1]) or real(*given)
    )
    monkeypatch.setattr("sys.stdin", io.StringIO("Hi\n\nWhy?\n" + "x" * 70 + "\n" + "y" * 50))
    printed = command("generate", llama, "--tokens", 2, *MODEL)
    first = generated(llama, "u:Hi<end>a:", tokens=2).text
    assert prompts[0] == tokens_of("u:Hi<end>a:")
    assert prompts[1] == tokens_of(f"u:Hi<end>a:{first}<end>u:Why?<end>a:")
    assert "the prompt has 75 tokens" in printed.err
    assert prompts[3] == tokens_of(f"u:{'y' * 50}<end>a:")


def test_a_compiled_program_needs_no_checkpoint(command, llama, tmp_path):
    command("compile", llama, "-o", "tiny.systolite")
    printed = command("generate", "tiny.systolite", "--prompt", "A ferry", "--json", *MODEL)
    assert json.loads(printed.out)["tokens"][:6] == generated(llama).tokens
    assert "compiled for" in command("generate", "tiny.systolite", "--context", 65, status=2).err
    assert "no tokeniser" in command("compile", llama, "-o", "c", "--emit-c", status=2).err


def test_the_cache_follows_the_weights_and_mends_itself(cache, tmp_path, monkeypatch):
    def score():
        return systolite.perplexity(tmp_path, TEXT, backend="model", context=4)

    (tiny := Tiny.of("gpt2", n_layer=1)).save(tmp_path)
    before = set(cache.glob("*"))
    first = score()
    with monkeypatch.context() as patch:
        patch.setattr(building, "build", None)
        assert score() == first
    [stored] = set(cache.glob("*")) - before
    stored.write_bytes(stored.read_bytes()[:1000])
    assert score() == first
    tiny.weights["ln_f.weight"] *= 2
    tiny.save(tmp_path)
    assert score() > 2 * first


def test_a_change_of_systolite_replaces_only_that_model_s_program(cache, tmp_path, monkeypatch):
    def stored_by(context):
        before = set(cache.glob("*"))
        systolite.compile(tmp_path, context=context)
        [stored] = set(cache.glob("*")) - before
        return stored

    Tiny.of("gpt2", n_layer=1, n_embd=16).save(tmp_path)
    stale, other = stored_by(2), stored_by(3)
    monkeypatch.setattr(sources, "_own_source", list)
    stored_by(2)
    assert other.exists()
    assert not stale.exists()


def test_shards_of_bfloat16_are_read(tmp_path):
    tiny = Tiny.of("llama", num_hidden_layers=1)
    (tiny.save(tmp_path) / "model.safetensors").unlink()
    shards = {name: f"{n % 2}.safetensors" for n, name in enumerate(tiny.weights)}
    for shard in set(shards.values()):
        some = {
            k: v.astype(ml_dtypes.bfloat16) for k, v in tiny.weights.items() if shards[k] == shard
        }
        save_file(some, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    made = systolite.perplexity(tmp_path, TEXT[:16], backend="model", context=16)
    assert made == pytest.approx(tiny.perplexity(tokens_of(TEXT[:16])), rel=0.03)


@pytest.mark.usefixtures("no_building")
@pytest.mark.parametrize(
    ("changes", "words", "cause"),
    [
        ({"model_type": "bert"}, [], "the architecture 'bert'"),
        ({"hidden_act": "mish"}, [], "the activation 'mish'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, [], "'yarn'"),
        ({"num_attention_heads": "many"}, [], "num_attention_heads in its config.json"),
        ({"quantization_config": {"bits": 4}}, [], "packed by another quantiser"),
        ({"hidden_size": 4096, "num_hidden_layers": 32}, [], "is too large: it needs 1,5"),
        ({}, ["--context", 4], "the prompt has 7 tokens, and the context is 4"),
        ({}, ["--context", 65], "must be from 2 to 64"),
        ({}, ["--tokens", 0], "must be 1 or more"),
        ({}, ["--temperature", "nan"], "must be 0 or more"),
        ({}, ["--config", "ulx3s-85f"], "needs every optional unit"),
        ({}, ["--score", "config.json"], "two jobs"),
    ],
)
def test_refusals_come_before_any_weights_are_read(changes, words, cause, command, tmp_path):
    (tiny := Tiny.of("llama")).config |= changes
    (tiny.save(tmp_path) / "model.safetensors").unlink()
    assert cause in command("generate", ".", "--prompt", "A ferry", *words, status=2).err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", None, "Weights in any other form than safetensors are not read"),
        ("model.safetensors", b"\x08" + bytes(9), "is cut short or damaged"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"{}", "cannot be read"),
        ("config.json", b"{", "is no JSON"),
    ],
)
def test_a_damaged_checkpoint_is_named(name, content, cause, tmp_path):
    path = Tiny.of("gpt2").save(tmp_path) / name
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(systolite.SystoliteError, match=cause):
        generated(tmp_path)


@pytest.mark.usefixtures("no_building")
@pytest.mark.parametrize(
    ("template", "cause"),
    [("", "has no chat template"), ("{{ messages.__class__.__mro__ }}", "is unsafe")],
)
def test_a_chat_needs_a_sound_template(template, cause, command, tmp_path, monkeypatch):
    Tiny.of("llama").save(tmp_path, template)
    monkeypatch.setattr("sys.stdin", io.StringIO("Hi\n"))
    assert cause in command("generate", ".", *MODEL, status=0 if template else 2).err
