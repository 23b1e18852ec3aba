"""How a launch ended, from its exit code, the signals that it got, and its own last words."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from runlog.model.ending import STOPPED_FOR, Cause, Ending
from runlog.model.units import excerpt
from runlog.readers.endings.closings import NEARLY_ALL, share_done
from runlog.readers.run_folder.files import number_in
from runlog.readers.run_folder.launch import Launch

_STOPS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_WARNINGS = ("SIGUSR1", "SIGUSR2")  # what `sbatch --signal` is usually told to send before the time limit
_FROM_OUTSIDE = (*_STOPS, *_WARNINGS)
CAUSE_OF_RULE: dict[str, Cause] = {  # for a job that runlog stopped
    "stall": "hang",
    "non-finite": "non-finite",
    "gpu-lost": "gpu-fault",
    "gpu-ecc": "gpu-fault",
    "gpu-xid": "gpu-fault",
}
_SHELL_CODES = {128 + each: each for each in (1, 2, 4, 6, 7, 8, 9, 11, 15)}  # a script's word that its child died
_HIDDEN = (
    "The command exited with code 0 anyway. A pipe or a script can hide a failure: in bash, use `set -eo pipefail`."
)
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
# A job meets these when the signal has killed its peers or its loader's workers.
_AFTERMATHS = ("collective", "signal")
_AT_ONCE_S = 1  # an error that comes sooner may be the job's answer to the signal
_SHUTDOWN_S = 600  # a job that ends later than this after a signal had carried on
_NEAR_S = 120
_WARNING_S = 900  # how long before the time limit such a signal is taken for its warning
_PYTHON = re.compile(r"(\S*/)?python[\d.]* ")  # with no shell in between, the exit code is the program's own


@dataclass(frozen=True)
class Outcome:
    status: str | None
    ending: Ending | None = None
    note: str | None = None


def _died(ending: Ending) -> Outcome:
    return Outcome(ending.status, ending)


def _signal_name(number: float) -> str:
    return signal.Signals(int(number)).name if number in set(signal.Signals) else f"signal {number:g}"


def own_words(launch: Launch) -> tuple[Ending | None, bool]:
    """Return the ending that the job printed or recorded, and whether it said that it had finished."""
    logs = [launch.printed(), *launch.recorded().values(), *launch.written()]
    endings = [log.ending for log in logs if log.ending]
    told = Ending.root_of(endings) if endings else None
    return told, told is None and any(log.status == "finished" and not log.is_status_hearsay for log in logs)


def _failed_by_itself_s(launch: Launch, told: Ending | None) -> float | None:
    """Return when the job failed for a reason of its own, if it did."""
    end = launch.events.first.get("end")
    if number_in(end, "signal") in _CRASHES and told is None:
        return launch.last_seen_s
    if told is None or told.status != "failed" or told.is_echo or told.cause in _AFTERMATHS:
        return None
    if number_in(end, "code") == 0:
        return None
    if told.line is not None and told.file == launch.printed().source:
        return float(launch.times.of(np.array([told.line]))[0])
    return launch.last_seen_s


def unhandled_signals(launch: Launch, told: Ending | None) -> list[tuple[float, str]]:
    """List the signals' times and names, less those that the job handled before something else ended it."""
    received, number = launch.events.signals, number_in(launch.events.first.get("end"), "signal")
    if fatal := [(time_s, name) for time_s, name in received if getattr(signal, name, 0) == number]:
        return fatal
    failed_s = _failed_by_itself_s(launch, told)
    return [(time_s, name) for time_s, name in received if not (failed_s and failed_s > time_s + _AT_ONCE_S)]


def _died_of(launch: Launch, name: str) -> bool:
    end, number = launch.events.first.get("end"), getattr(signal, name)
    return bool(number_in(end, "signal") == number or number_in(end, "code") == 128 + number)


def _stop(launch: Launch, told: Ending | None) -> tuple[float, Ending] | None:
    """Return when runlog or someone else told the job to stop, and the ending that this makes."""
    place = launch.events.log.source
    if killed_s := launch.time_of("kill"):
        reason = launch.events.first["kill"].get("reason")
        cause = CAUSE_OF_RULE.get(re.split("[:,]", str(reason))[0], "cancelled")
        return killed_s, Ending(cause, f"{STOPPED_FOR}{reason}", file=place)
    deadline_s = number_in(launch.events.first.get("start"), "deadline") or 0
    for time_s, name in unhandled_signals(launch, told):
        if name in _WARNINGS and 0 <= deadline_s - time_s < _WARNING_S and _died_of(launch, name):
            evidence = f"The job had no handler for {name}, Slurm's warning of the time limit"
            return time_s, Ending("time-limit", evidence, file=place)
        if name in _STOPS and time_s > launch.last_seen_s - _SHUTDOWN_S:
            if name == "SIGTERM" and abs(time_s - deadline_s) < _NEAR_S:
                return time_s, Ending("time-limit", "The job was sent SIGTERM at Slurm's time limit", file=place)
            return time_s, Ending("cancelled", f"The job was sent {name}", file=place)
    return None


def _came_before(launch: Launch, told: Ending, time_s: float) -> bool:
    """Say whether a failure was printed before `time_s`. A job that fails and then hangs is stopped for that."""
    is_printed = told.line is not None and told.file == launch.printed().source
    return is_printed and not told.is_echo and bool(launch.times.of(np.array([told.line]))[0] < time_s - 1)


