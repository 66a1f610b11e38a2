"""Model-written samples of each family's output, and what each must parse to."""

import json
from pathlib import Path

from shaderlm.text.output.transcript import CallArguments, CallStart, Content, Reasoning

CASES = [json.loads(line) for line in (Path(__file__).parent / "output_cases.jsonl").read_text("utf-8").splitlines()]


def comparable(reasoning, content, calls):
    """A result in the form of a case's `expect`. Arguments are compared as JSON, where `true` is not `1`."""
    return (
        (reasoning or "").strip(),
        (content or "").strip(),
        [(name, json.dumps(args, sort_keys=True)) for name, args in calls],
    )


def expected(case):
    expect = case["expect"]
    return comparable(
        expect["reasoning"], expect["content"], [(c["name"], c["arguments"]) for c in expect["tool_calls"]]
    )


def parse(parser, chunks, cut_off=False):
    """Reasoning, content, and each call's name and argument text."""
    events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.end(cut_off)
    starts = [event for event in events if isinstance(event, CallStart)]
    assert [start.index for start in starts] == list(range(len(starts)))
    pieces = [event for event in events if isinstance(event, CallArguments)]
    return (
        "".join(event.text for event in events if isinstance(event, Reasoning)),
        "".join(event.text for event in events if isinstance(event, Content)),
        [(start.name, "".join(piece.text for piece in pieces if piece.index == start.index)) for start in starts],
    )
