"""The rule about NaN and infinity. It sees every row, superseded ones too."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from runlog.model.units import number
from runlog.records.markers import Array, is_number
from runlog.rules.checks.optimizer import SEARCH_STEPS, is_scale_falling
from runlog.rules.checks.record import every_value
from runlog.rules.defect import Defect, Episodes
from runlog.rules.definition import Context, rule
from runlog.timeline.columns import ATTEMPT, WARMUP
from runlog.timeline.run import Run

_OVERFLOW_PATIENCE_ROWS = 10  # fp16 may skip this many steps in a row while it lowers its loss scale
_RARE_OVERFLOW_SHARE = 0.02


def _say_non_finite(run: Run, episodes: Episodes, finite: Array, index: int) -> str:
    rows, first, last, unit = episodes.rows, episodes.first[index], episodes.last[index], run.step_unit
    message = f"{episodes.field} is {number(episodes[index].value)} {episodes.when(index)}"
    healthy = np.flatnonzero(finite[:first] & (rows["step"][:first] < rows["step"][first]))
    if len(healthy):
        message += f"; last healthy {unit} {rows['step'][healthy[-1]]}"
    else:
        message += f"; no {unit} was healthy before it"
    if (later := _recovery(episodes, finite, last)) is not None:
        is_resumed = rows[ATTEMPT][later] != rows[ATTEMPT][last]
        return f"{message}; {'resumed from' if is_resumed else 'recovered at'} {unit} {rows['step'][later]}"
    return message


def _recovery(episodes: Episodes, finite: Array, last: int) -> int | None:
    """Find the first healthy row of a later step. Another rank's row of the same step is no recovery."""
    rows = episodes.rows
    moved_on = (rows["step"][last:] != rows["step"][last]) | (rows[ATTEMPT][last:] != rows[ATTEMPT][last])
    later = finite[last:] & moved_on
    return last + int(later.argmax()) if later.any() else None


def _may_be_finding_scale(run: Run, episodes: Episodes) -> bool:
    """Tell whether the last overflow may be fp16's search for a loss scale, which a resume begins again."""
    last = episodes[-1]
    return is_scale_falling(run) or (last.last_step or 0) - (last.step or 0) < SEARCH_STEPS


def _opens_an_attempt(episodes: Episodes, finite: Array) -> bool:
    """Tell whether no finite value comes before the last episode in its attempt."""
    attempts, first = episodes.rows[ATTEMPT], episodes.first[-1]
    return not (finite[:first] & (attempts[:first] == attempts[first])).any()


def _may_recover(context: Context, episodes: Episodes, finite: Array) -> bool:
    """Tell whether an overflow that goes on to the last row is too young to be called an error."""
    run = context.run
    if not context.is_live:
        return is_scale_falling(run) and _opens_an_attempt(episodes, finite)
    if is_scale_falling(run) or episodes[-1].count < _OVERFLOW_PATIENCE_ROWS * run.ranks:
        return True
    return _opens_an_attempt(episodes, finite) and _may_be_finding_scale(run, episodes)


def _is_routine_overflow(context: Context) -> bool:
    """Tell whether overflow is rare and looks like fp16. A NaN in mid-run, with no loss scale, may be anything."""
    rows = context.run.all_steps
    norms = rows["grad_norm"][~rows[WARMUP] & is_number(rows["grad_norm"])]
    is_fp16 = "loss_scale" in rows or (not context.is_live and not np.isnan(norms).any())
    return is_fp16 and int(np.count_nonzero(~np.isfinite(norms))) <= max(2, _RARE_OVERFLOW_SHARE * len(norms))


@rule(
    "non-finite",
    pretrain="error",
    health="error",
    gate="GATE-TRAIN-007",
    finds="NaN or infinity in train_loss, grad_norm or lr.",
    why="A NaN that reaches the weights never leaves them. Under `health`, a NaN gradient norm alone that recovered "
    "is only a warning, because fp16 training skips such steps by design.",
    method="Such a gradient norm is a note if it is on no more than 2 rows or 2% of the rows after warm-up, and either "
    "the log has a loss scale, or none of those is NaN and the log is not being watched. In watch, it is an error "
    "from the 10th row in a row, unless a logged loss scale is still falling, or it began an attempt under 50 steps "
    "ago. An attempt that ends while its first scale is still being found gives a warning.",
    hint="Resume from a checkpoint at or before the last healthy step, with a lower learning rate or clipping.",
)
def non_finite(context: Context) -> Iterator[Defect]:
    run, defects = context.run, []
    for name in context.needs(*context.contract.finite):
        rows = every_value(run, name)
        if (finite := np.isfinite(rows[name])).all() or not (hits := is_number(rows[name]) & ~finite).any():
            continue
        episodes = Episodes(run, rows, hits, name, seen=finite)
        defect = episodes.defect(partial(_say_non_finite, run, episodes, finite))
        defect.bad_from_step = episodes.lasting_from_step()
        has_recovered = _recovery(episodes, finite, episodes.last[-1]) is not None
        if not has_recovered and not context.is_live:
            defect.ending = "never recovered"
            if len(episodes) > 1:
                defect.ending += f" after {run.step_unit} {episodes[-1].step}"
        defect.may_pass = name == "grad_norm" and _may_be_finding_scale(run, episodes)
        defects.append((defect, has_recovered or _may_recover(context, episodes, finite)))
    for defect, is_passing in defects:
        if defect.field == "grad_norm" and is_passing and len(defects) == 1 and context.contract.forgives_overflow:
            defect.at_most, defect.hint = "warning", "In fp16 this is a skipped step, and harmless if it is rare."
            defect.is_mild = _is_routine_overflow(context)
        yield defect
