"""Say what a file is when it is not the model file that was expected."""

from shaderlm.errors import ModelError
from shaderlm.weights.source import ByteSource

_SNIFF_BYTES = 512
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`",
    b"PK\x03\x04": "a ZIP archive or a PyTorch checkpoint. Use a GGUF or safetensors version of the model",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    **dict.fromkeys([b"lmgg", b"fmgg", b"tjgg"], "in the old GGML format. Use a GGUF version of the model"),
}


async def wrong_kind(source: ByteSource, expected: str) -> ModelError:
    """The error for a file that does not begin as `expected`, such as "a GGUF file", would."""
    head = await source.read(0, min(source.size, _SNIFF_BYTES))
    return ModelError(f"{source.name} is {_describe(head) or f'not {expected}'}.")


def _looks_like_html(head: bytes) -> bool:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return text.startswith(b"<") and any(tag in text for tag in (b"<!doctype", b"<html", b"<head", b"<body"))


def _describe(head: bytes) -> str | None:
    if not head:
        return "empty"
    if _looks_like_html(head):
        return "an HTML page, not a model. Use the link that downloads the file, not the page about it"
    if head.count(0) == _SNIFF_BYTES:
        return "filled with zeros, as an unfinished download can be. Download it again"
    return next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)
