"""How fast and how large a run is, and what went wrong in it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

import numpy as np

from runlog.analysis import curves
from runlog.analysis.arguments import naming_arguments
from runlog.analysis.diagnosis import bottleneck, death, snapshot, trace
from runlog.analysis.loading import PathText, as_run
from runlog.analysis.reports import Curve, Summary
from runlog.analysis.validating import SettingOptions, context_for
from runlog.metrics import checkpoint
from runlog.metrics.gpu import TelemetryTotals
from runlog.metrics.lifecycle import Metric, MultiMetric
from runlog.metrics.measures import Measures
from runlog.model.errors import RunlogError
from runlog.model.memory import component_tree
from runlog.model.settings import Settings
from runlog.rules.contract import Contract
from runlog.rules.definition import Context
from runlog.rules.engine import findings_in
from runlog.timeline.run import Run


def summary_of(
    run: Run,
    contract: Contract,
    settings: Settings,
    keys: Sequence[str] = (),
    with_curves: bool = False,
    telemetry: TelemetryTotals | None = None,
) -> Summary:
    """Summarize a run. `keys` are logged keys to draw too, and `telemetry` stands in for the run's own."""
    measures = Measures(run, settings, telemetry)
    findings = findings_in(Context(measures, contract))
    metrics = measures.figures(death.bad_from_step(findings))
    if run.step_unit == "row":  # their numbers are no steps
        metrics |= dict.fromkeys(("steps/first", "steps/last", "steps/cadence"))
        if run.origins.keys().isdisjoint(("tokens_seen", "step_tokens", "tokens_per_sec")):
            metrics["throughput/tokens"] = None
    with_curves &= not run.log.is_a_trace  # its few steps make no curve
    shown = checkpoint.described(measures.saves)
    with np.errstate(all="ignore"):
        return Summary.of(
            run,
            contract=contract.name,
            findings=findings,
            restart_costs_s=measures.restart_costs_s,
            metrics=metrics,
            diagnosis=[
                *death.sentences(run, metrics, findings, measures.restart_costs_s, measures.saves),
                *bottleneck.finding_sentences(
                    run, [each for each in findings if each is not death.leak_behind(run, findings)]
                ),
                *trace.sentences(measures.profile),
                *bottleneck.time_sentences(run, metrics),
                *snapshot.sentences(run.log),
                *([measures.mfu.sentence] if measures.mfu else []),
            ],
            curves=curves.standard(run, curves.ZOOMABLE_BUCKETS) if with_curves else {},
            key_curves={key: curves.thinned(*curves.key_series(run, key)) or Curve([], []) for key in keys},
            other_scores=curves.other_scores(run),
            histogram=curves.step_time_histogram(run) if with_curves else None,
            budget_ms=contract.budget.ms if contract.severities["latency-budget"] != "off" else None,
            loss_trend=curves.loss_trend(run),
            components=component_tree(run.log.components),
            snapshot=run.log.snapshot,
            checkpoints=measures.saves,
            resume_path=checkpoint.resume_path(run, measures.saves, death.bad_from_step(findings)),
            profile=measures.profile,
            shard_bytes=shown.shard_bytes if shown else {},
        )


@naming_arguments
def summarize(
    run: Run | PathText,
    *,
    metrics: Mapping[str, Metric] | None = None,
    contract: PathText = "health",
    ignore: Iterable[str] = (),
    **settings: Unpack[SettingOptions],
) -> Summary:
    """Work out the figures, findings and diagnosis of `run`. Each of `metrics` adds its keys under `name/`."""
    context = context_for(as_run(run), contract, ignore, settings)
    summary = summary_of(context.run, context.contract, context.settings, with_curves=True)
    if metrics:
        own = MultiMetric(metrics)
        results = own.get(own.process(own.update(own.init(context.settings), context.run.steps)))
        if clashes := results.keys() & summary.metrics.keys():
            raise RunlogError(f"{min(clashes)} is a built-in key. Give the metric another name.")
        summary.metrics |= results
    return summary
