"""A tokenizer from a SentencePiece model whose ids come from a separate vocab.json, as with Marian and M2M100."""

import re
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

_UNIGRAM = 1
_UNUSED = -1e4  # the score of a piece that only the target language has


def from_sentencepiece(file: Path, vocabulary: dict[str, int]) -> Any:
    source = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())
    scores = {entry.piece: entry.score for entry in source.pieces}
    model: Any
    if source.trainer_spec.model_type == _UNIGRAM:
        by_id = {index: piece for piece, index in vocabulary.items()}
        pieces = [by_id.get(index, f"<unused {index}>") for index in range(max(by_id) + 1)]
        model = models.Unigram([(piece, scores.get(piece, _UNUSED)) for piece in pieces], vocabulary["<unk>"])
    else:
        known = scores.keys() & vocabulary.keys()
        ranked = sorted(known, key=lambda piece: (-scores[piece], piece))
        merges = [(p[:at], p[at:]) for p in ranked for at in range(1, len(p)) if p[:at] in known and p[at:] in known]
        model = models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True)

    tokenizer, table = Tokenizer(model), source.normalizer_spec.precompiled_charsmap
    steps = [
        *([normalizers.Precompiled(table)] if table else []),
        normalizers.Strip(),
        normalizers.Replace(Regex(" {2,}"), " "),
    ]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", "$A $B </s>", [("</s>", vocabulary["</s>"])])
    special = [piece for piece in vocabulary if re.fullmatch(r"</?s>|<unk>|<pad>|>>\w+<<", piece)]
    tokenizer.add_special_tokens([AddedToken(piece, special=True, normalized=False) for piece in special])
    return tokenizer
