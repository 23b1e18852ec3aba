"""Through the real pynvml, on the stand-in driver."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest

from runlog.gpu import visibility
from runlog.gpu.device import Device
from runlog.gpu.visibility import Identity
from runlog.model.telemetry import throttle_names
from tests.standin import gpus
from tests.support import COMMAND, MIB, process, strict_json


def events(kind, *arguments, env, code=0):
    lines = process(
        *COMMAND, "watch", "--format", "json", "--interval", 0.15, *arguments, env=env, code=code
    ).stdout.splitlines()
    return [event for event in map(strict_json, lines) if event["type"] == kind]


def test_a_sample_is_in_plain_units():
    first, second = events(
        "gpu", "--count", 2, "--gpu", 1, env=gpus() | {"CUDA_VISIBLE_DEVICES": "1", "NVML_STANDIN_PID": "999999"}
    )
    expected = {
        "index": 1,
        "visible": True,
        "util_pct": 91,
        "memory_used_bytes": 41472 * MIB,
        "memory_total_bytes": 81559 * MIB,
        "power_w": 510,
        "power_limit_w": 700,
        "temperature_c": 61,
        "sm_clock_mhz": 1980,
        "sm_active_pct": 81,
        "tensor_active_pct": 51,
        "ecc_uncorrected": 0,
        "throttle": [],
        "xids": [],
    }
    assert {key: second[key] for key in expected} == expected
    assert first["sm_active_pct"] is None and second["energy_j"] > first["energy_j"] >= 1e6
    assert [(each["pid"], each["memory_used_bytes"]) for each in second["processes"]] == [(999999, 41472 * MIB)]


@pytest.mark.parametrize(
    ("scenario", "unknown"),
    [
        ("mig", ["util_pct"]),
        ("unified", ["memory_used_bytes", "power_limit_w"]),
        ("consumer", ["ecc_uncorrected", "sm_active_pct"]),
    ],
)
def test_an_unsupported_field_is_unknown(scenario, unknown):
    sample = events("gpu", "--count", 2, env=gpus(scenario, count=1))[1]
    assert [sample[key] for key in unknown] == [None] * len(unknown) and sample["temperature_c"] == 60
    assert [each["uuid"][:4] for each in sample["mig"] or ()] == ["MIG-"] * (scenario == "mig")


def test_under_wsl_a_process_has_no_memory_figure():
    assert events("gpu", "--count", 1, env=gpus("wsl"))[0]["processes"][0]["memory_used_bytes"] is None


@pytest.mark.parametrize(
    ("scenario", "rule"),
    [
        *((each, "gpu-lost") for each in ("lost", "dead", "mute", "reset")),
        ("xid", "gpu-xid"),
        ("throttled", "gpu-throttled"),
    ],
)
def test_a_fault_is_said_once(scenario, rule):
    assert [(each["rule"], each["gpu"]) for each in events("finding", "--count", 5, env=gpus(scenario))] == [(rule, 1)]


@pytest.mark.parametrize(
    ("scenario", "count", "cause"),
    [("no-driver", 2, "not loaded"), ("mismatch", 2, "differ"), ("healthy", 0, "no GPU")],
)
def test_without_a_gpu_the_cause_is_named(scenario, count, cause):
    assert cause in process(*COMMAND, "watch", env=gpus(scenario, count), code=2).stderr


def test_a_gpu_only_watch_loads_no_polars():
    imports = process(*COMMAND, "watch", "--count", 1, env=gpus() | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pynvml" in imports and "polars" not in imports


def test_an_old_driver_and_a_name_that_is_not_utf8(monkeypatch):
    """The stand-in cannot play these, so pynvml's functions are replaced."""

    def raising(error):
        def call(*_):
            raise error

        return call

    for name in (name for name in dir(pynvml) if name.startswith(("nvmlDevice", "nvmlGpm"))):
        monkeypatch.setattr(pynvml, name, raising(pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda _: "handle")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", raising(UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid")))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses_v3", raising(pynvml.NVMLLibraryMismatchError()))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperature", lambda *_: 55)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: 0x44)
    sample = Device(0).sample(0.0)
    assert (sample.name, sample.processes, sample.util_pct, sample.lost) == (None, None, None, False)
    assert (sample.temperature_c, sample.throttle) == (55, ["power_cap", "hw_thermal"])


ALIKE = [Identity(0, "GPU-a1", "H100"), Identity(1, "GPU-b2", "H100")]
MIXED = [Identity(0, "GPU-a1", "T400"), ALIKE[1]]
SLICED = [Identity(0, "GPU-a1", "H100", ("MIG-c1", "MIG-d1")), ALIKE[1]]
ONE_DEAD = [ALIKE[0], Identity(1), Identity(2, "GPU-e3", "H100")]


@pytest.mark.parametrize(
    ("known", "setting", "indices"),
    [
        (ALIKE, None, [0, 1]),
        (ALIKE, "", []),
        (ALIKE, "1,0", [1, 0]),
        (ALIKE, "0,7,1", [0]),
        (ALIKE, "GPU-b", [1]),
        (ALIKE, "GPU-", []),
        (ALIKE[1:], "0", [1]),
        (MIXED, "0,GPU-a", [None, 0]),
        (SLICED, "MIG-c,1", [0, None]),
        (ONE_DEAD, "0,1,2", [0, None, None]),
        (ONE_DEAD, "GPU-b2,GPU-e3", [1, 2]),
    ],
)
def test_which_gpus_cuda_sees(known, setting, indices):
    seen = visibility.seen_by_cuda(known, {} if setting is None else {"CUDA_VISIBLE_DEVICES": setting})
    assert [each and each.gpu.index for each in seen] == indices


