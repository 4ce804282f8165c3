"""The exported testbench, run by make as a user would."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import systolite
from support.configs import TALL
from support.networks import Network
from support.shared import shared
from support.tools import needs
from systolite.runtime.optional_units import without

PLAIN = without(systolite.Config(rows=2, cols=2, buffer_bytes=1024, accumulator_rows=16))
pytestmark = needs("iverilog")


def small_model(path):
    """Its softmax lies between two runs, and is the host's on a core with no vector unit."""
    net = Network(0)
    net.dense(net.softmax(net.dense(net.input((3, 16)), 12)), 5)
    path.write_bytes(net.to_bytes())
    return path


def make_test(folder, *settings):
    command = ["make", "-s", "-C", folder, "test", "SIM=icarus", *settings]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode == 0) == ran.stdout.startswith("PASS"), ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tb")
    systolite.export_verilog(folder, config=PLAIN, top="npu", testbench=small_model(folder / "m"))
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "a folder")


def changed(text, old, new):
    text, count = re.subn(old, new, text, count=1)
    assert count
    return text


def test_it_passes(folder):
    assert make_test(folder).startswith("PASS")
    assert (folder / "npu_tb.v").read_text().count("\n    run(") == 2


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (r"(sum_out <= .*) \+ ", r"\1 - ", "of the tensor at"),
        (r"irq <= .*;", "irq <= 0;", "has not ended"),
        (r"axi_araddr <= \{ ", "axi_araddr <= ~{ ", "reads outside its memory"),
    ],
)
def test_a_planted_bug_fails(folder, old, new, said):
    (folder / "npu.v").write_text(changed((folder / "npu.v").read_text(), old, new))
    assert re.match(f"FAIL: .*{said}", make_test(folder))


READ = r"if \(read_enable\[n\]\) word <= (.*);"


def own_ram(folder, old, new):
    module = re.search(
        r"^module npu_ram .*?^endmodule", (folder / "npu.v").read_text(), re.M | re.S
    )
    (folder / "own.v").write_text(changed(module[0], old, new))
    return make_test(folder, "RAM=own.v")


def test_a_memory_that_only_just_keeps_the_rules_passes(folder):
    """It gives noise for each share that is read while it is written."""
    spoil = r"""if (read_enable[n]) begin : read
          integer s;
          word <= \1;
          for (s = 0; s < ENABLES; s = s + 1)
            if (write_enable[s] && write_address == read_address[n*ADDRESS_BITS +: ADDRESS_BITS])
              word[s*SHARE +: SHARE] <= {8{$random}};
        end"""
    assert own_ram(folder, READ, spoil).startswith("PASS")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (READ, r"word <= \1;"),
        (r"if \(write_enable\[n\]\)", "if (write_enable)"),
        (r"stored\[write_address\]", "stored[write_address % 128]"),
        (r"= word;", "= stored[read_address];"),
    ],
)
def test_a_memory_that_breaks_a_rule_fails(folder, old, new):
    assert own_ram(folder, old, new).startswith("FAIL: npu_ram with")


def test_a_program_and_its_inputs_are_used(command):
    """This core has a weight port, and a bus that is wider than its array."""
    program = systolite.compile(small_model(Path("m")), config=without(TALL))
    program.save("p")
    np.save("x.npy", sample := np.full((3, 16), 77, np.int8))
    words = "verilog", "--testbench", "p", "--input", "x.npy", "-o", "out"
    command(*words, *re.search(r"Add (--config) (\S+)", command(*words, status=2).err).groups())
    expected = systolite.run(program, sample, backend="model").outputs[0]
    tensors = bytes.fromhex(Path("out/systolite_tensors.hex").read_text().partition("\n")[2])
    assert tensors.startswith(sample.tobytes()) and tensors.endswith(expected.tobytes())
    assert make_test("out").startswith("PASS")


def test_a_sample_is_scaled_as_run_scales_it(command):
    np.save("x.npy", pixels := np.full((3, 16), 200, np.float32))
    words = "verilog", "--config", "2x2", "--testbench", small_model(Path("m")), "--input", "x.npy"
    assert "--pixel-std" in command(*words, "-o", "out", status=2).err
    command(*words, "-o", "out", "--pixel-std", "255")
    scaling = systolite.PixelScaling(std=255)
    expected = systolite.run("m", pixels, config="2x2", backend="model", scaling=scaling).outputs[0]
    tensors = bytes.fromhex(Path("out/systolite_tensors.hex").read_text().partition("\n")[2])
    assert tensors.endswith(expected.tobytes())


@needs("verilator")
def test_silicon_passes_in_verilator_from_a_random_power_up(tmp_path):
    model = small_model(tmp_path / "m")
    systolite.export_verilog(tmp_path / "a b", config="icebreaker", testbench=model, silicon=True)
    assert make_test(tmp_path / "a b", "SIM=verilator").startswith("PASS")


@pytest.mark.slow
@needs("verilator")
def test_kws_on_the_usual_core(tmp_path):
    systolite.export_verilog(tmp_path, testbench=shared("models/mlperf-tiny/kws/model.tflite"))
    assert make_test(tmp_path, "SIM=verilator").startswith("PASS")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--testbench", "m", "--block", "pe"], "whole inference core"),
        (["--testbench", "m", "--host", "pcie"], "through its AXI ports"),
        (["--testbench", "m", "--config", "train"], "whole inference core"),
        (["--testbench", "absent"], "cannot read absent"),
        (["--input", "x.npy"], "Add --testbench MODEL"),
        (["--host", "usb"], "Use axi or pcie"),
        (["--host", "pcie", "--config", "4x4"], "Add bus_bytes=8"),
        (["--host", "pcie", "--config", "8x8,weight_port=true"], "cannot have weight_port"),
    ],
)
def test_refusals(command, words, said):
    small_model(Path("m"))
    assert said in command("verilog", "-o", "out", *words, status=2).err
    assert not Path("out").exists()


def test_an_export_replaces_an_earlier_one_but_not_the_user_s_makefile(folder):
    again = {"config": PLAIN, "top": "npu", "testbench": folder / "m"}
    systolite.export_verilog(folder, **again)
    (folder / "Makefile").write_text("all:\n")
    with pytest.raises(systolite.SystoliteError, match="Makefile is there already"):
        systolite.export_verilog(folder, **again)
