"""The keys under which what `runlog run` saw of a job stands among its records, on rows without a step."""

CPU_KEY = "_host_cpu_s"  # CPU time that the job's processes used in the interval
MEMORY_KEY = "_memory_host_bytes"
INTERVAL_KEY = "_host_interval_s"
AVAILABLE_KEY, LIMIT_KEY = "_host_available_bytes", "_host_limit_bytes"
DISK_FREE_KEY, DISK_SIZE_KEY = "_disk_free_bytes", "_disk_size_bytes"
STALL_KEY = "_stall_s"
STARTUP_KEY = "_startup_s"  # from the start of the command to its first step
LAUNCH_KEY = "_launch"  # on every row of a job that was started more than once: which start it is from
