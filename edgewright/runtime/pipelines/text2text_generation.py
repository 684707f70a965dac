"""text2text-generation and summarization: an encoder-decoder's answer to a text."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from edgewright.runtime.generation.options import NAMES
from edgewright.runtime.pipelines.base import truncates
from edgewright.runtime.pipelines.generating import GeneratingPipeline, tidied
from edgewright.runtime.sentences import separator
from edgewright.runtime.tokenizer import TextStream, check_text
from edgewright.runtime.windows import Cutting, windows


class Part(NamedTuple):
    """What the encoder reads at once. The outputs of a text's parts are joined."""

    gap: str  # the white space before it
    ids: list[int]


class Text2TextGeneration(GeneratingPipeline):
    arguments = NAMES | {"truncation", "clean_up_tokenization_spaces"}
    input_names = ("inputs", "text")
    key: ClassVar[str] = "generated_text"

    def _run(self, inputs: list[Any], clean_up_tokenization_spaces: bool = False, **arguments: Any) -> list[Any]:
        sources, arguments = self.prepared(inputs, arguments)
        count = self.model.options(arguments).num_return_sequences
        generated = iter(self._generate([part.ids for parts in sources for part in parts], arguments))
        results = []
        for text, parts in zip(inputs, sources, strict=True):
            texts = [""] * count
            for part in parts:
                for index, ids in enumerate(next(generated)):
                    texts[index] += separator(texts[index], part.gap) + TextStream(self.tokenizer).push(ids, last=True)
            lost = {"unreadable": spans} if (spans := self.tokenizer.unreadable(text)) else {}
            results.append([{self.key: tidied(text, clean_up_tokenization_spaces), **lost} for text in texts])
        return [sequences[0] for sequences in results] if count == 1 else results

    def _alone(self, item: Any, results: Any, arguments: Mapping[str, Any]) -> Any:
        return results[0] if isinstance(results[0], list) else results

    def _stream(self, item: Any, **arguments: Any) -> Iterator[str]:
        (parts,), arguments = self.prepared([item], arguments)
        last = ""
        for part in parts:
            yield separator(last, part.gap)
            for piece in self._pieces(self.model.stream(part.ids, **arguments)):
                last = piece or last
                yield piece

    def prepared(self, texts: list[Any], arguments: dict[str, Any]) -> tuple[list[list[Part]], dict[str, Any]]:
        """The parts of each text, and the arguments for generating from them."""
        truncation = truncates(arguments.pop("truncation", False))
        return [self._windows(self._prefix(self.task) + check_text(text), truncation) for text in texts], arguments

    def _prefix(self, task: str) -> str:
        """What the model expects before a text."""
        tasks = self.bundle.manifest.task_defaults
        return tasks.get(task, {}).get("prefix", tasks.get("text2text-generation", {}).get("prefix", ""))

    def _windows(self, text: str, truncation: bool, gap: str = "", limit: int | None = None) -> list[Part]:
        """Each window of a long text starts with the text's task prefix, if it has one of the model's."""
        manifest = self.bundle.manifest
        prefix = max(
            (p for task in manifest.task_defaults if text.startswith(p := self._prefix(task))), key=len, default=""
        )
        if not text[len(prefix) :].strip():
            return []  # a model would invent something
        lead = len(self.tokenizer.encode(prefix.strip(), add_special_tokens=False))
        most = manifest.max_tokens["encoder"]
        limit = self.tokenizer.settings["max_tokens"] if truncation else limit
        (cut,) = windows(self.tokenizer, [text], Cutting(min(limit or most, most), truncation, lead))
        return [Part("" if index else gap, window.ids) for index, window in enumerate(cut)]


class Summarization(Text2TextGeneration):
    key = "summary_text"
    rows_at_once = 16
