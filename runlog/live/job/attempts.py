"""Running a job's attempts one after the other."""

import signal
from collections.abc import Callable
from dataclasses import replace

from runlog.live.job import processes, signals
from runlog.live.job.supervisor import Job, Link, Supervisor
from runlog.model.errors import RunlogError


def run(job: Job, monitor: Callable[[Link], None]) -> int:
    """Run the job until it is not started again, and return the last attempt's exit code, or 128 + N after signal N.

    If it died of a signal that runlog received, runlog dies of that too. Only so does Ctrl-C end a shell's loop.
    """
    inherited, inbox = processes.inherited_descriptors(), signals.Inbox()
    processes.adopt_orphans()
    last = Supervisor(job, inbox, inherited)
    last.run(monitor)
    while last.restart:
        job = replace(job, out=str(last.link.folder), earlier=(*job.earlier, last.restart))
        try:
            following = Supervisor(job, inbox, inherited)
            following.run(monitor)
        except RunlogError as error:
            last.link.say(f"The restart failed. {error} For the summary: runlog summarize {job.out}")
            break
        last = following
    if inbox.has_had(-last.code) and not last.has_killed:
        signals.take_default_action(-last.code)
    if last.was_backoff_interrupted and inbox.has_had(signal.SIGINT):
        signals.take_default_action(signal.SIGINT)
    return last.code if last.code >= 0 else 128 - last.code
