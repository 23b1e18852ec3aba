"""Where each node of a run folder stands."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runlog.readers.run_folder import outcome
from runlog.readers.run_folder.launch import Launch
from runlog.timeline.columns import FILE
from runlog.timeline.run import Run


@dataclass(frozen=True)
class Node:
    node: str
    host: str
    status: str | None
    step: int | None  # of its slowest rank. None if it shows no steps, as most nodes of many jobs do not
    behind_steps: int | None


def _step(run: Run, launch: Launch) -> int | None:
    files = [index for index, path in enumerate(run.log.files) if os.path.dirname(path) == launch.path]
    rows = run.rank_steps.where(np.isin(run.rank_steps[FILE], files)) if run.rank_steps.size else run.rank_steps
    if not rows.size:
        return None
    _, from_the_end = np.unique(rows["rank"][::-1], return_index=True)
    return int(rows["step"][::-1][from_the_end].min())


def nodes_of(run: Run, launches: Sequence[Launch]) -> list[Node]:
    steps = [_step(run, launch) for launch in launches]
    leading = max((step for step in steps if step is not None), default=0)
    return [
        Node(launch.node, launch.host, outcome.of_launch(launch).status, step, None if step is None else leading - step)
        for launch, step in zip(launches, steps)
    ]


def laggards(nodes: Sequence[Node]) -> str:
    """Name the nodes that are behind, in a clause for the message of a stall."""
    behind = sorted((each for each in nodes if each.behind_steps), key=lambda each: each.step or 0)
    if not behind:
        return ""
    others = f", and so are {len(behind) - 1} more" if len(behind) > 1 else ""
    return f"; node {behind[0].node} is behind, at step {behind[0].step}{others}"
