import gc
import random
import weakref

import pytest

from shaderlm.errors import RequestError
from shaderlm.text.grammar import (
    GEMMA,
    WHITESPACE,
    GrammarMasks,
    choice,
    json_value,
    masks,
    matches,
    optional,
    repeat,
    sequence,
    text_without,
    tool_arguments,
    xml_notation,
)
from shaderlm.text.tokenizer import load_tokenizer
from tests.support.grammars import allowed_tokens, awkward_masks, awkward_tokenizer, walks
from tests.support.schemas import random_object, random_schema
from tests.support.vocabularies import UNUSED, byte_level_metadata, character_metadata

TOKENIZER = awkward_tokenizer()
(END,) = TOKENIZER.end_tokens
CONTROL = {TOKENIZER.token_bytes(token).decode(): token for token in TOKENIZER.control_tokens}
XML = xml_notation(key_opener="<parameter=", key_closer=">", value_closer="</parameter>", padding="\n", gap="\n")


def value(schema):
    return json_value(schema, strict=True, field="schema")


def after(grammar, *tokens):
    constraint = awkward_masks().constraint(grammar)
    for token in tokens:
        assert token in allowed_tokens(constraint)
        constraint.advance(token)
    return constraint


def compare_with_trying_each_token(constraint):
    state, expected = constraint.state, []
    for token in range(END):
        try:
            constraint.advance(token)
            expected.append(token)
        except ValueError:
            pass
        constraint.state = state
    assert [token for token in allowed_tokens(constraint) if token != END] == expected


GRAMMARS = {
    "any object": value({"type": "object"}),
    "short strings": value({"items": {"type": "string", "minLength": 2, "maxLength": 3}, "maxItems": 3}),
    "a long string": value({"type": "string", "minLength": 14, "maxLength": 30}),
    "reasoning first": sequence(text_without("</think>"), "</think>", WHITESPACE, value({"type": "array"})),
    "text after text": sequence(text_without("a"), optional(text_without("1", '"')), "]"),
    **{f"schema {seed}": value(random_schema(random.Random(seed))[0]) for seed in range(8)},
    **{
        f"{name} {seed}": tool_arguments(random_object(random.Random(seed), 1)[0], notation, strict=True, field="tools")
        for name, notation in {"gemma": GEMMA, "xml": XML}.items()
        for seed in range(3)
    },
}


@pytest.mark.parametrize("grammar", GRAMMARS.values(), ids=GRAMMARS)
def test_a_mask_holds_exactly_the_tokens_that_can_be_read(grammar):
    rng = random.Random(0)
    texts = walks(grammar, 3, watch=lambda each: rng.random() < 0.5 and compare_with_trying_each_token(each))
    assert all(matches(grammar, text) for text in texts)


def test_masks_equal_the_prefixes_of_a_finite_language():
    words = [f'{{"a":"{text}"}}'.encode() for text in ("", "a", "é", "é🦙", "a, ", "abcdefgh")]
    grammar = choice(*(word.decode() for word in words))
    for word in words:
        for end in range(len(word) + 1):
            fits = [any(each.startswith(word[:end] + piece) for each in words) for piece in TOKENIZER.all_token_bytes()]
            expected = [token for token, fit in enumerate(fits) if fit] + [END] * (end == len(word))
            assert allowed_tokens(after(grammar, *word[:end])) == expected


def test_free_text_is_any_utf8_and_nothing_else():
    def could_be_utf8(data):
        endings = [bytes([first]) + b"\x80" * count for first in (0x80, 0x90, 0xA0) for count in range(3)]
        return any((data + ending).decode(errors="ignore").encode() == data + ending for ending in [b"", *endings])

    for start in (b"", b"\xc3", b"\xe0", b"\xed", b"\xf0", b"\xf4", b"\xf0\x9f\xa6"):
        expected = [token for token in range(END) if could_be_utf8(start + TOKENIZER.token_bytes(token))]
        assert allowed_tokens(after(text_without(), *start)) == expected + [END] * (start == b"")


def test_a_marker_is_its_control_token_or_its_spelling():
    grammar = sequence("[TOOL_CALLS]<|start|>", value({"type": "string"}))
    for tokens in ([CONTROL["[TOOL_CALLS]"], *b"<|start|>"], [*b"[TOOL_CALLS]", CONTROL["<|start|>"]]):
        assert END in allowed_tokens(after(grammar, *tokens, *b'""'))


