"""Reading a notebook cell by cell, each as the console log that its outputs amount to."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from runlog.model.ending import Ending
from runlog.model.errors import RunlogError
from runlog.model.units import excerpt
from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.console.decoder import ConsoleDecoder
from runlog.readers.endings.memory import figures_in
from runlog.readers.endings.signatures import cause_of
from runlog.readers.notebook import Piece, outputs
from runlog.readers.notebook.outputs import Output
from runlog.readers.streams import text
from runlog.readers.streams.content import Content, Head
from runlog.records.counting import falls_like_a_loss, goes_wrong
from runlog.records.keys import IS_STEP_KEY, TRAINING_KEY, is_held_out, is_loss, says, split_of
from runlog.records.log import Flaw, Log
from runlog.records.markers import Array
from runlog.records.segments.counts import resumes
from runlog.records.table import Column

FORMAT = "notebook"

_WIDGET = "application/vnd.jupyter.widget-view+json"
_LONGEST_EVIDENCE = 300
_MOST_TESTS_A_CELL = 4
_MOST_TEST_BATCHES = 2000
_SHORTEST_TRAINING = 0.2  # of the longest
_KERAS_LAST_DIGIT = 1e-4
_DIED_BEFORE_TRAINING = "No cell has the output of a training, so the first cell that failed gives the ending."
_TAKEN_FOR_A_TEST = "The losses from line {line:,} stay level for one pass, so they are taken for a test's."
_WORD = re.compile(r"[A-Za-z]+")
_NAMED_LINE = re.compile(r"(?<=\bline )\d+(?:,\d{3})*")


def _shown(cell: list[Output]) -> Iterator[Piece]:
    """Yield the text of a cell's streams and displays. Its value, such as `TrainOutput(...)`, is no part of its log."""
    stream = None
    for output in cell:
        if output.text("name") != stream or "text" not in output.parts:
            yield 0, ""
        stream = output.text("name")
        yield from output.parts.get("text", ())
        if output.tables:
            yield from (piece for table in output.tables if not table.is_data_frame for piece in table.printed())
        # A widget's text is its state when it was made, so its bar stands at 0 for ever.
        elif output.text("output_type") == "display_data" and _WIDGET not in output.parts:
            yield from output.parts.get("text/plain", ())


def _data_frames(cell: list[Output]) -> Iterator[Piece]:
    for output in cell:
        for table in output.tables:
            yield from table.printed()


def _joined(pieces: Iterator[Piece]) -> tuple[bytes, list[int]]:
    """Join pieces into lines, and list the file's line for each. A piece of line 0 ends any line that is open."""
    parts: list[str] = []
    lines: list[int] = []
    is_open = False
    for line, piece in (*pieces, (0, "")):
        if not line and is_open:
            parts.append("\n")
            is_open = False
        if not piece:
            continue
        if is_open and piece.partition("\n")[0].strip():  # a bar is found where it was last drawn
            lines[-1] = line
        lines += [line] * (piece.count("\n", 0, -1) + (not is_open))
        parts.append(piece)
        is_open = not piece.endswith("\n")
    return "".join(parts).encode(errors="replace"), lines


def _as_console(pieces: Iterator[Piece], head: Head) -> Log:
    """Read the pieces as a console log, and give it the file's own line numbers."""
    printed, lines = _joined(pieces)
    if not re.search(rb"\d", printed):
        return Log(head.name, FORMAT)
    decoder = ConsoleDecoder(Head(head.name, b"\n", head.dialects))
    decoder.feed(printed)
    decoder.finish()
    log = next(iter(decoder.logs()), decoder.log)

    def own(line: int | None) -> int:
        return lines[min(line or 1, len(lines)) - 1]

    def with_own_lines(said: str) -> str:
        return _NAMED_LINE.sub(lambda number: str(own(int(number[0].replace(",", "")))), said)

    renamed = {with_own_lines(key): column for key, column in log.table.numbers.items()}
    if len(renamed) == len(log.table.numbers):  # two keys that are named for their lines may share one of the file's
        log.table.numbers = renamed
    log.table.lines[:] = np.take(lines, log.table.lines - 1, mode="clip")
    return replace(
        log,
        format=FORMAT,
        ending=log.ending and replace(log.ending, line=own(log.ending.line)),
        restarts=[replace(each, line=own(each.line)) for each in log.restarts],
        remarks=[each._replace(line=own(each.line)) for each in log.remarks],
        line_kinds=[each._replace(first_line=own(each.first_line)) for each in log.line_kinds],
        notes=list(map(with_own_lines, log.notes)),
    )


