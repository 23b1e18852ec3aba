"""Groups a sweep's runs by setting, and tests whether the best setting is really ahead."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from runlog.analysis import folder, param_differences, sweeps
from runlog.analysis.comparison import intervals
from runlog.analysis.comparison.sides import has_died
from runlog.analysis.reports import Curve, Report
from runlog.analysis.sweeps import LOGGED, Entry, Order
from runlog.discovery.sources import Skipped
from runlog.metrics.figures import END_LOSS, Figures
from runlog.model.errors import RunlogError, suggest

_OF_LEARNING = ("loss/", "score/", "grad_norm/", LOGGED)  # figures that the seed decides, and the machine does not
_FATES = ("cause", "host")  # what `--group-by` takes besides params


@dataclass(frozen=True)
class Spread:
    """Sums up a figure over runs. `std` is the sample's. One NaN makes all NaN, so that a diverged seed cannot hide."""

    mean: float
    std: float | None
    min: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        if any(map(math.isnan, values)):
            return cls(math.nan, math.nan if len(values) > 1 else None, math.nan, math.nan)
        low, high = min(values), max(values)
        mean = low if low == high else sum(each / len(values) for each in values)
        std = math.hypot(*(each - mean for each in values)) / math.sqrt(len(values) - 1) if len(values) > 1 else None
        return cls(mean, std, low, high)


@dataclass(frozen=True)
class Group:
    params: dict[str, str | None]  # None where its runs lack the param
    runs: list[Entry]

    @property
    def name(self) -> str:
        return " ".join(f"{key}={'(none)' if value is None else value}" for key, value in self.params.items())

    @property
    def deaths(self) -> int:
        return sum(map(has_died, self.runs))

    def values(self, key: str) -> list[float]:
        return [value for run in self.runs if isinstance(value := run.figures.get(key), int | float)]

    def repeats(self, key: str) -> list[float]:
        """List a figure's values, with copies of one run counted once. Runs of one seed are repeats only in speed."""
        distinct = {
            (run.fingerprint.learning if key.startswith(_OF_LEARNING) else run.fingerprint, f"{value:.6g}"): value
            for run in self.runs
            if isinstance(value := run.figures.get(key), int | float)
        }
        return list(distinct.values())

    def rounding_error(self, key: str) -> float:
        return max(run.rounding_errors.get(key, 0) for run in self.runs)

    def unsound(self, key: str) -> int:
        """Count the runs that died, ended in NaN or lack this figure. Theirs is from an earlier step, or is missing."""
        return sum(
            has_died(run) or run.figures.get(key) is None or not math.isfinite(run.metrics[END_LOSS] or 0)
            for run in self.runs
        )

    @cached_property
    def metrics(self) -> dict[str, Spread]:
        keys = dict.fromkeys(key for run in self.runs for key in run.metrics)
        return {key: Spread.of(values) for key in keys if (values := self.repeats(key))}

    @cached_property
    def sortable(self) -> Figures:
        means = {key: each.mean for key, each in self.metrics.items()}
        worst = -max(map(sweeps.gravity, self.runs))
        return {**self.runs[0].params, **means, "name": self.name, "status": -self.deaths, "finding": worst}

    def curve(self, name: str) -> Curve | None:
        """Average its runs' curves, as far as all of them go."""
        own = [run.curves[name] for run in self.runs if name in run.curves and run.curves[name].xs]
        if not own:
            return None
        start, end = max(each.xs[0] for each in own), min(each.xs[-1] for each in own)
        xs = [x for x in min(own, key=lambda each: each.xs[-1]).xs if start <= x <= end]
        with np.errstate(all="ignore"):
            ys = np.mean([np.interp(xs, each.xs, each.ys) for each in own], axis=0)
        return Curve(xs, ys.tolist()) if np.isfinite(ys).all() else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "params": self.params,
            "runs": [run.name for run in self.runs],
            "died": [run.name for run in self.runs if has_died(run)],
            "metrics": {key: asdict(spread) for key, spread in self.metrics.items()},
        }


@dataclass(frozen=True)
class Lead:
    """Holds the best group's lead over the next. `margin` is half the 95% interval of `gap`, given repeats."""

    order: Order
    best: Group
    next: Group
    gap: float
    margin: float | None
    runs_needed: int | None

    @classmethod
    def among(cls, ranked: Sequence[Group], order: Order) -> "Lead | None":
        valued = [each for each in ranked if order.key in each.metrics and math.isfinite(each.metrics[order.key].mean)]
        if len(valued) < 2:
            return None
        best, second = valued[:2]
        gap = abs(best.metrics[order.key].mean - second.metrics[order.key].mean)
        ours, theirs = (np.array(each.repeats(order.key), float) for each in (best, second))
        with np.errstate(all="ignore"):
            noise = intervals.between(ours, theirs)
        if noise is None or not math.isfinite(noise.margin):
            return cls(order, best, second, gap, None, None)
        needed = None if gap > noise.margin else noise.runs_needed(gap, min(len(ours), len(theirs)))
        return cls(order, best, second, gap, noise.margin, needed)

    @property
    def unsound(self) -> int:
        return self.best.unsound(self.order.key) + self.next.unsound(self.order.key)

    @property
    def copies(self) -> int:
        """Count the runs of both groups that only repeat another's values."""
        key = self.order.key
        return sum(len(each.values(key)) - len(each.repeats(key)) for each in (self.best, self.next))

    @property
    def is_within_rounding(self) -> bool:
        error = self.best.rounding_error(self.order.key) + self.next.rounding_error(self.order.key)
        return error > 0 and (self.gap < error or math.isclose(self.gap, error, rel_tol=1e-4))

    @property
    def is_real(self) -> bool:
        return self.margin is not None and self.gap > self.margin and not (self.unsound or self.is_within_rounding)

    def to_dict(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in ("gap", "margin", "is_real", "runs_needed")}
        return {"metric": self.order.key, "best": self.best.params, "next": self.next.params, **figures}


