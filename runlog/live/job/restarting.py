"""The monitor's part in a restart: it judges the attempt that has ended, asks the supervisor, and tells the user."""

import contextlib
import time
from dataclasses import replace

from runlog.analysis.reports import Summary
from runlog.live.event_sinks import Alerts
from runlog.live.events import Found
from runlog.live.job import retry
from runlog.live.job.evidence import Doubt
from runlog.live.job.supervisor import Link
from runlog.model import strict_json
from runlog.model.ending import Ending
from runlog.model.finding import Finding
from runlog.model.text import sentence
from runlog.readers.endings.quoting import telling_part
from runlog.readers.run_folder.folder import NOT_RESTARTED
from runlog.recording import run_folder
from runlog.recording.appender import LineAppender

_QUOTED_LENGTH = 150


def _record(link: Link, kind: str, **facts: object) -> None:
    """Add an event to the launch's, which the supervisor has finished writing."""
    with contextlib.suppress(OSError), contextlib.closing(LineAppender(link.launch / run_folder.EVENTS)) as events:
        events.append(strict_json.dumps({"type": kind, "time": time.time()} | facts))


def _announce(link: Link, ending: Ending, step_unit: str, restart: retry.Restart, alerts: Alerts | None) -> None:
    number = len(link.earlier) + 1
    what = ending.summary(step_unit)
    if ending.quotation and ending.cause != "hang":  # a hang has been told of as it was stopped
        what += f": {telling_part(ending, _QUOTED_LENGTH).rstrip('.')}"
    origin = f"from {restart.resume_from}" if restart.resume_from else "and runlog knows of no safe checkpoint"
    plan = f"Restart {number} of {link.policy.restarts} follows in {restart.wait_s:g} s, {origin}"
    link.say(f"{sentence(what)} {plan}.")
    _record(link, "restart", wait_s=restart.wait_s, resume_from=restart.resume_from)
    if alerts:
        hint = ending.explanation.remedy
        finding = Finding("restart", "warning", f"{what}. {plan}", hint, file=str(link.folder), step=ending.step)
        alerts.send(Found(time.time(), finding, cause=ending.cause), attempt=number, resume_from=restart.resume_from)


def _why_not_restarted(
    link: Link, own: Summary, ending: Ending, resume_from: str | None, doubt: Doubt | None, alerts: Alerts | None
) -> str:
    """Have the job started again if that can help. Return the reason against it, or "" once the backoff is over."""
    # A log without step numbers has only its rows to show how far it got.
    step = own.step_count or None if own.metrics["steps/last"] is None else int(own.metrics["steps/last"])
    decision = retry.decide(link.policy, link.earlier, ending, step)
    if isinstance(decision, retry.GiveUp):
        return decision.reason
    if doubt and doubt.gives_steps:
        decision = retry.decide(link.policy, link.earlier, ending, step=None)
        if isinstance(decision, retry.GiveUp):
            return f"its steps are known from {doubt.path}, which may be another job's. Name its own log with --follow"
    restart = decision._replace(resume_from=resume_from)
    if refusal := link.ask(restart):
        return refusal
    _announce(link, ending, own.step_unit, restart, alerts)
    return link.await_backoff()


def conclude(
    link: Link, own: Summary, whole: Summary | None, has_peers: bool, doubt: Doubt | None, alerts: Alerts | None
) -> Summary | None:
    """Apply `--restart` to an attempt that has ended, and return the summary to close with, if this is the close.

    `own` is of this launch, and `whole` of the folder, which only the job's first node has.
    """
    if own.ending is None:
        return whole
    if has_peers or whole is None:
        reason = retry.SEVERAL_NODES
    elif not (reason := _why_not_restarted(link, own, own.ending, whole.resume_path, doubt, alerts)):
        return None
    _record(link, "no-restart", reason=reason)
    if whole is None:
        link.say(NOT_RESTARTED.format(reason))
        return None
    return replace(whole, notes=[NOT_RESTARTED.format(reason), *whole.notes])
