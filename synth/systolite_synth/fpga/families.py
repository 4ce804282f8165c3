"""What differs from one FPGA family to the next: commands, cell names and traps in the timing."""

import json
import re
from abc import ABC, abstractmethod
from importlib.resources import files
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from amaranth.build.plat import Platform, TemplatedPlatform
from amaranth.vendor import GowinPlatform, LatticePlatform, SiliconBluePlatform

from systolite_hdl.errors import SystoliteError

from . import path_timing
from .reports import Cell

Chip_co = TypeVar("Chip_co", bound=TemplatedPlatform, covariant=True)


class _Family(ABC, Generic[Chip_co]):
    """The files of a build are all called ``top``."""

    nextpnr: ClassVar[str]
    packer: ClassVar[str]
    bitstream: ClassVar[str]
    """The suffix that amaranth-boards looks for."""
    cells: ClassVar[dict[str, dict[str, float]]]
    """For each resource, the names under which nextpnr counts it, its own first, with shares."""
    cells_per_dsp: ClassVar[int] = 1
    most_dsp_share: ClassVar[float] = 1
    """Beyond this share of the DSP blocks, the array multiplies in LUTs."""
    ram_bytes: ClassVar[int]
    """In one block RAM."""
    large_ram_bytes: ClassVar[int] = 0
    """Memory apart from the block RAMs, which holds the program."""
    multiplier_timing: ClassVar[str]
    """How Fmax comes to cover the multipliers."""

    def __init__(self, platform: Chip_co, *, for_area: bool = False) -> None:
        self.platform, self.for_area = platform, for_area

    def sources(self) -> dict[str, str]:
        """The files that :meth:`synthesis` reads, by name."""
        return {}

    def check_routed(self, folder: Path) -> None:
        """Refuses a routed design that the tools are known to get wrong."""

    @abstractmethod
    def synthesis(self) -> str:
        """The Yosys commands that map the design to this family's cells."""

    @abstractmethod
    def device(self) -> list[str]:
        """nextpnr's options for the chip and its pins."""

    @abstractmethod
    def outputs(self) -> list[str]:
        """nextpnr's options for the routed design."""

    @abstractmethod
    def packing(self) -> list[str]:
        """The packer's arguments."""

    @abstractmethod
    def untimed_path(self, cells: dict[str, Cell], folder: Path) -> path_timing.TimedPath | None:
        """The longest path through a multiplier that nextpnr does not time, if there is one."""


class Ecp5(_Family[LatticePlatform]):
    nextpnr, packer, bitstream = "nextpnr-ecp5", "ecppack", ".bit"
    cells: ClassVar = {
        "luts": {"TRELLIS_COMB": 1},
        "flip_flops": {"TRELLIS_FF": 1},
        "dsps": {"MULT18X18D": 1},
        "brams": {"DP16KD": 1},
    }
    most_dsp_share = 0.8  # nextpnr barely routes a chip whose DSP blocks are all in use.
    ram_bytes = 2048
    multiplier_timing = "nextpnr timed the multipliers"

    def synthesis(self) -> str:
        return ecp5_synthesis(for_area=self.for_area)

    def device(self) -> list[str]:
        size = re.sub("^lfe5(u-)?", "", self.platform.device.lower()).replace("f", "k")
        package = self.platform.package.replace("BG", "CABGA")
        return [
            f"--{size}",
            "--package",
            package,
            "--speed",
            self.platform.speed,
            "--lpf",
            "top.lpf",
        ]

    def outputs(self) -> list[str]:
        return ["--placer", "static", "--textcfg", "top.config", "--sdf", "top.sdf"]

    def packing(self) -> list[str]:
        return ["--compress", "--input", "top.config", "--bit", "top.bit"]

    def untimed_path(self, cells: dict[str, Cell], folder: Path) -> None:
        check_ecp5_multipliers(cells)


def ecp5_synthesis(*, for_area: bool = False) -> str:
    """ABC is told what a wire really costs, in picoseconds, so that it keeps logic shallow."""
    usual = "synth_ecp5 -top top -nowidelut"
    if for_area:
        return f"{usual} -run :map_luts; abc -dress -lut 4; clean; {usual} -run map_cells:"
    return f"scratchpad -set abc9.W 1500; {usual}"


def check_ecp5_multipliers(cells: dict[str, Cell]) -> None:
    for name, cell in cells.items():
        registered = {
            place
            for place in ("INPUTA", "INPUTB", "OUTPUT")
            if cell["parameters"].get(f"REG_{place}_CLK", "NONE").strip() != "NONE"
        }
        if cell["type"] == "MULT18X18D" and {"OUTPUT"} < registered:
            raise SystoliteError(
                f"{name} has its input and output registers on, so nextpnr left its "
                "multiplier out of the timing."
            )


