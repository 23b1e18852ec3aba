"""Declares every built-in figure. The summary, sweeps, `--sort`, groups, CSV and `compare` all follow from here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from runlog.model.memory import MEMORY_COUNTS, MEMORY_TOTALS
from runlog.model.units import duration, energy, number, quantity, size

# Values by key, with None for unknown. A few figures are names, which `numbers` leaves out.
Figures = dict[str, float | str | None]
Numbers = dict[str, float | None]

Unit = Literal["number", "quantity", "ratio", "loss", "ms", "s", "bytes", "pct", "watts", "joules", "name"]
Method = Literal["step_time", "rate", "whole_run", "last_steps", "last_evaluation", "score"]  # in the rows' order


def numbers(figures: Mapping[str, float | str | None]) -> Numbers:
    return {key: value for key, value in figures.items() if not isinstance(value, str)}


def loss_text(loss: float) -> str:
    """Write four digits, with trailing zeros, so that losses line up and 11.00 does not read as a count."""
    return f"{loss:#.4g}" if 0 < abs(loss) < 999 else number(loss)


def score_text(score: float) -> str:
    """Write a score as it was logged, to at most six digits."""
    return f"{score:,.6g}" if abs(score) < 1e5 else number(score)


def in_a_sentence(label: str) -> str:
    """Lower a label's first letter, unless it begins with initials such as MFU."""
    return label if label[:2].isupper() else label[0].lower() + label[1:]


_WRITERS: dict[Unit, Callable[[float], str]] = {
    "quantity": quantity,
    "ratio": "{:.2f}".format,
    "loss": loss_text,
    "ms": duration,
    "s": lambda value_s: duration(value_s * 1000),
    "bytes": size,
    "pct": "{:,.1f}%".format,
    "watts": "{:,.0f} W".format,
    "joules": energy,
}


@dataclass(frozen=True)
class Compared:
    """Says how `compare` takes a figure. `whole_run` suits any figure, since it reads each run's summary."""

    method: Method
    quantile: float | None = None  # of step time; None is the mean
    field: str = ""  # the field that holds a rate, or the name of a series of evaluations
    counter: str = ""  # a field with the work so far, from which the rate follows if it is not logged
    per_step: str = ""  # likewise, a field with the work of one step
    read_from: tuple[str, ...] = ()  # fields that may give a whole run's figure, best first, for their rounding
    decides: bool = True  # it counts in the verdict
    is_expected: bool = True  # its absence is remarked on even if no run has it


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    unit: Unit = "number"
    better: Literal["lower", "higher"] | None = None
    phrase: str | None = None  # puts it on the summary's screen, in the row of its group
    sort_name: str | None = None  # a short name for `--sort`
    column: int | None = None  # gives it a column in every sweep; a narrow screen drops the highest first
    heading: str | None = None  # in a sweep, if not the label
    compared: Compared | None = None
    in_summary: bool = True  # false for what only a sweep or a comparison works out

    @property
    def group(self) -> str:
        return self.key.partition("/")[0]

    def text(self, value: float) -> str:
        return _WRITERS.get(self.unit, number)(value)


END_LOSS, VAL_LOSS = "loss/end_mean", "loss/val_last"
_SHOWN = Compared("whole_run", decides=False, is_expected=False)

