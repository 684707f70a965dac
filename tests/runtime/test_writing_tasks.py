"""Translation, summaries, JSON and Chinese poems, on tiny checkpoints with the real ones' files."""

import io
import json
import shutil

import pytest
import sentencepiece
import torch
import transformers

from edgewright import EdgewrightError, pipeline
from edgewright.runtime.model import Model
from tests import oracle, tiny

SHORT = {"max_new_tokens": 8, "no_repeat_ngram_size": 1}
SAMPLES = ["这家小馆子藏在巷子深处，门面不起眼。", "The  army was cut off ", "ｆｕｌｌ width ½ and 龘龘 unknown", "a"]
PAIRS = {f"translation_en_to_{code}": {"prefix": f"to {code}: ", "num_beams": 2} for code in ("de", "fr")}


def pieces(file, kind, lines, size):
    model = io.BytesIO()
    settings = {"vocab_size": size, "model_type": kind, "character_coverage": 1.0, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **settings)
    file.write_bytes(model.getvalue())
    loaded = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [loaded.id_to_piece(index) for index in range(3, size)]


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


@pytest.fixture
def echo(monkeypatch):
    """Makes every model repeat what its encoder reads, and lists the calls."""
    calls = []

    def generate(self, prompts, **arguments):
        calls.append((prompts, arguments))
        return prompts

    monkeypatch.setattr(Model, "generate", generate)
    return calls


@pytest.fixture(scope="module")
def opus(tmp_path_factory):
    """As opus-mt-zh-en: pickled weights, and only SentencePiece files for a tokenizer."""
    folder, lines = tmp_path_factory.mktemp("opus"), tiny.corpus()
    source = pieces(folder / "source.spm", "unigram", lines, 700)
    target = pieces(folder / "target.spm", "unigram", [line for line in lines if line.isascii()], 300)
    vocabulary = ["</s>", "<unk>", *sorted({*source, *target}), "<pad>"]
    ids = {"pad_token_id": len(vocabulary) - 1, "decoder_start_token_id": len(vocabulary) - 1, "eos_token_id": 0}
    model, _ = tiny.build("marian", vocab_size=len(vocabulary), forced_eos_token_id=0, **ids)
    model.generation_config.update(num_beams=3, bad_words_ids=[[ids["pad_token_id"]]], renormalize_logits=True)
    model.config.save_pretrained(folder), model.generation_config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    names = {"source_lang": "zho", "target_lang": "eng"}
    write(folder, {"vocab.json": {piece: n for n, piece in enumerate(vocabulary)}, "tokenizer_config.json": names})
    return folder, model, transformers.MarianTokenizer.from_pretrained(folder)


def test_marian_matches_transformers(opus):
    folder, model, tokenizer = opus
    translate = pipeline("translation_zh_to_en", folder, precision="fp32", **SHORT)
    ids = tokenizer(SAMPLES).input_ids
    assert [translate.tokenizer.encode(text) for text in SAMPLES] == ids
    expected = tokenizer.batch_decode(oracle.generate(model, ids, **SHORT), skip_special_tokens=True)
    assert [result["translation_text"].strip() for result in translate(SAMPLES)] == expected
    assert translate(SAMPLES[2])[0]["unreadable"][-1] == "龘龘"
    with pytest.raises(EdgewrightError, match="from zh to en"):
        pipeline("translation_en_to_zh", folder, precision="fp32")("a")


def test_m2m100_languages_match_transformers(tmp_path):
    vocabulary = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        *sorted(pieces(tmp_path / "sentencepiece.bpe.model", "bpe", tiny.corpus(), 700)),
    ]
    write(tmp_path, {"vocab.json": {piece: n for n, piece in enumerate(vocabulary)}})
    tokenizer = transformers.M2M100Tokenizer(
        tmp_path / "vocab.json", str(tmp_path / "sentencepiece.bpe.model"), src_lang="zh"
    )
    model, _ = tiny.build("m2m_100", vocab_size=len(vocabulary) + 108)
    model.save_pretrained(tmp_path / "model"), tokenizer.save_pretrained(tmp_path / "model")
    translate = pipeline("translation", tmp_path / "model", precision="fp32", **SHORT)
    ids = tokenizer(SAMPLES).input_ids
    assert [translate.tokenizer.encode(text) for text in SAMPLES] == ids
    tokenizer.src_lang = "de"
    plain = {"bad_words_ids": [[token] for token in (1, *range(len(vocabulary), len(vocabulary) + 108))]}
    french = {"forced_bos_token_id": tokenizer.get_lang_id("fr")}
    expected = oracle.generate(model, tokenizer(SAMPLES[:2]).input_ids, **SHORT, **plain, **french)
    results = translate(SAMPLES[:2], src_lang="de", tgt_lang="fr", **plain)
    assert [r["translation_text"].strip() for r in results] == [
        tokenizer.decode(ids[1:], skip_special_tokens=True) for ids in expected
    ]
    for languages, message in (({}, "pass tgt_lang"), ({"tgt_lang": "klingon"}, "klingon")):
        with pytest.raises(EdgewrightError, match=message):
            translate("a", **languages)


