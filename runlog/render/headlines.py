"""Puts a summary's figures into words, for both text and Markdown."""

from runlog.analysis.reports import KeyFigures, Summary
from runlog.metrics.figures import FIGURES, VAL_LOSS, Figures, Numbers, numbers, score_text
from runlog.model.ending import CAUSES
from runlog.model.units import excerpt, number, plural, size
from runlog.records.keys import MEAN_LOSS_KEY

TIME_PARTS = {
    "productive_s": "productive",
    "replayed_s": "replayed",
    "restart_s": "restarts",
    "between_steps_s": "between steps",
}


def _phrase(metrics: Numbers, key: str, template: str = "{}") -> list[str]:
    """Write a figure into a template, or give nothing if it is unknown."""
    value = metrics.get(key)
    return [] if value is None else [template.format(FIGURES[key].text(value))]


def _declared(metrics: Numbers, group: str) -> list[str]:
    """Write the group's figures that declare a phrase."""
    phrases = {key: each.phrase for key, each in FIGURES.items() if each.group == group and each.phrase}
    return [item for key, phrase in phrases.items() for item in _phrase(metrics, key, phrase)]


def _steps(summary: Summary, metrics: Numbers) -> list[str]:
    if not (count := metrics["steps/count"]):
        return []
    cadence = metrics["steps/cadence"] or 1
    has_gaps = cadence > 1 or count <= (metrics["steps/last"] or 0) - (metrics["steps/first"] or 0)
    items = [f"{count:,} logged" if has_gaps else f"{count:,}"]
    if summary.step_unit != "row":
        total = f" of {summary.total_steps:,}" if summary.total_steps else ""
        bound = "at least " if summary.fields["step"].get("lower_bound") else ""
        items.append(f"{metrics['steps/first']:,} to {bound}{metrics['steps/last']:,}{total}")
    if summary.step_unit != "epoch":
        items += _phrase(metrics, "steps/last_epoch", "up to epoch {}")
    if cadence > 1:
        items.append(f"every {cadence:,} {summary.step_unit}s")
    if (ranks := metrics["steps/ranks"] or 1) > 1:
        items.append(f"{ranks:,} ranks")
    if resumes := metrics["steps/resumes"]:
        items.append(plural(int(resumes), "resume"))
    if superseded := metrics["steps/superseded"]:
        items.append(f"{superseded:,} superseded")
    return items + _declared(metrics, "steps")


def _not_finite(count: float | None) -> list[str]:
    return [f"{count:,} not finite"] if count else []


def _at(step: float | None, unit: str) -> str:
    return "" if step is None else f" at {unit} {step:,}"


def _score(summary: Summary, metrics: Numbers) -> list[str]:
    best, last = metrics["score/best"], metrics["score/last"]
    if summary.score is None or last is None:
        return []
    key = excerpt(summary.score.key)
    if best is None:
        return [f"{key} {score_text(last)}", "never finite"]
    items = [f"{key} best {score_text(best)}{_at(metrics['score/best_step'], summary.step_unit)}"]
    items.append(f"last {score_text(last)}")
    return items if summary.score.higher_is_better else [*items, "lower is better"]


def _other_scores(summary: Summary) -> list[str]:
    items = [f"{excerpt(key)} {score_text(last)}" for key, last in summary.other_scores.items() if last is not None]
    more = len(summary.other_scores) - len(items)
    return [*items, f"{more:,} more in `runlog inspect`"] if more else items


def _key(figures: KeyFigures, unit: str, arrow: str) -> list[str]:
    ends = [figures.first, figures.last][-figures.count :]
    items = [f"{excerpt(figures.label)} " + f" {arrow} ".join(map(score_text, ends))]
    if figures.count > 1:
        items += [f"{name} {score_text(value)}{_at(step, unit)}" for name, (value, step) in figures.extremes.items()]
    return [*items, plural(figures.count, "value")]


def _has_only_a_mean_loss(summary: Summary) -> bool:
    return summary.fields.get("train_loss", {}).get("key") == MEAN_LOSS_KEY


def _loss(summary: Summary, metrics: Numbers, arrow: str) -> list[str]:
    ends, unit = _phrase(metrics, "loss/first") + _phrase(metrics, "loss/last"), summary.step_unit
    items = [f" {arrow} ".join(ends), *_declared(metrics, "loss")] if ends else []
    if _has_only_a_mean_loss(summary):
        items = _phrase(metrics, "loss/last", "{} mean")
    if validation := _phrase(metrics, VAL_LOSS, "validation {}"):
        at = _at(metrics["loss/val_best_step"], unit)
        if metrics["loss/val_best"] != metrics[VAL_LOSS]:
            validation += _phrase(metrics, "loss/val_best", f"(best {{}}{at})")
        elif at:
            validation.append(f"(best{at})")
        items.append(" ".join(validation))
    return items + _not_finite(metrics["loss/non_finite"])


