"""Watching a tracker's database that holds several runs."""

import contextlib
import sqlite3
import time

import pytest

from runlog.live.events import Ended, Found
from runlog.live.throttle import Throttle
from tests.support import Watched

TABLES = """
    create table if not exists runs (run_uuid primary key, name, status, start_time, lifecycle_stage);
    create table if not exists metrics (key, value, timestamp, run_uuid, step, is_nan);
    create table if not exists params (key, value, run_uuid); create table if not exists tags (key, value, run_uuid);
"""


@pytest.fixture(autouse=True)
def unthrottled(monkeypatch):
    monkeypatch.setattr(Throttle, "is_due", lambda self: True)


def log(name, steps, age_s=0, is_nan=False):
    """Add steps to a run. Runs are in the order of their names."""
    with contextlib.closing(sqlite3.connect("mlflow.db")) as database:
        database.executescript(TABLES)
        database.execute("insert or ignore into runs values (?1 || '-id', ?1, 'RUNNING', ?1, 'active')", (name,))
        rows = [(3 / step, 1000 * (time.time() - age_s) + step, f"{name}-id", step, is_nan) for step in steps]
        database.executemany("insert into metrics values ('loss', ?, ?, ?, ?, ?)", rows)
        database.commit()


def last_steps(watched):
    return {each.summary.name: each.summary.metrics["steps/last"] for each in watched.of(Ended)}


def non_finite(watched):
    return [each.run for each in watched.of(Found) if each.finding.rule == "non-finite"]


@pytest.mark.parametrize("path", ["mlflow.db", "."])
def test_every_live_run_raises_its_own_alarms_and_an_old_one_none(path):
    log("a", range(1, 11), age_s=9000, is_nan=True)
    log("b", range(1, 21))
    log("c", range(1, 31))
    watched = Watched([lambda: log("b", range(21, 26), is_nan=True), None], path)
    assert last_steps(watched) == {"b": 25, "c": 30}
    assert non_finite(watched) == ["b"]


def test_a_run_that_begins_later_does_not_displace_the_first():
    log("a", range(1, 11))
    watched = Watched([lambda: log("b", range(1, 6)), lambda: log("a", range(11, 16), is_nan=True), None], "mlflow.db")
    assert last_steps(watched) == {"a": 15, "b": 5}
    assert non_finite(watched) == ["a"]


def test_a_run_that_is_named_is_followed_alone():
    log("a", range(1, 11))
    log("b", range(1, 21))
    assert last_steps(Watched([None], "mlflow.db", run="a")) == {"a": 10}
