import math

import pytest

import runlog
from tests.support import has, load


@pytest.fixture
def tracker():
    tracker = runlog.InMemoryTracker()
    assert tracker.start_run("my run") == "run_my_run"
    return tracker


def test_one_run_at_a_time(tracker):
    assert isinstance(tracker, runlog.ExperimentTracker)
    with pytest.raises(runlog.AlreadyStarted):
        tracker.start_run("other")
    tracker.log_metric("loss", 1.0, 0)
    tracker.end_run("killed")
    with pytest.raises(runlog.NoActiveRun):
        tracker.log_param("lr", 1)
    assert tracker.to_summary().status == "killed"
    tracker.start_run("next")
    assert (tracker.get_run_id(), tracker.metric_count()) == ("run_next", 0)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("log_metric", ("", 1.0, 0)),
        ("log_metric", ("loss", math.nan, 0)),
        ("log_metric", ("loss", 1.0, -1)),
        ("log_metric", ("loss", "high", 0)),
        ("log_param", ("", "x")),
        ("log_artifact", ("",)),
        ("set_tags", ({"a": "b", "": "c"},)),
        ("end_run", ("done",)),
    ],
)
def test_an_invalid_value_changes_nothing(tracker, method, arguments):
    before = tracker.export_to_json()
    with pytest.raises(runlog.InvalidValue):
        getattr(tracker, method)(*arguments)
    assert tracker.export_to_json() == before


def test_the_export_reads_back_whole(tracker):
    for step, loss in ((0, 3.0), (1, 2.0), (2, 9.0), (2, 1.5)):
        tracker.log_metric("loss", loss, step)
    tracker.log_metric("accuracy", 0.5, 1)
    tracker.log_param("lr", 0.1)
    tracker.log_param("lr", 0.2)
    tracker.set_tags({"model": "tiny"})
    tracker.log_artifact("model.bin")
    tracker.end_run()
    assert vars(tracker.to_summary()) == {
        "run_id": "run_my_run",
        "total_metrics": 2,
        "total_params": 1,
        "total_artifacts": 1,
        "status": "finished",
    }
    run = load(tracker.export_to_json())
    assert (run.name, run.status, run.params, run.tags, run.artifacts) == (
        "run_my_run",
        "finished",
        {"lr": "0.2"},
        {"model": "tiny"},
        ["model.bin"],
    )
    assert run.steps.select("step", "train_loss", "accuracy").rows() == [(0, 3.0, None), (1, 2.0, 0.5), (2, 1.5, None)]
    has(runlog.summarize(run), {"steps/superseded": 1, "steps/resumes": 0})


def test_a_failed_write_names_the_path(tracker):
    with pytest.raises(runlog.TrackingIOError, match="no/such"):
        tracker.export_to_json("no/such/export.json")