def _error_of(cell: list[Output], file: str) -> Ending | None:
    if (error := next((each for each in cell if "ename" in each.parts), None)) is None:
        return None
    name = error.text("ename")
    # An editor that reports a dead kernel gives no name, and puts its message where the traceback belongs.
    message = text.ANSI.sub("", error.text("evalue" if name else "traceback")).strip()
    evidence = excerpt(message.partition("\n")[0], _LONGEST_EVIDENCE) or name
    cause = cause_of(name, excerpt(" ".join(message.split()), 4000))
    memory = figures_in(excerpt(message, 4000)) if cause == "gpu-oom" else None
    return Ending(cause, evidence or None, name or None, file=file, line=error.parts["ename"][0][0], memory=memory)


def _log_of(cell: list[Output], head: Head) -> Log:
    log, error = _as_console(_shown(cell), head), _error_of(cell, head.name)
    # What a script printed as it died says more than the error by which the cell passes that on.
    if error and (error.cause != "exception" or not log.ending or log.ending.is_doubtful or log.ending.is_echo):
        return replace(log, ending=error, status=error.status)
    return log


def _step_count(log: Log) -> int:
    return int(np.sum(log.table.dense(IS_STEP_KEY) == 1)) if IS_STEP_KEY in log.table.numbers else log.table.size


def _is_rounded_from(loss: float, other: float) -> bool:
    """Tell two prints of one loss. Keras gives a very small one more digits."""
    return abs(loss - other) <= min(_KERAS_LAST_DIGIT, 0.05 * abs(other))


def _trains(log: Log) -> bool:
    """Tell a training from a cell that loads data under a bar, or that prints one test's loss."""
    keys = log.table.key_names()
    has_epochs = EPOCH in keys
    has_loss = any(is_loss(key) and (has_epochs or not is_held_out(key)) for key in keys)
    results = [float(column.values[-1]) for key, column in log.table.numbers.items() if is_loss(key) and column.size]
    # One epoch of Keras has two losses, where a test that prints its result again has one.
    has_two_losses = not all(_is_rounded_from(results[0], each) for each in results[1:])
    is_validated = any(is_loss(key) and is_held_out(key) for key in keys) and has_two_losses
    return has_loss and (has_epochs or is_validated or _step_count(log) > 1)


def _is_a_trainers_table(output: Output) -> bool:
    return any(each.is_a_trainers for each in output.tables)


def _is_a_training(cell: list[Output], log: Log) -> bool:
    """Take a Trainer's table for a training even if it has only one row."""
    return _trains(log) or (log.table.size > 0 and any(map(_is_a_trainers_table, cell)))


def _is_counted(log: Log) -> bool:
    return not log.table.numbers.keys().isdisjoint((EPOCH, STEP))


def _may_be_a_test(log: Log) -> bool:
    """Tell a cell that ends well after a few sound losses, with no counter and no word of training."""
    losses = {key: column.values for key, column in log.table.numbers.items() if is_loss(key)}
    is_plain = not any(goes_wrong(values) or split_of(key) == "train" for key, values in losses.items())
    return is_plain and not (_is_counted(log) or log.ending) and _step_count(log) <= _MOST_TESTS_A_CELL


def _training_losses(log: Log) -> Array:
    keys = (key for key in log.table.numbers if is_loss(key) and not is_held_out(key))
    return next((log.table.numbers[key].values for key in keys), np.empty(0))


def _tests_the_model_of(training: Log, log: Log) -> bool:
    """Tell a few held-out losses, or a few calls of Keras's `evaluate`, below a cell that counts epochs."""
    losses, keys = _training_losses(log), log.table.numbers
    follows_epochs = EPOCH in training.table.numbers and len(_training_losses(training)) > 0
    if log.ending or not follows_epochs or _step_count(log) > _MOST_TESTS_A_CELL:
        return False
    is_a_fit = EPOCH in keys or any(is_loss(key) and is_held_out(key) for key in keys)
    return not len(losses) or (log.tags.get("dialect") == "keras" and not is_a_fit and not goes_wrong(losses))


