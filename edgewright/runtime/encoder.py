"""Runs an encoder on many rows of tokens.

Only rows of one length share a batch. So nothing is padded or masked, attention takes its fastest kernel, and a
row's arithmetic is the same whatever its neighbours are.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.background import side_by_side
from edgewright.runtime.lanes import Lanes
from edgewright.runtime.session import Session, not_finite
from edgewright.runtime.spans import stage
from edgewright.runtime.windows import Window, even_pieces


def token_array(ids: object, vocabulary: int) -> np.ndarray:
    """`ids` as int32. ONNX Runtime would read a row of zeros, in silence, for an id outside the table."""
    try:
        array = np.asarray(ids)
    except ValueError:
        array = np.asarray(None)
    if array.size == 0:
        raise EdgewrightError("an input has no tokens; give it some text")
    if array.dtype.kind not in "iu":
        raise EdgewrightError("token ids must be a list of whole numbers")
    if array.min() < 0 or array.max() >= vocabulary:
        wrong = array.min() if array.min() < 0 else array.max()
        raise EdgewrightError(f"token id {wrong} is outside the model's vocabulary of {vocabulary}")
    return array.astype(np.int32)


def encoder_feeds(batch: Sequence[Window], vocabulary: int) -> dict[str, np.ndarray]:
    return {
        "input_ids": token_array([window.ids for window in batch], vocabulary),
        "token_type_ids": np.array([window.type_ids for window in batch], np.int32),
        "kept_positions": np.array([window.kept for window in batch], np.int64),
    }


class Encoder:
    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._lanes, self._vocabulary = Lanes(bundle, "encoder", threads), bundle.manifest.vocabulary

    @stage("encode")
    def __call__(self, rows: Sequence[Window]) -> list[np.ndarray]:
        """The graph's output for each row, in order."""
        lanes, most, by_length = self._lanes, self._lanes.session().batch_tokens, defaultdict(list)
        for index, row in enumerate(rows):
            by_length[len(row.ids), len(row.kept)].append(index)
        waiting = [
            batch
            for (length, _), indices in sorted(by_length.items())
            for batch in even_pieces(indices, max(1, most // max(length, 1)))
        ]
        found: dict[int, np.ndarray] = {}

        def work(session: Session) -> Iterator[None]:
            while batch := _next(waiting):
                (output,) = session.run(encoder_feeds([rows[index] for index in batch], self._vocabulary))
                if not np.isfinite(output).all():
                    raise not_finite()
                found.update(zip(batch, output, strict=True))
                yield

        if 1 < lanes.count <= min(len(waiting) // 2, sum(len(row.ids) for row in rows) // most):
            side_by_side([work(lanes.session(lanes.count)) for _ in range(lanes.count)])
        else:
            list(work(lanes.session()))
        return [found[index] for index in range(len(rows))]


def _next(waiting: list[list[int]]) -> list[int]:
    """Longest first, so that the lanes end together."""
    try:
        return waiting.pop()
    except IndexError:
        return []
