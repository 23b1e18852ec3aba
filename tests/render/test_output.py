import csv
import io
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.cells import cell_len

from runlog.analysis.charts import Chart, Series
from runlog.render import plots
from runlog.render.canvas import Canvas
from tests.support import COMMAND, FIXTURES, GIB, TRACKERS, checkpoint, cli, healthy, process, taking, write

ODD = "=1+1 [/red] <b>&*a*|@all \x1b]0;title\x07\n::error::x \ud800\u202e"
SCREENS = [
    ("summarize", FIXTURES / "resumed.jsonl", "--budget-ms", 300, "--metric", "lr"),
    ("summarize", TRACKERS),
    ("summarize", TRACKERS / "safetensors"),
    ("validate", TRACKERS / "wandb", "--contract", "health"),
    ("compare", FIXTURES / "slower.jsonl", FIXTURES / "resumed.jsonl", "--tolerance-pct", 900),
]


@pytest.mark.parametrize("arguments", SCREENS)
@pytest.mark.parametrize("width", [60, 80, 160])
def test_every_screen_fits_and_has_no_escape_codes_in_a_pipe(arguments, width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    shown = cli(*arguments).stdout
    assert max(map(cell_len, shown.splitlines())) <= width and "\x1b" not in shown


def test_the_first_screen_answers_the_question():
    lines = cli("summarize", FIXTURES / "diverged.jsonl").stdout.splitlines()[:24]
    assert "Not sound" in lines[0] and "went bad at step 241" in lines[2]
    assert all(any(text in line for line in lines) for text in ("ms median", "tokens/s", "error non-finite", "hint:"))


def test_a_finding_reads_as_place_rule_and_message(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    rows = [row | ({"grad_norm": math.nan} if row["step"] >= 57 else {}) for row in healthy(60)]
    expected = "train.jsonl:58: error non-finite: grad_norm is NaN from step 57 (3 steps); last healthy step 56"
    assert expected in cli("validate", write(rows, "train.jsonl"), code=1).stdout


def test_ascii_terminals():
    shown = process(*COMMAND, "summarize", FIXTURES / "resumed.jsonl", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert shown.isascii() and "\\u" not in shown and "*" in shown


def test_no_color(monkeypatch):
    terminal = type("Terminal", (), {"isatty": lambda _: True, "encoding": "utf-8"})()
    monkeypatch.setenv("TERM", "xterm")
    assert Canvas.of(terminal).text([[("x", "bold red")]]) == "\x1b[1;31mx\x1b[0m\n"
    monkeypatch.setenv("NO_COLOR", "1")
    assert Canvas.of(terminal).text([[("x", "bold red")]]) == "x\n"


def test_one_slow_step_in_many_still_shows():
    rows = healthy(20_000, noise=0.01)
    rows[12_345] = taking(rows[12_345], 612.3)
    assert "612.3 ms┤" in cli("summarize", write(rows)).stdout


def test_plots_are_left_out_on_request_and_any_key_can_be_added():
    log = write([row | {"kl": 1 / (1 + row["step"]), "bad": "NaN"} for row in healthy(50)])
    assert "┤" not in cli("summarize", log, "--no-plot").stdout
    assert re.search(
        r"^KL +bad +has no finite value",
        cli("summarize", log, "--metric", "KL", "--metric", "bad").stdout,
        re.MULTILINE,
    )


@pytest.mark.parametrize("ys", [[0, 0], [1e308, -1e308], [5e-324, 0], [7]])
def test_no_finite_value_breaks_a_plot(ys):
    series = Series("x", np.array([2.0**64, 2.0**64 + 4096][: len(ys)]), np.array(ys, float))
    assert len(plots.grid([Chart("x", [series])], Canvas(), height=8)) == 8


def test_memory_and_checkpoint_tables():
    write([row | {"memory_used_gb": 5, "memory_total_gb": 8} for row in healthy(3)], "run/train.jsonl")
    write(
        {"net.small": {"device_state_bytes": GIB}, "net.large": {"device_parameter_bytes": 3 * GIB}}, "run/memory.json"
    )
    checkpoint("run/step_2", {"w": ([5], 0, [3, 2])})
    shown = " ".join(cli("summarize", "run", "--no-plot").stdout.split())
    for text in (
        "3.0 GiB headroom of 8.0 GiB",
        "1.0 GiB unexplained",
        "large 3.0 GiB 0 B 75% small 1.0 GiB",
        "rank 0 12 B rank 1 8 B",
    ):
        assert text in shown


def test_a_save_that_is_not_the_runs_is_not_called_complete():
    write(healthy(60), "run/train.jsonl")
    for step in (20, 40, 9000):
        checkpoint(f"run/step_{step}", {"w": ([5], 0, [3, 2])})
    shown = " ".join(cli("summarize", "run", "--no-plot").stdout.split())
    assert "step_40 complete" in shown and "step_9000 not this run's: it is from step 9,000" in shown


@pytest.fixture
def odd_log():
    return write(
        {
            "run_id": ODD,
            "status": "failed",
            "params": {ODD: ODD},
            "artifacts": [ODD],
            "metrics": {"loss": [[0, 2.0]], ODD: [[0, 1]]},
        },
        "a,b:c.json",
    )


def test_text_stays_text_on_a_terminal_and_in_saved_pages(odd_log):
    for page in ("page.html", "page.svg"):
        shown = cli("summarize", odd_log, "--metric", ODD, "--save", page).stdout
        assert "[/red]" in shown and not re.search(r"[\x1b\x07\u202e]|^\s*::", shown, re.MULTILINE)
        assert "<b>" not in Path(page).read_text()
    assert "[/red]" in "".join(ElementTree.parse("page.svg").getroot().itertext())


def test_text_stays_text_in_markdown_and_csv(odd_log):
    markdown = cli("summarize", odd_log, "--format", "markdown").stdout
    assert r"\[/red\] &lt;b&gt;&amp;\*a\*\|@&#8203;all" in markdown
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line.startswith("|")} == {3}
    header, row = csv.reader(io.StringIO(cli("summarize", odd_log, "--format", "csv").stdout))
    assert row[0].startswith("'=1+1") and not any(cell.startswith("=") for cell in header + row)
    cli("export", odd_log, "-o", "out.csv")
    assert ",'=1+1" in Path("out.csv").read_text()
    cli("export", odd_log, "-o", "out.parquet")


def test_github_annotations(odd_log):
    *annotations, verdict = cli(
        "validate", odd_log, "--contract", "health", "--format", "github", code=1
    ).stdout.splitlines()
    assert [line.partition("%0A")[0] for line in annotations] == [
        "::error file=a%2Cb%3Ac.json,title=run-status::the run failed after step 0"
    ]
    assert verdict.startswith("FAIL =1+1")


def test_junit(odd_log):
    root = ElementTree.fromstring(
        cli("validate", odd_log, "gone", "--contract", "health", "--format", "junit", code=2).stdout
    )
    assert (root.get("failures"), root.get("errors"), root.get("skipped")) == ("1", "1", None)
    assert root.find(".//testcase[@name='run-status']/failure").get("message") == "the run failed after step 0"
    assert root.find(".//testcase[@name='target-loss']/skipped").get("message") == "needs --target-val-loss"


def test_a_comparison_in_markdown():
    write(healthy(200, noise=0), "a.jsonl")
    write(healthy(200, noise=0, ms=300), "b.jsonl")
    lines = cli("compare", "a.jsonl", "b.jsonl", "--format", "markdown", code=1).stdout.splitlines()
    assert (
        lines[0].startswith("## Regressed: step time +20.0%")
        and "| Step time | 250.0 ms | 300.0 ms | +20.0% |  | regressed |" in lines
    )


def test_text_and_markdown_share_one_time_budget():
    log = write([row | {"data_ms": 40, "timestamp": 1.7e9 + row["step"] / 8} for row in healthy(999, ms=100, noise=0)])
    for form in ("text", "markdown"):
        shown = cli("summarize", log, "--format", form).stdout
        assert "productive 48.0%" in shown and "waiting in steps 32.0%" in shown
