import ctranslate2
import numpy as np
import tokenizers

from benchmarks.engines.base import Engine


class CTranslate2(Engine):
    def convert(self):
        ctranslate2.converters.TransformersConverter(str(self.checkpoint)).convert(
            str(self.folder), quantization="int8", force=True
        )

    def open(self):
        self.tokenizer = tokenizers.Tokenizer.from_file(str(self.checkpoint / "tokenizer.json"))
        kind = ctranslate2.Generator if self.task == "text-generation" else ctranslate2.Translator
        self.model = kind(str(self.folder), compute_type="int8", intra_threads=self.threads)
        if kind is ctranslate2.Translator:  # for many sentences, a worker on each core is faster
            self.workers = kind(str(self.folder), compute_type="int8", inter_threads=self.threads, intra_threads=1)

    def tokens(self, prompt, count):
        return self.model.generate_tokens([self.tokenizer.id_to_token(token) for token in prompt], max_length=count)

    def logits(self, ids):
        return np.array(self.model.forward_batch([ids]))[0]

    def translate(self, texts, beams, count):
        model = self.workers if len(texts) > 1 else self.model
        sources = [encoding.tokens for encoding in self.tokenizer.encode_batch(texts)]
        results = model.translate_batch(sources, beam_size=beams, max_decoding_length=count, max_batch_size=16)
        return [
            self.tokenizer.decode([self.tokenizer.token_to_id(t) for t in result.hypotheses[0]]) for result in results
        ]
