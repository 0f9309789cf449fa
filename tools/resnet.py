"""Verdicts on ResNet-18 at batch 8: for a right engine, and for one with an error of 1%.

The engine is PyTorch with each convolution's channels summed in reverse, so it rounds differently.
"""

import argparse
import copy
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import backcheck

WRONG_LAYER = "layer3.0.conv2"


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(branch + (self.downsample(x) if self.downsample else x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs, outputs // inputs), Block(outputs, outputs, 1))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class ReversedConv(nn.Conv2d):
    error = 0.0  # relative, in the gradient of its weight

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight + self.error * (self.weight - self.weight.detach())
        return F.conv2d(x.flip(1), weight.flip(1), None, self.stride, self.padding)


def engine_like(reference: nn.Module, error: float) -> nn.Module:
    engine = copy.deepcopy(reference)
    for name, layer in engine.named_modules():
        if isinstance(layer, nn.Conv2d):
            layer.__class__ = ReversedConv
            layer.error = error * (name == WRONG_LAYER)
    return engine


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=224, help="of the images")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    reference, example = ResNet18(), (torch.randn(8, 3, args.side, args.side),)
    reports = []
    for error in (0, 0.01):
        start = time.perf_counter()
        reports.append(
            backcheck.check(
                engine_like(reference, error), reference, example, seed=args.seed, vary=()
            )
        )
        print(
            f"With an error of {error:.0%}, in {time.perf_counter() - start:.0f} s:\n{reports[-1]}\n"
        )
    right, wrong = reports
    is_located = any(f"layer {WRONG_LAYER} " in str(own.where) for own in wrong.failures)
    return int(not (right.passed and is_located))


if __name__ == "__main__":
    raise SystemExit(main())
