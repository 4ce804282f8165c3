"""Turns a file into one list of operators with true shapes, before any of them is read.

In the order in which the model runs, this

- puts a subgraph's operators in place of the ``WHILE``, ``IF`` or composite that calls it,
- works out each output's shape, as a file may record it wrongly or leave it open, and
- makes constants of what is computed from constants and shapes alone.

It refuses nothing. What it cannot make sense of stays as it is, for the operator's reader to judge.

==========  ==============================================
``call``    what a rule may ask of an operator
``shapes``  the shapes of each operator's outputs
``values``  the values of those that work on constants
==========  ==============================================
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite.ir.graph import LARGEST_TENSOR_MIB
from systolite.ir.shapes import Shape

from ..file import FileOperator, FileTensor, ModelFile, unpack
from .call import Call, UnknownError
from .shapes import RULES
from .values import ANY_SCALE, PLAIN

CALLERS = ("WHILE", "IF", "STABLEHLO_COMPOSITE")
_MOST_OPERATORS = 1 << 16
"""That unrolling may add, with the folded ones."""
_DEEPEST = 16
"""Subgraphs within subgraphs."""
_MOST_FOLDED_BYTES = 4 * LARGEST_TENSOR_MIB << 20
_FAULTS = (UnknownError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)


class _ObstacleError(Exception):
    """Why a sound operator's subgraphs cannot be put in its place."""


def normalised(file: ModelFile) -> ModelFile:
    """The file's own tensors keep their numbers, and those of its subgraphs follow."""
    walk = _Walk(file)
    for operator in file.operators:
        walk.add(operator, depth=0)
    return replace(walk.file, has_new_shapes=walk.has_new_shapes)


