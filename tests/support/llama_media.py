"""llama.cpp's multimodal tools."""

import subprocess

from tests.support.models import llama_tool

LLAMA_ON_CPU = ["--device", "none", "--no-mmproj-offload", "--threads", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]


def assert_llama_cpp_accepts(model, mmproj, *media):
    command = [llama_tool("llama-mtmd-cli"), "-m", model, "--mmproj", mmproj, *media, *LLAMA_ON_CPU]
    done = subprocess.run(
        [*command, "-p", "Look", "-n", "2", "--jinja", "--no-warmup"], capture_output=True, timeout=60
    )
    assert done.returncode == 0, done.stderr[-2000:]
