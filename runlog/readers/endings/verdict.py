"""From a log's failures to one cause for each death: the first failure, and not its echoes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from runlog.model.ending import Ending
from runlog.readers.endings.closings import (
    has_done_every_epoch,
    has_reached_total,
    is_well_short,
    says_it_is_over,
    was_over_before,
)
from runlog.readers.endings.failures import SAME_FAILURE_LINES, Failure, FailureReader, Weight
from runlog.readers.endings.remarks import remarks_of
from runlog.readers.endings.signatures import Scanner
from runlog.records.log import Log
from runlog.records.markers import Indices

_LATE_STEPS = 2  # other ranks, and a bar that is being closed, may show this many steps after a failure
_SURVIVED_LINES = 150  # a traceback that this many ordinary lines follow, and no word of a death, was caught
_BUFFERED_LINES = 400  # about what the 8 KiB of a buffer of standard output can hold
_REPORT_LINES = 200  # torchrun's report of a node's workers ends within this many lines of its last error
_SIGNALLED = re.compile("CANCELLED|SIGTERM|death signal")
# The scheduler's reason comes last, yet explains the signal or the error before it.
_EXPLAINS = {
    "host-oom": ("signal", "exception", "collective", "cancelled"),
    "time-limit": ("cancelled",),
    "preempted": ("cancelled", "collective"),
}


def _job_id(ending: Ending) -> str | None:
    """Return the job that the scheduler says it ended."""
    found = re.search(r"\bJOB (\d+) ON ", ending.evidence or "")
    return found[1] if found else None


def _is_another_death(episode: list[Failure], failure: Failure, steps_between: int) -> bool:
    """Tell whether a failure begins another death, as it does after new steps or after a quiet stretch."""
    explains_nothing = failure.weight < Weight.ROOT or failure.ending.cause == "collective"
    if steps_between > (_LATE_STEPS if explains_nothing else 0):
        return True
    if (job := _job_id(failure.ending)) and any(_job_id(each.ending) not in (None, job) for each in episode[-20:]):
        return True
    if not any(each.is_confirmed for each in episode):
        is_an_interrupt = failure.ending.cause == "cancelled" and not failure.is_confirmed
        if is_an_interrupt and (failure.ending.line or 0) - (episode[-1].ending.line or 0) > _SURVIVED_LINES:
            return True
        return (failure.begins_afresh or failure.follows_an_opening) and not explains_nothing
    # A launcher may report a death much later, but a shell reports each one at once.
    is_repeat = failure.weight is Weight.SIGNAL and all(each.weight is Weight.SIGNAL for each in episode)
    is_new = failure.begins_afresh and (failure.weight > Weight.SIGNAL or is_repeat)
    return is_new or (failure.follows_an_opening and not explains_nothing)


def _episodes(failures: Iterable[Failure], progress_lines: Indices, breaks: Indices) -> Iterator[list[Failure]]:
    """Group the failures by the death that they belong to."""
    episode: list[Failure] = []
    for failure in failures:
        if episode:
            span = [episode[-1].ending.line or 0, failure.ending.line or 0]
            steps, restarts = (
                int(np.diff(np.searchsorted(lines, span, "right"))[0]) for lines in (progress_lines, breaks)
            )
            if restarts or _is_another_death(episode, failure, steps):
                yield episode
                episode = []
        episode.append(failure)
    if episode:
        yield episode


def _said_nearby(root: Ending, endings: list[Ending]) -> Ending:
    """Explain a bare assertion, exit code or NCCL error by a specific cause that was printed near it."""
    is_an_abort = root.cause == "signal" and "Aborted" in (root.evidence or "")
    has_no_message = root.cause == "exception" and root.evidence == root.exception
    is_bare = is_an_abort or root.is_echo or root.cause == "collective" or has_no_message
    said = (
        replace(each, exception=root.exception)
        for each in endings
        if each.cause not in ("exception", "collective", "cancelled", "signal")
        and abs((each.line or 0) - (root.line or 0)) <= 2 * SAME_FAILURE_LINES
    )
    return next(said, root) if is_bare else root


def _first_cause(episode: list[Failure], weight: Weight) -> Ending:
    weightiest = [each.ending for each in episode if each.weight == weight]
    first = weightiest[0]
    if first.exception in ("ImportError", "ModuleNotFoundError"):  # an optional one, if the job got as far as the GPU
        first = next((each for each in weightiest if each.cause in ("gpu-oom", "gpu-fault", "non-finite")), first)
    # A lone process that had died of its exception would not have run into a limit.
    is_survived = first.cause == "exception" and first.rank is None and not any(each.ending.is_echo for each in episode)
    for each in (each.ending for each in episode if each.is_confirmed):
        if first.cause in _EXPLAINS.get(each.cause, ()) or (is_survived and each.cause in ("time-limit", "preempted")):
            return each
    return first


def _without_teardown(episode: list[Failure]) -> list[Failure]:
    """Leave out the cancellations with which a launcher ends the other tasks once one has crashed."""
    first = next((each.ending for each in episode if each.is_confirmed), None)
    has_crashed = first is not None and first.status == "failed" and "srun: error" in (first.evidence or "")
    if has_crashed or any("DUE TO TASK FAILURE" in (each.ending.evidence or "") for each in episode):
        return [each for each in episode if each.ending.cause != "cancelled"]
    return episode


def _silent_death(episode: list[Failure]) -> Ending | None:
    """Find a rank that died of a signal without a word, where all that the others do is to miss a peer."""
    told = [each for each in episode if each.weight > Weight.SIGNAL]
    if not all(each.weight is Weight.SECOND_HAND or each.ending.cause == "collective" for each in told):
        return None
    if any(each.ending.cause not in ("exception", "collective") for each in told):
        return None
    # The launcher names the first death first. An abort is how a rank ends itself after a timeout.
    first = next((each.ending for each in episode if Weight.MENTION < each.weight <= Weight.SIGNAL), None)
    if first is None or first.cause != "signal" or re.search(r"Aborted|SIGABRT|-6\b", first.evidence or ""):
        return None
    return None if first.rank in {each.ending.rank for each in told} else first


def _root(episode: list[Failure]) -> Ending | None:
    episode = _without_teardown(episode)
    if (weight := max(each.weight for each in episode)) is Weight.MENTION:
        return None
    endings = [each.ending for each in episode]
    root = _said_nearby(_silent_death(episode) or _first_cause(episode, weight), endings)
    if root.rank is not None or (root.status == "killed" and not root.is_sigkill):
        return root
    named = next((each for each in endings if (each.is_echo or each.cause == "signal") and each.rank is not None), root)
    return replace(root, rank=named.rank, host=root.host or named.host)


def _are_its_last_steps(episode: list[Failure], last_line: int, step_lines: Indices, end_line: int) -> bool:
    """Tell whether the steps after a death are the dying job's.

    Steps follow a death at once if a buffer held them back, or if the job caught the scheduler's signal.
    """
    earlier = int(np.searchsorted(step_lines, last_line, "right"))
    if earlier == len(step_lines) or end_line - last_line > _BUFFERED_LINES:
        return False
    if any(each.is_uncaught for each in episode):
        return not earlier or step_lines[earlier] - last_line <= 5
    is_signalled = any(each.is_confirmed and each.ending.status == "killed" for each in episode)
    return is_signalled and step_lines[earlier] - last_line <= 2 and len(step_lines) - earlier <= earlier // 4


def _is_the_same_error(one: Ending, other: Ending) -> bool:
    """Compare two errors by how their messages begin, since the rest often quotes a sample."""
    ours, theirs = ((each.exception, re.sub(r"\d+", "", each.evidence or "")[:25]) for each in (one, other))
    return ours == theirs


def _most_late_steps(log: Log) -> int:
    """Count the rows that may follow a death. Two more epochs that complete the plan are no dying job's."""
    epochs = log.table.numbers.get("epoch")
    has_only_epochs = epochs is not None and "step" not in log.table.numbers and not (epochs.values % 1 > 0).any()
    return 1 if has_only_epochs and has_done_every_epoch(log) else _LATE_STEPS