@pytest.mark.parametrize("schema", [{"type": "string"}, {"const": "<|start|>"}])
def test_a_string_takes_no_control_token(schema):
    assert not TOKENIZER.control_tokens.intersection(allowed_tokens(after(value(schema), *b'"')))


def test_the_end_token_is_allowed_only_at_an_end_even_where_its_text_is():
    grammar = sequence(text_without("</think>"), "</think>", optional("<|im_end|>!"))
    assert END not in allowed_tokens(after(grammar, CONTROL["<|start|>"]))
    assert allowed_tokens(after(grammar, CONTROL["</think>"], *b"<|im_end|>")) == [ord("!")]
    assert END in allowed_tokens(after(grammar, CONTROL["</think>"]))


def test_an_earlier_state_gives_its_own_mask_again():
    constraint = after(value({"type": "string", "maxLength": 2}), *b'"a')
    state, before = constraint.state, allowed_tokens(constraint)
    constraint.advance(ord("b"))
    assert allowed_tokens(constraint) == [ord('"')]
    constraint.state = state
    assert allowed_tokens(constraint) == before


def test_a_long_string_stops_exactly_at_its_limit_with_a_handful_of_masks():
    constraint = after(value({"type": "string", "maxLength": 4096}), *b'"')
    eight, seen = TOKENIZER.all_token_bytes().index(b"abcdefgh"), []
    for _ in range(4096 // 8):
        seen.append(constraint.allowed())
        constraint.advance(eight)
    assert allowed_tokens(constraint) == [ord('"')]
    assert len(set(map(id, seen))) < 5


def test_replies_go_on_when_the_caches_start_afresh(monkeypatch):
    expected = walks(GRAMMARS["schema 0"], 3)
    for name in ("_CACHE_BYTES", "_MOST_STATES", "_MOST_GRAMMARS"):
        monkeypatch.setattr(masks, name, 0)
    assert walks(GRAMMARS["schema 0"], 3) == expected


def test_an_equal_grammar_is_the_same_one_until_nobody_uses_it():
    def build():
        return sequence(WHITESPACE, repeat(value({"properties": {"only here": {"$ref": "#"}}})), choice("a", "b"))

    grammar = build()
    assert build() is grammar
    assert matches(grammar, '{"only here":{"only here":{}}}a')
    inner = weakref.ref(grammar.rest.first.part)
    del grammar
    for _ in range(2):
        gc.collect()
    assert inner() is None


def test_sentencepiece_tokens_are_read_as_their_bytes():
    tokenizer = load_tokenizer(character_metadata("llama"), "small.gguf")
    constraint = GrammarMasks(tokenizer, tokenizer.end_tokens).constraint(
        sequence(WHITESPACE, value({"type": "array"}))
    )
    for token in [*tokenizer.encode('["the harbour 🦙", 1]', special=False), tokenizer.eos]:
        assert token in allowed_tokens(constraint)
        constraint.advance(token)


def test_a_character_that_the_vocabulary_lacks_is_an_error():
    metadata = byte_level_metadata()
    metadata["tokenizer.ggml.token_type"][4] = UNUSED
    tokenizer = load_tokenizer(metadata, "small.gguf")
    with pytest.raises(RequestError, match="no token for a character"):
        GrammarMasks(tokenizer, tokenizer.end_tokens).constraint(sequence("\x04")).allowed()


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (repeat("ab", 1, 2), ["ab", "abab"], ["", "aba", "ababab"]),
        (repeat(optional("a")), ["", "aaa"], ["b"]),
        (sequence(choice("a", "ab"), choice("bc", "c")), ["ac", "abc", "abbc"], ["ab", "abcc"]),
        (choice("a", sequence("b", choice())), ["a"], ["b", ""]),
        (text_without("aab", "ba"), ["", "aa", "ab", "é"], ["aaab", "aba", "xbay"]),
        (WHITESPACE, ["", " ", "\n\t\t", "\r\n" + " " * 40], ["\n\n\n", "\n" + " " * 41, " " * 41]),
    ],
)
def test_the_algebra(grammar, good, bad):
    assert [text for text in good + bad if matches(grammar, text)] == good
