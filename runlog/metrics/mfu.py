"""Works out model FLOPs utilization: FLOPs a token x tokens/s / (GPUs x peak). It is never guessed."""

import re
from dataclasses import dataclass

from runlog.metrics.gpu import TelemetryTotals
from runlog.model.settings import Settings
from runlog.model.units import number, plural, quantity
from runlog.timeline.run import Run

# Dense BF16 TFLOP/s, by the name that NVML gives, as torchtitan and nanochat read them from NVIDIA's
# datasheets. A name must match whole: H200 NVL, a laptop's 4090 and a MIG slice are other devices.
PEAK_TFLOPS = {
    r"GB[23]00": 2500,
    r"B[23]00( SXM\d.*)?": 2250,
    r"H100 (80GB HBM3|SXM.*)|H200": 989,
    r"H100 NVL": 835,
    r"H100 PCIe": 756,
    r"H20": 148,
    r"A100[- ](SXM4-|PCIE-)?[48]0GB( PCIe)?": 312,
    r"L40S": 362,
    r"L40": 181,
    r"L4": 121,
    r"A10": 125,
    # From NVIDIA's architecture whitepapers (Ampere GA102, Ada, RTX Blackwell and RTX Blackwell PRO), in the row
    # "Peak BF16 Tensor TFLOPS with FP32 Accumulate". Lightning's lower figures, such as 82.6 for the 4090, are those
    # without tensor cores.
    r"RTX A6000": 154.8,
    r"RTX 6000 Ada( Generation)?": 364,
    r"RTX PRO 6000 Blackwell( Workstation Edition)?": 503.8,
    r"RTX PRO 6000 Blackwell Max-Q( Workstation Edition)?": 438.9,
    r"RTX 5090": 209.5,
    r"RTX 4090": 165.2,
    r"RTX 3090": 71,
}
_FLOPS_PER_PARAMETER = 6  # a multiply and an add forward, twice that backward


@dataclass(frozen=True)
class Mfu:
    pct: float | None
    sentence: str


def peak_tflops(name: str) -> float | None:
    model = re.sub(r"^(NVIDIA )?(GeForce )?", "", name.strip())
    return next((peak for pattern, peak in PEAK_TFLOPS.items() if re.fullmatch(pattern, model)), None)


def estimate(run: Run, settings: Settings, tokens_per_sec: float | None, telemetry: TelemetryTotals) -> Mfu | None:
    """Work out the MFU, if the user has said how large the model is."""
    flops = settings.flops_per_token or _FLOPS_PER_PARAMETER * (settings.model_params or 0)
    if not flops:
        return None
    if tokens_per_sec is None:
        return Mfu(None, "MFU unknown: the log gives no tokens/s; pass --tokens-per-step.")
    names = {telemetry.names[gpu] or "" for gpu in telemetry.busy or telemetry.names}
    peak = settings.peak_tflops or (peak_tflops(min(names)) if len(names) == 1 else None)
    if peak is None:
        lacking = f'no known peak for "{", ".join(sorted(names))}"' if any(names) else "no telemetry names the GPU"
        return Mfu(None, f"MFU unknown: {lacking}; pass --peak-tflops.")
    if run.ranks > 1 and not run.rate_is_per_gpu and settings.num_gpus is None:
        return Mfu(
            None,
            "MFU unknown: the logged tokens/s may be one rank's or the whole job's; pass --num-gpus with the number "
            "of GPUs that it covers.",
        )
    gpus = 1 if run.rate_is_per_gpu else settings.num_gpus or len(telemetry.busy) or 1
    pct = 100 * flops * tokens_per_sec / (gpus * peak * 1e12)
    model = (
        f"6 x {quantity(settings.model_params)} parameters, attention left out"
        if settings.model_params
        else f"{quantity(flops)} FLOPs a token"
    )
    basis = f"{model}; {plural(gpus, 'GPU')} at {number(peak)} TFLOP/s"
    if pct > 100:
        return Mfu(
            pct, f"MFU of {pct:,.0f}% is impossible ({basis}). Check the model's size, --num-gpus and --peak-tflops."
        )
    return Mfu(pct, f"MFU is {pct:.1f}% ({basis}).")
