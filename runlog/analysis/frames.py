"""Many runs as one Polars frame."""

from collections.abc import Iterable
from typing import Any, Unpack

import polars as pl

from runlog.analysis import sweeps
from runlog.analysis.arguments import naming_arguments
from runlog.analysis.loading import PathText, unique_names
from runlog.analysis.summarizing import summary_of
from runlog.analysis.validating import SettingOptions, context_for
from runlog.metrics.figures import END_LOSS
from runlog.model.text import whole_text
from runlog.records.keys import RENAMED_GROUP
from runlog.timeline.run import Run


def _by_name(runs: Run | Iterable[Run]) -> dict[str, Run]:
    """Give each run a name of its own, since runs that were loaded one by one may all be called `train`."""
    listed = [runs] if isinstance(runs, Run) else list(runs)
    names = unique_names([(run.name, run.log.run_id, run.source) for run in listed])
    return dict(zip(map(whole_text, names), listed))


@naming_arguments
def steps_frame(runs: Run | Iterable[Run]) -> pl.DataFrame:
    """Stack every run's `steps`, after a column `run` with its name. A key that a run lacks is null there."""
    frames = []
    for name, run in _by_name(runs).items():
        steps = run.steps.rename({"run": f"{RENAMED_GROUP}/run"}, strict=False)
        frames.append(steps.insert_column(0, pl.repeat(name, steps.height, dtype=pl.String, eager=True).alias("run")))
    return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame(schema={"run": pl.String})


def _param_column(name: str, values: list[str | None]) -> pl.Series:
    """Make a column of numbers or truth values where every run's is one, so that it sorts and plots as such."""
    texts = pl.Series(name, [value and whole_text(value) for value in values], pl.String)
    given = texts.replace(["null", "None"], None)
    truths = given.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    typed = (given.cast(pl.Int64, strict=False), given.cast(pl.Float64, strict=False), truths)
    return next((each for each in typed if len(each) > each.null_count() == given.null_count()), texts)


def _metric_column(name: str, values: list[Any]) -> pl.Series:
    column = pl.Series(name, [whole_text(each) if isinstance(each, str) else each for each in values], strict=False)
    return column.cast(pl.Float64) if column.dtype == pl.Null else column


@naming_arguments
def summary_frame(
    runs: Run | Iterable[Run],
    *,
    contract: PathText = "health",
    ignore: Iterable[str] = (),
    **settings: Unpack[SettingOptions],
) -> pl.DataFrame:
    """Make a row for each run: `run`, `source`, `status`, `cause`, each param as `params/KEY`, and every metric."""
    named, ignored = _by_name(runs), [ignore] if isinstance(ignore, str) else list(ignore)
    contexts = (context_for(run, contract, ignored, settings) for run in named.values())
    metrics = [
        summary_of(each.run, each.contract, each.settings).metrics | {END_LOSS: sweeps.end_loss(run)}
        for each, run in zip(contexts, named.values())
    ]
    about: dict[str, list[str | None]] = {
        "run": list(named),
        "source": [whole_text(run.source) for run in named.values()],
        "status": [run.status for run in named.values()],
        "cause": [run.ending.cause if run.ending else None for run in named.values()],
    }
    params = [run.params for run in named.values()]
    columns = [pl.Series(name, values, pl.String) for name, values in about.items()]
    for key in dict.fromkeys(key for each in params for key in each):
        columns.append(_param_column(whole_text(f"params/{key}"), [each.get(key) for each in params]))
    if metrics:
        columns += [_metric_column(key, [each.get(key) for each in metrics]) for key in metrics[0]]
    return pl.DataFrame(columns)
