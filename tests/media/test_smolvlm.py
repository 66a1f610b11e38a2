"""Real weights on a real photo, against Transformers (tests/fixtures/record_smolvlm.py)."""

import json

from tests.support.models import smollm2_folder
from tests.support.pictures import picture_part
from tests.support.serving import serve_model, user
from tests.support.smolvlm import PHOTO, QUESTION, RECORDING, REPLY_TOKENS, SMOLVLM


async def test_smolvlm_describes_a_photo_as_in_transformers():
    expected = json.loads(RECORDING.read_bytes())
    asked = {detail: user([picture_part(PHOTO.read_bytes(), detail=detail), QUESTION]) for detail in ("low", "high")}
    async with serve_model(smollm2_folder(SMOLVLM), quantize="none") as served:
        for detail, messages in asked.items():
            assert (await served.http.post("/tokenize", json={"messages": messages})).json()["tokens"] == expected[
                detail
            ]
        reply = await served.engine.chat(asked["low"], temperature=0, max_tokens=REPLY_TOKENS)
    assert reply.content.strip() == expected["reply"].strip() and "uniform" in reply.content
