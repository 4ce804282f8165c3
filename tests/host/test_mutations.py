"""A damaged file is refused with a message, or runs. Nothing else may happen.

``tests/fuzz.py`` looks for longer, and in more ways.
"""

import contextlib
import json
import random

import numpy as np
import pytest
from PIL import Image

import systolite
from support.damage import damaged, members_of, packed
from support.flow_cases import flow_model
from support.fuzzing import models, programs, replies
from support.onnx_models import float_model
from support.operators import operator_model
from systolite.workload import open_model

OPERATORS = [
    "lstm",
    "pad",
    "strided slice",
    "split by sizes",
    "transposed conv",
    "matmul, broadcast",
]
OPERATORS += ["mul both ways", "mean of axes apart", "nearest, centres", "bilinear", "gather", "l2"]
OPERATORS += ["concatenate channels", "depth to space", "hard swish", "float less", "grouped conv"]


def mutants(data, count):
    rng = random.Random(len(data))
    return (damaged(data, rng) for _ in range(count))


def survivors(path, versions, attempt):
    count = 0
    for data in versions:
        path.write_bytes(data)
        with contextlib.suppress(systolite.SystoliteError):
            attempt(path)
            count += 1
    return count


def run(path):
    source = open_model(path)
    if isinstance(source, systolite.Program) or not models.is_rightly_slow(source):
        systolite.run(path, backend="model")


@pytest.mark.parametrize("name", OPERATORS)
def test_tflite(name, tmp_path):
    assert 0 < survivors(tmp_path / "m", mutants(operator_model(name, "int8", 0), 60), run) < 60


@pytest.mark.parametrize("name", ["loop", "tensordot", "detection", "svdf", "update a box"])
def test_tflite_that_is_normalised(name, tmp_path):
    assert 0 < survivors(tmp_path / "m", mutants(flow_model(name), 40), run) < 40


@pytest.mark.parametrize("name", ["residual", "up and down", "sequence"])
def test_onnx(name, tmp_path):
    data, samples = float_model(name)
    (tmp_path / "f").write_bytes(data)
    systolite.quantize(tmp_path / "f", samples[:2], tmp_path / "q")
    assert (
        0 < survivors(tmp_path / "m.onnx", mutants((tmp_path / "q").read_bytes(), 200), run) < 200
    )


def test_programs(tmp_path):
    (tmp_path / "m").write_bytes(operator_model("lstm, time first", "int8", 0))
    systolite.compile(tmp_path / "m").save(tmp_path / "p")
    members = members_of((tmp_path / "p").read_bytes())
    members["program.json"] = json.dumps(
        json.loads(members["program.json"]), separators=",:"
    ).encode()
    versions = (
        packed(members | {name: mutant})
        for name, data in members.items()
        for mutant in mutants(data, 250)
    )
    assert 0 < survivors(tmp_path / "p2", versions, run) < 500


@pytest.mark.parametrize("kind", [programs, models, replies], ids=["programs", "models", "link"])
def test_the_fuzzer_s_first_cases(kind, tmp_path):
    ran = 0
    for seed in range(30):
        with contextlib.suppress(systolite.SystoliteError):
            kind.trial(random.Random(seed), tmp_path)
            ran += 1
    assert 0 < ran < 30


@pytest.mark.parametrize("suffix", ["npy", "npz", "png", "jpg", "bmp"])
def test_inputs(suffix, tmp_path):
    (tmp_path / "m").write_bytes(operator_model("bilinear", "int8", 0))
    program, path = systolite.compile(tmp_path / "m"), tmp_path / f"x.{suffix}"
    pixels = np.arange(90, dtype=np.uint8).reshape(6, 5, 3)
    if suffix in ("npy", "npz"):
        (np.save if suffix == "npy" else np.savez)(path, pixels.view(np.int8))
    else:
        Image.fromarray(pixels).save(path)
    versions = list(mutants(path.read_bytes(), 200))
    assert 0 < survivors(path, versions, lambda x: systolite.run(program, x, backend="model")) < 200
