"""Runs a model in a reference runtime. All of this happens in a worker's process."""

import importlib
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..importers.tflite.file import DETECTION, FileTensor, ModelFile, unpack
from ..importers.tflite.runtimes import needs_litert

Step = Callable[[Sequence[NDArray]], list[NDArray]]

MICRO, LITERT, ONNXRUNTIME = "tflite-micro", "LiteRT's reference kernels", "onnxruntime"
FAST_LITERT = "LiteRT"


def serve() -> None:
    """Answers each request on standard input with its result, or with the text of its error."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The runtimes print from C++.
    step = None
    while True:  # Until the input ends, which raises.
        request, reply = pickle.load(sys.stdin.buffer), []
        try:
            match request:
                case "open", name, model, wanted:
                    runtime = RUNTIMES[name]
                    step = runtime.open(importlib.import_module(runtime.module), model, wanted)
                case "step", inputs if step:
                    reply = step(inputs)
        except Exception as error:  # Their errors have no common base.
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()


def _micro(runtime: ModuleType, model: bytes, wanted: Sequence[int]) -> Step:
    file = unpack(model, "the model")
    if needs_litert(file):
        raise ValueError("tflite-micro cannot run it rightly")
    sizes = [int(np.prod(t.shape, dtype=np.int64)) for t in file.tensors if not t.is_constant]
    interpreter = runtime.Interpreter.from_bytes(
        model,
        arena_size=2**22 + 8 * sum(sizes),
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )
    divides = any(operator.op in ("DIV", "FLOOR_DIV", "FLOOR_MOD") for operator in file.operators)
    for number, x in enumerate(file.tensors[each] for each in file.inputs):
        # For a trial, in which no root may get a negative value, no divisor 0 and no index much.
        fill = np.iinfo(x.dtype).max if x.dtype in ("int8", "int16") else divides
        interpreter.set_input(np.full(x.shape, fill, x.dtype), number)
    interpreter.invoke()  # Some kernels refuse a type only when they run.
    interpreter.reset()

    def step(inputs: Sequence[NDArray]) -> list[NDArray]:
        for number, value in enumerate(inputs):
            interpreter.set_input(np.ascontiguousarray(value), number)
        interpreter.invoke()
        return _defined(file, wanted, lambda n: interpreter.GetTensor(n, 0)["tensor_data"])

    return step


def _litert(
    litert: ModuleType, model: bytes, wanted: Sequence[int], kernels: str = "BUILTIN_REF"
) -> Step:
    interpreter = litert.Interpreter(
        model_content=model,
        experimental_op_resolver_type=litert.OpResolverType[kernels],
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    file = unpack(model, "the model")

    def step(inputs: Sequence[NDArray]) -> list[NDArray]:
        values = dict(zip(file.inputs.tolist(), inputs, strict=True))
        if file.subgraph == 0:
            for number, value in values.items():
                interpreter.set_tensor(number, value)
            interpreter.invoke()
        else:
            runner = interpreter.get_signature_runner(file.signature)
            runner(
                **{key: values[each["index"]] for key, each in runner.get_input_details().items()}
            )
        return _defined(file, wanted, lambda number: interpreter.get_tensor(number, file.subgraph))

    return step


def _litert_on_reals(litert: ModuleType, model: bytes, wanted: Sequence[int]) -> Step:
    """Its optimised kernels, with real values in and out, whatever types the model's ends have."""
    step = _litert(litert, model, wanted, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    file = unpack(model, "the model")
    inputs, outputs = ([file.tensors[n] for n in numbers] for numbers in (file.inputs, wanted))
    return lambda given: list(map(_as_reals, outputs, step(list(map(_as_codes, inputs, given)))))


def _as_codes(tensor: FileTensor, values: NDArray) -> NDArray:
    if values.dtype == tensor.dtype:
        return values
    limits, steps = np.iinfo(tensor.dtype), np.rint(values / tensor.scales[0])
    return np.asarray(np.clip(steps + tensor.zero_points[0], limits.min, limits.max), tensor.dtype)


def _as_reals(tensor: FileTensor, values: NDArray) -> NDArray:
    if values.dtype.kind != "i" or not tensor.scales.size:
        return values
    return np.asarray((values - tensor.zero_points[0]) * tensor.scales[0], np.float32)


def _defined(
    file: ModelFile, wanted: Sequence[int], read: Callable[[int], NDArray]
) -> list[NDArray]:
    """Those tensors, with zeros for what a detection leaves unwritten after its last box."""
    values = {number: np.array(read(number)) for number in wanted}
    for operator in (each for each in file.operators if each.op == DETECTION):
        *lists, count = operator.outputs.tolist()
        options = file.custom_options(operator)
        width = 1 if options.get("use_regular_nms") else options["max_classes_per_detection"]
        for number in values.keys() & lists:
            places = np.arange(values[number].shape[1])
            box, rank = np.divmod(places, width)
            values[number][:, (box >= read(count).item()) | (rank >= options["num_classes"])] = 0
    return [values[number] for number in wanted]


def _onnxruntime(runtime: ModuleType, model: bytes, wanted: Sequence[str]) -> Step:
    onnx = importlib.import_module("onnx")
    proto = onnx.load_model_from_string(model)
    listed = {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(wanted) - listed)
    options = runtime.SessionOptions()  # Optimised uint8 kernels saturate on some processors.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [given.name for given in session.get_inputs()]
    return lambda inputs: session.run(list(wanted), dict(zip(names, inputs, strict=True)))


class Runtime(NamedTuple):
    module: str
    open: Callable[[ModuleType, bytes, list], Step]


RUNTIMES = {
    MICRO: Runtime("tflite_micro.python.tflite_micro.runtime", _micro),
    LITERT: Runtime("ai_edge_litert.interpreter", _litert),
    FAST_LITERT: Runtime("ai_edge_litert.interpreter", _litert_on_reals),
    ONNXRUNTIME: Runtime("onnxruntime", _onnxruntime),
}
