"""text-generation: continue a text, or reply to chat messages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgewright.errors import EdgewrightError
from edgewright.runtime.chat import chat_ids
from edgewright.runtime.generation.options import NAMES
from edgewright.runtime.model import DEFAULT_NEW_TOKENS
from edgewright.runtime.pipelines.base import truncates
from edgewright.runtime.pipelines.generating import GeneratingPipeline, tidied
from edgewright.runtime.tokenizer import TextStream


class TextGeneration(GeneratingPipeline):
    arguments = NAMES | {"return_full_text", "continue_final_message", "truncation", "clean_up_tokenization_spaces"}
    input_names = ("text_inputs", "text", "messages")

    def read_row(self, row: Any, raw: bool = False) -> tuple[Any, dict[str, Any]]:
        """A text is a message to a chat model, unless `raw`. The result is the new text alone."""
        item, arguments = super().read_row(row)
        if isinstance(item, str) and self.tokenizer.chat_template and not raw:
            item = [{"role": "user", "content": item}]
        return item, {"return_full_text": self.defaults.get("return_full_text", False), **arguments}

    def _is_one(self, inputs: Any) -> bool:
        return isinstance(inputs, str | Mapping) or _is_chat(inputs)

    def _run(
        self,
        inputs: list[Any],
        return_full_text: bool = True,
        clean_up_tokenization_spaces: bool = False,
        continue_final_message: bool | None = None,
        truncation: bool = False,
        **arguments: Any,
    ) -> list[Any]:
        prompts = [self._prompt(item, continue_final_message, truncation, arguments) for item in inputs]
        results = []
        for item, prompt, sequences in zip(inputs, prompts, self._generate(prompts, arguments), strict=True):
            texts = [
                tidied(TextStream(self.tokenizer, prompt).push(ids, last=True), clean_up_tokenization_spaces)
                for ids in sequences
            ]
            full = [_joined(item, text, continue_final_message) for text in texts] if return_full_text else texts
            results.append([{"generated_text": text} for text in full])
        return results

    def _stream(
        self,
        item: Any,
        return_full_text: bool = False,
        continue_final_message: bool | None = None,
        truncation: bool = False,
        **arguments: Any,
    ) -> Iterator[str]:
        prompt = self._prompt(item, continue_final_message, truncation, arguments)
        if return_full_text:
            raise EdgewrightError("a stream gives only the new text; leave out return_full_text")
        return self._pieces(self.model.stream(prompt, **arguments), prompt)

    def _prompt(self, item: Any, continues: bool | None, truncation: bool, arguments: Mapping[str, Any]) -> list[int]:
        if _is_chat(item):
            ids = chat_ids(self.tokenizer, item, _continues(item, continues))
        else:
            ids = self.tokenizer.encode(item) or self.tokenizer.encode(self.tokenizer.bos_token or "")
            if ids[:2] == 2 * self.tokenizer.encode("")[:1]:  # the text began with the start token itself
                ids = ids[1:]
        if not truncates(truncation):
            return ids
        # Keep any start token and the end, which is what the model continues, and leave room for the reply.
        context, start = (
            self.bundle.manifest.max_tokens["decoder"],
            ids[:1] if ids[:1] == [self.tokenizer.bos_token_id] else [],
        )
        room = max(context - (self.model.options(arguments).max_new_tokens or DEFAULT_NEW_TOKENS), context // 2)
        return ids if len(ids) <= room else start + ids[len(start) - room :]


def _is_chat(item: Any) -> bool:
    return isinstance(item, Sequence) and len(item) > 0 and isinstance(item[0], Mapping)


def _continues(messages: Any, asked: bool | None) -> bool:
    """Unless told otherwise, a chat that ends with the assistant's words has them continued."""
    return isinstance(messages[-1], Mapping) and messages[-1].get("role") == "assistant" if asked is None else asked


def _joined(item: Any, text: str, continues: bool | None) -> Any:
    if isinstance(item, str):
        return item + text
    if _continues(item, continues):
        return [*item[:-1], {**item[-1], "content": item[-1]["content"] + text}]
    return [*item, {"role": "assistant", "content": text}]
