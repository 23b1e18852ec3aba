from typing import Annotated, Any, Literal

import typer

from runlog.cli.options import Shared, TextOrJson


def alarm(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Alarms")


Gpu = Annotated[str | None, typer.Option(metavar="LIST", help="Only these GPUs: indices such as 0,1 or UUIDs.")]
Interval = Annotated[float, typer.Option(metavar="S", help="Seconds between samples.")]
StallAfter = Annotated[
    float | None,
    alarm("S", "Report a stall after this many seconds without a new step. By default it adapts to the run."),
]
OnAlert = Annotated[
    str | None, alarm("COMMAND", "Run this for each warning or error, with its JSON on standard input.")
]


def watch(
    shared: Shared,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Logs to follow: files, folders or -. They need not exist yet."),
    ] = None,
    gpu: Gpu = None,
    interval: Interval = 1.0,
    count: Annotated[int | None, typer.Option(metavar="N", help="Stop after this many polls.")] = None,
    duration: Annotated[float | None, typer.Option(metavar="S", help="Stop after this many seconds.")] = None,
    record: Annotated[str | None, typer.Option(metavar="FILE", help="Append every event, as JSON lines.")] = None,
    output: TextOrJson = "text",
    stall_after: StallAfter = None,
    fail_on: Annotated[
        Literal["warning", "error"] | None, alarm("LEVEL", "Exit 1 at the first warning or error.")
    ] = None,
    on_alert: OnAlert = None,
) -> int:
    """Show running jobs and their GPUs, and raise the alarm.

    Example: runlog watch train.jsonl --record gpu.jsonl --fail-on error
    """
    from runlog.cli import watch_output
    from runlog.live.plan import WatchPlan

    plan = WatchPlan(tuple(dict.fromkeys(paths or ())), gpu, interval, count, duration, stall_after, fail_on)
    shared.tell_of_project_file()
    return watch_output.run(plan, *shared.resolved("health"), record, on_alert, as_json=output == "json")
