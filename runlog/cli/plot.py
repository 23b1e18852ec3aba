import shutil
from functools import partial
from typing import Annotated

import typer

from runlog.cli.options import Paths, Save, Shared, TextOrJson, flag
from runlog.cli.output import check_page, emit, save_page
from runlog.model.errors import RunlogError


def _y_range(text: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise RunlogError(f"--y {text}: give LOW:HIGH, such as 0:2.5. Either end may be left out.") from None
    return low, high


def plot(
    shared: Shared,
    paths: Paths,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key or a glob. By default the losses, the score and step time."),
    ] = None,
    is_listed: Annotated[bool, flag("--list", "List the keys with their values, and draw nothing.")] = False,
    x: Annotated[str | None, typer.Option("--x", metavar="AXIS", help="step, time, tokens, epoch or any key.")] = None,
    smooth: Annotated[
        float, typer.Option(metavar="WEIGHT", help="Smooth as TensorBoard does, such as by 0.9.", show_default=False)
    ] = 0,
    log_y: Annotated[bool, flag("--log-y", "Use a log scale.")] = False,
    y: Annotated[str | None, typer.Option("--y", metavar="LOW:HIGH", help="Show this range of values.")] = None,
    group_by: Annotated[
        list[str] | None, typer.Option(metavar="PARAM", help="Draw the mean and range for each value of this param.")
    ] = None,
    save: Save = None,
    output: TextOrJson = "text",
) -> int:
    """Plot any metric of one run or many, or list the metrics.

    Example: runlog plot runs/ --metric '*loss' --smooth 0.9 --log-y
    """
    from runlog.analysis import overlays
    from runlog.analysis.loading import find
    from runlog.analysis.outputs import named_in
    from runlog.cli.runs import examine
    from runlog.model import strict_json
    from runlog.render.canvas import Canvas
    from runlog.render.overlays import lines_of, listing_lines

    if is_listed and (save or group_by):
        raise RunlogError(f"--list draws nothing. Leave out either it or {'--save' if save else '--group-by'}.")
    check_page(save)
    params = ",".join(group_by).split(",") if group_by else []
    request = overlays.Request(metric or [], x, smooth, log_y, _y_range(y or ":"), params)
    reading, contract, _ = shared.resolved("health")
    sources, canvas = find(paths, reading), Canvas.of()
    outcome = examine(paths, sources, reading, partial(overlays.plotted, request=request, is_listed=is_listed), None)
    runs, errors = outcome.reports, {"errors": outcome.errors}
    if not runs:
        if output == "json":
            empty = overlays.listing_of([]) if is_listed else overlays.Overlays([], [], []).to_dict()
            emit(strict_json.dumps(empty | errors) + "\n")
    elif is_listed:
        overlays.check_keys(runs, request)
        if output == "json":
            emit(strict_json.dumps(overlays.listing_of(runs) | errors, indent=2) + "\n")
        else:
            emit(canvas.text(listing_lines(runs, canvas)))
    else:
        result = overlays.overlays_of(runs, request)
        if output == "json":
            emit(strict_json.dumps(result.to_dict() | errors) + "\n")
        else:
            emit(canvas.text(lines_of(result, request, canvas, shutil.get_terminal_size().lines)))
        if save:
            from runlog.render import documents

            inputs = [path for source in sources for path in source.inputs] + named_in(reading, contract)
            save_page(save, documents.of_overlays(result, request), inputs)
    return 2 if outcome.errors else 0
