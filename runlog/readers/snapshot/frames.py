"""What the frames of an allocation say: the user's line that made it, and the phase of the step."""

import re
from collections.abc import Sequence
from typing import Any

from runlog.readers.endings.whereabouts import is_a_library
from runlog.records.snapshot import Phase

Frames = Sequence[dict[str, Any]]  # innermost first

_PYTHON = re.compile(r"\.py$|^<ipython-input")
_AUTOGRAD = re.compile(r"torch[/\\]autograd[/\\]")
_OPTIMIZERS = re.compile(r"torch[/\\](?:distributed[/\\])?optim[/\\]")
_FORWARD_NAMES = ("forward", "_call_impl", "compute_loss")


def own_line(frames: Frames) -> tuple[str, str] | None:
    """Return the `file:line` and the function of the innermost frame that is the user's."""
    for frame in frames:
        if _PYTHON.search(frame["filename"]) and not is_a_library(frame["filename"]):
            return f"{frame['filename']}:{frame['line']}", str(frame["name"])
    return None


def _is_backward(frame: dict[str, Any]) -> bool:
    is_entry = frame["name"] in ("backward", "_engine_run_backward", "grad") and _AUTOGRAD.search(frame["filename"])
    return bool(is_entry) or "autograd::Engine" in frame["name"] or "autograd::generated" in frame["name"]


def phase_of(frames: Frames) -> Phase:
    """Name the phase. A forward pass that is recomputed counts as backward."""
    if not frames:
        return "no frames"
    if any(map(_is_backward, frames)):
        return "backward"
    for frame in frames:
        if frame["name"] in _FORWARD_NAMES and _PYTHON.search(frame["filename"]):
            return "forward"
        if frame["name"] in ("closure", "training_step"):  # an optimizer calls these, and the work is not its own
            return "other"
        if _OPTIMIZERS.search(frame["filename"]):
            return "optimizer"
    return "other"
