"""What the pipelines that read sound or pictures share."""

from collections.abc import Mapping

from edgewright.bundle import Location
from edgewright.rows import Row
from edgewright.runtime.media.files import listed
from edgewright.runtime.pipelines.base import Pipeline


class MediaPipeline(Pipeline):
    """A string is the path of a file."""

    takes = "a file, an array or a list of them"
    rows_at_once = 4

    @classmethod
    def located(cls, row: Row, listing: Location | None) -> Row:
        """A row of the file `listing` with its input under "inputs", and any path made one that opens from here."""
        item, rest = row.value, {}
        if isinstance(item, Mapping) and item.keys() & cls.input_names:
            rest = dict(item)
            item = rest.pop(cls.input_name(rest))
        return Row(row.place, {"inputs": listed(item, listing) if listing and isinstance(item, str) else item, **rest})
