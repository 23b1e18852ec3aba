"""The failures that a log's lines tell of, each weighed by how much it says."""

import re
import signal
from dataclasses import dataclass, replace
from enum import IntEnum

from runlog.model.ending import Cause, Ending
from runlog.readers.endings.memory import figures_in
from runlog.readers.endings.quoting import evidence_in
from runlog.readers.endings.signatures import Event, exception_in
from runlog.readers.endings.whereabouts import LauncherReports, host_in, own_frame_in, rank_in, time_in

SAME_FAILURE_LINES = 30  # a failure after more ordinary lines than this is another attempt's
_TRACEBACK_LINES = 12  # an exception's line comes at most this far below its last frame
_LINES_BELOW_A_FRAME = 3  # its code, the carets under that, and an error of an unknown name
_UNNAMED = "The log ends in a traceback that names no known error"
_THROWN = re.compile(r"terminate called after throwing an instance of '([^']+)'")
_PREFIX = re.compile(r"^.*\d+%\|.*?\| *\S+ \[[^\]]*\]|^(?:\s*\[(?:rank|default)\d+\]:)+|slurmstepd\S* error: ")
_WARNING = re.compile(r"\bwarn(ing)?\b|\bretry|\bskipping|\bignor|falling back", re.IGNORECASE)
_PEER_DIED = re.compile(
    r"by peer|remote process exit|ncclRemoteError|was aborted|Broken pipe"
    r"|ConnectionReset|EOFError|exited unexpectedly|terminate called"
)
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "segmentation fault": "SIGSEGV",
    "\u6bb5\u9519\u8bef": "SIGSEGV",
    "\u5df2\u6740\u6b7b": "SIGKILL",
    "Abort trap": "SIGABRT",
    "Bus error": "SIGBUS",
    "Killed": "SIGKILL",
    "killed": "SIGKILL",
    "Aborted": "SIGABRT",
    "Terminated": "SIGTERM",
    "Hangup": "SIGHUP",
    "Interrupt": "SIGINT",
    "User defined signal 1": "SIGUSR1",
    "User defined signal 2": "SIGUSR2",
}
_STOPS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SERIOUS_ASIDES = ("disk-full", "shm-full", "gpu-oom", "gpu-fault")
_NO_FAILURES = (
    "opening",
    "closing",
    "early-stop",
    "going-on",
    "farewell",
    "report",
    "caught",
    "failed-step",
    "no-cuda",
    "on-gpu",
    "out-of-data",
    "expandable",
)


class Weight(IntEnum):
    """How much a line says. Of the lines that say most, the first names the cause."""

    MENTION = 0  # no death in itself
    ECHO = 1
    SIGNAL = 2
    SECOND_HAND = 3  # a failure in a thread, or one that another process's death would cause
    ROOT = 4


@dataclass
class Failure:
    ending: Ending
    weight: Weight
    begins_afresh: bool  # many ordinary lines precede it
    follows_an_opening: bool
    is_confirmed: bool = False  # a process is known to be dead, which a traceback alone does not show
    is_uncaught: bool = False
    is_from_the_top: bool = False  # no function caught it, though the script's top level may have
    is_vague: bool = False  # it may explain a death, but is printed without one too
    is_aside: bool = False  # in a helper thread, or as the interpreter exits


def _group(match: re.Match[str] | None, name: str) -> str | None:
    found = match.groupdict().items() if match else ()
    return next((text for group, text in found if text and group.split("_")[0] == name), None)


def _signal_in(match: re.Match[str] | None) -> str | None:
    if named := _group(match, "signal"):
        return _SIGNALS.get(named, named)
    number = int(_group(match, "number") or 0) or -int(_group(match, "code") or 0)
    number = number or int(_group(match, "status") or 0) - 128
    return signal.Signals(number).name if number in signal.valid_signals() and number < 32 else None


