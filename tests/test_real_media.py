"""Whisper and DETR on their real weights, with speech and pictures made on the spot."""

import numpy as np
import pytest
import transformers

from benchmarks.engines.transformers_engine import without_timm
from benchmarks.media import Detect, units
from benchmarks.peers import checkpoint
from edgewright import evaluate, pipeline
from edgewright.exporter.scenes import scene
from tests import media
from tests.media import RATE

WHISPER, DETR = "openai/whisper-tiny", "facebook/detr-resnet-50"
PLACES = ("London", "China", "Canada", "Africa", "Paris", "India", "Mexico", "Australia", "Russia", "Japan")
SENTENCES = [f"On day number {day}, the people said that they wanted to visit {p}." for day, p in enumerate(PLACES, 1)]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def whisper():
    return pipeline(model=WHISPER, precision="fp32")


def test_45_seconds_of_speech_are_all_written_once(whisper):
    spoken = [np.pad(media.speak(sentence, speed=140), (0, RATE // 4)) for sentence in SENTENCES]
    ends = np.cumsum([*map(len, spoken)]) / RATE
    assert ends[-1] > 45
    result = whisper(np.concatenate(spoken), return_timestamps=True)
    assert [word for word in units(result["text"]) if word.title() in PLACES] == [place.lower() for place in PLACES]
    for place, end in zip(PLACES, ends, strict=True):
        ((start, stop),) = (chunk["timestamp"] for chunk in result["chunks"] if place in chunk["text"])
        assert start < end - 1 < stop + 0.5


@pytest.mark.parametrize("arguments", [{}, {"max_new_tokens": 400}])
def test_a_quiet_voice_between_loud_ones_is_written(whisper, arguments):
    gains = (1, 1, 0.005, 0.005, 1, 1, 1)
    spoken = [
        np.pad(gain * media.speak(text, speed=140), (0, RATE // 2))
        for gain, text in zip(gains, SENTENCES, strict=False)
    ]
    heard = units(whisper(np.concatenate(spoken), **arguments)["text"])
    assert [word.title() for word in heard if word.title() in PLACES] == [*PLACES[:7]]


def test_two_languages_in_one_recording_are_each_written_in_their_own(whisper):
    spanish = (
        "Buenos días, me gusta mucho esta ciudad. Mañana vamos a comer con la familia en la casa de mi madre. "
        "El tiempo es muy bueno y los niños juegan en el parque todos los días."
    )
    said = [(text, "en-us") for text in SENTENCES[:5]]
    said.insert(2, (spanish, "es"))
    text = whisper(np.concatenate([np.pad(media.speak(*part, speed=140), (0, RATE // 2)) for part in said]))["text"]
    assert "me gusta mucho esta ciudad" in text
    assert [word.title() for word in units(text) if word.title() in PLACES] == [*PLACES[:5]]


def test_noise_gives_no_text(whisper):
    time = np.arange(10 * RATE) / RATE
    hiss, beeps = np.random.default_rng(0).normal(0, 0.003, len(time)), 0.3 * np.sin(6000 * time) * (time % 2 < 0.3)
    assert whisper([0 * time, hiss * (time > 5), beeps]) == [{"text": ""}] * 3
    assert whisper(beeps, num_beams=2) == {"text": ""}


@slow
@pytest.mark.parametrize(
    ("voice", "arguments"),
    [("en-us", {}), ("en-gb", {"num_beams": 5}), ("cmn", {"language": "zh"}), ("es", {"task": "translate"})],
)
def test_same_text_as_transformers_pipeline(whisper, voice, arguments):
    said = {"cmn": "今天天气很好。", "es": "Buenos días, me gusta mucho esta ciudad."}.get(
        voice, " ".join(SENTENCES[:2])
    )
    sound, theirs = media.speak(said, voice), transformers.pipeline("automatic-speech-recognition", WHISPER)
    assert whisper(sound, generate_kwargs=arguments) == theirs(sound, generate_kwargs={"num_beams": 1} | arguments)


@slow
def test_int8_keeps_its_budget_on_other_speech(tmp_path):
    sounds = [media.speak(" ".join(SENTENCES[start : start + 5])) for start in (0, 5)]
    files, rounded = (
        [media.write(tmp_path / f"{n}.wav", sound) for n, sound in enumerate(sounds)],
        pipeline(model=WHISPER),
    )
    (tmp_path / "list.txt").write_text("\n".join(map(str, files)))
    assert evaluate(rounded.bundle.path, tmp_path / "list.txt")["figures"]["kl"] <= 0.01
    heard = units(" ".join(result["text"] for result in rounded(files)))
    assert [word.title() for word in heard if word.title() in PLACES] == [*PLACES]


@slow
def test_detr_finds_what_transformers_finds(tmp_path):
    pictures = [scene(100), scene(101).resize((500, 560))]
    theirs = transformers.pipeline("object-detection", str(without_timm(checkpoint(DETR), tmp_path)))
    expected = [theirs(picture, threshold=0.9) for picture in pictures]
    assert all(expected)
    for ours, others in zip(pipeline(model=DETR, precision="fp32")(pictures, threshold=0.9), expected, strict=True):
        assert [found["label"] for found in ours] == [found["label"] for found in others]
        np.testing.assert_allclose(*([[*found["box"].values()] for found in side] for side in (ours, others)), atol=1)
    rounded = pipeline("object-detection")(pictures, threshold=0.9)
    assert Detect(DETR, []).fidelity(expected, rounded)["worst IoU"] > 0.9
