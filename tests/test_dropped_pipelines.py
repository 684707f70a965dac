"""The tasks that transformers 5 has dropped, against the pipelines of 4.57."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from edgewright import export, pipeline
from tests import oracle
from tests.test_real_models import PROSE

pytestmark = pytest.mark.slow

REFERENCE = """
import json, sys, transformers
task, model, calls = json.load(sys.stdin)
pipe = transformers.pipeline(task, model)
print(json.dumps([pipe(*values, **named) for values, named in calls]))
"""
WHEN = {"question": "When was the lighthouse built?", "context": PROSE}
FILLER = "".join(f"Ferry number {n} was painted grey and carried mail to the islands. " for n in range(40))
LONG = WHEN | {"context": FILLER + "The lighthouse was built in 1868."}  # only the last window has the answer
SENTENCES = ["The house is wonderful.", "Hello, how are you? I have not seen you since 2019!"]


def call(*values, **named):
    return values, named


CALLS = {
    ("question-answering", "distilbert/distilbert-base-cased-distilled-squad"): [
        call(**WHEN),
        call([WHEN]),
        call(WHEN, top_k=4),
        call(WHEN, top_k=3, align_to_words=False, max_answer_len=3),
        call([WHEN, {"question": "What do visitors watch?", "context": PROSE}], top_k=2),
        call(question=["Where is the lighthouse?", "Who left?"], context=PROSE),
        call(question="Who won the cup?", context=PROSE, handle_impossible_answer=True, top_k=20),
        call(question="Where does Zoë live?", context="  Zoë (née O'Neill) lives in São Paulo,\nBrazil 😀.", top_k=3),
        call(LONG),
        call(LONG, max_seq_len=128),
        call(LONG, max_seq_len=192, doc_stride=120),
    ],
    ("translation_en_to_de", "google-t5/t5-small"): [
        call(SENTENCES[0]),
        call(SENTENCES),
        call(SENTENCES[:1]),
        call(SENTENCES, num_return_sequences=2),
        call(SENTENCES[1], max_new_tokens=6, num_beams=1),
        call(PROSE, truncation=True, clean_up_tokenization_spaces=True),
    ],
    ("translation_en_to_fr", "google-t5/t5-small"): [call(SENTENCES)],
    ("summarization", "google-t5/t5-small"): [
        call(PROSE),
        call([PROSE, FILLER[:400]], min_length=5, max_new_tokens=20),
        call(PROSE + FILLER, truncation=True, max_new_tokens=40, clean_up_tokenization_spaces=True),
    ],
    ("summarization", "facebook/bart-large-cnn"): [call(PROSE), call([PROSE], min_length=10, max_length=30)],
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Runs calls in transformers 4.57, laid over this environment's torch."""
    folder = tmp_path_factory.mktemp("transformers")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-t", folder, "transformers==4.57.*"], check=True)

    def run(*job):
        command, environment = [sys.executable, "-c", REFERENCE], os.environ | {"PYTHONPATH": str(folder)}
        return json.loads(subprocess.check_output(command, input=json.dumps(job), env=environment, text=True))

    return run


@pytest.mark.parametrize(("task", "model"), CALLS)
def test_same_results_as_transformers_4(reference, task, model, tmp_path):
    pipe, calls = pipeline(task, export(model, tmp_path / "bundle", task, "fp32")), CALLS[task, model]
    results = [pipe(*values, **named) for values, named in calls]
    shutil.rmtree(tmp_path / "bundle")
    oracle.assert_same(results, reference(task, model, calls))
