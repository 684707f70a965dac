import json
import re

import safetensors.torch
import torch
import transformers

from benchmarks.engines.base import Engine

_RENAMINGS = (
    (r"model\.conv1\.", "model.embedder.embedder.convolution."),
    (r"model\.bn1\.", "model.embedder.embedder.normalization."),
    (r"layer(\d)\.", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers."),
    (r"conv(\d)\.", lambda found: f"layer.{int(found[1]) - 1}.convolution."),
    (r"bn(\d)\.", lambda found: f"layer.{int(found[1]) - 1}.normalization."),
    (r"downsample\.0\.", "shortcut.convolution."),
    (r"downsample\.1\.", "shortcut.normalization."),
)


def without_timm(checkpoint, folder):
    """Copy a DETR with timm's ResNet-50 to one with transformers' own, which computes the same."""
    weights = {}
    for name, tensor in safetensors.torch.load_file(checkpoint / "model.safetensors").items():
        for pattern, replacement in _RENAMINGS:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    backbone = {"backbone": None, "backbone_config": {"model_type": "resnet", "out_features": ["stage4"]}}
    config = json.loads((checkpoint / "config.json").read_bytes()) | backbone | {"use_timm_backbone": False}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_bytes((checkpoint / "preprocessor_config.json").read_bytes())
    return folder


class Transformers(Engine):
    def convert(self):
        without_timm(self.checkpoint, self.folder)

    def open(self):
        torch.set_num_threads(self.threads)
        self.pipe = transformers.pipeline(self.task, str(self.folder))

    def detect(self, files):
        return [self.pipe(file) for file in files]


class TransformersChannelsLast(Transformers):
    """With the memory layout in which torch's convolutions are fastest."""

    def open(self):
        super().open()
        self.pipe.model.to(memory_format=torch.channels_last)
