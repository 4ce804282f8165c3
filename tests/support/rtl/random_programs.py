"""Random legal programs, which use the instruction set in ways that the compiler never would."""

import dataclasses
import random
from dataclasses import fields

import numpy as np

from systolite.compiler.tokens import add_tokens
from systolite_hdl.spec import isa, movement
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.operands import TABLE_WORDS, Stored
from systolite_hdl.spec.vector_isa import SOURCES, Source
from systolite_sim.testbenches.kit import movements
from systolite_sim.testbenches.kit.stimulus import Random

DATA_BYTES = 1 << 16
"""Memory below this is random data, which programs read as anything and may overwrite."""
BUFFER_BYTES = 1024
"""Programs keep to this much of the buffer, so that their accesses often collide."""
HALF = BUFFER_BYTES // 2


def run(machine, image, start, end):
    machine.write(0, image)
    machine.start(start, end)
    return machine.wait()


def random_program(config, seed, length=14, *, indexed=True):
    """Gives a memory image, and the offsets between which its code lies."""
    maker = _Maker(config, random.Random(seed))
    program = [isa.ReadHostMemory(memory=0, buffer=0, length=BUFFER_BYTES), *maker.table()]
    kinds = [maker.transfer] * 2 + [maker.product] * 4 + [maker.add, maker.table, maker.control]
    if config.vector_unit:
        program += [
            isa.LoadVectorTable(address=1, words=200),
            isa.LoadVectorTable(address=2, first=200, words=57),
        ]
        kinds += [maker.vector] * 3 + [maker.vector_table]
    kinds += [maker.copy, maker.copy, *[maker.indexed] * indexed] * config.data_movement
    for _ in range(length):
        program += maker.random.choice(kinds)()
    program += [isa.WriteHostMemory(memory=0, buffer=0, length=BUFFER_BYTES), isa.Halt()]

    data = np.random.default_rng(seed).integers(0, 256, DATA_BYTES, np.uint8).tobytes()
    code = encode(add_tokens(program, config, DATA_BYTES), config)
    records = bytes(maker.records) + bytes(-len(maker.records) % 8)
    start = DATA_BYTES + len(records)
    return data + records + code, start, start + len(code)


