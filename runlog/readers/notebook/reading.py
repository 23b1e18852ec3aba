"""Reading a notebook as one log, of the trainings that its cells printed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.units import excerpt
from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.notebook import outputs
from runlog.readers.notebook.cells import FORMAT, as_console, data_frames, log_of, shown
from runlog.readers.notebook.outputs import Output
from runlog.readers.notebook.roles import (
    is_a_trainers_table,
    is_a_training,
    last_without_a_loss,
    trains,
    without_closing_tests,
)
from runlog.readers.streams import text
from runlog.readers.streams.content import Content
from runlog.records.keys import TRAINING_KEY, is_loss
from runlog.records.log import Flaw, Log
from runlog.records.segments.counts import resumes
from runlog.records.table import Column

_DIED_BEFORE_TRAINING = "No cell has the output of a training, so the first cell that failed gives the ending."
_WORD = re.compile(r"[A-Za-z]+")


def _goes_on(earlier: Log, later: Log) -> bool:
    """Tell a cell that resumes the training of the cell before it."""
    for key in (EPOCH, STEP):
        if key in earlier.table.numbers and key in later.table.numbers:
            return resumes(earlier.table.numbers[key].values, later.table.numbers[key].values)
    return False


def _one_after_another(trainings: list[Log]) -> Log:
    """Join the cells' logs, with each row marked by its training. The status and the total are the last one's."""
    *earlier, last = trainings
    if not earlier:
        return last
    whole, number = replace(last, table=last.table.tail(last.table.size), restarts=[], line_kinds=[]), 0.0
    for log, following in zip(trainings, [*trainings[1:], None]):
        marks = number + np.nan_to_num(log.table.dense(TRAINING_KEY))
        log.table.numbers[TRAINING_KEY], number = Column(marks), marks.max()
        if following is None or not _goes_on(log, following):
            number += 1
        whole.table.append(log.table)
        whole.line_kinds += log.line_kinds
        if following is None:
            whole.restarts += log.restarts
            continue
        # A death finds its training by its line, which a notebook saved on one line does not give.
        for death in filter(None, (*log.restarts, log.ending)):
            if (death.line or 0) < following.table.lines.min():
                whole.restarts.append(death)
            else:
                whole.notes = [*whole.notes, f"An earlier training ended with {excerpt(death.quotation)}."]
    return whole


def _later_error(logs: list[Log], last: Log) -> list[str]:
    place = next((at for at, each in enumerate(logs) if each is last), len(logs))
    error = next((each.ending for each in logs[place + 1 :] if each.ending), None)
    if error is None or last.ending:
        return []
    return [f"A cell below the training ended with {error.exception or 'an error'} on line {error.line:,}."]


def _by_trainer(cell: list[Output]) -> Iterator[list[Output]]:
    """Cut a cell above each later table of Hugging Face's Trainer, since each call of `train` draws its own."""
    starts = [place for place, output in enumerate(cell) if is_a_trainers_table(output)]
    return (cell[start:end] for start, end in pairwise([0, *starts[1:], len(cell)]))


def _cells(content: Content) -> tuple[list[list[Output]], list[Flaw]]:
    sound, flaws = outputs.sound_part(text.decode(content.whole()), content.name)
    return [part for cell in outputs.by_cell(sound) for part in _by_trainer(cell)], flaws


def _names_a_loss(cell: list[Output]) -> bool:
    printed = text.ANSI.sub("", "".join(piece for _, piece in shown(cell)))
    return any(map(is_loss, set(_WORD.findall(printed))))


def holds_a_training(content: Content) -> bool:
    """Tell whether a notebook in a folder is a run. One that only shows a data frame of some run's losses is not."""
    cells = (cell for cell in _cells(content)[0] if content.head.dialects or _names_a_loss(cell))
    return any(is_a_training(cell, as_console(shown(cell), content.head)) for cell in cells)


def read(content: Content) -> list[Log]:
    cells, flaws = _cells(content)
    logs = [log_of(cell, content.head) for cell in cells]
    # A data frame mostly shows again what a cell above it printed, or only the head of that.
    frames = (as_console(data_frames(cell), content.head) for cell in cells)
    trainings = without_closing_tests([log for cell, log in zip(cells, logs) if is_a_training(cell, log)])
    trainings = trainings or list(filter(trains, frames)) or last_without_a_loss(logs)
    if not trainings and flaws:
        raise RunlogError(
            f"{content.name}:{flaws[0].line}: {flaws[0].reason}. No training's output comes before that. "
            "Copy it again, or save it again from Jupyter."
        )
    if not trainings and (error := next(filter(None, (each.ending for each in logs)), None)):
        return [Log(content.name, FORMAT, ending=error, status=error.status, notes=[_DIED_BEFORE_TRAINING])]
    if not trainings:
        raise RunlogError(
            f"{content.name}: no cell of this notebook has the output of a training. runlog reads saved outputs and "
            "runs nothing, so save the notebook after it has trained. Widget progress bars are not saved in those "
            "outputs."
        )
    log = _one_after_another(trainings)
    return [replace(log, flaws=flaws, notes=log.notes + _later_error(logs, trainings[-1]))]
