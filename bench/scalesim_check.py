"""Plain matrix products on 16x16 arrays: SCALE-Sim's compute cycles beside the RTL's."""

import configparser
import tempfile
from pathlib import Path

import numpy as np
from scalesim.scale_sim import scalesim

import systolite
from systolite_synth.ip.markdown import table

SIDE = 16
SHAPES = ((16, 16, 16), (1, 128, 128), (64, 64, 64), (256, 64, 32), (50, 100, 30))
"""M, K and N."""
_PRESETS = {"ArrayHeight": SIDE, "ArrayWidth": SIDE, "Bandwidth": SIDE}
_PRESETS |= {"ReadRequestBuffer": 32, "WriteRequestBuffer": 32}
for _number, _memory in enumerate(("Ifmap", "Filter", "Ofmap")):
    _PRESETS |= {f"{_memory}SramSzkB": 64, f"{_memory}Offset": _number * 10**7}
_BANKS = {"CustomLayout": False, "SRAMBankBandwidth": SIDE, "SRAMBankNum": 1, "SRAMBankPort": 2}


def scale_sim(dataflow: str, m: int, k: int, n: int) -> int:
    """With as much bandwidth as it wants, so that it never stalls."""
    settings = configparser.ConfigParser()
    settings.read_dict(
        {
            "general": {"run_name": "run"},
            "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
            "architecture_presets": _PRESETS | {"Dataflow": dataflow},
            "layout": {m + key: v for m in ("Ifmap", "Filter") for key, v in _BANKS.items()},
            "sparsity": {"SparsitySupport": False},
        }
    )
    with tempfile.TemporaryDirectory() as name:
        config, topology, layout = (Path(name) / f for f in ("a.cfg", "b.csv", "c.csv"))
        with config.open("w") as file:
            settings.write(file)
        topology.write_text(f"Layer,M,N,K,\nproduct,{m},{n},{k},\n")
        layout.write_text("Layer,\n")
        model = scalesim(True, False, str(config), str(topology), str(layout), input_type_gemm=True)
        model.run_scale(top_path=name)
        return int(model.runner.single_layer_sim_object_list[0].total_cycles)


def main() -> None:
    rows = []
    for m, k, n in SHAPES:
        a, b = np.ones((m, k), np.int8), np.ones((k, n), np.int8)
        cycles = []
        for theirs, ours in (("ws", "weight"), ("os", "output")):
            product = systolite.matmul(a, b, dataflow=ours, config=f"{SIDE}x{SIDE}")
            cycles += [scale_sim(theirs, m, k, n), product.cycles]
        rows.append((f"{m}×{k}×{n}", *(f"{count:,}" for count in cycles)))
    print(table("M×K×N | SCALE-Sim, `ws` | Whole core | SCALE-Sim, `os` | `output` array", rows))


if __name__ == "__main__":
    main()
