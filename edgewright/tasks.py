"""Task names, as transformers spells them, and the model that each uses when none is given."""

from edgewright.errors import unknown

DEFAULT_MODELS = {
    "text-classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "text-generation": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "text2text-generation": "google/flan-t5-base",
}
ALIASES = {"sentiment-analysis": "text-classification"}


def canonical(task: str) -> str:
    """The name under which bundles list `task`."""
    if not isinstance(task, str) or (task not in DEFAULT_MODELS and task not in ALIASES):
        raise unknown("the task", task, [*DEFAULT_MODELS, *ALIASES])
    return ALIASES.get(task, task)
