"""Which of the signals that a launch was sent may have ended it."""

import signal

import numpy as np

from runlog.model.ending import Ending
from runlog.readers.run_folder.files import number_in
from runlog.readers.run_folder.launch import Launch

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
# A job meets these when the signal has killed its peers or its loader's workers.
_AFTERMATHS = ("collective", "signal")
_AT_ONCE_S = 1  # an error that comes sooner may be the job's answer to the signal


def _failed_by_itself_s(launch: Launch, told: Ending | None) -> float | None:
    """When the job failed for a reason of its own, if it did."""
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


def not_outlived(launch: Launch, told: Ending | None) -> list[tuple[float, str]]:
    """The times and names of the signals, less those that the job handled before something else ended it."""
    received, number = launch.events.signals, number_in(launch.events.first.get("end"), "signal")
    if fatal := [(time_s, name) for time_s, name in received if getattr(signal, name, 0) == number]:
        return fatal
    failed_s = _failed_by_itself_s(launch, told)
    return [(time_s, name) for time_s, name in received if not (failed_s and failed_s > time_s + _AT_ONCE_S)]
