"""Forms that files from other converters have, and that our importer never writes."""

from dataclasses import replace

import numpy as np
import pytest

from shaderlm.errors import ModelError
from shaderlm.models.families import describe_model
from shaderlm.models.layers import Use
from shaderlm.text.tokenizer import load_tokenizer
from shaderlm.weights.formats import read_floats
from shaderlm.weights.gguf_reader import open_gguf
from shaderlm.weights.source import MemorySource
from tests.support.logits import all_logits
from tests.support.random_gguf import random_gguf, recording
from tests.support.vocabularies import NORMAL, character_metadata

SUPPRESS = "tokenizer.ggml.suppress_tokens"


async def model(family):
    return await open_gguf([MemorySource("random.gguf", (await random_gguf(family)).read_bytes())])


async def logits(file, family, device="cpu"):
    return await all_logits(file, recording(family)["tokens"][:6].tolist(), device)


async def with_fused_projections(file):
    """As `--fuse-qkv` makes it. Gemma 4's layers that share a cache have unused keys and values there."""
    tensors = dict(file.tensors)
    for name, queries in file.tensors.items():
        if ".attn_q." not in name:
            continue
        parts = [tensors.pop(name.replace("attn_q", f"attn_{part}"), None) for part in "qkv"]
        if parts[1] is None:
            parts[1:] = [replace(queries, shape=(queries.rows // 2, queries.shape[1]))] * 2
        data = b"".join([await part.read_rows(0, part.rows) for part in parts])
        shape, name = (sum(part.shape[0] for part in parts), *queries.shape[1:]), name.replace("attn_q", "attn_qkv")
        row_bytes, source = len(data) if len(shape) == 1 else queries.row_bytes, MemorySource(file.name, data)
        tensors[name] = replace(queries, name=name, shape=shape, row_bytes=row_bytes, source=source, offset=0)
    assert len(tensors) < len(file.tensors)
    return replace(file, tensors=tensors)


@pytest.mark.parametrize("family", ["qwen2", "qwen35", "gemma4", "gpt_oss"])
async def test_fused_projections_give_the_same_logits_on_the_cpu(family):
    file = await model(family)
    np.testing.assert_array_equal(await logits(await with_fused_projections(file), family), await logits(file, family))


async def test_a_fused_prediction_head_has_the_same_matrices():
    file = await model("qwen35")
    graphs = [describe_model(form, Use(drafts=True)).graph for form in (file, await with_fused_projections(file))]
    assert graphs[1].companions
    for separate, fused in zip(*(graph.matrices for graph in graphs), strict=True):
        np.testing.assert_array_equal(await read_floats(fused), await read_floats(separate))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
async def test_suppressed_tokens_cannot_be_drawn(device):
    file = await model("gemma4_moe")
    usual = await logits(file, "gemma4_moe")
    likeliest = usual.argmax(axis=1).tolist()
    suppressing = replace(file, metadata={**file.metadata, SUPPRESS: [*likeliest, -1, 10**6]})
    changed = await logits(suppressing, "gemma4_moe", device)
    assert (changed[:, likeliest] < -1e8).all()
    np.testing.assert_allclose(np.delete(changed, likeliest, axis=1), np.delete(usual, likeliest, axis=1), atol=0.04)


async def test_suppressed_tokens_must_be_ids():
    file = await model("gemma4_moe")
    with pytest.raises(ModelError, match=f"{SUPPRESS} must be a list of token ids"):
        describe_model(replace(file, metadata={**file.metadata, SUPPRESS: ["<audio|>"]}))


@pytest.mark.parametrize(
    ("family", "name"), [("qwen2", "blk.0.attn_q.scale"), ("qwen3moe", "blk.0.ffn_gate_inp.scale")]
)
async def test_a_scale_that_would_be_ignored_is_refused(family, name):
    file = await model(family)
    scale = replace(file.tensors["output_norm.weight"], name=name, shape=(1,), row_bytes=4)
    with pytest.raises(ModelError, match=f"{name} is a separate scale"):
        describe_model(replace(file, tensors={**file.tensors, name: scale}))


def test_gemmas_markers_are_read_whatever_their_type_and_no_space_follows_them():
    markers, metadata = ["<start_of_turn>", "<start_of_image>", "<end_of_image>"], character_metadata("llama")
    for key, values in {"tokens": markers, "token_type": [NORMAL] * 3, "scores": [0.0] * 3}.items():
        metadata[f"tokenizer.ggml.{key}"] += values
    tokenizer = load_tokenizer(metadata, "gemma.gguf")
    pieces = ["<start_of_turn>", "a", "<start_of_image>", "<end_of_image>"]
    assert tokenizer.encode("".join(pieces), special=True) == list(map(metadata["tokenizer.ggml.tokens"].index, pieces))


def test_bert_frames_a_text_with_its_own_marks_whatever_ids_the_file_names():
    tokens = ["[PAD]", "[unused1]", "[unused2]", "[CLS]", "[SEP]", "▁tea"]
    keys = {"model": "bert", "tokens": tokens, "bos_token_id": 0, "eos_token_id": 2, "seperator_token_id": 4}
    tokenizer = load_tokenizer({f"tokenizer.ggml.{key}": value for key, value in keys.items()}, "bert.gguf")
    assert tokenizer.with_eos(tokenizer.with_bos(tokenizer.encode("tea", special=False))) == [3, 5, 4]
