"""Reads NVIDIA GPUs. No other package calls NVML."""
