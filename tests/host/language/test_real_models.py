"""Models from the Hub, beside what transformers 5.27 makes of them in float32."""

import pytest

import systolite

TEXT = (
    "The harbour was quiet that morning. A few boats had gone out before dawn, and the rest lay at "
    "their moorings while the tide turned. On the quay, an old man mended his nets and told anyone "
    "who would listen that the weather was about to change."
)


@pytest.mark.parametrize(
    ("name", "text", "perplexity", "most_cycles"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", " Paris. Paris is", 22.445, 9_000_000),
        pytest.param(
            "distilbert/distilgpt2",
            " the capital of the",
            37.197,
            5_400_000,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_few_real_tokens(name, text, perplexity, most_cycles):
    program = systolite.compile(name, config="16x16", context=64)
    made = systolite.generate(program, "The capital of France is", tokens=4, backend="model")
    assert "".join(made) == text
    assert max(made.cycles) < most_cycles
    assert systolite.perplexity(program, TEXT, backend="model") == pytest.approx(
        perplexity, rel=0.03
    )
