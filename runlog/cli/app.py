"""The commands and their help."""

from typing import Annotated

import typer

from runlog import __version__
from runlog.cli import compare, explain, export, inspect, plot, run, summarize, validate, watch
from runlog.cli.options import flag

app = typer.Typer(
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
    plot.plot,
    inspect.inspect,
    run.run,
    watch.watch,
    compare.compare,
    export.export,
    explain.explain,
    explain.contract,
):
    summary, _, example = (command.__doc__ or "").partition("Example:")
    # What follows the job's command is the job's, also without `--`.
    settings = {"allow_interspersed_args": command is not run.run}
    app.command(help=summary.strip(), epilog=f"Example: {example.strip()}", context_settings=settings)(command)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"runlog {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, flag("--version", "Show the version.", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Is this training run sound, how fast and how large is it, and what is happening now?"""
