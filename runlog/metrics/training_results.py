"""The few figures that the table of a file's trainings shows for each."""

from runlog.metrics import evaluations
from runlog.records.markers import is_number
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
        **{key: held_out.get(key) for key in ("loss/val_last", "loss/val_best")},
    }
