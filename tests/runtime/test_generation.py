import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from edgewright import EdgewrightError, load
from edgewright.runtime.background import side_by_side
from edgewright.runtime.generation import schedule
from edgewright.runtime.generation.cache import Cache
from edgewright.runtime.generation.drafts import Drafter
from edgewright.runtime.generation.options import Options
from edgewright.runtime.generation.sampling import candidates, top
from tests import oracle, tiny

PROMPTS = oracle.random_prompts([3, 25, 1, 12, 12, 40], seed=1)
ENDS = list(range(5, 45))  # so many end tokens that a random model's sequences end at different steps


@pytest.fixture
def passes(monkeypatch):
    """The (rows, tokens) of each pass through a decoder."""
    seen, extend = [], Cache.extend

    def counted(self, first, chunks, *rest, **named):
        seen.append((len(chunks), len(chunks[0])))
        return extend(self, first, chunks, *rest, **named)

    monkeypatch.setattr(Cache, "extend", counted)
    return seen


@pytest.mark.parametrize("name", ["llama", "t5:flan"])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 3},
        {"eos_token_id": ENDS, "no_repeat_ngram_size": 1},
        {"eos_token_id": ENDS, "no_repeat_ngram_size": 1, "min_new_tokens": 9},
        {"eos_token_id": ENDS, "no_repeat_ngram_size": 1, "min_length": 14},
        {"forced_bos_token_id": 9, "forced_eos_token_id": 2, "suppress_tokens": list(range(100, 300))},
        {"num_beams": 3, "repetition_penalty": 1.4, "num_return_sequences": 2},
        *(
            {
                "num_beams": 4,
                "eos_token_id": ENDS,
                "length_penalty": penalty,
                "early_stopping": early,
                "num_return_sequences": 3,
            }
            for penalty, early in [(1.0, False), (2.0, True), (0.0, False), (2.0, "never"), (-1.0, "never")]
        ),
    ],
    ids=lambda arguments: "+".join(arguments),
)
def test_same_tokens_as_transformers(saved, monkeypatch, name, arguments):
    monkeypatch.setattr(schedule, "ROWS_IN_FLIGHT", 2 * arguments.get("num_beams", 2))  # some must wait
    checkpoint = saved(name)
    expected = oracle.generate(checkpoint.model, PROMPTS, max_new_tokens=20, **arguments)
    model = load(checkpoint.bundle())
    assert model.generate(PROMPTS, max_new_tokens=20, **arguments) == expected
    assert [ids for prompt in PROMPTS for ids in model.generate([prompt], max_new_tokens=20, **arguments)] == expected


def test_bad_words(saved, decoder):
    (plain,) = decoder.generate(PROMPTS[:1], max_new_tokens=12)
    arguments = {"max_new_tokens": 12, "bad_words_ids": [plain[2:4], [plain[-1]]]}
    assert (
        decoder.generate(PROMPTS[:1], **arguments)
        == oracle.generate(saved("llama").model, PROMPTS[:1], **arguments)
        != [plain]
    )


def test_a_stop_string_ends_at_the_token_that_completes_it(decoder):
    arguments = {"max_new_tokens": 40, "no_repeat_ngram_size": 1, "suppress_tokens": tiny.broken_tokens()}
    (plain,) = decoder.generate(PROMPTS[:1], **arguments)
    text = decoder.tokenizer.decode(plain)
    for stop in (text[20:27], text[41:43], text[5:30]):
        end = next(n for n in range(41) if stop in decoder.tokenizer.decode(plain[:n]))
        assert decoder.generate(PROMPTS[:1], stop_strings=["never", stop], **arguments) == [plain[:end]]


def test_a_long_prompt_is_chunked_and_the_cache_grows(saved, passes):
    checkpoint, prompts = saved("llama"), oracle.random_prompts([600, 5])
    arguments = {"max_new_tokens": 300, "min_new_tokens": 300, "no_repeat_ngram_size": 2}
    assert load(checkpoint.bundle()).generate(prompts, **arguments) == oracle.generate(
        checkpoint.model, prompts, **arguments
    )
    assert max(tokens for _, tokens in passes) <= 256


