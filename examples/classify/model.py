"""ResNet-50 with its preprocessing, so that the library takes a photograph's pixels as they are."""

import torch
import transformers
from torch import nn


class Classifier(nn.Module):
    def __init__(self, checkpoint: str = "microsoft/resnet-50") -> None:
        super().__init__()
        self.network = transformers.AutoModelForImageClassification.from_pretrained(checkpoint)
        self.mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
        self.deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image = nn.functional.adaptive_avg_pool2d(pixels.permute(2, 0, 1) / 255, 224)
        return self.network(((image - self.mean) / self.deviation)[None]).logits[0].softmax(0)
