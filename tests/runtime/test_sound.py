"""Reading sound, and cutting it into windows."""

import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewright import EdgewrightError
from edgewright.runtime.media.sound import read_sound
from edgewright.runtime.media.spectrum import Spectrum
from edgewright.runtime.speech.windows import stretches
from tests import media
from tests.media import RATE

SPECTRUM = Spectrum({"sampling_rate": RATE, "hop_length": 160, "n_fft": 400, "mels": 80, "frames": 3000})


def tone(rate, seconds=3):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)


def read(sound, **arguments):
    return np.concatenate([*read_sound(sound, RATE, **arguments)])


def assert_tone(samples, tolerance):
    assert samples.dtype == np.float32 and 0 <= len(samples) - 3 * RATE < RATE // 8
    np.testing.assert_allclose(samples[RATE : 2 * RATE], tone(RATE)[RATE : 2 * RATE], atol=tolerance)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "m4a"])
@pytest.mark.parametrize(("rate", "layout"), [(8000, "mono"), (16000, "mono"), (44100, "stereo")])
def test_every_kind_of_file_at_any_rate(tmp_path, kind, rate, layout):
    file = media.write(tmp_path / f"a: 录音.{kind}", tone(rate), rate, layout)
    assert_tone(read(file), 1e-3 if kind in ("wav", "flac") else 0.05)
    assert np.array_equal(read(file), read(file.read_bytes())) and np.array_equal(read(file), read(str(file)))


def test_every_channel_is_heard(tmp_path):
    assert_tone(read(media.write(tmp_path / "a.wav", tone(48000), 48000, "7.1")), 1e-3)
    right = np.stack([0 * tone(RATE), 2 * tone(RATE)])
    assert_tone(read(right), 1e-6)
    assert_tone(read(right.T), 1e-6)


def test_arrays_of_any_rate_and_type():
    assert_tone(read({"raw": tone(22050), "sampling_rate": 22050}), 1e-3)
    assert_tone(read({"array": tone(8000).tolist(), "sampling_rate": np.int64(8000), "path": "a.wav"}), 1e-3)
    assert_tone(read((tone(48000) * 32768).astype(np.int16), array_rate=48000), 1e-3)
    assert_tone(read((tone(RATE) * 128 + 128).astype(np.uint8)), 0.01)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "m4a", "streamable.m4a"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_named(tmp_path, kind, share):
    options = {"movflags": "faststart"} if kind.startswith("streamable") else {}
    file = media.write(tmp_path / f"a.{kind}", media.babble(6), **options)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(EdgewrightError, match=f"{re.escape(str(file))}.*cut short"):
        read(file)


def test_tags_and_joins_in_an_mp3_file_lose_nothing(tmp_path):
    parts = [media.write(tmp_path / "a.mp3", tone(rate), rate, flags=["-t"]).read_bytes() for rate in (32000, 44100)]
    assert 6 <= len(read(b"".join(parts) + b"APETAGEX" + bytes(200))) / RATE < 6.3


def test_a_title_that_is_not_utf8_is_no_hindrance(tmp_path):
    file = media.write(tmp_path / "a.wav", tone(RATE))
    file.write_bytes(file.read_bytes().replace(b"Lavf", "录音".encode("gbk")))
    assert "录音".encode("gbk") in file.read_bytes()
    assert_tone(read(file), 1e-3)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    media.write(tmp_path / "other.wav", tone(RATE))
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(EdgewrightError, match=r"a\.wav is not sound"):
        read("a.wav")


@pytest.mark.parametrize(
    ("sound", "message"),
    [
        (__file__, "test_sound.py is not sound"),
        (b"", "0 bytes is not sound"),
        (media.encoded(media.picture(9, 9)), "is not sound"),
        ("missing.wav", "cannot read missing.wav"),
        (".", "cannot read .: Is a directory"),
        ("https://example.invalid/a.wav", "download it first"),
        ({"raw": [0.0]}, "sampling_rate"),
        ({"raw": [0.0], "sampling_rate": 16}, "from 1000 to"),
        ({"raw": [[0.0], []], "sampling_rate": RATE}, "one or two axes"),
        (np.zeros((2, 2, 2)), "one or two axes"),
        (np.zeros((100, 100)), "at most 64 channels"),
        (np.array([0, np.nan]), "not finite"),
        (3, "not int"),
    ],
    ids=range(13),
)
def test_what_is_not_sound_is_refused(sound, message):
    with pytest.raises(EdgewrightError, match=message):
        read(sound)


@given(st.floats(0, 20), st.integers(500, 100_000))
def test_windows_hold_every_sample_once_and_end_in_pauses(seconds, block):
    sound = media.babble(seconds)
    cut = [*stretches((sound[at : at + block] for at in range(0, len(sound), block)), 5 * RATE, RATE)]
    assert np.array_equal(np.concatenate([stretch.samples for stretch in cut]), sound)
    assert [stretch.start for stretch in cut[1:]] == np.cumsum([len(s.samples) for s in cut[:-1]]).tolist()
    assert all(len(stretch.samples) <= 5 * RATE and stretch.whole == (len(cut) == 1) for stretch in cut)
    assert not any(sound[stretch.start - 800 : stretch.start + 800].any() for stretch in cut[1:])


def test_memory_does_not_grow_with_the_length(tmp_path):
    def peak(minutes):
        file = media.write(tmp_path / "a.wav", np.tile(media.babble(6), 10 * minutes))
        tracemalloc.start()
        assert sum(len(s.samples) for s in stretches(read_sound(file, RATE), 30 * RATE, RATE)) == 60 * minutes * RATE
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10) < 1.2 * peak(2)


def stirs(samples):
    return SPECTRUM.stirs(SPECTRUM.levels(samples.astype(np.float32)), len(samples))


def test_silence_hiss_and_hum_do_not_stir_and_faint_speech_in_them_does():
    hiss, speech = np.random.default_rng(0).normal(0, 0.01, 30 * RATE), media.speak("Is anybody there?")
    hum = 0.3 * np.sin(2 * np.pi * 50 * np.arange(len(hiss)) / RATE) + hiss / 10
    late, swelling = hiss * (np.arange(len(hiss)) > 5 * RATE), hiss * np.linspace(0.1, 2, len(hiss))
    for background in (0 * hiss, hiss, hum, late, swelling, np.convolve(hiss, np.ones(30) / 30, "same")):
        assert not len(stirs(background))
        background[10 * RATE :][: len(speech)] += speech * 0.01 / speech.std()
        assert 10 <= stirs(background)[0] < stirs(background)[-1] < 12
