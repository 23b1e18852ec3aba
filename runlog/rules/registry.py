"""Every rule, in the order in which findings are reported, and the built-in contracts that follow from them."""

from runlog.model.errors import RunlogError, suggest
from runlog.model.step import CONTRACT_FIELDS
from runlog.rules.checks import (
    dead_loss,
    ending,
    evaluations,
    gpu,
    host,
    learning,
    memory,
    no_learning,
    non_finite,
    optimizer,
    order,
    rates,
    reading,
    record,
    remarks,
    reproducibility,
    resumes,
    scores,
    shards,
    speed,
    spikes,
    trace,
)
from runlog.rules.contract import BUILT_IN, Contract
from runlog.rules.definition import Rule

RULES: dict[str, Rule] = {
    each.name: each
    for each in (
        ending.run_status,
        ending.not_checked,
        reading.no_steps,
        reading.unreadable_line,
        reading.torn_tail,
        reading.skipped_line,
        record.missing_field,
        record.wrong_type,
        order.step_order,
        order.step_gap,
        non_finite.non_finite,
        non_finite.lasting_null,
        record.out_of_range,
        rates.latency_budget,
        rates.token_mismatch,
        evaluations.divergence,
        evaluations.target_loss,
        evaluations.no_improvement,
        record.placeholder_loss,
        evaluations.epoch_artifacts,
        shards.shard_layout,
        shards.shard_missing,
        shards.shard_corrupt,
        memory.memory_lifecycle,
        dead_loss.dead_loss,
        learning.loss_climb,
        learning.loss_runaway,
        no_learning.no_learning,
        learning.overfit,
        scores.score_collapse,
        scores.zero_score,
        no_learning.chance_score,
        scores.frozen_eval,
        resumes.resume_mismatch,
        remarks.cpu_fallback,
        remarks.data_exhausted,
        remarks.caught_error,
        optimizer.dead_gradient,
        optimizer.lr_zero,
        optimizer.loss_scale_collapse,
        spikes.loss_spike,
        spikes.grad_spike,
        speed.input_bound,
        speed.slowdown,
        speed.periodic_stall,
        speed.straggler,
        trace.host_bound,
        trace.communication_bound,
        memory.memory_growth,
        memory.memory_headroom,
        gpu.gpu_throttled,
        gpu.gpu_idle,
        gpu.gpu_unused,
        gpu.gpu_underused,
        gpu.gpu_lost,
        gpu.gpu_xid,
        gpu.gpu_ecc,
        host.disk_nearly_full,
        host.host_memory_nearly_full,
        host.stall,
        reproducibility.not_reproducible,
    )
}


def named(name: str) -> list[Rule]:
    """Find the rule of this name, or the rules of this gate."""
    if found := [each for each in RULES.values() if name.lower() in (each.name, (each.gate or each.name).lower())]:
        return found
    known = [*RULES, *dict.fromkeys(each.gate for each in RULES.values() if each.gate)]
    raise RunlogError(f"{name} is not a rule or gate. {suggest(name, known)} `runlog explain` lists them.")


def built_in(name: str) -> Contract:
    if name not in BUILT_IN:
        raise RunlogError(f"{name} is not a built-in contract. {suggest(name, BUILT_IN)}")
    severities = {each.name: getattr(each, name) for each in RULES.values()}
    if name == "health":
        return Contract(name, severities, forgives_overflow=True)
    return Contract(name, severities, required=CONTRACT_FIELDS)
