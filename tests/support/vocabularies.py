"""Small vocabularies of our own, as GGUF metadata, and model-written text in many scripts."""

import functools
import itertools
import zlib

import gguf

from shaderlm.text.tokenizer import load_tokenizer
from tests.support.scripted_model import byte_level

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

SAMPLES = {
    "english": "The harbour master said it's late; we'll sail. THEY'RE sure I'D agree, aren't they? 'Tis 'ready'",
    "numbers": "1 22 333 4444 55555 1234567 3.14159 1,000,000 -42 1e10 x86 ²³ ½ Ⅻ ١٢٣٤٥ ४५६७ １２３４ a1b22  7",
    "spaces": "  two   three\t\ttabs \n \n\n\r\n  indent\n\n\n\nend \u00a0no\u2003em\u3000wide\u2028\x85\x0b\x0c x   ",
    "controls": "a\x00b\x01\x1c\x1d\x1e\x1f c\x7f\x80 \u200b\u200d\ufeff\u00ad \ue000 \ufffd",
    "code": 'def fetchHTTPReply(url):\n    return {"a": [1, 2]}  # ok?\n}\n\n//path/to/\n/x $y+=z<<2|~w^`q` </u>\r\n',
    "latin": "Größe, Ärger und ÜBERMUT; l'été à Montréal; ¿Qué año?; İstanbul'da ışık; Việt Nam; cafe\u0301 ǅemal ſ 'ſ",
    "cyrillic and greek": "Съешь ещё этих МЯГКИХ булок, ВотТак. Ξεσκεπάζω την ψυχοφθόρα ΒΔΕΛΥΓΜΊΑ;",
    "chinese and japanese": "今天天气很好，我们去公园吧。東京タワーは「333メートル」です！𠮷野家 ｶﾀｶﾅ",
    "korean": "오늘은 날씨가 좋아서 산책을 했어요. ㅋㅋㅋ 한",
    "right to left": "مَرْحَبًا بالعالم، كيف حالك؟ שָׁלוֹם עולם",
    "indic": "नमस्ते दुनिया, आप कैसे हैं? আমি বাংলায় গান গাই। வணக்கம் உலகம்",
    "southeast asian": "สวัสดีครับ วันนี้อากาศดี ສະບາຍດີ សួស្តី မင်္ဂလာပါ",
    "other scripts": "გამარჯობა Բարեւ ሰላም ᏣᎳᎩ བཀྲ་ཤིས 𐌰𐌱𐌲",
    "emoji": "🦙 hi😀😀 👩‍👩‍👧 🇳🇴 ❤️ 1️⃣ ©®™ ∑x→∞ €5 …—“quoted”",
    "runs": "a" * 1500 + " " * 700 + "=" * 600 + "ab" * 400,
    "markers": "<think>plan</think> <tool_call>\n{}</tool_call><|im_start|>  user\n<|im_start|><|im_start| ▁x > </",
}
SEPARATOR = "<|im_end|>"
CONTROL_TOKENS = ["<s>", "<|endoftext|>", "<|im_start|>", SEPARATOR]
USER_TOKENS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "ink>plan</th"]


def _merges(lines, rounds=3):
    """Join neighbours across every kind of boundary, so that any wrong cut between words changes the ids."""
    merges, known = [], set()
    for _ in range(rounds):
        pairs = {pair for line in lines for pair in itertools.pairwise(line)}
        for pair in sorted(pairs, key=lambda pair: zlib.crc32("\0".join(pair).encode())):
            if "".join(pair) not in known:
                known.add("".join(pair))
                merges.append(pair)
        lines = [["".join(line[start : start + 2]) for start in range(0, len(line), 2)] for line in lines]
        lines = [line for line in lines if all(piece in known or len(piece) == 1 for piece in line)]
    return merges


def _metadata(model, pieces, control, user, **settings):
    kinds = {piece: BYTE if piece.startswith("<0x") else NORMAL for piece in pieces}
    kinds |= dict.fromkeys(control, CONTROL) | dict.fromkeys(user, USER_DEFINED)
    tokens = list(kinds)
    settings = {"bos_token_id": tokens.index(control[0]), "eos_token_id": tokens.index(control[-1]), **settings}
    fields = {"model": model, "tokens": tokens, "token_type": list(kinds.values()), **settings}
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()}


@functools.cache
def _byte_level_pieces():
    merges = _merges([list(byte_level(text.encode())) for text in SAMPLES.values()])
    unreachable = [byte_level(b" harbour")]  # only a pre-tokenizer that looks up whole words finds it
    return [*byte_level(bytes(range(256))), *map("".join, merges), *unreachable], [" ".join(pair) for pair in merges]


def byte_level_metadata(pre="gpt-2", control=CONTROL_TOKENS, user=USER_TOKENS, more=(), **settings):
    """BOS is the first control token and EOS the last. `more` adds ordinary tokens, as bytes."""
    pieces, merges = _byte_level_pieces()
    return _metadata("gpt2", [*pieces, *map(byte_level, more)], control, user, pre=pre, merges=merges, **settings)


def character_metadata(model, **settings):
    """SentencePiece ("llama") or Gemma 4. Emoji and the rarer scripts need its byte tokens."""
    texts = [text.replace(" ", "▁") for name, text in SAMPLES.items() if name not in ("emoji", "other scripts")]
    lines = [list(line) for text in texts for line in text.split("\0")]
    # Most spaces start a word, as in real vocabularies. Those after `>` and `e` do not.
    merges = [(a, b) for a, b in _merges(lines) if not b.startswith("▁") or a[-1] in "▁>e"]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *itertools.chain(*lines), *map("".join, merges), "\n" * 4]
    metadata = _metadata(model, pieces, ["<s>", "</s>", "<unk>", *CONTROL_TOKENS[1:]], USER_TOKENS, **settings)
    if model == "gemma4":
        return metadata | {"tokenizer.ggml.merges": [" ".join(pair) for pair in merges]}
    # Few distinct scores, so that ties are common.
    scores = [-float(zlib.crc32(token.encode()) % 50) for token in metadata["tokenizer.ggml.tokens"]]
    return metadata | {"tokenizer.ggml.scores": scores}


def small_tokenizer(**options):
    return load_tokenizer(byte_level_metadata(**options), "small.gguf")


def write_vocabulary(path, metadata):
    """A vocabulary-only GGUF, written by the `gguf` package."""
    writer = gguf.GGUFWriter(path, "llama")
    adders = {str: writer.add_string, list: writer.add_array, bool: writer.add_bool, int: writer.add_uint32}
    for key, value in metadata.items():
        if key.startswith("tokenizer.") or key == "general.name":
            adders[type(value)](key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
