"""Runs kernels in numpy, and checks every promise that the compiler's back half relies on."""

import math

import jax
import numpy as np

from systolite.training import kernels
from systolite.training.frontend import lower
from systolite.training.kernels import Apply, Constant, Contract, Index, Loop, Map, View
from systolite.training.words import from_words, to_words
from systolite_sim.training import arithmetic


def interpret(function, *arguments, lanes=8):
    """The leaves of a JAX function's result."""
    jaxpr = jax.make_jaxpr(function)(*arguments)
    lowered = lower(jaxpr, lanes)
    given = [*jax.tree.leaves(arguments), *lowered.constants]
    machine = _Machine(dict(zip(lowered.function.externals, map(to_words, given), strict=False)))
    machine.run(lowered.function.steps)
    results = []
    for buffer, aval in zip(lowered.function.externals[len(given) :], jaxpr.out_avals, strict=True):
        words, written = machine.storage(buffer)
        assert written.all(), "part of an output is never written"
        results.append(from_words(words.reshape(aval.shape), aval.dtype))
    return results


class _Machine:
    def __init__(self, given):
        self.read_only = set(given)
        self.buffers = {key: (x.ravel(), np.ones(x.size, bool)) for key, x in given.items()}
        self.turns = {}

    def storage(self, buffer):
        """Its words, and which of them have been written."""
        if buffer not in self.buffers:
            self.buffers[buffer] = np.zeros(buffer.words, np.uint32), np.zeros(buffer.words, bool)
        return self.buffers[buffer]

    def run(self, steps):
        for step in steps:
            if isinstance(step, Loop):
                assert step.turns > 0
                for turn in range(step.turns):
                    self.turns[step.counter] = turn
                    self.run(step.body)
                del self.turns[step.counter]
            else:
                self.run_kernel(step)

    def run_kernel(self, kernel):
        shape, targets = kernel.shape, kernels.targets(kernel)
        assert math.prod(shape) > 0
        for leaf in kernels.sources(kernel):
            if isinstance(leaf, View) and any(leaf.buffer is each.buffer for each in targets):
                assert isinstance(kernel, Map) and leaf in targets, "it reads what it overwrites"
        if isinstance(kernel, Map):
            values = self.evaluate(shape, *(value for _, value in kernel.stores))
            for target, words in zip(targets, values, strict=True):
                self.write(target, shape, words)
            return
        assert not any(kernel.target.at.strides[axis] for axis in kernel.axes)
        kept = tuple(1 if axis in kernel.axes else size for axis, size in enumerate(shape))
        if isinstance(kernel, Contract):
            operands = self.evaluate(shape, kernel.left, kernel.right)
            left, right = (arithmetic.floats(arithmetic.round_bf16(each)) for each in operands)
            with np.errstate(all="ignore"):
                sums = (left * right).reshape(shape).sum(kernel.axes)
            words = arithmetic.float_bits(np.ravel(sums))
        else:
            (terms,) = self.evaluate(shape, kernel.value)
            terms = np.moveaxis(terms.reshape(shape), kernel.axes, range(len(kernel.axes)))
            words = np.full(math.prod(kept), kernels.IDENTITIES[kernel.op], np.uint32)
            for row in terms.reshape(-1, words.size):
                words = arithmetic.ALU[kernel.op](words, row)
        self.write(kernel.target, kept, words)

    def index(self, at, shape):
        grids = np.indices(shape, sparse=True)
        total = at.offset + sum(stride * self.turns[counter] for counter, stride in at.counters)
        total = sum((stride * grid for stride, grid in zip(at.strides, grids, strict=True)), total)
        return np.broadcast_to(total, shape).ravel()

    def addresses(self, view, shape):
        found = self.index(view.at, shape)
        assert found.min() >= 0 and found.max() < view.buffer.words, "a view leaves its buffer"
        return found

    def evaluate(self, shape, *expressions):
        made = {}
        for node in kernels.nodes(*expressions):
            if isinstance(node, Apply):
                operation = arithmetic.ALU.get(node.op) or arithmetic.FUNCTIONS[node.op]
                made[node] = operation(*(made[operand] for operand in node.operands))
            elif isinstance(node, Constant):
                made[node] = np.full(math.prod(shape), node.bits, np.uint32)
            elif isinstance(node, Index):
                made[node] = self.index(node, shape).astype(np.uint32)
            else:
                (words, written), found = self.storage(node.buffer), self.addresses(node, shape)
                assert written[found].all(), "it reads a word that was never written"
                made[node] = words[found]
        return [made[each] for each in expressions]

    def write(self, view, shape, values):
        assert view.buffer not in self.read_only
        (words, written), found = self.storage(view.buffer), self.addresses(view, shape)
        assert len(np.unique(found)) == len(found), "it writes a word twice"
        words[found], written[found] = np.ravel(values), True
