"""Splits text into sentences for translation, and joins the translations again."""

import re
from collections.abc import Iterator

CJK = "[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]"

_CLOSERS = "\"'”’»)\\]」』）"
_BREAK = re.compile(rf"(?P<wide>[。！？]+[{_CLOSERS}]*)|(?P<narrow>[.!?।؟]+[{_CLOSERS}]*)(?=\s+(?P<next>\S))|(?=\n)")
_ABBREVIATION = re.compile(
    r"(?:^|[\s(.])(?:[^\W\d]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Sen|Rep|Gov|Lt|Col|No|Nr|vs|bzw|ca)\.$"
)


def sentences(text: str) -> Iterator[tuple[str, str]]:
    """Each sentence, with the white space that came before it."""
    ends = [found.end() for found in _BREAK.finditer(text) if not found["narrow"] or _ends_sentence(text, found)]
    start = 0
    for end in (*ends, len(text)):
        if sentence := text[start:end].strip():
            begin = text.index(sentence, start)
            yield text[start:begin], sentence
            start = begin + len(sentence)


def _ends_sentence(text: str, found: re.Match[str]) -> bool:
    return not found["next"].islower() and not _ABBREVIATION.search(text[max(0, found.end() - 8) : found.end()])


def is_cjk(text: str) -> bool:
    """Whether there is a Chinese or Japanese character in `text`."""
    return re.search(CJK, text) is not None


def separator(before: str, gap: str) -> str:
    """What follows the output `before`, where its input was followed by the white space `gap`."""
    if not before or "\n" in gap:
        return gap if before else ""
    return "" if is_cjk(before[-1]) else " "