class _Maker:
    def __init__(self, config, rng):
        self.config, self.random = config, rng
        self.records = bytearray()

    def pick(self, low, high):
        return self.random.randint(low, high)

    def flag(self, chance=0.3):
        return int(self.random.random() < chance)

    def loops(self, length, *counts, size=BUFFER_BYTES):
        """A start, and a step for each count, that keep ``length`` bytes inside ``size``."""
        room, steps = size - length, []
        for count in counts:
            steps.append(self.pick(0, min(room // max(count - 1, 1), 3 * length + 9)))
            room -= steps[-1] * (count - 1)
        return self.random.choice([0, room, self.pick(0, room), self.pick(0, room)]), *steps

    def fetch(self, rows):
        length = rows * self.config.cols
        memory = self.pick(0, (DATA_BYTES - length) // self.config.cols) * self.config.cols
        return {"memory": memory, "length": length}

    def has(self, form):
        return form in isa.instructions_of(self.config)

    def parameters(self, count, shift, *, rows=isa.CHANNEL_ROWS, bits=8):
        """Mostly records that leave results unsaturated; sometimes any bits at all."""
        if self.flag(0.2):
            return isa.ReadParameters(**self.fetch(count * rows))
        rng = np.random.default_rng(self.pick(0, 1 << 30))
        down = bits - 8 - shift
        ranges = [(-20 << shift, 20 << shift), (0, 1 << 32), (down - 3, down + 2)]
        fields = np.stack([rng.integers(*r, (count, self.config.cols)) for r in ranges], axis=-1)
        fields[..., 2] = fields[..., 2] & 0xFF | fields[..., 0] >> 32 << 8
        rows = fields.astype("<u4").view(np.uint8)[..., :rows].swapaxes(1, 2)
        self.records += rows.tobytes()
        return isa.ReadParameters(
            memory=DATA_BYTES + len(self.records) - rows.size, length=rows.size
        )

    def output(self):
        low, high = (self.pick(-128, 20), self.pick(-20, 127)) if self.flag() else (-128, 127)
        return {"zero_point": self.pick(-128, 127), "low": low, "high": high, "table": self.flag()}

    def control(self):
        return [self.random.choice([isa.Nop(), isa.Interrupt(), isa.Tag(value=self.pick(0, 99))])]

    def table(self):
        rows = isa.TABLE_BYTES // self.config.cols
        return [isa.ReadParameters(**self.fetch(rows)), isa.LoadTable()]

    def transfer(self):
        length, rows = self.random.choice([1, self.pick(1, 20), self.pick(1, 600)]), self.pick(1, 7)
        memory, memory_step = self.loops(length, rows, size=self.random.choice([2048, DATA_BYTES]))
        buffer, buffer_step = self.loops(length, rows)
        form = self.random.choice([isa.ReadHostMemory, isa.WriteHostMemory])
        steps = {"memory_step": memory_step, "buffer_step": buffer_step}
        return [form(memory=memory, buffer=buffer, length=length, rows=rows, **steps)]

    def stimulus(self):
        """A source of chance for the testbenches' makers, and the buffer's halves in any order."""
        halves = self.random.sample([range(HALF), range(HALF, BUFFER_BYTES)], 2)
        return Random(np.random.default_rng(self.pick(0, 1 << 30))), *halves

    def copy(self):
        rng, source, target = self.stimulus()
        if self.flag():
            return [movements.read_transposed(rng, self.config, range(2048), target)]
        return [movements.buffer_copy(rng, self.config, source, target)]

    def indexed(self):
        rng, listed, rows = self.stimulus()
        form, place = rng.choice([movement.Gather, movement.Scatter]), rng.choice(listed[:-96])
        job, indices = movements.indexed(rng, form, range(2048), rows, place)
        memory = DATA_BYTES + len(self.records)
        self.records += indices + bytes(-len(indices) % self.config.alignment)
        return [isa.ReadHostMemory(memory=memory, buffer=place, length=len(indices)), job]

    def add(self):
        channels, outer, inner = (
            self.pick(1, 3 * self.config.cols),
            self.pick(1, 3),
            self.pick(1, 4),
        )
        target, source = self.random.sample([0, HALF], 2)  # An add must not write what it reads.
        operands = {}
        for name, prefix, base in (
            ("address", "", target),
            ("a", "a_", source),
            ("b", "b_", source),
        ):
            start, outer_step, inner_step = self.loops(channels, outer, inner, size=HALF)
            if name != "address" and self.config.banked and self.flag(0.8):  # Most are paired.
                inner_step, length = self.config.cols, channels + (inner - 1) * self.config.cols
                start, outer_step = self.loops(length, outer, size=HALF)
            operands[name] = base + start
            operands |= {f"{prefix}outer_step": outer_step, f"{prefix}inner_step": inner_step}
        operands |= {"channels": channels, "outer": outer, "inner": inner, **self.output()}
        operands["b_zero_point"] = self.pick(-128, 127)
        form = self.random.choice(list(filter(self.has, (isa.Add, isa.AddRepeating, isa.Multiply))))
        if form is isa.Multiply:
            flags = {"b_repeats": self.flag(), "round_once": self.flag()}
            job = form(a_zero_point=self.pick(-128, 127), **flags, **operands)
            return [self.parameters(1, 7), job]
        if form is isa.AddRepeating:
            operands |= {"a_repeats": self.flag(0.5), "b_repeats": self.flag(0.5)}
        job = form(
            b_multiplier=self.pick(0, 2**31 - 1),
            b_shift=self.random.choice([0, 1, 2, self.pick(0, 31)]),
            **operands,
        )
        return [self.parameters(1, 19), job]

    def vector_table(self):
        words = self.pick(1, 200)
        address, first = self.loops(4 * words)[0], self.pick(0, TABLE_WORDS - 1)
        return [isa.LoadVectorTable(address=address, first=first, words=words)]

    def vector(self):
        """Each stage is used in about a third, so that few results are lost in saturation."""
        length, rows = self.pick(1, 4 * self.config.vector_lanes), self.pick(1, 4)
        target, source = self.random.sample([0, HALF], 2)  # It must not write what it reads.
        legal = {f.name: f.metadata["kind"].legal(self.config) for f in fields(isa.Vector)}
        settings = ("left", "alu", "alu", "table", "bits", "square", "first", "rounding", "reduce")
        operands = {name: self.random.choice(legal[name]) for name in settings if self.flag(0.4)}
        if self.flag(0.2):
            operands |= {"low": self.pick(-9999, 9), "high": self.pick(-9, 9999)}
        for name in (name for name in SOURCES if name == "a" or self.flag(0.4)):
            stored = self.random.choice(list(Stored))
            start, step = self.loops(length * stored.nbytes, rows, size=HALF)
            value = (
                self.pick(-99 * (name != "shift"), 99)
                if stored is Stored.NUMBER
                else source + start
            )
            operands |= Source(value, stored, step, self.flag()).operands(name)
        stored = self.random.choice(legal["stored"])
        start, step = self.loops(length * stored.nbytes, rows, size=HALF)
        loops = {"address": target + start, "step": step, "length": length, "rows": rows}
        return [isa.Vector(stored=stored, **loops, **operands)]

    def product(self):
        """One matmul, or a few that share their sums, and the activate that stores them."""
        config = self.config
        parts = self.random.choice([1, 1, 2, 3])
        groups = self.pick(1, 3 if parts == 1 else 2)
        room = config.accumulator_rows // (1 if parts == 1 else groups)
        outer = self.pick(1, min(room, 3))
        inner = self.pick(1, min(room // outer, 7))
        joins = self.has(isa.Activate16) and self.flag(0.5)
        if joins and inner > 1 and self.flag(0.7):
            inner -= inner % 2  # Pairs of vectors need an even count.
        # An activate that had to wait for its own matmul would hang on a full result FIFO.
        target, source = self.random.sample([0, HALF], 2)
        program = []
        for part in range(parts):
            matmul = self.matmul(
                source, groups, outer, inner, resume=part > 0, hold=part < parts - 1
            )
            if config.data_movement and self.flag(0.35):
                program += self.from_the_buffer(source, matmul)
                continue
            rows = groups * matmul.tiles * matmul.depth
            program += [isa.ReadWeights(**self.fetch(rows), depth=matmul.depth), matmul]

        if joins:
            return [*program, *self.activate16(target, groups, outer, inner)]
        wide, each_vector = self.flag(), self.flag(0.2)
        channels = groups * config.cols - self.pick(0, config.cols - 1)
        address, outer_step, inner_step = self.loops(
            channels * (4 if wide else 1), outer, inner, size=HALF
        )
        activate = isa.Activate(
            address=target + address,
            channels=channels,
            outer=outer,
            outer_step=outer_step,
            inner=inner,
            inner_step=inner_step,
            round_once=self.flag(),
            wide=wide,
            each_vector=each_vector,
            **self.output(),
        )
        records = groups * (outer * inner if each_vector else 1)
        return [*program, self.parameters(records, 9), activate]

    def from_the_buffer(self, base, matmul):
        """The matmul as a plain product, and its tiles: from the buffer, but for a few."""
        config, program = self.config, []
        plain = {"depthwise": 0, "maximum": 0, "depth": config.rows}
        if matmul.depthwise:  # It must still make as many sums.
            along, across = ("rows", matmul.cols) if matmul.downward else ("cols", matmul.rows)
            plain[along] = matmul.sums // across
            matmul = isa.Matmul(**{f.name: getattr(matmul, f.name) for f in fields(isa.Matmul)})
        left = matmul.groups * matmul.tiles
        while left:
            chunks = self.pick(1, min(left, 3))
            groups = self.pick(1, min(left // chunks, 2))
            left -= groups * chunks
            if self.flag(0.25):
                rows = groups * chunks * config.rows
                program.append(isa.ReadWeights(**self.fetch(rows), depth=config.rows))
            else:
                program.append(self.read_matrix(base, groups, chunks))
            if len(program) == 3 and left:  # A full queue would keep the matmul from its unit.
                program.append(isa.ReadWeights(**self.fetch(left * config.rows), depth=config.rows))
                break
        return [*program, dataclasses.replace(matmul, **plain)]

    def read_matrix(self, base, groups, chunks):
        config, transposed = self.config, self.flag(0.5)
        int16, int16_input = (self.flag(0.4) * config.int16_activations for _ in range(2))
        group, most = config.cols >> int16, 32767 if config.int16_activations else 127
        rows = chunks * config.rows - self.pick(0, config.rows - 1)
        cols = groups * group - self.pick(0, group - 1)
        runs, length = (cols, rows) if transposed else (rows, cols)
        address, step = self.loops(length << int16, runs, size=HALF)
        return isa.ReadMatrix(
            address=base + address,
            rows=rows,
            cols=cols,
            step=step,
            transposed=transposed,
            zero_point=self.pick(~most, most),
            input_zero_point=self.pick(~most, most),
            int16=int16,
            int16_input=int16_input,
        )

    def activate16(self, base, groups, outer, inner):
        joins = {"join_vectors": self.flag(0.7) * (inner % 2 == 0), "join_columns": self.flag(0.5)}
        inner >>= joins["join_vectors"]
        width, size = self.config.cols >> joins["join_columns"], self.random.choice([0, 1, 1, 2])
        channels = groups * width - self.pick(0, width - 1)
        address, outer_step, inner_step = self.loops(channels << size, outer, inner, size=HALF)
        bits = 8 if size == 0 else 16
        output = {k: v << bits - 8 for k, v in self.output().items() if k != "table"}
        activate = isa.Activate16(
            address=base + address,
            channels=channels,
            outer=outer,
            outer_step=outer_step,
            inner=inner,
            inner_step=inner_step,
            round_once=self.flag(0.7),
            size=size,
            each_vector=self.flag(0.2),
            **joins,
            **output,
        )
        records = groups * (outer * inner if activate.each_vector else 1)
        shift = 9 + 8 * sum(joins.values())
        return [self.parameters(records, shift, rows=isa.CHANNEL_ROWS_16, bits=bits), activate]

    def matmul(self, base, groups, outer, inner, **flags):
        depthwise, downward, skip = self.flag(0.4), self.flag(0.5), self.flag()
        depth = self.pick(1, self.config.taps if depthwise else self.config.rows)
        form, span = isa.Matmul, depth
        width, height = self.pick(1, 90), self.pick(1, 400)
        address, group_step = self.loops(width + height - 1, groups, size=HALF)
        if self.has(isa.Stencil) and self.flag(0.4):
            form, depthwise, depth = isa.Stencil, 1, self.pick(1, self.config.depthwise_rows)
            span = form(address=0, width=1, depth=depth).span
            flags |= {"group_step": group_step, "half": self.flag()}
        elif self.has(isa.Matmul16) and (depthwise or inner % 2 == 0) and self.flag(0.5):
            form, flags["pad_high"] = isa.Matmul16, self.pick(-128, 127)
            if not depthwise:  # Its pairs of vectors lie in the innermost loop.
                inner //= 2
        if depthwise:
            inner = (inner - 1) * (1 + skip) + span + skip * self.flag()
        return form(
            address=base + address,
            width=width,
            height=height,
            x=self.pick(-12, 12),
            y=self.pick(-40, 40),
            pad=self.pick(-128, 127),
            depth=depth,
            groups=groups,
            kernel_rows=self.pick(1, 3),
            kernel_row_step=self.pick(0, 60),
            kernel_cols=self.pick(1, 2),
            kernel_col_step=self.pick(0, 12),
            chunks=self.pick(1, 2),
            rows=inner if downward else outer,
            row_step=self.pick(0, 60),
            cols=outer if downward else inner,
            col_step=self.pick(0, 12),
            downward=downward,
            depthwise=depthwise,
            skip=skip,
            maximum=self.flag(0.2),
            **flags,
        )
