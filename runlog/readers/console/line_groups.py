"""Kinds of line that one print statement wrote, gathered into groups, each with its step and its clock."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from runlog.readers.console import key_series, prefixes, tables
from runlog.readers.console.counters import BARE, COUNTER_KEYS, EPOCH, EPOCHS, FRACTION, LEADING, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.pairs import MEAN, OUT_OF, SECOND_COLUMN
from runlog.readers.console.plans import Kind
from runlog.readers.console.step_choice import set_step
from runlog.records.counting import may_be_a_loss, moves_like_a_loss
from runlog.records.keys import (
    are_twins,
    higher_is_better,
    is_a_result,
    is_a_split,
    is_held_out,
    is_loss,
    loss_kind,
    says,
    split_of,
)
from runlog.records.markers import ABSENT, Array, is_written
from runlog.records.series import TIME_KEY

_PLACES = {STEP, TOTAL_STEPS, EPOCH, EPOCHS, "rank", prefixes.CLOCK_KEY, TIME_KEY}
_ALIKE = 0.6
_MOST_GROUPS = 300
_LONGEST_TABLE = 20  # lines
_MOST, _FEWEST_ECHOES = 0.8, 0.4  # shares of a group's lines
_FEWEST_ECHOED_LINES = 2


def _measures_of(lines: LineColumns) -> list[str]:
    return [key for key in lines.own_keys() if key not in _PLACES and not key.endswith(MEAN)]


@dataclass(eq=False)
class LineGroup:
    """The lines of one print statement."""

    kind: Kind  # its commonest
    lines: LineColumns
    split: str | None
    counter: str | None = None
    whole: "LineGroup | None" = None  # the group that this is a part of
    _use: str = "passed over"
    last_digits: dict[str, float] = field(default_factory=dict)  # of keys that were worked out, and not printed
    test_passes: "LineGroup | None" = None  # those of its lines that look like training's, and are no steps
    echoes: int = 0  # the copies of its lines that were left out

    @property
    def use(self) -> str:
        """What `inspect` says that the lines were used for."""
        return self._use

    @use.setter
    def use(self, use: str) -> None:
        self._use = use
        if self.whole and self.whole.use != "steps":
            self.whole.use = use

    def part(self, rows: Array | slice) -> "LineGroup":
        lines = self.lines.take(rows)
        written = LineColumns({key: each for key, each in lines.items() if key[0] == "@" or is_written(each).any()})
        return LineGroup(self.kind, written, self.split, self.counter, self, last_digits=self.last_digits)

    @property
    def first_position(self) -> int:
        return int(self.lines[POSITION][0])

    @property
    def last_position(self) -> int:
        return int(self.lines[POSITION][-1])

    @property
    def is_record(self) -> bool:
        return self.kind.role == "record" and self.split != "fact"

    @property
    def is_users(self) -> bool:
        """Whether one of the user's own dialects read it."""
        return self.kind.dialect is not None and not self.kind.dialect.is_built_in

    @cached_property
    def moves(self) -> int:
        """How many of its lines tell of a new step."""
        if STEP not in self.lines:
            return self.lines.size
        is_new = (np.diff(self.lines[STEP]) != 0) | (np.diff(self.lines.column(EPOCH)) > 0)
        is_new |= (self.lines[STEP] == self.lines.column(TOTAL_STEPS))[1:] & (np.diff(self.lines[LINE]) > 1)
        return 1 + int(np.count_nonzero(is_new))

    @cached_property
    def measures(self) -> list[str]:
        return _measures_of(self.lines)

    @cached_property
    def client_count(self) -> int:
        """How many clients of a federated training print these lines in turn, or else 1."""
        keys = (key for key in self.measures if says(key, "participant") and not is_a_result(key))
        return next((len(np.unique(self.lines[key])) for key in keys), 1)

    @property
    def is_timed(self) -> bool:
        return any(says(key, "timing") or key.endswith(("(ms)", "/s")) for key in self.measures)

    @property
    def has_optimizer_state(self) -> bool:
        return any(says(key, "optimizer_state") for key in self.measures)

    def has_falling(self, key: str) -> bool:
        """Tell whether a key falls like a loss, over all the lines, or over their longest or their last training."""
        starts = np.flatnonzero(np.diff(self.lines.epochs_or_steps()) < 0) + 1
        edges = np.concatenate(([0], starts, [self.lines.size]))
        longest = int(np.diff(edges).argmax())
        values = self.lines[key]
        stretches = values, values[edges[longest] : edges[longest + 1]], values[edges[-2] :]
        return any(moves_like_a_loss(key, each[np.isfinite(each)]) for each in stretches)

    @cached_property
    def losses(self) -> list[str]:
        """The keys that are called a loss, or else those that fall like one, on lines with a count or a bare split."""
        named = [key for key in self.measures if is_loss(key)]
        opens_with_a_split = any(map(is_a_split, self.measures[:1]))
        if named or not (self.lines.keys() & {STEP, EPOCH, BARE} or opens_with_a_split):
            return named
        implied = [key for key in self.measures if says(key, "implied_loss")]
        falling = list(filter(self.has_falling, implied))
        twins = [key for key in implied if any(are_twins(each, key) or are_twins(key, each) for each in falling)]
        return [key for key in implied if key in falling or (key in twins and may_be_a_loss(key, self.lines[key]))]

    @cached_property
    def scores(self) -> list[str]:
        return [key for key in self.measures if higher_is_better(key) is not None]

    @property
    def is_evaluation(self) -> bool:
        return self.split in ("val", "test") and "train" not in map(split_of, self.losses)

    @property
    def has_held_out_results(self) -> bool:
        return self.is_record and self.is_evaluation and bool(self.losses or self.scores)

    @property
    def heads_evaluations(self) -> bool:
        """Whether its lines are like `Evaluating at step 500`, with a count that rises from each to the next."""
        is_a_heading = self.kind.role == "heading" and self.is_evaluation and self.lines.size > 1
        return is_a_heading and bool((np.diff(self.lines.column(STEP)) > 1).all())

    @property
    def is_a_closing_summary(self) -> bool:
        return any(map(_closes_a_run, self.measures))

    @property
    def training_losses(self) -> list[str]:
        if self.is_evaluation or self.is_a_closing_summary:
            return []
        return [key for key in self.losses if not is_held_out(key)]

    @property
    def says_training(self) -> bool:
        return self.split == "train" or "train" in map(split_of, self.training_losses)

    @cached_property
    def is_a_setting(self) -> bool:
        """Whether its loss is a line of a printed configuration, which has no counter and never changes."""
        if self.lines.keys() & {STEP, EPOCH} or any(
            (self.lines[key] != self.lines[key][0]).any() for key in self.losses
        ):
            return False
        held_out = [key for key in self.losses if key not in self.training_losses]
        is_one_result = self.lines.size == 1 and "plain" in map(loss_kind, held_out)
        return self.lines.size <= 20 and not is_one_result


