"""The stored figures, from which the page is made."""

import json
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).resolve().with_name("results.json")
VERSION = 1
OURS = "shaderlm"


class Key(NamedTuple):
    measure: str
    model: str
    place: str  # an adapter, a browser or the CPU
    engine: str


class Target(NamedTuple):
    subject: str
    goal: str
    measured: str
    met: bool


class Results:
    def __init__(self):
        stored = json.loads(PATH.read_text("utf-8")) if PATH.exists() else {"version": VERSION, "cases": []}
        if stored["version"] != VERSION:
            raise SystemExit(f"{PATH} has another format. Delete it, and measure again.")
        self.figures = {Key(*entry["case"]): entry["figures"] for entry in stored["cases"]}

    def store(self, key, figures):
        self.figures = Results().figures | {key: json.loads(json.dumps(figures), parse_float=_rounded)}
        lines = [json.dumps({"case": key, "figures": figures}) for key, figures in sorted(self.figures.items())]
        PATH.write_text(f'{{"version": {VERSION}, "cases": [\n' + ",\n".join(lines) + "\n]}\n", "utf-8")

    def of(self, measure):
        return {key: figures for key, figures in sorted(self.figures.items()) if key.measure == measure}

    def pairs(self, measure):
        """Each peer's case, with our figures and its own for the same model in the same place."""
        for key, theirs in self.of(measure).items():
            if key.engine != OURS and (ours := self.figures.get(key._replace(engine=OURS))):
                yield key, ours, theirs


def _rounded(text):
    return float(f"{float(text):.4g}")


def figure(value):
    """About as many digits as repeat from run to run."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
