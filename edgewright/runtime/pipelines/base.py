"""What all pipelines share: their arguments, their inputs, and pickling."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError, check_count, unknown
from edgewright.runtime.encoder import Encoder
from edgewright.runtime.threads import thread_count
from edgewright.runtime.tokenizer import Tokenizer
from edgewright.runtime.windows import Text, windows


class Pipeline(ABC):
    """Call it with one input or with many."""

    task: ClassVar[str]
    arguments: ClassVar[frozenset[str]]  # what a call may name, beside its input
    input_names: ClassVar[tuple[str, ...]]  # what the input itself may be called
    rows_at_once: ClassVar[int] = 2048  # of a file: enough to fill the batches, few enough to show results soon
    tokenizer: Tokenizer

    def __init__(self, bundle: Bundle, threads: int | None, defaults: dict[str, Any]) -> None:
        self.bundle, self._threads = bundle, threads
        self.defaults: dict[str, Any] = {}
        self.defaults = self._merged(defaults)

    def __call__(self, inputs: Any = None, /, **arguments: Any) -> Any:
        for name in self.input_names:
            if inputs is None:
                inputs = arguments.pop(name, None)
        arguments = self._merged(arguments)
        if self._is_one(inputs):
            return self._alone(inputs, self._run([inputs], **arguments), arguments)
        if not isinstance(inputs, Iterable) or isinstance(inputs, bytes):
            raise EdgewrightError(f"{self.task} takes a text or a list of texts, not {type(inputs).__name__}")
        return self._run(list(inputs), **arguments)

    def read_row(self, row: Any, raw: bool = False) -> tuple[Any, dict[str, Any]]:
        """The input and the arguments in a row of a user's file: a text, or an object that holds them by name."""
        if not isinstance(row, Mapping):
            return row, {}
        name = next((name for name in self.input_names if name in row), None)
        return row.get(name), {key: value for key, value in row.items() if key != name}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self.bundle.path, self._threads, self.defaults)

    def _merged(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """`arguments` over those given to pipeline(). Batches form by themselves, so any batch_size is met."""
        for name in arguments.keys() - self.arguments - {"batch_size"}:
            raise unknown(f"for {self.task}, the argument", name, self.arguments)
        merged = {**self.defaults, **arguments}
        if (size := merged.pop("batch_size", None)) is not None:
            check_count("batch_size", size)
        return merged

    def _is_one(self, inputs: Any) -> bool:
        return isinstance(inputs, str | Mapping)

    def _alone(self, item: Any, results: Any, arguments: Mapping[str, Any]) -> Any:
        """What to return for one input that came outside a list."""
        return results[0]

    @abstractmethod
    def _run(self, inputs: list[Any], *args: Any, **arguments: Any) -> Any:
        """One result for each input."""


def _reopen(kind: type[Pipeline], path: str, threads: int | None, defaults: dict[str, Any]) -> Pipeline:
    return kind(Bundle.open(path), threads, defaults)


def window_limit(model_limit: int, max_length: int | None) -> int:
    if max_length is not None:
        check_count("max_length", max_length)
        if max_length > model_limit:
            raise EdgewrightError(f"max_length is {max_length} and the model reads {model_limit} tokens; lower it")
    return max_length or model_limit


def truncates(truncation: object) -> bool:
    if truncation not in (None, False, True, "longest_first", "do_not_truncate"):
        raise EdgewrightError(f"truncation must be True or False, not {truncation!r}")
    return truncation in (True, "longest_first")


class EncoderPipeline(Pipeline):
    """A task that reads one vector a text from an encoder."""

    def __init__(self, bundle: Bundle, threads: int | None, defaults: dict[str, Any]) -> None:
        super().__init__(bundle, threads, defaults)
        self.tokenizer = Tokenizer.open(bundle)
        self._encoder = Encoder(bundle, thread_count(threads))
        self._head = bundle.manifest.head

    def _pooled(self, texts: Sequence[Text], truncation: object, max_length: int | None, lead: int = 0) -> np.ndarray:
        """(texts, outputs). A long text gets the mean over its windows, weighted by their lengths."""
        limit = window_limit(self.bundle.manifest.max_tokens["encoder"], max_length)
        cut = windows(self.tokenizer, texts, limit, truncates(truncation), lead)
        outputs = iter(self._encoder([window for text in cut for window in text]))
        pooled = np.empty((len(cut), self._head["outputs"]), np.float32)
        for row, text in zip(pooled, cut, strict=True):
            parts = [next(outputs)[0] for _ in text]
            row[:] = parts[0] if len(text) == 1 else np.average(parts, 0, [len(window.ids) for window in text])
        return pooled
