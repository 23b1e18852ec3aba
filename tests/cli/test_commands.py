import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import runlog
from runlog.model.ending import CAUSES
from runlog.rules.registry import RULES
from tests.support import COMMAND, FIXTURES, answer, cli, disk_full_at, healthy, jsonl, process, write


def test_the_shape_of_the_json():
    said = answer("validate", FIXTURES / "diverged.jsonl", code=1)
    (run,) = said["runs"]
    assert (said["schema"], said["ok"], run["name"], run["format"], run["status"]) == (
        1,
        False,
        "diverged",
        "jsonl",
        None,
    )
    assert run["fields"]["train_loss"] == {"key": "train_loss", "derived": False}
    assert {"rule": "non-finite", "gate": "GATE-TRAIN-007", "result": "fail", "reason": None} in run["checks"]
    first = run["findings"][0]
    assert (first["value"], first["places"]) == ("NaN", [{"line": 242, "step": 241, "last_step": 299, "count": 59}])
    assert answer("summarize", FIXTURES / "diverged.jsonl")["runs"][0]["metrics"]["loss/last"] == "NaN"


def test_exit_codes():
    slow = write(healthy(30, ms=600))
    for options, code in (
        ((), 0),
        (("--strict",), 1),
        (("--budget-ms", 500), 1),
        (("--strict", "--ignore", "latency-budget"), 0),
    ):
        cli("validate", slow, *options, code=code)
    cli("summarize", slow, "--budget-ms", 500)
    cli("validate", "-", stdin=jsonl(healthy(3)))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("validate gone.jsonl", "gone.jsonl: no such file"),
        ("validate empty", "empty: the file is empty"),
        ("validate binary", "--from FORMAT"),
        ("validate folder", "folder: no run was found"),
        ("validate log.jsonl --ignore non-finit", "Did you mean non-finite"),
        ("validate log.jsonl --contract helth", "Did you mean health"),
        ("validate log.jsonl --from jsnol", "Did you mean"),
        ("validate log.jsonl --from parquet", "damaged"),
        ("validate log.jsonl --map wall_ms", "FIELD=KEY"),
        ("validate log.jsonl --steps 5", "A:B"),
        ("validate log.jsonl --steps 5:2", "lower step first"),
        ("validate log.jsonl --budget-ms nan", "finite number above 0"),
        ("validate log.jsonl --finetune --vocab-size 9", "Give one"),
        ("summarize log.jsonl --metric grad", "Did you mean grad_norm"),
        ("summarize log.jsonl --sort los", "Did you mean loss"),
        ("summarize log.jsonl --save out.pdf", ".html, .svg or .png"),
        ("summarize log.jsonl --save no/out.svg", "cannot write"),
        ("compare log.jsonl log.jsonl --tolerance-pct -1", "0 or more"),
        ("export log.jsonl -o out.txt", ".parquet"),
        ("watch --interval 0", "above 0"),
        ("explain slowdwn", "Did you mean slowdown"),
        ("contract mine", "pretrain, health"),
    ],
)
def test_bad_input_is_exit_2_with_the_way_out(arguments, said):
    for content, name in (
        (healthy(3), "log.jsonl"),
        (b"", "empty"),
        (bytes(range(256)), "binary"),
        ("hello", "folder/notes.txt"),
    ):
        write(content, name)
    complaint = cli(*arguments.split(), code=2).stderr
    assert said in complaint and complaint.count("\n") == 1


