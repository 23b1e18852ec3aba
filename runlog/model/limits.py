"""Limits on input, far above real use. docs/limits.md states them."""

LINE_BYTES = 64 * 2**20
DOCUMENT_BYTES = 256 * 2**20
SNAPSHOT_BYTES = 2**30
PARQUET_BYTES = 16 * 2**30
HEADER_BYTES = 100 * 2**20  # the safetensors library stops at 100 MB too
NESTING_DEPTH = 64
KEYS = 250_000
EMPTY_CELLS = 100_000_000  # in a dense frame of sparse keys
