"""Model-written samples of each family's output, and what each must parse to."""

import json
from pathlib import Path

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
