"""Saved pages and pictures, and what a notebook shows."""

import base64
import hashlib
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import runlog
from runlog.analysis.charts import Chart, Series
from runlog.render.blocks import Charts
from runlog.render.pages import html
from tests.support import cli, healthy, write

ODD = "a.b[0] \"x\" 'y' \\ </script><!-- <img src=x>"


class Page(HTMLParser):
    """Holds each element's attributes, and the texts directly inside each kind of element."""

    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            tag, attributes = self.elements[-1]
            self.texts.setdefault(attributes.get("type", tag), []).append(data)

    def lines(self, chart=0):
        return json.loads(self.texts["application/json"][chart])["layer"][0]["data"]["values"]


def saved(*arguments, code=0):
    cli(*arguments, "--save", "page.html", code=code)
    return Page(Path("page.html").read_text("utf-8"))


def labels(path):
    return [each.text for each in ElementTree.parse(path).iter() if each.text]


def test_a_report_has_its_verdict_figures_and_findings_as_text():
    rows = healthy(100)
    page = saved("summarize", write(rows[:60] + [row | {"train_loss": "NaN"} for row in rows[60:]]))
    assert page.texts["h1"] == ["log: Not sound"] and "Step time" in page.texts["td"]
    assert "error non-finite" in page.texts["strong"]
    assert page.lines()[0]["x"] == list(range(60))


def test_a_page_may_load_nothing_and_run_only_its_own_scripts():
    page = saved("summarize", write(healthy(30)))
    (policy,) = (attributes["content"] for _, attributes in page.elements if "http-equiv" in attributes)
    digests = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in page.texts["script"]]
    assert policy.startswith("default-src 'none';")
    assert policy.partition("script-src ")[2].split() == [f"'sha256-{each}'" for each in digests]
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)


def test_odd_keys_and_names_stay_text():
    paths = [write([row | {ODD: 1.5} for row in healthy(20)], name) for name in ('a"<b>.jsonl', "c\\d.jsonl")]
    page = saved("plot", *paths, "--metric", "a.b*", "--x", "train_loss")
    assert page.texts["strong"] == [ODD] and not {"img", "b"} & {tag for tag, _ in page.elements}
    assert page.texts["checkbox"] == [each["name"] for each in page.lines()] == ['a"<b>', "c\\d"]
    cli("plot", *paths, "--metric", "a.b*", "--x", ODD, "--save", "page.svg")
    assert {ODD, 'a"<b>', "c\\d"} <= set(labels("page.svg"))


def test_values_are_in_the_unit_of_their_axis_and_a_log_scale_has_gaps():
    series = Series("run", np.arange(4.0), np.array([4, 0, np.inf, 8]) * 2.0**30)
    (line,) = Page(html.page([Charts([Chart("memory", [series], "bytes", log_y=True)])])).lines()
    assert (line["y"], line["unit"]) == ([4, None, None, 8], " GiB")


def test_hundreds_of_long_runs_fit_in_a_page_and_keep_their_spike():
    values = np.random.default_rng(0).random(20_000) * 1e-5
    values[12_345] = 7
    chart = Chart("loss", [Series(f"run {index}", np.arange(20_000.0), values) for index in range(300)])
    text = html.page([Charts([chart] * 3)])
    assert len(text.encode()) < 4 * 2**20
    assert all(line["y"][line["x"].index(12_345)] == 7 for line in Page(text).lines(2))


def test_a_sweep_and_a_comparison_have_tables_and_a_box_for_each_run():
    write(healthy(100), "runs/a.jsonl"), write(healthy(100, ms=400), "runs/b.jsonl")
    page = saved("summarize", "runs")
    assert sorted(page.texts["checkbox"]) == ["a", "b"] and {"a", "b"} <= set(page.texts["td"])
    page = saved("compare", "runs/a.jsonl", "runs/b.jsonl", code=1)
    assert page.texts["h1"][0].startswith("Regressed") and "regressed" in page.texts["td"]


def test_a_picture_without_charts_still_has_the_figures():
    cli("summarize", write(healthy(30)), "--no-plot", "--save", "page.svg")
    assert "Steps: 30; 0 to 29" in labels("page.svg")
    cli("summarize", "log.jsonl", "--save", "page.PNG")
    assert Path("page.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "said"), [("a.pdf", "must end in"), ("no/a.png", "no folder no"), ("made.svg", "is a folder")]
)
def test_a_bad_name_is_refused_before_any_log_is_read(name, said):
    Path("made.svg").mkdir()
    assert said in cli("summarize", "absent.jsonl", "--save", name, code=2).stderr


def test_results_come_from_paths_and_show_in_a_notebook():
    log = write(healthy(50), "runs/a<b>.jsonl")
    write(healthy(50, seed=1), "runs/c.jsonl")
    summary, validation, comparison = runlog.summarize(log), runlog.validate(str(log)), runlog.compare("runs", [log])
    assert repr(summary) == "<Summary of a<b>: 50 steps, no findings>"
    assert repr(validation) == "<Validation of a<b>: PASS, 50 steps, no findings>"
    assert len(repr(comparison)) < 100 and len(comparison.sides[0].summaries) == 2
    for result, said in ((summary, "Step time"), (validation, "PASS"), (comparison, "95% interval")):
        assert said in (shown := result._repr_html_()) and not re.search("<script|<b>", shown)
    assert "data:image/svg+xml" in summary._repr_html_()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: runlog.load("runs"), "Pick one with run=NAME, or"),
        (lambda: runlog.summarize("runs"), "Pick one with load(path, run=NAME), or"),
        (lambda: runlog.load("runs", run="zzz"), "no run matches run=zzz."),
        (lambda: runlog.load("runs", format="zzz"), "format=zzz is not a format"),
        (lambda: runlog.load_all("runs", warmup=-1), "warmup= is a number"),
        (lambda: runlog.load("runs/a.jsonl", map={"lr": "zzz"}), "map={'lr': 'zzz'}: the log has no key"),
        (lambda: runlog.validate("runs/a.jsonl", finetune=True, vocab_size=9), "finetune=True and vocab_size= ("),
        (lambda: runlog.compare("runs", "runs", tolerance_pct=-1), "tolerance_pct= must be"),
        (lambda: runlog.export(runlog.load("runs/a.jsonl"), write("", "old.csv")), "Pass force=True to"),
    ],
)
def test_errors_in_python_name_arguments(call, said):
    write(healthy(5), "runs/a.jsonl"), write(healthy(5), "runs/b.jsonl")
    with pytest.raises(runlog.RunlogError) as raised:
        call()
    assert said in str(raised.value) and "--" not in str(raised.value)
