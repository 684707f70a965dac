"""Any picture as upright RGB, and then at the size that a model reads."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime.media.files import FILES, library, opened
from edgewright.runtime.spans import stage

MAX_PIXELS = 100_000_000

# Pillow also knows PostScript, which it would hand to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")


def is_picture(value: Any) -> bool:
    """Whether `value` is one picture, and not several."""
    return isinstance(value, FILES) or hasattr(value, "getbands") or getattr(value, "ndim", 4) < 4


@stage("read")
def read_picture(picture: Any) -> Any:
    """A path, bytes, an array or a PIL image, as a PIL image in RGB. What is transparent becomes white."""
    pillow = library("PIL.Image", "vision")
    if isinstance(picture, FILES):
        with opened(picture) as (content, name):
            try:
                with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
                    known = pillow.registered_extensions().values()
                    return _upright_rgb(pillow.open(content, formats=[f for f in _FORMATS if f in known]), name)
            except pillow.DecompressionBombError as error:
                raise _too_large(name) from error
            except (OSError, SyntaxError, ValueError) as error:
                raise EdgewrightError(
                    f"{name} is not a picture, or is cut short; give a whole file such as JPEG, PNG or WebP"
                ) from error
    if isinstance(picture, pillow.Image):
        return _upright_rgb(picture, getattr(picture, "filename", "") or "the image")
    if not hasattr(picture, "__array__"):
        raise EdgewrightError(f"a picture is a path, bytes, an array or a PIL image, not {type(picture).__name__}")
    return _upright_rgb(pillow.fromarray(_as_bytes(np.asarray(picture))), "the array")


@stage("features")
def pixels(picture: Any, settings: Mapping[str, Any]) -> np.ndarray:
    """The encoder's input: (1, height, width, 3) bytes."""
    return np.asarray(picture.resize(_fitted(picture.width, picture.height, settings["size"]), settings["resample"]))[
        None
    ]


def _fitted(width: int, height: int, size: Mapping[str, int]) -> tuple[int, int]:
    """The width and height that transformers' image processor gives, rounded as it rounds them."""
    if "height" in size:
        return size["width"], size["height"]
    if "max_height" in size:
        scale = min(size["max_height"] / height, size["max_width"] / width)
        return max(1, int(width * scale)), max(1, int(height * scale))
    short, long = sorted((width, height))
    wanted = size["longest_edge"] * short / long
    wanted = wanted if long / short * size["shortest_edge"] > size["longest_edge"] else size["shortest_edge"]
    if round(wanted) != short:
        short, long = max(1, round(wanted)), int(wanted * long / short)
    return (short, long) if width < height else (long, short)


def _upright_rgb(image: Any, name: str) -> Any:
    pillow = library("PIL.Image", "vision")
    _check_size(image.width, image.height, name)
    try:
        image = library("PIL.ImageOps", "vision").exif_transpose(image)
    except OSError as error:
        raise EdgewrightError(f"{name} is damaged or cut short ({error}); copy or save it again") from error
    except (AssertionError, ValueError) as error:
        raise EdgewrightError(f"{name} was closed before it was read; call its load() while it is open") from error
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
        image = pillow.fromarray(_as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """Values run to 1 (floats only), to 255 or to 65,535, whichever is the first to hold them all."""
    if array.ndim == 3 and array.shape[2] > 4 >= len(array):
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] > (4,) or array.dtype.kind not in "buif" or not array.size:
        raise EdgewrightError(
            f"a picture is (height, width), or that with up to 4 channels; this array is {array.dtype} {array.shape}"
        )
    _check_size(array.shape[1], len(array), "the array")
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint8:
        return array
    if not 0 <= array.min() <= (peak := array.max()) <= 65535:
        raise EdgewrightError("a picture's values must run from 0 to 1, 255 or 65,535; give it before any normalizing")
    white = 1 if peak <= 1 and array.dtype.kind in "bf" else 255 if peak <= 255 else 65535
    return np.rint(array * np.float32(255 / white)).astype(np.uint8)


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(name)
    if not width * height:
        raise EdgewrightError(f"{name} has no pixels; give a picture")


def _too_large(name: str) -> EdgewrightError:
    return EdgewrightError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels; scale it down, or cut it in parts")
