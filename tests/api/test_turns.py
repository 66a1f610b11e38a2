"""Chats on models whose state cannot be rewound: a hybrid, and one with window layers."""

from itertools import pairwise

import numpy as np
import pytest

import shaderlm
from shaderlm.graph.caches import RING_SLACK
from tests.support.random_gguf import random_gguf
from tests.support.serving import TEMPLATE, user

SYSTEM = {"role": "system", "content": "Answer as a harbour master would. " * 6}
QUESTIONS = ["When is high water at Oban? " * 4, "And at Wick? " * 4, "Thanks."]
ONE_WORD = 300
OPTIONS = {"enable_thinking": True, "max_tokens": 12, "seed": 1, "logprobs": True}


def logprobs(reply):
    return [token.logprob.logprob for token in reply.tokens]


@pytest.mark.parametrize(
    ("family", "published", "first_thought"),
    [
        ("qwen35", None, 12),
        ("qwen35", "Qwen3.5-4B.jinja", 12),
        ("gemma4_moe", None, RING_SLACK + 30),  # too long for a window to be rewound
        ("gemma4", "google-gemma-4-31B-it.jinja", 12),
    ],
)
async def test_turns_with_thinking_reuse_the_prompt_and_match_a_cold_run(request, family, published, first_thought):
    template = TEMPLATE
    if published:
        template = (request.getfixturevalue("shared") / "templates" / published).read_text("utf-8")

    async def load():
        return await shaderlm.load(await random_gguf(family), device="cpu", ctx_size=2048, chat_template=template)

    messages, turns = [SYSTEM], []
    async with await load() as engine:
        for question in QUESTIONS:
            messages = messages + user(question)
            options = OPTIONS if turns else OPTIONS | {"max_tokens": first_thought, "logit_bias": {ONE_WORD: 100}}
            turns.append((messages, await engine.chat(messages, **options)))
            messages = [*messages, {"role": "assistant", "content": "At noon.", "reasoning_content": "See the table."}]
        new_chat = await engine.chat([SYSTEM, *user("Who are you?")], **OPTIONS)
    assert turns[0][1].usage.completion_tokens == first_thought
    assert new_chat.usage.cached_tokens > 0.7 * new_chat.usage.prompt_tokens

    for (_, before), (messages, reply) in pairwise(turns):
        assert reply.usage.cached_tokens >= 0.9 * before.usage.prompt_tokens
        async with await load() as engine:
            cold = await engine.chat(messages, **OPTIONS)
        assert (cold.usage.cached_tokens, cold.token_ids) == (0, reply.token_ids)
        np.testing.assert_allclose(logprobs(reply), logprobs(cold), atol=0.01)
