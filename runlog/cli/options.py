"""The options that every command which reads a run shares, and the one place where errors become exit code 2."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from runlog.cli import project_file
from runlog.cli.output import complain
from runlog.model.errors import RunlogError
from runlog.model.settings import WARMUP_STEPS, ProjectChoices, ReadOptions, Settings

if TYPE_CHECKING:
    from runlog.rules.contract import Contract


def rule_names() -> list[str]:
    from runlog.rules.registry import RULES

    return list(RULES)


def _format_names() -> list[str]:
    from runlog.readers.formats import FORMAT_NAMES

    return FORMAT_NAMES


def flag(name: str, text: str, **more: Any) -> Any:
    """Declare an option that takes no value. Without the empty metavar, the help would show `<bool>`."""
    return typer.Option(name, metavar="", help=text, **more)


def _panel(title: str) -> Callable[..., Any]:
    def option(name: str, metavar: str, text: str, **more: Any) -> Any:
        return typer.Option(name, metavar=metavar, help=text, rich_help_panel=title, show_default=False, **more)

    return option


_reading, _part = _panel("How to read the log"), _panel("Which part")
_contract, _mfu = _panel("Checks"), _panel("Model FLOPs utilization (MFU)")

Paths = Annotated[list[str], typer.Argument(metavar="PATH", help="Files, folders, or - for standard input.")]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Analyze the runs on this Dask cluster.")]
OnePath = Annotated[str, typer.Argument(metavar="PATH", help="A file, a folder, or - for standard input.")]
TextOrJson = Annotated[Literal["text", "json"], typer.Option("--format", metavar="FORMAT", help="text or json.")]
Save = Annotated[str | None, typer.Option(metavar="FILE", help="Also save it as .html, .svg or .png.")]
NoPlot = Annotated[bool, flag("--no-plot", "Leave out the plots.")]


# Giving one of a pair on the command line overrules the other in a project file.
_RIVALS = ({"finetune", "vocab_size"}, {"model_params", "flops_per_token"})


def _mapped(entries: list[str] | None) -> dict[str, str]:
    if unsplit := [each for each in entries or () if "=" not in each]:
        raise RunlogError(f"--map {unsplit[0]}: write FIELD=KEY or FIELD=KEY:UNIT, such as wall_ms=dt:s.")
    return {name.strip(): key for name, _, key in (each.partition("=") for each in entries or ())}


@dataclass(frozen=True)
class Shared:
    """The options of every command that reads a run. Each is also a key of `runlog.toml`."""

    from_format: Annotated[
        str | None, _reading("--from", "FORMAT", "Override the detected format.", autocompletion=_format_names)
    ] = None
    map: Annotated[
        list[str] | None,
        _reading("--map", "FIELD=KEY", "Say which logged key is which field: train_loss=nll, wall_ms=dt:s."),
    ] = None
    score: Annotated[
        str | None, _reading("--score", "KEY[:min|max]", "The metric to judge by, such as val_acc:max.")
    ] = None
    dialect: Annotated[
        list[str] | None, _reading("--dialect", "FILE", "A TOML file of regexes for your own print format.")
    ] = None
    run: Annotated[str | None, _part("--run", "NAME", "One run of several: a name, id or glob.")] = None
    join: Annotated[bool, _reading("--join", "", "Read the logs of a resubmitted job as one run.")] = False
    training: Annotated[int | None, _part("--training", "N", "Only this fold, seed or stage, from 1.")] = None
    attempt: Annotated[int | None, _part("--attempt", "N", "Only this attempt of a resumed run, from 1.")] = None
    steps: Annotated[str | None, _part("--steps", "A:B", "Only these steps, inclusive.")] = None
    warmup: Annotated[
        int | None,
        _part("--warmup", "N", f"First steps to leave out of timings. Default {WARMUP_STEPS}."),
    ] = None
    telemetry: Annotated[str | None, _reading("--telemetry", "FILE", "An nvidia-smi log or a watch recording.")] = None
    contract: Annotated[
        str | None,
        _contract(
            "--contract",
            "NAME|FILE",
            "The rules to run: pretrain (default in validate), health (default elsewhere) or a file.",
        ),
    ] = None
    ignore: Annotated[
        list[str] | None, _contract("--ignore", "RULE", "Turn a rule off.", autocompletion=rule_names)
    ] = None
    budget_ms: Annotated[float | None, _contract("--budget-ms", "MS", "Median step time must be under this.")] = None
    tokens_per_step: Annotated[
        float | None, _contract("--tokens-per-step", "N", "Check tokens/s against this, or derive it.")
    ] = None
    target_val_loss: Annotated[
        float | None, _contract("--target-val-loss", "X", "Highest last validation loss allowed.")
    ] = None
    finetune: Annotated[bool, _contract("--finetune", "", "The first validation loss must be under 10.")] = False
    vocab_size: Annotated[
        int | None, _contract("--vocab-size", "V", "From scratch: the first validation loss must be under 2 ln V.")
    ] = None
    model_params: Annotated[
        float | None, _mfu("--model-params", "N", "Parameters, such as 370e6; gives 6N FLOPs a token.")
    ] = None
    flops_per_token: Annotated[
        float | None, _mfu("--flops-per-token", "F", "FLOPs per token, instead of --model-params.")
    ] = None
    peak_tflops: Annotated[
        float | None, _mfu("--peak-tflops", "X", "One GPU's peak dense TFLOP/s, if telemetry does not name the GPU.")
    ] = None
    num_gpus: Annotated[int | None, _mfu("--num-gpus", "G", "GPUs that the logged tokens/s covers.")] = None
    project: ProjectChoices | None = None  # no option

    def with_project_file(self) -> "Shared":
        """Take from the nearest `runlog.toml` what the command line does not say."""
        if (path := project_file.find()) is None:
            return self
        given = {name for name, option in _OPTIONS.items() if getattr(self, name) is not option.default}
        overruled = given.union(*(pair for pair in _RIVALS if pair & given))
        values = project_file.read(path, {name: option.annotation for name, option in _OPTIONS.items()})
        entries = values.pop("map", [])
        kept = {name: value for name, value in values.items() if name not in overruled}
        # Each value is tried alone first, so that an error names its key.
        trials = [(f"{path}: {project_file.key_of(name)}", {name: value}) for name, value in kept.items()]
        for where, options in [*trials, (path, kept)]:
            try:
                Shared(**options).resolved("health")
            except RunlogError as error:
                raise RunlogError(f"{where}: {error}") from None
        mapped_fields = tuple(name for name in _mapped(entries) if name not in _mapped(self.map))
        project = ProjectChoices(path, tuple(map(project_file.key_of, kept)), mapped_fields)
        return replace(self, **kept, map=[*entries, *(self.map or ())], project=project)

    def tell_of_project_file(self) -> None:
        """Say that the file is used, for commands that go on for long before they have a run to add a note to."""
        if self.project:
            complain(self.project.note)

    def _step_range(self) -> tuple[int | None, int | None] | None:
        if self.steps is None:
            return None
        if not (ends := re.fullmatch(r"\s*(\d{1,20})?\s*:\s*(\d{1,20})?\s*", self.steps)):
            raise RunlogError(f"--steps {self.steps}: write A:B, such as 100:200, 100: or :200.")
        return (int(ends[1]) if ends[1] else None), (int(ends[2]) if ends[2] else None)

    def resolved(self, default_contract: str) -> tuple[ReadOptions, "Contract", Settings]:
        from runlog.rules.contract_loading import contract_named

        settings = Settings(**{each.name: getattr(self, each.name) for each in fields(Settings)})
        contract = contract_named(self.contract or default_contract, settings, self.ignore or ())
        reading = ReadOptions(
            self.from_format,
            _mapped(self.map),
            self.run,
            self.training,
            self.attempt,
            self._step_range(),
            WARMUP_STEPS if self.warmup is None else self.warmup,
            self.telemetry,
            score=self.score,
            declared_score=contract.score,
            project=self.project,
            join=self.join,
        )
        return replace(reading, dialects=tuple(self.dialect or ()), declared=contract.declared), contract, settings


_OPTIONS = {name: each for name, each in inspect.signature(Shared).parameters.items() if name != "project"}


# These bear on findings and figures, and not on how a log is read.
JUDGING = (
    *("warmup", "ignore", "budget_ms", "tokens_per_step", "target_val_loss", "finetune", "vocab_size"),
    *("model_params", "flops_per_token", "peak_tflops", "num_gpus"),
)


def _hidden(option: inspect.Parameter) -> inspect.Parameter:
    kind, declaration = get_args(option.annotation)
    declaration = copy.copy(declaration)
    declaration.hidden = True
    return option.replace(annotation=Annotated[kind, declaration])


def command(function: Callable[..., int], without: Sequence[str] = (), idle: Sequence[str] = ()) -> Callable[..., None]:
    """Make a Typer command of a function that returns its exit code.

    A parameter `shared` adds the shared options but for `without`. Those in `idle` are accepted and not offered.
    """
    own = dict(inspect.signature(function).parameters)
    names = [name for name in _OPTIONS if name not in without] if own.pop("shared", None) else []
    shared = {name: _hidden(_OPTIONS[name]) if name in idle else _OPTIONS[name] for name in names}

    @functools.wraps(function)
    def run(**values: Any) -> None:
        try:
            if shared:
                given = Shared(**{name: values.pop(name) for name in shared}).with_project_file()
                values["shared"] = replace(given, **{name: _OPTIONS[name].default for name in without})
            code = function(**values)
        except RunlogError as error:
            complain(str(error))
            code = 2
        raise typer.Exit(code)

    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*own.values(), *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
