"""A run's params, from the config files beside its log and from names such as `lr=0.01,seed=1`."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from runlog.model import units
from runlog.model.errors import RunlogError
from runlog.readers import folders
from runlog.readers.streams.content import STDIN, read_text
from runlog.readers.trackers import params_file
from runlog.records.log import as_params
from runlog.records.vocabulary import COLUMNS

# Of two that set one param, the later counts: a command line outranks the file that it overrides.
_CONFIGS = (
    *(f"{stem}.{suffix}" for stem in ("config", "params", "hparams", "args") for suffix in ("yml", "yaml", "json")),
    os.path.join(".hydra", "config.yaml"),
)
_LARGEST_BYTES = 2**20
_LARGEST_TABLE = 200  # a nested mapping with more entries is data, such as a model's labels
_NAMED_LEVELS = 5
_INNER_FOLDER = re.compile(r"logs?|metrics|tb|tensorboard|tb_logs|train|lightning_logs|version_\d+|dvclive", re.I)

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_SUFFIXES = re.compile(r"\.(jsonl?|ndjson|log|txt|out|err|csv|tsv|parquet)(\.gz|\.zst)?$")
_DATE = re.compile(r"[-_]\d{4}-\d\d-\d\d[-_T\d:]*$")
# A value is a number, a word that the next key follows, or all the rest.
_PAIR = re.compile(rf"([A-Za-z][\w.]*)=({_NUMBER}(?=$|[-_][A-Za-z])|[^=]+?(?=[-_][A-Za-z][\w.]*=)|[^=]+$)")
_RAY_TRIAL = re.compile(r"^\w+_[0-9a-f]{5}_\d{5}_\d+_")
# Without `=`, only what cannot be a mere count: lr3 may be the third rate that was tried, and lr0.003 is a rate.
_RUN_TOGETHER = re.compile(
    r"(?<![A-Za-z])(?:(lr|wd)_?(\d+\.\d+(?:e-?\d+)?|\d+e-?\d+)|(seed|bs)[-_]?(\d+))(?![A-Za-z\d.])"
)


@lru_cache(maxsize=256)
def _in_name(name: str) -> dict[str, str]:
    parts = re.split(r"[,; ]", _DATE.sub("", _RAY_TRIAL.sub("", name)))
    return {key: value for part in parts for key, value in _PAIR.findall(part) if key not in COLUMNS["step"]}


def _guessed_from(name: str) -> dict[str, str]:
    return {rate or count: fraction or whole for rate, fraction, count, whole in _RUN_TOGETHER.findall(name)}


def _from_json(path: str) -> dict[str, str]:
    if os.path.getsize(path) > _LARGEST_BYTES:
        raise RunlogError(f"{path}: it is over {units.size(_LARGEST_BYTES)}.")
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise RunlogError(f"{path}{line}: it is not valid JSON.") from None
    if not isinstance(document, dict):
        raise RunlogError(f"{path}: it is not a JSON object.")
    params = as_params(document)
    if not params and any(document.values()):
        raise RunlogError(f"{path}: it is nested too deeply, or holds no values.")
    return params


def _tidied(params: dict[str, str]) -> dict[str, str]:
    """Unwrap the values of a W&B config, and count the entries of a table that is too large to show."""
    if any(key == "wandb_version" or key.startswith("_wandb/") for key in params):  # each is {desc: ..., value: ...}
        pairs = (re.fullmatch(r"(?s)(?!_wandb/)([^/]+)/value(/.*)?", key) for key in params)
        params = {found[1] + (found[2] or ""): params[found[0]] for found in pairs if found}
    sizes, tidy = Counter(key.rpartition("/")[0] for key in params), {}
    for key, value in params.items():
        if (table := key.rpartition("/")[0]) and sizes[table] > _LARGEST_TABLE:
            tidy[table] = f"({sizes[table]:,} entries)"
        else:
            tidy[key] = value
    return tidy


@lru_cache(maxsize=16)
def _in_file(path: str, version: tuple[int, ...]) -> tuple[dict[str, str], list[str]]:
    """Return a config's params and notes. A thousand logs in one folder share one reading of it."""
    notes: list[str] = []
    try:
        return _tidied(_from_json(path) if path.endswith(".json") else params_file.read(path, notes)), notes
    except RunlogError as error:
        return {}, [f"{error} Its settings are left out."]


def _version(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _in_configs(folder: str, logs: Sequence[str], notes: list[str]) -> Iterator[dict[str, str]]:
    for name in _CONFIGS:
        if os.access(path := os.path.join(folder, name), os.F_OK) and os.path.isfile(path) and path not in logs:
            with contextlib.suppress(FileNotFoundError):  # a running job may be replacing it
                params, remarks = _in_file(path, _version(path))
                notes += [each for each in remarks if each not in notes]
                yield params


def beside(paths: Sequence[str], notes: list[str]) -> dict[str, str]:
    """Find the params around a run's files or folder. Of two places that set one, the nearer to the log counts."""
    is_folder = os.path.isdir(paths[0])
    if paths[0] == STDIN or (is_folder and "checkpoint" in folders.kinds_of(paths[0], os.listdir(paths[0]))):
        return {}
    home = os.path.commonpath([os.path.abspath(path if is_folder else os.path.dirname(path)) for path in paths])
    own_name = _SUFFIXES.sub("", os.path.basename(paths[0])) if len(paths) == 1 and not is_folder else ""
    params, guesses, is_own = dict(_in_name(own_name)), _guessed_from(own_name), True
    for _ in range(_NAMED_LEVELS):
        parent, name = os.path.split(home)
        if is_own:
            shown = home if os.path.isabs(paths[0]) else os.path.relpath(home)
            for found in reversed(list(_in_configs("" if shown == "." else shown, paths, notes))):
                params = found | params
            guesses = _guessed_from(name) | guesses
        params = _in_name(name) | params
        home, is_own = parent, is_own and _INNER_FOLDER.fullmatch(name) is not None
    return guesses | params
