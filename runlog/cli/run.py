from typing import Annotated, Literal

import typer

from runlog.cli.options import Shared, command
from runlog.cli.output import complain
from runlog.cli.run_start import GRACE_S, start
from runlog.cli.watch import Gpu, Interval, OnAlert, StallAfter, alarm


def _check(shared: Shared, gpu: str | None) -> None:
    """Before the job starts. Only an option that was given costs the imports that checking it needs."""
    if shared != Shared():
        from runlog.cli.run_output import check_reading

        check_reading(shared.resolved("health")[0])
    if gpu is not None:
        from runlog.gpu.driver import Driver, NoGpu

        try:
            Driver(gpu).close()
        except NoGpu as cause:
            complain(f"--gpu {gpu} is not used: {cause}.")


@command
def run(
    shared: Shared,
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The job, after --. No shell is used.", show_default=False)
    ],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under runlogs/.")
    ] = None,
    gpu: Gpu = None,
    interval: Interval = 1.0,
    stall_after: StallAfter = None,
    kill_on: Annotated[
        Literal["warning", "error"] | None, alarm("LEVEL", "Stop the job for a lasting fault of this level.")
    ] = None,
    grace: Annotated[float, alarm("S", "Seconds between SIGTERM and SIGKILL.")] = GRACE_S,
    on_alert: OnAlert = None,
) -> int:
    """Run a job, record it, and look after it. The exit code is the job's.

    Example: runlog run --kill-on error -- python train.py
    """
    _check(shared, gpu)
    return start(words, out, gpu, interval, stall_after, kill_on, grace, on_alert, shared)
