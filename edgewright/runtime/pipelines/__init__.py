"""Pipelines: text, sound or pictures in, results out, with transformers' arguments and result keys. One file a task."""

from typing import Any

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.pipelines.feature_extraction import FeatureExtraction
from edgewright.runtime.pipelines.fill_mask import FillMask
from edgewright.runtime.pipelines.object_detection import ObjectDetection
from edgewright.runtime.pipelines.question_answering import QuestionAnswering
from edgewright.runtime.pipelines.sentence_embedding import SentenceEmbedding
from edgewright.runtime.pipelines.speech_recognition import SpeechRecognition
from edgewright.runtime.pipelines.text2text_generation import Summarization, Text2TextGeneration
from edgewright.runtime.pipelines.text_classification import TextClassification
from edgewright.runtime.pipelines.text_generation import TextGeneration
from edgewright.runtime.pipelines.text_ranking import TextRanking
from edgewright.runtime.pipelines.token_classification import TokenClassification
from edgewright.runtime.pipelines.translation import Translation
from edgewright.runtime.pipelines.zero_shot_classification import ZeroShotClassification
from edgewright.tasks import canonical

PIPELINES: dict[str, type[Pipeline]] = {
    "automatic-speech-recognition": SpeechRecognition,
    "feature-extraction": FeatureExtraction,
    "fill-mask": FillMask,
    "object-detection": ObjectDetection,
    "question-answering": QuestionAnswering,
    "sentence-embedding": SentenceEmbedding,
    "summarization": Summarization,
    "text-classification": TextClassification,
    "text-generation": TextGeneration,
    "text-ranking": TextRanking,
    "text2text-generation": Text2TextGeneration,
    "token-classification": TokenClassification,
    "translation": Translation,
    "zero-shot-classification": ZeroShotClassification,
}


def open_pipeline(bundle: Bundle, task: str | None, threads: int | None, defaults: dict[str, Any]) -> Pipeline:
    served = bundle.manifest.tasks
    task = task or served[0]
    if (name := canonical(task)) not in served:
        raise EdgewrightError(f"{bundle.path} serves {', '.join(served)}, not {name}; export the model for that task")
    return PIPELINES[name](bundle, task if name == "translation" else name, threads, defaults)
