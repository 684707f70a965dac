"""What quantization costs on public data, against the fp32 bundle. Prints a Markdown table.

python -m benchmarks.fidelity --data DIR [--only WORD]...
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import edgewright
from benchmarks.inputs import read
from benchmarks.peers import Worker, checkpoint
from benchmarks.tasks import TOPICS
from edgewright.bundle import read_manifest
from edgewright.terminal import figures


def measured(bundle, model, rows):
    """By `edgewright evaluate`."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
        file.flush()
        return figures(edgewright.evaluate(bundle, file.name, source=checkpoint(model))["figures"])


def language_model(bundle, model, data):
    """WikiText-2 in runs of four paragraphs from across the file; then chat prompts, and Chinese."""
    prose = [row["text"] for row in read(data / "wikitext2.jsonl")]
    texts = {
        "WikiText-2": ["\n".join(prose[start : start + 4]) for start in range(0, len(prose), 63)],
        "chat": [row["text"][:500] for row in read(data / "chat.jsonl")[::14]],
        "Chinese": [row["context"][:100] for row in read(data / "squad_zh.jsonl")[::40]],
    }
    return "; ".join(f"{name}: {measured(bundle, model, rows)}" for name, rows in texts.items())


def embeddings(bundle, model, data):
    rows = [row["a"] for row in read(data / "stsb.jsonl")[::3]] + [
        row["text"] for row in read(data / "wikitext2.jsonl")[::20]
    ]
    return measured(bundle, model, rows)


def both(bundle, model, task, call):
    """What `call` gives with the float pipeline, and with the bundle's."""
    exact = Worker("Edgewright", "fp32", model, task).converted().folder
    return [call(edgewright.pipeline(task, folder)) for folder in (exact, bundle)]


def sentiment(bundle, model, data):
    rows = read(data / "sst2.jsonl")
    exact, actual = both(
        bundle,
        model,
        "text-classification",
        lambda pipe: np.array([r["label"] for r in pipe([row["text"] for row in rows])]),
    )
    truth = [row["label"] for row in rows]
    accuracy = f"accuracy {np.mean(actual == truth):.1%} (float {np.mean(exact == truth):.1%})"
    return f"same label {np.mean(exact == actual):.1%}; {accuracy}"


def chrf(outputs, references):
    """Character n-gram F-score up to n = 6, with recall counting double (Popović, 2015)."""
    totals = np.zeros((6, 3))
    for pair in zip(outputs, references, strict=True):
        for n in range(1, 7):
            said, meant = (
                Counter(t[at : at + n] for at in range(len(t) - n + 1)) for t in ("".join(x.split()) for x in pair)
            )
            totals[n - 1] += (said & meant).total(), said.total(), meant.total()
    precision, recall = (totals[:, :1] / totals[:, 1:]).mean(axis=0)
    return 100 * 5 * precision * recall / (4 * precision + recall)


def translation(bundle, model, data):
    rows = read(data / "translation.jsonl")[::3]
    texts = [f"translate English to German: {row['en']}" for row in rows]
    outputs = both(
        bundle,
        model,
        "text2text-generation",
        lambda pipe: [r["generated_text"] for r in pipe(texts, max_new_tokens=128)],
    )
    exact, actual = (chrf(said, [row["de"] for row in rows]) for said in outputs)
    return f"{measured(bundle, model, texts[::2])}; chrF {actual:.1f} (float {exact:.1f})"


def entities(bundle, model, data):
    def found(pipe):
        results = pipe([" ".join(row["tokens"]) for row in read(data / "ner.jsonl")], aggregation_strategy="first")
        return {(n, e["entity_group"], e["start"], e["end"]) for n, result in enumerate(results) for e in result}

    exact, actual = both(bundle, model, "token-classification", found)
    return f"same entities {2 * len(exact & actual) / (len(exact) + len(actual)):.1%} of {len(exact)}"


def answers(bundle, model, data):
    rows = [{"question": row["question"], "context": row["context"]} for row in read(data / "squad.jsonl")[::2]]
    exact, actual = both(bundle, model, "question-answering", lambda pipe: np.array([r["answer"] for r in pipe(rows)]))
    return f"same answer {np.mean(exact == actual):.1%} of {len(rows)}"


