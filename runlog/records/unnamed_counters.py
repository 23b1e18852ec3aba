"""Numbers that count the steps under a name that the vocabulary lacks. Only the way that they move shows it."""

import numpy as np

from runlog.records.counting import SMALLEST_BATCH, usual_gap
from runlog.records.keys import says
from runlog.records.markers import Array

_MOST = 0.8
_FEWEST_ROWS = 5
_COUNTS_SOMETHING_ELSE = (
    *("timing", "tokens", "samples", "memory", "loss", "score"),
    *("training_label", "filling", "swept_setting"),
)
_SAMPLES_BETWEEN_LINES = (256, 320)  # eight or ten batches of 32, of which most batch sizes are multiples
_ONE_BATCH, FEWEST_BATCHES = 64, 50  # few epochs are so long that they log every 64th step that often


def counts_samples(values: Array) -> bool:
    """Tell a count that starts again, and moves by 640 or 512 as batches of samples do. Few log at such intervals."""
    known = values[np.isfinite(values)]
    gap = int(usual_gap(known) or 1)
    is_each_batch = gap % _ONE_BATCH == 0 and np.nanmax(values) >= FEWEST_BATCHES * gap
    is_whole_batches = bool(is_each_batch) or any(gap % each == 0 for each in _SAMPLES_BETWEEN_LINES)
    is_whole_batches &= len(str(gap).rstrip("0")) > 1
    # A count of steps begins at 0, at 1 or at its gap. One that begins at 50 and moves by 10,000 counts whole batches.
    first = np.nanmin(values)
    is_offset = SMALLEST_BATCH <= first <= gap / 10 and gap % first == 0
    is_whole_batches |= bool(is_offset and np.mean(values % gap == first) > _MOST)
    return is_whole_batches and bool((np.diff(known) < 0).any())


def counts_evenly(key: str, values: Array) -> bool:
    """Tell a counter without a word that runlog knows, such as `Generation`: whole, and rising evenly."""
    known = values[np.isfinite(values)]
    if len(known) < max(_FEWEST_ROWS, _MOST * len(values)) or (known % 1).any():
        return False
    has_a_unit = key.endswith((")", "%"))
    if has_a_unit or any(says(key, each) for each in _COUNTS_SOMETHING_ELSE) or counts_samples(known):
        return False
    gaps = np.diff(known)
    rises = gaps[gaps > 0]
    return bool(len(rises) > 0.5 * len(gaps) and np.mean(rises == np.median(rises)) > _MOST)
