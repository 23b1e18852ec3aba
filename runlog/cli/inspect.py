from runlog.cli.options import OnePath, Shared, TextOrJson
from runlog.cli.output import emit, progress_bar


def inspect(shared: Shared, path: OnePath, output: TextOrJson = "text") -> int:
    """Show how a log was read, and how to correct that.

    Example: runlog inspect slurm-4711.out
    """
    from runlog.analysis.inspecting import inspections_of
    from runlog.model import strict_json
    from runlog.render import inspection
    from runlog.render.canvas import Canvas

    with progress_bar() as progress:
        found = inspections_of(path, shared.resolved("health")[0], progress)
    if output == "json":
        emit(strict_json.dumps({"schema": 1, "runs": [each.to_dict() for each in found]}, indent=2) + "\n")
    else:
        emit("\n".join(inspection.text_of(each, Canvas.of()) for each in found))
    return 0
