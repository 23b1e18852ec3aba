"""One redraw of a progress bar: tqdm's, Rich's and their likes."""

import re
from dataclasses import replace

from runlog.readers.console.values import CLOCK_FACE, UNKNOWN, Formula, SampleLine
from runlog.records.vocabulary import term

COUNT, TOTAL, ELAPSED_S, STEP_S = "@count", "@total", "@elapsed", "@step time"

_RATE = r"(?P<rate>[\d.]+|\?) ?(?:s/ ?(?P<slow_unit>\w+)|(?P<unit>\w*)/s)"
_BARS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:\d+%(?:\|\|)? *)?(?P<count>[\d.]+)(?P<scale>[kMG])?(?:/(?P<total>[\d.]+|\?)[kMG]?|[a-zA-Z ]*?) *"
        rf"\[(?P<elapsed>{CLOCK_FACE})(?:<[\d:?]+)?, +{_RATE}",
        # Rich, as Lightning draws it.
        rf"(?P<count>\d+)/(?P<total>\d+|-+) +(?P<elapsed>{CLOCK_FACE}) \u2022 [-\d:]* +{_RATE}",
        # Ultralytics' own.
        rf"\d+% +(?P<count>\d+)/(?P<total>\d+)(?: {_RATE})?"
        rf"(?: (?P<seconds>[\d.]+)s| (?P<elapsed>{CLOCK_FACE}))?(?:<\S+)?$",
    )
]


def find(sample: SampleLine) -> re.Match[str] | None:
    if "/s" not in sample.text and "s/" not in sample.text and "%" not in sample.text:
        return None
    return next(filter(None, (pattern.search(sample.text) for pattern in _BARS)), None)


def cells_of(sample: SampleLine, bar: re.Match[str]) -> dict[str, Formula] | None:
    """None for a bar that counts something else than steps, or rounds its count."""
    found = bar.groupdict()
    if (
        found.get("scale")
        or not bar["count"].isdigit()
        or not term("bar_unit").is_in(bar["unit"] or bar["slow_unit"] or "it")
    ):
        return None
    cells = {COUNT: sample.number(*bar.span("count")), TOTAL: UNKNOWN, ELAPSED_S: UNKNOWN, STEP_S: UNKNOWN}
    if (bar["total"] or "").isdigit():
        cells[TOTAL] = sample.number(*bar.span("total"))
    if bar["elapsed"] or found.get("seconds"):
        cells[ELAPSED_S] = sample.clock_s(*bar.span("elapsed" if bar["elapsed"] else "seconds"))
    if re.fullmatch(r"\d+(\.\d+)?", bar["rate"] or ""):
        cells[STEP_S] = replace(sample.number(*bar.span("rate")), is_inverse=not bar["slow_unit"])
    return cells
