"""The last operator of the detectors that TensorFlow's Object Detection API exports."""

import math
from collections.abc import Iterator

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor

from ..file import DETECTION
from ..node import TfliteNode, reads

_MOST_PER_CLASS = 100
"""Unless the file says."""


@reads(DETECTION, inputs=3, makes=(graph.Detections,))
def _detect(node: TfliteNode) -> Iterator[graph.Layer]:
    """With either kind of suppression. Places beyond the count of boxes hold zeros."""
    options = node.scope.file.custom_options(node.operator)

    def setting(name: str, low: float = -math.inf, high: float = math.inf) -> float:
        value = options.get(name, _MOST_PER_CLASS if name == "detections_per_class" else 0)
        if not low < value <= high or math.isinf(value):
            node.refuse(f"has {name} {value}")
        return value

    offsets, scores, anchors = (_real(node, position) for position in range(3))
    classes, count = int(setting("num_classes", 0.5)), anchors.shape[:1]
    if (
        anchors.shape != (*count, 4)
        or offsets.shape[:-1] != (1, *count)
        or offsets.shape[-1] < 4
        or scores.shape not in ((1, *count, classes), (1, *count, classes + 1))
    ):
        shapes = f"{offsets.shape}, {scores.shape} and {anchors.shape}"
        node.refuse(f"has inputs of shapes {shapes}, for {classes} classes")
    is_regular = bool(options.get("use_regular_nms"))
    rule = graph.Suppression(
        least_score=setting("nms_score_threshold"),
        most_overlap=setting("nms_iou_threshold", 0, 1),
        most_boxes=int(setting("max_detections", 0.5)),
        classes=classes,
        classes_per_box=int(setting("max_classes_per_detection", 0.5)),
        most_per_class=int(setting("detections_per_class", 0.5)) if is_regular else None,
    )
    places = rule.most_boxes * rule.classes_per_box
    if [(y.dtype, y.size) for y in node.outputs] != [
        (DType.FLOAT32, size) for size in (4 * places, places, places, 1)
    ]:
        node.refuse(f"has other outputs than {places} boxes, classes and scores, and their count")
    packed = node.tensor([6 * places + 1], dtype=DType.FLOAT32)
    yield graph.Detections(
        divisors=tuple(setting(f"{axis}_scale", 0) for axis in "yxhw"),
        suppression=rule,
        **node.fields(packed, offsets, scores, anchors),
    )
    first = 0
    for y in node.outputs:
        fields = node.fields(y, packed)
        fields["name"] = y.name
        yield recipes.view(fields, recipes.along(0, slice(first, first := first + y.size)))


def _real(node: TfliteNode, position: int) -> Tensor:
    x = node.any_input(position)
    if x.dtype == DType.FLOAT32:
        return x
    node.require_type(x, DType.FLOAT32, DType.UINT8, *recipes.QUANTISED)
    node.require_scales(position)
    return node.prepare(
        graph.Dequantise(**node.fields(node.tensor(x.shape, dtype=DType.FLOAT32), x))
    )
