"""Measures a run."""
