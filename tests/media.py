"""Sound and pictures made on the spot. `python -m tests.media` records the speech that exports calibrate on."""

import io
import subprocess
from pathlib import Path

import av
import numpy as np
from PIL import Image

from edgewright.runtime.media.sound import read_sound

RATE = 16000
CODECS = {"wav": "pcm_s16le", "flac": "flac", "m4a": "aac", "opus": "libopus"}


def speak(text, voice="en-us", speed=150, rate=RATE):
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), text]
    return np.concatenate([*read_sound(subprocess.run(command, capture_output=True, check=True).stdout, rate)])


def babble(seconds, seed=0):
    """Bursts of noise, between which windows can be cut."""
    time = np.arange(int(seconds * RATE)) / RATE
    return (np.random.default_rng(seed).normal(0, 0.1, len(time)) * (time % 0.9 < 0.5)).astype(np.float32)


def write(path, samples, rate=RATE, layout="mono", bit_rate=None, **options):
    """The name's ending chooses the codec. Every channel gets the same samples."""
    if path.suffix == ".mp3":  # PyAV's encoder misstates its delay
        wave, flags = write(path.with_suffix(".wav"), samples, rate, layout), options.get("flags", [])
        subprocess.run(["lame", "--quiet", "-b", "64", *flags, wave, path], check=True)
        return path
    with av.open(str(path), "w", options=options) as container:
        track = container.add_stream(CODECS[path.suffix[1:]], rate, layout=layout)
        track.cctx.bit_rate = bit_rate or 64_000 * track.cctx.channels
        interleaved = np.repeat(samples.astype(np.float32), track.cctx.channels)[None]
        frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*track.encode(frame), *track.encode(None)])
    return path


def picture(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 7, 3), np.uint8)).resize((width, height))


def encoded(picture, kind="PNG", **options):
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


RECORDINGS = {
    "calibration-0": [
        ("en-us", "The ferry leaves the harbour at a quarter past seven, and takes about two hours to cross."),
        ("en-gb+f3", "Could you tell me whether the café on board is open? We haven't had any breakfast yet."),
        ("en-us+m3", "It usually is, but the kitchen was flooded last week, so you had better bring something."),
        ("en-us+f2", "Thank you very much. In that case we will stop at the bakery on the way."),
    ],
    "calibration-1": [
        ("de+f2", "Guten Morgen. Der Zug nach Hamburg fährt heute zwanzig Minuten später von Gleis drei.")
    ],
    "check-0": [
        ("en-us+f4", "When the doctor came back into the room, she was holding the results of the second test."),
        ("en-gb", "There is nothing to worry about, she said, although you ought to sleep more and work less."),
        ("en-us+m2", "He laughed, put on his coat, and walked home through the park for the first time in years."),
        ("en-gb+f2", "The trees were already turning yellow, and children were playing by the lake."),
    ],
    "check-1": [
        ("en-gb+m3", "Prices rose by three percent in the last quarter, mostly because of the cost of energy."),
        ("en-us", "The bank expects them to fall again next spring, but several economists disagree."),
        ("en-us+f3", "We will have more on that story, and the weather for the weekend, after a short break."),
    ],
    "check-2": [
        ("es+f3", "Mañana por la tarde vamos a visitar a mis abuelos, que viven en un pueblo cerca del mar."),
        ("es", "Si hace buen tiempo, comeremos en el jardín y después iremos todos juntos a la playa."),
    ],
    "check-3": [("en-us+m4", "Please turn off the lights in the kitchen, and set an alarm for half past six.")],
}


def in_a_room(samples, random):
    """With the echo and the noise that a microphone would add."""
    echo = random.normal(0, 0.01, RATE // 6) * np.exp(-np.arange(RATE // 6) / 500)
    echo[0] = 1
    return random.uniform(0.2, 0.7) * np.convolve(samples, echo) + random.normal(0, 0.001, len(samples) + len(echo) - 1)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for name, lines in RECORDINGS.items():
        sound = np.concatenate([in_a_room(speak(text, voice, 160), random) for voice, text in lines])
        write(Path(f"edgewright/exporter/speech/{name}.opus"), sound, bit_rate=16_000)
