"""Labels every line of some text files with Ray Data: python ray_data.py BUNDLE INPUT OUTPUT

BUNDLE must be at the same path on every machine. Without RAY_ADDRESS, Ray starts on this one.
"""

import sys

import ray

from edgewright import pipeline


class Classifier:
    """Each worker opens the bundle once, with as many threads as the cores that it is given."""

    def __init__(self, bundle):
        self.classify = pipeline("text-classification", bundle, threads=1)

    def __call__(self, batch):
        results = self.classify(batch["text"].tolist())
        return batch | {key: [result[key] for result in results] for key in ("label", "score")}


if __name__ == "__main__":
    bundle, source, output = sys.argv[1:]
    workers = ray.data.ActorPoolStrategy(min_size=1)
    texts = ray.data.read_text(source)
    texts.map_batches(
        Classifier, fn_constructor_args=[bundle], batch_size=1024, compute=workers, num_cpus=1
    ).write_json(output, force_ascii=False)
