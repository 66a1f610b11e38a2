"""What llama.cpp makes of a GGUF file and a prompt."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np


def llama_logits(program, model, prompt, context=0):
    """The prompt's tokens, and the logits after the last. `program` is llama-debug; context 0 is the model's own."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--save-logits", "--logits-output-dir", folder, "--no-escape", "--no-warmup", "--threads", "1"]
        options += ["--ctx-size", str(context), "--flash-attn", "off"]  # its flash attention sums in f16
        done = subprocess.run([program, "-m", model, "-p", prompt, *options], capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
        stem = Path(folder, f"llamacpp-{Path(model).stem}")
        return np.fromfile(f"{stem}-tokens.bin", np.int32).tolist(), np.fromfile(f"{stem}.bin", np.float32)
