"""How a job died."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple

from runlog.model.out_of_memory import SMALLER_BATCH, OutOfMemory
from runlog.model.secrets import hide

Cause = Literal[
    "gpu-oom",
    "disk-full",
    "shm-full",
    "collective",
    "gpu-fault",
    "non-finite",
    "exception",
    "host-oom",
    "time-limit",
    "preempted",
    "cancelled",
    "signal",
    "hang",
]
_FROM_OUTSIDE = ("host-oom", "time-limit", "preempted", "cancelled", "hang")
_PASSING = ("time-limit", "preempted", "collective", "hang")
_MAY_PASS = ("cancelled", "signal", "gpu-fault", "host-oom")
_NETWORK_ERROR = re.compile(
    r"Connection(?:Reset|Aborted)?Error|(?:Read|Connect)Timeout(?:Error)?|EndpointConnectionError|ChunkedEncodingError"
    r"|IncompleteRead|RemoteDisconnected|DeadlineExceeded|ServiceUnavailable"
)
_SERVER_ERROR = re.compile(r"\b(?:50[234] Server Error|429 Client Error)")
# Errors that tell of a lost worker, or of the machine, and not of the job's code.
_SURROUNDINGS_ERROR = re.compile(
    r"\b(?:ActorUnavailable|RayActor|NodeDied|OwnerDied|ObjectLost|LocalRayletDied|EngineDead|TerminatedWorker)Error"
    r"|\bBrokenProcessPool|DataLoader worker .* exited unexpectedly|Stale file handle|Input/output error"
    r"|Transport endpoint is not connected|[Aa]ddress already in use|busy or unavailable"
)


class Explanation(NamedTuple):
    label: str
    happened: str  # after "the run" or "rank 3"
    retry: str  # whether resubmitting as is can help
    remedy: str


CAUSES: dict[str, Explanation] = {
    "gpu-oom": Explanation(
        "out of GPU memory",
        "ran out of GPU memory",
        "Resubmitting as is will fail again, unless another process held the memory.",
        SMALLER_BATCH,
    ),
    "disk-full": Explanation(
        "disk full",
        "ran out of disk space or quota",
        "Resubmitting as is will fail again.",
        "Free some space, or keep fewer checkpoints. The last one may be incomplete.",
    ),
    "shm-full": Explanation(
        "shared memory full",
        "ran out of shared memory",
        "Resubmitting as is will fail again.",
        "Enlarge /dev/shm (in Docker, --shm-size or --ipc=host), or use fewer data workers and less prefetching.",
    ),
    "collective": Explanation(
        "collective failed",
        "failed in a collective operation",
        "Resubmitting as is may help, if a node or the network was at fault.",
        "The ranks that time out are the waiting ones, so look for the rank that printed no error.",
    ),
    "gpu-fault": Explanation(
        "GPU fault",
        "hit a GPU fault",
        "Resubmitting on another node helps only if the hardware was at fault, as with ECC errors.",
        "For an assert or an illegal access, check indices and labels, and run with CUDA_LAUNCH_BLOCKING=1.",
    ),
    "non-finite": Explanation(
        "NaN",
        "stopped itself on a value that was not finite",
        "Resubmitting as is will most likely fail again.",
        "Go back to an earlier checkpoint with a lower learning rate or clipping, or use bf16 in place of fp16.",
    ),
    "exception": Explanation(
        "exception",
        "failed",
        "Resubmitting as is will fail again, unless the cause was temporary.",
        "The traceback above the error shows where it was raised.",
    ),
    "host-oom": Explanation(
        "out of host memory",
        "ran out of host memory",
        "Resubmitting as is will most likely fail again.",
        "Ask for more memory, or use fewer data workers and less prefetching.",
    ),
    "time-limit": Explanation(
        "time limit",
        "reached its time limit",
        "Resubmitting helps if the job resumes from a checkpoint.",
        "Ask for more time, or save and resume within the limit.",
    ),
    "preempted": Explanation(
        "preempted",
        "was preempted or lost its node",
        "Resubmitting as is will help.",
        "Save checkpoints more often to lose less.",
    ),
    "cancelled": Explanation(
        "cancelled",
        "was cancelled",
        "If nobody meant to cancel it, resubmit it as is.",
        "A closed terminal also cancels a job: use sbatch, tmux or setsid.",
    ),
    "signal": Explanation(
        "signal",
        "was ended by a signal",
        "Resubmitting as is may not help.",
        "A SIGKILL with no other message usually comes from the kernel's OOM killer, when host memory runs out (see "
        "dmesg). For a crash, PYTHONFAULTHANDLER=1 shows where.",
    ),
    "hang": Explanation(
        "hang",
        "hung and was stopped",
        "Resubmitting as is may help, if a node, the network or the storage was at fault.",
        "If it hangs at the same step again, look for a rank that skips a collective, or a data loader that is stuck.",
    ),
}

STOPPED_FOR = "--kill-on stopped the job for "  # begins the evidence where `runlog run` did the cancelling
_STOPPED = CAUSES["cancelled"]._replace(
    retry="Resubmitting as is helps only if that fault was temporary.",
    remedy="The finding that stopped it says what to try.",
)

_INTERRUPTED = CAUSES["cancelled"]._replace(remedy="It got SIGINT, which Ctrl-C and a notebook's stop button send.")

_NETWORK = CAUSES["exception"]._replace(retry="Resubmitting as is may help, since this was a network error.")
_SURROUNDINGS = CAUSES["exception"]._replace(
    retry="Resubmitting as is may help, if a worker, the node or the storage was at fault.",
    remedy="Look for an earlier error in the workers' own logs, and in dmesg on the node.",
)

_RETRY_BY_REASON = {
    None: CAUSES["gpu-oom"].retry,
    "other-process": "Resubmitting as is helps once that memory is free.",
}

# The keys of the row that closes a `StepLogger` log.
STATUS_KEY, EXCEPTION_KEY, MESSAGE_KEY = "run_status", "run_exception", "run_message"


@dataclass(frozen=True)
class Ending:
    """Says how a job died, with None for what the log does not settle. The timeline fills in the steps."""

    cause: Cause
    evidence: str | None = None
    exception: str | None = None
    rank: int | None = None  # the first that failed
    file: str | None = None
    line: int | None = None
    step: int | None = None  # the last one seen
    total_steps: int | None = None
    host: str | None = None
    time: float | None = None  # in Unix seconds
    frame: str | None = None  # the innermost `file:line` of the user's own code
    memory: OutOfMemory | None = None
    launched_s: float | None = None  # when `runlog run` began the attempt, in Unix seconds
    is_sigkill: bool = False
    is_bare_signal: bool = False  # the job died of a signal, and neither its own words nor a scheduler's say more
    is_echo: bool = False  # all that is known is that something died: an exit code, or a launcher's word
    is_doubtful: bool = False  # an unconfirmed failure that other output follows, so it may have been caught
    is_doomed: bool = False  # the findings show spoilt weights or a leak, so going on as it is cannot help

    @property
    def status(self) -> str:
        return "killed" if self.cause in _FROM_OUTSIDE or self.is_sigkill or self._was_stopped else "failed"

    @property
    def _was_stopped(self) -> bool:
        return (self.evidence or "").startswith(STOPPED_FOR)

    @property
    def _is_from_network(self) -> bool:
        is_named_so = _NETWORK_ERROR.fullmatch(self.exception or "") or _SERVER_ERROR.search(self.evidence or "")
        return self.cause == "exception" and is_named_so is not None

    @property
    def _is_from_surroundings(self) -> bool:
        return self.cause == "exception" and _SURROUNDINGS_ERROR.search(self.quotation) is not None

    @property
    def retry(self) -> bool | None:
        """Advise whether to start the job again as it is, with None where the log cannot tell."""
        if self.is_doomed:
            return False
        was_crowded_out = self.memory is not None and self.memory.reason == "other-process"
        if self.is_echo or self.cause in _MAY_PASS or was_crowded_out or self._is_from_surroundings:
            return None
        return self.cause in _PASSING or self._is_from_network

    @property
    def explanation(self) -> Explanation:
        if self._was_stopped and self.cause == "cancelled":
            return _STOPPED
        if self.cause == "cancelled" and "KeyboardInterrupt" in self.quotation:
            return _INTERRUPTED
        if self.memory:
            retry = _RETRY_BY_REASON.get(self.memory.reason, "Resubmitting as is will fail again.")
            return CAUSES[self.cause]._replace(retry=retry, remedy=self.memory.remedy)
        if self._is_from_surroundings:
            return _SURROUNDINGS
        return _NETWORK if self._is_from_network else CAUSES[self.cause]

    @property
    def quotation(self) -> str:
        """Return the evidence, with the exception's name before it."""
        return ": ".join(dict.fromkeys(filter(None, (self.exception, self.evidence))))

    def without_secrets(self) -> "Ending":
        return replace(self, evidence=self.evidence and hide(self.evidence))

    def summary(self, step_unit: str) -> str:
        """Say what happened, as in `rank 3 ran out of GPU memory after step 4,120 of 9,000`."""
        who = "the run" if self.rank is None else f"rank {self.rank}"
        what = "was killed" if self.is_echo and self.status == "killed" else CAUSES[self.cause].happened
        if self._was_stopped and self.cause == "non-finite":
            what = "was stopped on a value that was not finite"
        total = f" of {self.total_steps:,}" if self.total_steps else ""
        return f"{who} {what}" + ("" if self.step is None else f" after {step_unit} {self.step:,}{total}")

    @staticmethod
    def root_of(deaths: "Sequence[Ending]") -> "Ending":
        """Pick the account that explains the others, where several ranks or files tell of one death."""
        remoteness = {"collective": 1, "cancelled": 2, "signal": 2}  # these often follow from another rank's death
        return min(deaths, key=lambda each: 3 if each.is_echo else remoteness.get(each.cause, 0))

    def to_dict(self) -> dict[str, Any]:
        facts = {key: value for key, value in asdict(self).items() if not key.startswith("is_") and key != "launched_s"}
        return facts | {"memory": self.memory and self.memory.to_dict(), "retry": self.retry}
