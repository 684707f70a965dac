"""Task names, as transformers spells them, and the model that each uses when none is given."""

import re

from edgewright.errors import EdgewrightError, unknown

DEFAULT_MODELS = {
    "automatic-speech-recognition": "openai/whisper-base",
    "feature-extraction": "google-bert/bert-base-cased",
    "fill-mask": "FacebookAI/roberta-base",
    "object-detection": "facebook/detr-resnet-50",
    "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
    "sentence-embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "summarization": "facebook/bart-large-cnn",
    "text-classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "text-generation": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "text-ranking": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "text2text-generation": "google/flan-t5-base",
    "token-classification": "dslim/bert-base-NER",
    "translation": "google-t5/t5-small",
    "zero-shot-classification": "facebook/bart-large-mnli",
}
ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}

# Tasks that run on the graphs of another.
SERVED_BY = {
    "summarization": "text2text-generation",
    "translation": "text2text-generation",
    "text-ranking": "text-classification",
    "zero-shot-classification": "text-classification",
}


def languages_of(task: str) -> tuple[str | None, str | None]:
    """The languages in a name such as translation_zh_to_en."""
    found = re.fullmatch(r"translation_(\w+)_to_(\w+)", task)
    return (found[1], found[2]) if found else (None, None)


def canonical(task: str) -> str:
    """The name under which bundles list `task`."""
    if isinstance(task, str) and all(languages_of(task)):
        return "translation"
    if not isinstance(task, str) or (task not in DEFAULT_MODELS and task not in ALIASES):
        raise unknown("the task", task, [*DEFAULT_MODELS, *ALIASES, "translation_xx_to_yy"])
    return ALIASES.get(task, task)


def default_model(task: str | None, source: str | None = None, target: str | None = None) -> str:
    """For translation it depends on the languages, which are those in the task's name unless given."""
    if task is None:
        raise EdgewrightError("pipeline() needs a task, a model or both")
    name, named = canonical(task), languages_of(task)
    source, target = source or named[0] or "en", target or named[1] or "de"
    if name == "translation" and (source != "en" or target not in ("de", "fr", "ro")):
        return f"Helsinki-NLP/opus-mt-{source}-{target}"
    return DEFAULT_MODELS[name]
