"""Pictures to calibrate on, drawn from a seed: everyday things, before clutter that has a photograph's statistics."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgewright.runtime.media.files import library

_WIDTH, _HEIGHT = 640, 480
_SIDE = 400  # of the square in which a thing is drawn


@functools.cache
def scene(seed: int) -> Any:
    pillow, random = library("PIL.Image", "vision"), np.random.default_rng(seed)
    picture = _clutter(random)
    for place, kind in enumerate(random.permutation(len(_THINGS))[:4]):
        thing = pillow.new("RGBA", (_SIDE, _SIDE))
        _THINGS[kind](library("PIL.ImageDraw", "vision").Draw(thing))
        side = int(random.integers(130, 240))
        thing = thing.rotate(random.uniform(-8, 8), pillow.BICUBIC).resize((side, side), pillow.LANCZOS)
        cell = np.array([_WIDTH, _HEIGHT]) // 2
        picture.paste(thing, tuple((divmod(place, 2) * cell + random.integers(0, cell - side + 1)).tolist()), thing)
    light = 1 + 0.08 * _grain(random, 1.5) + 0.02 * _grain(random, 0.3)
    return pillow.fromarray(np.clip(np.asarray(picture) * light[..., None], 0, 255).astype(np.uint8))


def _clutter(random: np.random.Generator) -> Any:
    """Textured patches of all sizes, the small before the large, as things hide one another."""
    pillow = library("PIL.Image", "vision")
    grains = [_grain(random, slope, stretch) for slope, stretch in ((1.6, 1), (1, 1), (0.5, 1), (1, 6), (1, 1 / 6))]
    canvas, smallest = np.zeros((_HEIGHT, _WIDTH, 3), np.float32), random.uniform(6, 30)
    for radius in [2 * _WIDTH, *np.sort(smallest / random.uniform(0.003, 1, 160) ** 0.65)[::-1]]:
        mask = pillow.new("1", (_WIDTH, _HEIGHT))
        centre, corners = random.uniform(0, (_WIDTH, _HEIGHT)).tolist(), int(random.choice([3, 4, 4, 6, 40]))
        library("PIL.ImageDraw", "vision").Draw(mask).regular_polygon(
            (*centre, radius), corners, random.uniform(0, 90), 1
        )
        inside, colour = np.asarray(mask), random.uniform(20, 235) + random.normal(0, random.choice([8, 20, 60]), 3)
        canvas[inside] = colour + random.exponential(16) * grains[random.integers(len(grains))][inside, None]
    return pillow.fromarray(np.clip(canvas, 0, 255).astype(np.uint8))


def _grain(random: np.random.Generator, slope: float, stretch: float = 1) -> np.ndarray:
    """Noise of unit variance whose amplitude falls as this power of the frequency."""
    frequency = np.hypot(np.fft.fftfreq(_HEIGHT)[:, None] * stretch, np.fft.rfftfreq(_WIDTH)) + 1 / _WIDTH
    noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal((_HEIGHT, _WIDTH))) / frequency**slope)
    return (noise - noise.mean()) / noise.std()


def _around(radius: float, turn: float) -> tuple[float, float]:
    return _SIDE / 2 + radius * math.sin(2 * math.pi * turn), _SIDE / 2 - radius * math.cos(2 * math.pi * turn)


def _clock(pen: Any) -> None:
    pen.circle((200, 200), 190, "ivory", "#321", 18)
    for hour in range(1, 13):
        pen.text(_around(140, hour / 12), str(hour), "black", anchor="mm", font_size=44)
    pen.line([_around(85, 0.84), (200, 200), _around(125, 0.17)], "black", 10)


def _stop_sign(pen: Any) -> None:
    pen.rectangle((190, 280, 210, 400), "grey")
    pen.regular_polygon((200, 160, 160), 8, fill="#c12", outline="white", width=9)
    pen.text((200, 160), "STOP", "white", anchor="mm", font_size=98, stroke_width=3)


def _traffic_light(pen: Any) -> None:
    pen.rectangle((192, 300, 208, 400), "#444")
    pen.rounded_rectangle((140, 10, 260, 320), 18, "#181818", "#cb4", 5)
    for height, colour in ((68, "#f32"), (165, "#542"), (262, "#143")):
        pen.circle((200, height), 38, colour, "#333", 6)


def _laptop(pen: Any) -> None:
    pen.rectangle((65, 50, 335, 240), "#59d", "#111", 13)
    pen.rectangle((110, 85, 250, 180), "white", "#ccc", 4)
    pen.polygon([(65, 242), (335, 242), (392, 350), (8, 350)], "#bbb", "#777", 3)
    for row, column in np.ndindex(4, 13):
        left, top = 200 + (column - 6.5) * (19.5 + 1.2 * row), 250 + 15 * row
        pen.rectangle((left, top, left + 16 + row, top + 11), "#222")
    pen.rectangle((160, 316, 240, 343), "#999")


def _cup(pen: Any) -> None:
    pen.ellipse((240, 140, 375, 290), outline="#ddd", width=24)
    pen.ellipse((70, 305, 280, 365), "#e4e4e4")
    pen.polygon([(55, 95), (295, 95), (280, 335), (70, 335)], "#e4e4e4")
    pen.ellipse((55, 60, 295, 130), "#421", "white", 10)


def _bottle(pen: Any) -> None:
    pen.rounded_rectangle((148, 135, 252, 395), 42, "#142", corners=(True, True, False, False))
    pen.rectangle((183, 40, 217, 160), "#142")
    pen.rectangle((181, 5, 219, 70), "#912")
    pen.line([(166, 170), (166, 385)], "#8b9", 6)
    pen.rectangle((148, 235, 252, 340), "ivory")
    pen.text((200, 285), "Vin\n1987", "black", anchor="mm", font_size=30)


def _umbrella(pen: Any) -> None:
    pen.line([(200, 30), (200, 385)], "#222", 7)
    for reach, colour in ((190, "#d23"), (125, "white"), (50, "#d23")):
        pen.chord((200 - reach, 50, 200 + reach, 310), 180, 360, colour, "#611", 2)


def _chair(pen: Any) -> None:
    for left, top, bottom in ((125, 15, 345), (275, 15, 345), (98, 245, 395), (302, 245, 395)):
        pen.line([(left, top), (left, bottom)], "#742", 17)
    for height in (35, 90, 145, 310):
        pen.line([(125, height), (275, height)], "#853", 22 if height < 200 else 9)
    pen.polygon([(118, 205), (282, 205), (314, 255), (86, 255)], "#a74", "#531", 4)


_THINGS: tuple[Callable[[Any], None], ...] = (
    _clock, _stop_sign, _traffic_light, _laptop, _cup, _bottle, _umbrella, _chair,
)  # fmt: skip
