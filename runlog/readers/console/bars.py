"""One redraw of a progress bar: tqdm's, Rich's and their likes."""

import re
from dataclasses import replace

from runlog.readers.console.values import CLOCK_FACE, UNKNOWN, Formula, SampleLine
from runlog.records.vocabulary import term

COUNT, TOTAL, ELAPSED_S, STEP_S = "@count", "@total", "@elapsed", "@step time"
IS_ROUNDED, IS_LIGHTNINGS, IS_RICHS = "@rounded count", "@lightning", "@rich"
RICH_TIME_TO_GO = r"(?:\d+ days?, )?[-\d:]*"

_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}  # of tqdm's `unit_scale`, which prints three digits
_RATE = r"(?P<rate>[\d.]+|\?) ?(?:s/ ?(?P<slow_unit>\w+)|(?P<unit>\w*)/s)"
_BARS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:\d+%(?:\|\|)? *)?(?P<count>[\d.]+)(?P<scale>[kMG])?(?:/(?P<total>[\d.]+|\?)(?P<total_scale>[kMG])?"
        r"|[a-zA-Z ]*?) *"
        rf"\[(?P<elapsed>{CLOCK_FACE})(?:<[\d:?]+)?, +{_RATE}",
        # Rich, as Lightning draws it.
        rf"(?P<count>\d+)/(?P<total>\d+|-+)\s+(?P<elapsed>{CLOCK_FACE}) \u2022 {RICH_TIME_TO_GO} +{_RATE}",
        # Ultralytics' own, and YOLOv5's.
        rf"\d+%(?:\|\|)? +(?P<count>\d+)/(?P<total>\d+)(?: {_RATE})?"
        rf"(?: (?P<seconds>[\d.]+)s| (?P<elapsed>{CLOCK_FACE}))?(?:<\S+)?$",
    )
]


def find(sample: SampleLine) -> re.Match[str] | None:
    """Find the figures of a bar in a line."""
    if "/s" not in sample.text and "s/" not in sample.text and "%" not in sample.text:
        return None
    return next(filter(None, (pattern.search(sample.text) for pattern in _BARS)), None)


def cells_of(sample: SampleLine, bar: re.Match[str]) -> dict[str, Formula] | None:
    """Read a bar's count, total and times. Give None for one that counts something else than steps."""
    found = bar.groupdict()
    scale, total_scale = (_SCALES.get(found.get(name) or "", 1) for name in ("scale", "total_scale"))
    is_whole = re.fullmatch(r"\d+(\.\d+)?" if scale > 1 or total_scale > 1 else r"\d+(\.0+)?", bar["count"])
    if not is_whole or not term("bar_unit").is_in(bar["unit"] or bar["slow_unit"] or "it"):
        return None
    cells = {COUNT: sample.number(*bar.span("count")) * scale, TOTAL: UNKNOWN, ELAPSED_S: UNKNOWN, STEP_S: UNKNOWN}
    if "\u2022" in bar[0]:
        cells[IS_RICHS] = Formula(constant=1)
    if IS_RICHS in cells or "v_num" in sample.text:
        cells[IS_LIGHTNINGS] = Formula(constant=1)
    if scale > 1:
        cells[IS_ROUNDED] = Formula(constant=1)
    if re.fullmatch(r"\d+(\.\d+)?", bar["total"] or ""):
        cells[TOTAL] = sample.number(*bar.span("total")) * total_scale
    if bar["elapsed"] or found.get("seconds"):
        cells[ELAPSED_S] = sample.clock_s(*bar.span("elapsed" if bar["elapsed"] else "seconds"))
    if re.fullmatch(r"\d+(\.\d+)?", bar["rate"] or ""):
        cells[STEP_S] = replace(sample.number(*bar.span("rate")), is_inverse=not bar["slow_unit"])
    return cells