class _Walk:
    def __init__(self, file: ModelFile) -> None:
        self.file = replace(file, tensors=list(file.tensors), operators=[])
        self.has_new_shapes = False
        self._subgraph = functools.cache(functools.partial(unpack, file.data, file.name))
        self._shared: dict[FileTensor, int] = {}
        """A subgraph's constants and state are the same in every call."""
        self._operators_left, self._bytes_left = _MOST_OPERATORS, _MOST_FOLDED_BYTES
        self._given = set(file.inputs.tolist())

    def add(self, operator: FileOperator, depth: int) -> None:
        call, outputs = Call(self.file, operator), operator.outputs.tolist()
        tensors = [self.file.tensors[number] for number in outputs]
        is_fresh = self._given.isdisjoint(outputs) and not any(t.is_constant for t in tensors)
        self._given.update(outputs)
        before = len(self.file.operators)
        try:
            with np.errstate(all="ignore"):
                if is_fresh and operator.op in CALLERS:
                    for source, target in zip(self._inlined(call, depth), outputs, strict=True):
                        self._copy(operator, source, target)
                    return
                if is_fresh and operator.op in RULES:
                    self._shape(call)
                    operator = replace(operator, is_folded=self._fold(call))
        except _ObstacleError as error:
            operator = replace(operator, obstacle=str(error))
        except _FAULTS:
            pass
        self.file.operators[before:] = [operator]

    def _shape(self, call: Call) -> None:
        found = RULES[call.op](call)
        shapes = found if isinstance(found, list) else [found]
        for number, shape in list(zip(call.operator.outputs.tolist(), shapes, strict=True)):
            self._reshape(number, shape)

    def _reshape(self, number: int, shape: Shape) -> None:
        tensor = self.file.tensors[number]
        if (recorded := tuple(tensor.shape.tolist())) != shape:
            if min(shape, default=0) < 0:
                raise ValueError("a length is negative")
            self.file.tensors[number] = replace(tensor, shape=np.array(shape, np.int32))
            # tflite-micro goes by the record, which serves as well if only the 1s differ.
            self.has_new_shapes |= [n for n in recorded if n != 1] != [n for n in shape if n != 1]

    def _fold(self, call: Call) -> bool:
        outputs = [self.file.tensors[number] for number in call.operator.outputs]
        if all(tensor.is_empty for tensor in outputs):
            return True
        inputs = [call.tensor(n) for n in range(call.count) if call.has(n)]
        is_plain = not any(t.scales.size for t in (*inputs, *outputs) if t.dtype != "float32")
        rule = ANY_SCALE.get(call.op) or (PLAIN.get(call.op) if is_plain else None)
        nbytes = sum(math.prod(t.shape.tolist()) * np.dtype(t.dtype).itemsize for t in outputs)
        if rule is None or nbytes > min(LARGEST_TENSOR_MIB << 20, self._bytes_left):
            return False
        made = rule(call)
        pairs = zip(outputs, made if isinstance(made, list) else [made], strict=True)
        for tensor in [replace(tensor, data=_bytes(tensor, value)) for tensor, value in pairs]:
            self.file.tensors[tensor.index] = tensor
        self._bytes_left -= nbytes
        return True

    def _inlined(self, call: Call, depth: int) -> list[int]:
        """For an operator that calls subgraphs, the tensors that hold its results."""
        inputs = call.operator.inputs.tolist()
        run = functools.partial(self._run, call.operator, depth=depth + 1)
        if call.op == "WHILE":
            while self._truth(*run(call.option("CondSubgraphIndex"), inputs)):
                inputs = run(call.option("BodySubgraphIndex"), inputs)
            return inputs
        if call.op == "IF":
            branch = "Then" if self._truth(inputs[0]) else "Else"
            return run(call.option(f"{branch}SubgraphIndex"), inputs[1:])
        return run(call.option("DecompositionSubgraphIndex"), inputs)

    def _truth(self, number: int) -> bool:
        if (value := self.file.tensors[number].value) is None:
            raise _ObstacleError("has a condition that is not known until the model runs")
        return bool(value.item())

    def _run(
        self, caller: FileOperator, subgraph: int, inputs: Sequence[int], depth: int
    ) -> list[int]:
        body = self._subgraph(subgraph)
        self._operators_left -= len(body.operators) + 1
        if self._operators_left < 0:
            raise _ObstacleError(f"unrolls to more than {_MOST_OPERATORS:,} operators")
        if depth > _DEEPEST:
            raise _ObstacleError(f"lies more than {_DEEPEST} subgraphs deep")
        numbers = {-1: -1}
        for own, given in zip(body.inputs.tolist(), inputs, strict=True):
            numbers[own] = given
            if body.tensors[own].quantisation != self.file.tensors[given].quantisation:
                numbers[own] = self._new(body.tensors[own])
                self._copy(caller, given, numbers[own])

        def renumbered(own: NDArray[np.int32]) -> NDArray[np.int32]:
            for number in own.tolist():
                if number not in numbers:
                    numbers[number] = self._new(body.tensors[number])
            return np.array([numbers[number] for number in own.tolist()], np.int32)

        for step in body.operators:
            parts = map(renumbered, (step.inputs, step.outputs, step.intermediates))
            ends = dict(zip(("inputs", "outputs", "intermediates"), parts, strict=True))
            self.add(replace(step, index=caller.index, is_inlined=True, **ends), depth)
        return renumbered(body.outputs).tolist()

    def _new(self, tensor: FileTensor) -> int:
        number = len(self.file.tensors)
        if tensor.is_constant or tensor.is_variable:
            number = self._shared.setdefault(tensor, number)
        if number == len(self.file.tensors):
            self.file.tensors.append(replace(tensor, index=number))
        return number

    def _copy(self, caller: FileOperator, source: int, target: int) -> None:
        """Hands a tensor's bytes into a subgraph or out of it."""
        given = self.file.tensors[source]
        if given.dtype == "resource":  # A handle to a variable is made again.
            [maker] = (step for step in self.file.operators if source in step.outputs)
            self.file.operators.append(replace(maker, outputs=np.array([target], np.int32)))
            return
        self._reshape(target, tuple(given.shape.tolist()))
        if is_known := given.value is not None:
            self.file.tensors[target] = replace(self.file.tensors[target], data=given.data)
        self.file.operators.append(
            FileOperator(
                index=caller.index,
                op="RESHAPE",
                inputs=np.array([source], np.int32),
                outputs=np.array([target], np.int32),
                is_folded=is_known,
                is_inlined=True,
            )
        )


def _bytes(tensor: FileTensor, value: ArrayLike) -> NDArray[np.uint8]:
    array = np.asarray(value).astype(np.dtype(tensor.dtype).newbyteorder("<"))
    return array.reshape(tensor.shape.tolist()).ravel().view(np.uint8)
