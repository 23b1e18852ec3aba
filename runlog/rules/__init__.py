"""A run to findings: the rule registry and the contracts."""
