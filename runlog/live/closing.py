"""The summary with which a watch ends: the log's own, with what only the watch saw."""

from dataclasses import dataclass, field, replace

from runlog.analysis import loading
from runlog.analysis.reports import Summary
from runlog.analysis.summarizing import summary_of
from runlog.live.follower import Follower
from runlog.live.gpus import Gpus
from runlog.model.ending import Ending
from runlog.model.finding import Finding
from runlog.model.settings import ReadOptions, Settings
from runlog.records.log import Log
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.engine import by_gravity, finding_of
from runlog.rules.registry import RULES
from runlog.timeline.build import build
from runlog.timeline.run import Run

_KEPT_FINDINGS = 100


@dataclass
class PastFindings:
    """Keeps what the watch found that is not in the log as it now stands."""

    stalls: list[Defect] = field(default_factory=list)
    said: list[Finding] = field(default_factory=list)
    earlier: list[Finding] = field(default_factory=list)  # in what the log held before it was replaced
    earlier_step: int | None = None

    def remember(self, findings: list[Finding]) -> None:
        self.said += [each for each in findings if each.reaches("warning")][: _KEPT_FINDINGS - len(self.said)]

    def set_aside(self, last_step: int | None) -> None:
        self.earlier, self.said = by_gravity(self.earlier + self.said)[:_KEPT_FINDINGS], []
        self.earlier_step = last_step


def empty_run(path: str, reading: ReadOptions, name: str = "") -> Run:
    """Stand in for a log that gave nothing. Without a path, it stands for a watch of the GPUs alone."""
    log = Log(path, "" if path else "nvml", is_step_log=bool(path))
    return build(log, replace(reading, is_map_optional=True), name or path or "watch")


def last_run(follower: Follower, reading: ReadOptions, has_machines_gpus: bool) -> Run:
    if not follower.parts():
        return empty_run(follower.source.path, reading, follower.source.label)
    log = loading.with_telemetry(follower.whole_log(), reading)
    follower.free_rows()
    if has_machines_gpus and reading.telemetry is None and log.is_step_log:
        log = replace(log, samples=[])
    run = build(log, reading, follower.source.label, is_growing=True)
    if follower.has_ended and run.stops_short:
        ending = Ending("exception", "Its output ended with no error message", is_echo=True)
        run = build(replace(log, status=ending.status, ending=ending), reading, run.name, is_growing=True)
    return run


def _without_steps(findings: list[Finding], run: Run) -> list[Finding]:
    if any(not key.startswith("_") for key in run.log.table.key_names()):  # then the rule has keys to suggest
        return findings
    message = "no step was seen, so training was not checked"
    hint = "Check the path. `runlog inspect` shows how a log is read."
    if run.format == "run":
        hint = (
            "If the job logs to a file, name that with `runlog run --follow`. `runlog inspect` shows how a log is read."
        )
    return [replace(each, message=message, hint=hint) if each.rule == "no-steps" else each for each in findings]


def summary(run: Run, contract: Contract, settings: Settings, gpus: Gpus, past: PastFindings) -> Summary:
    if run.log.is_step_log and not run.surviving.size:
        run.notes.append("No step was seen in the log, so training was not checked.")
    goes_on = not run.surviving.size or (past.earlier_step or 0) < run.surviving["step"][0]
    if past.earlier_step is not None and run.surviving.size and goes_on:
        run.notes.append(
            f"The log was rotated after step {past.earlier_step}, and the figures cover only the steps since then."
        )
    if past.earlier and not goes_on:
        rules = ", ".join(dict.fromkeys(each.rule for each in past.earlier))
        run.notes.append(f"Before the log was truncated or replaced, these rules had findings: {rules}.")
    report = summary_of(run, contract, settings, telemetry=None if run.samples else gpus.totals)
    watched = [] if run.format == "run" else [(RULES[name], each) for name in RULES for each in gpus.defects(name)]
    if (stalls := past.stalls) and all(each.rule != "stall" for each in report.findings):
        watched.append((RULES["stall"], replace(stalls[0], places=[each.places[0] for each in stalls])))
    findings = [finding_of(rule, defect, contract) for rule, defect in watched]
    findings = [each for each in findings if each.severity != "off"]
    if goes_on:
        findings += past.earlier
    return replace(report, findings=by_gravity(_without_steps(report.findings, run) + findings))
