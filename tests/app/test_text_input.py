import pytest

from shaderlm import limits
from shaderlm.errors import ShaderLMError
from shaderlm_app.cli.text_input import decode_text

WESTERN = "Résumé du café : ça coûte 5 €, voilà.\nMerci à vous.\n"
RUSSIAN = "Пожалуйста, переведите это письмо на английский язык и сократите его.\n"
JAPANESE = "この文章を英語に翻訳して、短くまとめてください。\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_unicode_is_read_in_silence(encoding, newline, capsys):
    for text in (WESTERN, RUSSIAN, JAPANESE):
        assert decode_text(text.replace("\n", newline).encode(encoding), "notes") == text
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "encoding"), [(WESTERN, "cp1252"), ("café", "cp1252"), (RUSSIAN, "cp1251"), (JAPANESE, "cp932")]
)
def test_code_page_is_guessed_and_named(text, encoding, capsys):
    assert decode_text(text.encode(encoding), "notes") == text
    assert f"reading it as {encoding}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x7fELF\x02\x01\x01" + bytes(20), "binary data"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\0", "not valid UTF-8 text at byte 0"),
        (RUSSIAN.encode()[:-3], "not valid UTF-8"),
        (b"a" * 1001, "larger than the limit"),
    ],
)
def test_what_is_not_text_is_refused(data, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_INPUT_BYTES", 1000)
    with pytest.raises(ShaderLMError, match=f"^notes .*{message}"):
        decode_text(data, "notes")


@pytest.mark.parametrize("data", [b"Hello\0", "Déjà vu, and a long line of text after it.\0\n".encode() * 2])
def test_a_stray_zero_does_not_make_text_utf16(data):
    with pytest.raises(ShaderLMError, match="binary data"):
        decode_text(data, "The input")
