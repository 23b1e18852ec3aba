"""Which faults in a log are still going on, and have gone on too long to be expected to pass.

Only those may stop a job. A rule that is not in `_TESTS` never does: it finds what is over, such as a spike, or a
flaw of the log and not of the job, or a shortage on the machine that others may have caused. Nor do the rules
about scores, resumes, a dead gradient or the CPU, since a sound job can show each of those.
"""

from collections.abc import Callable

import numpy as np

from runlog.model.step import RANGES
from runlog.records.markers import is_given, is_null, is_number
from runlog.rules.defect import Defect
from runlog.rules.definition import Context, Rule
from runlog.timeline.columns import ATTEMPT, SPAN
from runlog.timeline.rows import Rows

_LASTING_ROWS = 10  # a job may skip a few bad batches in a row
_DEAD_ROWS = 20  # unlike a NaN, a loss of 0 can be right
# Where rows are far apart, fewer are enough.
_FEWEST_ROWS, _LASTING_STEPS, _LASTING_S = 3, 20, 120


def _rows_up_to_now(context: Context, defect: Defect) -> Rows:
    """Select the steps of the last episode that give the field: none if a sound value or a restart followed."""
    steps, place = context.run.surviving, defect.places[-1]
    if place.step is None or not defect.field or defect.field not in steps or not steps.size:
        return Rows(0, {})
    rows = steps.where(is_number(steps[defect.field]) & (steps["step"] >= place.step))
    is_latest = rows.size and rows["step"][-1] == place.last_step and place.attempt == steps[ATTEMPT][-1]
    return rows if is_latest else Rows(0, {})


def _is_on_latest_steps(context: Context, defect: Defect) -> bool:
    rows = _rows_up_to_now(context, defect)
    if rows.size < _FEWEST_ROWS:
        return False
    steps = int(rows["step"][-1] - rows["step"][0])
    seconds = float(np.nansum((rows.get("wall_ms") * rows[SPAN])[1:])) / 1000
    is_sparse = context.run.step_unit == "epoch" or steps >= _LASTING_STEPS or seconds >= _LASTING_S
    return rows.size >= _LASTING_ROWS or is_sparse


def _stays_dead(context: Context, defect: Defect) -> bool:
    return _rows_up_to_now(context, defect).size >= _DEAD_ROWS


def _stays_null(context: Context, defect: Defect) -> bool:
    # A null loss is how some writers spell NaN. One that is merely absent may belong to another stage.
    cells = context.run.records.get("train_loss")
    latest = cells[is_given(cells) | is_null(cells)][-_LASTING_ROWS:]
    return defect.field == "train_loss" and len(latest) == _LASTING_ROWS and bool(is_null(latest).all())


def _stays_out_of_stated_bounds(context: Context, defect: Defect) -> bool:
    # The built-in bounds find a broken measurement, which does training no harm.
    name = defect.field or ""
    return context.contract.ranges[name] != RANGES.get(name) and _is_on_latest_steps(context, defect)


def _stays_diverged(context: Context, defect: Defect) -> bool:
    """Tell whether a later evaluation is no better. A NaN there is the evaluation's fault, as the weights train on."""
    series, place = context.run.series[defect.field or ""], defect.places[-1]
    rows = series.sources[0]
    if place.step is None or place.attempt != rows[ATTEMPT][-1]:
        return False
    latest = rows[series.name][-1]
    return bool(rows["step"][-1] > place.step and np.isfinite(latest) and latest >= place.value)


def _is_found(context: Context, defect: Defect) -> bool:
    """Accept any defect, for a rule that judges a long stretch up to now and finds nothing grave once it is over."""
    return True


_TESTS: dict[str, Callable[[Context, Defect], bool]] = {
    "non-finite": _is_on_latest_steps,
    "placeholder-loss": _is_on_latest_steps,
    "lasting-null": _stays_null,
    "dead-loss": _stays_dead,
    "out-of-range": _stays_out_of_stated_bounds,
    "divergence": _stays_diverged,
    "loss-climb": _is_found,
    "no-learning": _is_found,
    "no-improvement": _is_found,
    "overfit": _is_found,
    "lr-zero": _is_found,
    "loss-scale-collapse": _is_found,
    "latency-budget": _is_found,
    "slowdown": _is_found,
    "input-bound": _is_found,
    "memory-growth": _is_found,
}


def is_lasting(rule: Rule, defect: Defect, context: Context) -> bool:
    """Tell whether the defect's last episode is still going on, and is not expected to pass."""
    test = _TESTS.get(rule.name)
    if test is None or defect.earlier_training is not None:
        return False
    return not (defect.is_mild or defect.may_pass) and test(context, defect)
