"""Run the `shaderlm` command as a user does: in a process of its own."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "shaderlm_app"]


def shaderlm(*arguments, stdin=b"", env=None, cwd=None, status=0):
    """Standard output and error, as text. The exit status is asserted."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, env={**os.environ, **(env or {})}, cwd=cwd)
    output, errors = (stream.decode().replace("\r\n", "\n") for stream in (done.stdout, done.stderr))
    assert done.returncode == status, errors
    return output, errors


def error_line(*arguments, **options):
    """All that a failing command prints, which must be one line."""
    output, errors = shaderlm(*arguments, status=1, **options)
    assert output == ""
    [line] = errors.splitlines()
    return line