def _step_time(summary: Summary, metrics: Numbers) -> list[str]:
    if not (items := _declared(metrics, "latency")):
        return []
    unit, is_derived = summary.step_unit, summary.fields["wall_ms"]["derived"]
    if metrics["latency/max_ms"] is None:
        return _phrase(metrics, "latency/mean_ms", "{} mean")
    items += _phrase(metrics, "latency/max_ms", f"max {{}} at {unit} {metrics['latency/slowest_step']:,}")
    if summary.format != "trace":
        items += _phrase(metrics, "latency/steady_p50_ms", "{} after warm-up")
    if (cadence := metrics["steps/cadence"] or 1) > 1:
        items.append(f"{cadence:,}-{unit} averages" if is_derived else f"one reading every {cadence:,} {unit}s")
    if is_derived:
        items.append("derived from the clock")
    return items


def _throughput(summary: Summary, metrics: Numbers) -> list[str]:
    is_per_gpu = summary.fields.get("tokens_per_sec", {}).get("per_gpu")
    scope = " as a rank logs it" if (metrics["steps/ranks"] or 1) > 1 else ""
    items = _phrase(metrics, "throughput/tokens_per_sec", "{} tokens/s" + (" per GPU" if is_per_gpu else scope))
    rate, wall_rate = metrics["throughput/tokens_per_sec"], metrics["throughput/wall_tokens_per_sec"]
    if rate and wall_rate and wall_rate < 0.99 * rate:
        items.append(f"{number(wall_rate)} by the wall clock")
    is_count_per_gpu = is_per_gpu and "tokens_seen" not in summary.fields
    items += _phrase(metrics, "throughput/tokens", "{} tokens per GPU" if is_count_per_gpu else "{} tokens")
    items += _declared(metrics, "throughput")
    if (steps_per_sec := metrics["throughput/steps_per_sec"]) is not None:
        items.append(f"{number(steps_per_sec, 3)} {summary.step_unit}s/s")
    is_impossible = (metrics["throughput/mfu_pct"] or 0) > 100
    return items + _phrase(metrics, "throughput/mfu_pct", "MFU {} (impossible)" if is_impossible else "MFU {}")


def _gpu(metrics: Numbers) -> list[str]:
    items = _declared(metrics, "gpu")
    if (samples := metrics["gpu/samples"]) and (gpus := metrics["gpu/count"]):
        items.append(f"{plural(int(samples), 'sample')} of {plural(int(gpus), 'GPU')}")
    return items


def _memory(summary: Summary, metrics: Numbers) -> list[str]:
    peak, accounted = metrics["memory/peak_bytes"], metrics["memory/total_device_bytes"]
    at = "" if metrics["memory/peak_step"] is None else f" at {summary.step_unit} {metrics['memory/peak_step']:,}"
    is_reserved = "memory_reserved_bytes" in summary.fields and "memory_bytes" not in summary.fields
    items = _phrase(metrics, "memory/peak_bytes", f"{{}} peak reserved{at}" if is_reserved else f"{{}} peak{at}")
    if summary.is_peak_of_a_dump:
        items = _phrase(metrics, "memory/peak_bytes", "{} at the dump")
    if not is_reserved:
        items += _phrase(metrics, "memory/peak_reserved_bytes", "{} reserved")
    items += _phrase(
        metrics, "memory/headroom_bytes", f"{{}} headroom of {size(metrics['memory/capacity_bytes'] or 0)}"
    )
    is_measured = metrics["gpu/samples"] or is_reserved or "memory_bytes" in summary.fields
    if is_measured and peak is not None and accounted is not None:
        relation = "unexplained by" if peak >= accounted else "less than"
        items.append(f"{size(abs(peak - accounted))} {relation} the breakdown")
    if host_bytes := metrics["memory/peak_host_bytes"]:
        items.append(f"{size(host_bytes)} host peak")
    return items + _declared(metrics, "memory")


def time_parts(figures: Figures) -> dict[str, float]:
    """Divide wall time into shares, where there is a clock. Only what goodput counts is productive."""
    metrics = numbers(figures)
    goodput_pct, wall_s = metrics["time/goodput_pct"], metrics["time/wall_s"]
    if goodput_pct is None or not wall_s:
        return {}
    shares = {label: part_s / wall_s for key, label in TIME_PARTS.items() if (part_s := metrics[f"time/{key}"])}
    if shares:
        in_steps, productive = shares.pop("productive", 0), goodput_pct / 100
        shares = {"productive": productive, "waiting in steps": in_steps - productive} | shares
    return {label: share for label, share in shares.items() if share >= 0.0005}


