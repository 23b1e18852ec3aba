"""The `runlog` command."""

import contextlib
import gc
import os
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from runlog import __version__
from runlog.cli import compare, explain, export, summarize, validate, watch
from runlog.cli.output import buffer_stdout, complain


class _PlainHelp(TyperCommand):
    """Keeps Python's type names, such as <bool> and <list[str]>, out of the help."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)
        for each in parameters:
            if isinstance(each, TyperArgument) or each.is_flag:
                each.display_type_rich = lambda ctx: None
        return parameters


class _PlainGroupHelp(TyperGroup, _PlainHelp):
    pass


app = typer.Typer(
    cls=_PlainGroupHelp,
    name="runlog",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: runlog summarize train.jsonl\n\nExit codes: 0 done; 1 a finding or a regression; "
    "2 could not do the job.",
)
for command in (
    validate.validate,
    summarize.summarize,
    watch.watch,
    compare.compare,
    export.export,
    explain.explain,
    explain.contract,
):
    summary, _, example = (command.__doc__ or "").partition("Example:")
    app.command(cls=_PlainHelp, help=summary.strip(), epilog=f"Example: {example.strip()}")(command)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"runlog {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Is this training run sound, how fast and how large is it, and what is happening now?"""


def main() -> NoReturn:
    # runlog multiplies no matrices, and the threads are slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 20, 20)  # imports make many objects and no garbage
    buffer_stdout()
    code = 0
    try:
        app(prog_name="runlog")
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        code = 130
    except Exception as error:
        if os.environ.get("RUNLOG_DEBUG"):
            raise
        reason = (
            "out of memory"
            if isinstance(error, MemoryError)
            else f"a fault in runlog ({error!r}); RUNLOG_DEBUG=1 shows where"
        )
        complain(f"Could not finish: {reason}.")
        code = 2
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(code)  # tearing down Polars and NumPy takes longer than checking a small log
