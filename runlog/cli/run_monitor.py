"""The monitor process of `runlog run`, and what it prints. All of that goes to standard error."""

import contextlib
import os
import sys
import time
from functools import partial
from typing import TYPE_CHECKING

from runlog.cli.environment import GIVEN
from runlog.cli.options import Shared
from runlog.cli.output import emit
from runlog.live.job import processes
from runlog.live.job.recorders import Recorders
from runlog.live.job.supervisor import Job, Link
from runlog.live.plan import WatchPlan
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions, Settings
from runlog.recording.run_folder import FOLDER_VARIABLE

if TYPE_CHECKING:
    from runlog.analysis.reports import Summary
    from runlog.live.events import Found
    from runlog.rules.contract import Contract

Options = tuple[ReadOptions, "Contract", Settings]


def _stand_aside() -> None:
    """Let go of the job's input and output, and give it the first claim on the CPU."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    os.environ["POLARS_MAX_THREADS"] = "1"
    os.nice(5)
    processes.adopt_orphans()  # so that what an alert leaves running is not taken for the job's


def _print_finding(link: Link, event: "Found") -> None:
    from runlog.render import findings
    from runlog.render.canvas import Canvas

    canvas = Canvas.of()
    link.end_line()
    with contextlib.suppress(RunlogError):
        emit(canvas.text(canvas.wrap([("runlog: ", "dim"), *findings.finding_spans(event.finding, canvas)], rest="  ")))


def _print_summary(link: Link, summary: "Summary") -> None:
    from runlog.render.canvas import Canvas
    from runlog.render.summary import lines_of

    canvas = Canvas.of()
    link.end_line()
    with contextlib.suppress(RunlogError):
        emit(canvas.text([[], *lines_of(summary, canvas), []]))
    link.say(f"`runlog summarize {link.folder}` shows this again, with plots.")


def _look_after(
    link: Link, plan: WatchPlan, options: Options, recorders: Recorders, kill_on: str | None, on_alert: str | None
) -> None:
    from runlog.live.event_sinks import PATIENCE_S, Alerts
    from runlog.live.job.monitor import Monitor

    environment = GIVEN | {FOLDER_VARIABLE: os.path.abspath(link.folder)}
    alerts = (
        Alerts(on_alert, environment, link.say, os.path.basename(os.path.abspath(link.folder))) if on_alert else None
    )
    try:
        summary = Monitor(link, plan, options, recorders, kill_on, alerts, partial(_print_finding, link)).run()
        if summary:
            _print_summary(link, summary)
    finally:
        if alerts:
            until_s = time.monotonic() + PATIENCE_S
            alerts.wait(lambda: time.monotonic() > until_s)


def monitor(link: Link, job: Job, plan: WatchPlan, shared: Shared, kill_on: str | None, on_alert: str | None) -> None:
    """Record and judge the job. Recording begins before the slow imports, and goes on if the analysis fails."""
    _stand_aside()
    recorders = Recorders(link, job, plan.gpu)
    try:
        _look_after(link, plan, shared.resolved("health"), recorders, kill_on, on_alert)
    except Exception as error:
        if os.environ.get("RUNLOG_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        reason = str(error) if isinstance(error, RunlogError) else f"A bug in runlog ({error!r})."
        link.say(f"{reason} No more alarms will be raised. The job is not affected, and is recorded in {link.folder}.")
        if link.policy.restarts:
            link.say("If the job dies, it will not be started again.")
        link.wait(None)
        recorders.finish()
