"""What a rank's steps imply: how many steps each row stands for, warm-up, step time and tokens per second."""

from dataclasses import dataclass, field

import numpy as np

from runlog.records.keys import says
from runlog.records.markers import ABSENT, Array, finite_or_absent
from runlog.timeline import counter, durations, gaps
from runlog.timeline.columns import ATTEMPT, LOGGED_RATE, OVERSAMPLED, ROW_MS, SPAN, UNCOUNTED, WARMUP
from runlog.timeline.gaps import clock_increase, increase
from runlog.timeline.origin import Origin
from runlog.timeline.rows import Rows, is_constant, starts_of_runs

_COARSE_TICKS = 10  # a clock with fewer ticks than this between rows cannot time one row
_TICKS_A_WINDOW = 20
_FEWEST_TICKS = 5
_FEWEST_MEANS = 24
_SETTLED = 0.25  # of its early moves
_MOST_STILL = 0.1  # of the rows, at which a clock that can time them has not moved


@dataclass
class Derived:
    origins: dict[str, Origin] = field(default_factory=dict)
    averaged_rows: int = 1  # how many rows each derived step time is the mean of
    is_clock_too_coarse: bool = False
    rate_is_running_average: bool = False
    time_is_running_average: bool = False  # so every step is given its last value
    is_checked_by_clock: bool = False  # logged step times stand for several steps each, and a clock bounds them


def clock_of(rows: Rows, order: tuple[str, str] = ("elapsed_s", "timestamp")) -> str | None:
    counts = {name: np.count_nonzero(np.isfinite(rows[name])) for name in order if name in rows}
    return next((name for name, count in counts.items() if count > 1 and 2 * count >= max(counts.values())), None)


def _often_stands_still(rises_s: Array) -> bool:
    return bool(np.count_nonzero(rises_s == 0) > _MOST_STILL * np.count_nonzero(np.isfinite(rises_s)))


def _coarse_tick_s(rises_s: Array) -> float | None:
    """Find the tick of a clock that moves too rarely to time a row, so that most would read 0 or one tick."""
    if not rises_s.any():
        return None
    if _often_stands_still(rises_s):
        return float(np.median(rises_s[rises_s > 0]))
    usual_s = np.median(rises_s)
    is_in_seconds = len(rises_s) >= 10 and np.mean(rises_s == np.round(rises_s)) > 0.9
    return 1.0 if is_in_seconds and usual_s < _COARSE_TICKS and np.mean(np.abs(rises_s - usual_s) == 1) > 0.04 else None


def _window_rows(rises_s: Array, tick_s: float) -> int:
    """Choose how many rows to average."""
    typical_s = np.minimum(rises_s, 10 * tick_s).mean()
    return int(min(len(rises_s), np.ceil(_TICKS_A_WINDOW * tick_s / typical_s)))


def _seconds_per_step(rows: Rows, clock: str, derived: Derived) -> Array:
    """Time the steps by the clock. A last attempt that logs more often than the clock ticks is timed apart."""
    rise_s, steps = clock_increase(rows, clock)
    last = int(np.searchsorted(rows[ATTEMPT], rows[ATTEMPT][-1]))
    if last and _often_stands_still(rise_s[last:]) and not _often_stands_still(rise_s[:last]):
        parts = slice(last), slice(last, None)
        return np.concatenate([_averaged_s(rise_s[part], steps[part], derived) for part in parts])
    return _averaged_s(rise_s, steps, derived)


