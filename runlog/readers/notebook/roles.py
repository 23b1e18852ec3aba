"""Which of a notebook's cells train, and which only test a model or show its losses again."""

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.notebook.outputs import Output
from runlog.records.counting import falls_like_a_loss, goes_wrong
from runlog.records.keys import IS_STEP_KEY, is_held_out, is_loss, says, split_of
from runlog.records.log import Log
from runlog.records.markers import Array

_MOST_TESTS_A_CELL = 4
_MOST_TEST_BATCHES = 2000
_SHORTEST_TRAINING = 0.2  # of the longest
_KERAS_LAST_DIGIT = 1e-4
_TAKEN_FOR_A_TEST = "The losses from line {line:,} stay level for one pass, so they are taken for a test's."


def _step_count(log: Log) -> int:
    return int(np.sum(log.table.dense(IS_STEP_KEY) == 1)) if IS_STEP_KEY in log.table.numbers else log.table.size


def _is_rounded_from(loss: float, other: float) -> bool:
    """Tell two prints of one loss. Keras gives a very small one more digits."""
    return abs(loss - other) <= min(_KERAS_LAST_DIGIT, 0.05 * abs(other))


def trains(log: Log) -> bool:
    """Tell a training from a cell that loads data under a bar, or that prints one test's loss."""
    keys = log.table.key_names()
    has_epochs = EPOCH in keys
    has_loss = any(is_loss(key) and (has_epochs or not is_held_out(key)) for key in keys)
    results = [float(column.values[-1]) for key, column in log.table.numbers.items() if is_loss(key) and column.size]
    # One epoch of Keras has two losses, where a test that prints its result again has one.
    has_two_losses = not all(_is_rounded_from(results[0], each) for each in results[1:])
    is_validated = any(is_loss(key) and is_held_out(key) for key in keys) and has_two_losses
    return has_loss and (has_epochs or is_validated or _step_count(log) > 1)


def is_a_trainers_table(output: Output) -> bool:
    return any(each.is_a_trainers for each in output.tables)


def is_a_training(cell: list[Output], log: Log) -> bool:
    """Take a Trainer's table for a training even if it has only one row."""
    return trains(log) or (log.table.size > 0 and any(map(is_a_trainers_table, cell)))


def _is_counted(log: Log) -> bool:
    return not log.table.numbers.keys().isdisjoint((EPOCH, STEP))


def _training_losses(log: Log) -> Array:
    keys = (key for key in log.table.numbers if is_loss(key) and not is_held_out(key))
    return next((log.table.numbers[key].values for key in keys), np.empty(0))


def _has_a_few_results(training: Log, log: Log) -> bool:
    """Tell a cell that ends well after a few losses, none of which it shows to be a training's.

    Only below a cell that counts epochs may it count too, as a call of Keras's `evaluate` does.
    """
    if log.ending or _step_count(log) > _MOST_TESTS_A_CELL:
        return False
    every = {key: column.values for key, column in log.table.numbers.items() if is_loss(key)}
    if not _is_counted(log) and not any(goes_wrong(each) or split_of(key) == "train" for key, each in every.items()):
        return True
    losses, is_a_fit = _training_losses(log), EPOCH in log.table.numbers or any(map(is_held_out, every))
    is_keras_test = log.tags.get("dialect") == "keras" and not is_a_fit and not goes_wrong(losses)
    follows_epochs = EPOCH in training.table.numbers and len(_training_losses(training)) > 0
    return follows_epochs and (not len(losses) or is_keras_test)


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


def without_closing_tests(logs: list[Log]) -> list[Log]:
    """Leave out what may be tests or repeats, below a cell that counts its steps or epochs."""
    first = next((place for place, each in enumerate(logs) if _is_counted(each)), len(logs))
    trainings = logs[: first + 1]
    for log in logs[first + 1 :]:
        above = trainings[-1]
        if _has_a_few_results(above, log) or _shows_again(above, log):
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


def last_without_a_loss(logs: list[Log]) -> list[Log]:
    """Find the last cell that may train, unless it is an agent's test: a few episodes, printed in other words."""
    if not (found := list(filter(_may_train, logs))):
        return []
    last, longest = found[-1], max(found, key=_step_count)
    is_short = _step_count(last) < _SHORTEST_TRAINING * _step_count(longest)
    has_other_keys = last.table.numbers.keys() != longest.table.numbers.keys()
    is_sound = not last.ending and all(np.isfinite(each.values).all() for each in last.table.numbers.values())
    is_a_test = is_short and has_other_keys and is_sound and EPOCH not in last.table.numbers
    return [longest if is_a_test else last]
