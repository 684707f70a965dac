"""The one exception that callers need to catch."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class EdgewrightError(Exception):
    """Something that was asked for cannot be done. The message names the cause and the remedy."""


def unknown(what: str, name: object, known: Iterable[str]) -> EdgewrightError:
    """The error for a name that is not one of `known`."""
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.8)
    remedy = f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(choices)}"
    return EdgewrightError(f"{what} {name!r} is not supported; {remedy}")


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EdgewrightError(f"{name} must be a whole number of at least {least}, not {value!r}")
