"""What a command writes: standard output, standard error, and the page of `--save`."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from runlog.model.errors import RunlogError, reason_of
from runlog.model.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from runlog.render.blocks import Block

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
    if path is None:
        return
    if _suffix(path) not in (".html", ".svg", ".png"):
        raise RunlogError(f"--save {path}: the name must end in .html, .svg or .png.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise RunlogError(f"--save {path}: cannot write: there is no folder {folder}. Make it, or choose another.")
    if os.path.isdir(path):
        raise RunlogError(f"--save {path}: cannot write: it is a folder. Name a file.")


def save_page(path: str, blocks: Sequence["Block"], inputs: Iterable[str]) -> None:
    from runlog.analysis.outputs import replacing
    from runlog.render.pages import html, picture

    # Drawing comes first, since a signal's handler, which removes a half-written file, would wait for it.
    if _suffix(path) == ".html":
        content = html.page(blocks).encode()
    else:
        draw = picture.svg_of if _suffix(path) == ".svg" else picture.png_of
        content = draw(picture.spec_of(blocks))
    with replacing(path, inputs, force=True) as file:
        file.write(content)
