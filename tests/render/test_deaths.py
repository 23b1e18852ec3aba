"""The causes of death in a table of runs and in a comparison."""

import runlog
from runlog.analysis.groups import Sweep
from runlog.analysis.sweeps import entry_of
from runlog.model.ending import Ending
from runlog.model.settings import Settings
from runlog.render import comparison, documents, markdown, sweep
from runlog.render.canvas import Canvas
from runlog.rules.registry import built_in
from tests.support import write


def run_that(name, status):
    return runlog.load(write({"run_id": name, "status": status, "metrics": {"loss": [[0, 3], [1, 2]]}}, f"{name}.json"))


def test_a_table_has_a_column_of_causes_and_counts_them():
    fates = {"a": ("finished", None), "b": ("killed", "time-limit"), "c": ("failed", "gpu-oom")}
    fates |= {"d": ("failed", "gpu-oom"), "e": ("failed", None)}
    runs = []
    for name, (status, cause) in fates.items():
        runs.append(entry_of(run_that(name, status), built_in("health"), Settings(), [], False, False))
        runs[-1].ending = cause and Ending(cause)
    table = Sweep.of(runs, None, [], [])
    shown = Canvas().text(sweep.lines_of(table, Canvas()))
    assert "Dead run Cause Reached" in " ".join(shown.split()) and "b time-limit 1" in " ".join(shown.split())
    counts = "4 of 5 runs died: 2 gpu-oom, 1 time-limit, 1 of unknown cause."
    assert counts in shown and counts in markdown.text_of(documents.of_sweep(table))


def test_a_comparison_names_the_cause():
    said = runlog.compare(run_that("a", "finished"), run_that("b", "failed"))
    said.candidate.ending = Ending("gpu-oom")
    assert comparison.headline(said) == "Regressed: the candidate died (gpu-oom)"
