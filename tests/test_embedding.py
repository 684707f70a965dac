"""Inside another program: threads, forks, signals, odd input, and what the host keeps."""

import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewright import EdgewrightError, export, load, pipeline
from edgewright.runtime.background import run_options
from edgewright.runtime.generation.cache import Cache
from edgewright.runtime.session import Session
from tests import tiny

TEXTS = [f"{'the army was cut off ' * (n % 5)}她在北京 {n}" for n in range(48)]
KINDS = {
    "text-classification": ("bert", None, {}),
    "token-classification": ("bert", "ForTokenClassification", {"aggregation_strategy": "first"}),
    "question-answering": ("bert", "ForQuestionAnswering", {"context": "the king ordered an assault"}),
    "fill-mask": ("bert", "ForMaskedLM", {}),
    "zero-shot-classification": ("bert", None, {"candidate_labels": ["war", "food"]}),
    "text-ranking": ("bert", None, {"texts": ["war", "food"]}),
    "sentence-embedding": ("bert", "", {}),
    "feature-extraction": ("bert", "", {}),
    "text-generation": ("llama", None, {"max_new_tokens": 6}),
    "translation": ("t5", None, {"max_new_tokens": 6, "num_beams": 2}),
}
LABELS = {"text-ranking": {"num_labels": 1}}


@pytest.fixture(scope="module")
def pipes(saved):
    return {
        task: pipeline(task, saved(name, head, **LABELS.get(task, {})).bundle(task=task), threads=2, **defaults)
        for task, (name, head, defaults) in KINDS.items()
    }


@pytest.mark.parametrize("task", KINDS)
def test_eight_threads_get_the_serial_results(pipes, task):
    calls = [text + " [MASK]" for text in TEXTS[:24]]
    calls += [calls.copy()] * 2  # some run in lanes meanwhile
    expected = list(map(pipes[task], calls))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(pipes[task], calls)), expected)


@pytest.mark.parametrize("task", sorted(KINDS.keys() - {"sentence-embedding"}))
def test_data_sets_and_endless_generators(pipes, task):
    texts = [text + " [MASK]" for text in TEXTS[:5]]
    data_set = type("KeyDataset", (), {"__len__": lambda _: 5, "__getitem__": lambda _, at: texts[at % 5]})()
    endless = pipes[task](text for text in itertools.cycle(texts))
    assert [*itertools.islice(endless, 5)] == pipes[task](data_set) == pipes[task](texts)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("task", ["text-classification", "text-generation"])
def test_a_forked_child_can_use_a_pipeline_and_drop_it(saved, task):
    name, _, defaults = KINDS[task]
    held = [pipeline(task, saved(name).bundle(), threads=4, **defaults)]
    expected, (receiver, sender) = held[0](TEXTS), multiprocessing.Pipe(False)

    def child():
        inherited, copy = held[0](TEXTS), pickle.loads(pickle.dumps(held.pop()))
        sender.send([inherited, copy(TEXTS)])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    assert receiver.poll(300) and receiver.recv() == [expected] * 2
    process.join()
    assert process.exitcode == 0 and held[0](TEXTS) == expected


def test_ctrl_c_ends_a_run_that_is_under_way(saved, monkeypatch):
    """The graph stands still until it is told to stop, so the call can end in no other way."""
    pipe, text = pipeline(model=saved("roberta").bundle()), "the army " * 100
    expected, session, stopped = pipe(text), pipe._encoder._lanes.session()._session, threading.Event()

    def stuck(*_):
        os.kill(os.getpid(), signal.SIGINT)
        while not run_options.get().terminate:
            stopped.wait(0.01)
        stopped.set()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(session, "run", stuck)
        pipe(text)
    assert stopped.wait(60) and pipe(text) == expected


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_the_call_after_a_fault_in_any_step_is_right(saved, monkeypatch, name, fault):
    model, prompt, extend = load(saved(name).bundle()), list(range(5, 30)), Cache.extend
    expected = model.generate([prompt], max_new_tokens=5)
    for step in range(3):
        steps = iter(range(step))

        def failing(self, *given, steps=steps, **named):
            logits = extend(self, *given, **named)
            if next(steps, None) is None:
                self._past[...] = np.nan
                raise fault
            return logits

        with monkeypatch.context() as patch, pytest.raises(fault):
            patch.setattr(Cache, "extend", failing)
            model.generate([prompt], max_new_tokens=5, speculate=False)
        assert model.generate([prompt], max_new_tokens=5) == expected


