"""How well public logs are read: python -m tests.benchmarks.trial CHECKOUTS ROUND...

CHECKOUTS holds each repository as `owner/name`, at the commit that the round lists. A round is a file in `rounds/`,
with one log a line and its model-labelled answers. A figure's answer is a value, a list of the acceptable values, or
null where any number would be wrong. With several trainings, the answers are those of the last.
"""

import argparse
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import runlog

ROUNDS = Path(__file__).with_name("rounds")
TOLERANCES = {"steps": 0, "loss": 0.001, "score": 0.001, "memory": 0.01, "latency": 0.05, "throughput": 0.05}
LINES_FROM_THE_EVIDENCE = 3
# Rules that cannot be true of a healthy run. A slowdown or overfitting can.
FALSE_ALARMS = {
    *("loss-spike", "grad-spike", "divergence", "dead-loss", "loss-climb", "no-learning", "lr-zero", "non-finite"),
    *("loss-scale-collapse", "periodic-stall", "token-mismatch", "no-steps", "unreadable-line", "wrong-type"),
    *("out-of-range", "run-status", "zero-score", "frozen-eval", "dead-gradient", "resume-mismatch"),
    *("cpu-fallback", "data-exhausted", "caught-error", "chance-score", "loss-runaway"),
}


class Verdict(NamedTuple):
    question: str
    result: str
    detail: str = ""


def is_accepted(key, answer, value):
    if isinstance(answer, list):
        return any(is_accepted(key, each, value) for each in answer)
    if answer is None or value is None:
        return answer is value
    answer, value = float(answer), float(value)  # an answer may be "NaN" or "Infinity"
    if not math.isfinite(answer):
        return str(answer) == str(value)
    return abs(value - answer) <= TOLERANCES[key.partition("/")[0]] * abs(answer)


def _of_figures(question, answers, run):
    if run is None:
        return Verdict(question, "refused")
    values = {key: run["metrics"].get(key) for key in answers}
    misses = {key: value for key, value in values.items() if not is_accepted(key, answers[key], value)}
    if not misses:
        return Verdict(question, "right")
    result = "incomplete" if all(value is None for value in misses.values()) else "wrong"
    return Verdict(question, result, "; ".join(f"{key} is {misses[key]}, not {answers[key]}" for key in misses))


def _is_dead(run):
    return run is not None and run["status"] in ("failed", "killed")


def _of_a_death(entry, run):
    if not _is_dead(run):
        return Verdict("death", "missed")
    cause, line = ((run["ending"] or {}).get(key) for key in ("cause", "line"))
    detail = f"{cause} at line {line}, for {entry['cause']} at {entry['lines']}"
    if cause not in entry["cause"]:
        return Verdict("death", "wrong", detail)
    is_near = line is not None and any(abs(line - each) <= LINES_FROM_THE_EVIDENCE for each in entry["lines"])
    return Verdict("death", "right" if is_near else "other line", detail)


def verdicts(entry, run) -> Iterator[Verdict]:
    """Judge a summary on each question that the entry answers. `run` is None if the log was refused."""
    if entry["figures"]:
        yield _of_figures("figures", entry["figures"], run)
    if score := entry.get("score"):
        yield _of_figures("score", {f"score/{key}": score[key] for key in ("best", "last") if key in score}, run)
    wanted = entry.get("trainings") or 0
    counts = wanted if isinstance(wanted, list) else [wanted]
    if wanted and (run or min(counts) > 1):
        count = len(run.get("trainings") or [run]) if run else 0
        question = "several trainings" if min(counts) > 1 else "one training"
        yield Verdict(question, "right" if count in counts else "wrong", f"{count}, not {wanted}")
    if "cause" in entry:
        yield _of_a_death(entry, run)
    if run and not entry["died"]:
        yield Verdict("alive", "wrong" if _is_dead(run) else "right", str(run["ending"]))
        if entry["health"] == "healthy":
            alarms = {each["rule"] for each in run["findings"] if each["severity"] != "note"} & FALSE_ALARMS
            yield Verdict("quiet", "wrong" if alarms else "right", ", ".join(sorted(alarms)))


def _summary(path):
    try:
        return runlog.summarize(runlog.load_all(path)[-1]).to_dict()
    except runlog.RunlogError:
        return None


def score(checkouts, round_file):
    """Print each miss of a round, and then its totals."""
    totals, absent = defaultdict(Counter), 0
    for entry in map(json.loads, round_file.read_text("utf-8").splitlines()):
        name = f"{entry['repository']}/{entry['path']}"
        if not (checkouts / name).is_file():
            print(f"{name}: not there; check out {entry['repository']} at {entry['commit']}")
            absent += 1
            continue
        for question, result, detail in verdicts(entry, _summary(checkouts / name)):
            totals[question][result] += 1
            if result != "right":
                print(f"{name}: {question} {result}: {detail}".removesuffix(": "))
    for question, counts in totals.items():
        misses = "".join(f", {count} {result}" for result, count in counts.items() if result != "right")
        print(f"{question}: {counts['right']} of {counts.total()} right{misses}")
    if absent:
        print(f"logs that are not there, and so in no total: {absent}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("rounds", nargs="+", choices=sorted(path.stem for path in ROUNDS.glob("*.jsonl")))
    arguments = parser.parse_args()
    for name in arguments.rounds:
        print(f"Round {name}")
        score(arguments.checkouts, ROUNDS / f"{name}.jsonl")


if __name__ == "__main__":
    main()
