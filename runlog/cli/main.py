"""The `runlog` command."""

import contextlib
import gc
import os
import sys
from typing import NoReturn

from runlog.cli import environment  # noqa: F401 (it must see the environment before `main` changes it)
from runlog.cli.output import buffer_stdout, complain
from runlog.model.secrets import hide_command
from runlog.model.text import printable


def _without_secrets(message: str, arguments: list[str]) -> str:
    """Hide the arguments that a usage error quotes. Some are known for secrets only by the word before them."""
    for word, hidden in zip(arguments, hide_command(arguments)):
        if word != hidden:
            message = message.replace(repr(word), repr(hidden)).replace(word, hidden)
    return printable(message)


def _run_command(arguments: list[str]) -> int:
    import typer

    from runlog.cli.app import app

    try:
        return app(arguments, prog_name="runlog", standalone_mode=False) or 0
    except typer.TyperException as error:
        from typer.rich_utils import rich_format_error

        error.message = _without_secrets(error.message, arguments)
        rich_format_error(error)  # type: ignore[arg-type]  # Typer does not export the subclass that it raises
        return error.exit_code


def main() -> NoReturn:
    # runlog multiplies no matrices, and the threads are slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 20, 20)  # imports make many objects and no garbage
    buffer_stdout()
    try:
        code = _run_command(sys.argv[1:])
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        code = 130
    except Exception as error:
        if os.environ.get("RUNLOG_DEBUG"):
            raise
        if isinstance(error, MemoryError):
            complain("Could not finish: out of memory.")
        else:
            complain(f"Could not finish: a bug in runlog ({error!r}); RUNLOG_DEBUG=1 shows where.")
        code = 2
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(code)  # tearing down Polars and NumPy takes longer than checking a small log
