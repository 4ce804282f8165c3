"""The command line, as a user meets it."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image
from typer.main import get_command

from support.example import INPUT, LABELS, MODEL
from support.networks import Network, random_inputs
from support.oracles.reference import reference_layers
from support.shared import shared
from systolite import cli
from systolite.compiler.lower import pools
from systolite.compiler.operations import UNITY


def test_the_example_on_the_rtl(command):
    table = command("run", MODEL, "--input", INPUT, "--output", "out.npz").out
    assert re.search(r"head +CONV_2D +device +110,592 +[\d,]+ +\d+\.\d%", table)
    assert re.search(r"SOFTMAX +device", table)
    assert "counted by the RTL" in table
    outputs = np.load("out.npz")["output_0"]
    assert outputs.shape == (10, 10)
    assert (outputs.argmax(axis=1) == np.load(LABELS)).sum() >= 8
    for sample, output in zip(np.load(INPUT), outputs, strict=True):
        assert (reference_layers(MODEL.read_bytes(), [sample[None]])[-1] == output).all()


def test_json_and_a_random_sample(command):
    printed = command("run", MODEL, "--backend", "model", "--config", "4x16", "--json")
    report = json.loads(printed.out)
    assert report["backend"] == "model"
    assert (report["config"]["rows"], report["config"]["cols"]) == (4, 16)
    assert report["cycles"] == [sum(layer["cycles"] for layer in report["layers"])]
    assert sum(layer["macs"] for layer in report["layers"]) == 315_568
    assert set(report["layers"][0]) == {"name", "op", "where", "macs", "cycles", "needs"}
    assert "seeded random sample" in printed.err


def test_a_program_runs_as_its_model_does(command):
    command("compile", MODEL, "--config", "4x4", "-o", "p")
    options = ["--input", INPUT, "--backend", "model"]
    table = command("run", "p", *options).out
    assert table == command("run", MODEL, "--config", "4x4", *options).out
    assert "on 4x4, estimated by the model" in table
    assert re.search(r"^matmul .* depthwise=1", command("disasm", "p").out, re.M)


def test_a_sample_in_any_of_its_shapes(command):
    sample, seen = np.load(INPUT)[3], set()
    for array in (sample, sample[None], sample[None, None], np.asfortranarray(sample)):
        np.save("x.npy", array)
        seen.add(command("run", MODEL, "--input", "x.npy", "--backend", "model").out)
    assert len(seen) == 1


def test_two_inputs_and_names_that_look_like_markup(command, tmp_path):
    net = Network(0)
    net.add(net.input((1, 6)), net.input((1, 6))).name = "[/b]\x1b[2J\n"
    (tmp_path / "m").write_bytes(model := net.to_bytes())
    for name, array in zip("ab", inputs := random_inputs(model), strict=True):
        np.save(name, array)
    table = command("run", "m", "--input", "a.npy", "b.npy", "--backend", "model", "-o", "o").out
    assert "[/b]?[2J?" in table
    assert (np.load("o")["output_0"] == reference_layers(model, inputs)[0]).all()


def test_matmul(command):
    np.save("a", a := np.arange(-60, 60, dtype=np.int8).reshape(10, 12))
    np.save("b", a.T)
    np.save("c", c := np.arange(10))
    command("matmul", "a.npy", "b.npy", "--add", "c.npy", "--output", "d.npy")
    assert np.load("d.npy").dtype == np.int32
    assert (np.load("d.npy") == a.astype(int) @ a.T + c).all()


def test_pictures_with_names_labels_and_a_check(command, tmp_path):
    (tmp_path / "pictures").mkdir()
    for number, sample in enumerate(np.load(INPUT)):
        Image.fromarray(sample[..., 0].view(np.uint8) ^ 0x80).save(f"pictures/{number}.png")
    (tmp_path / "names").write_text("\n".join(f"kind {letter}" for letter in "abcdefghij"))
    options = ["--input", "pictures", "--labels", LABELS, "--class-names", "names", "--check"]
    table = command("run", MODEL, *options, "--backend", "model", "--batch", "4").out
    assert "pictures/9.png: kind j (class 9, score 0.9" in table
    assert "Accuracy: 10 of 10 right" in table
    assert "All 13 layers that were compared match" in table
    assert "Pixels fill the input's range" in table


def test_a_check_names_the_first_layer_that_differs(command, monkeypatch):
    monkeypatch.setattr(pools, "reciprocal", lambda divisor: UNITY)
    printed = command("run", MODEL, "--check", "--backend", "model", "--json", status=1)
    report = json.loads(printed.out)
    assert report["layers"][report["check"]["first_difference"]]["name"] == "head/pool"


def test_a_check_with_no_runtime_says_so(command, monkeypatch):
    for module in ("tflite_micro.python.tflite_micro.runtime", "ai_edge_litert.interpreter"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "match the golden model, as no reference" in command("run", MODEL, "--check").out


def test_inspect(command):
    text = command("inspect", MODEL, "--config", "icebreaker").out
    assert re.search(r"SOFTMAX +host", text)
    assert "That fits the 131,072 bytes of the icebreaker" in text
    report = json.loads(command("inspect", MODEL, "--json").out)
    assert sum(report["memory"].values()) == report["memory_bytes"]


def test_boards(command):
    assert re.search(r"ulx3s-85f +8x8 +100 MHz", listed := command("boards").out)
    assert len({line.rindex("  ") for line in listed.splitlines()}) == 1  # The last column's place.


def test_emit_c(command, tmp_path):
    command("compile", MODEL, "--emit-c", "--name", "fashion", "-o", "c")
    assert "systolite_model fashion_model;" in (tmp_path / "c/fashion_model.h").read_text()


def test_verilog(command, tmp_path):
    command("verilog", "--config", "2x2", "-o", "new/rtl")
    text = (tmp_path / "new/rtl/systolite.v").read_text()
    assert re.search(r"module systolite\(.*m_axi_araddr", text, re.S)
    assert ".py" not in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run half.tflite", "half.tflite is truncated"),
        ("run notes.txt", "notes.txt is not a"),
        ("run absent.tflite", "cannot read absent.tflite"),
        ("run model.tflite --input small.npy", r"must have shape \(28, 28, 1\).* \(5, 5\)"),
        ("run model.tflite --input pixels.npy", "must be int8, but the array is uint8"),
        ("run model.tflite --input notes.txt", "none of the forms"),
        ("run model.tflite --config 12x12", "rows is 12, but must be a power of two"),
        ("run model.tflite --config tpuv1", "too large"),
        ("run model.tflite --backend gpu", "no backend 'gpu'"),
        ("run model.tflite --output model.tflite", "one of the inputs"),
        ("run model.tflite --config c.toml -o c.toml", "one of the inputs"),
        ("run model.tflite --input pictures -o pictures/1.png", "one of the inputs"),
        ("run model.tflite --input small.gtkw --waves small.vcd", "one of the inputs"),
        ("run model.tflite --trace w.gtkw --waves w.vcd", "given for two outputs"),
        ("compile model.tflite --config c.toml -o c.toml", "one of the inputs"),
        ("matmul small.npy small.npy -o small.npy", "one of the inputs"),
        ("matmul pixels.npy pixels.npy --add small.npy -o ./small.npy", "one of the inputs"),
        ("matmul small.npy small.npy --config c.toml -o c.toml", "one of the inputs"),
        ("animate small.npy small.npy -o link.txt", "one of the inputs"),
        ("run model.tflite --output absent/out.npz", "cannot write"),
        ("run model.tflite --waves w.png", "must end in .vcd"),
        ("run model.tflite --waves w.vcd --waves-layer 10", "no work for a layer '10'"),
        ("run model.tflite --waves w.vcd --waves-cycles soon", "like 1000:2000"),
        ("run program --config 16x16", "compiled for the configuration 8x8, not 16x16"),
        ("run half.program", "cut short"),
        ("compile program -o kept", "already a program"),
        ("compile half.tflite -o kept", "truncated"),
        ("disasm model.tflite", "no Systolite program"),
        ("matmul small.npy float.npy -o kept", "B is float32"),
        ("build --board ecpix5-85f --memory-kib 64", "uses its DRAM"),
        ("run model.tflite --port absent", "a port needs the board backend"),
        ("build --board ecpix5-85f --clock-mhz 25", "a DRAM needs from 50 to 100"),
        ("build --board ulx3s-85f --config ecpix5-85f", "has no DRAM"),
        ("run model.tflite --config 8x8,dram=ddr4", "must be sdram or ddr3"),
        ("run model.tflite --config ecpix5-85f,bus_bytes=8", "with ddr3 must be 16"),
        ("run model.tflite --backend board --port absent", "cannot open the port absent"),
        ("run model.tflite --backend board --port notes.txt", "cannot open the port notes.txt"),
        ("compile model.tflite --emit-c -o kept", "cannot make the folder kept"),
        ("compile model.tflite --emit-c --name 2fast -o c", "cannot be called '2fast'"),
        ("run model.tflite --batch 0", "the batch is 0"),
        ("run model.tflite --batch 100000", "from 1 to 1,024"),
        ("run program --batch 2", "compiled for the batch 1, not 2"),
        ("run program --check", "already a program"),
        ("run model.tflite --class-names notes.txt", "1 class names, but the model has 10"),
        ("run model.tflite --labels small.npy", "5 columns, and no heading"),
        ("run model.tflite --pixel-std much", "take numbers"),
        ("run model.tflite --input empty", "holds no pictures"),
        ("quantize model.tflite --samples float.npy -o kept", "already quantised|needs an extra"),
        ("build --board arty", "no board 'arty'. The boards are .*icebreaker"),
        (
            "build --board icebreaker --config 8x8",
            "6,400 LUTs where .* 24 DSPs where the chip has 8",
        ),
        ("build --board icebreaker --clock-mhz 24", "at 12 MHz only"),
        ("build --board icebreaker --memory-kib 500", "must be from 1 to 128"),
        ("build --board ulx3s-12f --clock-mhz 61", "multiple of 12.5"),
        ("verilog --top my-npu -o rtl", "cannot be called 'my-npu'"),
        ("verilog --block alu -o rtl", "no block 'alu'. The blocks are pe, array"),
        ("verilog --config 8x7 -o rtl", "cols is 7"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(command, tmp_path, line, message):
    shutil.copy(MODEL, tmp_path)
    command("compile", MODEL, "-o", "program")
    (tmp_path / "half.tflite").write_bytes(MODEL.read_bytes()[:10_000])
    (tmp_path / "half.program").write_bytes((tmp_path / "program").read_bytes()[:10_000])
    for name in ("notes.txt", "kept"):
        (tmp_path / name).write_text("These are not the bytes of any model.\n")
    np.save("small", np.zeros((5, 5), np.int8))
    np.save("pixels", np.zeros((28, 28, 1), np.uint8))
    np.save("float", np.zeros((28, 28, 1), np.float32))
    shutil.copy(INPUT, "small.gtkw")
    (tmp_path / "link.txt").symlink_to("small.npy")
    (tmp_path / "c.toml").write_text("rows = 8")
    for name in ("pictures", "empty"):
        (tmp_path / name).mkdir()
    Image.new("L", (28, 28)).save("pictures/1.png")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    printed = command(*line.split(), status=2)
    assert re.fullmatch(f"error: .*({message}).*\n(.*\n)?", printed.err)
    assert printed.out == ""
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("mode", [0o600, 0o754])
def test_a_replaced_file_keeps_its_mode(command, tmp_path, mode):
    (path := tmp_path / "program").touch()
    path.chmod(mode)
    command("compile", MODEL, "-o", path)
    assert (path.stat().st_mode & 0o777, path.read_bytes()[:2]) == (mode, b"PK")


def test_a_name_that_the_terminal_cannot_show(tmp_path):
    net = Network(0)
    net.dense(net.input((1, 6)), 2).name = "層"
    (tmp_path / "m").write_bytes(net.to_bytes())
    for words in (["run", "--backend", "model"], ["inspect"]):
        line = [sys.executable, "-m", "systolite", *words, tmp_path / "m"]
        ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
        assert rb"\u5c64" in subprocess.run(line, capture_output=True, env=ascii_only).stdout


def test_labels_that_leave_out_a_first_class(command):
    options = ["--input", "x.npy", "--backend", "model", "--labels", "labels.npy"]
    np.save("x", np.load(INPUT)[1:])
    np.save("labels", np.load(LABELS)[1:] - 1)
    assert "Add --label-offset 1" in command("run", MODEL, *options, status=2).err
    assert "9 of 9 right" in command("run", MODEL, *options, "--label-offset", "1").out
    assert "0 of 9 right" in command("run", MODEL, *options, "--label-offset", "0").out


def test_a_float_model(command):
    printed = command("run", shared("models/float/resnet8/model.tflite"), status=2)
    assert "is a float32 model" in printed.err


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "systolite", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--waves" in done.stdout
    assert not re.search(r"\b(numpy|amaranth)\b", done.stderr)


def test_ctrl_c_in_a_half_built_design_prints_no_warnings(tmp_path):
    script = """
from systolite.cli import main
from systolite_hdl.queued.sequencer import Sequencer

def interrupt(self, platform):
    raise KeyboardInterrupt

Sequencer.elaborate = interrupt
main()
"""
    line = [sys.executable, "-c", script, "verilog", "--config", "2x2", "-o", tmp_path / "ip"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (130, "Writing Verilog")
    assert not list(tmp_path.iterdir())


def test_help_lists_each_command_once_and_whole(command):
    listed = re.findall(r"^  ([a-z]+) +[A-Z].*(?<!\.\.)\.$", command("--help").out, re.M)
    assert listed[0] == "run" and sorted(listed) == sorted(get_command(cli.app).commands)


def test_version(command):
    assert command("--version").out == f"systolite {version('systolite')}\n"


@pytest.mark.parametrize("name", ["run", "quantize", "verilog", "asic"])
def test_a_command_that_reads_samples_has_the_options_that_its_refusals_advise(command, name):
    shown = command(name, "--help").out
    assert "--pixel-mean" in shown and "--pixel-std" in shown and "--shape" in shown
    assert "--any-range" in shown or name == "quantize"  # A float model has no range.
