"""The scores that stand on lines of their own: each evaluation's result, apart from its batches and from training's."""

from collections.abc import Iterator

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.pairs import MEAN, OVERALL
from runlog.readers.console.stated_places import shows_each_batch, state_trainings_step
from runlog.records.keys import is_held_out, says, score_named, split_of
from runlog.records.markers import Array, is_written

EVALUATED_KEY = "_evaluated"  # marks an evaluation that gave no figure

_MOST_GROUPS = 20
_MOST_LINES_OF_A_RESULT = 6  # such as top-1 and top-5, or a few data sets; more are an evaluation's batches
_MOST_RESULTS_AN_EPOCH = 2
_MOST_EVALUATIONS = 0.6  # a share; the log may end within one
_FEWEST_BATCHES_SHARE = 0.75  # a running mean over fewer of an evaluation's batches is not its result
_MOST_LONE_REPORTS = 3  # such as one before training, one at its best, and a closing test
# How sure it is that a group's lines are an evaluation's result.
_SAYS_SO, _HAS_BATCHES, _BY_ITS_KIND, _STANDS_APART = 3, 2, 1, 0


def _evaluation_starts(lines: LineColumns, steps: LineColumns) -> Array:
    """Find the first line of each evaluation: one after other steps, or with another count of training's."""
    is_new = np.diff(steps.before(lines[POSITION]), prepend=-2) != 0
    is_new |= np.abs(np.diff(lines.column(EPOCH), prepend=np.nan)) > 0
    if state_trainings_step(lines, steps):
        is_new |= np.diff(lines[STEP], prepend=np.nan) > 0
    return np.flatnonzero(is_new)


def _counts_batches(group: LineGroup, steps: LineColumns) -> bool:
    lines = group.lines
    has_means = any(key.endswith(MEAN) for key in lines)
    stays_at_one_count = STEP in lines and lines.size > 1 and not np.diff(lines[STEP]).any()
    is_short_of_its_total = (lines.column(STEP) + 1 < lines.column(TOTAL_STEPS)).all()
    may_have_more = TOTAL_STEPS not in lines and (lines.column(STEP) == 0).all()
    shows_one_batch = stays_at_one_count and (has_means or is_short_of_its_total or may_have_more)
    if group.kind.role == "bar" or shows_one_batch:
        return True
    return group.counter != "#global" and shows_each_batch(lines, steps)


def _results(group: LineGroup, steps: LineColumns, headings: LineColumns | None) -> LineColumns:
    """Keep the line that has each evaluation's result."""
    lines, overall = group.lines, group.lines.take(group.lines.column(OVERALL) == 1)
    starts = _evaluation_starts(lines, steps)
    if overall.size >= _MOST_EVALUATIONS * len(starts):
        lines, starts = overall, _evaluation_starts(overall, steps)
    if headings and not _counts_batches(group, steps):
        starts = np.union1d(starts, np.flatnonzero(np.diff(headings.before(lines[POSITION]))) + 1)
    sizes = np.diff(starts, append=lines.size)
    if _counts_batches(group, steps):  # only the running mean on the last batch is the result
        last = lines.take(starts + sizes - 1)
        last = last.take(~(last.column(STEP) + 1 < _FEWEST_BATCHES_SHARE * last.column(TOTAL_STEPS)))
        means = {key.removesuffix(MEAN): last[key] for key in last if key.endswith(MEAN) or says(key, "mean")}
        return LineColumns(last.only([]) | means)
    if np.median(sizes) <= _MOST_LINES_OF_A_RESULT:
        return lines.take(starts)
    # Evaluations may also come more often than the steps are logged. Then other lines stand between them.
    return lines if np.median(np.diff(lines[LINE])) > 1 else lines.take(starts + sizes - 1)


def _ends_in_an_evaluation(group: LineGroup) -> bool:
    """Tell a line such as `Train loss 0.5, Val loss 0.6, Dice 0.9`, whose scores all follow its held-out loss."""
    places = [group.measures.index(key) for key in group.losses]
    if group.use not in ("evaluations", "steps") or not places or not is_held_out(group.measures[max(places)]):
        return False
    return all(group.measures.index(key) > max(places) for key in group.scores)


def _says_held_out(group: LineGroup) -> bool:
    return group.is_evaluation or any(map(is_held_out, group.scores)) or _ends_in_an_evaluation(group)


def _are_measured_on(group: LineGroup, what: str) -> bool:
    return all((kind := score_named(key)) and kind.measured_on == what for key in group.scores)


def _adds_an_evaluation(group: LineGroup, steps: LineColumns) -> bool:
    """Tell a rare kind of step's line, which also has a score that is measured only on held-out data."""
    is_rare = group.use == "goes with the steps" and 2 * group.lines.size <= steps.size
    return is_rare and any((kind := score_named(key)) and kind.measured_on == "held-out data" for key in group.scores)


