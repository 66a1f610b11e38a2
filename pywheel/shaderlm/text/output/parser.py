"""The one output parser. Feed it text as it arrives; the work for each piece does not grow with the output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from shaderlm.text.output.calls import CallReader, TurnOverError
from shaderlm.text.output.formats import OutputFormat, ReasoningSyntax, XmlBody
from shaderlm.text.output.harmony import read_harmony
from shaderlm.text.output.reader import Reader, Step
from shaderlm.text.output.transcript import CallArguments, CallStart, OutputEvent, Transcript
from shaderlm.text.output.value_types import Schema

# Where the prompt leaves the model: at the start of its turn, in an opened reasoning block, or amid its answer.
Start = Literal["turn", "reasoning", "content"]


def start_after(prompt: str, output_format: OutputFormat) -> Start:
    reasoning = output_format.reasoning
    return "reasoning" if reasoning and prompt.rstrip().endswith(reasoning.opener) else "turn"


class OutputParser:
    """`tools` maps each declared name to its parameters' schema. Without a format, all text is content."""

    def __init__(
        self,
        output_format: OutputFormat | None,
        tools: Mapping[str, Schema] | None = None,
        start: Start = "turn",
        parallel: bool = True,
    ) -> None:
        self._reader = Reader()
        self._transcript = Transcript(continued=start == "content" or output_format is None)
        self._format, self._tools, self._start, self._parallel = output_format, tools or {}, start, parallel
        self._steps = self._read()
        self.finished = False  # before `end`: the turn is over, and generation should stop

    @property
    def reasoning_spans(self) -> list[tuple[int, int]]:
        return self._transcript.reasoning_spans

    @property
    def last_call_complete(self) -> bool:
        return bool(self._transcript.calls) and self._transcript.calls[-1].complete

    def feed(self, text: str) -> list[OutputEvent]:
        self._reader.feed(text)
        return self._advance()

    def end(self, cut_off: bool = False) -> list[OutputEvent]:
        """Release what was held back. `cut_off` says that the model did not end its turn itself."""
        self._reader.end(cut_off)
        return self._advance()

    def _advance(self) -> list[OutputEvent]:
        try:
            next(self._steps)
        except (StopIteration, TurnOverError):
            self.finished = True
        events = _joined(self._transcript.events)
        self._transcript.events.clear()
        return events

    def _read(self) -> Step[None]:
        reader, transcript, output_format = self._reader, self._transcript, self._format
        if output_format is None:
            yield from reader.until((), transcript.content.write)
            transcript.content.keep_last_spaces()
            return
        calls = CallReader(reader, output_format.calls, self._tools, self._parallel) if self._tools else None
        if output_format.channels:
            yield from read_harmony(reader, transcript, calls)
        else:
            if output_format.reasoning and self._start != "content":
                yield from self._reasoning(output_format, output_format.reasoning)
            yield from self._content(output_format, calls)
        if reader.cut_off and not transcript.calls:  # this is not the end of the text, so it can be continued
            transcript.content.keep_last_spaces()

    def _reasoning(self, output_format: OutputFormat, syntax: ReasoningSyntax) -> Step[None]:
        reader, write = self._reader, self._transcript.reasoning.write
        yield from reader.spaces()
        if not (yield from reader.accept(syntax.opener)) and self._start != "reasoning":
            reader.rewind(0)
            return
        closers = (syntax.closer, *syntax.other_closers)
        openers = (output_format.calls.opener,) if self._tools and not output_format.calls.unmarked else ()
        drafts: set[int] = set()  # openers that are known to begin no real call
        while marker := (yield from reader.until(closers + openers, write)):
            start = reader.offset
            if marker in closers:
                reader.take(len(marker))
                break
            may_be_real = start not in drafts and not reader.cut_off
            if may_be_real and (yield from self._last_calls(output_format, closers, drafts)):
                self._transcript.reasoning_spans.append((0, start))
                return
            write(reader.take(len(marker)))
        self._transcript.reasoning_spans.append((0, reader.offset))

    def _last_calls(self, output_format: OutputFormat, closers: tuple[str, ...], drafts: set[int]) -> Step[bool]:
        """Calls inside reasoning are real only if nothing follows them. Until that is known they are held."""
        reader, start, trial = self._reader, self._reader.offset, Transcript()
        calls = CallReader(reader, output_format.calls, self._tools, parallel=True)
        while (yield from reader.sees(output_format.calls.opener)):
            drafts.add(reader.offset)
            if not (yield from calls.block(trial)):
                break
            yield from reader.spaces()
        for closer in closers:
            if (yield from reader.accept(closer)):
                break
        yield from reader.spaces()
        complete = bool(trial.calls) and all(call.complete for call in trial.calls)
        if not complete or (yield from reader.peek()) or reader.cut_off:
            reader.rewind(start)
            return False
        kept = len(trial.calls) if self._parallel else 1
        self._transcript.calls += trial.calls[:kept]
        self._transcript.events += [
            event for event in trial.events if isinstance(event, CallStart | CallArguments) and event.index < kept
        ]
        return True

    def _content(self, output_format: OutputFormat, calls: CallReader | None) -> Step[None]:
        reader, transcript, syntax = self._reader, self._transcript, output_format.calls
        if calls is None or syntax.unmarked:
            if calls and self._start != "content":
                yield from reader.spaces()
                if (yield from calls.block(transcript)):
                    yield from calls.stop_if_done()
            yield from reader.until((), transcript.content.write)
            return
        markers = (syntax.opener, syntax.body.head) if isinstance(syntax.body, XmlBody) else (syntax.opener,)
        while marker := (yield from reader.until(markers, transcript.content.write)):
            if (yield from calls.block(transcript)):
                yield from calls.stop_if_done()
            else:
                transcript.content.write(reader.take(len(marker)))


def _joined(events: list[OutputEvent]) -> list[OutputEvent]:
    """The events, with neighbouring pieces of one text made one."""
    if len(events) < 2:
        return events.copy()
    runs: list[tuple[OutputEvent, list[str]]] = []
    for event in events:
        if isinstance(event, CallStart):
            runs.append((event, []))
        elif runs and type(runs[-1][0]) is type(event):
            runs[-1][1].append(event.text)
        else:
            runs.append((event, [event.text]))
    return [first if isinstance(first, CallStart) else replace(first, text="".join(texts)) for first, texts in runs]
