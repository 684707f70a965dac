"""Any sound as blocks of mono samples at one rate. Nothing holds more than a block, however long the sound is."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from edgewright.errors import EdgewrightError, check_count
from edgewright.runtime.media.files import FILES, File, library, opened

LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
MAX_CHANNELS = 64

# FFmpeg also knows playlists, which would make it open whatever they name.
_CONTAINERS = "wav,w64,flac,mp3,mov,aac,ogg,matroska,aiff,caf,au,amr,asf,avi,flv,mpeg,mpegts,ac3,eac3,ape,wv"
_BLOCK = 1 << 16
_LOUDEST = 100  # floats pass 1 in a loud recording; far above that, they are on the scale of integers
_CODEC_DELAY = 4096  # samples that a lossy file may state and not hold
_UNSTATED_SIZE = 0x7FFF0000  # and above: what programs put in the header of a WAV file that they write to a pipe


def read_sound(sound: Any, rate: int, array_rate: int | None = None) -> Iterator[np.ndarray]:
    """`sound` is a file, a mapping with an array and its rate, or an array at `array_rate` or else `rate`."""
    if isinstance(sound, Mapping):
        samples = sound.get("raw", sound.get("array"))
        if samples is None or "sampling_rate" not in sound:
            raise EdgewrightError('sound in a dictionary needs "raw" (or "array") and "sampling_rate"')
        return _from_array(samples, sound["sampling_rate"], rate)
    if isinstance(sound, FILES):
        return _from_file(sound, rate)
    if not hasattr(sound, "__array__"):
        raise EdgewrightError(f"sound is a path, bytes or an array, not {type(sound).__name__}")
    return _from_array(sound, rate if array_rate is None else array_rate, rate)


def _from_array(samples: Any, given: int, rate: int) -> Iterator[np.ndarray]:
    check_count("sampling_rate", given)
    _check_rate(given, "the array")
    try:
        array = np.asarray(samples)
    except ValueError:
        array = np.asarray(None)
    if array.ndim not in (1, 2) or (array.dtype.kind != "f" and array.dtype not in (np.uint8, np.int16, np.int32)):
        raise EdgewrightError(
            f"an array of sound has one or two axes of floats, int16 or int32; this is {array.dtype} {array.shape}"
        )
    array = array[:, None] if array.ndim == 1 else array.T if 0 < len(array) < array.shape[1] else array
    if not 0 < array.shape[1] <= MAX_CHANNELS:
        raise EdgewrightError(f"an array of shape {array.shape} is not sound; give at most {MAX_CHANNELS} channels")
    blocks = (_mono(array[start : start + _BLOCK], "the array") for start in range(0, len(array), _BLOCK))
    if given == rate:
        return blocks

    def frame(block: np.ndarray) -> Any:
        made = library("av", "audio").AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
        made.sample_rate = int(given)
        return made

    return _resampled(map(frame, blocks), rate, "the array")


def _from_file(file: File, rate: int) -> Iterator[np.ndarray]:
    av = library("av", "audio")
    with opened(file) as (content, name):
        _check_size(content, name)
        try:
            with av.open(content, "r", options={"format_whitelist": _CONTAINERS}) as container:
                if not container.streams.audio or not container.streams.audio[0].cctx:
                    raise EdgewrightError(f"{name} holds no sound, or is cut short; give a whole file with sound")
                yield from _resampled(_frames(container, name, av), rate, name)
        except (av.FFmpegError, OSError) as error:
            raise EdgewrightError(
                f"{name} is not sound, or is damaged or cut short; give a whole file such as WAV, FLAC, MP3 or M4A"
            ) from error


def _check_size(content: BinaryIO, name: str) -> None:
    """FFmpeg reads a WAV file to wherever it ends, whatever its header says."""
    head, size = content.read(12), content.seek(0, os.SEEK_END)
    content.seek(0)
    stated = int.from_bytes(head[4:8], "little")
    if head[:4] == b"RIFF" and head[8:] == b"WAVE" and size < stated < _UNSTATED_SIZE:
        raise EdgewrightError(f"{name} is cut short, at {size:,} of {stated + 8:,} bytes; copy or record it again")


def _frames(container: Any, name: str, av: Any) -> Iterator[Any]:
    """The first track. A stray packet, such as a tag, is passed over; sound that is missing is an error."""
    track, kind = container.streams.audio[0], container.format.name
    _check_rate(track.cctx.rate, name)
    slack = (0.5 if kind == "flac" else _CODEC_DELAY) / track.cctx.rate
    seconds = lost = 0.0
    for packet in container.demux(track):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, lost = [], lost + float((packet.duration or 0) * track.time_base)
        if lost > slack:
            raise EdgewrightError(f"{name} is damaged or cut short at {seconds:.1f} s; copy or record it again")
        for frame in frames:
            seconds += frame.samples / frame.sample_rate
            yield frame
    # Other kinds of file state no length, and FFmpeg guesses one. An MP3 file that states it also states a start.
    states_length = kind in ("flac", "aiff") or kind.startswith("mov") or (kind == "mp3" and track.start_time)
    stated = float((track.duration or 0) * track.time_base) if states_length else 0
    if seconds < stated * (1 - 1e-9) - slack:
        raise EdgewrightError(f"{name} is cut short, at {seconds:.1f} of {stated:.1f} s; copy or record it again")


def _resampled(frames: Iterable[Any], rate: int, name: str) -> Iterator[np.ndarray]:
    for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = library("av", "audio").AudioResampler("flt", rate=rate, frame_size=_BLOCK)
        for frame in itertools.chain(alike, [None]):
            for block in resampler.resample(frame):
                yield _mono(block.to_ndarray().reshape(block.samples, -1), name)


def _mono(block: np.ndarray, name: str) -> np.ndarray:
    """(samples, channels) of any type, as (samples,) from -1 to 1."""
    mean = sum(channel.astype(np.float32) for channel in block.T) / np.float32(block.shape[1])
    if block.dtype.kind != "f":
        mean = mean / np.float32(2 ** (8 * block.itemsize - 1)) - (block.dtype.kind == "u")
    if not (np.abs(mean) < _LOUDEST).all():
        raise EdgewrightError(f"{name} holds samples that are not finite, or far too large; scale them from -1 to 1")
    return np.asarray(mean)


def _check_rate(rate: int, name: str) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise EdgewrightError(f"{name} has a sampling rate of {rate}; give one from {LOWEST_RATE} to {HIGHEST_RATE} Hz")
