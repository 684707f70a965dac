"""Chat messages to token ids, by the publisher's template."""

import functools
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from edgewright.errors import EdgewrightError
from edgewright.runtime.spans import stage
from edgewright.runtime.tokenizer import Tokenizer, check_text

Messages = Sequence[Mapping[str, Any]]


@stage("tokenize")
def chat_ids(tokenizer: Tokenizer, messages: Messages, continue_final_message: bool = False) -> list[int]:
    """The prompt for the next reply. A special token typed inside a message stays text: it cannot end the turn."""
    if not tokenizer.chat_template:
        raise EdgewrightError("this model has no chat template; pass plain text, or use an instruction-tuned model")
    if not messages or not all(isinstance(m, Mapping) and {"role", "content"} <= m.keys() for m in messages):
        raise EdgewrightError('a chat is a list of messages such as {"role": "user", "content": "Hello"}')

    mark, end = uuid.uuid4().hex, uuid.uuid4().hex
    control = tokenizer.control_tokens
    guarded = [
        {**message, "content": control.sub(lambda m: m[0][0] + mark + m[0][1:], check_text(message["content"]))}
        for message in messages
    ]
    if continue_final_message:
        guarded[-1]["content"] += end
    text = _render(tokenizer, guarded, add_generation_prompt=not continue_final_message).partition(end)[0]
    if mark not in text:
        return tokenizer.encode(text, add_special_tokens=False)  # the template writes any BOS itself
    ids: list[int] = []
    for index, part in enumerate(control.split(text)):
        backend = tokenizer.backend if index % 2 else tokenizer.literal
        ids += backend.encode(part.replace(mark, ""), add_special_tokens=False).ids
    return ids


def _render(tokenizer: Tokenizer, messages: Messages, add_generation_prompt: bool) -> str:
    try:
        return _compile(tokenizer.chat_template).render(
            messages=messages, add_generation_prompt=add_generation_prompt, tools=None, **tokenizer.special_tokens
        )
    except Exception as error:  # a template can fail in any way that an expression can
        raise EdgewrightError(f"the model's chat template refused these messages: {error}") from error


@functools.lru_cache(maxsize=8)
def _compile(template: str) -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # 30 ms that other tasks need not pay

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    jinja.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.now().strftime(form))
    # {% generation %} only marks the assistant's words for training: any plain block renders the same.
    return jinja.from_string(re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", template))
