"""Small safetensors models with random weights, written with none of our code.

The weights come from a seed, so only the tokenizers and the references' answers are kept, in
tests/fixtures/random_models.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from tests.support.random_configs import COMMON, CONFIGS, SEEDS, TOKENIZERS, WRAPPERS
from tests.support.random_weights import random_weights

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "random_models"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant:"

# The least that Transformers builds an image encoder from. Its weights are left out, but for one.
_TINY_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
_TINY_VISION |= {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "patch_size": 4, "image_size": 64}


def write_safetensors(path, tensors, dtype="float32"):
    """Arrays of bytes are written as they are: as FP8 if they are a `weight`, and otherwise as U8."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in tensors.items():
        wide = np.asarray(values, "<f4", order="C")
        stored = (wide.view("<u4") >> 16).astype("<u2") if dtype == "bfloat16" else wide.astype(dtype)
        kind = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}[dtype]
        if np.asarray(values).dtype == np.uint8:
            stored, kind = values, "F8_E4M3" if name.endswith(".weight") else "U8"
        header[name] = {"dtype": kind, "shape": wide.shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def random_config(family, **changes):
    return {"model_type": family, **COMMON, **CONFIGS[family], **changes}


def _wrapped(family, config, tensors):
    model_type, prefix = WRAPPERS[family]
    renamed = {re.sub(r"^model\.", prefix, name): values for name, values in tensors.items()}
    if prefix.startswith("language_model") and "lm_head.weight" in renamed:
        renamed["language_model.lm_head.weight"] = renamed.pop("lm_head.weight")
    encoder = "model.visual" if model_type.startswith("qwen") else "vision_tower"
    outer = {"model_type": model_type, "tie_word_embeddings": config["tie_word_embeddings"]}
    outer |= {"text_config": config, "vision_config": _TINY_VISION}
    return outer, renamed | {f"{encoder}.unread.weight": np.zeros(4)}


def write_random_model(folder, family, **changes):
    """`family` is a key of CONFIGS, and `changes` go into the text model's config. Mistral comes in two shards."""
    config = random_config(family, **changes)
    dtype, tensors = config["dtype"], random_weights(config, SEEDS.get(family, 7))
    if family in WRAPPERS:
        config, tensors = _wrapped(family, config, tensors)
    shutil.copytree(FIXTURES / TOKENIZERS.get(family, family), folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)] if family == "mistral" else ["model.safetensors"]
    places = {name: names[index % len(names)] for index, name in enumerate(tensors)}
    for shard in names:
        write_safetensors(folder / shard, {n: t for n, t in tensors.items() if places[n] == shard}, dtype)
    if len(names) > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def log_softmax(logits):
    shifted = np.asarray(logits, np.float64) - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
