"""Whether a loss has fallen, has climbed, or has blown up."""

import numpy as np

from runlog.metrics.quantiles import crossing, median
from runlog.records.counting import blow_up_level
from runlog.rules.detectors.loss_curve import LossCurve, noise_of

LEAST_FALL = 0.01

_CLIMB, _CLIMB_UNDONE_SHARE, _CLIMB_SIGMAS = 0.25, 0.2, 5
_LONGEST_TAIL_ROWS = 250
_OPENING_ROWS, _FAR_ABOVE = 2, 2
_MOST_DIPS = 0.01  # of the later losses, which may be as low as the first
_LEAP, _STEEP_LEAP = 3, 10  # times the first loss
_MOST_SHORT_ROWS = 30
_SHORT_CLIMB, _MOSTLY_UNDONE = 1.5, 0.8  # times the best loss, and a share of the fall to it
_WOBBLE = 0.1  # of the rise
_LASTING_BLOW_UP_ROWS = 3  # where it may yet come back, or has done so before


def _climb_at_once(loss: LossCurve, now: float) -> tuple[int, float, float] | None:
    """Find a rise within the first block, which no level shows, after which the loss never came near its start."""
    first = loss.values[:_OPENING_ROWS]
    opening = median(first)
    is_steady = opening > 0 and np.ptp(first) < _CLIMB * opening  # and so no partial sum
    if not is_steady or min(now, loss.levels.min()) < _FAR_ABOVE * opening:
        return None
    onset = int(np.argmax(loss.values > (1 + _CLIMB) * opening))
    were_lucky = np.mean(loss.values[onset:] < (1 + _CLIMB) * opening) > _MOST_DIPS
    return None if were_lucky else (onset, opening, now)


def _climb_from_a_level(loss: LossCurve, now: float, tail_rows: int) -> tuple[int, float, float] | None:
    """Find a rise above the best level that the loss held for two blocks."""
    levels = loss.levels
    if now - levels.min() < _CLIMB * abs(levels.min()):
        return None
    # The higher of two neighbours, so that one lucky block sets no record.
    pairs = np.maximum(np.append(loss.start, levels[:-1]), levels)
    best = float(pairs.min())
    rise = min(now, median(loss.values[-2 * tail_rows : -tail_rows])) - best
    near_best = loss.sampled[: loss.first_row_of(int(pairs.argmin()) + 1) // loss.stride][-4 * loss.block_rows :]
    noise = (noise_of(near_best) + noise_of(loss.values[-4 * tail_rows :])) / 2
    sigma = noise / min(loss.block_rows, tail_rows) ** 0.5
    if rise <= max(_CLIMB * abs(best), _CLIMB_UNDONE_SHARE * (loss.start - best), _CLIMB_SIGMAS * sigma):
        return None
    edge = best + max(2 * min(sigma, noise_of(near_best)), 0.05 * rise)
    block = int(np.flatnonzero(levels <= edge)[-1])
    first = loss.first_row_of(block)
    near = loss.values[first : loss.first_row_of(block + 3)]
    return first + crossing(near, edge), best, now


def climb(loss: LossCurve) -> tuple[int, float, float] | None:
    """Find a lasting climb: the row of its onset, the best level before it, and the level now."""
    tail_rows = min(loss.block_rows * loss.stride, _LONGEST_TAIL_ROWS)
    now = median(loss.values[-tail_rows:])
    return _climb_from_a_level(loss, now, tail_rows) or _climb_at_once(loss, now)


def blow_up(loss: LossCurve, is_live: bool) -> int | None:
    """Find the row from which the loss has been far beyond anything that an untrained model gives."""
    is_sound = loss.values <= blow_up_level(loss.values)
    onset = len(is_sound) - int(is_sound[::-1].argmax())
    has_come_back = not is_sound[:onset].all()
    fewest = _LASTING_BLOW_UP_ROWS if is_live or has_come_back else 1
    return onset if loss.rows.size - onset >= fewest else None


def leap_after_a_fall(loss: LossCurve, is_short: bool) -> int | None:
    """Find the row from which a loss that had been falling has been several times its first value.

    It must also be large in itself or steep, since the batches of a trained model differ by such factors.
    """
    values = loss.values
    is_sound = values <= _LEAP * values[0]
    onset = int(is_sound.argmin())
    if onset < 2 or is_sound[onset:].any():
        return None
    has_fallen_before = 0 < values[:onset].min() < (1 - _CLIMB) * values[0]
    is_large, is_steep = values[-1] - values[0] > 1, values[-1] > _STEEP_LEAP * values[0]
    is_plain = (is_large or is_steep) if len(values) - onset > 1 else is_large and (is_short or is_steep)
    return onset if has_fallen_before and is_plain else None


def smooth_climb(loss: LossCurve, fewest_rows: int) -> int | None:
    """Find where a short curve turned, if it only fell and then only rose, to near its start or above.

    So few rows give no measure of their noise, but noise seldom has that shape. A large rise needs fewer.
    """
    values = loss.values
    if len(values) > _MOST_SHORT_ROWS:
        return None
    turn, now = int(values.argmin()), values[-2:].min()
    is_a_partial_sum = _STEEP_LEAP * values[0] < values[1]
    is_large = now > max(_FAR_ABOVE * values[0], values[0] + 1) and not is_a_partial_sum
    if len(values) < (fewest_rows // 2 + 1 if is_large else fewest_rows):
        return None
    best, before, since = values[turn], values[: turn + 1], values[turn:]
    if best <= 0 or now < max(_SHORT_CLIMB * best, best + _MOSTLY_UNDONE * (values[0] - best)):
        return None
    wobble = max((before - np.minimum.accumulate(before)).max(), (np.maximum.accumulate(since) - since).max())
    return turn + int(np.argmax(since > best + _WOBBLE * (now - best))) if wobble < _WOBBLE * (now - best) else None


def falls_of(loss: LossCurve) -> list[tuple[float, float]]:
    """Measure the fall from the first 1, 3, tenth and third of the rows, each with its standard error, as shares."""
    values, third = loss.sampled, len(loss.sampled) // 3
    middle, last, later = values[third:-third].mean(), values[-third:].mean(), values[third:]
    level, sigma = min(middle, last), (later - np.arange(len(later)) * 2 * (last - middle) / len(later)).std()
    return [
        (float((values[:rows].mean() - level) / abs(level)), float(sigma / abs(level) * (1 / rows + 1 / third) ** 0.5))
        for rows in (1, 3, max(1, len(values) // 10), third)
    ]


def has_fallen(loss: LossCurve) -> bool:
    return any(fall > max(LEAST_FALL, 3 * error) for fall, error in falls_of(loss))
