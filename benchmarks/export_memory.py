"""The peak memory of an int8 export of a random Llama with 2.1 billion parameters. It needs 9 GB of disk.

python -m benchmarks.export_memory
"""

import json
import shutil
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.peers import HOME, Worker, checkpoint
from edgewright.bundle import read_manifest

WIDTH, INNER, LAYERS, VOCABULARY = 2048, 8192, 30, 128_256
LAYER = {
    **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (WIDTH,)),
    **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (WIDTH, WIDTH)),
    **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (WIDTH // 4, WIDTH)),
    **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, WIDTH)),
    "mlp.down_proj": (WIDTH, INNER),
}


def write_checkpoint(folder):
    """Returns the number of parameters. Matrices are cut from one long random run, to save drawing each."""
    random = np.random.default_rng(0)
    noise = (random.standard_normal(VOCABULARY * WIDTH + 1, np.float32) * 0.02).astype(ml_dtypes.bfloat16)

    def tensor(shape):
        if len(shape) == 1:
            return np.ones(shape, noise.dtype)
        return noise[random.integers(len(noise) - np.prod(shape)) :][: np.prod(shape)].reshape(shape)

    shards = [{f"layers.{n}.{name}": shape for name, shape in LAYER.items()} for n in range(LAYERS)]
    shards.append({"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)})
    files = {}
    for number, shard in enumerate(shards):
        save_file(
            {f"model.{name}.weight": tensor(shape) for name, shape in shard.items()}, folder / f"{number}.safetensors"
        )
        files |= {f"model.{name}.weight": f"{number}.safetensors" for name in shard}
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    config = {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config | sizes))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    shutil.copy(checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct") / "tokenizer.json", folder)
    return sum(int(np.prod(shape)) for shard in shards for shape in shard.values())


def main():
    HOME.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        parameters, bundle = write_checkpoint(Path(folder)), Path(folder) / "bundle"
        seconds, peak = Worker("Edgewright", "int8", folder, "text-generation", bundle).convert()
        size = read_manifest(bundle).model_bytes / 1e6
        print(f"{parameters / 1e9:.2f} billion parameters: bundle {size:.0f} MB, peak {peak:.0f} MB, {seconds:.0f} s")


if __name__ == "__main__":
    main()
