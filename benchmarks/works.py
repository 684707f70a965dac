"""The kinds of work that are timed. Each gives every runtime the same inputs, and new ones in each round."""

import functools

import numpy as np
import transformers

from benchmarks.inputs import take
from benchmarks.peers import checkpoint
from edgewright.quantize.fidelity import Embeddings, TokenDistributions

NEW_TOKENS = 96


class Work:
    task = "text-generation"

    def __init__(self, model, inputs):
        self.model, self.inputs = model, inputs

    def warm_up(self, worker):
        worker.call("stream", self.chat("Say hello."), 4)

    def rate(self, worker, round_number):
        """Work done a second."""
        raise NotImplementedError

    def outputs(self, worker):
        """What fidelity is judged on."""
        return np.concatenate([worker.call("logits", self.prose(256, n))[0] for n in range(4)])

    def fidelity(self, exact, actual):
        return {"KL": float(TokenDistributions().compare(exact, actual)[:, 0].mean())}

    @functools.cached_property
    def tokenizer(self):
        folder = checkpoint(self.model)
        template = transformers.AutoTokenizer.from_pretrained(folder).chat_template
        return transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(folder / "tokenizer.json"), chat_template=template
        )

    def chat(self, *texts):
        """The user and the model take turns."""
        messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    @functools.cached_property
    def _prose(self):
        return self.tokenizer("\n".join(self.inputs.passages)).input_ids

    def prose(self, length, number):
        return take(self._prose, length, number)


def after_the_first(runs):
    """Tokens a second, from the times at which each run's tokens came."""
    return sum(len(times) - 1 for times in runs) / sum(times[-1] - times[0] for times in runs)


class Stream(Work):
    """One prompt of each category, alone: tokens a second after the first."""

    unit = "tokens/s"

    def __init__(self, model, inputs, categories=None):
        super().__init__(model, inputs)
        self.categories = categories or sorted(inputs.categories)

    def rate(self, worker, round_number):
        prompts = (take(self.inputs.categories[category], 1, round_number)[0] for category in self.categories)
        return after_the_first([worker.call("stream", self.chat(text), NEW_TOKENS)[0] for text in prompts])


class Continue(Work):
    """128 tokens of prose, continued for up to 128: tokens a second after the first."""

    unit = "tokens/s"

    def rate(self, worker, round_number):
        runs = [worker.call("stream", self.prose(128, 7 * (3 * round_number + n)), 128)[0] for n in range(3)]
        return after_the_first(runs)


class Prefill(Work):
    unit = "tokens/s"

    def __init__(self, model, inputs, length):
        super().__init__(model, inputs)
        self.length, self.count = length, 1024 // length

    def rate(self, worker, round_number):
        prompts = (self.prose(self.length, round_number * self.count + n) for n in range(self.count))
        return self.length * self.count / sum(worker.call("stream", prompt, 1)[1] for prompt in prompts)


class TenthTurn(Work):
    """The time to the first token of a chat's tenth reply. Each message is a sentence."""

    unit = "s"

    def rate(self, worker, round_number):
        texts = take(self.inputs.sentences, 19, round_number)
        worker.call("stream", self.chat(*texts[:17]), 1)
        return 1 / worker.call("stream", self.chat(*texts), 1)[1]


class Batch(Work):
    """64 prompts in one call: generated tokens a second, with the time to read the prompts."""

    unit = "tokens/s"

    def warm_up(self, worker):
        worker.call("batch", [self.chat("Say hello.")] * 2, 4)

    def rate(self, worker, round_number):
        tokens, seconds = worker.call(
            "batch", [self.chat(text) for text in take(self.inputs.prompts, 64, round_number)], NEW_TOKENS
        )
        return tokens / seconds


class Encode(Work):
    """Texts of mixed length in one call, tokenizing included."""

    unit, method = "texts/s", "encode"

    def __init__(self, model, inputs, task, count):
        super().__init__(model, inputs)
        self.task, self.count, self.texts = task, count, inputs.texts

    def warm_up(self, worker):
        worker.call(self.method, self.texts[-16:])

    def rate(self, worker, round_number):
        return self.count / worker.call(self.method, take(self.texts, self.count, round_number))[1]

    def outputs(self, worker):
        return worker.call(self.method, [text for text in self.texts if len(text) < 600][:200])[0]

    def fidelity(self, exact, actual):
        if self.task == "sentence-embedding":
            return {"cosine": 1 - float(Embeddings().compare(exact, actual)[:, 0].mean())}
        return {"same label": float(np.mean(exact.argmax(axis=1) == actual.argmax(axis=1)))}


class EncodeOne(Encode):
    """One short text a call."""

    method = "one_by_one"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.texts = [text for text in self.texts if len(text) < 80]


class Translate(Work):
    """English to German, text to text: sentences a second."""

    task, unit = "text2text-generation", "sentences/s"

    def __init__(self, model, inputs, beams, count):
        super().__init__(model, inputs)
        self.beams, self.count = beams, count
        self.texts = [f"translate English to German: {sentence}" for sentence in inputs.sentences]

    def _translate(self, worker, texts):
        """Greedy search takes the texts one at a time, and beam search all at once."""
        calls = [
            worker.call("translate", part, self.beams, 128)
            for part in ([texts] if self.beams > 1 else [[t] for t in texts])
        ]
        return [text for result, _ in calls for text in result], sum(seconds for _, seconds in calls)

    def warm_up(self, worker):
        self._translate(worker, self.texts[-2:])

    def rate(self, worker, round_number):
        return self.count / self._translate(worker, take(self.texts, self.count, round_number))[1]

    def outputs(self, worker):
        return worker.call("translate", self.texts[:32], 1, 128)[0]

    def fidelity(self, exact, actual):
        return {"same text": float(np.mean([a == b for a, b in zip(exact, actual, strict=True)]))}