def test_lengths(saved):
    model = load(saved("gpt2").bundle())
    endless = {"eos_token_id": []}
    assert [len(ids) for ids in model.generate(PROMPTS[:2], max_length=30, **endless)] == [27, 5]
    assert model.generate(PROMPTS[:1], max_new_tokens=0) == [[]]
    assert len(model.generate([[7] * 390], max_new_tokens=50, **endless)[0]) == 10  # the context is 400
    with pytest.raises(EdgewrightError, match=r"401 tokens.*400"):
        model.generate([[7] * 401])
    assert len(model.generate([[7]], min_length=300, **endless)[0]) == 299
    assert model.generate([]) == []


@given(
    st.integers(0, 99), st.sampled_from([0, 1, 5, 50]), st.sampled_from([1.0, 0.9, 0.3]), st.sampled_from([0.0, 0.2])
)
def test_sampling_filters_as_transformers_does(seed, top_k, top_p, min_p):
    scores = np.random.default_rng(seed).standard_normal(2000, np.float32) * 3
    expected = torch.tensor(scores[None]).double() / 0.7
    for warper in (
        transformers.TopKLogitsWarper(top_k or 2000),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ):
        expected = warper(None, expected)
    tokens, kept = candidates(scores, Options(temperature=0.7, top_k=top_k, top_p=top_p, min_p=min_p))
    assert set(tokens) == set(np.flatnonzero(expected[0].isfinite()))
    np.testing.assert_allclose(kept, expected[0, tokens])


@given(st.integers(0, 99), st.integers(1, 5000), st.integers(1, 200))
def test_top_is_a_sort(seed, size, count):
    scores = np.random.default_rng(seed).integers(0, 900, size).astype(np.float32)
    assert top(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()


def test_samples_follow_the_models_distribution(saved, decoder):
    drawn = decoder.generate(PROMPTS[:1], max_new_tokens=1, temperature=0.3, top_k=4, num_return_sequences=3000, seed=0)
    best = torch.tensor(oracle.logits(saved("llama").model, PROMPTS[0])[-1]).topk(4)
    counts = Counter(ids[0] for ids in drawn)
    np.testing.assert_allclose(
        [counts[token] / 3000 for token in best.indices.tolist()], (best.values / 0.3).softmax(0), atol=0.03
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_a_seed_repeats_whatever_the_batch(decoder, beams):
    arguments = {"do_sample": True, "max_new_tokens": 10, "num_beams": beams}
    together = decoder.generate(PROMPTS, seed=5, **arguments)
    assert together == [decoder.generate([prompt], seed=5, **arguments)[0] for prompt in PROMPTS]
    assert together != decoder.generate(PROMPTS, seed=6, **arguments)
    assert decoder.generate(PROMPTS, **arguments) != decoder.generate(PROMPTS, **arguments)


def test_a_continued_prompt_pays_only_for_its_new_tokens(saved, passes):
    checkpoint, (prompt,) = saved("llama"), oracle.random_prompts([200])
    model = load(checkpoint.bundle())
    longer = prompt + model.generate([prompt], max_new_tokens=5)[0] + [7, 8, 9]
    passes.clear()
    assert model.generate([longer], max_new_tokens=1) == oracle.generate(checkpoint.model, [longer], max_new_tokens=1)
    assert passes == [(1, 4)]


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
@pytest.mark.parametrize("arguments", [{}, {"temperature": 0.04, "seed": 3}, {"repetition_penalty": 1.02}])
def test_drafts_save_passes_and_change_no_token(saved, passes, name, arguments):
    """With a seed, samples are the very same as without drafts, and so is their distribution."""
    model, arguments = load(saved(name).bundle()), {**arguments, "max_new_tokens": 120, "eos_token_id": []}
    plain = [model.generate([prompt], speculate=False, **arguments) for prompt in PROMPTS]
    assert len(passes) == 120 * len(PROMPTS)
    passes.clear()
    assert [model.generate([prompt], **arguments) for prompt in PROMPTS] == plain
    assert len(passes) < 110 * len(PROMPTS)


def test_right_drafts_never_overshoot_a_limit_or_a_stop(decoder, monkeypatch, passes):
    prompt, arguments = PROMPTS[0], {"no_repeat_ngram_size": 1, "suppress_tokens": tiny.broken_tokens()}
    (plain,) = decoder.generate([prompt], max_new_tokens=30, speculate=False, **arguments)
    monkeypatch.setattr(Drafter, "propose", lambda _, tokens, most: plain[len(tokens) - len(prompt) :][: min(most, 7)])
    for count in range(4, 20):
        stop = decoder.tokenizer.decode(plain[count - 4 : count])
        for limit in ({"max_new_tokens": count}, {"eos_token_id": plain[count - 1]}, {"stop_strings": stop}):
            passes.clear()
            assert list(decoder.stream(prompt, **arguments, **limit)) == plain[:count]
            assert len(passes) <= 4


def test_drafts_stop_when_they_keep_failing():
    noise = np.random.default_rng(0).integers(0, 40, 600).tolist()
    drafter = Drafter(noise[:10], cost=0.12)
    drafts = [drafter.propose(noise[:end], 7) for end in range(10, 600)]
    assert sum(map(len, drafts[200:])) < 20
    assert Drafter([1, 2, 3, 4, 5, 6, 1, 2, 3], 0.12).propose([1, 2, 3, 4, 5, 6, 1, 2, 3], 2) == [4, 5]


def test_a_token_is_drafted_only_if_it_has_followed_steadily():
    for tokens, draft in (([1, 2, 5, 1, 2, 6, 1], [2]), ([1, 3, 5, 1, 2, 6, 1], [])):
        assert Drafter(tokens, 0.12).propose(tokens, 1) == draft


def test_a_batch_reads_a_shared_opening_once(decoder, passes):
    (opening,) = oracle.random_prompts([100], seed=7)
    decoder.generate([[*opening, n, n] for n in range(10, 18)], max_new_tokens=1)
    assert sum(rows * tokens for rows, tokens in passes) == 100 + 8 * 2


@given(st.lists(st.lists(st.sampled_from([10, 11, 12]), min_size=1, max_size=6), min_size=1, max_size=4))
def test_earlier_calls_change_nothing(saved, decoder, prompts):
    for prompt in prompts:
        assert decoder.generate([prompt], max_new_tokens=3) == oracle.generate(
            saved("llama").model, [prompt], max_new_tokens=3
        )


def test_threads_and_abandoned_streams_change_nothing(decoder):
    expected = decoder.generate(PROMPTS, max_new_tokens=20)
    abandoned = decoder.stream(PROMPTS[1], max_new_tokens=20)
    first = next(abandoned)
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(lambda prompt: list(decoder.stream(prompt, max_new_tokens=20)), PROMPTS * 4)) == expected * 4
        )
    assert [first, *abandoned] == expected[1]