def param_named(wanted: str, runs: Sequence[Report]) -> str:
    params = [run.params for run in runs]
    known = dict.fromkeys(key for each in params for key in each)
    keys = param_differences.named(wanted, known)
    if not known:
        raise RunlogError(
            f"--group-by {wanted}: these runs have no params. Put a config.json beside each log, "
            f"or name the folders like {wanted}=1,seed=0. cause and host need none."
        )
    if not keys:
        offer = suggest(wanted, [*(param_differences.differing(params) or known), *_FATES])
        raise RunlogError(f"--group-by {wanted}: no such param. {offer}")
    keys = [key for key in keys if len(set(param_differences.values_of(key, params))) > 1] or keys[:1]
    if len({param_differences.values_of(key, params) for key in keys}) > 1:
        raise RunlogError(f"--group-by {wanted}: it could be {' or '.join(keys[:4])}. Give one of those.")
    return keys[0]


def _fate(run: Entry, name: str) -> str | None:
    """Give the cause or the host of a run's death, or else its own param of that name."""
    return run.fate()[name] or run.params.get(name) or ("unknown" if name == "cause" and has_died(run) else None)


def grouped(runs: Sequence[Entry], wanted: Sequence[str]) -> list[Group]:
    """Group runs by these params, or by cause or host. Spellings of one number, such as 1e-3 and 0.001, are one."""
    keys = {name: param_named(name, runs) for name in wanted if name not in _FATES}
    groups: dict[tuple[object, ...], Group] = {}
    for run in runs:
        own = {name: run.params.get(keys[name]) if name in keys else _fate(run, name) for name in wanted}
        values = tuple(value and param_differences.canonical(value) for value in own.values())
        groups.setdefault(values, Group(own, [])).runs.append(run)
    return list(groups.values())


@dataclass(frozen=True)
class Sweep:
    """Holds many runs as they are shown."""

    runs: list[Entry]
    groups: list[Group]
    order: Order | None  # as asked for
    merit: Order | None  # the best first
    columns: list[str]  # metric keys that were asked for
    skipped: list[Skipped] = field(default_factory=list)
    left_out: int = 0  # runs that `--status` or `--since` did not choose

    @classmethod
    def of(cls, runs: Sequence[Entry], sort: str | None, group_by: Sequence[str], keys: Sequence[str]) -> "Sweep":
        runs = sweeps.on_one_score(runs)
        order = Order.named(sort, runs) if sort is not None and runs else None
        runs = order.sorted(runs, list(map(sweeps.sortable, runs))) if order else list(runs)
        is_one_batch = order and order.key == "loss/last" and not group_by  # too noisy to name a winner by
        merit = Order.of_merit(runs, None if is_one_batch else order)
        groups = grouped(runs, group_by) if group_by and runs else []
        if any(name in _FATES for name in group_by):  # these are outcomes, so no group is the best setting
            groups, merit = sorted(groups, key=lambda each: -each.deaths), None
        if of_groups := order or merit:
            groups = of_groups.sorted(groups, [each.sortable for each in groups])
        return cls(runs, groups, order, merit, list(map(sweeps.column_key, keys)))

    @property
    def is_by_fate(self) -> bool:
        return any(name in _FATES for each in self.groups[:1] for name in each.params)

    @cached_property
    def is_comparable(self) -> bool:
        """Whether the results can be set against each other. Grouping by a param says that they can."""
        return not self.is_by_fate if self.groups else folder.is_a_sweep(self.runs)

    @cached_property
    def ranked(self) -> list[Group]:
        """Order the groups, or else each run as a group of its own, from the best down."""
        groups = self.groups or [Group({}, [run]) for run in self.runs]
        values = [each.sortable if self.groups else each.runs[0].figures for each in groups]
        return self.merit.sorted(groups, values) if self.merit else groups

    @cached_property
    def lead(self) -> Lead | None:
        return Lead.among(self.ranked, self.merit) if self.groups and self.merit else None

    @property
    def mixed_settings(self) -> list[str]:
        """List the params, other than seeds, that vary within a group."""
        within = (param_differences.settings([run.params for run in each.runs]) for each in self.groups)
        return list(dict.fromkeys(key for keys in within for key in keys))
