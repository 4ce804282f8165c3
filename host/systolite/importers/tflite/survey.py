"""Finds all that keeps a model from running, so that one refusal says all that must change."""

import contextlib
from collections.abc import Collection, Iterable, Iterator

from systolite.ir.tensors import DType
from systolite_hdl.errors import SystoliteError

from ..recipes import QUANTISED
from .file import FileOperator, ModelFile

QUANTISE_FULLY = """\
Convert it to full int8, with these settings of the TFLite converter:
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = samples  # a generator of typical inputs
  converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
  converter.inference_input_type = converter.inference_output_type = tf.int8"""

_QUANTISE_FLOAT = f"""\
Quantise it first: systolite quantize MODEL --samples inputs.npy -o model_int8.tflite
Or: {QUANTISE_FULLY}"""
_RECURRENT = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", "SVDF")
"""Only the converter quantises these."""

_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_PRODUCTS += _RECURRENT
_WAYS_OUT = {
    'custom operator "Flex': "Convert it without SELECT_TF_OPS, and so without those operators.",
    'custom operator "edgetpu': "Give the model as it was before the Edge TPU's compiler took it.",
    'custom operator "ethos-u': "Give the model as it was before Vela took it.",
    "": "Build the model from the operators that docs/operators.md lists.",
}
"""By how an unsupported operator's name starts."""
_MOST_FAULTS = 20


def works_on_floats(file: ModelFile, operator: FileOperator) -> bool:
    """Whether it makes float32."""
    return any(file.tensors[number].dtype == DType.FLOAT32 for number in operator.outputs)


def has_float_activations(file: ModelFile) -> bool:
    """Whether it is yet to be quantised. Its weights may be already, and their gathered rows."""
    makers = {number: each for each in file.operators for number in each.outputs.tolist()}
    computed = [tensor for tensor in file.tensors if not tensor.is_constant]
    coded = [t for t in computed if t.dtype in (*QUANTISED, DType.UINT8) and t.scales.size]
    if coded and not any(op.op in _PRODUCTS and works_on_floats(file, op) for op in file.operators):
        return False
    are_rows = all(t.index in makers and makers[t.index].op == "GATHER" for t in coded)
    return are_rows and any(tensor.dtype in ("float16", "float32") for tensor in computed)


class Survey:
    def __init__(self, file: ModelFile, supported: Collection[str]) -> None:
        self._file = file
        work = [operator for operator in file.operators if not operator.is_folded]
        self._unsupported = sorted({operator.op for operator in work} - set(supported))
        self._float_products = [
            each for each in work if each.op in _PRODUCTS and works_on_floats(file, each)
        ]
        self._faults: dict[tuple[str, str], list[str]] = {}
        """The messages, by the kind of operator and the words that follow the subject."""
        self.lost: set[int] = set()
        """Tensors of which nothing is known. Whatever reads one would only repeat its fault."""

    def require_quantised(self) -> None:
        """Refuses a model that was never quantised, or only in its weights."""
        computed = {tensor.dtype for tensor in self._file.tensors if not tensor.is_constant}
        constant = {tensor.dtype for tensor in self._file.tensors if tensor.is_constant}
        runs_as_it_is = computed & {*QUANTISED, DType.UINT8} and not self._float_products
        if runs_as_it_is or not has_float_activations(self._file):
            return
        if constant & {"int8", "uint8", "int4"}:
            cause = "has dynamic-range quantisation: integer weights, but float32 activations."
        elif "float16" in constant | computed:
            cause = "is a float16 model, and the core runs integers."
        else:
            cause = "is a float32 model, and the core runs integers."
        is_recurrent = any(each.op in _RECURRENT for each in self._float_products)
        way_out = QUANTISE_FULLY if is_recurrent else _QUANTISE_FLOAT
        if self._unsupported:
            names = ", ".join(self._unsupported)
            cause += f"\nIt also uses operators that are not supported: {names}."
            way_out = f"{self._way_around_unsupported()}\n{way_out}"
        raise SystoliteError(f"{self._file.name} {cause}\n{way_out}")

    def require_quantisable(self) -> None:
        """Refuses a float model for what ``systolite quantize`` would not mend."""
        self._float_products = [each for each in self._float_products if each.op in _RECURRENT]
        self.conclude()

    def can_read(self, operator: FileOperator) -> bool:
        return (
            operator.op not in self._unsupported
            and operator not in self._float_products
            and self.lost.isdisjoint(operator.inputs.tolist())
        )

    @contextlib.contextmanager
    def noting(self, subject: str, *, op: str = "", lost: Iterable[int] = ()) -> Iterator[None]:
        """Keeps a refusal for later."""
        try:
            yield
        except SystoliteError as error:
            key = op, str(error).removeprefix(subject)
            self._faults.setdefault(key, []).append(str(error))
            self.lost.update(lost)

    def conclude(self) -> None:
        """Raises what was found, with each way out once, after the causes that it mends."""
        causes: dict[str, list[str]] = {}
        faults = list(self._causes())
        for cause, way_out in faults[:_MOST_FAULTS]:
            causes.setdefault(way_out, []).append(cause)
        lines = [line for way_out, some in causes.items() for line in (*some, way_out)]
        if len(faults) > _MOST_FAULTS:
            lines.append(f"There are {len(faults) - _MOST_FAULTS:,} more faults after those.")
        if lines:
            raise SystoliteError("\n".join(lines))

    def _way_around_unsupported(self) -> str:
        starts = (s for s in _WAYS_OUT if any(op.startswith(s) for op in self._unsupported))
        return _WAYS_OUT[next(starts)]

    def _causes(self) -> Iterator[tuple[str, str]]:
        """Each with its way out."""
        name = self._file.name
        if self._unsupported:
            names = ", ".join(self._unsupported)
            cause = f"{name} uses operators that are not supported: {names}."
            yield cause, self._way_around_unsupported()
        if self._float_products:
            listed = list(
                dict.fromkeys(f"{each.index} ({each.op})" for each in self._float_products)
            )
            more = f" and {len(listed) - 5:,} more" * (len(listed) > 5)
            cause = f"has products that were left in float32: operator {', '.join(listed[:5])}"
            yield f"{name} {cause}{more}.", QUANTISE_FULLY
        for first, *others in self._faults.values():
            cause, _, way_out = first.partition("\n")
            more = f" So {'does' if len(others) == 1 else 'do'} {len(others):,} more."
            yield cause + more * bool(others), way_out