def _ending_of(event: Event, is_expandable_set: bool) -> Ending:
    signature, match = event.signature, event.signature.search(event.text)
    exception, message = exception_in(event.text)
    rank = _group(match, "rank") or rank_in(event.text)
    cause: Cause = signature.cause
    if name := _signal_in(match):
        cause = "cancelled" if name in _STOPS else "signal"
    evidence = message if message and signature.role != "echo" else _PREFIX.sub("", event.text).strip(" *")
    is_echo = signature.role == "echo"
    return Ending(
        cause,
        evidence_in(evidence, cause),
        None if is_echo else exception,
        None if rank is None else int(rank),
        line=event.line,
        host=host_in(event.text),
        time=time_in(event.text),
        memory=figures_in(event.text, event.next_lines, is_expandable_set) if cause == "gpu-oom" else None,
        is_sigkill=name == "SIGKILL",
        is_echo=is_echo and name is None,
    )


def _weight(event: Event, ending: Ending, is_raised: bool, is_aside: bool) -> Weight:
    signature = event.signature
    if signature.role == "outside":
        return Weight.SECOND_HAND if is_aside else Weight.ROOT
    if signature.role in ("echo", "interrupt") or (ending.cause == "signal" and not is_raised):
        return Weight.SIGNAL if ending.cause == "signal" else Weight.ECHO
    is_specific = ending.cause != "exception"
    if is_raised and is_aside:
        return Weight.SECOND_HAND if ending.cause in _SERIOUS_ASIDES else Weight.MENTION
    if is_raised or signature.is_fatal or (is_specific and ending.exception and not _WARNING.search(event.text[:120])):
        return Weight.SECOND_HAND if _PEER_DIED.search(event.text) else Weight.ROOT
    return Weight.MENTION


