"""Random formulas, with values for their inputs."""

import operator

import numpy as np

from systolite.compiler import compile_graph
from systolite.compiler.passes.batch import batched
from systolite.ir.formula import Rounding, Term, evaluate, flattened, select
from systolite.ir.graph import Formula, Graph
from systolite.ir.tensors import Tensor
from systolite.runtime.runner import Runner
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.rtl.machine import RtlMachine

BINARY = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
BINARY += [Term.minimum, Term.maximum, Term.less, Term.equal, operator.lshift]
UNARY = [Term.sum, Term.max, Term.min, Term.leading_zeros, Term.squared, abs, operator.invert]
TYPES = ["int8", "int8", "int16", "int16", "int32", "uint8", "bool", "int64"]


def value_of(term, values):
    steps, tensors = flattened(term)
    return evaluate(steps, [values.get(tensor, tensor.data) for tensor in tensors])


def random_formula(random, shape=None, length=None):
    """Its inputs have every type, broadcast along any axes, and may be strided views."""
    shape = shape or tuple(random.choice([1, 2, 3, 5, 8, 17], random.integers(1, 5)).tolist())
    values = {}

    def pick(options):
        return options[random.integers(len(options))]

    def integers(own, dtype="int32"):
        spread = random.integers(-(2**31), 2**31, own) >> random.integers(32, size=pick([(), own]))
        return np.asarray(spread & 1 if dtype == "bool" else spread).astype(dtype)

    def new_input(own):
        stored, take = pick(
            [(own, lambda x: x)] * 4
            + [(own[::-1], np.transpose), (own, np.flip), ((*own, 2), lambda x: x[..., 1])]
            + [((*own[:-1], own[-1] + 3), lambda x: x[..., 1:-2])]
        )
        tensor = Tensor(name=f"x{len(values)}", shape=stored, dtype=pick(TYPES))
        values[tensor] = integers(stored, tensor.dtype)
        return Term.of(tensor, take)

    def operand():
        own = tuple(pick([1, size]) for size in shape)[random.integers(len(shape)) :]
        choices = [lambda: pick(terms), lambda: int(integers(())), lambda: integers(own)]
        return pick(choices + [lambda: new_input(own)] * (len(values) < 4))()

    def bits():
        return pick([int(random.integers(40)), pick(terms) & 15, pick(terms)])

    makers = [
        lambda x: pick(BINARY)(x, operand()),
        lambda x: pick(BINARY)(x, operand()),
        lambda x: pick(UNARY)(x),
        lambda x: x + operand(),
        lambda x: x << int(random.integers(12)),
        lambda x: x.scaled(operand(), bits(), pick(list(Rounding)), first=pick([0, 9, 31])),
        lambda x: x.shifted(bits(), pick(list(Rounding))),
        lambda x: x.clip(*sorted(integers((2,)).tolist())),
        lambda x: x.lookup(integers((256,))),
        lambda x: x.interpolate(integers((513,), "int16"), int(random.integers(16))),
        lambda x: select(x & 1, operand(), operand()),
    ]
    terms = [new_input(shape)]
    for _ in range(length or random.integers(1, 12)):
        terms.append(pick(makers)(terms[-1]))
    return terms[-1], values


def formula_graph(result, inputs, dtype="int32"):
    output = Tensor(name="y", shape=result.shape, dtype=dtype)
    layer = Formula.of(result, name="formula", op="FORMULA", output=output)
    return Graph(inputs=tuple(inputs), outputs=(output,), layers=(layer,))


def run_graph(graph, inputs, config, *, batch=1, backend="model"):
    """The outputs and the cycles."""
    program = compile_graph(batched(graph, batch), config)
    machine = {"model": ModelMachine, "rtl": RtlMachine}[backend](config, program.memory_bytes)
    runner = Runner(program, machine)
    return runner.run(inputs), runner.cycles
