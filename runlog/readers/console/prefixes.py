"""What loggers and launchers put before a message: a time, a rank, a level and a place in the source."""

import copy
import re
import time

import numpy as np

from runlog.readers.console.counters import LEADING
from runlog.readers.console.values import Formula, SampleLine
from runlog.records import clocks
from runlog.records.keys import is_a_result, split_of
from runlog.records.markers import Array
from runlog.records.series import TIME_KEY
from runlog.records.vocabulary import term

DATE, TIME_OF_DAY, UTC_OFFSET = "@date", "@time", "@utc offset"  # the date as digits: year, month, day
CLOCK_KEY = "_clock(s)"  # from stamps without a year, which place nothing in time but still measure it

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_ZONE_NAME = r"(?-i:UTC|MSK|(?!TEST|BEST)[A-Z]{2,3}T)\b"
_TIME = r"(?P<time>\d\d?[:.-]\d\d[:.-]\d\d(?:\.\d+)?)(?:[,:](?P<fraction>\d{3,6}))?(?: ?(?P<half>[ap]m)\b)?"
_STAMPS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<![\d/_-])(?P<date>\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}})(?:[T_:-]|,? +){_TIME}"
        r"(?P<zone>Z\b|[-+]\d\d:?\d\d)?",
        rf"(?:{_WEEKDAY},? )?(?P<date>(?:\d\d?[ -])?{_MONTH}[ -]+\d+(?:,? \d{{4}})?) {_TIME}"
        rf"(?: {_ZONE_NAME})?(?P<year> \d{{4}}\b)?",
        rf"(?<![\w/:.-])(?:[IWEF](?=\d{{4}} ))?(?P<date>\d\d[-/]\d\d|\d{{4}}|\d{{8}})[ _-]{_TIME}",
        rf"(?:^|(?<=\[)|(?<=INFO )|(?<=^\|))\s*(?=\d\d:){_TIME}(?![<\d]|, +[\d?]\S*(?:it/s|s/it))",
    )
]
_UNIX_STAMP = re.compile(r"\[(1[4-9]\d{8}(?:\.\d+)?)\]")
_RANK = re.compile(
    r"\[(?:rank|default)[ :=_]{0,2}(\d{1,6})(?:/\d+)?\]:?"
    r"|(?<![\w-])(?<!lora )(?:global[ _]|local[ _])?rank[ :=_]{0,2}(\d{1,6})(?:/\d+)?(?![\w.@-]|: *\d+\.)",
    re.IGNORECASE,
)
# Those of `srun --label`, torchrun, mpirun, Ray and Docker Compose.
_LAUNCHER = re.compile(
    r" *(?P<bare>\d{1,4}): |\[(?:rank|default)(\d{1,6})\]: ?|\[\d+,(\d{1,6})\]<std(?:out|err)>:|\(\w+ pid=\d+[^)]*\) "
    rf"|(?!(?i:{term('counter').pattern}|{term('training_label').pattern})[-_]\d)[\w.-]+[-_]\d+  +\| ?"
)
# A key with its value, which is no logger's name.
_A_KEY = (
    rf"(?i:\w*(?:{term('loss').pattern}|{term('split').pattern}_?{term('score').pattern})\w*:\s*(?:-?\d+[.e]|nan|-?inf)"
    rf"|{term('counter').pattern}: *\d)"
)
_LOGGER = re.compile(
    r"^.{0,100}?\b(?:INFO|DEBUG|WARNING|SUCCESS|CRITICAL)\b"
    rf"(?::(?!{_A_KEY})[\w.]+:|(?: ?[|-] ?)\w+(?:\.\w+)+)?"
    r"|(?:\b\d{4,} )?\w+\.(?:py|cpp|cc)[:\s]*(?:\[?line:? ?)?\d+(?::\w+(?=\])|\))?"
    r"|\(\w+ pid=\d+[^)]*\)|[A-Za-z_][\w.]*:[\w<>]+:\d+ - "
    r"|^\[NeMo [^\]]*\]"  # it ends in the source's name and line, such as `wer:318`
    r"|(?<=- )\d+:\d\d:\d\d - "  # a time since the start
)
_UNREAD = re.compile(r"[^\W_]")
_CLOSES_A_PREFIX = re.compile(r"(?:(?<![:|] )[\]):|]*(?: +(?:-|[|:](?=.*[a-z]))(?= ))?[ \t]?)?")
_LOGGERS_NAME = re.compile(r"([a-z_][a-z_.]*) -(?:   | )")  # Hugging Face's scripts put three spaces after it
_ROW = r"(?:[-+\d./%]+[ |\t]+){2}[-+\d][^a-df-z]*$"
_HEADER = rf"(?:(?:[^\d|]*\|){{2}}|(?i:{term('counter').pattern})(?:\s+[^\d\s]+){{2}})\D*$"
_NAME_BEFORE_A_TABLE = re.compile(rf"[A-Za-z_][\w.]*: (?=[ |]*(?:{_ROW}|{_HEADER}))")
_FIGURE = re.compile(rf"\b(?:{term('loss').pattern}|{term('counter').pattern})\W*\d|it/s|s/it", re.IGNORECASE)