def positions_of(groups: list[LineGroup]) -> Array:
    """Give the positions of all these groups' lines, in order."""
    return np.sort(np.concatenate([[], *(each.lines[POSITION] for each in groups)]))


def _closes_a_run(key: str) -> bool:
    """Tell the key of a closing summary, whose loss is the mean of the whole run."""
    return says(key, "closing_summary")


def _counters_among(parts: Mapping[Kind, LineColumns]) -> set[str]:
    """List the keys that may count. A number that opens the lines and seldom moves is only `srun`'s label."""
    labels = [lines.only([LEADING]) for lines in parts.values() if LEADING in lines and "rank" in lines]
    moves = np.diff(LineColumns.stacked(labels)[LEADING]) if labels else np.empty(0)
    counters = {*COUNTER_KEYS, EPOCH}
    return counters - {LEADING} if 2 * np.count_nonzero(moves) < len(moves) else counters


def _signature(kind: Kind, lines: LineColumns, may_count: set[str]) -> tuple[object, ...]:
    counters = frozenset(key for key in kind.keys if key in may_count or _closes_a_run(key))
    if kind.role == "heading" and (lines.column(EPOCHS) == 1).all():  # Keras's may stand below a loop's own heading
        counters |= {EPOCHS}
    if FRACTION in kind.keys and not counters and any(map(is_loss, kind.keys)):  # other work may be counted so too
        counters = frozenset([FRACTION])
    return kind.role, kind.dialect, kind.split, kind.label, kind.is_dictionary, kind.role == "bar" or counters


def _keys_to_share(kind: Kind) -> set[str]:
    """Return the keys by which a kind is like another. Bars, and a dialect's lines, are alike whatever their keys."""
    if kind.role == "bar" or kind.dialect is not None:
        return set()
    return {key for key in kind.keys if key[0] not in "@#" and key not in _PLACES}


def _are_alike(ours: set[str], theirs: set[str]) -> bool:
    if ours.isdisjoint(theirs):
        return not ours and not theirs
    return len(ours & theirs) >= _ALIKE * min(len(ours), len(theirs))


def _under_splits(rows: LineColumns, headers: list[tuple[tuple[str, ...], LineColumns]]) -> LineColumns | None:
    """Give a row's two values to training and to validation, if a header just above it names those."""
    for names, lines in headers:
        above = lines.before(rows[POSITION])
        if tables.heads_splits(names) and ((above >= 0) & (rows[LINE] - lines[LINE][above] <= _LONGEST_TABLE)).all():
            key = _measures_of(rows)[-1]
            places = {name: values for name, values in rows.items() if name not in (key, SECOND_COLUMN)}
            return LineColumns(places | {f"train {key}": rows[key], f"val {key}": rows[SECOND_COLUMN]})
    return None


