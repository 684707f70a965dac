"""The token level of decoder-only and encoder-decoder bundles."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.background import side_by_side
from edgewright.runtime.encoder import token_array
from edgewright.runtime.generation.beams import BeamSearch
from edgewright.runtime.generation.cache import Cache
from edgewright.runtime.generation.caches import Caches
from edgewright.runtime.generation.loop import PREFILL_CHUNK, decode
from edgewright.runtime.generation.options import Options
from edgewright.runtime.generation.rules import Rules
from edgewright.runtime.generation.schedule import dealt, lanes_for, waves
from edgewright.runtime.generation.search import Search, Source
from edgewright.runtime.lanes import Lanes
from edgewright.runtime.session import Array, Session, not_finite
from edgewright.runtime.spans import stage
from edgewright.runtime.threads import thread_count
from edgewright.runtime.tokenizer import Tokenizer

DEFAULT_NEW_TOKENS = 256


class Model:
    """Generates token ids from token ids. Several threads may share one."""

    def __init__(self, bundle: Bundle, threads: int | None = None, task: str | None = None) -> None:
        """With a `task`, the model's parameters for that task join its generation defaults."""
        self.manifest = manifest = bundle.manifest
        if "decoder" not in manifest.graphs:
            raise EdgewrightError(f"{bundle.path} holds an encoder, which generates nothing; open it with pipeline()")
        threads = thread_count(threads)
        self.tokenizer = Tokenizer.open(bundle)
        self._defaults = {**manifest.generation, **manifest.task_defaults.get(task or "", {})}
        self._defaults.pop("prefix", None)  # text, which is the pipeline's to add
        self._decoder = Lanes(bundle, "decoder", threads)
        self._encoder = Lanes(bundle, "encoder", threads, spin=False) if "encoder" in manifest.graphs else None
        self._caches = Caches(manifest)

    def generate(self, prompts: Sequence[Sequence[int]], **arguments: Any) -> list[list[int]]:
        """The new ids for each prompt, with any end token; `num_return_sequences` lists a prompt, one after another."""
        searches = self._searches(prompts, arguments)
        self._finish(searches, lanes_for(searches, self._decoder.count))
        return [tokens for search in searches for tokens in search.results()]

    def _finish(self, searches: list[Search], lanes: int) -> None:
        if lanes > 1:
            side_by_side([self._run(share, lanes) for share in dealt(searches, lanes)])
        else:
            deque(self._run(searches), maxlen=0)

    def stream(self, prompt: Sequence[int], **arguments: Any) -> Iterator[int]:
        """The new ids for one prompt, as they are chosen. Beam search can give them only at its end."""
        search, *others = self._searches([prompt], arguments)
        if others or search.rules.options.num_return_sequences > 1:
            raise EdgewrightError("a stream is one sequence; leave out num_return_sequences")
        return self._stream(search)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """The next-token logits after each of `ids`: float32, (len(ids), vocabulary)."""
        if self._encoder:
            raise EdgewrightError("logits() needs a decoder-only model; use generate()")
        tokens = self._checked(ids, "decoder")
        cache = Cache(self._decoder.session(), self.manifest, 1, 1)
        cache.reserve(len(tokens))
        cache.expect(0, len(tokens))
        logits = np.empty((len(tokens), self.manifest.vocabulary), np.float32)
        for start in range(0, len(tokens), PREFILL_CHUNK):
            chunk = tokens[start : start + PREFILL_CHUNK]
            logits[start : start + PREFILL_CHUNK] = cache.extend(0, [chunk], keep=len(chunk))[0]
        if not np.isfinite(logits).all():
            raise not_finite()
        return logits

    def forget(self) -> None:
        """Forget the last prompt, which is kept for one that continues it."""
        self._caches.forget()

    def options(self, arguments: Mapping[str, Any]) -> Options:
        """`arguments` over the model's defaults, checked."""
        return Options.resolve(self._defaults, arguments, self.manifest.vocabulary)

    def _stream(self, search: Search) -> Iterator[int]:
        given = 0
        for _ in self._run([search]):
            if search.done or len(search.rows) == 1:
                new = search.results()[0][given:]
                given += len(new)
                yield from new

    def _run(self, searches: list[Search], lanes: int = 1) -> Iterator[None]:
        """The steps of one lane. Its sessions are opened at once, in the caller's thread."""
        encoder = self._encoder.session(lanes) if self._encoder else None
        return self._steps(searches, lanes, encoder, self._decoder.session(lanes))

    def _steps(self, searches: list[Search], lanes: int, encoder: Session | None, decoder: Session) -> Iterator[None]:
        for wave in waves(searches, lanes):
            with self._caches.lent(decoder, wave.slots, wave.beams, keep=lanes == 1) as cache:
                cache.reserve(wave.length)
                yield from decode(cache, wave.searches, partial(self._encode, encoder))

    @stage("encode")
    def _encode(self, encoder: Session | None, source: Source) -> list[Array]:
        assert encoder
        return encoder.run_in_place({"input_ids": np.array([source], np.int32)})

    def _searches(self, prompts: Sequence[Sequence[int]], arguments: Mapping[str, Any]) -> list[Search]:
        options = self.options(arguments)
        if self.manifest.media:
            raise EdgewrightError("this model reads sound, not token ids; open it with pipeline()")
        if isinstance(prompts, str) or not hasattr(prompts, "__iter__"):
            raise EdgewrightError("generate() takes a list of prompts, each a list of token ids")
        searches: list[Search] = []
        for ids in prompts:
            if self._encoder:
                assert options.decoder_start_token_id is not None
                source, prompt = self._checked(ids, "encoder"), [options.decoder_start_token_id]
            else:
                source, prompt = None, self._checked(ids, "decoder")
            limit = self._max_length(options, len(prompt), len(source or ()), arguments)
            kind, draws = (BeamSearch, 1) if options.num_beams > 1 else (Search, options.num_return_sequences)
            for draw in range(draws):
                rules = Rules(options, len(prompt), limit, self.tokenizer, self.manifest.vocabulary)
                searches.append(kind(prompt, source, rules, draw))
        return searches

    def _max_length(self, options: Options, prompt: int, source: int, arguments: Mapping[str, Any]) -> int:
        """Where a sequence must end: at the caller's limit, else the model's, and always inside the context."""
        context = self.manifest.max_tokens["decoder"]
        least = options.min_length if options.min_new_tokens is None else prompt + options.min_new_tokens
        if max(least, prompt + 1) > context:
            raise EdgewrightError(
                f"the prompt and reply need at least {max(least, prompt + 1)} tokens and the model holds {context}; "
                "shorten the prompt"
            )
        if options.max_new_tokens is not None:
            length = prompt + options.max_new_tokens
        elif arguments.get("max_length") is not None:
            length = arguments["max_length"]
            if length <= prompt:
                raise EdgewrightError(f"max_length is {length} and the prompt has {prompt} tokens; use max_new_tokens")
        elif options.max_length and options.max_length > prompt:
            length = max(options.max_length, least)
        else:
            length = max(prompt + max(DEFAULT_NEW_TOKENS, 2 * source), least)
        return min(length, context)

    def _checked(self, ids: Sequence[int], graph: str) -> list[int]:
        array, limit = token_array(ids, self.manifest.vocabulary), self.manifest.max_tokens[graph]
        if array.ndim != 1:
            raise EdgewrightError("a prompt is a flat list of token ids, and generate() takes a list of prompts")
        if len(array) > limit:
            raise EdgewrightError(f"the prompt has {len(array)} tokens and the model holds {limit}; shorten it")
        return array.tolist()
