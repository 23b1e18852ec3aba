"""A run to numbers, through one lifecycle."""
