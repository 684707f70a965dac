"""Tiny random checkpoints, written by save_pretrained, with small tokenizers trained on the spot."""

import copy
import functools
from importlib import resources

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

VOCABULARY = 512
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_IDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_BERT = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2}
_LLAMA = {**_BERT, "hidden_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 1024}
_T5 = {"d_model": 32, "d_ff": 48, "d_kv": 16, "num_heads": 3, "num_layers": 2, "decoder_start_token_id": 0}
_BART = {
    **{"d_model": 32, "max_position_embeddings": 300, "decoder_start_token_id": 2, "forced_eos_token_id": 2},
    **{"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 40},
    **{"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 48},
}
_LLAMA3 = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}

# A name is a model_type, with any variant after a colon.
ENCODERS = {
    "bert": {**_BERT, "max_position_embeddings": 64},
    "bert:relu": {**_BERT, "hidden_act": "relu", "layer_norm_eps": 0.1},
    "distilbert": {"dim": 32, "hidden_dim": 48, "n_heads": 4, "n_layers": 2, "max_position_embeddings": 64},
    "electra": {**_BERT, "embedding_size": 16},
    "modernbert": {**_BERT, "num_hidden_layers": 4, "local_attention": 6, "cls_token_id": 1, "sep_token_id": 2},
    "modernbert:biased": {
        **_BERT,
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True),
        **{"classifier_pooling": "mean", "local_attention": 8, "cls_token_id": 1, "sep_token_id": 2},
    },
    "mpnet": {**_BERT, "pad_token_id": 1},
    "roberta": {**_BERT, "type_vocab_size": 1},
    "xlm-roberta": {**_BERT, "max_position_embeddings": 66},
}
DECODERS = {
    "llama": {**_LLAMA, "tie_word_embeddings": True},
    "llama:odd-heads": {**_LLAMA, "head_dim": 12, "attention_bias": True, "mlp_bias": True},
    "llama:llama3": {**_LLAMA, "rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **_LLAMA3}},
    "llama:linear": {**_LLAMA, "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
    "llama:yarn": {
        **_LLAMA,
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
    },
    "mistral": {**_LLAMA, "sliding_window": 9},
    "mistral:no-window": {**_LLAMA, "sliding_window": None},
    "qwen2": {**_LLAMA, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {**_LLAMA, "head_dim": 24, "tie_word_embeddings": True},
    "gemma3_text": {
        **_LLAMA,
        **{"head_dim": 16, "sliding_window": 9, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20},
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "phi3": {**_LLAMA, "sliding_window": 9},
    "phi3:longrope": {
        **_LLAMA,
        **{"original_max_position_embeddings": 24, "partial_rotary_factor": 0.75},
        "rope_scaling": {"type": "longrope", "short_factor": [1.0, 1.1, 1.2] * 2, "long_factor": [2.0, 5.0, 9.0] * 2},
    },
    "glm": {**_LLAMA, "head_dim": 16},
    "glm4": {**_LLAMA, "head_dim": 24, "attention_bias": False},
    "gpt2": {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 400},
    "gpt2:scaled": {"n_embd": 36, "n_head": 3, "n_layer": 2, "n_inner": 50, "scale_attn_by_inverse_layer_idx": True},
}
ENCODER_DECODERS = {
    "t5": {**_T5, "task_specific_params": {"summarization": {"prefix": "summarize: "}}},
    "t5:flan": {
        **_T5,
        "d_kv": 12,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
        "num_layers": 3,
        "num_decoder_layers": 2,
        "relative_attention_max_distance": 20,
    },
    "mt5": _T5,
    "bart": _BART,
    "mbart": {**_BART, "scale_embedding": True},
    "marian": {**_BART, "scale_embedding": True, "activation_function": "swish", "decoder_start_token_id": 0},
    "m2m_100": {**_BART, "pad_token_id": 1},
}
_RESNET = {"model_type": "resnet", "embedding_size": 16, "out_features": ["stage4"]}
_DETR = {key: value for key, value in _BART.items() if "token" not in key} | {"num_queries": 12, "num_labels": 5}
LISTENERS = {
    "whisper": {
        **_DETR,
        **{"num_mel_bins": 40, "max_source_positions": 200, "max_target_positions": 60, "vocab_size": VOCABULARY + 211},
        **{"begin_suppress_tokens": None, "eos_token_id": VOCABULARY, "decoder_start_token_id": VOCABULARY + 1},
    }
}
DETECTORS = {
    "detr": {**_DETR, "backbone_config": {**_RESNET, "hidden_sizes": [32, 64, 64, 128], "depths": [1, 2, 1, 1]}},
    "detr:basic": {
        **_DETR,
        "backbone_config": {**_RESNET, "layer_type": "basic", "hidden_sizes": [16, 24, 32, 48], "depths": [2, 1, 1, 1]},
    },
}
CONFIGS = ENCODERS | DECODERS | ENCODER_DECODERS | LISTENERS | DETECTORS


def corpus():
    return (resources.files("edgewright.quantize") / "text/calibration.txt").read_text(encoding="utf-8").splitlines()


@functools.cache
def byte_tokenizer(ends_with_eos=False):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<pad>", "<s>", "</s>", "<|turn|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(corpus(), trainer)
    form = "$A </s>" if ends_with_eos else "<s> $A"
    backend.post_processor = processors.TemplateProcessing(form, "$A </s> $B </s>", [("<s>", 1), ("</s>", 2)])
    template = None if ends_with_eos else CHAT_TEMPLATE
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", chat_template=template
    )


def broken_tokens():
    """The byte tokenizer's special tokens, and those that are not whole printable characters."""
    texts = ((token, byte_tokenizer().decode([token])) for token in range(VOCABULARY))
    return [token for token, text in texts if token < 4 or "\ufffd" in text or not text.isprintable()]


@functools.cache
def word_tokenizer(pad_id=0, token_types=True):
    special = ["[CLS]", "[SEP]", "[UNK]", "[MASK]"]
    special.insert(pad_id, "[PAD]")
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = sorted({word.lower() for line in corpus() for word in line.split() if word.isascii() and word.isalpha()})
    pieces = [*special, *letters, *(f"##{c}" for c in letters), *".,!?'。，我用在北京拍照你他是谁住上海王小明", *words]
    vocabulary = {piece: index for index, piece in enumerate([*dict.fromkeys(pieces)][:VOCABULARY])}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1 - pad_id))
    backend.decoder = decoders.WordPiece()
    names = {f"{token[1:-1].lower()}_token": token for token in special}
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * token_types]
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **names)


