"""JSON that every parser accepts: non-finite numbers become the strings "NaN", "Infinity" and "-Infinity"."""

import json
import math
from typing import Any

from runlog.model.secrets import hide_throughout
from runlog.model.units import number

_encode_line = json.JSONEncoder(allow_nan=False).encode


def _spelled(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return number(value)
    if isinstance(value, dict):
        return {key: _spelled(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled(each) for each in value]
    return value


def dumps(value: Any, indent: int | None = None) -> str:
    """Encode a report or an event, with the secrets in its texts hidden."""
    return verbatim(hide_throughout(value), indent)


def verbatim(value: Any, indent: int | None = None) -> str:
    """Encode a log's own record, or anything else that is to be written with nothing hidden."""
    if indent is None:
        try:
            return _encode_line(value)
        except ValueError:
            pass
    return json.dumps(_spelled(value), indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    """Convert what JSON cannot hold, since a user's metric may return a NumPy value or anything else."""
    return _spelled(value.tolist()) if hasattr(value, "tolist") else str(value)
