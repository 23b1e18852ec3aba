"""Writes the few sentences that open a summary: what went wrong, and where the time went."""