def test_mixed_models_in_bus_order_are_numbered_alike():
    (seen,) = visibility.seen_by_cuda(MIXED, {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    assert seen.gpu.index == 1


def test_a_slice_is_known_by_its_own_name_or_by_being_alone():
    old = [Identity(0, "GPU-a1", "A100", ("MIG-GPU-a1/1/0", "MIG-GPU-a1/2/0"))]
    assert visibility.by_uuid("MIG-GPU-a1/2/0", old).mig_uuid == "MIG-GPU-a1/2/0"
    assert [visibility.by_uuid(name, SLICED).mig_uuid for name in ("MIG-d", "GPU-a")] == ["MIG-d1", None]
    assert visibility.by_uuid("GPU-a", [Identity(0, "GPU-a1", "H100", ("MIG-c1",))]).mig_uuid == "MIG-c1"


def test_a_gpu_that_may_not_be_opened_is_neither_numbered_nor_lost():
    (sample,) = events("gpu", "--count", 1, env=gpus("forbidden") | {"CUDA_VISIBLE_DEVICES": "0"})
    assert (sample["index"], sample["visible"], sample["lost"]) == (1, True, False)


def test_a_gpu_that_the_job_cannot_see_is_in_no_figure_and_fails_no_gate():
    env = gpus("reset") | {"CUDA_VISIBLE_DEVICES": "0"}
    (summary,) = events("summary", "--count", 1, "--fail-on", "warning", env=env)
    assert [summary["metrics"][key] for key in ("gpu/count", "gpu/power_max_w")] == [1, 500]
    assert [(each["rule"], each["severity"]) for each in summary["findings"]] == [("gpu-lost", "note")]
    events("summary", "--count", 1, "--fail-on", "warning", "--gpu", 1, env=env, code=1)


OWN_READINGS = """
from runlog.gpu.driver import Driver
from runlog.gpu.driver import own_device
device = own_device(Driver())
print(device.identity.uuid[:12], device.utilization_pct(), *(each >> 20 for each in device.memory_bytes()), device.lost)
"""


def test_under_mig_the_memory_is_the_slices():
    env = gpus("mig") | {"CUDA_VISIBLE_DEVICES": "MIG-a0000001"}
    assert process(sys.executable, "-c", OWN_READINGS, env=env).stdout == "GPU-a0000001 None 9000 9984 False\n"
    assert events("summary", "--count", 1, env=env)[0]["metrics"]["memory/peak_bytes"] == 9000 * MIB


def test_an_old_pynvml_gives_bytes_for_text_and_lacks_names():
    old = """
import pynvml
uuid, memory = pynvml.nvmlDeviceGetUUID, pynvml.nvmlDeviceGetMemoryInfo
pynvml.nvmlDeviceGetUUID = lambda handle: uuid(handle).encode()
pynvml.nvmlDeviceGetMemoryInfo = lambda handle: memory(handle)
del pynvml.nvmlMemory_v2, pynvml.NVMLLibraryMismatchError, pynvml.nvmlDeviceGetMigMode
"""
    done = process(sys.executable, "-c", old + OWN_READINGS, env=gpus() | {"CUDA_VISIBLE_DEVICES": "GPU-a0000001"})
    assert done.stdout == f"GPU-a0000001 91 {41472 + 512} 81559 False\n"  # version 1 counts the driver's reservation


def test_one_unknown_error_is_no_lost_gpu_and_a_placeholder_no_reading(monkeypatch):
    def unknown(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda _: "handle")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unknown)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=2**32 - 1))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda *_: SimpleNamespace(used=2**64 - 5, total=MIB))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperatureV", lambda *_: 65535, raising=False)
    sample = Device(0).sample(0.0)
    assert (sample.lost, sample.util_pct, sample.memory_used_bytes, sample.temperature_c) == (False, None, None, None)


def test_an_unknown_throttle_bit_is_kept():
    assert throttle_names(0x1001) == ["idle", "0x1000"]


def _real_gpus():
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid,name,memory.total,temperature.gpu", "--format=csv,noheader,nounits"]
    done = subprocess.run(query, capture_output=True, text=True)
    return [] if done.returncode else [line.split(", ") for line in done.stdout.splitlines()]


@pytest.mark.skipif(not _real_gpus(), reason="needs an NVIDIA GPU")
def test_a_real_gpu_agrees_with_nvidia_smi():
    samples = {each["uuid"]: each for each in events("gpu", "--count", 1, env={})}
    for uuid, name, total_mib, temperature_c in _real_gpus():
        assert samples[uuid]["name"] == name
        assert samples[uuid]["temperature_c"] == pytest.approx(float(temperature_c), abs=5)
        assert not total_mib.isdigit() or samples[uuid]["memory_total_bytes"] / MIB == pytest.approx(
            int(total_mib), abs=1
        )