def test_an_unreadable_file(monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("runlog.readers.streams.content.open", refuse, raising=False)
    assert "log.jsonl: permission denied" in cli("validate", write(healthy(3)), code=2).stderr


def test_explain():
    listing = cli("explain").stdout
    assert all(name in listing for name in RULES) and max(map(len, listing.splitlines())) <= 80
    assert all(name in cli("explain", "gate-train-001").stdout for name in ("missing-field", "wrong-type"))
    for name in (
        "loss-spike",
        "grad-spike",
        "dead-loss",
        "slowdown",
        "periodic-stall",
        "straggler",
        "memory-growth",
        "gpu-idle",
    ):
        assert all(title in cli("explain", name).stdout for title in ("Method", "Known false positives", "What to do"))


@pytest.mark.parametrize("command", ["validate", "summarize", "watch", "compare", "export", "explain", "contract"])
def test_help_has_an_example_and_our_flags_show_no_type(command):
    shown = cli(command, "--help").stdout
    assert f"Example: runlog {command}" in shown
    assert all("--help" in line for line in shown.splitlines() if "<bool>" in line)


def test_help_and_completion_load_nothing_heavy():
    tracing = {"PYTHONPROFILEIMPORTTIME": "1"}
    tab = process(
        *COMMAND,
        env=tracing | {"_RUNLOG_COMPLETE": "complete_bash", "COMP_WORDS": "runlog explain gpu-x", "COMP_CWORD": "2"},
    )
    of_help = process(*COMMAND, "summarize", "--help", env=tracing).stderr
    imports = tab.stderr + of_help
    assert tab.stdout == "gpu-xid\n" and "typer" in imports and "polars" not in imports and "plotext" not in imports
    assert not re.findall("numpy|textual|vl_convert|vocabulary", of_help)


def test_a_small_log_is_validated_with_nothing_for_large_logs_traces_or_charts():
    checked = process(*COMMAND, "validate", write(healthy(100)), env={"PYTHONPROFILEIMPORTTIME": "1"})
    unneeded = r"polars|plotext|textual|vl_convert|msgspec|render\.plots|metrics\.trace|readers\.(?:trace|snapshot)"
    assert "PASS" in checked.stdout and "runlog.rules" in checked.stderr
    assert not re.findall(unneeded, checked.stderr)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["HF_TOKEN=s3cr3t-Zq9", "run"], "No such command 'HF_TOKEN=(hidden)'"),
        (["inspect", "--", "--password", "two s3cr3t words"], "unexpected extra argument"),
        (["inspect", "a", "--format", "https://me:s3cr3t@host/"], "Invalid value for '--format'"),
    ],
)
def test_a_usage_error_shows_no_secret(arguments, said):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert done.returncode == 2 and said in done.stderr and "s3cr3t" not in done.stdout + done.stderr


def test_version():
    assert process(*COMMAND, "--version").stdout == f"runlog {runlog.__version__}\n"


def test_a_closed_pipe_is_quiet_and_keeps_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "validate", FIXTURES / "diverged.jsonl"], stdout=writer, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_short_write_is_never_taken_for_a_whole_one():
    """A signal or a filling disk ends a write early. Unbuffered, Python would drop the rest without a word."""
    env = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = process("sh", "-c", f"{shlex.join(COMMAND)} contract > out", env=env, preexec_fn=disk_full_at(100), code=2)
    assert "Cannot write to standard output" in done.stderr


def test_ctrl_c_during_an_export_leaves_nothing():
    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "export", "-", "-o", "out.csv"], **pipes, preexec_fn=default_interrupt) as export:
        export.stdin.write(jsonl(healthy(3000)).encode())  # more than a pipe holds, so the command is reading
        export.stdin.flush()
        export.send_signal(signal.SIGINT)
        export.stdin.close()  # as a shell would have interrupted the writer too
        assert (export.wait(20), export.stderr.read().strip(), list(Path().iterdir())) == (130, b"", [])


def test_a_bare_summarize_reads_this_folder():
    write(healthy(30))
    assert answer("summarize")["runs"][0]["metrics"]["steps/count"] == 30


@pytest.mark.parametrize("cause", CAUSES)
def test_every_cause_of_death_is_explained(cause):
    assert "Resubmitting" in cli("explain", cause).stdout
    assert cause in cli("explain").stdout


def test_a_name_of_both_a_rule_and_a_cause_gets_both_pages():
    shown = cli("explain", "non-finite").stdout
    assert "Finds" in shown
    assert "a cause of death" in shown


def test_a_command_offers_only_the_options_that_affect_it():
    assert "FLOPs a" in cli("summarize", "--help").stdout
    assert "FLOPs a" not in cli("inspect", "--help").stdout
    assert "--model-params" not in cli("plot", "--help").stdout
    cli("inspect", write(healthy(30)), "--model-params", "1e6")
