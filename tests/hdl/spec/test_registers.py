"""The register map. Its released offsets are pinned in ``tests/released``."""

import dataclasses
import runpy

import pytest

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import config, registers
from systolite_hdl.spec.formats import VARIANTS
from systolite_hdl.spec.operands import QUEUED_UNITS
from systolite_hdl.spec.training import config as training_config
from systolite_hdl.spec.training import registers as training_registers

KINDS = pytest.mark.parametrize(
    ("home", "kind", "table"),
    [(config, "Config", registers), (training_config, "TrainingConfig", training_registers)],
    ids=["inference", "training"],
)


@KINDS
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_a_setting_without_an_offset_is_an_error_and_moves_nothing(home, kind, table, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class New:
        banks: int = 4

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Grown(getattr(home, kind), New):
        pass

    assert dataclasses.fields(Grown)[0].name == "banks"
    monkeypatch.setattr(home, kind, Grown)
    afresh = runpy.run_module(table.__name__)
    assert afresh["OFFSETS"] == table.OFFSETS
    assert afresh["SETTING_OFFSETS"] == table.SETTING_OFFSETS
    with pytest.raises(SystoliteError, match=r"banks has no register.*SETTING_OFFSETS"):
        afresh["description"](Grown())


@KINDS
def test_settings_lie_in_order_with_no_gap(home, kind, table):
    """The firmware and the board's driver read them as one run."""
    offsets = list(table.SETTING_OFFSETS.values())
    assert offsets == list(range(0x80, 0x80 + 4 * len(offsets), 4))


def test_each_register_has_a_word_of_its_own():
    offsets = [each.offset for each in (*registers.REGISTERS, *registers.SETTINGS)]
    assert len(set(offsets)) == len(offsets) == len(registers.OFFSETS)
    assert set(offsets) <= set(range(0, 1 << registers.ADDRESS_BITS, 4))


def test_each_unit_has_its_count():
    assert {f"completed_{unit.name.lower()}" for unit in QUEUED_UNITS} <= set(registers.OFFSETS)


def test_released_variants_keep_their_numbers():
    """``config_variant`` is a place in ``VARIANTS``, so a new one goes at the end."""
    released = """
        int8/exact/int32 int4/exact/int32 int1/and/int32 int1/xor/int32 e4m3/ieee/fp32
        e5m2/ieee/fp32 bf16/ieee/fp32 fp16/ieee/fp32 tf32/ieee/fp32 fp32/ieee/fp32 fp64/ieee/fp64
        fp16/v100/fp32 fp16/v100/fp16 fp16/a100/fp32 fp16/a100/fp16 bf16/a100/fp32 tf32/a100/fp32
        fp16/ada/fp32 fp16/ada/fp16 bf16/ada/fp32 tf32/ada/fp32 e4m3/ada/fp32 e5m2/ada/fp32
        fp16/h100/fp32 fp16/h100/fp16 bf16/h100/fp32 tf32/h100/fp32 e4m3/h100/fp32 e5m2/h100/fp32
        fp16/b200/fp32 fp16/b200/fp16 bf16/b200/fp32 tf32/b200/fp32
    """
    names = ["/".join(variant.names) for variant in VARIANTS]
    assert names[: len(released.split())] == released.split()


@pytest.mark.parametrize(
    "core",
    [
        *config.PRESETS.values(),
        config.Config(rows=16),
        config.Config(format="bf16", address_bits=40),
    ],
    ids=str,
)
def test_a_core_s_registers_give_it_back(core):
    assert registers.config_from(registers.setting_values(core)) == dataclasses.replace(
        core, dram=None
    )