def _averaged_s(rise_s: Array, steps: Array, derived: Derived) -> Array:
    """Divide the clock's rises by their steps, over as many rows as its ticks need."""
    known = np.flatnonzero(np.isfinite(rise_s))
    tick_s = _coarse_tick_s(rise_s[known])
    derived.averaged_rows = window = _window_rows(rise_s[known], tick_s) if tick_s else 1
    if (window > 1 and np.count_nonzero(rise_s[known]) < _FEWEST_TICKS) or not rise_s[known].any():
        derived.is_clock_too_coarse = bool(len(known))
        return np.full(len(rise_s), np.nan)
    if window > 1:
        usual_s = np.median(rise_s[known])
        if usual_s:  # a pause keeps its own time, and stays out of the means
            known = known[rise_s[known] <= 2 * usual_s]
        window = min(window, len(known))
        group = np.minimum(np.arange(len(known)) // window, len(known) // window - 1)
        rise_s[known], steps[known] = np.bincount(group, rise_s[known])[group], np.bincount(group, steps[known])[group]
    return np.asarray(rise_s / steps)


def _is_running_average(rows: Rows, origin: Origin, clock: str | None) -> bool:
    if says(origin.key or "", "mean_since_the_start"):
        return True
    if clock != "elapsed_s":
        return False
    error = np.abs(rows["tokens_per_sec"] * rows["elapsed_s"] / rows["tokens_seen"] - 1)
    error = error[np.isfinite(error)]
    return len(error) > 2 and bool(np.mean(error < 0.002) > 0.9)


def _derive_rate(
    rows: Rows, origins: dict[str, Origin], derived: Derived, step_s: Array | None, clock: str | None
) -> None:
    logged = origins.get("tokens_per_sec")
    if logged and "wall_ms" in rows and says(logged.key or "", "moving_average"):
        _unsmooth_rate(rows)
    source = next((name for name in ("tokens_seen", "step_tokens") if name in rows), None)
    if source is None or (step_s is None and "wall_ms" not in rows):
        return
    step_s = rows["wall_ms"] / 1000 if step_s is None else step_s
    if logged:
        if source != "tokens_seen" or logged.per_gpu or not _is_running_average(rows, logged, clock):
            return
        derived.rate_is_running_average, rows[LOGGED_RATE] = True, rows["tokens_per_sec"]
    step_tokens = np.divide(*increase(rows, source)) if source == "tokens_seen" else rows[source]
    if np.isfinite(rate := step_tokens / step_s).any() and np.nanmax(step_tokens) > 0:
        rows["tokens_per_sec"] = finite_or_absent(rate)
        derived.origins["tokens_per_sec"] = Origin(origins[source].key, derived=True)


def _prepare_token_counter(rows: Rows) -> None:
    """One that is printed with few digits, as 3.31e+09, gives the total and no rate."""
    counter.count_tokens_on(rows)
    tokens = rows["tokens_seen"][np.isfinite(rows["tokens_seen"])]
    if len(tokens) > 10 and tokens[-1] >= 1e5:
        last_digit, late = 10 ** (np.floor(np.log10(tokens[-1])) - 3), np.diff(tokens[-50:])
        if (
            np.allclose(tokens[-50:] / last_digit, np.round(tokens[-50:] / last_digit), rtol=0, atol=1e-6)
            and np.ptp(late) > 0.05 * late.mean()
            and np.ptp(late) <= 10 * last_digit
        ):
            rows["tokens_seen"] = np.where(
                rows["step"] == rows["step"][np.isfinite(rows["tokens_seen"])][-1], rows["tokens_seen"], ABSENT
            )


def _unsmooth_rate(rows: Rows) -> None:
    """A moving average keeps the mean of the rates, which with the step times gives the tokens in a step."""
    both = (rows["tokens_per_sec"] > 0) & (rows["wall_ms"] > 0)
    if both.any():
        tokens = rows["tokens_per_sec"][both].sum() / (1000 / rows["wall_ms"][both]).sum()
        implied = (rows["tokens_per_sec"] * rows["wall_ms"])[both].mean() / 1000
        if abs(implied / tokens - 1) > 0.02:  # steady steps make the average as good as the rate
            rows["tokens_per_sec"] = np.where(both, tokens * 1000 / rows["wall_ms"], rows["tokens_per_sec"])


def _warmup(rows: Rows, warmup_steps: int) -> Array:
    step, warmup = rows["step"], np.uint64(min(warmup_steps, 2**63))
    if not is_constant(rows[ATTEMPT]):
        return np.asarray(step - step[starts_of_runs(rows[ATTEMPT])][rows[ATTEMPT] - 1] < warmup)
    is_warmup = np.zeros(rows.size, bool)
    is_warmup[: np.searchsorted(step, np.uint64(min(int(step[0]) + int(warmup), 2**64 - 1)))] = True
    return is_warmup


def _time_by_clock(rows: Rows, clock: str, derived: Derived) -> Array | None:
    """Seconds a step, unless the log has step times of its own."""
    # An export writes derived times out. They are known again by the first row's having none.
    if "wall_ms" in rows and not np.isnan(rows["wall_ms"][0]):
        return None
    step_s = _seconds_per_step(rows, clock, derived)
    if "wall_ms" in rows and not np.array_equal(rows["wall_ms"], step_s * 1000, equal_nan=True):
        derived.averaged_rows = 1
        return None
    return step_s


def _is_a_mean_since_the_start(rows: Rows, logged: Origin) -> bool:
    """Tell a running mean of the step time. It moves ever less, since step N is only an Nth of it."""
    if logged.per_row or not any(says(logged.key or "", each) for each in ("mean", "mean_since_the_start")):
        return False
    is_timed = np.isfinite(rows["wall_ms"])
    times_ms, steps = rows["wall_ms"][is_timed], rows["step"][is_timed].astype(float)
    if len(times_ms) < _FEWEST_MEANS or not (np.diff(steps) > 0).all():
        return False
    moves_ms, early = np.abs(np.diff(times_ms)), len(times_ms) // 8
    has_settled = moves_ms[len(times_ms) // 2 :].mean() < _SETTLED * np.median(moves_ms[:early])
    return bool(has_settled and (moves_ms * steps[1:] / np.diff(steps) < times_ms[1:])[early:].all())


def _for_one_step(rows: Rows) -> Array:
    """Divide each time by the steps of its row, or by all since the time before where most rows have none."""
    times_ms, timed = rows["wall_ms"].copy(), np.flatnonzero(np.isfinite(rows["wall_ms"]))
    are_rare = 2 * len(timed) <= rows.size
    times_ms[timed] /= np.diff(np.cumsum(rows[SPAN])[timed], prepend=0) if are_rare else rows[SPAN][timed]
    return times_ms


def derive(rows: Rows, origins: dict[str, Origin], warmup_steps: int, step_unit: str, is_traced: bool) -> Derived:
    """Adds each row's span, warm-up and duration, and `wall_ms` and `tokens_per_sec` where they can be worked out."""
    derived = Derived()
    if not rows.size:
        rows[SPAN], rows[WARMUP], rows[OVERSAMPLED] = np.empty(0), np.empty(0, bool), np.empty(0, bool)
        return derived
    rows[SPAN], rows[WARMUP] = gaps.spans_of(rows), _warmup(rows, warmup_steps)
    if is_traced:  # a profiled step does not stand for those between two cycles
        rows[SPAN] = np.ones(rows.size)
    if "step" in origins and origins["step"].is_lower_bound:
        rows[UNCOUNTED] = gaps.most_uncounted_steps(rows)
    clock, logged = clock_of(rows), origins.get("wall_ms")
    if logged and logged.per_row:
        rows["wall_ms"] = _for_one_step(rows)
    if logged and not clock and _is_a_mean_since_the_start(rows, logged):
        derived.time_is_running_average = True
        rows["wall_ms"] = np.full(rows.size, rows["wall_ms"][np.isfinite(rows["wall_ms"])][-1])
    if "tokens_seen" in rows:
        _prepare_token_counter(rows)
    by_clock_s = _time_by_clock(rows, clock, derived) if clock else None
    # A numbered row is an unknown number of steps.
    if clock and by_clock_s is not None and step_unit != "row" and np.isfinite(by_clock_s).any():
        rows["wall_ms"] = finite_or_absent(by_clock_s * 1000)
        rows[SPAN] = np.where(np.isfinite(since := gaps.gaps_of(rows)), since, rows[SPAN])
        derived.origins["wall_ms"] = Origin(origins[clock].key, derived=True)
    if "wall_ms" in rows:
        derived.is_checked_by_clock = bool(clock) and by_clock_s is None and not is_constant(rows[SPAN])
        durations.add(rows, clock if derived.is_checked_by_clock else None)
        durations.cover(rows, clock, is_by_clock="wall_ms" in derived.origins and derived.averaged_rows == 1)
    rows[OVERSAMPLED] = gaps.oversampled(rows, are_samples=logged is not None and not logged.per_row)
    _derive_rate(rows, origins, derived, by_clock_s, clock)
    if step_unit == "row" and "tokens_per_sec" in derived.origins and by_clock_s is not None:
        rows[ROW_MS] = finite_or_absent(by_clock_s * 1000)
    return derived
