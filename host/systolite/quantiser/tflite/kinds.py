"""What LiteRT's integer kernels ask of their tensors' scales. Other operators stay in float."""

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")

MOVES = (
    *("BATCH_TO_SPACE_ND", "BROADCAST_TO", "FILL", "GATHER", "GATHER_ND", "MAX_POOL_2D"),
    *("MIRROR_PAD", "PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR"),
    *("REVERSE_V2", "SLICE", "SPACE_TO_BATCH_ND", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "TILE"),
    *("TRANSPOSE", "UNPACK", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
)
"""Their outputs are some of one input's codes."""

AVERAGES = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
JOINS = ("CONCATENATION", "PACK")
OF_ONE_SCALE = (
    *(*AVERAGES, *COMPARISONS, *JOINS),
    *("DYNAMIC_UPDATE_SLICE", "MAXIMUM", "MINIMUM", "ONE_HOT", "PADV2", "SELECT", "SELECT_V2"),
)
"""All their tensors have the same codes."""

RESCALING = (
    *("ABS", "ADD", "BATCH_MATMUL", "ELU", "EXP", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG"),
    *("MEAN", "MUL", "PRELU", "RELU", "RELU6", "RSQRT", "SUB"),
)
"""Each of their tensors has codes of its own."""

FIXED = {
    "LOGISTIC": (2**-8, -128),
    "LOG_SOFTMAX": (2**-4, 127),
    "SOFTMAX": (2**-8, -128),
    "TANH": (2**-7, 0),
}
"""The scale and zero point that are laid down for an int8 output. In int16 it spans -1 to 1."""

ONLY_IN_8_BITS = ("LOG_SOFTMAX", "ONE_HOT")
TABLES_IN_16_BITS = ("ELU", "LOG", "RSQRT")
"""LiteRT has no kernel for those, or one that is far off near 0. They then stay in float, which
the core computes as a table."""

QUANTISED = (*WEIGHTED, *MOVES, *OF_ONE_SCALE, *RESCALING, *FIXED)
