"""What becomes of a job's log that shows no steps: a run of its own, or an entry among the skipped."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from runlog.discovery.grouping import overwritten_states
from runlog.discovery.sources import NO_STEPS, Skipped, Source
from runlog.discovery.walking import WANDB_RUN, FolderContents, FoundLog, looks_like_a_jobs_log

JOB_ID = re.compile(r"\d{4}")
_SCHEDULERS_SUFFIX = re.compile(r"\.(out|err|[oe]\d+)$")


def _family(path: str) -> tuple[str, str]:
    """Return a key that the logs of like jobs share: a scheduler's in one folder, or names that differ in numbers."""
    folder, name = os.path.split(path)
    return folder, "" if _SCHEDULERS_SUFFIX.search(name) else re.sub(r"\d+", "", name)


def with_surviving_jobs(logs: list[FoundLog], silent: list[FoundLog], found: FolderContents) -> list[FoundLog]:
    """Add the jobs without steps where like ones are listed only for having died, so that not all seem to have.

    Where every listed job has steps, a log without any is some other work, and stays out.
    """
    with_steps = [each for each, _ in logs if not all(part.is_guess for part in (each, *each.others))]
    trained = {path for source in with_steps for path in source.inputs}
    families = set(map(_family, found.stepless_deaths - trained))
    listed = {path for source, _ in logs for path in source.inputs}

    def is_alike(source: Source) -> bool:
        return not families.isdisjoint(map(_family, source.inputs))

    kept = [(replace(each, is_a_job=is_alike(each)), name) for each, name in logs]
    added = [each for each, _ in silent if is_alike(each) and listed.isdisjoint(each.inputs)]
    return kept + [(replace(each, is_a_job=True), "console") for each in added]


def _holds_logs(folder: str) -> bool:
    return any(looks_like_a_jobs_log(name) for _, _, names in os.walk(folder) for name in names)


def _job_of(path: str) -> str:
    """Return what the names of a job's two streams share, or the folder of a W&B run or of event files."""
    if wandb_run := WANDB_RUN.match(path):
        return wandb_run["folder"]
    if "tfevents" in os.path.basename(path):
        return os.path.dirname(path)
    if JOB_ID.search(name := os.path.basename(path)) and _SCHEDULERS_SUFFIX.search(name):
        path = name
    return re.sub(r"(?<![a-z])(std)?(outputs?|errors?|out|err|log|[oe](?=\d+$))(?![a-z])", "", path)


def left_out(found: FolderContents, sources: Sequence[Source]) -> tuple[Skipped, ...]:
    """List what looks like a job's log and belongs to none of the sources, with one entry for each job."""
    told = {_job_of(path) for source in sources for path in source.inputs}
    candidates = [Skipped(path, NO_STEPS) for path in found.silent] + found.skipped
    candidates += [
        Skipped(folder, "it looks like test data; name it to read it")
        for folder in found.test_data
        if _holds_logs(folder)
    ]
    states = overwritten_states(found.logs, sources)
    candidates += [Skipped(path, "it is from an earlier training in the same output folder") for path in states]
    skipped = []
    for each in candidates:
        if (job := _job_of(each.file)) not in told:
            told.add(job)
            skipped.append(each)
    return tuple(skipped)
