import json
import zipfile

import numpy as np
import pytest

import systolite
from support.example import MODEL, ROOT
from support.onnx_cases import RECURRENCES
from support.onnx_qdq import qdq_model
from systolite_hdl.spec.isa import Vector
from tflite_writer import Operator, Tensor, write_tflite


@pytest.fixture(scope="module")
def program():
    return systolite.compile(MODEL, config="4x8,vector_lanes=0")


def rewritten(program, path, change):
    program.save(path)
    with zipfile.ZipFile(path) as archive:
        header, image = json.loads(archive.read("program.json")), archive.read("image.bin")
    change(header)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("program.json", json.dumps(header))
        archive.writestr("image.bin", image)
    return path


def test_a_file_holds_the_whole_program_and_the_same_bytes_each_time(program, tmp_path):
    program.save(tmp_path / "a")
    systolite.compile(MODEL, config="4x8,vector_lanes=0").save(tmp_path / "b")
    assert systolite.Program.load(tmp_path / "a") == program
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_listing_assembles_to_the_same_code(program):
    [step] = program.device_steps
    code = program.image[step.start - program.image_address : step.end - program.image_address]
    assert systolite.assemble(program.disassemble(), program.config) == code


@pytest.mark.parametrize(("name", "limits"), [("fashion", (0, 1)), ("onnx", (-3.90106, 3.25556))])
def test_format_1_learns_its_input_s_range_from_its_steps(name, limits):
    [expected] = systolite.Program.load(ROOT / f"tests/released/{name}-v1.systolite").expected
    assert expected.limits == pytest.approx(limits)


def test_format_2_keeps_the_scaling_of_pixels():
    [expected] = systolite.Program.load(ROOT / "tests/released/pictures-v2.systolite").expected
    assert expected.scaling == systolite.PixelScaling(mean=(120, 110, 100), std=60)


def test_a_later_version_is_refused(program, tmp_path):
    path = rewritten(program, tmp_path / "p", lambda header: header.update(version=99))
    with pytest.raises(systolite.SystoliteError, match=r"format version 99.*Upgrade"):
        systolite.Program.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.pop("layers"),
        lambda header: header.update(layers=header["layers"][:2]),
        lambda header: header.update(image_address=2**40),
        lambda header: header.update(state_bytes=2**29),
        lambda header: header["steps"][1].update(op="\ud800"),
        lambda header: header["outputs"][0].update(zero_point=2**20),
        lambda header: header["inputs"][0].update(address=2**29),
        lambda header: header["steps"][0].update(end=2**29),
        lambda header: header["steps"][1].update(kernel="eval"),
        lambda header: header["steps"][1].update(arguments={}),
    ],
)
def test_a_header_that_makes_no_sense_is_refused(program, tmp_path, change):
    with pytest.raises(systolite.SystoliteError, match="damaged"):
        systolite.Program.load(rewritten(program, tmp_path / "p", change))


@pytest.mark.parametrize(
    "change",
    [
        lambda entries: entries.clear(),
        lambda entries: entries.pop(1),
        lambda entries: entries[0].update(span=2**40),
        lambda entries: entries[2].update(tokens=2**62),
        lambda entries: entries[0]["inputs"].pop(),
        lambda entries: entries[0]["outputs"][0].update(shape=[]),
    ],
)
def test_a_language_model_whose_entries_do_not_fit_is_refused(tmp_path, change):
    program = systolite.Program.load(ROOT / "tests/released/llama-v4.systolite")
    path = rewritten(program, tmp_path / "p", lambda header: change(header["language"]["entries"]))
    with pytest.raises(systolite.SystoliteError, match="damaged"):
        systolite.Program.load(path)


def test_a_damaged_file_is_refused_or_unharmed(program, tmp_path):
    program.save(tmp_path / "p")
    data, refused = (tmp_path / "p").read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(data), size=40):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            try:
                assert systolite.Program.from_bytes(damaged, "p") == program
            except systolite.SystoliteError:
                refused += 1
    assert refused > 70


@pytest.mark.parametrize("macs", [2**40, 10**30])
def test_a_layer_that_claims_too_many_macs_keeps_its_cycles(program, tmp_path, macs):
    path = rewritten(program, tmp_path / "p", lambda header: header["layers"][0].update(macs=macs))
    sound, claiming = (systolite.run(each, backend="model").layers for each in (program, path))
    assert [layer.cycles for layer in claiming] == [layer.cycles for layer in sound]


def test_code_that_reads_an_operand_again_for_each_row_opens_again(tmp_path):
    a = Tensor(name="a", shape=(90, 1), scale=0.03)
    b = Tensor(name="b", shape=(2, 1, 255), scale=2.0)
    y = Tensor(name="y", shape=(2, 90, 255), dtype="bool")
    model = write_tflite([Operator("GREATER", [a, b], [y])], inputs=[a, b], outputs=[y])
    (tmp_path / "m").write_bytes(model)
    program = systolite.compile(tmp_path / "m", config="16x16")
    [code], config = map(program.instructions, program.device_steps), program.config
    accesses = (each for job in code if isinstance(job, Vector) for each in job.accesses(config))
    assert max(each.traffic for each in accesses) > config.buffer_bytes
    program.save(tmp_path / "p")
    assert systolite.Program.load(tmp_path / "p") == program


def test_host_steps_on_int32_with_a_large_zero_point_open_again(tmp_path):
    (tmp_path / "m.onnx").write_bytes(qdq_model(*RECURRENCES["LSTM"]).data)
    program = systolite.compile(tmp_path / "m.onnx", config="8x8,vector_lanes=0")
    assert any(
        step.output.zero_point < -(2**16) for step in program.steps if "output" in vars(step)
    )
    program.save(tmp_path / "p")
    assert systolite.Program.load(tmp_path / "p") == program
