"""The fields: the quantities that runlog knows, with their units. Their keys are in `records/vocabulary.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass

from runlog.model.memory import MEMORY_COUNTS
from runlog.model.units import BYTES_PER, MS_PER, PERCENT_PER

SECONDS_PER = {unit: ms / 1000 for unit, ms in MS_PER.items()}
LOSS_FIELDS = ("train_loss", "val_loss")


@dataclass(frozen=True)
class Field:
    name: str
    units: Mapping[str, float] | None = None  # unit -> factor to the field's own
    across_ranks: str = "max"


FIELDS = {
    field.name: field
    for field in (
        Field("step"),
        Field("train_loss", across_ranks="mean"),
        Field("grad_norm", across_ranks="mean"),
        Field("lr"),
        Field("tokens_per_sec", across_ranks="min"),
        Field("gpu_util_pct", PERCENT_PER, "mean"),
        Field("wall_ms", MS_PER),
        Field("val_loss", across_ranks="mean"),
        Field("epoch"),
        Field("total_epochs"),
        Field("nan_steps"),
        Field("skipped_steps"),
        Field("loss_scale", across_ranks="min"),
        Field("rank"),
        Field("timestamp", SECONDS_PER),
        Field("elapsed_s", SECONDS_PER),
        Field("tokens_seen"),
        Field("step_tokens", across_ranks="mean"),
        Field("batch_size", across_ranks="mean"),
        Field("sequence_length", across_ranks="mean"),
        Field("samples_seen"),
        Field("samples_per_sec", across_ranks="min"),
        Field("total_steps"),
        Field("compute_ms", MS_PER),
        Field("data_ms", MS_PER),
        Field("forward_ms", MS_PER),
        # Ranks wait for each other in these, so the shortest time is the one without a wait.
        Field("backward_ms", MS_PER, "min"),
        Field("optimizer_ms", MS_PER, "min"),
        Field("communication_ms", MS_PER, "min"),
        Field("memory_bytes", BYTES_PER),
        Field("memory_reserved_bytes", BYTES_PER),
        Field("memory_total_bytes", BYTES_PER),
        Field("memory_host_bytes", BYTES_PER),
        *(Field(name) for name in MEMORY_COUNTS),
    )
}


def units_of(name: str) -> Mapping[str, float]:
    """Give a field's units. A field without a unit has none, and nor has one of a contract's own."""
    return FIELDS[name].units or {} if name in FIELDS else {}