TEXT = st.text(st.characters(exclude_categories=()), max_size=12) | st.sampled_from(["", " ", "\0", "[MASK]", "</s>"])
LEAVES = TEXT | st.none() | st.integers(-2, 600) | st.floats() | st.binary(max_size=3) | st.just(np.zeros((2, 2)))
KEYS = st.sampled_from(["text", "text_pair", "role", "content", "question", "context", "x"])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


def plain_and_finite(result):
    if isinstance(result, list | dict):
        return all(map(plain_and_finite, result.values() if isinstance(result, dict) else result))
    return not isinstance(result, np.generic) and (not isinstance(result, float) or np.isfinite(result))


@pytest.mark.parametrize("task", KINDS)
@given(value=VALUES)
def test_any_input_gets_a_result_or_a_clear_error(pipes, task, value):
    try:
        result = pipes[task](value)
    except EdgewrightError as error:
        assert str(error).encode()
    else:
        assert task == "text-generation" or plain_and_finite(result)  # that one repeats its input


@pytest.mark.parametrize("task", KINDS)
def test_any_argument_gets_a_result_or_a_clear_error(pipes, task):
    odd = [
        None,
        -1,
        0,
        1.5,
        float("nan"),
        "",
        "x",
        "\ud800",
        b"x",
        [],
        [None],
        [[]],
        ["x"],
        {},
        {1: 2},
        np.zeros((2, 2)),
    ]
    failures = []
    for name, value in itertools.product(sorted(pipes[task].arguments), odd):
        try:
            assert plain_and_finite(pipes[task]("the [MASK]", **{name: value}))
        except EdgewrightError:
            pass
        except Exception as error:
            failures.append((name, value, error))
    assert not failures, "\n".join(f"{failure!r:.150}" for failure in failures)


@given(VALUES)
def test_any_prompts_get_tokens_or_a_clear_error(decoder, value):
    try:
        assert all(0 <= token < tiny.VOCABULARY for ids in decoder.generate(value, max_new_tokens=2) for token in ids)
    except EdgewrightError as error:
        assert str(error)


@given(st.text("ab 北京😀é\n.,", max_size=200), st.sampled_from(["simple", "first"]))
def test_offsets_point_into_the_text_as_typed(pipes, text, strategy):
    entities = pipes["token-classification"](text, aggregation_strategy=strategy, ignore_labels=[])
    assert all(text[found["start"] : found["end"]] == found["word"] for found in entities)
    assert "".join("".join(found["word"] for found in entities).split()) == "".join(text.split())
    answer = pipes["question-answering"]("who", text)
    assert text[answer["start"] : answer["end"]] == answer["answer"]


@pytest.mark.parametrize(("name", "arguments"), [("bert", {}), ("gpt2", {}), ("gpt2", {"num_beams": 2})])
def test_an_overflow_is_an_error_and_never_a_result(tmp_path, name, arguments):
    model, tokenizer = tiny.build(name)
    for parameter in model.parameters():
        parameter.data *= 1e25
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    with pytest.raises(EdgewrightError, match="not finite"), np.errstate(all="ignore"):
        pipeline(model=export(tmp_path / "model", tmp_path / "bundle", precision="fp32"))("the army", **arguments)


def test_a_text_past_the_limit_is_refused_before_any_work(pipes, monkeypatch):
    monkeypatch.setattr(Session, "run", None)
    with pytest.raises(EdgewrightError, match="limit is 10,000,000"):
        pipes["text-classification"](["a", "a" * 10_000_001])


def test_the_hosts_settings_stay_as_they_were(saved):
    program = """
import logging, os, signal, sys, threading, warnings, numpy
def settings():
    root = logging.getLogger()
    hooks = signal.getsignal(signal.SIGINT), sys.excepthook, sys.getswitchinterval(), threading.active_count()
    logs = root.level, root.handlers[:], warnings.filters[:], numpy.geterr()
    return dict(os.environ), os.sched_getaffinity(0), logs, hooks
before = settings()
import edgewright
assert settings() == before
edgewright.pipeline(model=sys.argv[1], threads=2)(["a " * n for n in range(200)])
before[0].setdefault("ORT_DISABLE_TELEMETRY", "1")
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", program, saved("bert").bundle()], check=True)
