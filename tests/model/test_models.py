import math
import pickle

import pytest

import runlog
from runlog import MemoryStats, ShardMetadata, StepMetrics, TensorShardSpec
from runlog.model import strict_json, units
from runlog.model.memory import component_tree
from runlog.model.text import inert_cell, printable

SOUND = {
    "step": 3,
    "train_loss": 2.0,
    "grad_norm": 1.0,
    "lr": 1e-4,
    "tokens_per_sec": 0.0,
    "gpu_util_pct": 100.0,
    "wall_ms": 0.0,
}


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("train_loss", math.inf, runlog.NumericalInstability),
        ("lr", 1e39, runlog.NumericalInstability),
        ("tokens_per_sec", -1.0, runlog.ThroughputOutOfRange),
        ("gpu_util_pct", 100.1, runlog.ThroughputOutOfRange),
        ("wall_ms", math.inf, runlog.ThroughputOutOfRange),
    ],
)
def test_an_invalid_step_raises_with_its_place(field, value, error):
    StepMetrics(**SOUND).validate_finite()
    with pytest.raises(error) as raised:
        StepMetrics(**SOUND | {field: value}).validate_finite()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.step, copy.field, copy.value) == (3, field, value)


def test_memory_adds_field_by_field():
    total = sum([MemoryStats(1, 2, 3, 4, 5, 6), MemoryStats(device_state_bytes=2046)])
    assert (total.total_device_bytes, total.total_host_bytes, total.total_bytes) == (2052, 15, 2067)
    assert str(total).splitlines()[2].split() == ["State", "2.0", "KiB", "5", "B"]


@pytest.mark.parametrize("count", [-1, 1.5, True, math.nan])
def test_a_byte_count_is_whole(count):
    with pytest.raises(ValueError, match="host_state_bytes"):
        MemoryStats(host_state_bytes=count)


def test_components_make_a_tree_with_the_largest_first():
    parts = {"net.a": MemoryStats(1), "net.b": MemoryStats(5), "net": MemoryStats(2), "optimizer": MemoryStats(9)}
    tree = [(".".join(path), stats.total_bytes) for path, stats in component_tree(parts)]
    assert tree == [("optimizer", 9), ("net", 8), ("net.b", 5), ("net.a", 1)]


def test_a_shard_spec_knows_each_slice():
    spec = TensorShardSpec([5, 4], 0, [3, 2])
    assert spec.shard_shape(1) == (2, 4)
    assert ShardMetadata(2, {"w": spec}).layout_problems() == []
    assert ShardMetadata(3, {"w": spec}).layout_problems() == [("w", "it has 2 shard sizes for 3 ranks")]


def test_units_read_as_a_person_would_write_them():
    times = [units.duration(ms) for ms in (0.25, 264.72, 3600, 75_249, 200_000, 4e6, 8.6e8)]
    assert times == ["0.25 ms", "264.7 ms", "3.60 s", "75.2 s", "3m 20s", "1h 06m", "9d 22h"]
    assert [units.size(count) for count in (0, 1536, 6.5 * 2**30)] == ["0 B", "1.5 KiB", "6.5 GiB"]


def test_json_is_strict():
    assert strict_json.dumps({"a": [math.nan, -math.inf, None]}) == '{"a": ["NaN", "-Infinity", null]}'


def test_text_is_made_inert():
    assert printable("a\x1b[2J\n::error::x std::vector") == "a\\x1b[2J\\n::error::x std::vector"
    assert printable("::error::x ##[group]") == ": :error::x # #[group]"
    assert [inert_cell(text) for text in ("=1+1", " @a", "-3.5e2", "plain")] == ["'=1+1", "' @a", "-3.5e2", "plain"]


def test_every_public_name_loads():
    assert all(getattr(runlog, name).__name__ == name for name in runlog.__all__)
    assert not hasattr(runlog, "no_such_name")