def _date(sample: SampleLine, stamp: re.Match[str]) -> Formula:
    """Where the year is last or absent, the month is taken to come first until the whole log says otherwise."""
    text, parts = stamp["date"], sample.numbers_in(*stamp.span("date"))
    if month := stamp.groupdict().get("month"):
        parts += sample.numbers_in(*stamp.span("year")) if stamp["year"] else []
        return parts[0] + Formula(constant=100 * (1 + _MONTHS.index(month.lower()))) + sum(parts[1:2], Formula()) * 1e4
    is_year_first = text[:4].isdigit()
    if "." in text:  # its first two parts were read as one decimal
        is_whole = re.fullmatch(r"\d+\.\d\d\.\d+", text) is not None
        factors: tuple[float, ...] = () if not is_whole else (1e4, 1) if is_year_first else (100, 1e4)
    else:
        factors = {1: (1,), 2: (100, 1), 3: (1e4, 100, 1) if is_year_first else (100, 1, 1e4)}[len(parts)]
    return sum((each * by for each, by in zip(parts, factors)), Formula())


def _stamp(sample: SampleLine) -> dict[str, Formula]:
    stamp = next(filter(None, (pattern.search(sample.text, 0, 160) for pattern in _STAMPS)), None)
    if stamp is None:
        return {}
    sample.blank(*stamp.span())
    if len(sample.numbers_in(*stamp.span("time"))) != 3:
        return {}
    seconds = sample.clock_s(*stamp.span("time"))
    if stamp["fraction"]:
        seconds += sample.number(*stamp.span("fraction")) * 0.1 ** len(stamp["fraction"])
    if half := stamp["half"]:  # negative, until 12 o'clock is put right
        seconds = seconds * -1 + Formula(constant=-86400.0 * (half.lower() == "pm"))
    cells = {TIME_OF_DAY: seconds, DATE: _date(sample, stamp) if "date" in stamp.re.groupindex else Formula()}
    if zone := stamp.groupdict().get("zone"):
        digits = zone[1:].replace(":", "") or "0000"
        cells[UTC_OFFSET] = Formula(
            constant=int(f"{zone[0].upper().replace('Z', '+')}1") * (int(digits[:2]) * 3600 + int(digits[2:]) * 60)
        )
    return cells


def _unix_stamp(sample: SampleLine) -> dict[str, Formula]:
    if (stamp := _UNIX_STAMP.match(sample.text)) is None:
        return {}
    sample.blank(*stamp.span())
    return {TIME_OF_DAY: sample.number(*stamp.span(1)), DATE: Formula()}


def peel(sample: SampleLine) -> dict[str, Formula]:
    """The line's time and rank. They, and a logger's words, are blanked out."""
    cells = _stamp(sample) or _unix_stamp(sample)
    while rank := _RANK.search(sample.text, 0, 2000):
        cells.setdefault("rank", sample.number(*rank.span(rank.lastindex or 0)))
        sample.blank(*rank.span())
    for logger in _LOGGER.finditer(sample.text[:300]):
        if not _FIGURE.search(logger[0]):
            sample.blank(*logger.span())
    return cells


def _is_a_loggers_name(word: str) -> bool:
    """Tell `__main__` or `trainer` from a word that opens the message, as in `INFO - valid - loss 0.3`."""
    is_a_key = is_a_result(word) or any(term(each).is_in(word) for each in ("counter", "training_label", "measure"))
    return not (is_a_key or split_of(word) or term("evaluation_heading").is_in(word))


