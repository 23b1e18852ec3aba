from typing import Annotated

import typer

from runlog.cli.options import rule_names
from runlog.cli.output import emit
from runlog.model.ending import CAUSES


def explain(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="A rule, or a cause of death. Without one, all are listed.",
            autocompletion=lambda: list(dict.fromkeys([*rule_names(), *CAUSES])),
        ),
    ] = None,
) -> int:
    """Explain a rule or a cause of death, and say what to do.

    Example: runlog explain gpu-oom
    """
    from runlog.render import explanations
    from runlog.render.canvas import Canvas

    emit(explanations.pages(name, Canvas.of()) if name else explanations.index(Canvas.of()))
    return 0


def contract(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="pretrain or health.", autocompletion=lambda: ["pretrain", "health"])
    ] = "pretrain",
) -> int:
    """Print a set of checks as YAML, to edit and pass to --contract.

    Example: runlog contract health > contract.yaml
    """
    from runlog.render.explanations import contract_yaml
    from runlog.rules.registry import built_in

    emit(contract_yaml(built_in(name)))
    return 0