class _History:
    """A log's deaths in turn. Each becomes an earlier attempt's once the log goes on."""

    def __init__(self, log: Log, scanner: Scanner, step_lines: Indices, restart_lines: Indices) -> None:
        self._log, self._scanner = log, scanner
        self._reader, self._end_line = FailureReader(), scanner.last_line
        for event in scanner.events:
            self._reader.take(event)
        if scanner.is_at_the_end:
            self._reader.close(scanner.last_line)
        self._step_lines, self._restart_lines = step_lines, restart_lines
        self.closing_lines = np.array([each.line for each in scanner.events if each.signature.role == "closing"], int)
        self.earlier: list[Ending] = []
        self.ending: Ending | None = None
        self.failure_line = 0  # of the last failure, be it a death or not
        self._outlived: Ending | None = None  # the latest error that steps followed
        breaks = np.sort(np.concatenate((restart_lines, self.closing_lines)))
        for episode in _episodes(self._reader.failures, step_lines, breaks):
            last_line = episode[-1].ending.line or 0
            for each in episode:
                each.ending = self._reader.reports.completed(each.ending, last_line + _REPORT_LINES)
            if not self._is_harmless(episode) and (root := _root(episode)):
                self._take(episode, root)
                self.failure_line = last_line

    def _is_harmless(self, episode: list[Failure]) -> bool:
        """Tell whether only helpers failed, after the last step. A full disk there may have cost the last save.

        Once the training is over, an interrupt or a traceback without an error is harmless too.
        """
        if all(each.is_vague for each in episode):
            return len(self._step_lines) > 0 and not is_well_short(self._log)
        if all(each.weight is Weight.ECHO and not each.is_confirmed for each in episode):
            return was_over_before(episode[0].ending, self._log, self._scanner, self._step_lines)
        if not all(each.is_aside and each.ending.cause != "disk-full" for each in episode):
            return False
        return not (self._step_lines > (episode[0].ending.line or 0)).any() and has_reached_total(self._log)

    def _is_closed_after(self, root: Ending, last_line: int) -> bool:
        """Tell whether the trainer finished later. One that saves and stops on a signal prints the same words."""
        if not len(later := self.closing_lines[self.closing_lines > last_line]):
            return False
        is_signalled = root.cause in ("time-limit", "preempted") or (
            root.cause == "cancelled" and _SIGNALLED.search(root.evidence or "")
        )
        is_an_answer = is_signalled and later[0] - last_line <= SAME_FAILURE_LINES
        return not is_an_answer or has_reached_total(self._log)

    def _closed_into_a_buffer(self, episode: list[Failure], last_line: int) -> bool:
        """Tell whether the trainer's last word came before the failure, and was written out only as the job died."""
        later = self.closing_lines[self.closing_lines > last_line]
        if len(later) != 1 or self._step_lines.max(initial=0) > last_line or not len(self._step_lines):
            return False
        opens_again = any(each.signature.role == "opening" and each.line > last_line for each in self._scanner.events)
        is_near = later[0] == self._end_line <= last_line + _BUFFERED_LINES
        return bool(is_near) and not opens_again and any(each.is_from_the_top for each in episode)

    def _end_with(self, root: Ending, last_line: int, is_confirmed: bool) -> None:
        outlived, is_followed = self._outlived, self._reader.is_followed(self._end_line)
        if root.is_echo and outlived and last_line - (outlived.line or 0) <= _BUFFERED_LINES:
            self.ending = outlived  # those steps came out of a buffer
        elif _job_id(root) and self._end_line - self._reader.last_line > _BUFFERED_LINES:
            self.earlier.append(root)  # the scheduler ended that job, so the rest is another's
        elif is_confirmed or root.cause != "exception":
            self.ending = replace(root, is_doubtful=is_followed and not is_confirmed)
        elif outlived and is_followed and _is_the_same_error(outlived, root):
            self._outlived = root  # the job has shown that it catches this one
        elif self._end_line - last_line <= _SURVIVED_LINES or self._end_line - self._reader.last_line <= 5:
            self.ending = replace(root, is_doubtful=is_followed)

    def _take(self, episode: list[Failure], root: Ending) -> None:
        last_line = max(each.ending.line or 0 for each in episode if each.weight)
        later_steps = self._step_lines[np.searchsorted(self._step_lines, last_line, "right") :]
        is_confirmed = any(each.is_confirmed or each.is_uncaught for each in episode)
        restarted = bool(np.isin(later_steps[:1], self._restart_lines).any())
        if self.ending:
            self.earlier.append(self.ending)
        self.ending = None
        are_last_steps = _are_its_last_steps(episode, last_line, self._step_lines, self._end_line)
        # An error above every step may only be standard error, put before standard output.
        most_late = _most_late_steps(self._log) if len(later_steps) < len(self._step_lines) else _LATE_STEPS
        goes_on = len(later_steps) > most_late and not are_last_steps
        if self._closed_into_a_buffer(episode, last_line):
            self.ending = replace(root, is_doubtful=True)
        elif not (restarted or goes_on or self._is_closed_after(root, last_line)):
            self._end_with(root, last_line, is_confirmed)
        elif (is_confirmed or restarted) and len(later_steps):
            self.earlier.append(root)
        else:
            self._outlived = root


def with_verdict(log: Log, scanner: Scanner, new_step_lines: Indices, restart_lines: Indices) -> Log:
    """Return the log with its status, its ending, its earlier deaths and its remarks."""
    history = _History(log, scanner, new_step_lines, restart_lines)
    restarts = [replace(each, file=log.source) for each in history.earlier]
    log = replace(log, remarks=list(remarks_of(replace(log, restarts=restarts), scanner, new_step_lines)))
    if ending := history.ending:
        return replace(log, status=ending.status, ending=replace(ending, file=log.source), restarts=restarts)
    is_closed = len(history.closing_lines) and np.count_nonzero(new_step_lines > history.closing_lines[-1]) <= 1
    has_failed_since = history.failure_line > new_step_lines.max(initial=0)
    has_failed_since |= log.remark("caught-error") is not None and is_well_short(log)
    if not is_closed and not has_failed_since and says_it_is_over(log, scanner, new_step_lines):
        return replace(log, status="finished", is_status_hearsay=True, ending=None, restarts=restarts)
    return replace(log, status="finished" if is_closed else None, ending=None, restarts=restarts)
