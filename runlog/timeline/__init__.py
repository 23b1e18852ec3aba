"""Records to a run: fields, ranks, attempts and derived values."""
