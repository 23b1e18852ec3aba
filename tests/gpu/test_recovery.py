from types import SimpleNamespace

import pynvml
import pytest

from runlog.gpu.device import Device


@pytest.mark.parametrize(("action", "needs_reset"), [("DRAIN_AND_RESET", True), ("GPU_RESET", True), ("NONE", False)])
def test_which_recovery_actions_need_a_reset(action, needs_reset):
    value = SimpleNamespace(uiVal=getattr(pynvml, f"NVML_GPU_RECOVERY_ACTION_{action}"))
    device = SimpleNamespace(_get=lambda *_: [SimpleNamespace(nvmlReturn=0, value=value)])
    assert Device._needs_reset(device) is needs_reset
