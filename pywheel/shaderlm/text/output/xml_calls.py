"""Reads one call in an XML syntax. Nothing in a value is escaped, so its end has to be inferred."""

import re
from collections.abc import Callable, Mapping

from shaderlm.text.output import json_text
from shaderlm.text.output.formats import VALUE_END, CallSyntax, XmlBody
from shaderlm.text.output.objects import JsonWriter
from shaderlm.text.output.reader import Reader, Step
from shaderlm.text.output.transcript import Call
from shaderlm.text.output.value_types import Schema, can_only_be_string, parameter_types, typed_json

_TAG_TEXT = re.compile(r"[^<>\n]*")
_UNDECIDED_PIECES = 32  # a value that could still be a number or an object after so many is held to its end


class _Value:
    """Streams a value once it is sure to be a string; any other is held until it can be typed."""

    def __init__(self, out: JsonWriter, types: frozenset[str], padding: str) -> None:
        self._out, self._types, self._padding = out, types, padding
        self._held: list[str] = []
        self._streaming = False

    def write(self, text: str) -> None:
        text, self._padding = text.removeprefix(self._padding), ""
        if self._streaming:
            self._out.write_escaped(text)
            return
        self._held.append(text)
        if len(self._held) <= _UNDECIDED_PIECES and can_only_be_string("".join(self._held), self._types):
            self._streaming = True
            self._out.open('"', '"')
            self._out.write_escaped("".join(self._held))

    def close(self) -> None:
        if self._streaming:
            self._out.close()
        else:
            self._out.write(typed_json("".join(self._held), self._types))

    def cut(self) -> None:
        if not self._streaming:
            self._out.write('"' + json_text.escape("".join(self._held)))


class XmlCallReader:
    def __init__(self, reader: Reader, syntax: CallSyntax, body: XmlBody, tools: Mapping[str, Schema]) -> None:
        self._reader, self._syntax, self._body, self._tools = reader, syntax, body, tools
        self._used: set[str] = set()

    def sees_unopened_call(self) -> Step[bool]:
        """Whether a head that lacks its opener is convincing: a declared name, then a parameter or the end."""
        start = self._reader.offset
        convincing = (yield from self._tag(self._body.head)) in self._tools
        if convincing:
            yield from self._reader.spaces()
            convincing = (yield from self._reader.sees(self._body.end)) or (
                yield from self._tag(self._body.parameter)
            ) is not None
        self._reader.rewind(start)
        return convincing

    def read(self, call: Call) -> Step[None]:
        reader = self._reader
        name = yield from self._tag(self._body.head)
        if not name:
            return
        call.start(name)
        out = JsonWriter(reader, call.write)
        out.open("{", "}")
        while True:
            yield from reader.spaces()
            if (yield from reader.accept(self._body.end)):
                out.close()
                call.complete = True
                return
            key = yield from self._tag(self._body.parameter)
            if key is None:
                yield from self._accept_end()
                out.abandon()
                return
            out.hold(f"{', ' if self._used else ''}{json_text.encode(key)}: ")
            self._used.add(key)
            yield from self._value(_Value(out, parameter_types(self._tools.get(name, {}), key), self._body.padding))

    def _tag(self, opening: str) -> Step[str | None]:
        """Consume a tag and return the name in it, or consume nothing."""
        reader, start = self._reader, self._reader.offset
        if (yield from reader.accept(opening)):
            text = yield from reader.run(_TAG_TEXT)
            if (yield from reader.accept(">")) and (text + ">").endswith(self._body.tag_end):
                return (text + ">").removesuffix(self._body.tag_end).strip()
        reader.rewind(start)
        return None

    def _value(self, value: _Value) -> Step[None]:
        """Tags in a value are text. A quoted call is balanced, so only an end tag at depth 0 can end it."""
        reader, body = self._reader, self._body
        padded = bool(body.padding) and (yield from reader.sees(body.padding))
        markers = (body.padding + VALUE_END, VALUE_END, body.parameter, body.padding + body.end)
        emit: Callable[[str], None] = value.write
        depth = 0
        passed_over: tuple[int, str] | None = None  # the first end tag that might have been the real one
        held: list[str] = []
        while marker := (yield from reader.until(markers, emit)):
            start = reader.offset
            if marker == body.parameter:
                depth += (yield from self._tag(marker)) is not None
            elif not marker.endswith(VALUE_END):
                if not passed_over and (yield from self._sees_last_words(marker)):
                    return value.close()
            else:
                candidate = yield from self._sees_candidate(marker)
                if candidate and not depth and (marker != VALUE_END or not padded):
                    reader.take(len(marker))
                    value.write("".join(held))
                    return value.close()
                if candidate and not passed_over:
                    passed_over, emit = (start, marker), held.append
                depth = max(0, depth - 1)
            reader.rewind(start)
            emit(reader.take(len(marker)))
        if reader.cut_off:  # falling back now could make a call of one that is only being quoted
            value.write("".join(held))
            return value.cut()
        if passed_over:
            reader.rewind(passed_over[0])
            reader.take(len(passed_over[1]))
        return value.close()

    def _sees_candidate(self, marker: str) -> Step[bool]:
        """Whether what follows an end tag could follow a value: a new parameter, or the end of the call."""
        reader, start = self._reader, self._reader.offset
        reader.take(len(marker))
        yield from reader.spaces()
        if (yield from reader.accept(self._body.end)):
            yield from reader.spaces()
            ends = (self._syntax.closer, self._syntax.opener, self._body.head)
            candidate = (yield from reader.sees_any(*ends)) or (yield from self._accept_end())
        else:
            key = yield from self._tag(self._body.parameter)
            candidate = (yield from self._accept_end()) if key is None else key not in self._used
        reader.rewind(start)
        return candidate

    def _accept_end(self) -> Step[bool]:
        """Whether the output ends here, or was cut off inside the next tag."""
        reader, start = self._reader, self._reader.offset
        if (yield from reader.accept("<")):
            yield from reader.run(_TAG_TEXT)
            if not reader.at_cut:
                reader.rewind(start)
        return not (yield from reader.peek())

    def _sees_last_words(self, marker: str) -> Step[bool]:
        """Whether the model closes the call and its turn here, having forgotten to close the value."""
        reader, start = self._reader, self._reader.offset
        reader.take(len(marker))
        yield from reader.accept_closer(self._syntax.closer)
        yield from reader.spaces()
        last = not (yield from reader.peek()) and not reader.cut_off
        reader.rewind(start)
        return last
