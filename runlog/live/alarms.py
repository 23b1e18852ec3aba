"""Saying each episode once, when it begins."""

import math
from collections.abc import Iterator

from runlog.model.finding import SEVERITY_RANK, Finding, Place
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.definition import Context, Rule
from runlog.rules.engine import finding_of, outcomes, severity_of
from runlog.timeline.run import Run

_NEWEST_EPISODES = 10  # of one defect in one refresh: more would be a flood
_REMEMBERED = 1000  # more than a file has trainings, or each round would tell of them again

Extent = tuple[int | str | None, float, float]  # an attempt or a file, and a range of steps or lines in it
Subject = tuple[str | int | None, ...]  # a rule, and the field, GPU, rank and tensor that it speaks of


def defects_of(context: Context, kinds: tuple[str, ...]) -> list[tuple[Rule, Defect]]:
    """Run the rules of these kinds, and list what they find."""
    checked = [(rule, defects) for rule, defects in outcomes(context, kinds) if not isinstance(defects, str)]
    return [(rule, defect) for rule, defects in checked for defect in defects]


def _extent(place: Place, attempts_before: int) -> Extent:
    if place.step is not None:
        return place.attempt + attempts_before, place.step, max(place.step, place.last_step or 0)
    position = place.line or place.offset
    return (place.file, position, position + place.count - 1) if position else (place.file, -math.inf, math.inf)


class Announcer:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._death: object = None
        self._said: dict[Subject, list[tuple[Extent, int]]] = {}

    def _is_news(self, key: Subject, extent: Extent, severity: str) -> bool:
        """Remember an episode, and say whether it is news. One that overlaps a known one is news only if graver."""
        known, (scope, start, end), rank = self._said.setdefault(key, []), extent, SEVERITY_RANK[severity]
        for index, ((its_scope, its_start, its_end), its_rank) in enumerate(known):
            if its_scope == scope and start <= its_end and its_start <= end:
                known[index] = (scope, min(start, its_start), max(end, its_end)), max(rank, its_rank)
                return rank > its_rank
        known[:] = [*known[-_REMEMBERED:], (extent, rank)]
        return True

    def _news_of(self, rule: Rule, defect: Defect, run: Run, attempts_before: int) -> Iterator[Finding]:
        if defect.earlier_training is not None:
            run = run.trainings[defect.earlier_training].run
        # Attempts count through the file, so an episode stays the same one when a resume proves to be a new training.
        attempts_before += run.attempts_before
        key = (rule.name, defect.field, defect.gpu, defect.rank, defect.tensor)
        is_first = key not in self._said
        severity = severity_of(rule, defect, self._contract)
        if rule.live != "episodes":
            if self._is_news(key, (run.training_place, 0, 0), severity):
                yield finding_of(rule, defect, self._contract)
            return
        newest = range(max(0, len(defect.places) - _NEWEST_EPISODES), len(defect.places))
        news = [each for each in newest if self._is_news(key, _extent(defect.places[each], attempts_before), severity)]
        if is_first and len(defect.places) > _NEWEST_EPISODES:  # a long past is told as one finding
            yield finding_of(rule, defect, self._contract)
        else:
            yield from (finding_of(rule, defect, self._contract, each) for each in news)

    def news(self, context: Context, defects: list[tuple[Rule, Defect]], attempts_before: int = 0) -> list[Finding]:
        """Return the findings among these defects that have not been announced yet."""
        log = context.run.log
        # A job may die again after a restart, and a later line may give the real cause.
        death = (log.status, log.ending and log.ending.cause, len(log.restarts))
        if context.is_whole and death != self._death:
            self._death = death
            self._said = {key: known for key, known in self._said.items() if key[0] != "run-status"}
        return [each for rule, defect in defects for each in self._news_of(rule, defect, context.run, attempts_before)]
