"""YAML files of settings beside a log."""

import os

from runlog.model import limits, units
from runlog.model.errors import RunlogError
from runlog.readers.streams.content import read_text
from runlog.records.cells import TooDeep
from runlog.records.log import as_params

_LARGEST_BYTES = 2**20
_MOST_ALIASES = 20  # they can make a small file expand without bound


def _parse(path: str) -> dict[str, str]:
    """Parse the YAML file. Tags such as `!!python/object` are passed over, never built."""
    import yaml

    if os.path.getsize(path) > _LARGEST_BYTES:
        raise RunlogError(f"{path}: it is over {units.size(_LARGEST_BYTES)}.")
    text, loader = read_text(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    aliases = depth = 0
    try:
        for event in yaml.parse(text, loader):
            aliases += isinstance(event, yaml.AliasEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if aliases > _MOST_ALIASES:
                raise RunlogError(f"{path}: it has over {_MOST_ALIASES} YAML aliases.")
            if depth > limits.NESTING_DEPTH:
                raise RunlogError(f"{path}: it is {TooDeep()}.")
        document = yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise RunlogError(f"{path}{line}: it is not valid YAML.") from None
    if document and not isinstance(document, dict):
        raise RunlogError(f"{path}: it is not a YAML mapping.")
    return as_params(document)


def read(path: str, notes: list[str]) -> dict[str, str]:
    """Return the settings as flat text. A file that cannot be read costs a note, and never the run."""
    try:
        return _parse(path) if os.path.isfile(path) else {}
    except RunlogError as error:
        notes.append(f"{error} Its settings are left out.")
        return {}
