"""Where each rank of a stalled job stands, by py-spy."""

import contextlib
import re
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil

from runlog.model.secrets import hide
from runlog.model.text import printable
from runlog.model.units import excerpt

_DUMP_S = 10
_MOST_GROUPS, _MOST_NAMES = 4, 8
# Processes that wait by design: launchers, loader workers and pools.
_HELPER = re.compile(
    r"_worker_loop|resource_tracker|forkserver\.py|elastic/agent|compile_worker|launcher/(launch|runner)\.py"
    r"|commands/launch\.py|^join \(\S*multiprocessing/spawn\.py|^worker \(\S*pool\.py|_process_worker"
)


@dataclass(frozen=True)
class Dump:
    text: str  # of every process, for a person
    ranks: dict[str, list[str]]  # each rank's main thread, innermost frame first
    failure: str | None


def main_thread(dump: str) -> list[str]:
    threads = re.split(r"(?m)^Thread .*", dump)[1:]
    names = re.findall(r"(?m)^Thread .*", dump)
    own = next((text for name, text in zip(names, threads) if "MainThread" in name), threads[0] if threads else "")
    return re.findall(r"(?m)^\s+(\S.* \(.*\))$", own)


def _dump(process: psutil.Process) -> tuple[str, bool]:
    # Without --nonblocking, py-spy would pause the process, and could leave it paused.
    command = ["py-spy", "dump", "--nonblocking", "--pid", str(process.pid)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_DUMP_S, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error), False
    if done.returncode:
        return hide(done.stderr or done.stdout), False
    return hide(done.stdout), True


def _rank(process: psutil.Process, node: str) -> str | None:
    with contextlib.suppress(psutil.Error):
        environment = process.environ()
        if "RANK" in environment:
            return environment["RANK"]
        if "LOCAL_RANK" in environment:
            return f"{environment['LOCAL_RANK']} of node {node}"
    return None


def dump(processes: Sequence[psutil.Process], node: str) -> Dump:
    """Dump the stacks of these processes. Parents must come first, so that a rank's children never stand for it."""
    with ThreadPoolExecutor(8) as pool:
        dumps = list(pool.map(_dump, processes))
    texts, ranks, nameless = [], dict[str, list[str]](), dict[str, list[str]]()
    for process, (text, has_worked) in zip(processes, dumps):
        rank, frames = _rank(process, node), main_thread(text) if has_worked else []
        texts.append(f"== process {process.pid}{f', rank {rank}' if rank else ''}\n{text.rstrip()}\n")
        if frames and not any(map(_HELPER.search, frames)):
            (ranks if rank else nameless).setdefault(rank or f"(process {process.pid})", frames)
    if len(nameless) == 1 and not ranks and node.isdecimal():
        nameless = {node: next(iter(nameless.values()))}
    failures = [text.strip().partition("\n")[0] for text, has_worked in dumps if not has_worked]
    failure = min(failures, key=lambda text: "ermission" not in text, default=None)
    return Dump("\n".join(texts), ranks | nameless, None if ranks or nameless else failure)


def _subject(names: list[str]) -> str:
    names = sorted(names, key=lambda name: (len(name), name))
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"rank {names[0]} is" if len(names) == 1 else f"ranks {', '.join(names[:_MOST_NAMES])}{more} are"


def compared(ranks: Mapping[str, Sequence[str]]) -> str:
    """Say where the ranks are, the fewest first. Each group shows its innermost frame that not all share."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, frames in ranks.items():
        groups.setdefault(tuple(frames), []).append(name)
    if len(groups) == 1:
        subject = "the job is" if len(ranks) == 1 else f"all {len(ranks)} ranks are"
        return printable(f"{subject} in {excerpt(next(iter(groups))[0], 100)}")
    shared = set.intersection(*map(set, groups))
    clauses = [
        f"{_subject(names)} in {excerpt(next((each for each in frames if each not in shared), frames[0]), 100)}"
        for frames, names in sorted(groups.items(), key=lambda group: len(group[1]))[:_MOST_GROUPS]
    ]
    if rest := sum(sorted(map(len, groups.values()))[_MOST_GROUPS:]):
        clauses.append(f"{rest} more {'is' if rest == 1 else 'are'} elsewhere")
    return printable(f"the ranks differ: {', while '.join(clauses)}")