def _with_names(parts: Mapping[Kind, LineColumns]) -> Iterator[tuple[Kind, LineColumns]]:
    """Turn a table's rows into records. Those without a header are dropped, unless they are on a bar."""
    headers = [(kind.keys, lines) for kind, lines in parts.items() if kind.role == "header"]
    for kind, lines in key_series.told_apart(parts):
        named = tables.named(lines, headers) if tables.width_of(kind.keys) else None
        if named and named.size and kind.role == "bar":
            yield Kind("bar", tuple(named), "train", kind.label), named
        elif named and named.size:
            yield Kind("record", tuple(named), kind.split), named
        elif SECOND_COLUMN in lines and (by_split := _under_splits(lines, headers)):
            yield Kind("record", tuple(by_split)), by_split
        elif kind.role not in ("header", "table row"):
            yield kind, lines


def _read_stamps(lines: LineColumns) -> None:
    if prefixes.TIME_OF_DAY in lines and (is_stamped := np.isfinite(lines[prefixes.TIME_OF_DAY])).any():
        every = slice(None) if is_stamped.all() else is_stamped
        dates, times_s = lines[prefixes.DATE][every], lines[prefixes.TIME_OF_DAY][every]
        key, seconds = prefixes.clock_of(
            dates, times_s, lines[prefixes.UTC_OFFSET][every] if prefixes.UTC_OFFSET in lines else None
        )
        if isinstance(every, slice):
            lines[key] = seconds
        else:
            lines[key] = np.full(lines.size, ABSENT)
            lines[key][every] = seconds


def _as_percentages(lines: LineColumns) -> None:
    """Turn a score that is printed as a count of right answers, as in `Accuracy: 91/100`, into a percentage."""
    for key in lines.own_keys():
        counts, totals = lines[key], lines.column(OUT_OF + key)
        if OUT_OF + key in lines and not (counts % 1 > 0).any() and not (counts > totals).any():
            lines[key] = np.where(totals > 0, 100 * counts / totals, counts)


def _without_echoes(lines: LineColumns) -> LineColumns:
    """Keep one of each line that is printed several times over, as it is where a logger has several handlers."""
    is_echo = np.diff(lines[LINE]) == 1
    for key in lines.keys() - {POSITION, LINE, prefixes.TIME_OF_DAY}:
        if np.count_nonzero(is_echo) < _FEWEST_ECHOES * lines.size:
            return lines
        is_echo &= (lines[key][1:] == lines[key][:-1]) | (np.isnan(lines[key][1:]) & np.isnan(lines[key][:-1]))
    firsts = np.flatnonzero(np.append(True, ~is_echo))
    sizes = np.diff(firsts, append=lines.size)
    copies = int(np.median(sizes))
    if copies < 2 or len(firsts) < _FEWEST_ECHOED_LINES or np.mean(sizes % copies == 0) < _MOST:
        return lines
    return lines.take((np.arange(lines.size) - np.repeat(firsts, sizes)) % copies == 0)


def _group(kind: Kind, printed: LineColumns) -> LineGroup:
    lines = _without_echoes(printed)
    return LineGroup(kind, lines, kind.split, echoes=printed.size - lines.size)


def _without_recaps(parts: Mapping[Kind, LineColumns]) -> Mapping[Kind, LineColumns]:
    notices = [lines[LINE] for kind, lines in parts.items() if kind.dialect and kind.dialect.announces_a_recap]
    if not notices:
        return parts
    recaps = np.concatenate(notices) + 1
    kept = {kind: lines.take(~np.isin(lines[LINE], recaps)) for kind, lines in parts.items()}
    return {kind: lines for kind, lines in kept.items() if lines.size}


def groups_of(parts: Mapping[Kind, LineColumns]) -> list[LineGroup]:
    """Gather the kinds of line into groups, the largest first."""
    by_signature: dict[tuple[object, ...], list[tuple[Kind, set[str], list[LineColumns]]]] = {}
    may_count = _counters_among(parts)
    for kind, lines in sorted(
        _with_names(_without_recaps(parts)), key=lambda each: (-each[1].size, each[1][POSITION][0])
    ):
        related, keys = by_signature.setdefault(_signature(kind, lines, may_count), []), _keys_to_share(kind)
        if own := next(
            (members for _, its_keys, members in related[:_MOST_GROUPS] if _are_alike(its_keys, keys)), None
        ):
            own.append(lines)
        else:
            related.append((kind, keys, [lines]))
    stacked = [(kind, LineColumns.stacked(members)) for each in by_signature.values() for kind, _, members in each]
    groups = [_group(kind, kept) for kind, lines in stacked if (kept := tables.without_strays(lines)).size]
    groups.sort(key=lambda group: (-group.lines.size, group.lines[POSITION][0]))
    groups = groups[:_MOST_GROUPS] + [each for each in groups[_MOST_GROUPS:] if each.losses]
    for group in groups:
        is_general = group.is_record and group.kind.dialect is None
        group.counter = set_step(group.lines, _measures_of(group.lines) if is_general else [])
        _read_stamps(group.lines)
        _as_percentages(group.lines)
    return groups
