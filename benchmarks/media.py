"""Times speech recognition and object detection beside their peers, from file to result, and prints a Markdown table.

python -m benchmarks.media --data DIR [--only WORD]... [--rounds N]

DIR holds images/*.jpg, and speech.jsonl with a "file", its "text" and its "language" in each row.
"""

import argparse
import re
import wave
from pathlib import Path

import numpy as np

from benchmarks.inputs import read
from benchmarks.peers import HOME, PEERS, Peer
from benchmarks.speed import HEADING, compare, report
from edgewright.quantize.detections import overlap
from edgewright.runtime.media.sound import read_sound

RATE = 16000
_FASTER_WHISPER = "faster-whisper transformers av<19"
PEERS |= {
    "Edgewright": Peer("edgewright_media", "EdgewrightMedia"),
    "faster-whisper": Peer("faster_whisper", "FasterWhisper", _FASTER_WHISPER),
    "faster-whisper, batched": Peer("faster_whisper", "BatchedFasterWhisper", _FASTER_WHISPER),
    "transformers": Peer("transformers", "Transformers"),
    "transformers, channels last": Peer("transformers", "TransformersChannelsLast"),
}


def units(text):
    """Words, and Chinese characters one by one, without case or punctuation."""
    return re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", text.lower().replace("'", ""))


def error_rate(references, texts):
    errors = 0
    for reference, text in zip(references, texts, strict=True):
        heard = units(text)
        row = list(range(len(heard) + 1))
        for word in units(reference):
            above, row = row, [row[0] + 1]
            for at, other in enumerate(heard):
                row.append(min(above[at] + (word != other), above[at + 1] + 1, row[-1] + 1))
        errors += row[-1]
    return errors / sum(len(units(reference)) for reference in references)


class Transcribe:
    """Each clip in a call of its own."""

    task, unit = "automatic-speech-recognition", "× real time"

    def __init__(self, model, clips, beams, detect=False, timed=False):
        self.model, self._clips = model, clips
        languages = [None if detect else clip["language"] for clip in clips]
        self._call = ("transcribe", [clip["file"] for clip in clips], languages, beams, timed)
        self._seconds = sum(len(block) for clip in clips for block in read_sound(clip["file"], RATE)) / RATE
        self._texts = {}

    def warm_up(self, worker):
        worker.call("transcribe", [self._clips[0]["file"]], ["en"], *self._call[3:])

    def rate(self, worker, round_number):
        self._texts[worker], seconds = worker.call(*self._call)
        return self._seconds / seconds

    def outputs(self, worker):
        return self._texts.get(worker) or worker.call(*self._call)[0]

    def fidelity(self, exact, actual):
        references = [clip["text"] for clip in self._clips]
        return {"error rate": error_rate(references, actual), "at fp32": error_rate(references, exact)}


class Detect:
    task, unit = "object-detection", "pictures/s"

    def __init__(self, model, files):
        self.model, self._files = model, files

    def warm_up(self, worker):
        self.outputs(worker)

    def rate(self, worker, round_number):
        return len(self._files) / worker.call("detect", self._files)[1]

    def outputs(self, worker):
        return worker.call("detect", self._files)[0]

    def fidelity(self, exact, actual):
        def iou(first, second):
            boxes = (np.array([*found["box"].values()], float) for found in (first, second))
            return overlap(*boxes) * (first["label"] == second["label"])

        pairs = zip(exact + actual, actual + exact, strict=True)  # so that an object which either lacks scores 0
        return {"worst IoU": min(max([0, *(iou(a, b) for b in others)]) for own, others in pairs for a in own)}


def joined(clips, times):
    """One long recording of the English clips, in a new order each time, with short pauses."""
    random, english = np.random.default_rng(0), [clip for clip in clips if clip["language"] == "en"]
    order = [english[index] for _ in range(times) for index in random.permutation(len(english))]
    sound = np.concatenate(
        [block for clip in order for block in (*read_sound(clip["file"], RATE), np.zeros(RATE // 2))]
    )
    HOME.mkdir(exist_ok=True)
    with wave.open(str(HOME / "long.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((np.clip(sound, -1, 1) * 32767).astype("<i2").tobytes())
    return {"file": str(HOME / "long.wav"), "text": " ".join(clip["text"] for clip in order), "language": "en"}


def cases(data):
    clips = [row | {"file": str(data / row["file"])} for row in read(data / "speech.jsonl")]
    both, long = [("Edgewright", "int8"), ("faster-whisper", "int8")], joined(clips, 4)
    for model in (f"openai/whisper-{size}" for size in ("tiny", "base", "small")):
        yield "clips, greedy", Transcribe(model, clips, 1), both
        yield "clips, 5 beams", Transcribe(model, clips, 5), both
        yield "clips, language detected", Transcribe(model, clips, 1, detect=True), both
        yield "long, greedy", Transcribe(model, [long], 1, timed=True), [*both, ("faster-whisper, batched", "int8")]
    peers = [("transformers", "fp32"), ("transformers, channels last", "fp32")]
    pictures = sorted(map(str, data.glob("images/*.jpg")))
    yield "pictures", Detect("facebook/detr-resnet-50", pictures), [("Edgewright", "int8"), *peers]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", action="append", help="run the cases whose names hold this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-fidelity", action="store_true")
    options = parser.parse_args()
    print(HEADING)
    for name, work, runtimes in cases(options.data.resolve()):
        name = f"{name}, {work.model.partition('/')[2]}"
        if not options.only or any(word in name for word in options.only):
            report(name, compare(work, runtimes, options.rounds, not options.no_fidelity))


if __name__ == "__main__":
    main()