def _is_one_level_pass(training: Log, log: Log) -> bool:
    """Tell a test's batches: one short pass in other words than training's, whose loss neither falls nor is ruined."""
    losses, keys, trained = _training_losses(log), log.table.numbers, _training_losses(training)
    tells_of_training = any(key == EPOCH or split_of(key) == "train" or says(key, "optimizer_state") for key in keys)
    tells_of_training |= keys.keys() == training.table.numbers.keys()
    is_one_pass = STEP not in keys or not (np.diff(keys[STEP].values) < 0).any()
    if log.ending or tells_of_training or not is_one_pass or not 0 < len(losses) <= _MOST_TEST_BATCHES:
        return False
    is_level = not falls_like_a_loss(losses) and not goes_wrong(np.append(trained, losses))
    return is_level and falls_like_a_loss(trained) and np.median(losses) < trained[0]


def _shows_again(training: Log, log: Log) -> bool:
    """Tell a cell that prints the losses of the one above it in other words, as a loop over Keras's history does."""
    earlier, later = _training_losses(training), _training_losses(log)
    is_reworded = log.table.numbers.keys() != training.table.numbers.keys()
    return is_reworded and len(earlier) == len(later) > 2 and all(map(_is_rounded_from, earlier, later))


def _without_closing_tests(logs: list[Log]) -> list[Log]:
    """Leave out what may be tests or repeats, below a cell that counts its steps or epochs."""
    first = next((place for place, each in enumerate(logs) if _is_counted(each)), len(logs))
    trainings = logs[: first + 1]
    for log in logs[first + 1 :]:
        above = trainings[-1]
        if _may_be_a_test(log) or _tests_the_model_of(above, log) or _shows_again(above, log):
            continue
        if _is_one_level_pass(above, log):
            above.notes = [*above.notes, _TAKEN_FOR_A_TEST.format(line=log.table.lines[0])]
        else:
            trainings.append(log)
    return trainings


def _may_train(log: Log) -> bool:
    """Tell whether a cell without a loss printed steps of its own, or died as only a training does."""
    has_printed_steps = any(each.use == "steps" for each in log.line_kinds) and _step_count(log) > 1
    return has_printed_steps or bool(log.ending and log.ending.cause in ("gpu-oom", "gpu-fault", "non-finite"))


def _last_without_a_loss(logs: list[Log]) -> list[Log]:
    """Find the last cell that may train, unless it is an agent's test: a few episodes, printed in other words."""
    if not (found := list(filter(_may_train, logs))):
        return []
    last, longest = found[-1], max(found, key=_step_count)
    is_short = _step_count(last) < _SHORTEST_TRAINING * _step_count(longest)
    has_other_keys = last.table.numbers.keys() != longest.table.numbers.keys()
    is_sound = not last.ending and all(np.isfinite(each.values).all() for each in last.table.numbers.values())
    is_a_test = is_short and has_other_keys and is_sound and EPOCH not in last.table.numbers
    return [longest if is_a_test else last]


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
    starts = [place for place, output in enumerate(cell) if _is_a_trainers_table(output)]
    return (cell[start:end] for start, end in pairwise([0, *starts[1:], len(cell)]))


def _cells(content: Content) -> tuple[list[list[Output]], list[Flaw]]:
    sound, flaws = outputs.sound_part(text.decode(content.whole()), content.name)
    return [part for cell in outputs.by_cell(sound) for part in _by_trainer(cell)], flaws


def _names_a_loss(cell: list[Output]) -> bool:
    shown = text.ANSI.sub("", "".join(piece for _, piece in _shown(cell)))
    return any(map(is_loss, set(_WORD.findall(shown))))


def holds_a_training(content: Content) -> bool:
    """Tell whether a notebook in a folder is a run. One that only shows a data frame of some run's losses is not."""
    cells = (cell for cell in _cells(content)[0] if content.head.dialects or _names_a_loss(cell))
    return any(_is_a_training(cell, _as_console(_shown(cell), content.head)) for cell in cells)


def read(content: Content) -> list[Log]:
    cells, flaws = _cells(content)
    logs = [_log_of(cell, content.head) for cell in cells]
    # A data frame mostly shows again what a cell above it printed, or only the head of that.
    frames = (_as_console(_data_frames(cell), content.head) for cell in cells)
    trainings = _without_closing_tests([log for cell, log in zip(cells, logs) if _is_a_training(cell, log)])
    trainings = trainings or list(filter(_trains, frames)) or _last_without_a_loss(logs)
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
