"""Measures what takes a run's time: the phases of a step, stalls, a slowdown and stragglers."""