def _sureness(group: LineGroup, steps: LineColumns, has_evaluations: bool) -> int | None:
    """Tell how sure it is that a group's scores are held-out results, or None if they are training's."""
    if group.use == "steps" and not group.is_evaluation:
        is_off_the_steps = steps.keys().isdisjoint(group.scores) and _ends_in_an_evaluation(group)  # a bar has those
        return _SAYS_SO if any(map(is_held_out, group.scores)) or is_off_the_steps else None
    if _says_held_out(group):
        return _HAS_BATCHES if _counts_batches(group, steps) else _SAYS_SO
    is_trainings = group.split == "train" or (group.training_losses and not _adds_an_evaluation(group, steps))
    if is_trainings or not group.is_record or _counts_batches(group, steps):
        return None
    count = len(_evaluation_starts(group.lines, steps))
    epoch_count = 1 + np.count_nonzero(np.diff(steps.column(EPOCH)) > 0)
    is_frequent = 2 * count > steps.size and count > _MOST_RESULTS_AN_EPOCH * epoch_count
    if is_frequent or group.lines.size > _MOST_LINES_OF_A_RESULT * count:
        return None
    # A bare line below an evaluation's batches sums them up.
    if has_evaluations:
        return _SAYS_SO
    # Of two lines an epoch, one may be of the training set. A number that never moves may be prose.
    is_one_curve = group.lines.size == count and all(np.ptp(group.lines[key]) > 0 for key in group.scores)
    return _BY_ITS_KIND if is_one_curve and _are_measured_on(group, "held-out data") else _STANDS_APART


def _held_out_scores(group: LineGroup, lines: LineColumns) -> dict[str, Array]:
    scores = {}
    for key in lines.own_keys():
        split = split_of(key)
        if score_named(key) and split != "train" and not key.endswith(MEAN):
            if split is not None:
                scores[key] = lines[key]
            elif group.is_evaluation or not any(map(split_of, group.scores)):
                scores[f"{'test' if group.split == 'test' else 'val'}/{key}"] = lines[key]
    return scores


def _places(groups: list[LineGroup], steps: LineColumns) -> Iterator[LineColumns]:
    """Mark where evaluations ran, since even one without a figure explains a pause."""
    for group in groups:
        at = steps.before(group.lines[POSITION])
        if group.is_evaluation and len(np.unique(at[at >= 0])) > 1:
            lines = group.lines.take((np.diff(at, prepend=-1) != 0) & (at >= 0)).only([])
            yield LineColumns(lines | {EVALUATED_KEY: np.ones(lines.size)})
            return


def _without_prose(groups: list[LineGroup], steps: LineColumns) -> list[LineGroup]:
    """Leave out lines that are printed once, if such lines are strewn over the run, as a model's samples are."""
    once = [each for each in groups if each.lines.size == 1]
    places = {int(steps.before(each.lines[POSITION])[0]) for each in once}
    if len(places) <= _MOST_LONE_REPORTS:
        return groups
    return [each for each in groups if each.lines.size > 1 or _says_held_out(each)]


def _sums_up(whole: LineGroup, parts: LineGroup, steps: LineColumns) -> bool:
    """Tell a line that gives the mean of a score at each evaluation, where other lines give it for each class."""
    means = [key for key in whole.scores if says(key, "of_all_classes") and split_of(key) != "train"]
    if not means or parts.losses or whole.training_losses or whole.split == "train":
        return False
    count = len(_evaluation_starts(parts.lines, steps))
    is_each_time = _MOST_EVALUATIONS * count <= whole.lines.size <= count < parts.lines.size
    return is_each_time and all(score_named(key) in map(score_named, means) for key in parts.scores)


def _with_a_score(group: LineGroup) -> LineGroup:
    """Leave out an evaluation's lines that only tell how far it is, or only give its loss."""
    has_one = np.any([is_written(group.lines[key]) for key in group.scores], axis=0)
    may_be_cut = group.use in ("passed over", "evaluations")
    return group.part(has_one) if may_be_cut and has_one.any() and not has_one.all() else group


def rows_of(groups: list[LineGroup], steps: LineColumns) -> list[LineColumns]:
    """Gather the held-out scores. Of two groups that give the same one, the surer and then the larger counts."""
    batches = [each for each in groups if each.is_evaluation and _counts_batches(each, steps)]
    headings, found = next((each.lines for each in groups if each.heads_evaluations), None), []
    scored = [_with_a_score(each) for each in groups if each.scores and each.use != "training bar"]
    scored.sort(key=lambda each: each.use != "steps" and not _says_held_out(each))
    scored = _without_prose(scored, steps)[:_MOST_GROUPS]
    for group in (each for each in scored if not any(_sums_up(other, each, steps) for other in scored)):
        has_evaluations = any(not set(each.scores).isdisjoint(group.scores) for each in batches)
        is_trainings = _are_measured_on(group, "episodes") and group.use == "goes with the steps"
        if not is_trainings and (sureness := _sureness(group, steps, has_evaluations)) is not None:
            lines = group.lines if group.use == "steps" else _results(group, steps, headings)
            lines = lines.take(lines[POSITION] >= steps[POSITION][0])  # above the first step stand settings
            if lines.size and (scores := _held_out_scores(group, lines)):
                found.append((lines.size > 1, sureness, lines.size, group, LineColumns(lines.only([]) | scores)))
    found = [each for each in found if each[3].client_count == 1] or found  # the server's is the result
    rows: list[LineColumns] = []
    names = {
        key.rpartition("/")[2] for key in steps.own_keys() if score_named(key) and split_of(key) in ("val", "test")
    }
    is_any_sure = bool(names) or any(sureness > _BY_ITS_KIND for _, sureness, *_ in found)
    for _, sureness, _, group, lines in sorted(found, key=lambda each: each[:3], reverse=True):
        if sureness == _STANDS_APART and is_any_sure:
            continue
        if keys := [key for key in lines.own_keys() if key.rpartition("/")[2] not in names and key not in steps]:
            names |= {key.rpartition("/")[2] for key in keys}
            rows.append(lines.only(keys))
            if group.use != "steps":
                group.use = "evaluations"
    return rows or list(_places(groups, steps))
