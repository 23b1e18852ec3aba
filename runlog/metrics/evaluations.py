"""The last value, the best value and the best step of each series of evaluations."""

from typing import Any

from runlog.timeline.columns import SCORE
from runlog.timeline.evaluations import VALIDATION_LOSS
from runlog.timeline.run import Run

_KEY_PREFIXES = {VALIDATION_LOSS.name: "loss/val_", SCORE: "score/"}


def figures(run: Run) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, prefix in _KEY_PREFIXES.items():
        series = run.series[name]
        found |= {f"{prefix}last": series.last, f"{prefix}best": series.best, f"{prefix}best_step": series.best_step}
    return found


def joined(run: Run, earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Work out the figures of a run from those of its start and of its latest rows."""
    found = dict(earlier)
    for name, prefix in _KEY_PREFIXES.items():
        series = run.series[name]
        last, best, best_step = f"{prefix}last", f"{prefix}best", f"{prefix}best_step"
        if later[last] is not None:
            found[last] = later[last]
        if later[best] is not None and (earlier[best] is None or series.is_better(later[best], earlier[best])):
            found[best], found[best_step] = later[best], later[best_step]
    return found
