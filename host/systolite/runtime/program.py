"""A compiled model, and the file that holds one.

The file is a zip archive of ``program.json``, which has a ``version`` and every field of
:class:`Program` but one, and ``image.bin``, which is that one.
"""

import dataclasses
import inspect
import io
import json
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, TypeAdapter

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.assembly import format_instruction
from systolite_hdl.spec.config import DEPTHWISE_ROWS, TAPS, Config
from systolite_hdl.spec.encoding import IllegalInstruction, decode, encode

from ..files import read_file, replacing
from ..ir.expected import Expected
from ..ir.tensors import Tensor
from ..names import printable
from .bounds import host_step_is_bounded, instruction_is_bounded
from .host_kernels import KERNELS
from .migrations import MIGRATIONS, Header
from .optional_units import OPTIONAL_UNITS, without

VERSION = 5
MOST_MEMORY = 1 << 30
"""In bytes, for a program's tensors and its image together."""
DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "float32")
MAGIC = b"PK\x03\x04"


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """A tensor in the program's memory. Element ``q`` stands for ``scale * (q - zero_point)``."""

    name: str
    shape: tuple[PositiveInt, ...]
    dtype: str
    scale: float
    zero_point: int
    address: NonNegativeInt

    @classmethod
    def of(cls, tensor: Tensor, address: int) -> "TensorInfo":
        fields = {
            key: getattr(tensor, key) for key in ("name", "shape", "dtype", "scale", "zero_point")
        }
        return cls(address=address, **fields)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape without the model's batch axis, if it has one of length 1."""
        return self.shape[1:] if len(self.shape) > 1 and self.shape[0] == 1 else self.shape


@dataclass(frozen=True, kw_only=True)
class LayerInfo:
    name: str
    op: str
    where: Literal["device", "host"]
    macs: NonNegativeInt
    needs: tuple[str, ...] = ()
    """For a layer on the host, the settings that would put it on the core, if any would."""


@dataclass(frozen=True, kw_only=True)
class DeviceStep:
    """One run of the core, over the code between two addresses."""

    start: NonNegativeInt
    end: NonNegativeInt


@dataclass(frozen=True, kw_only=True)
class HostStep:
    op: str
    kernel: str
    inputs: tuple[TensorInfo, ...]
    output: TensorInfo
    arguments: dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Entry:
    """One way into a language model's program. It takes ``tokens`` of them, with their positions.

    It attends to the first ``span`` places of the cache. With a span of 0 it is the last layer
    alone, which an entry for several tokens leaves out.
    """

    tokens: PositiveInt
    span: NonNegativeInt
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    layers: tuple[LayerInfo, ...]
    steps: tuple[DeviceStep, ...]


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """All that it takes to turn text into tokens, and back."""

    tokeniser: str = field(repr=False)
    """The text of ``tokenizer.json``."""
    chat_template: str = field(repr=False)
    special: dict[str, str]
    """The tokens that a chat template may ask for, such as ``eos_token``."""
    ends: tuple[int, ...]
    """The tokens that end a text or a reply."""


@dataclass(frozen=True, kw_only=True)
class Language:
    """What a language model's program has besides. Its own steps are its longest for one token."""

    vocabulary: Vocabulary
    entries: tuple[Entry, ...] = field(repr=False)

    @property
    def context(self) -> int:
        return max(entry.span for entry in self.entries)


