"""The sizes and the recipe that the GPU rows' two sides share."""

from dataclasses import dataclass

CHECKED_STEPS = 4  # A training row's answer is the losses of so many steps.
MOMENTUM_RATE, MOMENTUM = 0.01, 0.9  # For the ResNet.
ADAM_RATE, BETA_1, BETA_2, ADAM_EPSILON = 1e-4, 0.9, 0.999, 1e-7  # For the encoder.


@dataclass(frozen=True)
class ResNet:
    rows: int
    classes: int
    pixels: int  # Along a side. Each stage's input has an even number.
    width: int
    blocks: tuple[int, ...]  # The bottleneck blocks of each stage.


@dataclass(frozen=True)
class Encoder:
    rows: int
    classes: int
    tokens: int
    words: int
    width: int
    heads: int
    layers: int


# The full sizes are those of ResNet-50 and BERT-small. The small ones suit a CPU that stands in for a GPU.
SIZES: dict[str, dict[str, ResNet | Encoder]] = {
    "full": {
        "encoder": Encoder(rows=64, classes=10, tokens=128, words=30522, width=512, heads=8, layers=4),
        "resnet": ResNet(rows=64, classes=1000, pixels=224, width=64, blocks=(3, 4, 6, 3)),
    },
    "small": {
        "encoder": Encoder(rows=8, classes=10, tokens=16, words=500, width=128, heads=2, layers=2),
        "resnet": ResNet(rows=8, classes=10, pixels=32, width=8, blocks=(1, 2)),
    },
}
