"""Write models of kinds and sizes that the suite lacks, to find where Tilewright is slow.

    python wide.py OUT_DIR [NAME ...]

The weights are random, and the exporter is PyTorch's older one, which spells operators differently.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from export import Builder, Feed, main
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn
from torchvision import models, ops

Shape = tuple[int, ...]


def network(make: Callable[[], nn.Module], *shapes: Shape) -> Builder:
    """A model of one input, with a workload for each shape. Sizes that differ among them stay open."""

    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        torch.manual_seed(0)
        inputs = [rng.standard_normal(shape).astype(np.float32) for shape in shapes]
        sample, module = torch.from_numpy(inputs[0]), make()
        settle(module, sample)
        sizes = enumerate(zip(*shapes, strict=True))
        axes = {axis: f"size{axis}" for axis, seen in sizes if len(set(seen)) > 1}
        torch.onnx.export(
            module, (sample,), path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False
        )
        return [{"x": x} for x in inputs]

    return build


def settle(module: nn.Module, sample: Tensor) -> None:
    """Fits batch normalisations to the sample, so that activations neither vanish nor explode."""
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        module(torch.cat([sample, torch.randn_like(sample)]))
    module.eval()


def quantised(float_model: Builder, form: Any) -> Builder:
    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        feeds = float_model(path, rng)
        samples = iter(feeds)
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        unsigned = quantization.QuantType.QUInt8
        # Without VNNI, ONNX Runtime saturates on weights that use all eight bits.
        quantization.quantize_static(
            onnx.load(path),
            path,
            reader,
            form,
            per_channel=True,
            reduce_range=True,
            activation_type=unsigned,
        )
        return feeds

    return build


def halved(float_model: Builder) -> Builder:
    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        feeds = float_model(path, rng)
        onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)
        return feeds

    return build


class Recurrent(nn.Module):
    def __init__(self, before: nn.Module, cell: nn.RNNBase, classes: int) -> None:
        super().__init__()
        self.before, self.cell = before, cell
        self.after = nn.Linear(cell.hidden_size * (1 + cell.bidirectional), classes)

    def forward(self, x: Tensor) -> Any:
        return self.after(self.cell(self.before(x).permute(2, 0, 1))[0]).sigmoid()


def convolutions(channels: Sequence[int], taps: int, stride: int) -> nn.Module:
    pairs = pairwise(channels)
    layers = ([nn.Conv1d(a, b, taps, stride, taps // 2), nn.ReLU()] for a, b in pairs)
    return nn.Sequential(*(layer for pair in layers for layer in pair))


def voice_detector() -> nn.Module:
    return Recurrent(convolutions([65, 64, 32, 64], 3, 2), nn.LSTM(64, 64), 1)


def perceptron() -> nn.Module:
    return nn.Sequential(
        nn.Linear(40, 200), nn.Tanh(), nn.Linear(200, 100), nn.ReLU(), nn.Linear(100, 12)
    )


class EncoderLayer(nn.Module):
    def __init__(self, width: int = 320, heads: int = 5, hidden: int = 1100) -> None:
        super().__init__()
        self.split = (3, heads, width // heads)
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.before(x).reshape(*x.shape[:2], *self.split).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + self.after(attended.transpose(1, 2).reshape(x.shape))
        return x + self.feed(x)


def encoder() -> nn.Module:
    return nn.Sequential(*(EncoderLayer() for _ in range(3)))


def super_resolution() -> nn.Module:
    sizes = [(3, 56, 5), (56, 27, 3), (27, 27, 3), (27, 27, 3)]
    layers = ([nn.Conv2d(a, b, k, padding=k // 2), nn.PReLU(b)] for a, b, k in sizes)
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1], nn.PixelShuffle(3))


def block(inputs: int, outputs: int, taps: int = 3, stride: int = 1) -> nn.Module:
    layer: nn.Module = ops.Conv2dNormActivation(
        inputs, outputs, taps, stride, activation_layer=nn.SiLU
    )
    return layer


class Segmenter(nn.Module):
    """A U-Net."""

    def __init__(self, widths: Sequence[int] = (3, 19, 38, 76, 152)) -> None:
        super().__init__()
        pairs = list(pairwise(widths))
        self.down = nn.ModuleList(nn.Sequential(block(a, b), block(b, b)) for a, b in pairs)
        self.up = nn.ModuleList(block(a + b, a) for a, b in reversed(pairs[1:]))
        self.classes = nn.Conv2d(widths[1], 7, 1)

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(x := down(nn.functional.max_pool2d(x, 2) if skips else x))
        for up, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            larger = nn.functional.interpolate(x, skip.shape[2:], mode="bilinear")
            x = up(torch.cat([larger, skip], 1))
        return self.classes(x).softmax(1)


class Detector(nn.Module):
    """Split stages, a pyramid of pools and three heads, as YOLO has."""

    def __init__(self, widths: Sequence[int] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.stem = block(3, widths[0] // 2, stride=2)
        self.down = nn.ModuleList(block(w // 2, w, stride=2) for w in widths)
        self.inner = nn.ModuleList(block(w // 2, w // 2) for w in widths)
        self.join = nn.ModuleList(block(w // 2 * 3, w, 1) for w in widths)
        self.pooled = block(widths[-1] * 3, widths[-1], 1)
        self.up = nn.ModuleList(block(w * 3, w, 1) for w in widths[2:0:-1])
        self.heads = nn.ModuleList(nn.Conv2d(w, 85, 1) for w in widths[:0:-1])

    def forward(self, x: Tensor) -> Tensor:
        x, levels = self.stem(x), []
        for down, inner, join in zip(self.down, self.inner, self.join, strict=True):
            a, b = down(x).chunk(2, 1)
            levels.append(x := join(torch.cat([a, b, b + inner(b)], 1)))
        pools = [nn.functional.max_pool2d(x, side, 1, side // 2) for side in (5, 9)]
        found = [self.pooled(torch.cat([x, *pools], 1))]
        for up, level in zip(self.up, levels[2:0:-1], strict=True):
            larger = nn.functional.interpolate(found[-1], scale_factor=2.0)
            found.append(up(torch.cat([larger, level], 1)))
        boxes = [head(x).flatten(2) for head, x in zip(self.heads, found, strict=True)]
        return torch.cat(boxes, 2).transpose(1, 2).sigmoid()


PICTURE = (1, 3, 160, 160)

WIDE: dict[str, Builder] = {
    "batches": network(models.resnet18, (1, 3, 97, 131), (3, 3, 97, 131), (32, 3, 64, 64)),
    "shufflenet": network(models.shufflenet_v2_x1_0, (1, 3, 193, 257)),
    "regnet": network(models.regnet_y_400mf, (3, 3, 127, 127)),
    "convnext": network(models.convnext_tiny, (1, 3, 128, 128)),
    "sequences": network(encoder, (1, 7, 320), (1, 1, 320), (1, 512, 320), (32, 7, 320)),
    "perceptron": network(perceptron, (1, 40), (32, 40)),
    "voice_detector": network(voice_detector, (1, 65, 8)),
    "lstm": network(
        lambda: Recurrent(nn.Identity(), nn.LSTM(80, 256, 2, bidirectional=True), 29),
        (1, 80, 100),
        (32, 80, 7),
    ),
    "gru": network(
        lambda: Recurrent(nn.Identity(), nn.GRU(42, 96, 2), 22), (1, 42, 1), (3, 42, 512)
    ),
    "detector": network(Detector, (1, 3, 320, 416)),
    "segmenter": network(Segmenter, (1, 3, 121, 163)),
    "super_resolution": network(super_resolution, (1, 3, 135, 241)),
    "resnet_qdq": quantised(network(models.resnet18, PICTURE), quantization.QuantFormat.QDQ),
    "mobilenet_qlinear": quantised(
        network(models.mobilenet_v2, PICTURE), quantization.QuantFormat.QOperator
    ),
    "resnet_f16": halved(network(models.resnet18, PICTURE)),
    "encoder_f16": halved(network(encoder, (1, 100, 320))),
}

# Rounding to 8 or 16 bits amplifies last-bit differences.
LOOSE = {"resnet_qdq": 0.15, "mobilenet_qlinear": 0.15, "resnet_f16": 1e-2, "encoder_f16": 1e-2}

if __name__ == "__main__":
    main(WIDE, LOOSE)
