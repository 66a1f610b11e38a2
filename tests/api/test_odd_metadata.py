"""Whatever a file's metadata holds, the model answers or is refused in one line."""

import math
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import shaderlm
from shaderlm.weights.gguf_reader import open_gguf
from shaderlm.weights.source import MemorySource
from tests.support.fuzzing import examples
from tests.support.random_gguf import random_gguf
from tests.support.random_models import TEMPLATE

FAMILIES = ["gemma4_moe", "gpt_oss", "mistral3", "phi3", "qwen35moe"]
ODD = [None, 0, 1, 3, -1, 2**31, 2**63, True, 1e-45, 3e38, 1e308, math.nan, "", "x", [], [0], [[1]], ["a"], [2**40] * 9]


@pytest.fixture(scope="module")
async def files():
    return {f: await open_gguf([MemorySource("odd.gguf", (await random_gguf(f)).read_bytes())]) for f in FAMILIES}


@examples(100)
@given(family=st.sampled_from(FAMILIES), key=st.integers(0, 999), value=st.sampled_from(ODD))
@example(family="gpt_oss", key="gpt-oss.rope.scaling.yarn_beta_slow", value=1e308)
@example(family="mistral3", key="mistral3.rope.scaling.original_context_length", value=2**63)
async def test_an_odd_value_runs_or_is_refused(files, family, key, value):
    metadata = {**files[family].metadata, "tokenizer.chat_template": TEMPLATE}
    metadata[key if isinstance(key, str) else list(metadata)[key % len(metadata)]] = value
    file = replace(files[family], metadata={name: held for name, held in metadata.items() if held is not None})
    try:
        async with await shaderlm.load(file, device="cpu") as engine:
            assert (await engine.chat("Hé", max_tokens=1)).usage.completion_tokens == 1
    except shaderlm.ShaderLMError as error:
        assert "\n" not in str(error)
