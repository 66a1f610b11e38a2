"""Synthetic sounds, and small Gemma 4 models of random weights that hear them."""

import io
import json
from pathlib import Path

import numpy as np
import soundfile

from tests.support.random_models import random_config, write_random_model, write_safetensors
from tests.support.random_weights import random_weights

RECORDING = Path(__file__).resolve().parents[1] / "fixtures" / "hearing.npz"
BEFORE, AFTER = "Listen to the harbour:", "What returns?"
MARKERS = {"<|audio>": 403, "<|audio|>": 404, "<audio|>": 405}
AUDIO_CONFIGS = {
    "gemma4": {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "subsampling_conv_channels": [128, 8],
        "output_proj_dims": 96,
    },
    "gemma4_unified": {"audio_embed_dim": 640},
}
# Seconds, samples a second, channels, and the pitch that it starts at. Both are longer than the encoder's window.
SOUNDS = {"low": (1.31, 16_000, 1, 140), "high": (0.9, 44_100, 2, 900)}


def warble(seconds, rate, pitch=140, highest=7000):
    """A gliding tone with overtones up to 7 kHz, which is the same at any rate."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * (time + np.sin(5 * time) / 20)
    overtones = sum(np.sin(n * phase) / n for n in range(1, int(min(highest, 7000, 0.44 * rate) / (1.25 * pitch)) + 1))
    return 0.25 * overtones * np.sin(np.pi * time / 0.37) ** 2


def sound_file(samples, rate, kind="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def sound(name, kind="WAV", subtype=None):
    seconds, rate, channels, pitch = SOUNDS[name]
    samples = np.stack([warble(seconds, rate, pitch * (1 + channel / 2)) for channel in range(channels)], axis=1)
    return sound_file(samples + np.random.RandomState(1).normal(0, 0.003, samples.shape), rate, kind, subtype)


def _conformer_weights(config, rng):
    weights, width = {}, config["hidden_size"]

    def matrix(name, *shape, gain=1.0):
        weights[f"{name}.weight"] = rng.normal(0, gain * np.prod(shape[1:]) ** -0.5, shape)

    def norms(prefix, *names, size=width):
        weights.update({f"{prefix}.{name}.weight": rng.uniform(0.5, 1.5, size) for name in names})

    def bounded(name, rows, columns):
        matrix(f"{name}.linear", rows, columns)
        for side in ("input", "output"):  # narrow enough to matter
            weights[f"{name}.{side}_min"], weights[f"{name}.{side}_max"] = rng.uniform(1, 2.5, 2) * (-1, 1)

    front, channels = "subsample_conv_projection", config["subsampling_conv_channels"]
    for index, inputs in enumerate((1, channels[0])):
        matrix(f"{front}.layer{index}.conv", channels[index], inputs, 3, 3)
        norms(f"{front}.layer{index}", "norm", size=channels[index])
    matrix(f"{front}.input_proj_linear", width, 32 * channels[1])
    for layer in (f"layers.{index}" for index in range(config["num_hidden_layers"])):
        norms(layer, "norm_pre_attn", "norm_post_attn", "norm_out", "lconv1d.pre_layer_norm", "lconv1d.conv_norm")
        for block in (f"{layer}.feed_forward1", f"{layer}.feed_forward2"):
            norms(block, "pre_layer_norm", "post_layer_norm")
            bounded(f"{block}.ffw_layer_1", 4 * width, width)
            bounded(f"{block}.ffw_layer_2", width, 4 * width)
        for name in ("q_proj", "k_proj", "v_proj", "post"):
            bounded(f"{layer}.self_attn.{name}", width, width)
        matrix(f"{layer}.self_attn.relative_k_proj", width, width, gain=3.0)
        weights[f"{layer}.self_attn.per_dim_scale"] = rng.normal(0, 1, width // config["num_attention_heads"])
        bounded(f"{layer}.lconv1d.linear_start", 2 * width, width)
        bounded(f"{layer}.lconv1d.linear_end", width, width)
        matrix(f"{layer}.lconv1d.depthwise_conv1d", width, 1, 5)
    matrix("output_proj", config["output_proj_dims"], width)
    weights["output_proj.bias"] = rng.normal(0, 0.3, config["output_proj_dims"])
    return {f"model.audio_tower.{name}": values for name, values in weights.items()}


def write_hearing_model(folder, kind="gemma4"):
    """`kind` is a key of AUDIO_CONFIGS."""
    write_random_model(folder, "gemma4")
    audio, rng = AUDIO_CONFIGS[kind], np.random.RandomState(5)
    plain = {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0, "use_double_wide_mlp": False}
    text = random_config("gemma4", **({} if kind == "gemma4" else plain))
    weights = {name.replace("model.", "model.language_model.", 1): t for name, t in random_weights(text, 7).items()}
    inputs = audio.get("output_proj_dims") or audio["audio_embed_dim"]
    weights["model.embed_audio.embedding_projection.weight"] = rng.normal(0, inputs**-0.5, (64, inputs))
    if kind == "gemma4":
        weights |= _conformer_weights(audio, rng)
    write_safetensors(folder / "model.safetensors", weights)
    config = {"model_type": kind, "text_config": text | {"model_type": f"{kind}_text"}, "audio_config": audio}
    config |= {"vision_config": None, "audio_token_id": MARKERS["<|audio|>"], "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    added += [added[-1] | {"id": token, "content": text} for text, token in MARKERS.items()]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder
