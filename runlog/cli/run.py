import math
import os
import re
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from runlog.cli.environment import GIVEN
from runlog.cli.options import Shared
from runlog.cli.output import complain
from runlog.cli.watch import Gpu, Interval, OnAlert, StallAfter, alarm
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions

if TYPE_CHECKING:
    from runlog.live.job.supervisor import Link


def _check_reading(reading: ReadOptions) -> None:
    """Raise now what reading the job's first step would raise."""
    from runlog.analysis.loading import with_telemetry
    from runlog.readers import formats
    from runlog.readers.streams.content import Head
    from runlog.records.log import Log
    from runlog.timeline.mapping import resolve

    if reading.format:
        formats.named(reading.format)
    formats.CONSOLE.decoder(Head("", b"\n", reading.dialects))
    resolve(Log("", ""), reading)
    if reading.telemetry and os.path.exists(reading.telemetry):
        with_telemetry(Log("", ""), reading)


def _check_gpus(gpu: str) -> None:
    from runlog.gpu.driver import Driver, NoGpu

    try:
        Driver(gpu).close()
    except NoGpu as cause:
        complain(f"--gpu {gpu} is not used: {cause}.")


def _followed(paths: list[str]) -> tuple[str, ...]:
    for path in paths:
        if re.fullmatch(r"-?|/dev/(std|fd/).*", path) or (
            os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
        ):
            raise RunlogError(f"--follow {path!r}: name a file or a folder. What the job prints is read anyway.")
        if os.path.exists(path) and not os.access(path, os.R_OK):
            raise RunlogError(f"--follow {path}: it cannot be read. Check its permissions.")
    return tuple(dict.fromkeys(map(os.path.abspath, paths)))


def _fill_closed_streams() -> None:
    """Open the null device as each standard stream that is closed, or a file of ours would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def run(
    shared: Shared,
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The job, after --. No shell is used.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under runlogs/.")
    ] = None,
    gpu: Gpu = None,
    interval: Interval = 1.0,
    stall_after: StallAfter = None,
    start_within: Annotated[
        float | None, alarm("S", "Report a stall if no first step comes within this many seconds.")
    ] = None,
    follow: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="The job's own log or output folder. Repeatable.")
    ] = None,
    kill_on: Annotated[
        Literal["warning", "error"] | None, alarm("LEVEL", "Stop the job if a problem of this severity persists.")
    ] = None,
    grace: Annotated[float, alarm("S", "Seconds between SIGTERM and SIGKILL.")] = 30.0,
    on_alert: OnAlert = None,
    restart: Annotated[int, alarm("N", "Start the job again when that can help, at most N times.")] = 0,
    backoff: Annotated[float, alarm("S", "Seconds before a restart. It doubles while there is no progress.")] = 10.0,
) -> int:
    """Run a job, record it, and look after it. The exit code is the job's.

    Example: runlog run --kill-on error -- python train.py
    """
    from runlog.live.job import attempts, retry
    from runlog.live.job.supervisor import Job, NotStarted
    from runlog.live.plan import WatchPlan
    from runlog.recording.run_folder import launcher_rank

    if shared != Shared():  # the check takes slow imports, which would keep every job waiting
        _check_reading(shared.resolved("health")[0])
    shared.tell_of_project_file()
    if gpu is not None:
        _check_gpus(gpu)
    plan = WatchPlan(gpu=gpu, interval_s=interval, stall_after_s=stall_after, start_within_s=start_within)
    for name, value in (("--grace", grace), ("--restart", restart), ("--backoff", backoff)):
        if not 0 <= value < math.inf:
            raise RunlogError(f"{name} must be a finite number, 0 or more, not {value}.")
    if restart and out and retry.is_one_of_several(launcher_rank(), GIVEN):
        raise RunlogError(f"--restart cannot be used, since {retry.SEVERAL_NODES}.")
    if not words[0]:
        raise RunlogError("The command is empty. Name it after `--`, as in: runlog run -- python train.py")
    _fill_closed_streams()

    def monitor(link: "Link") -> None:
        from runlog.cli import run_monitor

        run_monitor.monitor(link, job, plan, shared, kill_on, on_alert)

    job = Job(
        words,
        GIVEN,
        out,
        grace,
        interval,
        has_alerts=bool(on_alert),
        policy=retry.Policy(restart, backoff),
        follow=_followed(follow or []),
    )
    try:
        return attempts.run(job, monitor)
    except NotStarted as error:
        complain(str(error))
        return error.code