# The order is that of JSON, CSV and the screens. A figure stays on one or two lines, so that this reads as a table.
# fmt: off
_DECLARED = (
    Figure("steps/count", "Steps", sort_name="steps", column=7),
    Figure("steps/first", "First step"),
    Figure("steps/last", "Last step"),
    Figure("steps/last_epoch", "Last epoch"),
    Figure("steps/cadence", "Steps per row"),
    Figure("steps/resumes", "Resumes"),
    Figure("steps/superseded", "Superseded steps"),
    Figure("steps/ranks", "Ranks"),
    Figure("loss/first", "First loss", "loss", "lower"),
    Figure("loss/last", "Loss", "loss", "lower", sort_name="loss", heading="Last loss",
           compared=Compared("last_steps")),
    Figure(END_LOSS, "End loss", "loss", "lower", sort_name="end_loss", column=4, in_summary=False),
    Figure("loss/min", "Min loss", "loss", "lower", "min {}"),
    Figure("loss/non_finite", "Non-finite losses", better="lower"),
    Figure(VAL_LOSS, "Val loss", "loss", "lower", sort_name="val_loss", column=3,
           compared=Compared("last_evaluation", field="val_loss")),
    Figure("loss/val_best", "Best val loss", "loss", "lower"),
    Figure("loss/val_best_step", "Step of best val loss"),
    Figure("score/last", "Score", compared=Compared("score", is_expected=False)),
    Figure("score/best", "Best score", sort_name="score", column=2),
    Figure("score/best_step", "Step of best score"),
    Figure("grad_norm/p50", "Grad norm p50", phrase="{} median"),
    Figure("grad_norm/max", "Max grad norm", phrase="max {}"),
    Figure("grad_norm/non_finite", "Non-finite grad norms", better="lower"),
    Figure("latency/mean_ms", "Overall mean step time", "ms", "lower"),
    Figure("latency/min_ms", "Min step time", "ms", "lower"),
    Figure("latency/p50_ms", "Overall step time p50", "ms", "lower", "{} median"),
    Figure("latency/p90_ms", "Overall step time p90", "ms", "lower", "p90 {}"),
    Figure("latency/p95_ms", "Overall step time p95", "ms", "lower"),
    Figure("latency/p99_ms", "Overall step time p99", "ms", "lower", "p99 {}"),
    Figure("latency/max_ms", "Max step time", "ms", "lower"),
    Figure("latency/slowest_step", "Slowest step"),
    Figure("latency/steady_mean_ms", "Step time", "ms", "lower", compared=Compared("step_time"), in_summary=False),
    Figure("latency/steady_p50_ms", "Step time p50", "ms", "lower", sort_name="step-time", column=6,
           heading="Step time", compared=Compared("step_time", quantile=0.5)),
    Figure("latency/steady_p99_ms", "Step time p99", "ms", "lower", compared=Compared("step_time", quantile=0.99)),
    Figure("throughput/tokens_per_sec", "Tokens/s", better="higher", sort_name="tokens", column=8,
           compared=Compared("rate", field="tokens_per_sec")),
    Figure("throughput/p50_tokens_per_sec", "Tokens/s p50", better="higher"),
    Figure("throughput/tokens", "Tokens", "quantity", "higher"),
    Figure("throughput/steps_per_sec", "Steps/s", better="higher"),
    Figure("throughput/wall_tokens_per_sec", "Wall-clock tokens/s", better="higher"),
    Figure("throughput/mfu_pct", "MFU", "pct", "higher"),
    Figure("throughput/samples_per_sec", "Samples/s", better="higher", phrase="{} samples/s", compared=Compared(
           "rate", field="samples_per_sec", counter="samples_seen", per_step="batch_size", is_expected=False)),
    Figure("phase/data_pct", "Data share", "pct", "lower"),
    Figure("phase/forward_pct", "Forward share", "pct"),
    Figure("phase/backward_pct", "Backward share", "pct"),
    Figure("phase/optimizer_pct", "Optimizer share", "pct"),
    Figure("phase/communication_pct", "Communication share", "pct", "lower"),
    Figure("phase/other_pct", "Other share", "pct"),
    Figure("trace/compute_pct", "GPU compute", "pct", "higher", compared=_SHOWN),
    Figure("trace/communication_pct", "GPU communication", "pct", "lower", compared=_SHOWN),
    Figure("trace/copy_pct", "GPU copies", "pct", "lower", compared=_SHOWN),
    Figure("trace/idle_pct", "GPU idle", "pct", "lower", compared=_SHOWN),
    Figure("trace/idle_loader_pct", "Idle for the loader", "pct", "lower", compared=_SHOWN),
    Figure("trace/idle_launch_pct", "Idle for launches", "pct", "lower", compared=_SHOWN),
    Figure("trace/idle_sync_pct", "Idle after a sync", "pct", "lower", compared=_SHOWN),
    Figure("trace/overlap_pct", "Overlap", "pct", "higher", compared=_SHOWN),
    Figure("gpu/util_mean_pct", "GPU utilization", "pct", "higher", "{} mean utilization"),
    Figure("gpu/power_max_w", "Max power", "watts", phrase="max {}"),
    Figure("gpu/energy_j", "Energy", "joules", "lower", "{}"),
    Figure("gpu/samples", "GPU samples"),
    Figure("gpu/count", "GPUs"),
    Figure("gpu/energy_j_per_million_tokens", "Energy per million tokens", "joules", "lower",
           "{} for each million tokens"),
    Figure("memory/peak_bytes", "Peak memory", "bytes", "lower", sort_name="memory", column=9, heading="Memory",
           compared=Compared("whole_run", read_from=("memory_bytes", "memory_reserved_bytes"))),
    Figure("memory/peak_step", "Step of peak memory"),
    Figure("memory/peak_reserved_bytes", "Peak reserved memory", "bytes", "lower"),
    Figure("memory/unused_at_peak_bytes", "Unused at the peak", "bytes", "lower", phrase="{} unused at the peak"),
    Figure("memory/fragmented_bytes", "Fragmented memory", "bytes", "lower", phrase="{} in fragments at the dump"),
    Figure("memory/peak_host_bytes", "Peak host memory", "bytes", "lower"),
    Figure("memory/capacity_bytes", "Memory capacity", "bytes"),
    Figure("memory/headroom_bytes", "Memory headroom", "bytes", "higher"),
    Figure("memory/growth_bytes_per_step", "Memory growth per step", "bytes", "lower"),
    *(Figure(f"memory/{name}", name.replace("_", " ").capitalize(), "bytes", "lower")
      for name in (*MEMORY_COUNTS, *MEMORY_TOTALS)),
    Figure("host/cpu_mean_pct", "CPU use", "pct"),
    Figure("host/memory_available_min_bytes", "Free host memory", "bytes", "higher"),
    Figure("host/disk_free_min_bytes", "Free disk", "bytes", "higher"),
    Figure("time/wall_s", "Wall time", "s", "lower", "{} wall"),
    Figure("time/startup_s", "Start-up", "s", "lower"),
    Figure("time/productive_s", "Time in steps", "s"),
    Figure("time/replayed_s", "Replayed time", "s", "lower"),
    Figure("time/restart_s", "Restart time", "s", "lower"),
    Figure("time/between_steps_s", "Time between steps", "s", "lower"),
    Figure("time/goodput_pct", "Goodput", "pct", "higher", "goodput {}"),
    Figure("time/data_loading_pct", "Data loading share", "pct", "lower"),
    Figure("time/data_wait_pct", "Data wait share", "pct", "lower"),
    Figure("time/stall_pct", "Stall share", "pct", "lower"),
    Figure("time/straggler_pct", "Straggler share", "pct", "lower"),
    Figure("time/slowdown_pct", "Slowdown share", "pct", "lower"),
    Figure("checkpoint/num_ranks", "Shards"),
    Figure("checkpoint/tensors", "Tensors"),
    Figure("checkpoint/elements", "Elements", "quantity", phrase="{} elements"),
    Figure("checkpoint/bytes", "Checkpoint size", "bytes", phrase="{}"),
    Figure("checkpoint/imbalance", "Shard imbalance", "ratio", "lower", "imbalance {}"),
    Figure("checkpoint/latest_complete", "Latest checkpoint", "name"),
    Figure("checkpoint/resume_from", "Resume point", "name"),
    Figure("checkpoint/steps_lost", "Steps lost", better="lower"),
    Figure("checkpoint/best", "Best checkpoint", "name"),
)
# fmt: on
FIGURES = {figure.key: figure for figure in _DECLARED}
KEYS = tuple(figure.key for figure in _DECLARED if figure.in_summary)


def compared_by(*methods: Method) -> dict[str, Compared]:
    """Find the figures that `compare` takes by these methods, in the order of the methods."""
    declared = {key: figure.compared for key, figure in FIGURES.items() if figure.compared}
    return {key: how for method in methods for key, how in declared.items() if how.method == method}
