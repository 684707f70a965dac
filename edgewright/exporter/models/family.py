"""What a family is: a reading of a config and its weights as stacks of shared layers, and heads for tasks."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

from edgewright.exporter.config import Config
from edgewright.exporter.graph import Value
from edgewright.exporter.layers import Function, Linear
from edgewright.exporter.sequences import Tokens
from edgewright.exporter.weights import Weight, Weights


class Body(Protocol):
    """An encoder or a decoder: a Stack of the shared layers, or a trace."""

    max_tokens: int

    def __call__(self, tokens: Tokens) -> Value: ...


class Family:
    defaults: ClassVar[Mapping[str, Any]] = {}  # transformers' values for what a config leaves out
    handled: ClassVar[Mapping[str, Any]] = {}  # settings that change the arithmetic, at the one value that is built
    prefix: ClassVar[str] = "model"  # of the body's weights, when they were saved with a head
    width_key: ClassVar[str] = "hidden_size"

    def __init__(self, values: Mapping[str, Any], weights: Weights) -> None:
        self.config = Config(values, self.defaults)
        self.config.require(quantization_config=None, pruned_heads={}, **self.handled)
        self.weights, self.body = weights, weights.base(self.prefix)
        self.width = self.config.size(self.width_key)

    def table(self) -> Weight:
        """The token embeddings."""
        raise NotImplementedError

    def encoder(self) -> Body | None:
        return None

    def decoder(self) -> Body | None:
        return None

    def heads(self) -> dict[str, Callable[[], Function]]:
        """By task. A head is read only for the task that is exported."""
        return {}

    def output_matrix(self, name: str = "lm_head.weight", bias: Weight | None = None) -> Linear:
        """The stored output matrix wherever there is one, whatever the config says of tying; else the token table."""
        table = self.table()
        if name not in self.weights and self.config.get("tie_word_embeddings", True):
            return Linear(table, bias)
        stored = self.weights.get(name, *table.shape)
        return Linear(table if name in self.weights and stored.same_as(table) else stored, bias)

    def labeller(self, name: str, count: int | None = None) -> Linear:
        """A head's last layer, with an output for each label."""
        return Linear.read(self.weights / name, self.width, count or len(self.config.labels))
