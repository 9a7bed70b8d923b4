"""A small two-stage detector, from a photograph's bytes to its final boxes. It needs torchvision.

Its weights are random: it shows the pipeline, and finds nothing real.
"""

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms, clip_boxes_to_image, nms, remove_small_boxes, roi_align
from torchvision.transforms import v2

STRIDE, ANCHOR, CLASSES = 8, 24.0, 4


def moved(boxes: Tensor, deltas: Tensor) -> Tensor:
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    centres, sizes = centres + deltas[:, :2] * sizes, sizes * deltas[:, 2:].clamp(max=2).exp()
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1)


class Detector(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.prepare = nn.Sequential(
            v2.Resize(64),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        )
        layers = [
            (nn.Conv2d(before, width, 3, 2, 1), nn.GroupNorm(4, width), nn.ReLU()) for before in (3, width, width)
        ]
        self.backbone = nn.Sequential(*(part for layer in layers for part in layer))
        self.propose = nn.Conv2d(width, 5, 1)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(width * 9, 64), nn.ReLU(), nn.Linear(64, CLASSES + 4))
        nn.init.normal_(self.head[-1].weight[:CLASSES], std=1)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """`image` is [height, width, 3]. The boxes are left, top, right and bottom in its pixels."""
        pixels = self.prepare(image.permute(2, 0, 1))
        features = self.backbone(pixels[None])
        regions = self.regions(features, pixels.shape[1:])
        found = self.head(roi_align(features, [regions], 3, 1 / STRIDE, sampling_ratio=2, aligned=True))
        scores, labels = found[:, :CLASSES].softmax(-1).max(-1)
        boxes = clip_boxes_to_image(moved(regions, found[:, CLASSES:]), pixels.shape[1:])
        is_sure = scores > 0.5
        boxes, scores, labels = boxes[is_sure], scores[is_sure], labels[is_sure]
        kept = batched_nms(boxes, scores, labels, 0.4)[:20]
        return {
            "boxes": boxes[kept] * (image.shape[0] / pixels.shape[1]),
            "scores": scores[kept],
            "labels": labels[kept],
        }

    def regions(self, features: Tensor, size: tuple[int, int]) -> Tensor:
        rows, columns = (torch.arange(count) * STRIDE + STRIDE / 2 for count in features.shape[2:])
        centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
        proposed = self.propose(features)[0].flatten(1).T
        boxes = moved(torch.cat([centres - ANCHOR / 2, centres + ANCHOR / 2], 1), proposed[:, 1:])
        boxes = clip_boxes_to_image(boxes, size)
        large = remove_small_boxes(boxes, 4)
        boxes, scores = boxes[large], proposed[large, 0]
        return boxes[nms(boxes, scores, 0.6)[:50]]