def _message_start(sample: SampleLine) -> int:
    """Find where the message begins, after what `peel` has blanked out at the line's start. Otherwise give 0."""
    unread = _UNREAD.search(sample.text)
    characters = enumerate(zip(sample.text[: unread.start() if unread else None], sample.original))
    end = 1 + max((at for at, (peeled, printed) in characters if peeled != printed), default=-1)
    if not end or not (closing := _CLOSES_A_PREFIX.match(sample.original, end)):
        return 0
    name = _LOGGERS_NAME.match(sample.original, closing.end())
    if name and _is_a_loggers_name(name[1]):
        return name.end()
    return (_NAME_BEFORE_A_TABLE.match(sample.original, closing.end()) or closing).end()


def first_prefix(sample: SampleLine, follows_another: bool) -> tuple[dict[str, Formula], int]:
    """Read the prefix that opens a line, and say where it ends. That is 0 if there is none."""
    launcher = _LAUNCHER.match(sample.text)
    if launcher is None or (launcher["bare"] and follows_another):  # `srun` has the first word
        peeled = copy.copy(sample)
        return peel(peeled), _message_start(peeled)
    cells = {"rank": sample.number(*launcher.span(launcher.lastindex))} if launcher.lastindex else {}
    if launcher["bare"]:  # it may as well be the step
        cells[LEADING] = cells["rank"]
    return cells, launcher.end()


def _since_1970(years: Array, months: Array, days: Array) -> Array:
    starts = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    return np.asarray(starts.astype("datetime64[D]").astype(int) + days - 1)


def _days_of_short_dates(first: Array, second: Array, third: Array) -> Array:
    """In `25/01/20` the year may be at either end. The right order is a possible one with the least time between."""
    readings = [
        _since_1970(2000 + years, months, days)
        for years, months, days in ((third, first, second), (third, second, first), (first, second, third))
        if months.max() <= 12 and days.max() <= 31
    ]
    return min(readings, key=lambda each: int(np.abs(np.diff(each)).sum()), default=np.zeros_like(first))


def _days(dates: Array) -> tuple[Array, bool]:
    """Days since 1970, and whether the dates had a year."""
    years, first, second = dates // 10000, dates // 100 % 100, dates % 100
    if 0 < years.min() <= years.max() < 100:
        return _days_of_short_dates(first, second, years), False
    is_day_first = first.max() > 12 or (second.max() <= 12 and len(set(second)) == 1 < len(set(first)))
    months, days = (second, first) if is_day_first else (first, second)
    return _since_1970(np.where(years > 0, years, 2001), months, days), bool(
        (years > 1970).all() and (years < 2200).all()
    )


def _where_new(values: Array) -> Array:
    return np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1])))


def clock_of(dates: Array, times_s: Array, offsets_s: Array | None) -> tuple[str, Array]:
    """The stamps of some lines as seconds, and the key for them. A time without a zone is local."""
    if (times_s < 0).any():
        times_s = np.where(times_s < 0, -times_s % 86400 % 43200 + 43200 * (times_s <= -86400), times_s)
    begins = _where_new(dates)
    days, has_year = _days(np.clip(dates[begins], 0, 10**8).round().astype(int))
    seconds = np.repeat(days * 86400.0, np.diff(begins, append=len(dates)))
    seconds += times_s
    if not has_year or times_s.max() > 2 * 86400:  # a torn line may hold any number in the place of its time
        falls_s = np.diff(seconds, prepend=seconds[0])
        return CLOCK_KEY, seconds + np.cumsum(np.where(falls_s < -43200, -np.floor(falls_s / 86400) * 86400, 0))
    if offsets_s is not None and np.isfinite(offsets_s).all():
        return TIME_KEY, seconds - offsets_s
    begins = _where_new(np.floor(seconds / 3600))
    hours_s = (seconds[begins] // 3600 * 3600).tolist()
    shifts_s = [clocks.local_s(time.gmtime(hour_s)[:6]) - hour_s for hour_s in hours_s]
    seconds += np.repeat(shifts_s, np.diff(begins, append=len(seconds)))
    return TIME_KEY, seconds
