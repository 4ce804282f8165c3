"""What tflite-micro lacks, or gets wrong, among the operators that move values or keep state."""

from .file import DETECTION, FileOperator, ModelFile

_ABSENT = ("TILE", "SCATTER_ND", "ONE_HOT", "RANGE", "RANK", "WHERE", "STABLEHLO_COMPOSITE")
_ABSENT += ("REDUCE_PROD", "SIGN", "POW", "ATAN2", "GELU", "SELECT")
_TYPES = {
    op: types
    for types, ops in {
        (): "BATCH_TO_SPACE_ND DEPTH_TO_SPACE EMBEDDING_LOOKUP GATHER GATHER_ND MIRROR_PAD "
        "RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH",
        ("int16",): "EXPAND_DIMS RESIZE_NEAREST_NEIGHBOR TRANSPOSE",
        ("int32",): "FILL",
        ("int32", "int64"): "ZEROS_LIKE",
        ("int16", "int32"): "DYNAMIC_UPDATE_SLICE PAD PADV2 SPLIT SPLIT_V UNPACK",
        ("int16", "int32", "int64"): "PACK",
        ("int16", "int32", "bool"): "SLICE STRIDED_SLICE",
    }.items()
    for op in ops.split()
}
"""Those that an operator moves, beside int8 and float32, if that is not all."""
_MOST_AXES: dict[str, int] = dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2", "SLICE", "TRANSPOSE"), 5)
_SETTINGS = {
    **dict.fromkeys(("FILL", "SPLIT"), slice(1)),
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "TRANSPOSE"), slice(1, 2)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), slice(1, 2)),
    "SPLIT_V": slice(2, 3),
}
"""The operands that must be constants in the file itself."""
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
"""The operands for peepholes, a projection and normalisation."""


def is_lstm_variant(operator: FileOperator) -> bool:
    """Whether it has one of those, or no input gate."""
    given = {place for place, number in enumerate(operator.inputs.tolist()) if number >= 0}
    return 1 not in given or not given.isdisjoint(_LSTM_EXTRAS)


def moves_beyond_micro(written: ModelFile, file: ModelFile) -> bool:
    """``file`` is the same, once it is normalised."""
    computed = {number for operator in file.operators for number in operator.outputs.tolist()}
    return (
        file.has_new_shapes
        or any(operator.op in _ABSENT for operator in (*written.operators, *file.operators))
        or any(_is_beyond(file, operator, computed) for operator in file.operators)
    )


def _is_beyond(file: ModelFile, operator: FileOperator, computed: set[int]) -> bool:
    op, numbers = operator.op, operator.inputs.tolist()
    outputs = [file.tensors[number] for number in operator.outputs]
    if (
        any(op in _TYPES and y.dtype not in ("int8", "float32", *_TYPES[op]) for y in outputs)
        or any(y.shape.size > _MOST_AXES.get(op, y.shape.size) for y in outputs)
        or not computed.isdisjoint(numbers[_SETTINGS.get(op, slice(0))])
    ):
        return True
    match op, [file.tensors[number] for number in numbers if number >= 0]:
        case "STRIDED_SLICE", [x, starts, *_]:  # It takes an entry for each axis, and three masks.
            options = file.options(operator, "StridedSliceOptions")
            is_masked = any(options[name] for name in ("EllipsisMask", "NewAxisMask", "Offset"))
            return is_masked or starts.shape.tolist() != [x.shape.size] or x.shape.size > 4
        case "CONCATENATION", parts:
            return len(parts) > 10
        case "GATHER" | "GATHER_ND", [_, indices]:
            return indices.dtype != "int32"
        case "DEQUANTIZE", [x]:  # It takes the first scale for all.
            return x.scales.size != 1
        case "EMBEDDING_LOOKUP", [_, table]:
            return table.dtype in ("int4", "uint8") or table.scales.size > 1
        case "SPACE_TO_BATCH_ND", [_, _, margins]:  # Only LiteRT pads with the zero point.
            return bool(margins.data.any())
        case "UNIDIRECTIONAL_SEQUENCE_LSTM", _:
            return is_lstm_variant(operator)
        case _, inputs if op == DETECTION:  # With more classes a box, it writes past its outputs.
            has_more = file.custom_options(operator).get("max_classes_per_detection") != 1
            return has_more or any(tensor.dtype != "float32" for tensor in inputs)
        case _:
            return False
