"""What has been released keeps working. Lines and files in ``released/`` are only ever added.

``python tests/test_released.py`` appends what is new in the interface.
"""

import dataclasses
import gc
import inspect
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import systolite
from systolite import cli
from systolite.runtime.host_kernels import KERNELS
from systolite.runtime.program import HostStep
from systolite_hdl.cores import parse_any
from systolite_hdl.emit.ip_core import IpCore
from systolite_hdl.emit.ports import ports_of
from systolite_hdl.pcie.endpoint import PcieEndpoint
from systolite_hdl.spec import encoding, isa, registers
from systolite_hdl.spec.training import encoding as bundles
from systolite_hdl.spec.training import registers as training_registers
from systolite_hdl.spec.training.isa import SLOTS

RELEASED = Path(__file__).with_name("released")
INTERFACE = RELEASED / "interface.txt"
USAGE = (RELEASED.parents[1] / "docs/usage.md").read_text(encoding="utf-8")
COMMANDS = typer.main.get_command(cli.app).commands
CHANGED = {"Config, keyword: result_fifo_rows = 256"}
"""Each has its step in the changelog. That default is still 256, unless the core is banked."""


def arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else f"argument {place}"
        default = getattr(each.default, "__name__", repr(each.default))
        yield f"{name}, {where}: {each.name}" + f" = {default}" * (each.default is not each.empty)


def python_names():
    """The members of a class that users only receive are those that the manual gives it."""
    received = dict(re.findall(r"^\| `([A-Z]\w+)` \| (`.*) \|$", USAGE, re.M))
    for name in systolite.__all__:
        thing = getattr(systolite, name)
        assert re.search(rf"^\| .*`{name}[`(]", USAGE, re.M), f"usage.md does not list {name}"
        yield name
        for member in re.findall(r"`(\w+)[`(]", received.get(name, "")):
            assert hasattr(thing, member) or member in thing.__annotations__, (name, member)
            yield f"{name}.{member}"
            if inspect.isroutine(method := getattr(thing, member, None)):
                yield from arguments(f"{name}.{member}", method)
        if name not in received and thing is not systolite.SystoliteError:
            yield from arguments(name, thing)


def flags():
    for name, command in COMMANDS.items():
        yield f"systolite {name}"
        for each in command.params:
            yield f"systolite {name} {' '.join(each.opts)} = {each.default}"


def hardware():
    for name, offset in registers.OFFSETS.items():
        yield f"register {name}: {offset:#x}"
    for name, offset in training_registers.SETTING_OFFSETS.items():
        yield f"training register {name}: {offset:#x}"
    core = IpCore(systolite.Config(weight_port=True))
    for name, (value, is_input) in ports_of(core).items():
        yield f"port {name}: {len(value)} {'in' if is_input else 'out'}"
    for name, (value, is_input) in ports_of(PcieEndpoint(systolite.Config())).items():
        yield f"PCIe port {name}: {len(value)} {'in' if is_input else 'out'}"
    for config in (systolite.Config(int4_weights=True), systolite.Config(format="bf16")):
        for form in isa.instructions_of(config):
            fields = fields_of(encoding.layout(form, config))
            yield f"{config} {encoding.mnemonic(form)}: {form.opcode.value}, {fields}"
    banked = systolite.Config(rows=16, cols=16)
    fields = fields_of(encoding.layout(isa.Stencil, banked))
    yield f"{banked} stencil: {isa.Stencil.opcode.value}, {fields}"
    train = systolite.TrainingConfig()
    yield f"bundle: {fields_of(bundles.bundle_layout(train))}"
    for slot, forms in SLOTS.items():
        yield f"slot {slot}: {fields_of(bundles.slot_layout(slot, train))}"
        for code, form in enumerate(forms, start=1):
            yield f"{slot} {form.name}: {code} {fields_of(bundles.numbers_layout(form, train))}"


def fields_of(layout):
    return " ".join(f"{name}@{field.offset}" for name, field in layout)


def interface():
    return [line.strip() for line in (*python_names(), *flags(), *hardware())]


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_the_interface_is_as_released():
    released, now = set(INTERFACE.read_text(encoding="utf-8").splitlines()), set(interface())
    gc.collect()  # Amaranth warns when it frees the core, which must be inside this test.
    assert released - now == CHANGED, "this would break users' programs"
    assert not now - released, "to release these too, run: python tests/test_released.py"


@pytest.mark.parametrize("backend", ["model", "rtl"])
@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.systolite")), ids=lambda path: path.name)
def test_a_stored_program_runs(path, backend):
    stored = np.load(path.with_suffix(".npz"))
    inputs = [stored[name] for name in stored if name.startswith("input")]
    result = systolite.run(path, inputs, backend=backend)
    for name in (name for name in stored if name.startswith("output")):
        output = result.outputs[int(name.removeprefix("output_"))]
        rounding = 1e-6 * (output.dtype == np.float32)  # numpy's exp depends on the processor.
        np.testing.assert_allclose(output, stored[name], rtol=rounding, strict=True)
    assert [layer.name for layer in result.layers] == stored["layers"].tolist()


def test_a_stored_language_model_continues_its_text():
    made = systolite.generate(RELEASED / "llama-v4.systolite", "A ferry", backend="model")
    list(made)
    assert made.tokens == np.load(RELEASED / "llama-v4.npz")["tokens"].tolist()


def test_the_stored_programs_name_every_host_kernel():
    programs = map(systolite.Program.load, RELEASED.glob("*.systolite"))
    steps = [step for program in programs for step in program.steps if isinstance(step, HostStep)]
    assert {step.kernel for step in steps} == set(KERNELS)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.toml")), ids=lambda path: path.name)
def test_a_stored_configuration_means_the_same(path):
    meant = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    assert meant.items() <= dataclasses.asdict(parse_any(path)).items()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_s_help_has_an_example_that_it_accepts(name, command):
    [example] = re.findall(r"Example: systolite (.*)", " ".join(command(name, "-h").out.split()))
    first, *words = shlex.split(example)
    assert first == name
    COMMANDS[name].make_context(name, words)


def test_a_flag_means_the_same_in_every_command():
    meanings = {}
    for each in (each for command in COMMANDS.values() for each in command.params):
        if each.opts[0].startswith("--") and each.opts[0] != "--output":  # Each has its own kind.
            text = re.sub(r" \[default: .*", "", each.help)
            meanings.setdefault(each.opts[0], set()).add((text, each.metavar, each.is_flag))
    assert {flag: texts for flag, texts in meanings.items() if len(texts) > 1} == {}


if __name__ == "__main__":
    known = INTERFACE.read_text(encoding="utf-8").splitlines()
    lines = dict.fromkeys([*known, *interface()])
    INTERFACE.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
