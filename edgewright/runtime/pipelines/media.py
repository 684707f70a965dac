"""What the pipelines that read sound or pictures share."""

from edgewright.runtime.pipelines.base import Pipeline


class MediaPipeline(Pipeline):
    """A string is the path of a file."""

    takes = "a file, an array or a list of them"
    rows_at_once = 4
