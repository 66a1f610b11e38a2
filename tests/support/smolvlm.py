"""SmolVLM-256M, and a real photo: the US Navy's portrait of Grace Hopper, which comes with matplotlib."""

from pathlib import Path

from matplotlib import cbook

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PHOTO = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
QUESTION = "Describe this picture."
REPLY_TOKENS = 12
RECORDING = Path(__file__).resolve().parents[1] / "fixtures" / "smolvlm.json"
