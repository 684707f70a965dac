"""What `run` does for sound and pictures alone."""

import html
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from edgewright import terminal
from edgewright.commands.options import Command
from edgewright.errors import EdgewrightError
from edgewright.runtime.media.files import library
from edgewright.runtime.media.pictures import read_picture
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.pipelines.object_detection import ObjectDetection
from edgewright.runtime.pipelines.speech_recognition import SpeechRecognition


def flags(command: Command) -> Command:
    for option in (
        click.option("--draw", metavar="FILE", type=Path, help="Objects: write the picture with its boxes."),
        click.option("--threshold", type=float, help="Objects: the least score. Default: 0.5."),
        click.option("--subtitles", type=click.Choice(["srt", "vtt"]), help="Speech: print subtitles."),
        click.option("--translate", is_flag=True, help="Speech: translate into English."),
        click.option("--language", metavar="NAME", help="Speech: such as zh or chinese. Default: detect it."),
    ):
        command = option(command)
    return command


@dataclass
class Wishes:
    subtitles: str | None
    draw: Path | None
    as_json: bool

    @classmethod
    def taken_from(cls, given: dict[str, Any], files: Sequence[str], as_json: bool) -> "Wishes":
        """Leaves in `given` only the pipeline's arguments."""
        wishes = cls(given.pop("subtitles"), given.pop("draw"), as_json)
        if given.pop("translate"):
            given["generate_kwargs"] = {"task": "translate"}
        if (wishes.subtitles or wishes.draw) and len(files) != 1:
            raise click.UsageError("--subtitles and --draw are for one file, named on the command line")
        if wishes.subtitles and as_json:
            raise click.UsageError("give --subtitles or --json, not both")
        if wishes.draw and wishes.draw.exists() and Path(files[0]).exists() and wishes.draw.samefile(files[0]):
            raise click.UsageError("--draw would replace the picture itself; give another name")
        return wishes

    def served(self, pipe: Pipeline, files: Sequence[str]) -> bool:
        """Do the run if it needs more than a result a row. One recording is printed as it is heard."""
        hears, sees = isinstance(pipe, SpeechRecognition), isinstance(pipe, ObjectDetection)
        if (self.subtitles and not hears) or (self.draw and not sees):
            raise click.UsageError(f"--subtitles is for speech and --draw for objects; this model does {pipe.task}")
        if self.draw:
            objects = pipe(picture := read_picture(files[0]))
            click.echo(terminal.as_json(objects) if self.as_json else terminal.as_text(objects))
            _draw(picture, objects, self.draw)
            return True
        if not isinstance(pipe, SpeechRecognition) or len(files) != 1 or self.as_json:
            return False
        if self.subtitles:
            pieces = subtitles(pipe.stream(files[0], return_timestamps=True), self.subtitles)
        elif pipe.defaults.get("return_timestamps") or pipe.defaults.get("return_language"):
            pieces = (f"{terminal.as_text(chunk)}\n" for chunk in pipe.stream(files[0]))
        else:
            pieces = _prose(pipe.stream(files[0]))
        for piece in pieces:
            click.echo(piece, nl=False)
        return True


def subtitles(chunks: Iterable[Mapping[str, Any]], kind: str) -> Iterator[str]:
    """The cues of an SRT or a WebVTT file. Nothing in their text can end a cue, or start another."""
    if kind == "vtt":
        yield "WEBVTT\n\n"
    for number, chunk in enumerate(chunks, 1):
        start, end = (_clock(seconds, "." if kind == "vtt" else ",") for seconds in chunk["timestamp"])
        text = " ".join(chunk["text"].split())
        text = html.escape(text, quote=False) if kind == "vtt" else text.replace("-->", "→")
        yield f"{number}\n{start} --> {end}\n{text}\n\n"


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"


def _prose(chunks: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for index, chunk in enumerate(chunks):
        yield chunk["text"] if index else chunk["text"].lstrip()
    yield "\n"


def _draw(picture: Any, objects: Iterable[Mapping[str, Any]], file: Path) -> None:
    pen, unit = library("PIL.ImageDraw", "vision").Draw(picture), max(2, max(picture.size) // 300)
    font = library("PIL.ImageFont", "vision").load_default(7 * unit)
    for found in objects:
        left, top, right, bottom = found["box"].values()
        colour, caption = f"hsv({zlib.crc32(found['label'].encode()) % 360},70%,100%)", "{label} {score:.2f}"
        pen.rectangle((left, top, right, bottom), outline=colour, width=unit)
        corner, caption = (max(left, 0) + unit, max(top, 0)), caption.format_map(found)
        pen.rectangle(pen.textbbox(corner, caption, font, stroke_width=unit), colour)
        pen.text(corner, caption, "black", font)
    try:
        picture.save(file)
    except (OSError, ValueError, KeyError) as error:
        cause = getattr(error, "strerror", None) or error
        raise EdgewrightError(f"cannot write {file}: {cause}; give a name such as boxes.png or boxes.jpg") from error
