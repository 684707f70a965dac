"""object-detection"""

from numbers import Real
from typing import Any

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.lanes import Lanes
from edgewright.runtime.media.pictures import is_picture, pixels, read_picture
from edgewright.runtime.pipelines.media import MediaPipeline
from edgewright.runtime.session import not_finite
from edgewright.runtime.spans import staged
from edgewright.runtime.threads import thread_count
from edgewright.scores import read_detections


class ObjectDetection(MediaPipeline):
    """Each picture runs alone at its own size, so none is padded and none affects another."""

    arguments = frozenset({"threshold"})
    input_names = ("inputs", "images", "image", "file")

    def __init__(self, bundle: Bundle, task: str, threads: int | None, defaults: dict[str, Any]) -> None:
        super().__init__(bundle, task, threads, defaults)
        self._session = Lanes(bundle, "encoder", thread_count(threads)).session()

    def _is_one(self, inputs: Any) -> bool:
        return is_picture(inputs)

    def _run(self, inputs: list[Any], threshold: float = 0.5) -> list[list[dict[str, Any]]]:
        if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
            raise EdgewrightError(f"threshold must be a number from 0 to 1, not {threshold!r}")
        return [self._objects(read_picture(picture), threshold) for picture in inputs]

    def _objects(self, picture: Any, threshold: float) -> list[dict[str, Any]]:
        manifest = self.bundle.manifest
        ((output,),) = staged("encode", self._session.run, {"pixels": pixels(picture, manifest.media)})
        if not np.isfinite(output).all():
            raise not_finite()
        odds, corners = read_detections(output)
        boxes = (corners * np.array(picture.size * 2, np.float32)).astype(int).tolist()
        return [
            {
                "score": float(row.max()),
                "label": manifest.head["labels"][row.argmax()],
                "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)),
            }
            for row, box in zip(odds[:, :-1], boxes, strict=True)
            if row.max() > threshold
        ]
