"""Convolutions: along time as matrix products, and over pictures as ONNX operators."""

from dataclasses import dataclass

import numpy as np

from edgewright.exporter.graph import Value, ints
from edgewright.exporter.layers import Linear
from edgewright.exporter.weights import Weight, Weights


@dataclass
class TimeConvolution:
    """Over (rows, frames, channels). Each frame is set beside its two neighbours, which makes it one product."""

    linear: Linear
    stride: int

    @classmethod
    def read(cls, weights: Weights, inputs: int, outputs: int, stride: int = 1) -> "TimeConvolution":
        kernel = weights.get("weight", outputs, inputs, 3)
        matrix = kernel.map(lambda values: values.transpose(0, 2, 1).reshape(outputs, -1), (outputs, 3 * inputs))
        return cls(Linear(matrix, weights.get("bias", outputs)), stride)

    def __call__(self, x: Value) -> Value:
        padded, spans = x.op("Pad", ints(0, 1, 0, 0, 1, 0)), ((0, -2), (1, -1), (2, 2**31))
        shifted = [padded.op("Slice", ints(start), ints(end), ints(1), ints(self.stride)) for start, end in spans]
        return self.linear(x.graph.op("Concat", *shifted, axis=-1))


@dataclass
class Convolution:
    """Over (rows, channels, height, width), with the batch norm after it folded in."""

    kernel: Weight  # (outputs, inputs, size, size)
    bias: Weight
    stride: int = 1

    @classmethod
    def normed(cls, kernel: Weight, norm: Weights, stride: int = 1) -> "Convolution":
        names = ("weight", "bias", "running_mean", "running_var")
        gain, shift, mean, variance = (norm.get(name, kernel.shape[0]) for name in names)

        def scale() -> np.ndarray:
            return gain.load() / np.sqrt(variance.load() + np.float32(1e-5))

        folded = kernel.map(lambda values: values * scale()[:, None, None, None])
        return cls(folded, shift.map(lambda values: values - mean.load() * scale()), stride)

    def __call__(self, x: Value) -> Value:
        return x.op("Conv", self.kernel, self.bias, pads=[self.kernel.shape[2] // 2] * 4, strides=[self.stride] * 2)
