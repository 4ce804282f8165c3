"""The export for PCIe, in cocotbext-pcie's computer, with 1 µs to the host's memory."""

import json

import numpy as np
import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import Icarus

import systolite
from support.shared import shared
from support.tools import needs


@needs("iverilog")
@pytest.mark.parametrize("config", ["8x8", pytest.param("16x16", marks=pytest.mark.slow)])
def test_kws_is_exact_and_weights_stream(config, tmp_path):
    folder = shared("models/mlperf-tiny/kws")
    systolite.compile(folder / "model.tflite", config=config).save(tmp_path / "program")
    np.save(tmp_path / "input.npy", np.load(folder / "input.npy")[0])
    verilog = systolite.export_verilog(tmp_path, config=config, host="pcie")[0]

    simulator, common = Icarus(), {"hdl_toplevel": "systolite", "build_dir": tmp_path}
    simulator.build(sources=[verilog], timescale=("1ns", "1ps"), **common)
    assert get_results(simulator.test(test_module="support.rtl.pcie_runs", **common)) == (2, 0)
    assert (tmp_path / "output").read_bytes() == np.load(folder / "expected.npz")["output_0"][
        0
    ].tobytes()
    assert json.loads((tmp_path / "busy").read_text()) >= 0.8
