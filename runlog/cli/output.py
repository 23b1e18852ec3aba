"""Standard output and standard error, whatever is at their other end."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from runlog.model.errors import RunlogError, reason_of
from runlog.model.text import printable

_PROGRESS_AFTER_S = 0.5


def buffer_stdout() -> None:
    """Under PYTHONUNBUFFERED, the rest of a write that a signal or a full disk cuts short is lost in silence."""
    if isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
        sys.stdout = os.fdopen(
            sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors, closefd=False
        )


def emit(text: str) -> bool:
    """False once the reader has gone, which is no error."""
    encoding = sys.stdout.encoding or "ascii"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise RunlogError(f"Cannot write to standard output: {reason_of(error)}.") from error
        return False
    return True


def complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"runlog: {printable(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None] | None]:
    """On a terminal only, and only once a read has proved long."""
    if not sys.stderr.isatty():
        yield None
        return
    started_s, bars = time.monotonic(), list[Any]()

    def report(name: str, done: int, total: int | None) -> None:
        if time.monotonic() - started_s < _PROGRESS_AFTER_S:
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        if not bars:
            columns = TextColumn("Reading {task.description}", markup=False), BarColumn(), TaskProgressColumn()
            bars.append(Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False))
            bars[0].add_task("", total=None)
            bars[0].start()
        bars[0].update(bars[0].task_ids[0], description=printable(name)[-30:], completed=done, total=total)

    try:
        yield report
    finally:
        for bar in bars:
            bar.stop()
