"""`runlog.toml`, in which a project keeps its reading and contract options.

It is data from wherever the user stands, so its keys are those of the shared options, which only say how to read and
judge a log. An option that names a command, an address or a file to write must stay with its own command.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from runlog.model.errors import RunlogError, nearest, reason_of

NAME = "runlog.toml"
VERSION = 1

_KEY_OF_OPTION = {"from_format": "from"}
_WANTED = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def key_of(option: str) -> str:
    return _KEY_OF_OPTION.get(option, option).replace("_", "-")


def find() -> str | None:
    """Find the file in the working folder or the nearest one above it, as a path from the working folder."""
    try:
        here = Path.cwd()
    except OSError:  # the folder was deleted
        return None
    paths = (folder / NAME for folder in (here, *here.parents))
    return next((os.path.relpath(path) for path in paths if os.path.isfile(path)), None)


def _document(path: str) -> dict[str, Any]:
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RunlogError(f"{path}: cannot be read: {reason_of(error)}.") from None
    except UnicodeDecodeError:
        raise RunlogError(f"{path}: this is not UTF-8, which TOML must be. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise RunlogError(
            f'{path}: this is not valid TOML: {error}. Write lines such as contract = "health".'
        ) from None
    version = document.pop("version", VERSION)
    if type(version) is not int or version != VERSION:
        raise RunlogError(
            f"{path}: it has version {version!r}, and this runlog reads {VERSION}. Correct it, or upgrade runlog."
        )
    return document


def _map(value: Any, where: str) -> list[str]:
    if not isinstance(value, dict):
        raise RunlogError(f'{where} should be a table. Write [map], and below it lines such as wall_ms = "dt:s".')
    for name, key in value.items():
        if not isinstance(key, str):
            raise RunlogError(f'{where}.{name} should be "KEY" or "KEY:UNIT". Other options go above [map].')
    return [f"{name}={key}" for name, key in value.items()]


def _checked(value: Any, kind: Any, where: str) -> Any:
    """Check a value against its option's type. One text may stand for a list of one."""
    if kind == list[str]:
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in values):
            raise RunlogError(f'{where} should be a list of quoted strings, such as ["a", "b"].')
        return values
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise RunlogError(f"{where} should be {_WANTED[kind]}, not {value!r}.")
    return value


def _beside(path: str, named: str, metavar: str) -> str:
    """Take a path from the file's own folder. A built-in contract's name is no path."""
    from runlog.rules.contract import BUILT_IN

    if metavar.startswith("NAME") and named in BUILT_IN:
        return named
    return os.path.join(os.path.dirname(path) or os.curdir, os.path.expanduser(named))


def read(path: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Read the file's values by option. `options` has the `Annotated` type that each option is declared with."""
    option_of = {key_of(name): name for name in options}
    values: dict[str, Any] = {}
    for key, value in _document(path).items():
        where, name = f"{path}: {key}", option_of.get(key.replace("_", "-"))
        if name is None:
            close = nearest(key, list(option_of))
            way_out = f"Did you mean {close}?" if close else f"Remove it. The keys are {', '.join(option_of)}."
            raise RunlogError(f"{where} is not an option that this file can set. {way_out}")
        if name in values:
            raise RunlogError(f"{where} is given twice, with - and with _. Remove one.")
        declared, option = get_args(options[name])
        kind = (get_args(declared) or [declared])[0]
        if name == "map":
            values[name] = _map(value, where)
            continue
        value = _checked(value, kind, where)
        if "FILE" in option.metavar and isinstance(value, list):
            value = [_beside(path, each, option.metavar) for each in value]
        elif "FILE" in option.metavar:
            value = _beside(path, value, option.metavar)
        values[name] = value
    return values
