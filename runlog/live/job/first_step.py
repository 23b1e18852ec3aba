"""The wait for a job's first step, which the pace of its steps cannot judge."""

from runlog.model.finding import Place
from runlog.model.units import duration
from runlog.rules.defect import Defect, single

_TELL_AFTER_S = 180
_LATE_S = 2  # a wait that took this much longer than was asked means that runlog was suspended, and the job with it


class FirstStep:
    """Counts the time in which a first step could have been seen, from `waited_s` on."""

    def __init__(self, limit_s: float | None, waited_s: float, now_s: float) -> None:
        self._limit_s, self._waited_s, self._counted_s = limit_s, waited_s, now_s
        self.has_come = self.is_overdue = self._has_told = False

    def count(self, now_s: float, expected_s: float, is_excused: bool) -> None:
        if not is_excused:
            self._waited_s += min(now_s - self._counted_s, expected_s + _LATE_S)
        self._counted_s = now_s

    def come(self) -> None:
        self.has_come, self.is_overdue = True, False

    def stall(self, folder: str) -> Defect | None:
        """Return the stall once, when the limit has passed."""
        if self.is_overdue or self._limit_s is None or self._waited_s < self._limit_s:
            return None
        self.is_overdue = True
        message = f"no first step within {duration(1000 * self._limit_s)} of the start"
        return single(Place(folder, value=self._waited_s), message)

    def advice(self, followed: bool) -> str | None:
        """Say once, after a few minutes, that nothing is being checked yet and what to do about that."""
        if self._has_told or self._waited_s < _TELL_AFTER_S:
            return None
        self._has_told = True
        advice = f"No step has been seen in {duration(1000 * self._waited_s)}, so training is not being checked. "
        if followed:
            advice += "If the job is training, check the path of --follow, and that the job flushes its log."
        else:
            advice += "If the job logs to a file, name that with --follow PATH."
        advice += " If it prints its steps, `runlog inspect` on the run folder shows how they are read."
        return (
            advice if self._limit_s else f"{advice} --start-within S reports a stall if no step comes within S seconds."
        )
