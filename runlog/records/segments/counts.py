"""How one count stands to another: within epochs, going on from it, or resuming within it."""

import numpy as np

from runlog.records.counting import usual_gap
from runlog.records.markers import Array

_SEVERAL_TIMES = 3


def starts_again_in_each_epoch(steps: Array, epochs: Array) -> bool:
    """Tell whether a counter counts within the epochs that the log names."""
    if not np.isfinite(epochs).all() or (epochs % 1).any() or (epochs < 0).any():
        return False
    is_new_epoch = epochs[1:] > epochs[:-1]
    if not is_new_epoch.all() and np.array_equal(np.diff(steps), ~is_new_epoch):
        return False  # the epochs are within each step, as they are within a federated round
    if (steps[1:] >= steps[:-1]).all() and steps[-1] > _SEVERAL_TIMES * steps[0] > 0:
        return False  # it only seems to stand still, as one does that is rounded to `1.2M`
    # One row for each epoch may always show the same step. Among many rows, a repeat is just the epoch's last again.
    goes_back = np.less_equal if len(steps) <= 2 * (1 + np.count_nonzero(np.diff(epochs))) else np.less
    restarts = np.count_nonzero(is_new_epoch & goes_back(steps[1:], steps[:-1]))
    return bool(restarts and restarts >= 0.75 * np.count_nonzero(is_new_epoch))


def goes_on(earlier: Array, later: Array) -> bool:
    """Tell whether a count in other words takes up where an earlier one ended."""
    return bool(later[0] > max(earlier[-1], 1))


def resumes(earlier: Array, later: Array) -> bool:
    """Tell whether a count that is logged apart goes on from an earlier one, or from some point within it."""
    if later[0] <= (usual_gap(later) or 1):  # it is logged from its own start, only less often
        return False
    return goes_on(earlier, later) or bool(later[0] > max(earlier[0], 1) + (usual_gap(earlier) or 1))
