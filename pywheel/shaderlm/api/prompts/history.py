"""Reshapes any conversation into one that the template renders in full."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from shaderlm.api.prompts.abilities import Abilities, assistant_message
from shaderlm.api.requests import Message, Tool
from shaderlm.text.output import json_text

# Claude Code changes this line on every request, which would defeat the prefix cache.
_BILLING_LINE = re.compile(r"^x-anthropic-billing-header:.*\n*", re.MULTILINE)


def tidy(messages: Iterable[Message]) -> list[Message]:
    """Drop what says nothing, merge neighbours, and pair each tool result with a call."""
    cleaned = (replace(m, text=_BILLING_LINE.sub("", m.text)) if m.role == "system" else m for m in messages)
    said = (m for m in cleaned if m.text or m.reasoning or m.calls or m.role in ("user", "tool"))
    return merge_neighbours(_pair_results(merge_neighbours(said)))


def merge_neighbours(messages: Iterable[Message]) -> list[Message]:
    merged: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "tool":
            merged += run
        else:
            text, reasoning = _join(m.text for m in run), _join(m.reasoning for m in run)
            merged.append(Message(role, text, reasoning, tuple(call for m in run for call in m.calls)))
    return merged


def _join(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _pair_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Every call gets an id. A result with no id of theirs answers the next open call, or else is user text."""
    open_calls: dict[str, None] = {}
    for position, message in enumerate(messages):
        if message.role != "tool":
            calls = tuple(replace(c, id=c.id or f"call_{position}_{i}") for i, c in enumerate(message.calls))
            open_calls = dict.fromkeys(call.id for call in calls) if message.role == "assistant" else open_calls
            yield replace(message, calls=calls)
        elif open_calls:
            call_id = message.call_id if message.call_id in open_calls else next(iter(open_calls))
            del open_calls[call_id]
            yield replace(message, call_id=call_id)
        else:
            yield Message("user", message.text)


def fit(messages: Sequence[Message], abilities: Abilities) -> list[dict[str, Any]]:
    """Tidy messages, as the template takes them."""
    keeps_system = abilities.system and (abilities.system_after_calls or messages[-1].role != "tool")
    # A late system message stays where it is, as user text if need be: to move it would change the cached prefix.
    messages = merge_neighbours(
        replace(m, role="user") if m.role == "system" and not (abilities.late_system if at else keeps_system) else m
        for at, m in enumerate(messages)
    )
    if not abilities.parallel_calls:
        messages = list(_one_call_each(messages))
    if abilities.alternates:
        messages = list(_alternating(messages))
    names: dict[str, str] = {}
    return [_template_message(message, names, abilities) for message in messages]


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    at = 0
    while at < len(messages):
        message, at = messages[at], at + 1
        if len(message.calls) < 2:
            yield message
            continue
        results = {}
        while at < len(messages) and messages[at].role == "tool":
            results[messages[at].call_id], at = messages[at], at + 1
        for index, call in enumerate(message.calls):
            yield Message("assistant", calls=(call,)) if index else replace(message, calls=(call,))
            if call.id in results:
                yield results.pop(call.id)
        yield from results.values()


def _alternating(messages: Iterable[Message]) -> Iterator[Message]:
    """Fill in a blank turn where one is missing. Calls and their results count as no turn."""
    last = "assistant"
    for message in messages:
        if message.role in ("user", "assistant") and not message.calls:
            if message.role == last:
                yield Message("user" if last == "assistant" else "assistant", " ")
            last = message.role
        yield message


def _template_message(message: Message, names: dict[str, str], abilities: Abilities) -> dict[str, Any]:
    def call_id(given: str) -> str:
        return given if abilities.long_call_ids else _short_id(given)

    if message.role == "tool":
        name = names.get(message.call_id, "")
        return {"role": "tool", "content": message.text, "name": name, "tool_call_id": call_id(message.call_id)}
    if message.role != "assistant":
        return {"role": message.role, "content": message.text}
    text, reasoning = message.text, message.reasoning
    if message.calls and abilities.reasoning_field == "thinking":  # gpt-oss refuses to have both beside a call
        text, reasoning = "", _join([reasoning, text])
    rendered = assistant_message(text, reasoning, abilities.reasoning_field)
    if message.calls:
        names.update({call.id: call.name for call in message.calls})
        rendered["tool_calls"] = [
            {"id": call_id(call.id), "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
    return rendered


def _short_id(given: str) -> str:
    """Mistral takes only nine letters and digits."""
    if re.fullmatch("[A-Za-z0-9]{9}", given):
        return given
    return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]


def declaration(tool: Tool, abilities: Abilities) -> dict[str, Any]:
    """A tool as templates take it. A parameter that the template would leave out is told in the description."""
    schema, description = tool.parameters.value, tool.description
    properties = schema.get("properties")
    if isinstance(properties, dict):
        for key in sorted(abilities.hidden_parameters & properties.keys()):
            description += f"\nIt also has the parameter `{key}`: {json_text.encode(properties[key])}"
        if not abilities.typed_defaults:
            schema = {**schema, "properties": {key: _with_text_default(each) for key, each in properties.items()}}
    return {"type": "function", "function": {"name": tool.name, "description": description, "parameters": schema}}


def _with_text_default(schema: Any) -> Any:
    """gpt-oss's template joins the default of a choice to its own text, which fails for anything but a string."""
    is_choice = isinstance(schema, dict) and (schema.get("enum") or schema.get("oneOf"))
    if is_choice and not isinstance(schema.get("default", ""), str):
        return {**schema, "default": json_text.encode(schema["default"])}
    return schema
