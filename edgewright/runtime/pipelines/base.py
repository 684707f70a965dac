"""What all pipelines share: their arguments, their inputs, and pickling."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, ClassVar

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError, check_count, unknown
from edgewright.runtime.generation.options import overlaid
from edgewright.runtime.tokenizer import Tokenizer

_FLAGS = (
    "align_to_words clean_up_tokenization_spaces continue_final_message grouped_entities handle_impossible_answer "
    "multi_label normalize_embeddings return_all_scores return_full_text return_language return_tensors"
)
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(_FLAGS.split(), (int, "True or False")),
    **dict.fromkeys(("prompt_name", "src_lang", "tgt_lang"), (str, "a string")),
}
_OTHERWISE = {
    "device_map": "give pipeline() a device",
    "token": "set HF_TOKEN",
    **dict.fromkeys(("dtype", "torch_dtype"), "give pipeline() a precision"),
    **dict.fromkeys(("framework", "use_fast", "stride_length_s"), "leave it out, as nothing needs it"),
}


class Pipeline(ABC):
    """Call it with one input or with many."""

    arguments: ClassVar[frozenset[str]]  # what a call may name, beside its input
    input_names: ClassVar[tuple[str, ...]]  # what the input itself may be called
    positional: ClassVar[tuple[str, ...]] = ()  # the arguments that may follow the input without their names
    takes: ClassVar[str] = "a text or a list of texts"
    rows_at_once: ClassVar[int] = 2048  # of a file: enough to fill the batches, few enough to show results soon
    lazy: ClassVar[bool] = True  # whether a generator of inputs gets an iterator of results, as in transformers
    tokenizer: Tokenizer

    def __init__(self, bundle: Bundle, task: str, threads: int | None, defaults: dict[str, Any]) -> None:
        self.bundle, self.task, self._threads = bundle, task, threads
        self.defaults: dict[str, Any] = {}
        self.defaults = self._merged(defaults)

    def __call__(self, inputs: Any = None, /, *more: Any, **arguments: Any) -> Any:
        if len(more) > len(self.positional):
            raise EdgewrightError(
                f"{self.task} was given {1 + len(more)} values without names; put several inputs in a list"
            )
        for name in self.input_names:
            if inputs is None:
                inputs = arguments.pop(name, None)
        merged = self._merged(dict(zip(self.positional, more, strict=False)) | arguments)
        if self._is_one(inputs):
            return self._alone(inputs, self._run([inputs], **merged), arguments)
        if isinstance(inputs, Generator) and self.lazy:
            return self._lazily(inputs, merged)
        if isinstance(inputs, Sized) and hasattr(inputs, "__getitem__") and not isinstance(inputs, Iterable):
            inputs = map(inputs.__getitem__, range(len(inputs)))  # a data set
        if not isinstance(inputs, Iterable) or isinstance(inputs, bytes):
            raise EdgewrightError(f"{self.task} takes {self.takes}, not {type(inputs).__name__}")
        return self._several(self._run(list(inputs), **merged))

    def _lazily(self, inputs: Iterator[Any], arguments: Mapping[str, Any]) -> Iterator[Any]:
        """The first result comes at once, and later ones in ever larger batches."""
        size = 1
        while batch := list(itertools.islice(inputs, size)):
            yield from self._run(batch, **arguments)
            size = min(2 * size, self.rows_at_once)

    def each(self, inputs: list[Any], /, **arguments: Any) -> Any:
        """Exactly one result for each input, free of the special cases that a call shares with transformers."""
        return self._run(inputs, **self._merged(arguments))

    def read_words(self, words: Sequence[str]) -> list[Any]:
        """The rows that the texts on a command line stand for."""
        return list(words)

    def read_row(self, row: Any, raw: bool = False) -> tuple[Any, dict[str, Any]]:
        """The input and the arguments in a row of a user's file: a text, or an object that holds them by name."""
        if not isinstance(row, Mapping):
            return row, {}
        name = self.input_name(row)
        return row[name], {key: value for key, value in row.items() if key != name}

    @classmethod
    def input_name(cls, row: Mapping[str, Any]) -> str:
        for name in cls.input_names:
            if name in row:
                return name
        raise EdgewrightError(f"a row needs its input under one of these keys: {', '.join(cls.input_names)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self.bundle.path, self.bundle.device, self.task, self._threads, self.defaults)

    def _merged(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """`arguments` over those given to pipeline(). Any batch_size or padding is met: neither changes a result."""
        for name in arguments.keys() - self.arguments - {"batch_size", "padding"}:
            if name in _OTHERWISE:
                raise EdgewrightError(f"the argument {name!r} is not supported; {_OTHERWISE[name]}")
            raise unknown(f"for {self.task}, the argument", name, self.arguments)
        merged = overlaid(self.defaults, {name: _plain(name, value) for name, value in arguments.items()})
        merged.pop("padding", None)
        if (size := merged.pop("batch_size", None)) is not None:
            check_count("batch_size", size)
        return merged

    def _is_one(self, inputs: Any) -> bool:
        return isinstance(inputs, str | Mapping)

    def _alone(self, item: Any, results: Any, arguments: Mapping[str, Any]) -> Any:
        """What to return for one input that came outside a list. `arguments` are the call's own."""
        return results[0]

    def _several(self, results: Any) -> Any:
        """What to return for inputs that came in a list."""
        return results

    @abstractmethod
    def _run(self, inputs: list[Any], *args: Any, **arguments: Any) -> Any:
        """One result for each input."""


def _reopen(
    kind: type[Pipeline], path: str, device: str | None, task: str, threads: int | None, defaults: dict[str, Any]
) -> Pipeline:
    return kind(Bundle.open(path, device), task, threads, defaults)


def _plain(name: str, value: Any) -> Any:
    """An argument as plain Python, where NumPy or pandas held it. "false" must not pass for True."""
    value = value.tolist() if hasattr(value, "tolist") else value
    value = list(value) if isinstance(value, Iterator) else value  # it may have to serve many calls
    kind, wanted = _KINDS.get(name, (object, ""))
    if value is not None and not isinstance(value, kind):
        raise EdgewrightError(f"{name} must be {wanted}, not {value!r:.60}")
    return value


def truncates(truncation: object) -> bool:
    if truncation not in (None, False, True, "longest_first", "do_not_truncate"):
        raise EdgewrightError(f"truncation must be True or False, not {truncation!r}")
    return truncation in (True, "longest_first")
