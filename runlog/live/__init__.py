"""Follows a log and the GPUs, and yields events."""
