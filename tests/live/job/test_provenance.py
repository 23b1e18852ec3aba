"""What a job ran: its params, commit and versions, and how two jobs' differences are shown."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from runlog.live.job.provenance import commit_of, versions_of
from runlog.readers.run_folder.arguments import params_of
from tests.launches import launch, steps
from tests.support import answer, cli, summary, write

COMMANDS = {
    "python -u -W ignore train.py data --lr 1e-3 --min-lr=-1 --shift -0.5 --bf16 --betas 0.9 0.95": {
        "lr": "1e-3",
        "min_lr": "-1",
        "shift": "-0.5",
        "bf16": "true",
        "betas": "0.9 0.95",
    },
    "python -m pkg.train optim.lr=3 +seed=1 -b 8": {"optim.lr": "3", "seed": "1", "b": "8"},
    "python -c 'x=1' --lr 2": {"lr": "2"},
    "torchrun --standalone --nproc-per-node 8 --master_port 29 train.py --lr 2": {"nproc_per_node": "8", "lr": "2"},
    "python3.11 -m torch.distributed.run --node_rank=1 -m pkg.train --lr 2": {"lr": "2"},
    "accelerate launch --multi_gpu --config_file a.yaml train.py --config b.py": {"config": "b.py"},
    "srun -N 2 --export=A=1 uv run ./trainer --lr 2": {"lr": "2"},
    "env A=1 b=2 python train.py --lr 2": {"lr": "2"},
    "docker run -e A=1 --gpus all image python train.py --lr 2": {"lr": "2"},
    "bash -ec 'export A=1 B=2 C=3; cd x && D=1 python train.py --lr 2 2>&1 | tee -a log'": {"lr": "2"},
    "bash run.sh --lr 2": {"lr": "2"},
    "bash -c 'python \"unfinished'": {},
    "llamafactory-cli train a.yaml lr=2": {"lr": "2"},
    "torchrun": {},
}


@pytest.mark.parametrize("command", COMMANDS)
def test_params_are_the_programs_own_arguments(command):
    assert params_of(shlex.split(command)) == COMMANDS[command]


@pytest.mark.parametrize("words", ["python t.py --hf-token abc --lr 2", "sh -c 'python t.py --hf-token abc --lr 2'"])
def test_a_secret_is_no_param(words):
    launch(steps(1, 5), command=shlex.split(words))
    assert summary(Path("job")).params == {"hf_token": "(hidden)", "lr": "2"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_is_found_without_running_or_changing_anything():
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", "-C", "code", *identity, *words], text=True).strip()

    write("one\n", "code/train.py")
    write("* filter=spy\n", "code/.gitattributes")
    git("init", "-q")
    assert commit_of(["python", "code/train.py"], os.environ) == {}
    git("add", ".")
    git("commit", "-qm", "first")
    for name, value in (("core.fsmonitor", "touch ../ran"), ("filter.spy.clean", "touch ../ran; cat")):
        git("config", name, value)
    git("config", "filter.spy.required", "true")
    write("", "code/untracked")
    os.utime("code/train.py", (5, 5))
    commit, index = git("rev-parse", "HEAD"), Path("code/.git/index").read_bytes()
    assert commit_of(["python", "code/train.py"], os.environ) == {"git_commit": commit, "git_dirty": "false"}
    write("two\n", "code/train.py")
    assert commit_of(["python", "code/train.py"], os.environ) == {"git_commit": commit, "git_dirty": "true"}
    assert not os.path.exists("ran") and Path("code/.git/index").read_bytes() == index


def test_versions_are_those_of_the_jobs_interpreter():
    venv.create("env", symlinks=True)
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "torch-2.5.1+cu124.dist-info").mkdir()
    write("open('imported', 'w')", packages / "torch/__init__.py")
    assert versions_of("env/bin/python", {}) == {"python": sys.version.split()[0], "torch": "2.5.1+cu124"}
    assert not os.path.exists("imported") and versions_of("no-such-python", {}) == {}


def test_compare_and_sweeps_show_what_changed():
    for name, lr, torch in (("a", "1e-3", "2.5"), ("b", "0.001", "2.6")):
        folder = launch(steps(1, 40), command=["python", "t.py", "--lr", lr, f"--depth={torch}"], version=2)
        tags = {"git_commit": name * 40, "git_dirty": "false", "python": "3.12.1", "torch": torch}
        write([{"type": "commit", "tags": tags}], f"{folder}/about.jsonl")
        os.renames("job", f"runs/{name}")
    compared = answer("compare", "runs/a", "runs/b")
    assert compared["params"] == {"depth": ["2.5", "2.6"]}
    assert compared["tags"] == {"git_commit": ["a" * 40, "b" * 40], "torch": ["2.5", "2.6"]}
    for shown in (cli("compare", "runs/a", "runs/b"), cli("summarize", "runs")):
        assert "b" * 7 in shown.stdout and "b" * 8 not in shown.stdout


@pytest.mark.parametrize(
    ("lines", "end", "cause"), [(steps(1, 9), -11, "signal"), (steps(1, 9, math.nan), 0, "non-finite")]
)
def test_a_watchs_alert_names_the_jobs_run_host_and_cause(lines, end, cause):
    launch(lines, end=end)
    cli("watch", "job", "--count", 1, "--on-alert", "cat > alert.json")
    alert = json.loads(Path("alert.json").read_text())
    assert (alert["run"], alert["host"], alert["cause"]) == ("job", "host0", cause)
    assert alert["text"] == f"job on host0: {cause}: {alert['message']}"
