"""However a request is batched, chunked, cached or preempted, it gets the logits of a cold run on its own."""

import pytest

from shaderlm.engine.requests import Prefill, Sampling, Token
from shaderlm.graph.step import PAGE_TOKENS
from tests.engine.helpers import (
    CACHE_TOKENS,
    STEP_TOKENS,
    TINY,
    Reply,
    asking,
    assert_as_if_alone,
    new_prompt,
    start,
    together,
)


async def test_one_wrong_token_far_back_is_beyond_the_tolerance(generator, tiny):
    prompt = new_prompt(120)
    reply = await Reply(generator, asking(prompt, 3))
    await assert_as_if_alone(tiny, reply)
    prompt[5] = (prompt[5] + 1) % TINY.vocab
    with pytest.raises(AssertionError):
        await assert_as_if_alone(tiny, reply)


async def test_long_prompt_is_read_in_chunks(generator, tiny):
    reply = await Reply(generator, asking(new_prompt(70), 20))
    assert [event.done for event in reply.of_type(Prefill)] == [*range(reply.cached, 70, STEP_TOKENS), 70]
    assert (len(reply.tokens), reply.reason) == (20, "max_tokens")
    await assert_as_if_alone(tiny, reply)


async def test_requests_join_and_leave_at_any_step(generator, tiny):
    steps, replies = generator.stats().steps, []
    for length, max_tokens in [(3, 30), (17, 9), (1, 25), (33, 2), (16, 17)]:
        replies.append(Reply(generator, asking(new_prompt(length), max_tokens)))
        await replies[-1].until(lambda event: isinstance(event, Token))
    for reply in replies:
        await reply
    assert [len(reply.tokens) for reply in replies] == [30, 9, 25, 2, 17]
    assert generator.stats().steps - steps < 60  # of 83 tokens
    await assert_as_if_alone(tiny, *replies)


async def test_each_stream_keeps_its_own_sampler_and_seed(generator):
    settings = [
        Sampling(temperature=0),
        Sampling(seed=1),
        Sampling(seed=2, top_k=5, temperature=2),
        Sampling(seed=3, presence_penalty=2, repetition_penalty=1.5),
    ]
    prompt = new_prompt(4)
    requests = [asking(prompt, 12, sampling=sampling) for sampling in settings]
    alone = [(await Reply(generator, request)).tokens for request in requests]
    assert [reply.tokens for reply in await together(generator, requests)] == alone
    assert len(set(map(tuple, alone))) == len(settings)


async def test_second_turn_costs_only_its_new_tokens_even_after_a_side_request(generator, tiny):
    first = await Reply(generator, asking(new_prompt(50), 9))
    await Reply(generator, asking(new_prompt(40), 5))
    second = await Reply(generator, asking([*first.request.prompt, *first.tokens, *new_prompt(6)], 5))
    assert second.cached == 50 + 9 - 1  # the last token of a reply is drawn, but not computed
    await assert_as_if_alone(tiny, second)


@pytest.mark.parametrize("kept", [5, PAGE_TOKENS, 2 * PAGE_TOKENS + 7, 49])
async def test_rewritten_turn_hits_up_to_the_change_and_leaves_the_original_intact(generator, tiny, kept):
    prompt = new_prompt(50)
    await Reply(generator, asking(prompt, 2))
    changed = await Reply(generator, asking([*prompt[:kept], (prompt[kept] + 1) % TINY.vocab, *new_prompt(3)], 4))
    again = await Reply(generator, asking(prompt, 4))
    assert (changed.cached, again.cached) == (kept, 49)
    await assert_as_if_alone(tiny, changed, again)


async def test_choices_share_their_prompts_pages(generator, tiny):
    prompt = new_prompt(100)  # four copies would not fit
    preemptions = generator.stats().preemptions
    replies = await together(generator, [asking(prompt, 8, sampling=Sampling(seed=seed)) for seed in range(4)])
    assert all(reply.cached >= 96 for reply in replies[1:])
    assert generator.stats().preemptions == preemptions
    await assert_as_if_alone(tiny, *replies)


async def test_least_recently_used_conversation_goes_first(generator):
    older, newer = new_prompt(80), new_prompt(80)
    for prompt in (newer, older, newer, new_prompt(CACHE_TOKENS - 96 - 1)):
        await Reply(generator, asking(prompt, 1))
    assert (await Reply(generator, asking(newer, 1))).cached == 79
    assert (await Reply(generator, asking(older, 1))).cached <= PAGE_TOKENS


async def test_preemption_goes_unnoticed(generator, tiny):
    preemptions = generator.stats().preemptions
    requests = [asking(new_prompt(length), 70) for length in (30, 31, 32, 33)]
    replies = await together(generator, requests)
    assert generator.stats().preemptions > preemptions
    for reply in replies:
        assert (len(reply.tokens), reply.reason) == (70, "max_tokens")
        assert not any(isinstance(event, Prefill) for event in reply.events[-71:])
    await assert_as_if_alone(tiny, *replies)
    assert (await Reply(generator, requests[-1])).tokens == replies[-1].tokens


async def test_steps_that_ran_past_an_end_token_leave_no_trace(generator, tiny):
    prompt = new_prompt(12)
    endless = (await Reply(generator, asking(prompt, 8))).tokens
    stopped = await Reply(generator, asking(prompt, 30, end_tokens=frozenset([endless[3]])))
    assert (stopped.tokens, stopped.reason) == (endless[: endless.index(endless[3]) + 1], "end_token")
    await assert_as_if_alone(tiny, await Reply(generator, asking([*prompt, *stopped.tokens, *new_prompt(9)], 4)))


async def test_stream_gets_a_token_in_every_step_of_a_long_prompt(generator):
    stream = await Reply(generator, asking(new_prompt(3), 60)).until(lambda event: isinstance(event, Token))
    before = generator.stats()
    await Reply(generator, asking(new_prompt(150), 0))
    after = generator.stats()
    stream.generation.cancel()
    assert after.generated_tokens - before.generated_tokens >= 150 // STEP_TOKENS


@pytest.mark.parametrize("device", ["gpu", "cpu"])
async def test_q8_0_cache_is_shared_and_copied_alike(tiny, device):
    async with start(tiny, device, cache_type="q8_0", prefill_step_size=1) as generator:
        prompt = new_prompt(24)
        await Reply(generator, asking(prompt, 1))
        reply = await Reply(generator, asking([*prompt[:21], (prompt[21] + 1) % TINY.vocab], 6))
    assert reply.cached == 21
    await assert_as_if_alone(tiny, reply, tolerance=0.02, cache_type="q8_0")