class Ice40(_Family[SiliconBluePlatform]):
    nextpnr, packer, bitstream = "nextpnr-ice40", "icepack", ".bin"
    cells: ClassVar = {
        "luts": {"ICESTORM_LC": 1},
        "dsps": {"ICESTORM_DSP": 1},
        "brams": {"ICESTORM_RAM": 1},
    }
    ram_bytes, large_ram_bytes = 512, 128 << 10
    DSP_NS = 20
    """The iCE40 UltraPlus data sheet gives 50 MHz for a multiplier with no pipeline register."""
    multiplier_timing = f"each multiplier is taken as the data sheet's {DSP_NS} ns"

    def synthesis(self) -> str:
        """The usual script, but for area: comparisons and LUTs are mapped as plain logic."""
        usual = "synth_ice40 -top top -dsp -spram -run"
        twice = "+strash;dch,-f;if,-a;mfs2;lutpack,-S,1;strash;dch;if,-a;mfs2;lutpack,-S,1"
        return (
            f"{usual} :coarse; opt; wreduce; techmap t:$lt t:$le t:$gt t:$ge; "
            f"{usual} coarse:map_luts; abc -dress -lut 4 -script {twice}; "
            "ice40_wrapcarry -unwrap; techmap -map +/ice40/ff_map.v; clean; opt_lut -tech ice40; "
            f"{usual} map_cells:"
        )

    def device(self) -> list[str]:
        size = self.platform.device.removeprefix("iCE40").lower()
        return [f"--{size}", "--package", self.platform.package.lower(), "--pcf", "top.pcf"]

    def outputs(self) -> list[str]:
        return ["--asc", "top.asc", "--sdf", "top.sdf"]

    def packing(self) -> list[str]:
        return ["top.asc", "top.bin"]

    def untimed_path(self, cells: dict[str, Cell], folder: Path) -> path_timing.TimedPath:
        registered = set()
        for name, cell in cells.items():
            if cell["type"] == "SB_MAC16":
                setting = {key: int(bits, 2) for key, bits in cell["parameters"].items()}
                ports = [port for port in "ABCD" if setting[f"{port}_REG"]]
                if setting["TOPOUTPUT_SELECT"] == setting["BOTOUTPUT_SELECT"] == 1:
                    ports.append("O")
                registered |= {f"{name}_DSP/{port}" for port in ports}
        return path_timing.longest_path(
            folder / "top.sdf", dsp_ns=self.DSP_NS, registered=registered
        )


class Gowin(_Family[GowinPlatform]):
    nextpnr, packer, bitstream = "nextpnr-himbaechel-gowin", "gowin_pack", ".fs"
    cells: ClassVar = {
        "luts": {"LUT4": 1},
        "flip_flops": {"DFF": 1, "RAM16SDP4": 6},  # nextpnr puts none in a LUT RAM's block.
        "dsps": {"MULT18X18": 1, "MULT9X9": 0.5},
        "brams": {"BSRAM": 1},
    }
    cells_per_dsp = 2
    ram_bytes = 2048
    DSP_NS = 10
    """Four times the 2.4 ns that Gowin gives from a GW2A DSP's input register to its output."""
    multiplier_timing = f"each multiplier is taken as {DSP_NS} ns, four times the maker's figure"

    ADDER = "gowin_adder.v"
    LEAKY_CARRY = 0x505A
    """The table of a cell that is meant to pass a signal on as a carry, but ORs in another."""

    def sources(self) -> dict[str, str]:
        return {
            self.ADDER: (files("systolite_synth.fpga") / self.ADDER).read_text(encoding="utf-8")
        }

    def synthesis(self) -> str:
        usual = "synth_gowin -top top -family gw2a -nowidelut -run"
        return f"{usual} :map_gates; techmap -map +/techmap.v -map {self.ADDER}; {usual} map_gates:"

    def check_routed(self, folder: Path) -> None:
        [top] = json.loads((folder / "routed.json").read_bytes())["modules"].values()
        for name, cell in top["cells"].items():
            settings = cell["parameters"]
            from_logic = settings.get("CIN_NETTYPE") == "LOGIC"
            if from_logic and int(settings["RAW_ALU_LUT"], 2) == self.LEAKY_CARRY:
                raise SystoliteError(
                    f"the adder at {name} takes its carry from logic. This nextpnr packs that "
                    "wrongly, so its sums could be off by one. Build with native tools that have "
                    "the fix: github.com/YosysHQ/nextpnr/pull/1800"
                )

    def device(self) -> list[str]:
        options = ["--vopt", f"family={self.platform.family}", "--vopt", "cst=top.cst"]
        return ["--device", self.platform.part, *options]

    def outputs(self) -> list[str]:
        return ["--write", "routed.json", "--sdf", "top.sdf"]

    def packing(self) -> list[str]:
        # The dock's LEDs and buttons are on pins that also serve for configuration.
        pins = [f"--{name}_as_gpio" for name in ("mspi", "sspi", "ready", "done")]
        return ["-d", self.platform.family, *pins, "-o", "top.fs", "routed.json"]

    def untimed_path(self, cells: dict[str, Cell], folder: Path) -> path_timing.TimedPath:
        return path_timing.longest_path(folder / "top.sdf", dsp_ns=self.DSP_NS)


Family = Ecp5 | Ice40 | Gowin


def family_of(platform: Platform, *, for_area: bool = False) -> Family:
    kinds = {LatticePlatform: Ecp5, SiliconBluePlatform: Ice40, GowinPlatform: Gowin}
    for base, kind in kinds.items():
        if isinstance(platform, base):
            return kind(platform, for_area=for_area)
    raise SystoliteError(f"{type(platform).__name__} has no ECP5, iCE40 UltraPlus or GW2A.")
