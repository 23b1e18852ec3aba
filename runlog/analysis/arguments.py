"""Makes an error name the arguments of a Python function, where on the command line it names flags."""

import functools
import re
from collections.abc import Callable
from dataclasses import fields
from typing import ParamSpec, TypeVar

from runlog.model.errors import RunlogError
from runlog.model.settings import Settings

_P = ParamSpec("_P")
_R = TypeVar("_R")

_OF_LOADING = {"from": "format", "dialect": "dialects", "base_run": "run", "candidate_run": "run"} | {
    name: name for name in "map score run training attempt steps warmup telemetry join".split()
}
_OTHERS = {*(each.name for each in fields(Settings)), *"contract ignore tolerance_pct reproducible force".split()}
_SWITCHES = ("finetune", "force", "join", "reproducible")
_FLAG = re.compile(r"(?<!\S)--(?P<flag>[a-z-]+)(?P<rest> (?P<word>\S+?)(?=[.,:]?(?:\s|$)))?")


def _as_argument(match: re.Match[str], given: set[str], is_loading: bool) -> str:
    flag, word, rest = match["flag"].replace("-", "_"), match["word"], match["rest"] or ""
    if flag not in _OF_LOADING and flag not in _OTHERS:
        return match[0]
    name, value = _OF_LOADING.get(flag, flag), ""
    if name in _SWITCHES:
        value = "True"
    elif word and (word in given or not re.fullmatch(r"\(?[a-z]+", word)):  # else the sentence goes on
        field, _, key = word.partition("=")
        value, rest = repr({field: key}) if name == "map" else word, ""
    if flag in _OF_LOADING and not is_loading:
        return f"load(path, {name}={value or '...'}){rest}"
    return f"{name}={value}{rest}"


def naming_arguments(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Reword the errors of a public function, so that `--budget-ms` reads `budget_ms=`."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except RunlogError as error:
            given = {each for each in (*args, *kwargs.values()) if isinstance(each, str)}
            reword = functools.partial(_as_argument, given=given, is_loading=function.__name__.startswith("load"))
            error.args = tuple(_FLAG.sub(reword, each) if isinstance(each, str) else each for each in error.args)
            raise

    return call
