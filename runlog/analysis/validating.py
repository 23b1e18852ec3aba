"""Checking a run against a contract."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict, Unpack

from runlog.analysis.arguments import naming_arguments
from runlog.analysis.loading import LoadOptions, PathText, as_run
from runlog.analysis.reports import Validation
from runlog.metrics.measures import Measures
from runlog.model.settings import Settings
from runlog.rules.contract import Contract
from runlog.rules.contract_loading import contract_named
from runlog.rules.definition import Context
from runlog.rules.engine import evaluate
from runlog.timeline.build import build
from runlog.timeline.run import Run


class SettingOptions(TypedDict, total=False):
    """The fields of `Settings`, as keyword arguments."""

    budget_ms: float | None
    tokens_per_step: float | None
    target_val_loss: float | None
    finetune: bool
    vocab_size: int | None
    model_params: float | None
    flops_per_token: float | None
    peak_tflops: float | None
    num_gpus: int | None


def context_for(run: Run, contract: PathText, ignore: Iterable[str], options: SettingOptions) -> Context:
    """Load the contract and measure the run. A contract file may name keys, and then the run is built again."""
    if misplaced := sorted(options.keys() & LoadOptions.__annotations__.keys()):
        raise TypeError(f"{misplaced[0]} is an argument of load. Pass load(path, {misplaced[0]}=...) as the run.")
    settings = Settings(**options)
    loaded = contract_named(contract, settings, [ignore] if isinstance(ignore, str) else ignore)
    reading = replace(run.reading, declared=loaded.declared, declared_score=loaded.score)
    if reading != run.reading:
        run = replace(build(run.whole_log, reading), name=run.name)
    return Context(Measures(run, settings), loaded)


def validation_of(run: Run, contract: Contract, settings: Settings, strict: bool) -> Validation:
    measures = Measures(run, settings)
    findings, checks = evaluate(Context(measures, contract))
    return Validation.of(
        run,
        contract=contract.name,
        findings=findings,
        restart_costs_s=measures.restart_costs_s,
        checks=checks,
        strict=strict,
    )


@naming_arguments
def validate(
    run: Run | PathText,
    contract: PathText = "pretrain",
    *,
    strict: bool = False,
    ignore: Iterable[str] = (),
    **settings: Unpack[SettingOptions],
) -> Validation:
    """Check `run` against `pretrain`, `health` or a contract file. `ignore` takes rules or gates."""
    context = context_for(as_run(run), contract, ignore, settings)
    return validation_of(context.run, context.contract, context.settings, strict)
