import json
import math
import re
from collections import Counter

import numpy as np
import onnx
import pytest

from edgewright import EdgewrightError, pipeline, profile
from edgewright.bundle import Bundle
from edgewright.runtime.chat import chat_ids
from edgewright.runtime.profiler import operators, tables, timeline
from edgewright.runtime.profiler.bandwidth import weight_bytes
from edgewright.runtime.profiler.plan import Plan
from edgewright.runtime.profiler.report import Latency
from edgewright.runtime.profiler.text_load import TextLoad
from edgewright.runtime.profiler.worker import Bench, Request, Worker
from edgewright.runtime.spans import Span
from edgewright.tasks import DEFAULT_MODELS
from tests import media
from tests.test_cli import edgewright

TASKS = {
    "automatic-speech-recognition": ("whisper", None),
    "object-detection": ("detr", None),
    "feature-extraction": ("bert", ""),
    "fill-mask": ("bert", "ForMaskedLM"),
    "question-answering": ("bert", "ForQuestionAnswering"),
    "sentence-embedding": ("bert", ""),
    "summarization": ("t5", None),
    "text-classification": ("bert", None),
    "text-generation": ("llama", None),
    "text-ranking": ("bert", None),
    "text2text-generation": ("bart", None),
    "token-classification": ("bert", "ForTokenClassification"),
    "translation": ("t5", None),
    "zero-shot-classification": ("bart", "ForSequenceClassification"),
}


@pytest.mark.parametrize("task", DEFAULT_MODELS)
def test_every_task_is_profiled(saved, task):
    changes = {"num_labels": 1} if task == "text-ranking" else {}
    (case,) = profile(saved(*TASKS[task], **changes).bundle(task=task), task, requests=3, threads=1).cases
    assert len(case.request.samples) == 3 and min(case.load_ms, case.first_request_ms, case.peak_memory_bytes) > 0
    assert sum(case.stages.values()) == pytest.approx(case.request.mean, rel=1e-3)
    in_model = sum(case.stages.get(stage, 0) for stage in operators.MODEL_STAGES)
    assert sum(operator.ms for operator in case.operators) == pytest.approx(in_model)
    assert {"matrix products", "attention", "normalization"} <= tables.shares(case, "kind").keys()
    assert {"backbone" if task == "object-detection" else "self-attention", "feed-forward"} <= tables.shares(
        case, "part"
    ).keys()
    generates = "generation" in task or task in ("summarization", "translation", "automatic-speech-recognition")
    assert {bool(x) for x in (case.first_token, case.token, case.cache_bytes, case.decoding)} == {generates}


def test_generated_replies_have_one_length_and_no_drafts(saved):
    report = profile(saved("llama").bundle("int8"), batch=[1, 3], length=40, max_new_tokens=12, requests=2, threads=1)
    assert tables.names(report.cases) == ["batch 1", "batch 3"]
    for case in report.cases:
        assert (case.input_tokens, case.drafted, len(case.token.samples)) == (40, 0, 2 * 11)
        assert case.new_tokens_per_second == pytest.approx(case.batch * 12 / case.request.mean * 1e3, rel=1e-3)
        assert case.cache_bytes == case.batch * 52 * 2 * 2 * 2 * 16 * 4  # tokens, layers, K and V, heads, size, bytes
        assert case.decoding.bytes_per_token == pytest.approx(case.decoding.bytes_per_pass / case.batch, abs=1)
        assert {(o.stage, o.layer) for o in case.operators} >= {
            ("prefill", "decoder layer 1"),
            ("decode", "decoder head"),
        }


def test_an_input_of_ones_own_is_drafted_for_but_read_anew_when_it_repeats(saved):
    row = {"text": "a b c " * 200, "min_new_tokens": 60, "max_new_tokens": 60}
    report = profile(saved("llama").bundle(), inputs=[row], requests=3, operators=False)
    (case,) = report.cases
    assert 0 < case.accepted <= case.drafted and len(case.token.samples) == 3 * 59 and not case.operators
    assert Counter(event["name"] for event in report.events)["prefill"] == 3 * math.ceil(case.input_tokens / 256)


def test_as_many_requests_as_inputs_measure_each_once(saved):
    inputs = ["a " * words for words in (1, 2, 4, 8, 16)]
    (case,) = profile(saved("bert").bundle(), inputs=inputs, requests=5, operators=False).cases
    assert case.input_tokens == 31 / 5 + 2


def test_generated_inputs_differ_and_have_the_length_asked_for(saved):
    bundle = Bundle.open(saved("llama").bundle())
    plan = Plan.of((1, 1, 200), None, False, 1, None, False, None)
    texts = [row.value["text"] for row in TextLoad(bundle, "text-generation", plan, 200, {}).take(50)]
    tokenizer = pipeline(model=bundle.path).tokenizer
    assert len(set(texts)) == 50
    assert {len(chat_ids(tokenizer, [{"role": "user", "content": text}])) for text in texts} == {200}


def test_media_files_are_found_beside_their_list(saved, tmp_path):
    media.write(tmp_path / "a.wav", media.babble(2.5))
    media.picture(60, 40).save(tmp_path / "a.png")
    (tmp_path / "sounds.jsonl").write_text('{"audio": "a.wav", "language": "zh", "max_new_tokens": 5}')
    (tmp_path / "pictures.txt").write_text("a.png")
    (heard,) = profile(saved("whisper").bundle(), inputs=tmp_path / "sounds.jsonl", requests=2).cases
    assert heard.input_seconds == 2.5 and heard.times_real_time == pytest.approx(2500 / heard.request.mean, rel=1e-3)
    (seen,) = profile(saved("detr").bundle(), inputs=tmp_path / "pictures.txt", requests=2).cases
    assert list(seen.stages) == ["read", "features", "encode", "other"]
    assert {"backbone stage 1", "decoder layer 0"} <= tables.shares(seen, "layer").keys()


