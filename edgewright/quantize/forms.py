"""The forms that a weight matrix can take, and the order in which each precision tries them."""

from dataclasses import dataclass
from typing import Literal

ROTATION = 32  # inputs mixed at a time


@dataclass(frozen=True)
class Form:
    name: str
    product: Literal["integer", "blocks", "float"]
    cost: float  # time and bytes for each weight, against those of the plain 8-bit form
    token_cost: float  # the time of one more token in a product, against that of a lone token
    bits: int = 8
    block: int = 0  # inputs that share a scale; 0 for all of them
    rotated: bool = False
    compensated: bool = False  # whether later weights make up for the rounding of earlier ones
    weights_only: bool = False  # whether inputs stay as they are, neither smoothed nor rounded

    def cost_of(self, outputs: int, inputs: int) -> float:
        return inputs * (outputs * self.cost + 2 * ROTATION * self.rotated)


INT4 = Form("int4", "blocks", 0.56, 0.45, bits=4, block=32, rotated=True, compensated=True)
INT8 = Form("int8", "integer", 1.0, 0.12)
INT8_ROTATED = Form("int8-rotated", "integer", 1.0, 0.12, rotated=True)
INT8_BLOCKS = Form("int8-blocks", "blocks", 2.0, 0.4, block=32, rotated=True)
CUDA_INT4 = Form("int4-weights", "blocks", 0.56, 0.1, bits=4, block=32, compensated=True, weights_only=True)
CUDA_INT8 = Form("int8-weights", "blocks", 1.0, 0.1, block=64, weights_only=True)
FLOAT = Form("float", "float", 4.0, 0.08, bits=32)

# From the fastest to the most exact. Every ladder ends in float, so every budget can be met.
LADDERS = {
    "cpu": {
        "fp32": (FLOAT,),
        "int8": (INT8, INT8_ROTATED, INT8_BLOCKS, FLOAT),
        "int4": (INT4, INT8, INT8_ROTATED, INT8_BLOCKS, FLOAT),
    },
    "cuda": {"fp16": (FLOAT,), "int8": (CUDA_INT8, FLOAT), "int4": (CUDA_INT4, CUDA_INT8, FLOAT)},
}


def ladder(device: str, precision: str, decodes: bool, multiplied: bool, looked_up: bool) -> tuple[Form, ...]:
    """The forms for a matrix. One that is `looked_up` keeps 8 bits or more: its errors reach every layer."""
    forms = LADDERS[device][precision]
    if not decodes:  # on many tokens at once, 8-bit blocks take over twice as long as floats
        forms = tuple(form for form in forms if form is not INT8_BLOCKS)
    if not multiplied:
        return tuple(form for form in forms if form in (INT8_ROTATED, CUDA_INT8, FLOAT))
    return tuple(form for form in forms if form.bits >= 8 or not looked_up)


def budget_of(precision: str) -> str:
    """The precision whose budget applies."""
    return "int4" if precision == "int4" else "int8"