@pytest.mark.parametrize(
    ("name", "kind", "codes", "form"),
    [
        ("m2m_100", "NllbTokenizer", ("eng_Latn", "zho_Hans"), "{}a</s>"),
        ("mbart", "MBart50Tokenizer", ("en_XX", "zh_CN"), "{}a</s>"),
        ("mbart", "MBartTokenizer", ("en_XX", "zh_CN"), "a</s>{}"),
    ],
)
def test_language_tokens_go_where_the_model_expects_them(edited, echo, name, kind, codes, form):
    folder = edited(name, {"tokenizer_config.json": {"tokenizer_class": kind, "additional_special_tokens": codes}})
    description = (folder / "tokenizer.json").read_text(encoding="utf-8")
    (folder / "tokenizer.json").write_text(
        description.replace("<|turn|>", codes[0]).replace("<s>", codes[1]), encoding="utf-8"
    )
    translate = pipeline(f"translation_{codes[1]}_to_{codes[0].removesuffix('_XX')}", folder, precision="fp32")
    assert translate("a") == [{"translation_text": "a"}]
    (((ids,), arguments),) = echo
    assert translate.tokenizer.decode(ids, False) == form.format(codes[1])
    assert translate.tokenizer.decode([arguments["forced_bos_token_id"]], False) == codes[0]


def test_t5_takes_its_own_prefix_and_beams_for_each_task(saved, echo):
    bundle = saved("t5", task_specific_params={**PAIRS, "summarization": {"prefix": "sum: ", "min_length": 7}}).bundle()
    assert pipeline("translation_en_to_fr", bundle)("a") == [{"translation_text": "to fr: a"}]
    assert echo[-1][1]["num_beams"] == 2
    assert pipeline("translation", bundle)("a", num_beams=3) == [{"translation_text": "to de: a"}]
    assert echo[-1][1]["num_beams"] == 3
    summarize = pipeline("summarization", bundle)
    assert summarize(["a", " "]) == [{"summary_text": "sum: a"}, {"summary_text": ""}]
    assert summarize.model.options({}).min_length == 7
    assert pipeline("translation", bundle)("") == [{"translation_text": ""}]
    with pytest.raises(EdgewrightError, match="translation_en_to_de, translation_en_to_fr"):
        pipeline("translation_en_to_zh", bundle)("a")


@pytest.mark.parametrize("sentence", ["The army was cut off by the king. ", "我们明天去北京！", "One line\n\n"])
def test_all_of_a_long_text_is_translated_by_sentence(saved, echo, sentence):
    text = sentence * 70
    assert pipeline("translation", saved("bart").bundle())(text) == [{"translation_text": text.strip()}]
    assert len(echo[0][0]) == 70


def test_a_long_text_is_summarized_by_window_unless_truncated(saved, echo):
    summarize, text = pipeline("summarization", saved("bart").bundle()), "a" + " the" * 700
    assert summarize(text)[0]["summary_text"].split() == text.split()
    summarize(text, truncation=True)
    assert [[len(ids) for ids in prompts] for prompts, _ in echo] == [[234, 235, 235], [300]]


SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["北京", "Oslo"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("arguments", [{}, {"temperature": 2.0, "seed": 0, "num_return_sequences": 6}])
def test_output_keeps_to_a_json_schema(saved, arguments):
    generate = pipeline(model=saved("llama").bundle(), return_full_text=False, json_schema=SCHEMA)
    for results in generate(["Where?", '{"city": "Oslo", "days": 3}'], **arguments):
        for value in (json.loads(result["generated_text"]) for result in results):
            assert (
                list(value) == ["city", "days"] and value["city"] in ("北京", "Oslo") and value["days"] in range(1, 10)
            )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_new_tokens": 3}, "not complete"),
        ({"num_beams": 2}, "beam"),
        ({"json_schema": {"type": "colour"}}, "colour"),
    ],
)
def test_a_schema_that_cannot_be_met_is_an_error(saved, arguments, message):
    with pytest.raises(EdgewrightError, match=message):
        pipeline(model=saved("llama").bundle(), json_schema=SCHEMA)("Where?", **arguments)


def test_gpt2_with_berts_vocabulary_writes_chinese(saved, tmp_path):
    """As uer/gpt2-chinese-poem: a vocab.txt, and a config that still has GPT-2's end token."""
    for name in ("config.json", "model.safetensors"):
        shutil.copy(saved("gpt2", eos_token_id=50256).folder / name, tmp_path)
    vocabulary = tiny.word_tokenizer().get_vocab()
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), encoding="utf-8")
    write(tmp_path, {"tokenizer_config.json": {"tokenizer_class": "BertTokenizer"}})
    write_poem = pipeline(model=tmp_path, precision="fp32")
    assert write_poem.tokenizer.encode("北京") == [vocabulary[token] for token in ("[CLS]", "北", "京")]
    allowed = {vocabulary[token] for token in ("上", "海", "，", "[SEP]")}
    arguments = {"suppress_tokens": sorted(set(range(512)) - allowed), "no_repeat_ngram_size": 1, "min_new_tokens": 3}
    (poem,) = write_poem("北京", **arguments)
    assert sorted(poem["generated_text"]) == sorted("北京上海，")
    assert "北京" + "".join(write_poem.stream("[CLS]北京", **arguments)) == poem["generated_text"]
