"""Generated tokens to text, as they arrive."""

import codecs

from shaderlm.text.tokenizer import Tokenizer


class Detokenizer:
    """Holds back a character until its last byte has come. Bytes that are not UTF-8 become U+FFFD."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token: int) -> str:
        return self._decoder.decode(self._tokenizer.token_bytes(token))

    def flush(self) -> str:
        """Release what is held, at the end of the output."""
        return self._decoder.decode(b"", final=True)
