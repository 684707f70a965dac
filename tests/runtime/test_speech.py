"""Speech recognition on a tiny random model, whose windows are four seconds long."""

import itertools
import pickle

import numpy as np
import pytest
import torch

from edgewright import EdgewrightError, evaluate, export, load, pipeline
from edgewright.bundle import read_manifest
from edgewright.commands.media import subtitles
from tests import media, tiny
from tests.media import RATE
from tests.test_cli import edgewright, rows

SOUNDS = [media.babble(seconds, seed) for seed, seconds in enumerate([3.9, 1.2, 2.5])]
ZERO = tiny.VOCABULARY + 10  # the first timestamp


@pytest.fixture(scope="module")
def pipe(saved):
    return pipeline("automatic-speech-recognition", saved("whisper").bundle(), max_new_tokens=12)


def theirs(checkpoint, sound, **arguments):
    features = checkpoint.tokenizer(sound, sampling_rate=RATE, return_tensors="pt").input_features
    tokens = checkpoint.model.generate(features, force_unique_generate_call=True, max_new_tokens=12, **arguments)[0]
    tokens = tokens.tolist()
    return tokens[tokens.index(tiny.VOCABULARY + 1) :]


def text(checkpoint, tokens):
    return checkpoint.tokenizer.tokenizer.decode([token for token in tokens if token < tiny.VOCABULARY])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("arguments", [{}, {"language": "chinese"}, {"language": "de", "task": "translate"}])
def test_same_text_as_transformers_alone_and_together(saved, pipe, beams, arguments):
    checkpoint, arguments = saved("whisper"), arguments | {"num_beams": beams, "no_repeat_ngram_size": 2}
    expected = [{"text": text(checkpoint, theirs(checkpoint, sound, **arguments))} for sound in SOUNDS]
    assert pipe(SOUNDS, generate_kwargs=arguments) == expected == [pipe(sound, **arguments) for sound in SOUNDS]
    assert pipe(SOUNDS[:2], **arguments) == expected[:2] and all(result["text"] for result in expected)


@pytest.mark.parametrize("beams", [1, 3])
def test_same_timestamps_as_transformers(saved, pipe, beams):
    checkpoint, sound = saved("whisper"), media.babble(4)
    tokens = theirs(checkpoint, sound, return_timestamps=True, num_beams=beams)
    chunks = pipe(sound, return_timestamps=True, num_beams=beams)["chunks"]
    runs = [[*run] for _, run in itertools.groupby(tokens[3:], lambda token: token >= ZERO)]
    expected = [
        {"timestamp": ((before[-1] - ZERO) / 50, (after[0] - ZERO) / 50), "text": text(checkpoint, words)}
        for before, words, after in zip(runs[::2], runs[1::2], [*runs[2::2], [ZERO + 200]], strict=False)
    ]
    assert len(chunks) > 1 and chunks == expected


def test_the_language_is_the_one_that_transformers_detects(saved, pipe):
    names = {tiny.VOCABULARY + 2 + index: name for index, name in enumerate(["english", "chinese", "german"])}
    (chunk,) = pipe(SOUNDS[0], return_language=True)["chunks"]
    assert chunk["language"] == names[theirs(saved("whisper"), SOUNDS[0])[1]]


def test_a_prompt_is_read_as_earlier_text(saved, pipe):
    checkpoint = saved("whisper")
    ids = [tiny.VOCABULARY + 7, *checkpoint.tokenizer.tokenizer.encode(" 简体 text", add_special_tokens=False)]
    expected = text(checkpoint, theirs(checkpoint, SOUNDS[0], prompt_ids=torch.tensor(ids), language="zh"))
    assert pipe(SOUNDS[0], prompt="简体 text", language="zh") == {"text": expected} != pipe(SOUNDS[0], language="zh")


@pytest.mark.parametrize(
    "changes", [{"language": "chinese"}, {"forced_decoder_ids": [[1, tiny.VOCABULARY + 3], [2, tiny.VOCABULARY + 6]]}]
)
def test_a_fine_tuned_model_keeps_its_language(edited, pipe, changes):
    tuned = pipeline(model=edited("whisper", {"generation_config.json": changes}), precision="fp32", max_new_tokens=12)
    result = tuned(SOUNDS[0], return_language=True)
    assert result == pipe(SOUNDS[0], language="zh", return_language=True) != pipe(SOUNDS[0], return_language=True)