class FailureReader:
    """Follows tracebacks, to know an exception that was raised from one that is only mentioned."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.reports = LauncherReports()
        self._own_frames: dict[int | None, str] = {}  # the innermost so far, by rank, since ranks interleave
        self.last_line = -(10**9)  # of anything that belongs to a failure
        self._told_line = self.last_line  # the same, leaving out what libraries print as they part
        self._parting_lines: set[int] = set()  # since that line
        self._open_tracebacks = 0  # whose exception is yet to come
        self._traceback_line = self._frame_line = self._aside_line = self._chain_line = -(10**9)
        self._is_aside = self._is_chained = self._is_afresh = self._has_opened = self._is_uncaught = False
        self._is_expandable_set = self._is_from_the_top = self._has_a_heading = False

    def _begin_traceback(self, event: Event) -> None:
        self._is_chained = event.line - self._chain_line <= 3
        is_logged = _WARNING.search(event.text) is not None
        self._is_aside = event.line - self._aside_line <= 2 or is_logged or (self._is_chained and self._is_aside)
        if event.line - self._frame_line > _TRACEBACK_LINES:
            self._open_tracebacks = 0
        self._open_tracebacks += 1
        self._has_a_heading = event.signature.role == "traceback"
        self._traceback_line, self._frame_line, self._is_uncaught = event.line, event.line, False
        if not self._is_chained:
            self._own_frames.pop(rank_in(event.text), None)

    def _explains_a_throw(self, event: Event, ending: Ending) -> bool:
        """Give a C++ exception the message that follows it, and tell whether the line was that."""
        if "what():" not in event.text or not self.failures:
            return False
        before = self.failures[-1]
        if (thrown := _THROWN.search(before.ending.evidence or "")) is None:
            return False
        message = " ".join(event.text.partition("what():")[2].split())
        before.ending = replace(ending, exception=thrown[1], evidence=evidence_in(message, ending.cause))
        if ending.cause != "exception" and not _PEER_DIED.search(message):
            before.weight = Weight.ROOT
        return True

    def _add(self, event: Event) -> None:
        ending = _ending_of(event, self._is_expandable_set)
        if self._explains_a_throw(event, ending):
            self.last_line = self._told_line = event.line
            return
        follows_a_frame = event.line - self._frame_line <= _TRACEBACK_LINES
        is_raised = bool(ending.exception and self._open_tracebacks and follows_a_frame)
        if is_raised:
            self._open_tracebacks -= 1
            if event.signature.role != "echo":
                ending = replace(ending, frame=self._own_frames.get(rank_in(event.text)))
        is_aside = self._is_aside and is_raised
        weight = _weight(event, ending, is_raised, is_aside)
        if weight is Weight.MENTION and ending.cause == "exception":
            return
        is_confirmed = event.signature.role in ("echo", "outside") or event.signature.is_fatal
        is_uncaught = is_raised and self._is_uncaught
        failure = Failure(
            ending,
            weight,
            self._is_afresh,
            self._has_opened,
            is_confirmed=is_confirmed,
            is_uncaught=is_uncaught,
            is_from_the_top=is_uncaught or (is_raised and self._is_from_the_top),
            is_vague=_group(event.signature.search(event.text), "vague") is not None,
            is_aside=is_aside,
        )
        before = self.failures[-1] if self.failures else None
        # In a chain, the last exception is the one that ended the program, unless an earlier one says more.
        if is_raised and self._is_chained and before and before.ending.cause == "exception" and weight >= before.weight:
            before.ending, before.weight = ending, weight
            before.is_uncaught, before.is_from_the_top = failure.is_uncaught, failure.is_from_the_top
        else:
            self.failures.append(failure)
        self._is_afresh = self._has_opened = False
        self._is_chained = is_raised and "RayTaskError" in event.text
        if self._is_chained:  # Ray follows its own exception with the task's frames
            self._open_tracebacks += 1

    def _take_frame(self, event: Event) -> None:
        # W&B's copy of the console may lack a traceback's first line.
        if event.line - self._frame_line > _TRACEBACK_LINES and event.text.rstrip().endswith(", in <module>"):
            self._begin_traceback(event)
        if self._frame_line == self._traceback_line:
            self._is_from_the_top = event.text.rstrip().endswith("in <module>")
        self._frame_line = event.line
        self._is_uncaught |= event.signature.role == "uncaught"
        if frame := own_frame_in(event.text):
            self._own_frames[rank_in(event.text)] = frame

    def _follow(self, event: Event) -> None:
        role = event.signature.role
        if role == "traceback":
            self._begin_traceback(event)
        elif role in ("frame", "uncaught", "parting"):
            self._take_frame(event)
        elif role == "report":
            self.reports.take(event.line, event.text)
        elif role == "aside" and 'File "' in event.text:
            self._frame_line, self._is_aside = event.line, True
        elif role == "opening":
            self._has_opened = True
        elif role == "aside":
            self._aside_line = event.line
        elif role == "expandable":  # just after a failure, it is the end of PyTorch's own advice
            self._is_expandable_set |= event.line - self.last_line > _TRACEBACK_LINES
        elif role == "chain":
            self._chain_line = event.line
        elif role not in _NO_FAILURES:
            self._add(event)

    def take(self, event: Event) -> None:
        role, count = event.signature.role, len(self.failures)
        self._is_afresh |= event.line - self.last_line > SAME_FAILURE_LINES
        self._follow(event)
        if role == "parting":
            self.last_line = event.line
            self._parting_lines.add(event.line)
        elif role not in ("root", *_NO_FAILURES) or len(self.failures) > count:
            self.last_line = self._told_line = event.line
            self._parting_lines.clear()

    def close(self, end_line: int) -> None:
        """Take the log's end. A traceback that stands there is a failure even if no error is named below it."""
        is_told = bool(self.failures) and (self.failures[-1].ending.line or 0) > self._traceback_line
        has_frames = self._frame_line > self._traceback_line
        is_last = self._open_tracebacks and end_line - self._frame_line <= _LINES_BELOW_A_FRAME
        if is_last and has_frames and self._has_a_heading and not (is_told or self._is_aside):
            frame = next(reversed(self._own_frames.values()), None)
            ending = Ending("exception", _UNNAMED, line=self._traceback_line, frame=frame, is_echo=True)
            self.failures.append(Failure(ending, Weight.ECHO, self._is_afresh, self._has_opened))

    def is_followed(self, end_line: int) -> bool:
        """Tell whether the program printed anything of its own after its last failure."""
        return end_line - self._told_line > len(self._parting_lines)
