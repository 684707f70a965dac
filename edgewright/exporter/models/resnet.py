"""ResNet as a backbone, with its weights under timm's names or under transformers' own."""

from dataclasses import dataclass
from typing import Any

from edgewright.exporter.config import Config
from edgewright.exporter.convolutions import Convolution
from edgewright.exporter.graph import Value
from edgewright.exporter.weights import Weights

_OWN = {"embedding_size": 64, "hidden_sizes": [256, 512, 1024, 2048], "depths": [3, 4, 6, 3]}
_BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
_TIMM: dict[str, dict[str, Any]] = {
    "resnet18": {**_BASIC, "depths": [2, 2, 2, 2]},
    "resnet34": _BASIC,
    "resnet50": {},
    "resnet101": {"depths": [3, 4, 23, 3]},
    "resnet152": {"depths": [3, 8, 36, 3]},
}


@dataclass
class Block:
    body: list[Convolution]
    shortcut: Convolution | None

    def __call__(self, x: Value) -> Value:
        y = self.body[0](x)
        for convolution in self.body[1:]:
            y = convolution(y.op("Relu"))
        return (y + (self.shortcut(x) if self.shortcut else x)).op("Relu")


class ResNet:
    def __init__(self, parent: Config, weights: Weights) -> None:
        """`parent` is the config of the model that it serves."""
        self._weights, self._timm = weights, "conv1" in weights
        self._config = config = _geometry(parent)
        self._bottleneck = config.choice("layer_type", "bottleneck", {"bottleneck": True, "basic": False})
        self.width = config.size("embedding_size")
        names = ("conv1", "bn1") if self._timm else _parts("embedder.embedder")
        self._stem = self._convolution(weights, names, 3, self.width, 7, stride=2)
        self._stages = []
        for stage, (depth, width) in enumerate(
            zip(config.get("depths", [0]), config.get("hidden_sizes", [0]), strict=False)
        ):
            blocks = weights.layers(f"layer{stage + 1}" if self._timm else f"encoder.stages.{stage}.layers", depth)
            stride = 2 if stage or config.get("downsample_in_first_stage", False) else 1
            self._stages.append(
                [self._block(blocks[0], self.width, width, stride), *(self._block(w, width, width) for w in blocks[1:])]
            )
            self.width = width

    def __call__(self, x: Value) -> Value:
        with x.graph.scope("stem"):
            x = self._stem(x).op("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4).op("Relu")
        for stage, blocks in enumerate(self._stages):
            for index, block in enumerate(blocks):
                with x.graph.scope(f"stage {stage}/block {index}"):
                    x = block(x)
        return x

    def _block(self, w: Weights, inputs: int, outputs: int, stride: int = 1) -> Block:
        inner, early = outputs // 4, self._config.get("downsample_in_bottleneck", False)
        shapes = (
            [
                (inputs, inner, 1, stride if early else 1),
                (inner, inner, 3, 1 if early else stride),
                (inner, outputs, 1, 1),
            ]
            if self._bottleneck
            else [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        )
        body = [
            self._convolution(w, (f"conv{at + 1}", f"bn{at + 1}") if self._timm else _parts(f"layer.{at}"), *shape)
            for at, shape in enumerate(shapes)
        ]
        if inputs == outputs and stride == 1:
            return Block(body, None)
        names = ("downsample.0", "downsample.1") if self._timm else _parts("shortcut")
        return Block(body, self._convolution(w, names, inputs, outputs, 1, stride))

    def _convolution(
        self, w: Weights, names: tuple[str, str], inputs: int, outputs: int, size: int, stride: int
    ) -> Convolution:
        return Convolution.normed(w.get(f"{names[0]}.weight", outputs, inputs, size, size), w / names[1], stride)


def _parts(layer: str) -> tuple[str, str]:
    return f"{layer}.convolution", f"{layer}.normalization"


def _geometry(parent: Config) -> Config:
    """The backbone's config as transformers' own ResNet would state it."""
    parent.require(dilation=False, num_channels=3)
    stated = Config(
        {**parent.get("backbone_kwargs", dict[str, Any]()), **parent.get("backbone_config", dict[str, Any]())}
    )
    stated.require(hidden_act="relu", num_channels=3, output_stride=32)
    if stated.choice("model_type", "timm_backbone", {"resnet": True, "timm_backbone": False}):
        config = Config(stated.values, _OWN)
    else:
        config = Config(Config({**parent.values, **stated.values}).choice("backbone", "resnet50", _TIMM), _OWN)
    stages = len(config.get("depths", [0]))
    if stated.get("out_indices", [stages])[-1] not in (stages, -1):
        stated.refuse("out_indices", [stages])
    return config
