"""NVML behind one door."""
