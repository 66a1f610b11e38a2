"""What the coding agents send, as kept in `requests/`, and the model that answers them."""

import json
from pathlib import Path

from tests.support.serving import scripted

ANSWER = "The note says that the tide is in."
AGENTS = {path.stem: json.loads(path.read_text("utf-8")) for path in sorted(Path(__file__).parent.glob("requests/*"))}

_FREE_FORM = ("parameters", "input_schema", "client_metadata")


def bodies(agent):
    return [AGENTS[agent]["common"] | turn for turn in AGENTS[agent]["turns"]]


def note_reader(folder, calls, template):
    """A model that makes the calls at `<cue0>`, and answers once their results hold `<cue1>` several times."""
    blocks = (f"<tool_call>{json.dumps({'name': name, 'arguments': calls[name]})}</tool_call>" for name in calls)
    scripts = {"call": "<think>Read it.</think>" + "".join(blocks), "answer": f"<think>Got it.</think>{ANSWER}"}
    return scripted(folder, scripts, template)


def fields(value, path=""):
    """The path of each field in a request, with the `type` or `role` of whatever holds it."""
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path)}
    if not isinstance(value, dict) or path.endswith(_FREE_FORM):
        return {path}
    kind = value.get("type") or value.get("role")
    path += f"({kind})" if kind else ""
    return {field for key in value for field in fields(value[key], f"{path}.{key}")}
