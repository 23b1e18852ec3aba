"""The few figures that the table of a file's trainings shows for each."""

import itertools

from runlog.metrics import evaluations
from runlog.records.keys import says
from runlog.records.markers import is_number
from runlog.timeline import trainings
from runlog.timeline.run import Run


def of(run: Run) -> dict[str, float | None]:
    """Give a training's last step and losses. They need no Polars, since a file may hold hundreds of trainings."""
    rows = run.surviving
    losses = rows.get("train_loss")[is_number(rows.get("train_loss"))]
    held_out = evaluations.figures(run)
    return {
        "steps/count": rows.size,
        "steps/last": int(rows["step"][-1]) if rows.size and run.step_unit != "row" else None,
        "loss/last": float(losses[-1]) if len(losses) else None,
        **{key: held_out.get(key) for key in ("loss/val_last", "loss/val_best", "score/best", "score/last")},
    }


def _starts_afresh(before: Run, run: Run) -> bool:
    """Tell whether a training's first loss is nearer to where the one before began than to where it ended."""
    earlier, later = (
        losses[is_number(losses)] for losses in (each.surviving.get("train_loss") for each in (before, run))
    )
    return bool(len(earlier) and len(later)) and not abs(later[0] - earlier[-1]) < abs(later[0] - earlier[0])


def repeats(run: Run) -> list[int]:
    """List the places of the trainings that are whole repeats of one thing, such as folds, and so have a mean.

    Without labels to say so, they must log the same keys for the same number of steps, each from a fresh start.
    """
    runs = [each.run for each in run.trainings]
    whole = [each for each in runs if not (each.ending or each.stops_short)]
    if keys := trainings.differing_labels([each.log.table for each in runs]):
        are_repeats = all(says(key, "repeat_label") for key in keys)
    else:
        shapes = {(each.surviving.size, frozenset(each.log.table.numbers)) for each in whole}
        are_repeats = len(shapes) == 1 and all(itertools.starmap(_starts_afresh, itertools.pairwise(whole)))
    return [each.training_place for each in whole] if are_repeats else []