def test_a_model_for_english_alone(edited):
    changes = {"is_multilingual": False, "forced_decoder_ids": [[1, ZERO - 1]], "lang_to_id": ..., "task_to_id": ...}
    folder = edited("whisper", {"generation_config.json": changes})
    english = pipeline(model=folder, precision="fp32", max_new_tokens=12)
    model, processor = tiny.build("whisper")
    model.generation_config = model.generation_config.from_pretrained(folder)
    oracle = type("Saved", (), {"model": model, "tokenizer": processor})
    for timed in (False, True):
        expected = text(oracle, theirs(oracle, media.babble(4), return_timestamps=timed))
        assert english(media.babble(4), return_timestamps=timed)["text"] == expected
    for arguments in ({"language": "zh"}, {"task": "translate"}):
        with pytest.raises(EdgewrightError, match="for this model"):
            english(SOUNDS[0], **arguments)


def test_long_sound_is_timed_in_order_whatever_stands_beside_it(pipe):
    sound = np.concatenate([media.babble(9), np.zeros(12 * RATE, np.float32), media.babble(9, 1)])
    result = pipe(sound, return_timestamps=True)
    times = [time for chunk in result["chunks"] for time in chunk["timestamp"]]
    assert times == sorted(times) and 21 < times[-1] <= 30 and not any(13 < time < 20 for time in times)
    assert pipe([SOUNDS[0], sound, sound], return_timestamps=True)[1:] == [result, result]
    assert [*pipe.stream(sound)] == result["chunks"] and pipe(sound) == {"text": result["text"]}


def test_silence_gives_no_text(pipe):
    silences = [np.zeros(length) for length in (0, 1, RATE, 100 * RATE)]
    assert pipe(silences, return_timestamps=True) == [{"text": "", "chunks": []}] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"language": "chinse"}, "did you mean 'chinese'"),
        ({"task": "summarize"}, "transcribe, translate"),
        ({"return_timestamps": "word"}, "pass True"),
        ({"generate_kwargs": {"num_beam": 2}}, "num_beams"),
        ({"generate_kwargs": 2}, "dictionary"),
        ({"num_beams": 0}, "num_beams"),
        ({"chunk_length_s": 60}, "from 1 to 4"),
        ({"prompt": "word " * 100}, "shorten"),
        ({"prompt": "<|zh|>"}, "special token"),
    ],
)
def test_bad_arguments_are_refused(pipe, arguments, message):
    with pytest.raises(EdgewrightError, match=message):
        pipe(np.zeros(RATE), **arguments)


def test_it_pickles_and_takes_no_token_ids(pipe):
    assert pickle.loads(pickle.dumps(pipe))(SOUNDS[0]) == pipe(SOUNDS[0])
    with pytest.raises(EdgewrightError, match="reads sound"):
        load(pipe.bundle.path).generate([[1]])


def test_subtitles_keep_their_text_as_text():
    chunks = [
        {"timestamp": (0.0, 1.5), "text": " a <b> &\n\n2 --> 3"},
        {"timestamp": (3599.9996, 3723.04), "text": "好"},
    ]
    assert "".join(subtitles(chunks, "srt")) == (
        "1\n00:00:00,000 --> 00:00:01,500\na <b> & 2 → 3\n\n2\n01:00:00,000 --> 01:02:03,040\n好\n\n"
    )
    assert "".join(subtitles(chunks[:1], "vtt")) == (
        "WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.500\na &lt;b&gt; &amp; 2 --&gt; 3\n\n"
    )


def test_the_command(pipe, tmp_path):
    file, run = media.write(tmp_path / "a.flac", media.babble(7)), ("run", pipe.bundle.path, "--max-new-tokens", "12")
    assert edgewright(*run, file)[0] == pipe(file)["text"].lstrip() + "\n"
    chunks = pipe(file, language="zh", task="translate", return_timestamps=True)["chunks"]
    printed, _ = edgewright(*run, file, "--language", "zh", "--translate", "--subtitles", "vtt")
    assert printed == "".join(subtitles(chunks, "vtt"))
    (tmp_path / "list").write_bytes(b'\xef\xbb\xbf{"file": "a.flac", "language": "zh"}\r\n\r\n{"file": "list"}\r\n')
    printed, error = edgewright(*run, "--input", tmp_path / "list", "--json", status=1)
    assert rows(printed) == [pipe(file, language="zh")] and "line 3" in error and "list is not sound" in error


def test_calibrating_and_evaluating_on_a_list_of_files(saved, tmp_path):
    (tmp_path / "list.txt").write_text("\n".join(media.write(tmp_path / f"{n}.wav", SOUNDS[n]).name for n in range(3)))
    bundle = export(saved("whisper").folder, tmp_path / "bundle", calibration=tmp_path / "list.txt")
    assert read_manifest(bundle).fidelity["text"] == "list.txt and built-in"
    report = evaluate(bundle, tmp_path / "list.txt")
    assert report["texts"] == 3 and report["within_budget"] and report["figures"]["kl"] > 0
