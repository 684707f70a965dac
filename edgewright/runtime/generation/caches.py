"""Keeps a lone request's cache for the next: its prompt may be continued, and on a GPU its step is captured."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgewright.bundle import Manifest
from edgewright.runtime.generation.cache import Cache
from edgewright.runtime.session import Session
from edgewright.runtime.spans import instant


class Caches:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._idle: dict[Cache, bool] = {}  # whether it is sound, oldest first; whoever removes one owns it

    @contextmanager
    def lent(self, session: Session, slots: int, beams: int, keep: bool) -> Iterator[Cache]:
        """A cache that no other call has. What it holds after an error is never used."""
        costly = session.replays or bool(self._manifest.media)  # to capture, or to page in for a window of sound
        keep = keep and slots == 1 and (beams == 1 or costly)
        fitting = (cache for cache in reversed(self._idle.copy()) if keep and cache.beams == beams)
        cache = next(filter(self._claim, fitting), None) or Cache(
            session, self._manifest, slots, beams, replayed=keep and session.replays
        )
        sound = False
        try:
            yield cache
            sound = True
        except GeneratorExit:  # a stream is abandoned between two steps
            sound = True
            raise
        finally:
            instant("cache bytes", cache.nbytes)
            if keep and session.replays:  # a captured graph cannot be released, so none is let go
                self._idle[cache] = sound
            elif keep and sound:
                self._idle = {cache: True}

    def forget(self) -> None:
        for cache in filter(self._claim, self._idle.copy()):
            cache.clear(0)
            self._idle[cache] = True

    def _claim(self, cache: Cache) -> bool:
        sound = self._idle.pop(cache, None)
        if sound is False:
            cache.wipe()
        return sound is not None
