"""The tokenizer and the grammar masks, as `benchmarks.text` measures them."""

import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import text
from benchmarks.cases import RUNS, case
from benchmarks.results import OURS, Target, figure, table
from shaderlm.text.tokenizer import load_tokenizer

LINEAR = 1.5  # how much slower each byte of a long text may be than one of a short text


def cases(models, drivers):
    yield case("vocabulary", f"{text.ENTRIES:,} entries", "CPU", OURS, None, measure)


def measure():
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        text.grow_vocabulary(path := Path(folder, "vocabulary.gguf"))
        tokenizer = load_tokenizer(text.read_metadata(path), str(path))
        for _ in range(RUNS):
            for label, spent in (*text.measure_tokenizer(path), *text.measure_masks(tokenizer)):
                seconds[label].append(spent)
    return {label: median(runs) for label, runs in seconds.items()}


def targets(results):
    for key, figures in results.of("vocabulary").items():
        ready, prose, quarter, whole = (
            next(seconds for label, seconds in figures.items() if label.startswith(start))
            for start in ("Ready", "100 KB", "250 KB", "1 MB")
        )
        yield Target(f"Tokenizer ready, at {key.model}", "1 s", f"{figure(ready)} s", ready <= 1)
        yield Target("Tokenizing 100 KB of prose", "300 ms", f"{figure(1000 * prose)} ms", prose <= 0.3)
        both = f"{figure(1000 * quarter)} and {figure(1000 * whole)} ms"
        yield Target("Tokenizing 250 KB and 1 MB of one letter", "linear", both, whole <= 4 * LINEAR * quarter)


def tables(results):
    grammars = defaultdict(dict)
    for figures in results.of("vocabulary").values():
        for label, seconds in figures.items():
            grammar, _, column = label.rpartition(": ")
            if grammar:
                grammars[grammar][column.capitalize()] = figure(1000 * seconds)
    header = ["Grammar", *next(iter(grammars.values()), {})]
    return {"masks": table(header, [[grammar, *cells.values()] for grammar, cells in grammars.items()])}
