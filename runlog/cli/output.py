"""What a command writes: standard output, standard error, and the page of `--save`."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from runlog.model.errors import RunlogError, reason_of
from runlog.model.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from runlog.render.canvas import Canvas, Line

_PROGRESS_AFTER_S = 0.5


def buffer_stdout() -> None:
    """Undo PYTHONUNBUFFERED, under which a write that a signal or a full disk cuts short silently loses its rest."""
    if isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
        sys.stdout = os.fdopen(
            sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors, closefd=False
        )


def emit(text: str) -> bool:
    """Write to standard output. Return false once the reader has gone, which is no error."""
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
    """Yield a function that shows progress: on a terminal only, and only once a read has proved long."""
    if not sys.stderr.isatty():
        yield None
        return
    started_s = time.monotonic()
    bar: Progress | None = None

    def report(name: str, done: int, total: int | None) -> None:
        nonlocal bar
        if time.monotonic() - started_s < _PROGRESS_AFTER_S:
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        if bar is None:
            columns = TextColumn("Reading {task.description}", markup=False), BarColumn(), TaskProgressColumn()
            bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task("", total=None)
            bar.start()
        bar.update(bar.task_ids[0], description=printable(name)[-30:], completed=done, total=total)

    try:
        yield report
    finally:
        if bar is not None:
            bar.stop()


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def check_page(path: str | None) -> None:
    """Refuse a page's name before the work begins, since that may be long."""
    if path and _suffix(path) not in (".html", ".svg"):
        raise RunlogError(f"--save {path}: the name must end in .html or .svg.")


def save_page(path: str, draw: Callable[["Canvas"], list["Line"]], inputs: Iterable[str], title: str) -> None:
    from runlog.analysis.outputs import replacing
    from runlog.render.canvas import Canvas
    from runlog.render.tables import page

    canvas = Canvas(Canvas.of().width, has_colour=True)
    with replacing(path, inputs, force=True) as file:
        file.write(page(draw(canvas), canvas, _suffix(path), title).encode())
