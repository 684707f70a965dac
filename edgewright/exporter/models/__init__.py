"""The families that Edgewright can build, by the `model_type` of their config. One file a family."""

from edgewright.exporter.models.bart import M2M100, Bart, Marian, MBart
from edgewright.exporter.models.bert import Bert
from edgewright.exporter.models.detr import Detr
from edgewright.exporter.models.distilbert import DistilBert
from edgewright.exporter.models.electra import Electra
from edgewright.exporter.models.family import Family
from edgewright.exporter.models.gemma3 import Gemma3
from edgewright.exporter.models.glm import Glm, Glm4
from edgewright.exporter.models.gpt2 import Gpt2
from edgewright.exporter.models.llama import Llama, Mistral
from edgewright.exporter.models.modernbert import ModernBert
from edgewright.exporter.models.phi3 import Phi3
from edgewright.exporter.models.qwen import Qwen2, Qwen3
from edgewright.exporter.models.roberta import MPNet, Roberta
from edgewright.exporter.models.t5 import MT5, T5
from edgewright.exporter.models.whisper import Whisper

FAMILIES: dict[str, type[Family]] = {
    "bart": Bart,
    "bert": Bert,
    "detr": Detr,
    "distilbert": DistilBert,
    "electra": Electra,
    "gemma3_text": Gemma3,
    "glm": Glm,
    "glm4": Glm4,
    "gpt2": Gpt2,
    "llama": Llama,
    "m2m_100": M2M100,
    "marian": Marian,
    "mbart": MBart,
    "mistral": Mistral,
    "modernbert": ModernBert,
    "mpnet": MPNet,
    "mt5": MT5,
    "phi3": Phi3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "roberta": Roberta,
    "t5": T5,
    "whisper": Whisper,
    "xlm-roberta": Roberta,
}
