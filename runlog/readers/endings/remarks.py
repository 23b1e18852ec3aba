"""The warnings of a framework that still hold at the end of a log."""

import re
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from runlog.readers.endings.closings import is_well_short
from runlog.readers.endings.signatures import Event, Scanner, Signature, signatures
from runlog.readers.endings.whereabouts import rank_in
from runlog.records.log import Log, Remark
from runlog.records.markers import Indices

_DENIES = re.compile(r"\b(?:no|not|without) nan", re.IGNORECASE)
_BATCH = re.compile(r"\bbatch (\d{1,12})\b", re.IGNORECASE)
_FEWEST_MESSAGES, _TIMES_THE_MOST_BEFORE = 20, 3
_MOST_LAST_EVENTS = 100
_MAY_BE_CAUGHT = ("caught", "root", "outside")


@cache
def _signature_for(role: str) -> Signature:
    return next(each for each in signatures() if each.role == role)


def _said(event: Event) -> str:
    """Quote a line from its signature's words on, without the path or the bar before them."""
    match = event.signature.pattern.search(event.text)
    return " ".join(event.text[match.start() if match else 0 :].split())


def _has_stopped(out_of_data: list[Event], step_lines: Indices) -> bool:
    """Tell whether training ended when the data ran out. The epoch that was cut short still prints its line."""
    if not len(step_lines):  # they are in another file, so only the warning's form can tell
        return len(out_of_data) == 1 and "UserWarning" not in out_of_data[0].text
    return bool(np.count_nonzero(step_lines > out_of_data[0].line) <= 1)


def _tells_of_nan(event: Event) -> bool:
    return event.signature.cause == "non-finite" and not _DENIES.search(event.text)


def _tells_of_a_failed_step(event: Event) -> bool:
    """A message that names a known cause, such as a lack of memory, has that cause's signature."""
    is_an_error = event.signature.role in ("failed-step", "root")
    return is_an_error and _signature_for("failed-step").search(event.text) is not None


def _have_gaps(messages: list[Event]) -> bool:
    """Tell from the batches that the messages name that most batches between them went well."""
    batches = [int(found[1]) for each in messages if (found := _BATCH.search(each.text))]
    return len(batches) > 1 and bool(np.median(np.diff(batches)) > 1)


def _in_place_of_steps(is_wanted: Callable[[Event], bool], events: list[Event], step_lines: Indices) -> list[Event]:
    """List such messages below the last step, if far more of them stand there than below any other."""
    skipped = list(filter(is_wanted, events))
    ends = (each.line for each in events if each.signature.role in ("closing", "farewell"))
    if not skipped or any(step_lines.max(initial=0) <= line < skipped[-1].line for line in ends):
        return []
    rank = rank_in(skipped[-1].text)
    skipped = [each for each in skipped if rank_in(each.text) == rank]
    below = np.searchsorted(step_lines, [each.line for each in skipped]).astype(int)
    *earlier, last = np.bincount(below, minlength=len(step_lines) + 1).tolist()
    is_lasting = len(step_lines) and last >= max(_FEWEST_MESSAGES, _TIMES_THE_MOST_BEFORE * max(earlier, default=0))
    return skipped[-last:] if is_lasting else []


def _caught_at_the_end(log: Log, events: list[Event], step_lines: Indices) -> Event | None:
    """Find a message of a caught error below the last step. A vague one counts only if the training stopped short."""
    later = [each for each in events if len(step_lines) and each.line > step_lines[-1]][-_MOST_LAST_EVENTS:]
    is_over = any(each.signature.role in ("early-stop", "closing") for each in later)
    for each in later:
        # A message that names a known cause has that cause's signature.
        match = _signature_for("caught").search(each.text) if each.signature.role in _MAY_BE_CAUGHT else None
        if match and (not match["vague"] or (not is_over and is_well_short(log))):
            return each
    return None


def remarks_of(log: Log, scanner: Scanner, step_lines: Indices) -> Iterator[Remark]:
    """Yield the remarks of the last attempt that nothing later takes back."""
    since_line = max((each.line or 0 for each in log.restarts), default=0)
    events = [each for each in scanner.events if each.line > since_line]
    no_cuda, on_gpu, out_of_data = (
        [each for each in events if each.signature.role == role] for role in ("no-cuda", "on-gpu", "out-of-data")
    )
    step_lines = step_lines[step_lines > since_line]
    # Later on, it is a loader's worker that cannot start CUDA.
    if no_cuda and not (step_lines < no_cuda[0].line).any() and all(each.line < no_cuda[0].line for each in on_gpu):
        yield Remark("no-cuda", log.source, no_cuda[0].line, _said(no_cuda[0]))
    elif on_gpu:  # it takes back what the job's other file may say
        yield Remark("on-gpu", log.source, on_gpu[0].line, _said(on_gpu[0]))
    if lasting := _in_place_of_steps(_tells_of_nan, events, step_lines):
        yield Remark("only-nan", log.source, lasting[0].line, _said(lasting[0]))
    failed = _in_place_of_steps(_tells_of_a_failed_step, events, step_lines)
    failed_step = failed[0] if failed and not _have_gaps(failed) else None
    if caught := failed_step or _caught_at_the_end(log, events, step_lines):
        yield Remark("caught-error", log.source, caught.line, " ".join(caught.text.split()))
    if out_of_data and _has_stopped(out_of_data, step_lines):
        yield Remark("out-of-data", log.source, out_of_data[0].line, _said(out_of_data[0]))
