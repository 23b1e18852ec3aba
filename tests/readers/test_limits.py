import functools
import gzip
import json
import os
import sqlite3
import tracemalloc
from pathlib import Path

import polars as pl
import pytest

import runlog
from runlog.model import limits
from runlog.readers.streams import content
from tests.formats import event, event_file, torch_zip, wandb_file, wandb_history
from tests.support import MIB, alarms, finding, has, healthy, jsonl, load, summary, write


@pytest.mark.parametrize(
    "deep",
    ['{"a":' * 100_000 + "1" + "}" * 100_000, '{"step": 9, "a": ' + "[" * 65 + "]" * 65 + "}"],
    ids=["objects", "lists"],
)
def test_deep_nesting_costs_one_line(deep):
    rows = healthy(1000)
    report = summary([*rows[:500], deep, *rows[500:]])
    has(report, {"steps/count": 1000})
    finding(report, "unreadable-line", line=501)


def peak_mib(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / MIB
    finally:
        tracemalloc.stop()


def test_an_endless_line_is_refused_in_bounded_memory():
    write(gzip.compress(jsonl(healthy(3)).encode()) + gzip.compress(b"a" * 2**24) * 64)

    def refused():
        with pytest.raises(runlog.RunlogError, match=r"log\.jsonl:4: the line is longer than 64"):
            runlog.load("log.jsonl")

    assert peak_mib(refused) < 300


def test_a_huge_document_is_refused_unread():
    os.truncate(write('{\n"log_history": [\n{"step": 1},\n'), limits.DOCUMENT_BYTES + 1)
    with pytest.raises(runlog.RunlogError, match="one JSON object a line"):
        runlog.load("log.jsonl")


def test_a_new_key_on_every_row_takes_memory_in_proportion():
    write([row | {f"key{row['step']}": 1.0} for row in healthy(5000)])
    runlog.load("log.jsonl")
    assert peak_mib(lambda: runlog.summarize(runlog.load("log.jsonl"))) < 25  # dense columns would take 190


def test_a_thousand_keys():
    run = load([row | {f"layer{index}/norm": index for index in range(1000)} for row in healthy(60)])
    assert run.steps["layer999/norm"].to_list() == [999] * 60


def trackio(rows):
    database = sqlite3.connect("log.db")
    database.execute("create table metrics (id integer primary key, run_id, run_name, timestamp, step, metrics)")
    database.execute("create table configs (id integer primary key, run_id, config)")
    database.executemany("insert into metrics values (null, 'a', 'a', '', ?, ?)", enumerate(map(json.dumps, rows)))
    database.commit()
    return Path("log.db")


def parquet(rows):
    pl.DataFrame(rows, infer_schema_length=None).write_parquet("log.parquet")
    return Path("log.parquet")


def dvclive(rows):
    for row in rows:
        for key in row.keys() - {"step"}:
            write(f"step\t{key}\n{row['step']}\t{row[key]}\n", f"live/plots/metrics/{key}.tsv")
    return Path("live")


NESTING = {
    "jsonl": write,
    "array": lambda rows: write("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]"),
    "trainer": lambda rows: write({"log_history": rows}),
    "wandb": lambda rows: write(wandb_file(*(wandb_history(**row) for row in rows))),
    "trackio": trackio,
}
WRITERS = NESTING | {
    "jsonl in blocks": lambda rows: write([row | {"loss": "." * 500} for row in rows]),
    "parquet": parquet,
    "dvclive": dvclive,
    "tensorboard": lambda rows: write(event_file(*(event(key, row["step"], 1) for row in rows for key in row))),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_too_many_keys_are_refused(monkeypatch, kind):
    monkeypatch.setattr(limits, "KEYS", 100)
    rows = [{"step": step, "loss": 2.0, f"key{step}": 1.0} for step in range(101)]
    assert load(WRITERS[kind](rows[:97])).steps.height
    Path("log.db").unlink(missing_ok=True)
    with pytest.raises(runlog.RunlogError, match=r"^(log\.|live/).*: has more than 100 different keys"):
        load(WRITERS[kind](rows))


def test_wandb_refuses_too_many_keys_before_it_decodes_a_value(monkeypatch):
    monkeypatch.setattr(limits, "KEYS", 100)
    monkeypatch.setattr("runlog.readers.trackers.wandb._value", lambda item: pytest.fail("a value was decoded"))
    with pytest.raises(runlog.RunlogError, match="has more than 100 different keys"):
        load(NESTING["wandb"]([{"step": step, f"key{step}": 1.0} for step in range(101)]))


def nested(levels, kind):
    return functools.reduce(lambda inner, _: [inner] if kind is list else {"a": inner}, range(levels), 1.0)


@pytest.mark.parametrize("kind", NESTING)
@pytest.mark.parametrize("container", [list, dict])
def test_deep_nesting_costs_one_record_in_every_format(kind, container):
    rows = healthy(5)
    rows[1]["x"], rows[3]["x"] = nested(60, container), nested(65, container)
    report = summary(NESTING[kind](rows))
    has(report, {"steps/count": 4})
    assert "deeper than 64" in finding(report, "unreadable-line", count=1).message


def test_deep_nesting_outside_the_steps_costs_no_step():
    export = {"run_id": "a", "params": {"x": nested(65, list)}, "metrics": {"loss": [[0, 2], [1, 1]]}}
    for report in summary(export), summary(parquet([row | {"x": nested(65, dict)} for row in healthy(2)])):
        has(report, {"steps/count": 2})
        assert "deeper than 64" in finding(report, "unreadable-line").message
    write("x: " + "[" * 100_000, "hparams.yaml")
    assert "hparams.yaml" in summary(write("step,loss\n0,2\n1,1\n", "metrics.csv")).notes[0]


def test_a_metric_file_has_the_limit_on_lines_too(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    with pytest.raises(runlog.RunlogError, match=r"loss\.tsv:2: the line is longer"):
        load(dvclive([{"step": 0, "loss": "1" * 99}]))


def test_a_zip_directory_has_the_limit_of_a_header(monkeypatch):
    monkeypatch.setattr(limits, "HEADER_BYTES", 10_000)
    assert alarms(summary(write(torch_zip([1] * 10), "model.pt"))) == set()
    assert alarms(summary(write(torch_zip([1] * 200), "model.pt"))) == {"shard-corrupt"}


@pytest.mark.parametrize("change", ["truncated", "replaced"])
def test_a_file_that_changes_during_the_read(monkeypatch, change):
    monkeypatch.setattr(content, "BLOCK_BYTES", 100_000)
    path, original = write(healthy(5000)), content.Content.chunks

    def chunks(self):
        for chunk in original(self):
            yield chunk
            os.truncate(path, 1000) if change == "truncated" else os.replace(write(healthy(2), "new"), path)

    monkeypatch.setattr(content.Content, "chunks", chunks)
    report = summary(path)
    if change == "replaced":
        has(report, {"steps/count": 5000})
    else:
        assert "shrank" in finding(report, "torn-tail").message


def test_a_dense_frame_of_sparse_keys_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "EMPTY_CELLS", 10_000)
    run = load([row | {f"key{row['step']}": 1.0} for row in healthy(200)])
    with pytest.raises(runlog.RunlogError, match="mostly empty"):
        runlog.export(run, "out.parquet")
    assert runlog.export(run, "out.jsonl") == []


def test_a_line_of_quotes_that_never_close():
    rows = healthy(6)
    has(summary([*rows[:3], '"\\' * 200_000 + "[{" * 100, *rows[3:]]), {"steps/count": 6})
