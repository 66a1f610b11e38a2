"""Small safetensors models with random weights, written with none of our code.

The weights come from a seed, so only the tokenizers and the references' answers are kept, in
tests/fixtures/random_models. Every norm and bias is off its default.
"""

import json
import shutil
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "random_models"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant:"

_COMMON = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "vocab_size": 416,  # more than the tokenizers fill
    "tie_word_embeddings": False,
}
_LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
CONFIGS = {
    "llama": {
        "head_dim": 32,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_theta": 500.0,
        "rope_scaling": {"rope_type": "llama3", **_LLAMA3_ROPE},
        "dtype": "bfloat16",
    },
    "mistral": {"sliding_window": 128, "rope_scaling": {"type": "linear", "factor": 2.0}, "dtype": "float16"},
    "qwen2": {
        "tie_word_embeddings": True,
        "rope_theta": 1000.0,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
        "dtype": "float32",
    },
    "qwen3": {"head_dim": 32, "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0}, "dtype": "float32"},
}


def write_safetensors(path, tensors, dtype="float32"):
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in tensors.items():
        wide = np.ascontiguousarray(values, "<f4")
        stored = (wide.view("<u4") >> 16).astype("<u2") if dtype == "bfloat16" else wide.astype(dtype)
        kind = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}[dtype]
        header[name] = {"dtype": kind, "shape": wide.shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def random_config(family, **changes):
    return {"model_type": family, **_COMMON, **CONFIGS[family], **changes}


def random_weights(config):
    rng = np.random.RandomState(7)  # unlike a Generator's, its stream is the same in every NumPy release
    family, width, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    tensors = {}

    def linear(name, rows, columns, bias=False, gain=1.0):
        tensors[f"{name}.weight"] = rng.normal(0, gain * columns**-0.5, (rows, columns))
        if bias:
            tensors[f"{name}.bias"] = rng.normal(0, 0.3, rows)

    def norm(name, size):
        tensors[f"{name}.weight"] = rng.uniform(0.5, 1.5, size)

    linear("model.embed_tokens", config["vocab_size"], width, gain=2.0)
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        norm(f"{layer}.input_layernorm", width)
        norm(f"{layer}.post_attention_layernorm", width)
        for name, rows in {"q": queries, "k": keys, "v": keys}.items():
            linear(f"{layer}.self_attn.{name}_proj", rows, width, config.get("attention_bias", family == "qwen2"))
        linear(f"{layer}.self_attn.o_proj", width, queries, config.get("attention_bias"))
        if family == "qwen3":
            norm(f"{layer}.self_attn.q_norm", head)
            norm(f"{layer}.self_attn.k_norm", head)
        for name, shape in {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}.items():
            linear(f"{layer}.mlp.{name}_proj", *shape, config.get("mlp_bias"))
    norm("model.norm", width)
    if not config["tie_word_embeddings"]:
        linear("lm_head", config["vocab_size"], width, gain=2.0)
    return tensors


def write_random_model(folder, family, **changes):
    """`changes` go into config.json. The Mistral model comes in two shards."""
    config = random_config(family, **changes)
    shutil.copytree(FIXTURES / family, folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    tensors = random_weights(config)
    names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)] if family == "mistral" else ["model.safetensors"]
    places = {name: names[index % len(names)] for index, name in enumerate(tensors)}
    for shard in names:
        write_safetensors(folder / shard, {n: t for n, t in tensors.items() if places[n] == shard}, config["dtype"])
    if len(names) > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def log_softmax(logits):
    shifted = np.asarray(logits, np.float64) - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
