"""OpenAI's Responses protocol, through its SDK."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.serving import WEATHER, responses_tools, user

EVENT = TypeAdapter(ResponseStreamEvent)
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
MAPS = {"type": "namespace", "name": "maps", "description": "Maps.", "tools": [{"type": "function", "name": "find"}]}


async def checked_events(api, **request):
    events = await api.events("/v1/responses", {"temperature": 0} | request)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for event in events:
        EVENT.validate_python(event)
    return events


async def test_events_come_in_order_and_fit_the_sdk_types(api, model):
    events = await checked_events(api, input=model.cues["calls"], tools=responses_tools(WEATHER | {"strict": False}))
    kinds = [event["type"].removeprefix("response.") for event in events]

    def item(*inside):
        return ["output_item.added", *inside, "output_item.done"]

    def text(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    call = item("function_call_arguments.delta", "function_call_arguments.done")
    assert [kind for at, kind in enumerate(kinds) if kind != kinds[at - 1]] == [
        *("created", "in_progress", *text("reasoning_text"), *text("output_text")),
        *(*call, *call, *text("output_text"), "completed"),
    ]
    response = events[-1]["response"]
    assert response["output"] == [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert response["usage"]["output_tokens"] == len(response["token_ids"]) == len(model.pieces["calls"]) + 1


async def test_custom_and_namespace_tools_and_their_results(api, model, sampled):
    tools = [PATCH, MAPS, {"type": "web_search"}]
    async with api.openai.responses.stream(
        model="any", input=model.cues["patch"], tools=tools, temperature=0
    ) as stream:
        patch, find = (await stream.get_final_response()).output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", "*** Begin\n+é")
    assert (find.type, find.namespace, find.name, find.arguments) == ("function_call", "maps", "find", "{}")
    history = [
        {"role": "user", "content": [{"type": "input_text", "text": model.cues["plain"]}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        patch.to_dict(),
        find.to_dict(),
        {"type": "web_search_call", "id": "ws"},
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "patched"},
        {"type": "function_call_output", "call_id": find.call_id, "output": [{"type": "input_text", "text": "found"}]},
    ]
    await api.openai.responses.create(model="any", input=history, tools=tools, instructions="Be kind.")
    prompt = await api.text_of(sampled[-1].prompt)
    assert "start: /.+/" in prompt
    assert "About all maps.* tools: Maps." in prompt
    assert prompt.endswith(
        f"[system]\nBe kind.</s>[user]\n{model.cues['plain']}</s>[assistant]\n<think>Hm.</think>"
        '<tool_call>{"name": "patch", "arguments": {"input": "*** Begin\\n+é"}}</tool_call>'
        '<tool_call>{"name": "maps.find", "arguments": {}}</tool_call></s>'
        "[tool]\npatched</s>[tool]\nfound</s>[assistant]\n"
    )


async def test_tools_can_come_as_an_input_item(api, model):
    items = [{"type": "additional_tools", "role": "developer", "tools": [PATCH, MAPS]}, *user(model.cues["patch"])]
    response = await api.openai.responses.create(model="any", input=items, temperature=0)
    assert [item.name for item in response.output] == ["patch", "find"]


async def test_the_output_limit_leaves_the_response_incomplete(api, model):
    request = {"input": model.cues["emoji"], "tools": responses_tools(WEATHER), "max_output_tokens": 2}
    last = (await checked_events(api, **request))[-1]
    assert last["type"] == "response.incomplete"
    whole = await api.openai.responses.create(model="any", temperature=0, **request)
    for response in (Response.model_validate(last["response"]), whole):
        assert (response.incomplete_details.reason, response.output[0].status) == ("max_output_tokens", "incomplete")


async def test_logprobs(api, model):
    request = {"input": model.cues["plain"], "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    events = await checked_events(api, **request)
    streamed = [entry for e in events if e["type"] == "response.output_text.delta" for entry in e["logprobs"]]
    response = events[-1]["response"]
    assert streamed == response["output"][0]["content"][0]["logprobs"] == response["logprobs"]
    assert [bytes(entry["bytes"]) for entry in streamed] == [*model.pieces["plain"], b""]


async def test_overflow_is_a_failed_response_in_a_stream_and_else_a_400(api):
    created, failed = await api.events("/v1/responses", {"input": "x" * 16384})
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="maximum context length") as caught:
        await api.openai.responses.create(model="any", input="x" * 16384)
    assert caught.value.code == "context_length_exceeded"