def test_bundles_take_turns_on_the_same_requests(saved, monkeypatch):
    sent, call = [], Worker.call

    def watched(worker, method, *values):
        sent.extend([(worker, values)] * (method is Bench.run))
        return call(worker, method, *values)

    monkeypatch.setattr(Worker, "call", watched)
    report = profile([saved("bert").bundle(), saved("bert").bundle("int8")], requests=4, operators=False)
    assert [case.precision for case in report.cases] == ["fp32", "int8"] and len(sent) >= 6
    for (one, first), (other, second) in zip(sent[::2], sent[1::2], strict=True):
        assert one is not other and first == second


def test_peak_memory_is_not_the_callers(saved):
    held = np.ones(400_000_000, np.uint8)
    assert profile(saved("bert").bundle(), requests=1, operators=False).cases[0].peak_memory_bytes < held.nbytes


def test_time_is_shared_between_nested_stages_and_between_threads():
    spans = [Span("tokenize", 1, 2, 0), Span("choose", 0, 3, 0), Span("decode", 4, 8, 1), Span("prefill", 6, 8, 2)]
    expected = {"choose": 2, "tokenize": 1, "decode": 3, "prefill": 1, "other": 3}
    assert timeline.stage_seconds(Request(0, 10, 0, spans)) == expected


def test_tokens_of_one_pass_share_its_wait():
    marks = [("tokens", 3, 0, 1), ("tokens", 4, 1, 1), ("tokens", 9, 0, 3), ("accepted", 9, 0, 2), ("tokens", 9, 1, 1)]
    request = Request(1, 10, 0, [Span(name, at, at, thread, amount) for name, at, thread, amount in marks])
    assert timeline.first_token(request) == 2 and sorted(timeline.token_gaps(request)) == [2, 2, 2, 5]


def test_percentiles_are_samples():
    latency = Latency.of(np.arange(1, 21) / 1e3)
    assert (latency.p50, latency.p90, latency.p99, latency.mean) == (10, 18, 20, 10.5)


@pytest.mark.parametrize(("name", "tied"), [("llama", True), ("mistral", False)])
def test_a_pass_reads_every_weight_but_a_table_that_is_only_looked_up(saved, name, tied):
    checkpoint = saved(name)
    graph = checkpoint.bundle() / "decoder.onnx"
    stored = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(graph).graph.initializer)
    assert weight_bytes(graph) == stored - (0 if tied else checkpoint.model.get_input_embeddings().weight.nbytes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch": [1, 0]}, "batch must be"),
        ({"seconds": 0}, "seconds must be"),
        ({"length": 2}, "raise the length"),
        ({"inputs": []}, "empty"),
        ({"inputs": ["a"], "length": 9}, "leave it out"),
        ({"inputs": ["a", {"text": 5}]}, "input 2: expected a string"),
        ({"budget": {"request.p95": 1}}, "did you mean"),
        ({"budget": {"request": math.nan}}, "above 0"),
        ({"budget": {"first_token": 1}}, "no first_token"),
        ({"task": "translation"}, "not translation"),
        ({"colour": 1}, "the argument 'colour'"),
    ],
)
def test_refusals(saved, arguments, message):
    with pytest.raises(EdgewrightError, match=message):
        profile(saved("bert").bundle(), requests=2, operators=False, **arguments)


def test_the_command_prints_a_table_and_its_status_tells_of_the_budget(saved):
    command = ["profile", saved("t5").bundle(), "--requests", "2", "--threads", "1,2,3", "--max-new-tokens", "4"]
    output, _ = edgewright(*command, "--budget", "1e6", "--budget", "first-token.p99=0.001ms", status=3)
    assert "kept by 1 thread: request.p90" in output and "MISSED by 2 threads: first_token.p99" in output
    assert all(word in output for word in ("p99", "samples", "KV cache", "bandwidth", "cross-attention", "layer"))
    assert re.search(r"^3 threads( +[\d.]+ m?s){3} ", output, re.MULTILINE)


def test_the_command_writes_json_and_a_trace(saved, tmp_path):
    files = ["--trace", tmp_path / "trace.json", "--input", "-", "--max-new-tokens", "4", "--budget", "1e6"]
    given = "\ufeff北京\r\n\r\nthe canal\r\n".encode()
    report = json.loads(
        edgewright("profile", saved("t5").bundle(), "--requests", "2", "--json", *files, given=given)[0]
    )
    assert report["within_budget"] and report["load"].startswith("your own inputs (2)")
    events = [event for event in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"] if "dur" in event]
    timed = [event["dur"] / 1e3 for event in events if (event["pid"], event["name"]) == (1, "request")]
    assert timed == pytest.approx(report["cases"][0]["request"]["samples"], abs=0.002)
    assert {event["args"]["layer"].split()[0] for event in events if event["args"]} == {"encoder", "decoder"}
    assert not any(event["args"] for event in events if event["pid"] == 1)


def test_operators_lie_inside_their_stages_when_a_batch_takes_several_threads(saved):
    report = profile(saved("t5").bundle(), batch=16, threads=2, requests=1, max_new_tokens=4)
    events = [event for event in report.events if event["pid"] == 2 and "dur" in event]
    encodes = [(event["ts"], event["ts"] + event["dur"]) for event in events if event["name"] == "encode"]
    starts = [event["ts"] for event in events if event["name"] == "feed-forward: activations"]
    assert len(encodes) >= 16 and all(sum(a <= start <= b for start in starts) >= 2 for a, b in encodes)
    assert report.cases[0].cache_bytes >= 16 * 5 * 2 * 2 * 3 * 16 * 4  # both threads' rows
