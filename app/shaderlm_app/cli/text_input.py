"""Text from files and pipes, in the encodings that people's editors and shells write."""

import codecs
import locale
import os
import sys
import threading
from pathlib import Path

from shaderlm import limits
from shaderlm.errors import ShaderLMError
from shaderlm_app.cli.terminal import note

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# The code pages of Windows and its console, which is where text that is not Unicode comes from.
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp850", "cp866", "mac_roman"]
_LEGACY += ["cp932", "gb18030", "cp949", "big5", "koi8_r", "euc_jp"]
_CHUNK = 1 << 16


def decode_text(data: bytes, name: str) -> str:
    if len(data) > limits.MAX_TEXT_INPUT_BYTES:
        raise ShaderLMError(f"{name} is larger than the limit of {limits.MAX_TEXT_INPUT_BYTES >> 20} MiB.")
    encoding = _unicode_encoding(data) or _legacy_encoding(data, name)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ShaderLMError(f"{name} is not valid {encoding.upper()} text at byte {error.start:,}.") from error
    if "\0" in text:
        raise ShaderLMError(f"{name} is binary data, not text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unicode_encoding(data: bytes) -> str | None:
    if marked := next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None):
        return marked
    text = data.decode(errors="ignore")
    invalid_bytes = len(data) - len(text.encode())
    # UTF-16 without a mark shows in the zero halves of its spaces and Latin letters. In UTF-8 a few are just strays.
    even, odd = data[::2].count(0), data[1::2].count(0)
    strays = 0 if invalid_bytes else 1 + len(data) // 32
    if len(data) % 2 == 0 and max(even, odd) > max(8 * min(even, odd), strays):
        return "utf-16-le" if odd > even else "utf-16-be"
    # Mostly valid multi-byte characters mean damaged UTF-8, which a guess would garble.
    is_utf8 = len(text) - len(text.encode("ascii", "ignore")) >= 4 * invalid_bytes
    return "utf-8" if is_utf8 or even or odd else None


def _legacy_encoding(data: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=_LEGACY, preemptive_behaviour=False)
    if not (best := matches.best()):
        raise ShaderLMError(f"{name} is not text in a known encoding. Save it as UTF-8.")
    # Short texts fit many code pages equally well. Then this machine's own is the likeliest, and next the Western one.
    fitting = {page for match in matches if match.chaos <= best.chaos for page in match.could_be_from_charset}
    encoding = next((page for page in (locale.getencoding(), "cp1252") if page in fitting), best.encoding)
    note(f"{name} is not UTF-8; reading it as {encoding}.")
    return encoding


def read_text_file(path: Path) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(limits.MAX_TEXT_INPUT_BYTES + 1), str(path))


def stdin_is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


class PipedInput:
    """Standard input, read in the background from the moment that this is made."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._begun = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        try:
            # Not through sys.stdin: its lock, held by this thread, would abort the interpreter's exit.
            while sys.stdin and (chunk := os.read(sys.stdin.fileno(), _CHUNK)):
                self._data += chunk
                self._begun.set()
                if len(self._data) > limits.MAX_TEXT_INPUT_BYTES:
                    break
        except OSError:
            pass  # opened for writing only, as under nohup: there is no input
        finally:
            self._begun.set()

    def begins_within(self, seconds: float) -> bool:
        return self._begun.wait(seconds)

    def data(self) -> bytes:
        while self._reader.is_alive():
            self._reader.join(0.2)  # on Windows, Ctrl-C does not end a wait that has no time limit
        if len(self._data) > limits.MAX_TEXT_INPUT_BYTES:
            raise ShaderLMError(f"The input is larger than the limit of {limits.MAX_TEXT_INPUT_BYTES >> 20} MiB.")
        return bytes(self._data)

    def text(self) -> str:
        return decode_text(self.data(), "The input")
