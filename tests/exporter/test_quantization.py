"""The check, the choice and `evaluate`, on tiny checkpoints. tests/test_real_models.py has trained ones."""

import json

import numpy as np
import pytest

from edgewright import EdgewrightError, evaluate, export, load, pipeline
from edgewright.bundle import Bundle
from edgewright.exporter import quantization
from edgewright.exporter.blueprint import read_blueprint
from edgewright.exporter.built_in import built_in
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.samples import samples_of
from edgewright.exporter.sweep import Sweep
from edgewright.quantize.fidelity import TokenDistributions
from edgewright.runtime.sentences import is_cjk
from edgewright.terminal import summary
from tests import oracle, tiny

TEXTS = [
    "A quiet harbour at dawn, with gulls over the masts.",
    "明天上午十点在三楼开会。",
    "x = [n * n for n in range(10)]",
]


def manifest(path):
    return Bundle.open(path).manifest


@pytest.fixture
def texts(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    return tmp_path / "texts.txt"


@pytest.fixture
def sensitive(tmp_path):
    """A decoder with sharp logits, and one matrix whose few huge weights hide the rest from rounding."""
    model, tokenizer = tiny.build("llama:linear")
    model.model.norm.weight *= 2
    weight = model.model.layers[0].self_attn.v_proj.weight
    model.model.layers[0].input_layernorm.weight[:2] = 0
    weight[:, :2] = 3e6
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model", model


def test_the_sweep_is_the_float_model(saved):
    checkpoint = saved("gpt2:scaled")
    blueprint = read_blueprint(Checkpoint(checkpoint.folder), None, "int8", "cpu")
    samples = list(samples_of(TEXTS, blueprint, 100))
    sweep = Sweep(blueprint.steps, [sample.feeds(blueprint.manifest) for sample in samples])
    assert len(list(sweep)) == 9
    for sample, logits in zip(samples, sweep.results(), strict=True):
        np.testing.assert_allclose(logits, oracle.logits(checkpoint.model, sample.target), atol=1e-4)


@pytest.mark.parametrize(("precision", "budget"), [("int8", 0.01), ("int4", 0.1)])
@pytest.mark.parametrize("name", ["llama", "gpt2:scaled"])
def test_the_stored_figure_is_what_transformers_sees(saved, name, precision, budget):
    checkpoint = saved(name)
    model, bundle = load(checkpoint.bundle(precision)), manifest(checkpoint.bundle(precision))
    prompts = [model.tokenizer.encode(text * 3) for text in TEXTS]
    loss = np.mean([oracle.kl(oracle.logits(checkpoint.model, ids), model.logits(ids)) for ids in prompts])
    assert 0 < loss <= budget
    assert loss / 3 < bundle.fidelity["figures"]["kl"] < loss * 3
    assert precision in bundle.layers.values()


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize(
    ("name", "head", "figure"), [("bert", None, "drift"), ("bert", "", "cosine"), ("t5", None, "kl")]
)
def test_each_kind_of_model_keeps_its_budget(saved, texts, name, head, figure, precision):
    texts.write_text("\n".join(f"{text} {n}"[n % 9 :] for text in TEXTS for n in range(18)), encoding="utf-8")
    bundle = saved(name, head).bundle(precision)
    report = evaluate(bundle, texts)
    assert report["within_budget"] and figure in report["figures"] and figure in manifest(bundle).fidelity["figures"]


def test_only_the_sensitive_layer_gets_more_precision(sensitive):
    folder, model = sensitive
    bundle = export(folder, folder.with_name("bundle"))
    wider = {name for name, form in manifest(bundle).layers.items() if form in ("int8-blocks", "float")}
    assert wider == {"model.layers.0.self_attn.q_proj+k_proj+v_proj"}
    ids = load(bundle).tokenizer.encode(" ".join(TEXTS))
    assert oracle.kl(oracle.logits(model, ids), load(bundle).logits(ids)) <= 0.01


def test_float_is_the_last_resort_and_the_growth_is_reported(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(TokenDistributions.budgets, "int8", {"kl": 1e-6})
    bundle = Bundle.open(export(saved("llama").folder, tmp_path / "bundle"))
    assert bundle.manifest.fidelity["figures"]["kl"] <= 1e-6 and "float" in bundle.manifest.layers.values()
    assert "times as large as plain int8" in summary(bundle)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_exports_are_reproducible(saved, tmp_path, precision):
    checkpoint = saved("llama")
    assert manifest(export(checkpoint.folder, tmp_path / "again", precision=precision)) == manifest(
        checkpoint.bundle(precision)
    )


def test_the_check_never_sees_calibration_text(saved, tmp_path, monkeypatch):
    seen = {}
    run, reference = quantization.Calibration.run, quantization.Reference

    def note(name, samples):
        seen[name] = {feeds["input_ids"].tobytes() for feeds in samples}
        return samples

    monkeypatch.setattr(quantization.Calibration, "run", lambda self, s, plan: run(self, note("learn", s), plan))
    monkeypatch.setattr(quantization, "Reference", lambda b, s, *rest: reference(b, note("check", s), *rest))
    (tmp_path / "own.txt").write_text("\n".join(f"order {n % 30} is late" for n in range(90)))
    export(saved("bert").folder, tmp_path / "bundle", calibration=tmp_path / "own.txt")
    own = {np.int32([saved("bert").tokenizer(f"order {n} is late").input_ids]).tobytes() for n in range(30)}
    assert not own & seen["learn"] & seen["check"]
    assert (len(own & seen["learn"]), len(own & seen["check"])) == (20, 10)
    blueprint = read_blueprint(Checkpoint(saved("bert").folder), None, "int8", "cpu")
    assert not set(built_in("calibration", blueprint)) & set(built_in("check", blueprint))


@pytest.mark.parametrize(
    ("head", "config", "kind"),
    [
        ("ForQuestionAnswering", {}, tuple),
        ("ForTokenClassification", {}, str),
        ("ForSequenceClassification", {"num_labels": 1}, tuple),
        ("ForSequenceClassification", {"id2label": {0: "entailment", 1: "contradiction"}}, tuple),
    ],
)
def test_a_head_is_checked_on_its_own_kind_of_input_and_on_new_passages(saved, head, config, kind):
    blueprint = read_blueprint(Checkpoint(saved("bert", head, **config).folder), None, "int8", "cpu")
    learn, check = (built_in(name, blueprint) for name in ("calibration", "check"))
    assert len(check) > 10 and {type(item) for item in check} == {kind}
    learnt, checked = ({max(np.ravel(item), key=len) for item in items} for items in (learn, check))
    assert not learnt & checked


@pytest.mark.parametrize(
    ("name", "chinese"), [("google-bert/bert-base-chinese", True), ("openai-community/gpt2", False)]
)
def test_a_head_is_checked_in_the_languages_of_its_tokenizer(saved, name, chinese):
    checkpoint = Checkpoint(saved("bert", "ForQuestionAnswering").folder, tokenizer=name)
    questions = [question for question, _ in built_in("check", read_blueprint(checkpoint, None, "int8", "cpu"))]
    assert sum(map(is_cjk, questions)) > 15 if chinese else not any(map(is_cjk, questions))


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_text_does_not_depend_on_its_neighbours(saved, precision):
    embed = pipeline(model=saved("bert", "").bundle(precision))
    for text, *neighbours in (["a b c", "z z z", "1 2 3"], ["a b c d", "我 用 北 京", "x", "! ! ! !"]):
        alone = embed(text)
        for others in (neighbours[:1], neighbours[1:], neighbours * 50):
            np.testing.assert_array_equal(embed([*others, text])[-1], alone)


def test_evaluate_lists_the_worst_texts_first(saved, tmp_path):
    checkpoint, file = saved("llama"), tmp_path / "rows.jsonl"
    file.write_text("\n\n".join(json.dumps({"text": text, "label": 1}) for text in TEXTS))
    report, model = evaluate(checkpoint.bundle("int4"), file), load(checkpoint.bundle("int4"))
    losses = [row["figures"]["kl"] for row in report["worst"]]
    assert losses == sorted(losses, reverse=True) and report["texts"] == 3
    for row in report["worst"]:
        ids = model.tokenizer.encode(row["text"])
        assert row["figures"]["kl"] == pytest.approx(
            oracle.kl(oracle.logits(checkpoint.model, ids), model.logits(ids)), rel=0.1
        )
        assert row["place"].endswith(f"line {2 * TEXTS.index(row['text']) + 1}")


def test_evaluate_notices_another_checkpoint(saved, edited, texts):
    folder = edited("llama")
    bundle = export(folder, folder.with_name("bundle"))
    moved = folder.rename(folder.with_name("moved"))
    with pytest.raises(EdgewrightError, match="--source"):
        evaluate(bundle, texts)
    assert evaluate(bundle, texts, source=moved)["within_budget"]
    assert not evaluate(bundle, texts, source=saved("llama:linear").folder)["within_budget"]


@pytest.mark.parametrize(
    ("content", "message"), [("\n\n", "no text"), ('{"sentence": "a"}', 'line 1: a row needs a "text"')]
)
def test_a_useless_calibration_file_is_refused(saved, tmp_path, content, message):
    (tmp_path / "own.jsonl").write_text(content)
    with pytest.raises(EdgewrightError, match=message):
        export(saved("bert").folder, tmp_path / "bundle", calibration=tmp_path / "own.jsonl")


@pytest.mark.parametrize(
    ("name", "head"), [*((name, None) for name in tiny.CONFIGS), ("bart", "ForSequenceClassification")]
)
def test_every_family_exports_at_the_default_precision(saved, name, head):
    fidelity = manifest(saved(name, head).bundle("int8")).fidelity
    assert fidelity["budget"]
    for figure, limit in fidelity["budget"].items():
        least, most = (limit, 1) if figure == "iou" else (0, limit)
        assert least < fidelity["figures"][figure] < most