def _time(metrics: Numbers) -> list[str]:
    items = _declared(metrics, "time")
    if not items and (items := _phrase(metrics, "time/productive_s", "{} in steps")):
        if metrics["time/replayed_s"]:
            items += _phrase(metrics, "time/replayed_s", "{} replayed")
        items.append("wall time unknown")
    return items + _phrase(metrics, "time/startup_s", "first step after {}")


def _checkpoint(summary: Summary, metrics: Numbers) -> list[str]:
    name = summary.metrics["checkpoint/latest_complete"]
    items = [] if name is None else [name]
    for key, noun in (("checkpoint/num_ranks", "shard"), ("checkpoint/tensors", "tensor")):
        if (count := metrics[key]) is not None:
            items.append(plural(int(count), noun))
    return items + _declared(metrics, "checkpoint")


def rows(summary: Summary, arrow: str = "to") -> list[tuple[str, list[str]]]:
    """Give a label and items for each group of figures that has data. A group not named here shows its phrases."""
    metrics, unit = numbers(summary.metrics), summary.step_unit
    every = {each.group: (each.group.capitalize(), _declared(metrics, each.group)) for each in FIGURES.values()}
    every |= {
        "steps": (f"{unit.capitalize()}s", _steps(summary, metrics)),
        "loss": ("Loss", _loss(summary, metrics, arrow)),
        "score": ("Score", _score(summary, metrics)),
        "grad_norm": ("Grad norm", _declared(metrics, "grad_norm") + _not_finite(metrics["grad_norm/non_finite"])),
        "latency": ("Epoch time" if unit == "epoch" else "Step time", _step_time(summary, metrics)),
        "throughput": ("Throughput", _throughput(summary, metrics)),
        "gpu": ("GPU", _gpu(metrics)),
        "memory": ("Memory", _memory(summary, metrics)),
        "time": ("Time", _time(metrics)),
        "checkpoint": ("Checkpoint", _checkpoint(summary, metrics)),
    }
    if summary.format == "trace":  # a few profiled steps say nothing of the whole job
        del every["throughput"], every["time"]
    listed = list(every.values())
    after_the_score = list(every).index("score") + 1
    listed[after_the_score:after_the_score] = [
        ("Last values", _other_scores(summary)),
        *(("Metric", _key(each, unit, arrow)) for each in summary.key_figures),
    ]
    return [(label, items) for label, items in listed if items]


def not_logged(summary: Summary) -> list[str]:
    """List what the log lacks. A field that is in doubt is logged, and has a note of its own."""
    wanted = [
        ("loss" if summary.metrics[VAL_LOSS] is None else "training loss", "train_loss", "loss/last"),
        ("gradient norm", "grad_norm", "grad_norm/non_finite"),
        ("step time", "wall_ms", "latency/p50_ms"),
        ("tokens/s", "tokens_per_sec", "throughput/p50_tokens_per_sec"),
        ("GPU utilization", "gpu_util_pct", "gpu/util_mean_pct"),
        ("GPU memory", "memory_bytes", "memory/peak_bytes"),
    ]
    lacking = [what for what, name, key in wanted if summary.metrics[key] is None and name not in summary.open_fields]
    if "timestamp" not in summary.fields and "elapsed_s" not in summary.fields:
        lacking.append("timestamps")
    return lacking if summary.step_count else []


def verdict(summary: Summary) -> tuple[str, str]:
    """Give a word on soundness, and the gravest severity behind it. A log that proves nothing gets no tick."""
    worst = summary.findings[0].severity if summary.findings else "note"
    if ending := summary.ending:
        return ending.status.capitalize() + ("" if ending.is_echo else f", {CAUSES[ending.cause].label}"), "error"
    if summary.not_understood:
        return "Not understood", "warning"
    if worst in ("error", "warning"):
        return "Not sound" if worst == "error" else "Needs a look", worst
    if summary.stops_short:
        return f"Stops at {summary.step_unit} {summary.metrics['steps/last']:,} of {summary.total_steps:,}", "warning"
    if summary.step_count and all(summary.metrics[key] is None for key in (VAL_LOSS, "score/last")):
        if summary.metrics["loss/last"] is None:
            return "No loss to judge by", "warning"
        if _has_only_a_mean_loss(summary):
            return "Only a mean loss to judge by", "warning"
    if summary.early_doubt:
        return f"Too short to judge, and {summary.early_doubt}", "warning"
    return "No problems found", worst
