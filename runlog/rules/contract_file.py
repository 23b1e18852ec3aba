"""Contract files: runlog's own YAML, and aprender's."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from runlog.model.errors import RunlogError, suggest
from runlog.model.finding import Severity
from runlog.readers.streams.content import read_text
from runlog.rules.contract import FILE_VERSION, Budget, Contract
from runlog.rules.registry import RULES, built_in
from runlog.timeline.columns import is_own
from runlog.timeline.fields import FIELDS


def _off_for_false(value: Any) -> Any:
    return "off" if value is False else value  # YAML reads a bare off as false


def _step_range(value: Any) -> Any:
    if isinstance(value, dict):
        return value.get("from"), value.get("to")
    return value.split(":") if isinstance(value, str) else value


class _Loader(yaml.SafeLoader):
    """Reads 20:49 as text, where YAML 1.1 would make it a number in base 60."""

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        return node.value if ":" in node.value else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _FieldSpec(_Section):
    source: str | None = Field(None, alias="from")
    unit: str | None = None
    required: bool | None = None
    finite: bool | None = None
    min: float | None = None
    max: float | None = None


class _BudgetSpec(_Section):
    ms: float = Field(gt=0)
    statistic: Literal["p50", "p90", "p95", "p99", "max"] = "p50"
    steps: Annotated[tuple[int, int] | None, BeforeValidator(_step_range)] = None


class _File(_Section):
    version: int = FILE_VERSION
    extends: Literal["pretrain", "health"] = "pretrain"
    fields: dict[str, _FieldSpec | None] | None = None
    score: str | None = Field(None, min_length=1)
    latency_budget: _BudgetSpec | None = None
    sampling_period_steps: int = Field(1, ge=1, lt=2**63)
    patience_epochs: int = Field(2, ge=0)
    target_val_loss: float | None = None
    rules: dict[str, Annotated[Severity, BeforeValidator(_off_for_false)]] | None = None


def _from_aprender(document: dict[str, Any]) -> dict[str, Any]:
    """Translate aprender's contract into runlog's. The keys that are not read here are prose."""
    steps, convergence = document["per_step_metrics"], document.get("convergence") or {}
    names = [each["name"] if isinstance(each, dict) else each for each in steps["required"]]
    fields = {name: {"required": name in names} for name in (*built_in("pretrain").required, *names)}
    settings = {"sampling_period_steps": steps.get("sampling_period_steps")}
    settings |= {key: convergence.get(key) for key in ("target_val_loss", "patience_epochs")}
    return {"fields": fields} | {key: value for key, value in settings.items() if value is not None}


class _Reader:
    def __init__(self, path: str) -> None:
        self._path, self._text = path, read_text(path)

    def error(self, where: tuple[str | int, ...], problem: str) -> RunlogError:
        """Make an error that names the line of the innermost key of `where` that the file has."""
        node, line = yaml.compose(self._text, _Loader), 1
        for key in where:
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            name, node = next(((name, value) for name, value in pairs if name.value == str(key)), (None, None))
            line = name.start_mark.line + 1 if name else line
        return RunlogError(f"{self._path}:{line}: {'.'.join(map(str, where))}: {problem}")

    def _document(self) -> dict[str, Any]:
        try:
            document = yaml.load(self._text, _Loader)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or "it cannot be parsed"
            line = mark.line + 1 if mark else 1
            raise RunlogError(f"{self._path}:{line}: this is not valid YAML: {problem}.") from None
        if not isinstance(document, dict):
            raise RunlogError(
                f"{self._path}: a contract is a YAML mapping. `runlog contract` prints one to start from."
            )
        if "per_step_metrics" not in document:
            return document
        try:
            return _from_aprender(document)
        except (KeyError, TypeError, AttributeError):
            problem = "aprender's contract needs a list `required` of {name, type}."
            raise self.error(("per_step_metrics",), problem) from None

    def parse(self) -> _File:
        document = self._document()
        if (version := document.get("version", FILE_VERSION)) != FILE_VERSION:
            newer = " Upgrade runlog." if isinstance(version, int) else ""
            raise self.error(("version",), f"this runlog reads contract files of version {FILE_VERSION}.{newer}")
        try:
            return _File.model_validate(document)
        except ValidationError as invalid:
            first = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        where, problem = first["loc"], f"{first['msg'].lower().replace('input', 'it')}."
        if first["type"] == "extra_forbidden":
            section: type[BaseModel] = _File
            if len(where) > 1:
                section = _FieldSpec if where[0] == "fields" else _BudgetSpec
            known = [each.alias or name for name, each in section.model_fields.items()]
            problem = f"no such key. {suggest(str(where[-1]), known)}"
        raise self.error(where, "it should be a mapping of keys to values." if "dictionary" in problem else problem)

    def with_field(self, contract: Contract, name: str, spec: _FieldSpec) -> Contract:
        def toggled(names: tuple[str, ...], wanted: bool | None) -> tuple[str, ...]:
            if wanted:
                return tuple(dict.fromkeys((*names, name)))
            return names if wanted is None else tuple(each for each in names if each != name)

        if is_own(name):
            raise self.error(("fields", name), "runlog uses this prefix. Name the field, and give its key in `from`.")
        ranges, declared = dict(contract.ranges), dict(contract.declared)
        if spec.min is not None or spec.max is not None:
            low, high = ranges.get(name, (-math.inf, math.inf))
            ranges[name] = low, high = (low if spec.min is None else spec.min, high if spec.max is None else spec.max)
            if low > high:
                raise self.error(("fields", name), f"min {low:g} is above max {high:g}.")
        if spec.source or spec.unit or name not in FIELDS:
            declared[name] = (spec.source or name) + (f":{spec.unit}" if spec.unit else "")
        required, finite = toggled(contract.required, spec.required), toggled(contract.finite, spec.finite)
        return replace(contract, required=required, finite=finite, ranges=ranges, declared=declared)


def read(path: str) -> Contract:
    reader = _Reader(path)
    file = reader.parse()
    contract = built_in(file.extends)
    for name, spec in (file.fields or {}).items():
        contract = reader.with_field(contract, name, spec or _FieldSpec.model_validate({}))
    severities, budget, stated = dict(contract.severities), contract.budget, file.rules or {}
    if contract.required:
        severities["missing-field"] = "error"
    if given := file.latency_budget:
        if given.steps and given.steps[0] > given.steps[1]:
            raise reader.error(("latency_budget", "steps"), "put the lower step first.")
        severities["latency-budget"], budget = "error", Budget(given.ms, given.statistic, given.steps, is_stated=True)
    for name in stated:
        if name not in RULES:
            raise reader.error(("rules", name), f"no such rule. {suggest(name, RULES)}")
    return replace(
        contract,
        name=path,
        severities=severities | stated,
        score=file.score,
        budget=budget,
        sampling_period_steps=file.sampling_period_steps,
        patience_epochs=file.patience_epochs,
        target_val_loss=file.target_val_loss,
        forgives_overflow=contract.forgives_overflow and "non-finite" not in stated,
    )
