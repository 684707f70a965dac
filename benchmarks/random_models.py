"""Checkpoints with the shapes of well-known models and random weights, for machines with no network."""

import torch
import transformers

from tests import tiny

_LLAMA = {"num_key_value_heads": 8, "tie_word_embeddings": True, "max_position_embeddings": 8192}
SHAPES = {  # the model_type, its class, and what differs from that type's default size
    "llama-1b": (
        "llama",
        "CausalLM",
        {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, **_LLAMA},
    ),
    "llama-135m": (
        "llama",
        "CausalLM",
        {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, **_LLAMA}
        | {"num_attention_heads": 9, "num_key_value_heads": 3},
    ),
    "gpt2": ("gpt2", "CausalLM", {}),
    "t5-small": ("t5", "Seq2SeqLM", {"decoder_start_token_id": 0}),
    "bert-base": ("bert", "SequenceClassification", {}),
}


def random_checkpoint(name, folder):
    kind, head, sizes = SHAPES[name]
    config = transformers.AutoConfig.for_model(kind, pad_token_id=0, bos_token_id=1, eos_token_id=2, **sizes)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    model.save_pretrained(folder)
    (tiny.word_tokenizer() if kind == "bert" else tiny.byte_tokenizer(kind == "t5")).save_pretrained(folder)
    return model
