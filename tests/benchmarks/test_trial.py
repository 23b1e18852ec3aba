import json
import re
from pathlib import Path

from tests.benchmarks import trial
from tests.printed import OOM, loop, traceback
from tests.support import write


def entry(path, figures, **answers):
    place = {"repository": "owner/name", "commit": "abc", "path": path}
    return place | {"figures": figures, "health": "unsure", "died": False} | answers


def test_a_round_prints_its_misses_and_totals(capsys):
    write(loop(1, 30), "checkouts/owner/name/sound.log")  # its last loss is 1 + 4 / sqrt(4)
    write(loop(1, 30) + traceback(OOM), "checkouts/owner/name/dead.log")
    write("nothing to see\n", "checkouts/owner/name/prose.log")
    entries = [
        entry("sound.log", {"steps/last": [29, 30], "loss/last": 3.002, "loss/val_last": None}, health="healthy"),
        entry("sound.log", {"latency/p50_ms": 300}, trainings=2),
        entry("dead.log", {"loss/val_last": 1.5}, died=True, cause=["gpu-oom"], lines=[34]),
        entry("prose.log", {"steps/last": 5}),
        entry("absent.log", {"steps/last": 5}),
    ]
    trial.score(Path("checkouts"), write(entries, "round.jsonl"))
    assert capsys.readouterr().out.splitlines() == [
        "owner/name/sound.log: figures wrong: latency/p50_ms is 250.0, not 300",
        "owner/name/sound.log: several trainings wrong: 1, not 2",
        "owner/name/dead.log: figures incomplete: loss/val_last is None, not 1.5",
        "owner/name/prose.log: figures refused",
        "owner/name/absent.log: not there; check out owner/name at abc",
        "figures: 1 of 4 right, 1 wrong, 1 incomplete, 1 refused",
        "alive: 2 of 2 right",
        "quiet: 1 of 1 right",
        "several trainings: 0 of 1 right, 1 wrong",
        "death: 1 of 1 right",
        "logs that are not there, and so in no total: 1",
    ]


def test_every_log_of_a_round_can_be_found_again_and_judged():
    lines = [line for path in trial.ROUNDS.iterdir() for line in path.read_text("utf-8").splitlines()]
    assert lines
    for each in map(json.loads, lines):
        assert re.fullmatch(r"[\w.-]+/[\w.-]+ [0-9a-f]{40}", f"{each['repository']} {each['commit']}") and each["path"]
        assert {key.partition("/")[0] for key in each["figures"]} <= trial.TOLERANCES.keys()
        assert "right" not in {verdict.result for verdict in trial.verdicts(each, None)}
