"""What a `Suppress` node computes. static/kernels/boxes.h has the same arithmetic, which is torchvision's."""

import numpy as np

from aitbuild.formats.arrays import Array


def suppress(boxes: Array, groups: Array, threshold: Array, count: Array) -> Array:
    is_kept = np.arange(len(boxes)) < count
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    for first in range(int(count)):
        if is_kept[first]:
            later = slice(first + 1, int(count))
            sides = np.minimum(boxes[first, 2:], boxes[later, 2:]) - np.maximum(boxes[first, :2], boxes[later, :2])
            shared = np.maximum(sides, 0).prod(1)
            overlaps = shared / (areas[first] + areas[later] - shared) > threshold
            is_kept[later] &= ~(overlaps & (groups[later] == groups[first]))
    return is_kept