@dataclass(frozen=True, kw_only=True)
class Program:
    """Everything needed to run a model on one configuration.

    Memory holds tensors below ``image_address``, and from there ``image``: weights, parameters
    and code. For each sample, write the inputs, take the steps in order and read the outputs.
    """

    config: Config
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    layers: tuple[LayerInfo, ...]
    steps: tuple[DeviceStep | HostStep, ...]
    batch: PositiveInt
    """Samples that run together. If over 1, every tensor has a leading axis of them."""
    state_bytes: NonNegativeInt
    """The image starts with this much state, which is kept from one sample to the next."""
    image_address: NonNegativeInt
    image: bytes = field(repr=False)
    expected: tuple[Expected, ...]
    """For each input, what the model says of its values."""
    language: Language | None = None

    def entered_at(self, entry: Entry) -> "Program":
        """The same image, with that entry's steps. They are checked only now, to save time."""
        parts = {name: getattr(entry, name) for name in ("inputs", "outputs", "layers", "steps")}
        program = dataclasses.replace(self, **parts, expected=(Expected(),) * len(entry.inputs))
        try:
            program._check()
        except ValueError:
            raise SystoliteError("the program is damaged. Compile the model again.") from None
        return program

    @property
    def memory_bytes(self) -> int:
        return self.image_address + len(self.image)

    @property
    def device_steps(self) -> list[DeviceStep]:
        return [step for step in self.steps if isinstance(step, DeviceStep)]

    def for_one_sample(self, tensors: tuple[TensorInfo, ...]) -> list[TensorInfo]:
        """As the model has them, without the axis that ``batch`` adds."""
        return [dataclasses.replace(t, shape=t.shape[self.batch > 1 :]) for t in tensors]

    def instructions(self, step: DeviceStep) -> list[isa.Instruction]:
        return list(decode(self._code(step), self.config))

    def _code(self, step: DeviceStep) -> bytes:
        return self.image[step.start - self.image_address : step.end - self.image_address]

    def least_core(self) -> Config:
        """Its own, less each optional unit without which its code means the same.

        It has only the ``depthwise_rows`` that its deepest ``stencil`` needs.
        """
        runs = [(self.instructions(step), self._code(step)) for step in self.device_steps]

        def is_unused(unit: str) -> bool:
            try:
                return all(encode(jobs, without(self.config, [unit])) == c for jobs, c in runs)
            except IllegalInstruction:
                return False

        present = [unit for unit in OPTIONAL_UNITS if getattr(self.config, unit)]
        depths = [job.depth for jobs, _ in runs for job in jobs if isinstance(job, isa.Stencil)]
        rows = next(n for n in DEPTHWISE_ROWS if n >= max(depths)) if depths else TAPS
        return without(self.config, list(filter(is_unused, present))).with_depthwise_rows(rows)

    def tagged_layers(self) -> list[int]:
        """The numbers of the layers for which the core does any work."""
        steps = self.device_steps
        return [
            i.value for step in steps for i in self.instructions(step) if isinstance(i, isa.Tag)
        ]

    def disassemble(self) -> str:
        """A listing that :func:`systolite.assemble` turns back into the same code."""
        lines = [f"; {self.config}, {self.memory_bytes:,} bytes of memory"]
        for role, tensors in (("input", self.inputs), ("output", self.outputs)):
            lines += [f"; {role} {t.name!r}: {t.dtype} {t.shape} at {t.address}" for t in tensors]
        for step in self.steps:
            if isinstance(step, HostStep):
                lines += ["", f"; on the host: {printable(step.op)} to {step.output.name!r}"]
                continue
            for instruction in self.instructions(step):
                if isinstance(instruction, isa.Tag):
                    layer = self.layers[instruction.value]
                    lines += ["", f"; {layer.op!r} {layer.name!r}"]
                lines.append(format_instruction(instruction))
        return "\n".join(lines) + "\n"

    def save(self, path: str | Path) -> None:
        header = dataclasses.asdict(dataclasses.replace(self, image=b""))
        del header["image"]
        members = {"program.json": json.dumps({"version": VERSION} | header, indent=1)}
        # A language model's weights would take many seconds to pack, and shrink by a fifth.
        method = zipfile.ZIP_STORED if len(self.image) > 1 << 26 else zipfile.ZIP_DEFLATED
        with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in (members | {"image.bin": self.image}).items():
                archive.writestr(zipfile.ZipInfo(name), data, method)

    @classmethod
    def load(cls, path: str | Path) -> "Program":
        return cls.from_bytes(read_file(Path(path)), str(path))

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Program":
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(member.file_size for member in archive.infolist()) > MOST_MEMORY:
                    raise SystoliteError(f"it unpacks to over {MOST_MEMORY >> 20} MiB.")
                # Unlike json.loads, this refuses strings that no encoding can print.
                header = TypeAdapter(Header).validate_json(archive.read("program.json"))
                if header["version"] not in (*MIGRATIONS, VERSION):
                    raise SystoliteError(
                        f"it has format version {header['version']!r}, and this Systolite reads "
                        f"up to {VERSION}. Upgrade Systolite, or compile the model again."
                    )
                for version in range(header["version"], VERSION):
                    header = MIGRATIONS[version](header)
                program = TypeAdapter(cls).validate_python(
                    header | {"image": archive.read("image.bin")}
                )
            program._check()
        except SystoliteError as error:
            raise SystoliteError(f"{name}: {error}") from None
        except Exception:  # A damaged archive fails in zipfile, zlib or pydantic.
            raise SystoliteError(
                f"{name} is cut short, damaged or no Systolite program. "
                "Make one with: systolite compile MODEL -o PROGRAM"
            ) from None
        return program

    def _check(self) -> None:
        """Raises ``ValueError`` if a part makes no sense, or asks for too much."""
        ends = [*self.inputs, *self.outputs]
        on_host = [step for step in self.steps if isinstance(step, HostStep)]
        tensors = [*ends, *(tensor for step in on_host for tensor in (*step.inputs, step.output))]
        limits = [each.limits for each in self.expected if each.limits]
        if not (
            self.inputs
            and self.outputs
            and self.memory_bytes <= MOST_MEMORY
            and self.state_bytes <= len(self.image)
            and len(self.expected) == len(self.inputs)
            and all(-math.inf < low < high < math.inf for low, high in limits)
            and all({*layer.needs} <= {*OPTIONAL_UNITS} for layer in self.layers)
            and all(map(self._holds, tensors))
            and all(map(_has_a_sound_scale, ends))
            and all(map(self._is_a_sound_host_step, on_host))
            and all(map(self._is_sound_code, self.device_steps))
            and (self.language is None or self._has_sound_entries(self.language))
        ):
            raise ValueError("the program is damaged")

    def _holds(self, tensor: TensorInfo) -> bool:
        return (
            tensor.dtype in DTYPES
            and tensor.address + tensor.nbytes <= self.memory_bytes
            and (self.batch == 1 or tensor.shape[:1] == (self.batch,))
        )

    def _is_a_sound_host_step(self, step: HostStep) -> bool:
        inspect.signature(KERNELS[step.kernel]).bind(*step.inputs, **step.arguments)
        *given, made = (t.shape for t in self.for_one_sample((*step.inputs, step.output)))
        return host_step_is_bounded(step.kernel, step.arguments, given, made)

    def _is_sound_code(self, step: DeviceStep) -> bool:
        if not self.image_address <= step.start < step.end <= self.memory_bytes:
            return False
        code = self.instructions(step)
        return all(instruction_is_bounded(job, self.config) for job in code) and all(
            job.value < len(self.layers) for job in code if isinstance(job, isa.Tag)
        )

    def _has_sound_entries(self, language: Language) -> bool:
        """Whether one token, and a block of them, each have a way to the context's end."""
        ways = {(entry.tokens, entry.span): entry for entry in language.entries}
        block, context = max(tokens for tokens, _ in ways), language.context
        if not (context and {(1, context), (block, context), (block, 0)} <= ways.keys()):
            return False
        hidden = [(tensor.shape, tensor.dtype) for tensor in ways[block, context].outputs]

        def is_sound(entry: Entry) -> bool:
            taken = [(tensor.shape, tensor.dtype) for tensor in entry.inputs]
            return (
                taken == ([((entry.tokens,), "int32")] * 2 if entry.span else hidden)
                and [tensor.shape[:-1] for tensor in entry.outputs] == [(entry.tokens,)]
                and all(map(self._holds, (*entry.inputs, *entry.outputs)))
            )

        return all(map(is_sound, language.entries))


def _has_a_sound_scale(tensor: TensorInfo) -> bool:
    """Only the inputs' and the outputs' are used. A host step has its own in its arguments."""
    bits = 32 if tensor.dtype in ("int32", "int64") else 16
    return 0 < tensor.scale < math.inf and abs(tensor.zero_point) < 1 << bits
