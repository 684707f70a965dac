"""What the pipelines that generate text share."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.model import Model
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.tokenizer import TextStream


class GeneratingPipeline(Pipeline):
    rows_at_once = 128

    def __init__(self, bundle: Bundle, task: str, threads: int | None, defaults: dict[str, Any]) -> None:
        super().__init__(bundle, task, threads, defaults)
        self.model = Model(bundle, threads, None if task.startswith("translation") else task)
        self.tokenizer = self.model.tokenizer

    def stream(self, inputs: Any, /, **arguments: Any) -> Iterator[str]:
        """The new text for one input, in pieces as it is generated. No piece ends inside a character."""
        if not self._is_one(inputs):
            raise EdgewrightError("stream() takes one input; call the pipeline itself for several")
        arguments = self._merged(arguments)
        if arguments.pop("clean_up_tokenization_spaces", False):
            raise EdgewrightError("a stream cannot take back a space; leave out clean_up_tokenization_spaces")
        return (piece for piece in self._stream(inputs, **arguments) if piece)

    @abstractmethod
    def _stream(self, item: Any, *args: Any, **arguments: Any) -> Iterator[str]: ...

    def _pieces(self, ids: Iterator[int], context: Sequence[int] = ()) -> Iterator[str]:
        """The text of generated `ids` that follow `context`."""
        text = TextStream(self.tokenizer, context)
        for token in ids:
            yield text.push([token])
        yield text.push([], last=True)

    def _generate(self, prompts: list[list[int]], arguments: Mapping[str, Any]) -> list[list[list[int]]]:
        """For each prompt, its sequences."""
        count = self.model.options(arguments).num_return_sequences
        sequences = self.model.generate(prompts, **arguments)
        return [sequences[start : start + count] for start in range(0, len(sequences), count)]


def tidied(text: str, wanted: bool) -> str:
    """What transformers does for clean_up_tokenization_spaces."""
    return re.sub(r" (?=[.?!,]|n't|'(?:m|s|ve|re))", "", text.replace(" ' ", "'")) if wanted else text
