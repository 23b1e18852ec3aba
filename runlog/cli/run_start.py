"""Starting the job of `runlog run`, with as few imports as can be."""

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from runlog.cli.environment import GIVEN
from runlog.cli.output import complain
from runlog.model.errors import RunlogError

if TYPE_CHECKING:
    from runlog.cli.options import Shared
    from runlog.live.job.supervisor import Link

GRACE_S = 30.0
_PLAIN: dict[str, Callable[[str], Any]] = {
    "--out": str,
    "--interval": float,
    "--stall-after": float,
    "--kill-on": {"warning": "warning", "error": "error"}.__getitem__,
    "--grace": float,
    "--on-alert": str,
}


def plain_options(arguments: list[str]) -> dict[str, Any] | None:
    """Those of the usual `run --flag VALUE -- COMMAND`. Anything else, and any mistake, is left to Typer."""
    if arguments[:1] != ["run"] or "--" not in arguments[:-1]:
        return None
    own, words = arguments[1 : arguments.index("--")], arguments[arguments.index("--") + 1 :]
    try:
        pairs = list(zip(own[::2], own[1::2], strict=True))
        return {flag[2:].replace("-", "_"): _PLAIN[flag](value) for flag, value in pairs} | {"words": words}
    except (KeyError, ValueError):
        return None


def start(
    words: list[str],
    out: str | None = None,
    gpu: str | None = None,
    interval: float = 1.0,
    stall_after: float | None = None,
    kill_on: str | None = None,
    grace: float = GRACE_S,
    on_alert: str | None = None,
    shared: "Shared | None" = None,
) -> int:
    from runlog.live.job.supervisor import Job, NotStarted, Supervisor
    from runlog.live.plan import WatchPlan

    plan = WatchPlan(gpu=gpu, interval_s=interval, stall_after_s=stall_after)
    if not 0 <= grace < math.inf:
        raise RunlogError(f"--grace must be a finite number, 0 or more, not {grace:g}.")
    if not words[0]:
        raise RunlogError("The command is empty. Name it after `--`, as in: runlog run -- python train.py")
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a file of ours would take a closed stream's place
        os.set_inheritable(descriptor, True)
    os.close(descriptor)

    def monitor(link: "Link") -> None:
        from runlog.cli import run_output

        run_output.monitor(link, plan, shared, kill_on, on_alert)

    try:
        return Supervisor(Job(words, GIVEN, out, grace, interval, has_alerts=bool(on_alert))).run(monitor)
    except NotStarted as error:
        complain(str(error))
        return error.code
