"""A profiler trace on the screen: where the GPU's time went, what to try, and the kernels and ranks."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from runlog.analysis.comparison.kernels import KernelChange
from runlog.analysis.diagnosis.trace import IDLE_CAUSES
from runlog.metrics.trace.kernel_names import kind_of, short_name
from runlog.metrics.trace.profile import PARTS, Cost, Profile
from runlog.model.units import duration, excerpt, plural
from runlog.render import labelled, tables
from runlog.render.canvas import Canvas, Line

_PART_LOOKS = dict(zip(PARTS, (("█", "green"), ("▓", "red"), ("▒", "yellow"), ("░", "dim"))))
_MOST_KERNELS, _MOST_OPERATORS, _MOST_RANKS = 6, 10, 16
_LEAST_SHOWN = 0.005
_GAP = 2


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    numeric: Sequence[int]


def _shares(shares: dict[str, float]) -> list[str]:
    largest_first = sorted(shares.items(), key=lambda item: -item[1])
    return [f"{name} {share:.0%}" for name, share in largest_first if share > _LEAST_SHOWN]


def _extent(profile: Profile) -> list[str]:
    ranks = profile.ranks
    items = [duration(max(each.window_ms for each in ranks))] if ranks else []
    if (cycles := max((each.cycles for each in ranks), default=1)) > 1:
        items.append(f"{cycles:,} cycles")
    if (profile.world_size or 0) > profile.rank_count:
        items.append(f"{profile.rank_count:,} of {profile.world_size:,} ranks")
    if profile.overlap is not None:
        items.append(f"compute overlaps {profile.overlap:.0%} of communication")
    return items


def rows(profile: Profile) -> list[tuple[str, list[str]]]:
    """Give a label and items for each row below the bar."""
    kernels_ms = sum(profile.kinds_ms.values()) or 1
    listed = [
        ("Idle for", _shares({label: profile.share(cause) for cause, label in IDLE_CAUSES.items()})),
        ("Kernels", _shares({kind: total_ms / kernels_ms for kind, total_ms in profile.kinds_ms.items()})),
        ("Traced", _extent(profile)),
    ]
    return [(label, items) for label, items in listed if items]


def part_shares(profile: Profile) -> dict[str, float]:
    return {part: profile.share(part) for part in PARTS if profile.share(part) >= 0.0005}


def time_lines(profile: Profile | None, canvas: Canvas) -> list[Line]:
    if not profile:
        return []
    lines = labelled.bar("GPU time", part_shares(profile), _PART_LOOKS, canvas) if profile.ranks else []
    for label, items in rows(profile):
        lines += labelled.row(label, [(item, "") for item in items], canvas)
    return lines


def _under_short_names(kernels: Sequence[Cost]) -> list[tuple[Cost, str]]:
    """Sum the instances of one template, which a short name does not tell apart, and give each sum its kind."""
    alike: dict[tuple[str, str], list[Cost]] = {}
    for kernel in kernels:
        alike.setdefault((short_name(kernel.name), kind_of(kernel.name)), []).append(kernel)
    summed = [
        (Cost(name, sum(each.total_ms for each in group), sum(each.calls for each in group)), kind)
        for (name, kind), group in alike.items()
    ]
    return sorted(summed, key=lambda each: -each[0].total_ms)


def _cost_table(profile: Profile) -> Table:
    all_ms = sum(each.total_ms for each in profile.kernels or profile.operators) or 1

    def cells(cost: Cost) -> tuple[str, ...]:
        return duration(cost.total_ms), f"{cost.total_ms / all_ms:.0%}", f"{cost.calls:,}"

    if profile.kernels:
        shown = _under_short_names(profile.kernels)[:_MOST_KERNELS]
        header = "Kernel" if len(profile.ranks) < 2 else "Kernel, on all ranks", "Kind", "Time", "Share", "Calls"
        return Table(header, [(excerpt(cost.name, 100), kind, *cells(cost)) for cost, kind in shown], (2, 3, 4))
    operators = [(excerpt(cost.name, 100), *cells(cost)) for cost in profile.operators[:_MOST_OPERATORS]]
    return Table(("Operator", "Own time", "Share", "Calls"), operators, (1, 2, 3))


def _rank_table(profile: Profile) -> Table:
    """List each rank. Of very many, those with the least and the most time in collectives stand for the rest."""
    ranks, slow = sorted(profile.ranks, key=lambda each: each.collective_ms), profile.straggler
    left_out = ranks[_MOST_RANKS // 2 : -_MOST_RANKS // 2]
    listed = [
        (
            f"{rank.rank}, likely straggler" if slow and rank is slow.rank else str(rank.rank),
            *(f"{rank.share(part):.1%}" for part in PARTS),
            duration(rank.collective_ms),
        )
        for rank in profile.ranks
        if rank not in left_out
    ]
    if left_out:
        listed.append((plural(len(left_out), "other"), "", "", "", "", ""))
    header = "Rank", "Compute", "Communication", "Copy", "Idle", "In collectives"
    return Table(header, listed if len(ranks) > 1 else [], range(1, 6))


def tables_of(profile: Profile | None) -> list[Table]:
    return [each for each in (_cost_table(profile), _rank_table(profile)) if each.rows] if profile else []


def change_table(changes: Sequence[KernelChange]) -> Table:
    base_ms, candidate_ms = Counter[str](), Counter[str]()
    for each in changes:
        base_ms.update({short_name(each.name): each.base_ms})
        candidate_ms.update({short_name(each.name): each.candidate_ms})
    differences_ms = {name: candidate_ms[name] - base_ms[name] for name in base_ms}
    largest = sorted(differences_ms.items(), key=lambda item: -abs(item[1]))[:_MOST_KERNELS]
    listed: list[tuple[str, ...]] = [
        (excerpt(name, 100), duration(base_ms[name]), duration(candidate_ms[name]), f"{difference_ms:+,.3f} ms")
        for name, difference_ms in largest
        if abs(difference_ms) >= 0.0005
    ]
    scope = "in a step" if changes and changes[0].per_step else "in the whole trace"
    return Table((f"Changed most, {scope}", "Base", "Candidate", "Change"), listed, (1, 2, 3))


def drawn(table: Table, canvas: Canvas) -> list[Line]:
    """Lay a table out, with its first column clipped to the room that the others leave."""
    others = list(zip(table.header, *table.rows))[1:]
    room = max(8, canvas.width - sum(_GAP + max(map(len, column)) for column in others))
    clipped = [(canvas.clip(name, room), *cells) for name, *cells in table.rows]
    return tables.table(canvas, table.header, clipped, table.numeric) if clipped else []
