"""Refusals that concern the whole model: how it was quantised, and which operators it uses.

They come before any operator is read, so that one message says all that must change.
"""

from collections.abc import Collection

from systolite.ir.tensors import DType
from systolite_hdl.errors import SystoliteError

from ..recipes import QUANTISED
from .file import ModelFile

QUANTISE_FULLY = """\
Convert it to full int8, with these settings of the TFLite converter:
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = samples  # a generator of typical inputs
  converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
  converter.inference_input_type = converter.inference_output_type = tf.int8"""

_QUANTISE_FLOAT = f"""\
Quantise it first: systolite quantize MODEL --samples inputs.npy -o model_int8.tflite
Or: {QUANTISE_FULLY}"""


def survey(file: ModelFile, supported: Collection[str]) -> None:
    """Refuses a model that is not quantised to 8 bits, or has operators outside ``supported``."""
    unsupported = sorted({operator.op for operator in file.operators} - set(supported))
    if problem := _wrong_types(file):
        cause, way_out = problem
        if unsupported:
            cause += f"\nIt also uses operators that are not supported: {', '.join(unsupported)}."
        raise SystoliteError(f"{file.name} {cause}\n{way_out}")
    if unsupported:
        raise SystoliteError(
            f"{file.name} uses operators that are not supported: {', '.join(unsupported)}.\n"
            f"Build the model from these: {', '.join(sorted(supported))}."
        )


def _wrong_types(file: ModelFile) -> tuple[str, str] | None:
    """The cause and the way out, if the model is of a kind that the core cannot run."""
    computed = {tensor.dtype for tensor in file.tensors if not tensor.is_constant}
    constant = {tensor.dtype for tensor in file.tensors if tensor.is_constant}

    if computed & {*QUANTISED, DType.UINT8}:
        return None
    if "float32" in computed and constant & {"int8", "uint8", "int4"}:
        cause = "has dynamic-range quantisation: integer weights, but float32 activations."
        return cause, QUANTISE_FULLY
    if "float16" in constant | computed:
        return "is a float16 model, and the core runs int8.", QUANTISE_FULLY
    if "float32" in computed:
        return "is a float32 model, and the core runs int8.", _QUANTISE_FLOAT
    return None
