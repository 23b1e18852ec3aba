"""YAML files of settings beside a log."""

import os
from typing import Any

from runlog.model.errors import RunlogError
from runlog.readers.content import read_text
from runlog.readers.log import as_params

_LARGEST_BYTES = 2**20


def read(path: str) -> dict[str, Any]:
    """The settings as flat text, or nothing. Tags such as `!!python/object` are passed over, never built."""
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_BYTES:
        return {}
    import yaml

    try:
        text = read_text(path)
        # Aliases can make a small file expand without bound.
        if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)) > 20:
            return {}
        return as_params(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RunlogError, RecursionError):
        return {}
