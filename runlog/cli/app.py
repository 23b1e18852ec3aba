"""The commands and their help."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from runlog import __version__
from runlog.cli import compare, explain, export, inspect, plot, run, summarize, validate, watch
from runlog.cli.options import JUDGING, command, flag

app = typer.Typer(
    name="runlog",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: runlog summarize train.log\n\nExit codes: 0 done; 1 a failed check or a regression; "
    "2 bad usage or unreadable input.",
)


def _add(panel: str, function: Callable[..., int], without: Sequence[str] = (), idle: Sequence[str] = ()) -> None:
    """Register a command, whose docstring is its help and ends in an example."""
    summary, _, example = (function.__doc__ or "").partition("Example:")
    epilog = f"Example: {example.strip()}"
    if flags := ", ".join(f"--{name.replace('_', '-')}" for name in idle):
        epilog = f"These options of other commands have no effect here: {flags}.\n\n{epilog}"
    # What follows the job's command is the job's, also without `--`.
    settings = {"allow_interspersed_args": function is not run.run}
    register = app.command(help=summary.strip(), epilog=epilog, context_settings=settings, rich_help_panel=panel)
    register(command(function, without, idle))


_add("Look at runs", summarize.summarize)
_add("Look at runs", plot.plot, without=JUDGING)
_add("Look at runs", compare.compare)
_add("Look at runs", validate.validate)
_add("While a job runs", run.run, without=["join"], idle=["run"])
_add("While a job runs", watch.watch, without=["join"])
_add("More", inspect.inspect, idle=JUDGING)
_add("More", explain.explain)
_add("More", export.export, idle=JUDGING)
_add("More", explain.contract)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"runlog {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, flag("--version", "Show the version.", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Read the log of a training run: why did it die, what did it reach, is it sound, and how fast is it?"""
