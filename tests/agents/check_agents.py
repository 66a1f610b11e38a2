"""Each real coding agent completes a tool round trip against a scripted model, with the settings that we print.

Not part of the default run: it needs Linux, and the agents from their makers' npm packages.

    npm install --prefix DIR opencode-ai @openai/codex @anthropic-ai/claude-code
    python -m tests.agents.check_agents DIR [NAME ...] [--record FOLDER]

The check moves into a new network namespace that has only loopback, and gives each agent an empty HOME and a cleared
environment. `--record` saves the agents' requests, to compare with the shapes in `requests/`.
"""

import argparse
import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import shaderlm
from shaderlm_app.server import ServerSettings, application
from tests.support.serving import TEMPLATE, scripted, serve

ANSWER = "The note says that the tide is in."
CONTEXT = 65536
KEY = "a-key-for-this-check"
# A byte is a token here. The model is shown only the tools' names and the ends of long messages, to keep it quick.
BRIEF_TEMPLATE = TEMPLATE.replace(
    "tool.function | tojson", "tool.function.name ~ tool.function.description[:20]"
).replace("{{ message.content }}", "{{ message.content if '<cue' in message.content else message.content[-300:] }}")


def call(name, **arguments):
    return f"<think>Read it.</think><tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def plan(name, home, project, prompt):
    """Where the settings go, the command, and the call that makes the agent read the note."""
    note = str(project / "note.txt")
    return {
        "claude": (
            project / "shaderlm.json",
            ["--settings", "shaderlm.json", "--print", "--output-format", "json", prompt],
            call("Read", file_path=note),
        ),
        "opencode": (project / "opencode.json", ["run", prompt], call("read", filePath=note)),
        "codex": (
            home / ".codex" / "config.toml",
            ["exec", "--skip-git-repo-check", prompt],
            call("exec_command", cmd="cat note.txt"),
        ),
    }[name]


async def run(*command, **options):
    process = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )
    try:
        async with asyncio.timeout(180):
            out, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, f"{command[0]} failed:\n{out.decode()}\n{errors.decode()}"
    return out.decode()


async def check(name, programs, folder, requests):
    home, project = folder / "home", folder / "project"
    settings, arguments, reads_note = plan(name, home, project, "What does note.txt say? <cue0>")
    for made in (home, project, settings.parent):
        made.mkdir(parents=True, exist_ok=True)
    model = scripted(folder, {"call": reads_note, "answer": ANSWER}, BRIEF_TEMPLATE)
    # Only the note holds the answer's cue, often enough to outweigh the first.
    (project / "note.txt").write_text(model.cues["answer"] * 9 + "\n")
    handle = application.handle

    async def recording(engine, method, path, headers, body):
        response = await handle(engine, method, path, headers, body)
        request = {"method": method, "path": path, "headers": dict(headers), "body": json.loads(body or "null")}
        requests.append(request | {"status": response.status})
        return response

    engine = await shaderlm.load(model.path, device="cpu", ctx_size=CONTEXT)
    with patch.object(application, "handle", recording):
        async with serve(engine, ServerSettings(port=0, api_key=KEY)) as served:
            options = ("--url", served.server.url, "--api-key", KEY)
            settings.write_text(await run(sys.executable, "-m", "shaderlm_app", "agent", name, *options))
            path = os.pathsep.join([str(Path(shutil.which("node")).parent), os.defpath])
            out = await run(programs / name, *arguments, cwd=project, env={"HOME": str(home), "PATH": path})
            stats = served.generator.stats()
    assert ANSWER in out, out
    assert all(request["status"] == 200 for request in requests), [(r["path"], r["status"]) for r in requests]
    if name == "claude":
        assert json.loads(out)["modelUsage"]["scripted"]["contextWindow"] == CONTEXT
    print(
        f"{name}: passed; {len(requests)} requests, {stats.cached_tokens} of {stats.prompt_tokens} prompt tokens cached"
    )


def isolate():
    if not os.environ.get("SHADERLM_ISOLATED"):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        command = ["unshare", "--net", *as_root, sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"SHADERLM_ISOLATED": "1"})
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the namespace has more than loopback"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("installed", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", default=["claude", "opencode", "codex"])
    parser.add_argument("--record", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    isolate()
    for name in given.names:
        requests = []
        with tempfile.TemporaryDirectory() as folder:
            try:
                asyncio.run(check(name, given.installed.resolve() / "node_modules" / ".bin", Path(folder), requests))
            finally:
                if given.record:
                    (given.record / f"{name}.json").write_text(json.dumps(requests, indent=1))


if __name__ == "__main__":
    main()
