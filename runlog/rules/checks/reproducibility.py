"""Whether two runs of one seed agree."""

from collections.abc import Iterator

import numpy as np

from runlog.model.errors import RunlogError
from runlog.records.markers import Array, is_null, is_number
from runlog.rules.defect import Defect, Episodes
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.rounding import rounding_of
from runlog.timeline.run import Run

STEPS = 100
_TOLERANCES = {"train_loss": 1e-6, "grad_norm": 1e-6, "lr": 0.0}
_FEWEST_LEVELS, _MOST_FIGURES = 10, 6  # a few round values, such as a constant rate, do not show that digits were cut


@rule(
    "not-reproducible",
    pretrain="error",
    health="error",
    gate="GATE-TRAIN-006",
    finds="In `compare --reproducible`: two runs of one seed that differ in their first 100 steps.",
    why="Without reproducibility a change cannot be told from chance. train_loss and grad_norm must agree within "
    "1e-6, and lr exactly. A log that stores 32-bit floats is compared at that precision, and one with fewer "
    "digits than the other to those digits.",
    hint="Seed every generator and the data order, and turn on deterministic kernels.",
    live="end",
)
def not_reproducible(context: Context) -> Iterator[Defect]:
    raise Skipped("only `runlog compare --reproducible` checks this")


def _is_f32(values: Array) -> bool:
    return np.array_equal(values, values.astype(np.float32), equal_nan=True)


def _rounding_errors(run: Run, name: str, values: Array) -> Array:
    """Give the most that each value is off, whether it was cut to so many decimals or to so many figures."""
    finite = np.unique(values[np.isfinite(values)]).tolist()
    is_varied = len(finite) >= _FEWEST_LEVELS
    is_printed = name in run.origins and run.origins[name].key in run.log.last_digits
    errors = np.full(len(values), rounding_of(run, name).error if is_varied or is_printed else 0.0)
    fitting = (
        figures
        for figures in range(1, _MOST_FIGURES + 1)
        if all(float(f"{each:.{figures}g}") == each for each in finite)
    )
    if is_varied and (figures := next(fitting, None)):
        return np.asarray(np.fmax(errors, 5 * 10 ** (np.floor(np.log10(np.abs(values))) - figures)))
    return errors


def differences(base: Run, candidate: Run) -> tuple[list[Defect], str, bool]:
    """Return a defect for each field that differs (earliest first), what was compared, and whether that was all."""
    first_step = min(int(run.surviving["step"][0]) for run in (base, candidate))
    ours, theirs = (run.surviving.where(run.surviving["step"] < first_step + STEPS) for run in (base, candidate))
    _, in_ours, in_theirs = np.intersect1d(ours["step"], theirs["step"], return_indices=True)
    # One side may log less often. But with the same cadence, a step that only one has was not checked.
    is_whole = len(in_ours) == (max if base.cadence == candidate.cadence else min)(ours.size, theirs.size)
    ours, theirs = ours.take(in_ours), theirs.take(in_theirs)
    defects, compared, rounded = [], [], []
    for name, tolerance in _TOLERANCES.items():
        before, after = ours.get(name), theirs.get(name)
        if not (both := is_number(before) & is_number(after)).any():
            continue
        compared.append(name)
        errors = _rounding_errors(base, name, before), _rounding_errors(candidate, name, after)
        # Equal values that were cut to the same digits are still equal, so only unlike digits get any slack.
        slack = np.where(errors[0] == errors[1], 0, errors[0] + errors[1]) * (1 + 1e-6)
        if _is_f32(before) != _is_f32(after):
            before, after = (np.where(np.isfinite(each), each.astype(np.float32), each) for each in (before, after))
        agree = (np.abs(after - before) <= tolerance) | (after == before) | (np.isnan(before) & np.isnan(after))
        if (by_rounding := ~agree & np.isfinite(after - before) & (np.abs(after - before) <= tolerance + slack)).any():
            rounded.append(name)
        hits = (
            (both & ~agree & ~by_rounding) | (is_null(before) & is_number(after)) | (is_number(before) & is_null(after))
        )
        if hits.any():
            episodes = Episodes(candidate, theirs, hits, name)

            def say(index: int, episodes: Episodes = episodes, before: Array = before) -> str:
                place, was = episodes[index], float(before[episodes.first[index]])
                values = f"{place.value!r}, against {was!r} in the base"
                return f"{episodes.field} first differs at step {place.step}: {values}"

            defects.append(episodes.defect(say))
    if not compared:
        raise RunlogError(
            f"{base.source} and {candidate.source} share no train_loss, grad_norm or lr in their first {STEPS} steps, "
            "so reproducibility cannot be checked. Compare two runs from the same first step."
        )
    defects.sort(key=lambda defect: defect.places[0].step or 0)
    scope = f"Compared {', '.join(compared)} on {ours.size} of the first {STEPS} steps."
    if rounded:
        scope += f" One log has fewer digits of {', '.join(rounded)}, so only those were compared."
    return defects, scope, is_whole
