"""Where the time of a profiler trace went."""
