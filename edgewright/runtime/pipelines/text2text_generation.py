"""text2text-generation: an encoder-decoder's answer to a text."""

from collections.abc import Iterator, Mapping
from typing import Any

from edgewright.runtime.generation.options import NAMES
from edgewright.runtime.pipelines.base import truncates
from edgewright.runtime.pipelines.generating import GeneratingPipeline
from edgewright.runtime.tokenizer import TextStream, check_text
from edgewright.runtime.windows import windows


class Text2TextGeneration(GeneratingPipeline):
    task = "text2text-generation"
    arguments = NAMES | {"truncation"}
    input_names = ("inputs", "text")

    def _run(self, inputs: list[Any], truncation: bool = False, **arguments: Any) -> list[Any]:
        count = self.model.options(arguments).num_return_sequences
        sources = [self._sources(text, truncation) for text in inputs]
        generated = iter(self._generate([ids for source in sources for ids in source], arguments))
        results = []
        for text, source in zip(inputs, sources, strict=True):
            parts = [[TextStream(self.tokenizer).push(ids, last=True) for ids in next(generated)] for _ in source]
            lost = {"unreadable": spans} if (spans := self.tokenizer.unreadable(text)) else {}
            results.append([{"generated_text": " ".join(part[n] for part in parts), **lost} for n in range(count)])
        return [sequences[0] for sequences in results] if count == 1 else results

    def _alone(self, item: Any, results: Any, arguments: Mapping[str, Any]) -> Any:
        return results[0] if isinstance(results[0], list) else results

    def _stream(self, item: Any, truncation: bool = False, **arguments: Any) -> Iterator[str]:
        for index, ids in enumerate(self._sources(item, truncation)):
            yield " " if index else ""
            yield from self._pieces(self.model.stream(ids, **arguments))

    def _sources(self, text: str, truncation: bool) -> list[list[int]]:
        """What the encoder reads. Each window of a long text starts with the text's task prefix, if it has one."""
        manifest = self.bundle.manifest
        prefixes = (defaults.get("prefix", "") for defaults in manifest.task_defaults.values())
        prefix = max((prefix for prefix in prefixes if check_text(text).startswith(prefix)), key=len, default="")
        if not check_text(text)[len(prefix) :].strip():
            return []  # a model would invent something
        lead = len(self.tokenizer.encode(prefix.strip(), add_special_tokens=False))
        (cut,) = windows(self.tokenizer, [text], manifest.max_tokens["encoder"], truncates(truncation), lead)
        return [window.ids for window in cut]
