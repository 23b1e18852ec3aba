"""When `--restart` starts a job again. The policy reads no file, clock or process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runlog.model.ending import Ending

SEVERAL_NODES = (
    "this is one of several nodes, and a node that starts again alone would wait for the others for ever. "
    "Have the scheduler requeue the whole job, as `scontrol requeue` does"
)
_OFTEN_PASSING = ("hang", "collective", "gpu-fault", "signal")
_FINAL = {
    "cancelled": "it was stopped on purpose",
    "time-limit": "it reached its time limit",
    "preempted": "the scheduler preempted it or took its node",
    "non-finite": "the same weights and data would go to NaN again",
    "disk-full": "the disk would still be full",
    "shm-full": "shared memory would fill up again",
}
_LONGEST_WAIT_S = 3600
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@dataclass(frozen=True)
class Policy:
    restarts: int = 0
    backoff_s: float = 10


class Restart(NamedTuple):
    """A decision to start the job again, after an attempt that reached `step`."""

    step: int | None
    wait_s: float
    resume_from: str | None = None


class GiveUp(NamedTuple):
    reason: str  # follows "since"


def decide(policy: Policy, earlier: Sequence[Restart], ending: Ending, step: int | None) -> Restart | GiveUp:
    """Decide what follows an attempt that died, and whose last logged step was `step`.

    The supervisor overrules a restart if runlog was told to stop. A bare SIGTERM to the job alone may be earlyoom's.
    """
    cause = ending.cause
    if cause in _FINAL and not ending.is_bare_signal:
        return GiveUp(_FINAL[cause])
    furthest = max((each.step for each in earlier if each.step is not None), default=None)
    has_advanced = step is not None and (furthest is None or step > furthest)
    if not has_advanced and cause not in _OFTEN_PASSING:
        where = "before it logged a step" if step is None else "without getting further than an earlier attempt"
        return GiveUp(f"it failed {where}, and would most likely do so again")
    if len(earlier) >= policy.restarts:
        return GiveUp(f"--restart {policy.restarts} is used up")
    if has_advanced or not earlier:
        return Restart(step, policy.backoff_s)
    return Restart(step, max(policy.backoff_s, min(2 * earlier[-1].wait_s, _LONGEST_WAIT_S)))


def is_one_of_several(rank: int | None, environment: Mapping[str, str]) -> bool:
    """Say whether a launcher starts runlog several times for this job. A batch script has a rank of 0, and is alone."""
    sizes = [int(size) for name in _SIZE_VARIABLES if (size := environment.get(name, "")).isdecimal()]
    return bool(rank or (max(sizes) > 1 and rank == 0 if sizes else environment.get("RANK")))
