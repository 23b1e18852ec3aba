import os
from typing import Annotated

import typer

from runlog.cli.options import OnePath, Shared, flag
from runlog.cli.output import complain, emit, progress_bar
from runlog.model.text import printable
from runlog.model.units import plural


def export(
    shared: Shared,
    path: OnePath,
    target: Annotated[
        str,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Ends in .parquet, .jsonl, .csv or .json (a tracker export)."
        ),
    ],
    force: Annotated[bool, flag("--force", "Replace FILE if it exists.")] = False,
) -> int:
    """Convert a run to Parquet, JSON Lines or CSV.

    Example: runlog export wandb/latest-run -o run.parquet
    """
    from runlog.analysis.export import writers
    from runlog.analysis.loading import find, only_run
    from runlog.analysis.outputs import named_in, refuse_input

    writers.check_suffix(target)
    reading, contract, _ = shared.resolved("health")
    refuse_input(target, named_in(reading, contract))
    if os.path.exists(target) and not target.endswith(".parquet"):  # which in the folder is an earlier export
        refuse_input(target, [each for source in find([path], reading) for each in source.inputs])  # other runs' too
    with progress_bar() as progress:
        run = only_run(path, reading, progress)
    if left_out := writers.write(run, target, force):
        way_out = "" if run.log.traces or run.log.snapshots else " Parquet keeps everything."
        complain(f"This format cannot store: {'; '.join(left_out)}.{way_out}")
    emit(f"Wrote {plural(run.all_steps.size, run.step_unit)} to {printable(target)}\n")
    return 0
