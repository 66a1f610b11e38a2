"""An encoder on the page's adapter. The language model stays on NumPy, which spares compiling it."""

_CHAT = """
import shaderlm

async with await shaderlm.load([await fetch_blob(url) for url in urls], device="cpu") as engine:
    runner = engine._pipeline.attachments.runners[kind]
    runner.device = "gpu"
    reply = await engine.chat(messages, **options)
    device = runner.backend.device.label
device, reply.usage.prompt_tokens, [(each.id, each.logprob) for each in reply.tokens[0].top_logprobs]
"""


def chat_with_encoder_in_page(page, files, kind, messages, options):
    """The encoder's device, the prompt's length, and the first token's top logprobs by id."""
    urls = [page.serve(path) for path in files]
    device, prompt_tokens, logprobs = page.run(_CHAT, urls=urls, kind=kind, messages=messages, options=options)
    return device, prompt_tokens, dict(logprobs)
