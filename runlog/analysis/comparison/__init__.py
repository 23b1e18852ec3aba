"""Judges whether a candidate is worse than its base."""