@pytest.mark.parametrize(
    ("prompts", "arguments", "message"),
    [
        ([[512]], {}, "512 is outside"),
        ([[-1]], {}, "-1 is outside"),
        ([[]], {}, "no tokens"),
        ([[1.5]], {}, "whole numbers"),
        ([1, 2], {}, "list of prompts"),
        ("text", {}, "list of prompts"),
        ([[1]], {"max_new_token": 3}, "did you mean 'max_new_tokens'"),
        ([[1]], {"temperature": -1}, "temperature"),
        ([[1]], {"top_p": "0.9"}, "top_p"),
        ([[1]], {"min_new_tokens": 9, "max_new_tokens": 5}, "at least 9"),
        ([[1]], {"num_beams": 0}, "num_beams"),
        ([[1]], {"num_return_sequences": 2}, "do_sample"),
        ([[1, 1, 1]], {"max_length": 2}, "max_new_tokens"),
        ([[1]], {"suppress_tokens": list(range(512))}, "forbid every token"),
    ],
)
def test_bad_calls_are_explained(decoder, prompts, arguments, message):
    with pytest.raises(EdgewrightError, match=message):
        decoder.generate(prompts, **arguments)


@pytest.mark.parametrize(("name", "beams"), [("llama", 1), ("t5:flan", 4)])
def test_lanes_and_waves_change_no_token(saved, monkeypatch, passes, name, beams):
    monkeypatch.setattr(schedule, "TOKENS_IN_FLIGHT", 400)
    prompts, bundle = oracle.random_prompts([90, 80, 85, 70, *range(1, 17)]), saved(name).bundle()
    arguments = {"max_new_tokens": 6, "min_new_tokens": 6, "num_beams": beams}
    together = load(bundle, threads=2).generate(prompts, **arguments)
    assert max(rows for rows, _ in passes) > 2 * beams  # a lane has room for only two long ones
    alone = load(bundle, threads=1)
    assert together == [alone.generate([prompt], **arguments)[0] for prompt in prompts]


def test_an_error_in_one_lane_stops_the_others():
    def failing():
        yield
        raise EdgewrightError("no")

    with pytest.raises(EdgewrightError, match="no"):
        side_by_side([itertools.count(), failing()])