def _from_exit(launch: Launch, code: float | None, number: float | None) -> Ending:
    place = launch.events.log.source
    if not (number := number or _SHELL_CODES.get(int(code or 0))):
        how = "a code that was not recorded" if code is None else f"code {code:g}"
        return Ending("exception", f"The command exited with {how}", file=place, is_echo=True)
    name = _signal_name(number)
    evidence = f"The command exited with code {code:g}, which means {name}" if code else f"The command died of {name}"
    cause: Cause = "cancelled" if name in _FROM_OUTSIDE else "signal"
    return Ending(cause, evidence, file=place, is_sigkill=name == "SIGKILL", is_bare_signal=True)


def _cause(launch: Launch, told: Ending | None, own: Ending) -> Ending:
    ending = own if told is None or (told.is_echo and not own.is_echo) else told
    may_be_oom = ending.is_echo or ending.is_sigkill or ending.cause == "collective" or "Killed" in str(ending.evidence)
    if may_be_oom and any(time_s > launch.last_seen_s - _NEAR_S for time_s in launch.samples.oom_kills_s):
        evidence = "The kernel killed a process of the job's cgroup for lack of memory"
        return Ending("host-oom", evidence, rank=ending.rank, file=launch.samples.log.source)
    return ending


def _is_fatal(launch: Launch, told: Ending) -> bool:
    """Say whether a failure ended the training, although the command exited with 0, as it does under `| tee`."""
    share = share_done(launch.printed())
    is_short = share is not None and share < NEARLY_ALL
    if told.cause == "cancelled":  # a script also stops its own helpers
        return is_short
    if is_short or not told.is_doubtful:
        return True
    # Other output follows. Few programs outlive a failure such as an out-of-memory error, but many scripts do.
    return share is None and told.cause != "exception" and not _PYTHON.match(launch.command)


def _without_an_end(launch: Launch, told: Ending | None, has_finished: bool) -> Outcome:
    evidence = "runlog recorded no end: it was killed with the job, or the machine went down"
    if has_finished:
        return Outcome("finished")
    if launch.is_alive is None:  # this may be a copy of a live job's folder
        note = f"Node {launch.node} has written nothing for a while, and recorded no end. It may have gone down."
        return _died(told) if told else Outcome(None, note=note)
    return _died(_cause(launch, told, Ending("signal", evidence, file=launch.events.log.source, is_sigkill=True)))


def _outcome(launch: Launch) -> Outcome:
    if launch.is_alive:  # a traceback is no death while the job lives
        return Outcome("running")
    told, has_finished = own_words(launch)
    stop, end = _stop(launch, told), launch.events.first.get("end")
    code, number = number_in(end, "code"), number_in(end, "signal")
    if code == 0 and not launch.time_of("kill") and not (stop and told and told.status == "killed"):
        if stop and not has_finished:
            return Outcome(None, note=f"{stop[1].evidence}, and then exited with code 0. It may have stopped early.")
        if told and _is_fatal(launch, told):
            return Outcome(told.status, _cause(launch, told, told), _HIDDEN)
        error = f"The command exited with code 0, although the job reported an error: {told.evidence}" if told else None
        return Outcome("finished", note=error)
    if stop:
        return _died(told if told and _came_before(launch, told, stop[0]) else stop[1])
    if end is None:
        return _without_an_end(launch, told, has_finished)
    return _died(_cause(launch, told, _from_exit(launch, code, number)))


def of_launch(launch: Launch) -> Outcome:
    """Return how a launch ended. A death has the launch's host and time, unless the job's words name others."""
    outcome = _outcome(launch)
    if (ending := outcome.ending) is None:
        return outcome
    time_s = launch.last_seen_s
    if ending.line is not None and ending.file == launch.printed().source:
        time_s = float(launch.times.of(np.array([ending.line]))[0])
    time = ending.time or (time_s if np.isfinite(time_s) else None)
    ending = replace(ending, host=ending.host or launch.host, time=time, launched_s=launch.started_s)
    return replace(outcome, ending=ending)


def of_attempt(launches: Sequence[Launch]) -> Outcome:
    """Combine the nodes' outcomes. One failure stops the others, so a specific cause counts before an early one."""
    outcomes = [of_launch(launch) for launch in launches]
    note = " ".join(dict.fromkeys(each.note for each in outcomes if each.note)) or None
    deaths = [(each.ending, launch) for each, launch in zip(outcomes, launches) if each.ending]
    if not deaths:
        statuses = {each.status for each in outcomes}
        if statuses == {"running", "finished"}:
            running = [launch.node for each, launch in zip(outcomes, launches) if each.status == "running"]
            note = f"Some nodes have finished, and these have not: {excerpt(', '.join(running))}."
        return Outcome(next((each for each in ("running", None) if each in statuses), "finished"), note=note)
    follows = ("collective", "cancelled", "hang")
    ending, launch = min(deaths, key=lambda each: (each[0].is_echo or each[0].cause in follows, each[1].last_seen_s))
    if len(launches) > 1 and ending.rank is None and ending.status == "failed":
        ending = replace(ending, rank=launch.rank)
    return Outcome(ending.status, ending, note)
