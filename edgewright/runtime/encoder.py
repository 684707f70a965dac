"""Runs an encoder on many rows of tokens.

Only rows of one length share a batch. So nothing is padded or masked, attention takes its fastest kernel, and a
row's arithmetic is the same whatever its neighbours are.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from edgewright.bundle import Bundle, read_manifest
from edgewright.errors import EdgewrightError
from edgewright.runtime.session import Session, not_finite
from edgewright.runtime.spans import stage
from edgewright.runtime.windows import Window, even_pieces

BATCH_TOKENS = 512  # large enough for efficient products, small enough to stay in the processor's cache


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
        self._bundle, self._session = bundle, Session(bundle.path / "encoder.onnx", threads)
        self._vocabulary = bundle.manifest.vocabulary
        self._threads = threads

    @cached_property
    def _side_by_side(self) -> Session:
        """A session of one thread, for a batch on each core: a third faster than sharing the cores within a batch."""
        with suppress(EdgewrightError):  # the bundle may have been moved or replaced since it was opened
            session = Session(self._bundle.path / "encoder.onnx", threads=1)
            if read_manifest(self._bundle.path).files == self._bundle.manifest.files:
                return session
        return self._session

    @stage("encode")
    def __call__(self, rows: Sequence[Window]) -> list[np.ndarray]:
        """The graph's output for each row, in order."""
        by_length = defaultdict(list)
        for index, row in enumerate(rows):
            by_length[len(row.ids), len(row.kept)].append(index)
        batches = [
            batch
            for (length, _), indices in sorted(by_length.items(), reverse=True)
            for batch in even_pieces(indices, max(1, BATCH_TOKENS // max(length, 1)))
        ]

        def run(session: Session, batch: list[int]) -> np.ndarray:
            (output,) = session.run(encoder_feeds([rows[index] for index in batch], self._vocabulary))
            if not np.isfinite(output).all():
                raise not_finite()
            return output

        tokens = sum(len(row.ids) for row in rows)
        if len(batches) < 2 * self._threads or tokens < BATCH_TOKENS * self._threads or self._threads == 1:
            outputs = [run(self._session, batch) for batch in batches]
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                outputs = list(pool.map(partial(run, self._side_by_side), batches))
        found = {
            i: row for batch, output in zip(batches, outputs, strict=True) for i, row in zip(batch, output, strict=True)
        }
        return [found[index] for index in range(len(rows))]
