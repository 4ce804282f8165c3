"""What a stored host step may ask for."""

import dataclasses

import pytest

import systolite
from support.example import ROOT
from systolite.runtime.program import HostStep

PROGRAM = systolite.Program.load(ROOT / "tests/released/fashion-v1.systolite")
ROW = {"primitive": "input", "strides": {"shape": [10], "steps": [1]}}


def constant(*shape):
    return {"primitive": "constant", "strides": {"shape": shape, "steps": [0] * len(shape)}}


def step(primitive, *operands, **fields):
    return {"primitive": primitive, "operands": operands, **fields}


def reopened(steps, path):
    """The example, with a formula in place of its softmax."""
    core, last = PROGRAM.steps
    last = dataclasses.replace(last, kernel="formula", arguments={"steps": steps})
    dataclasses.replace(PROGRAM, steps=(core, last)).save(path)
    return systolite.Program.load(path)


def test_a_sound_formula_opens_and_runs(tmp_path):
    program = reopened([ROW, step("subtract", 0, 0)], tmp_path / "p")
    assert systolite.run(program, backend="model").outputs[0].tolist() == [[0] * 10]


HUGE = [constant(1 << 20, 1), constant(1 << 20), step("add", 0, 1), step("sum", 2)]
MANY = [*[constant(1, 1 << 28)] * 5, *(step("sum", n) for n in range(5))]
REFUSED = {
    "no steps": [],
    "broadcast": [*HUGE, ROW],
    "kept at once": [*MANY, ROW],
    "a later operand": [ROW, step("add", 0, 1)],
    "a negative operand": [ROW, step("add", 0, -1)],
    "too few operands": [ROW, step("scale", 0, 0)],
    "no such input": [ROW | {"number": 1}],
    "past its input": [{"primitive": "input", "strides": {"shape": [10], "steps": [2]}}],
    "before its input": [{"primitive": "input", "strides": {"shape": [10], "steps": [-1]}}],
    "shapes that differ": [ROW, constant(3), step("add", 0, 1)],
    "another size": [constant(11)],
    "a short table": [ROW, step("lookup", 0, table=[1])],
    "a vast shift": [ROW, step("interpolate", 0, number=10**12, table=[0] * 513)],
    "a vast number": [constant(10) | {"number": 10**30}],
    "no such primitive": [step("eval")],
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_formula_that_asks_too_much_is_refused(name, tmp_path):
    with pytest.raises(systolite.SystoliteError, match="damaged"):
        reopened(REFUSED[name], tmp_path / "p")


def with_arguments(kernel, changes, path):
    """A released program up to its first step with that kernel, whose arguments are changed."""
    for program in map(systolite.Program.load, sorted(ROOT.glob("tests/released/*.systolite"))):
        for n, old in enumerate(program.steps):
            if isinstance(old, HostStep) and old.kernel == kernel:
                arguments = old.arguments | {
                    name: old.arguments[name] | new if isinstance(new, dict) else new
                    for name, new in changes.items()
                }
                steps = (*program.steps[:n], dataclasses.replace(old, arguments=arguments))
                dataclasses.replace(program, steps=steps).save(path)
                return path


VAST = {"shape": [1 << 40], "steps": [0]}


@pytest.mark.parametrize(
    ("kernel", "changes"),
    [
        ("detections", {"rule": {"most_boxes": 1 << 31}}),
        ("rearrange", {"pieces": [{"source": 0, "taken": VAST, "put": VAST}]}),
        ("max_pool", {"window": {"kernel": [1 << 31, 1]}}),
        ("upsample", {"bits": 1 << 40}),
        ("lstm_output", {"left": -(1 << 40)}),
        *(
            (kernel, {"size": [1 << 31, 1]})
            for kernel in ("convolution", "average_pool", "float_pool", "resize_bilinear")
        ),
    ],
)
def test_arguments_that_ask_for_more_than_the_output_are_refused(kernel, changes, tmp_path):
    path = with_arguments(kernel, changes, tmp_path / "p")
    with pytest.raises(systolite.SystoliteError, match="damaged"):
        systolite.Program.load(path)


@pytest.mark.parametrize("weights", ["", "k05VTVBZAQADACgoCg=="], ids=["none", "a bad header"])
def test_damaged_weights_end_the_run_with_a_message(weights, tmp_path):
    path = with_arguments("dense", {"weights": weights}, tmp_path / "p")
    with pytest.raises(systolite.SystoliteError, match="its weights are damaged"):
        systolite.run(path, backend="model")
