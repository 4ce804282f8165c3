"""A single-shot detector's last step: boxes from offsets and anchors, less those that overlap."""

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue, TypeAdapter

from systolite.ir.graph import Suppression

SUPPRESSION = TypeAdapter(Suppression)
FOUND_VALUES = 6
"""For each box that is found: its four corners, its class and its score."""


def detections(
    offsets: NDArray, scores: NDArray, anchors: NDArray, *, divisors: list[float], rule: JsonValue
) -> NDArray:
    """Of equal scores, the lower class comes first, and then the earlier box."""
    suppression = SUPPRESSION.validate_python(rule)
    corners = _corners(
        offsets[0, :, :4].astype(float) / np.array(divisors, np.float32), anchors.astype(float)
    )
    scores = scores[0, :, -suppression.classes :]
    choose = _by_best_class if suppression.most_per_class is None else _class_by_class
    found = choose(corners, scores, suppression)
    places = suppression.most_boxes * suppression.classes_per_box
    table = np.zeros((places, FOUND_VALUES), np.float32)
    step = suppression.classes_per_box if suppression.most_per_class is None else 1
    for number, (box, classes) in enumerate(found):
        for place, kind in enumerate(classes, start=number * step):
            table[place] = *corners[box], kind, scores[box, kind]
    return np.concatenate([table[:, :4].ravel(), table[:, 4], table[:, 5], [len(found)]])


def _corners(offsets: NDArray, anchors: NDArray) -> NDArray[np.float32]:
    """Top, left, bottom and right. Centres and half sizes are rounded to float32 first."""
    centres = (offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(offsets[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.hstack([centres - halves, centres + halves])


def _by_best_class(
    corners: NDArray, scores: NDArray, rule: Suppression
) -> list[tuple[int, list[int]]]:
    boxes = _thinned(corners, scores.max(axis=1), rule, rule.most_boxes)
    return [(box, _best_first(scores[box])[: rule.classes_per_box].tolist()) for box in boxes]


def _class_by_class(
    corners: NDArray, scores: NDArray, rule: Suppression
) -> list[tuple[int, list[int]]]:
    most = min(rule.most_per_class or 0, rule.most_boxes)
    found = [
        (box, [kind])
        for kind in range(rule.classes)
        for box in _thinned(corners, scores[:, kind], rule, most)
    ]
    return sorted(found, key=lambda each: -scores[each[0], each[1][0]])[: rule.most_boxes]


def _best_first(scores: NDArray) -> NDArray[np.intp]:
    return np.argsort(-scores, kind="stable")


def _thinned(corners: NDArray, scores: NDArray, rule: Suppression, most: int) -> list[int]:
    """Takes the best box, drops those that overlap it too much, and goes on with the rest."""
    left = _best_first(scores)
    left = left[scores[left] >= rule.least_score]
    areas = np.prod(corners[:, 2:] - corners[:, :2], axis=1)
    chosen: list[int] = []
    while left.size and len(chosen) < most:
        best, left = int(left[0]), left[1:]
        chosen.append(best)
        low = np.maximum(corners[best, :2], corners[left, :2])
        high = np.minimum(corners[best, 2:], corners[left, 2:])
        shared = np.prod(np.maximum(high - low, 0), axis=1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > rule.most_overlap)]
    return chosen


KERNELS = (detections,)
