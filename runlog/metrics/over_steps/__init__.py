"""Holds the built-in metrics: Polars expressions over batches of surviving steps."""
