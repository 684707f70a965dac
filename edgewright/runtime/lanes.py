"""Runs a share of a large batch on each core. That is a third faster than sharing the cores within each pass."""

from contextlib import suppress
from functools import cached_property

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.session import Session

_MOST_BYTES = 512 << 20  # lanes hold a second copy of the weights, and gain least where the matrices are large


class Lanes:
    """The sessions of one of a bundle's graphs."""

    def __init__(self, bundle: Bundle, graph: str, threads: int, spin: bool = True) -> None:
        self._bundle, self._file = bundle, bundle.path / f"{graph}.onnx"
        if bundle.runs_on == "cpu":
            self._whole = Session(self._file, threads, spin=spin)
            self.count = threads if 0 < bundle.manifest.model_bytes <= _MOST_BYTES else 1
        else:
            from edgewright.runtime.cuda.gpu import find_gpu  # 20 ms that the CPU need not pay
            from edgewright.runtime.cuda.session import CudaSession

            self._whole, self.count = CudaSession(self._file, find_gpu(bundle.runs_on), captures=graph == "decoder"), 1
        if bundle.manifest.files and not bundle.is_in_place():  # an export's own draft lists no files
            raise EdgewrightError(f"{bundle.path} was replaced while it was being loaded; load it again")

    def session(self, lanes: int = 1) -> Session:
        """One that uses every thread; or, for several lanes to share, one that uses only its caller's."""
        return self._whole if lanes == 1 else self._single

    @cached_property
    def _single(self) -> Session:
        with suppress(EdgewrightError):  # the bundle may have been moved or replaced since it was opened
            session = Session(self._file, threads=1)
            if self._bundle.is_in_place():
                return session
        return self._whole