def whisper_processor(model):
    """Windows of four seconds, and three languages."""
    names = ["endoftext", "startoftranscript", "en", "zh", "de", "translate", "transcribe"]
    names += ["startofprev", "nospeech", "notimestamps"]
    backend = Tokenizer.from_str(byte_tokenizer().backend_tokenizer.to_str())
    backend.add_special_tokens([f"<|{name}|>" for name in names])
    ids = {name: backend.token_to_id(f"<|{name}|>") for name in names}
    model.generation_config = transformers.GenerationConfig(
        **{"eos_token_id": VOCABULARY, "pad_token_id": VOCABULARY, "decoder_start_token_id": VOCABULARY + 1},
        **{"suppress_tokens": broken_tokens() + [*ids.values()][1:], "begin_suppress_tokens": [*range(200, 513)]},
        **{"no_timestamps_token_id": ids["notimestamps"], "prev_sot_token_id": ids["startofprev"]},
        **{"max_initial_timestamp_index": 50, "is_multilingual": True, "max_length": 60},
        lang_to_id={f"<|{code}|>": ids[code] for code in ("en", "zh", "de")},
        task_to_id={task: ids[task] for task in ("translate", "transcribe")},
        forced_decoder_ids=[[1, None], [2, ids["transcribe"]]],
    )
    model.proj_out.weight.data[VOCABULARY + 10 :] /= 2  # or it would write nothing but timestamps
    extractor = transformers.WhisperFeatureExtractor(feature_size=40, chunk_length=4)
    return transformers.WhisperProcessor(extractor, transformers.PreTrainedTokenizerFast(tokenizer_object=backend))


def build(name, head=None, **changes):
    """A model with every parameter random, norms and biases included, and its tokenizer or processor."""
    config = transformers.AutoConfig.for_model(
        name.partition(":")[0], **copy.deepcopy({**_IDS, **CONFIGS[name], **changes})
    )
    if name in ENCODERS:
        usual, tokenizer = (
            "ForSequenceClassification",
            word_tokenizer(config.pad_token_id, config.model_type in ("bert", "electra")),
        )
    elif name in DECODERS:
        usual, tokenizer = "ForCausalLM", byte_tokenizer()
    elif name in LISTENERS:
        usual, tokenizer = "ForSpeechSeq2Seq", None
    elif name in DETECTORS:
        size = {"shortest_edge": 150, "longest_edge": 250}
        usual, tokenizer = "ForObjectDetection", transformers.DetrImageProcessorPil(size=size)
    else:
        usual, tokenizer = "ForSeq2SeqLM", byte_tokenizer(ends_with_eos=True)
    kind = getattr(transformers, f"AutoModel{usual if head is None else head}")
    model = kind.from_config(config, attn_implementation="eager").eval()
    torch.manual_seed(0)
    for key, parameter in model.named_parameters():
        if config.model_type == "marian" and "embed_positions" in key:
            continue  # sinusoids, which are not saved
        if parameter.ndim > 1:
            parameter.data.normal_(0, 1.2 * parameter[0].numel() ** -0.5)
        else:
            parameter.data.normal_(float(key.endswith("weight")), 0.2)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0, 0.2)
    for key, buffer in model.named_buffers():
        if "normalization" in key:  # frozen batch norms
            buffer.uniform_(*((0.6, 1.4) if key.endswith(("weight", "var")) else (-0.3, 0.3)))
    return model, whisper_processor(model) if name in LISTENERS else tokenizer