def masks(*languages):
    def measure(bundle, model, data):
        files = {"English": ("wikitext2.jsonl", "text"), "Chinese": ("squad_zh.jsonl", "context")}
        found = []
        for language in languages:
            file, key = files[language]
            texts = [*dict.fromkeys(row[key] for row in read(data / file))][: 25 // len(languages)]
            found.append(f"{language}: {measured(bundle, model, texts)}")
        return "; ".join(found)

    return measure


def rankings(bundle, model, data):
    """Each question with its own paragraph and the three that follow, which are mostly on the same subject."""
    rows = read(data / "squad.jsonl")
    contexts = [*dict.fromkeys(row["context"] for row in rows)]
    searches = [(row["question"], (contexts * 2)[contexts.index(row["context"]) :][:4]) for row in rows[::4]]
    exact, actual = both(
        bundle, model, "text-ranking", lambda pipe: np.array([pipe(*search)[0]["index"] for search in searches])
    )
    return f"same best text {np.mean(exact == actual):.1%} of {len(searches)}"


def zero_shot(bundle, model, data):
    """The sentiment of reviews, and the topic of sentences from the news."""
    jobs = [
        ([row["text"] for row in read(data / "sst2.jsonl")[::11]], ["positive", "negative"]),
        ([row["en"] for row in read(data / "translation.jsonl")[::13]], TOPICS),
    ]
    exact, actual = both(
        bundle,
        model,
        "zero-shot-classification",
        lambda pipe: np.array([result["labels"][0] for job in jobs for result in pipe(*job)]),
    )
    return f"same label {np.mean(exact == actual):.1%} of {len(exact)}"


def summaries(bundle, model, data):
    return measured(bundle, model, [row["text"][:1500] for row in read(data / "news.jsonl")[::2]])


BOTH = ("int8", "int4")
MODELS = [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation", BOTH, language_model),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", "text-generation", BOTH, language_model),
    ("openai-community/gpt2", "text-generation", BOTH, language_model),
    ("google-t5/t5-small", "text2text-generation", ("int8",), translation),
    ("google/flan-t5-small", "text2text-generation", BOTH, translation),
    ("sentence-transformers/all-MiniLM-L6-v2", "sentence-embedding", BOTH, embeddings),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification", ("int8",), sentiment),
    ("dslim/bert-base-NER", "token-classification", ("int8",), entities),
    ("distilbert/distilbert-base-cased-distilled-squad", "question-answering", ("int8",), answers),
    ("google-bert/bert-base-chinese", "fill-mask", ("int8",), masks("Chinese")),
    ("FacebookAI/roberta-base", "fill-mask", ("int8",), masks("English")),
    ("FacebookAI/xlm-roberta-base", "fill-mask", ("int8",), masks("English", "Chinese")),
    ("sentence-transformers/all-mpnet-base-v2", "sentence-embedding", ("int8",), embeddings),
    ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-ranking", ("int8",), rankings),
    ("facebook/bart-large-mnli", "zero-shot-classification", ("int8",), zero_shot),
    ("facebook/bart-large-cnn", "summarization", ("int8",), summaries),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="a data folder (see benchmarks/inputs.py)")
    parser.add_argument("--only", action="append", help='run the rows whose "model precision" holds this')
    options = parser.parse_args()
    print("| Model | MB | Export | Its own check | On the data |\n" + "|---" * 5 + "|")
    for model, task, precisions, measure in MODELS:
        for precision in precisions:
            name = f"{model.partition('/')[2]} {precision}"
            if not options.only or any(word in name for word in options.only):
                worker = Worker("Edgewright", precision, model, task)
                export = "{:.0f} s, {:.0f} MB".format(*worker.convert())
                manifest = read_manifest(worker.folder)
                own, found = figures(manifest.fidelity["figures"]), measure(worker.folder, model, options.data)
                print(f"| {name} | {manifest.model_bytes / 1e6:.1f} | {export} | {own} | {found} |", flush=True)


if __name__ == "__main__":
    main()
