"""aprender's `epoch-NNN.metadata.json` files and the checkpoints beside them."""

import math
import os
import re
from collections.abc import Collection
from typing import Any

from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import read_text
from runlog.readers.streams.json_line import raw_decode
from runlog.records.cells import to_cell
from runlog.records.log import Epoch, Log

FILE_NAME = re.compile(r"(epoch-(\d{1,9}))\.(?:metadata\.json|apr)")
_NUMBERS = ("epoch", "train_loss", "val_loss", "train_ppl", "val_ppl", "wall_seconds", "tokens_seen", "grad_norm_max")
_FIELDS = (*_NUMBERS, "optimizer_state_sha")


def is_metadata(document: dict[str, Any]) -> bool:
    return "optimizer_state_sha" in document or {"epoch", "val_ppl", "grad_norm_max"} <= document.keys()


def from_metadata(
    file: str, document: dict[str, Any], number: int | None = None, lacking: tuple[str, ...] = ()
) -> Epoch:
    """Read one epoch's metadata. `lacking` names what is already known to be missing on disk."""
    cells = {key: to_cell(key, document[key]) for key in _NUMBERS if document.get(key) is not None}
    values = {key: cell for key, cell in cells.items() if isinstance(cell, float)}
    # serde writes a NaN as null. Only a loss or a perplexity can rightly be one, so any other null is lacking.
    values |= {key: math.nan for key in _NUMBERS if key in document and document[key] is None}
    has = {key for key in values if document[key] is not None or key.endswith(("loss", "ppl"))}
    if document.get("optimizer_state_sha"):
        has.add("optimizer_state_sha")
    if number is None:
        number = int(values["epoch"]) if 0 <= values.get("epoch", -1) < 2**53 else 0
    return Epoch(number, file, values, lacking + tuple(key for key in _FIELDS if key not in has))


def is_folder(folder: str, names: Collection[str]) -> bool:
    return any(map(FILE_NAME.fullmatch, names))


def read_folder(folder: str, reading: ReadOptions) -> list[Log]:
    names = sorted(os.listdir(folder))
    stems = {int(match[2]): match[1] for name in names if (match := FILE_NAME.fullmatch(name))}
    log = Log(folder, "aprender-epoch", is_step_log=False)
    for number, stem in sorted(stems.items()):
        file, weights = os.path.join(folder, f"{stem}.metadata.json"), os.path.join(folder, f"{stem}.apr")
        lacking = () if os.path.isfile(weights) and os.path.getsize(weights) else (f"its checkpoint {stem}.apr",)
        try:
            document = raw_decode(read_text(file).lstrip())[0]
        except (RunlogError, ValueError, RecursionError):
            document = None
        if isinstance(document, dict):
            log.epochs.append(from_metadata(file, document, number, lacking))
        else:
            log.epochs.append(Epoch(number, file, {}, (*lacking, f"a readable {stem}.metadata.json")))
    return [log]
