"""The columns that runlog adds to a run's fields. Their prefix keeps them apart from any key of a user's."""

_PREFIX = "runlog:"

# Where a row came from, and where it went.
LINE = f"{_PREFIX}line"
FILE = f"{_PREFIX}file"  # an index into `log.files`
ROW = f"{_PREFIX}row"  # its place in `log.table`
STEP_CELL = f"{_PREFIX}step_cell"  # the step as logged, which may be absent or unreadable
HAS_STEP = f"{_PREFIX}has_step"
IS_PLACED = f"{_PREFIX}is_placed"  # it has a step of its own, or was attached to one
TRAINING = f"{_PREFIX}training"
ATTEMPT = f"{_PREFIX}attempt"
RESUMES = f"{_PREFIX}resumes"  # it begins an attempt, though its step was counted on
SURVIVES = f"{_PREFIX}survives"

# What follows from a rank's steps.
WARMUP = f"{_PREFIX}warmup"
SPAN = f"{_PREFIX}span"  # how many steps the row stands for
OVERSAMPLED = f"{_PREFIX}oversampled"  # the log shows steps like it far more often than they happen
UNCOUNTED = f"{_PREFIX}uncounted"  # how many more steps may have run since the row before than the count says
ROW_MS = f"{_PREFIX}row_ms"  # their time, for totals of rates: capped only where the clock plainly refutes it
COVERED_MS = f"{_PREFIX}covered_ms"  # their time, for the time budget: never more than the clock's interval
LOGGED_RATE = f"{_PREFIX}logged_tokens_per_sec"  # a running average that a derived rate replaced

SCORE = f"{_PREFIX}score"  # no field, since the log's own key for it stays in the steps and in exports

_PLACES = frozenset(
    {"step", "rank", LINE, FILE, ROW, STEP_CELL, HAS_STEP, IS_PLACED, TRAINING, ATTEMPT, RESUMES, SURVIVES}
)
_DECLARED = _PLACES | {WARMUP, OVERSAMPLED, SPAN, UNCOUNTED, ROW_MS, COVERED_MS, LOGGED_RATE, SCORE}


def line_of(field: str) -> str:
    """The column with the line of a field that came from another record than its step's first."""
    return f"{LINE}/{field}"


def is_line(name: str) -> bool:
    return name.startswith(LINE)


def is_measure(name: str) -> bool:
    """Whether the column holds values, and not a row's place."""
    return name not in _PLACES and name not in (WARMUP, OVERSAMPLED) and not is_line(name)


def is_own(name: str) -> bool:
    return name.startswith(_PREFIX)


def plain_name(name: str) -> str:
    return name.removeprefix(_PREFIX)


def check_declared(name: str) -> None:
    """A misspelt column would otherwise read as absent on every row."""
    if is_own(name) and name not in _DECLARED and not is_line(name):
        raise KeyError(name)
