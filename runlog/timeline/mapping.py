"""The key that fills each field: the one that the user or the format names, or else a guess."""

from runlog.model.errors import RunlogError, suggest
from runlog.model.settings import ReadOptions
from runlog.model.units import unit_named
from runlog.records.keys import normalise
from runlog.records.log import RANK_KEY, Log
from runlog.records.table import Table
from runlog.timeline.fields import FIELDS, units_of
from runlog.timeline.guessing import Guesser
from runlog.timeline.names import is_per_gpu, split_unit
from runlog.timeline.origin import PER_SECOND, KeyChoices, Origin


def find_key(table: Table, wanted: str) -> str | None:
    """The key as written, or else ignoring case, spacing and a unit."""
    if wanted in table.numbers or wanted in table.texts:
        return wanted
    name, keys = normalise(wanted), table.key_names()
    return next((key for key in keys if normalise(key) == name), None) or next(
        (key for key in keys if split_unit(key)[0] == name), None
    )


def _stated(name: str, spec: str, table: Table) -> tuple[str, Origin | None]:
    """The key that `KEY[:UNIT]` asks for, and its origin if the log has it."""
    units = units_of(name)
    wanted, colon, unit_text = spec.rpartition(":")
    if not colon or find_key(table, spec):
        wanted, unit_text = spec, ""
    unit = PER_SECOND if name == "wall_ms" and unit_text == PER_SECOND else unit_named(unit_text)
    if unit_text and unit not in (*units, PER_SECOND):
        choices = f"Use {', '.join(units)}." if units else "It takes none."
        raise RunlogError(f"{name}={spec}: {unit_text} is no unit of {name}. {choices}")
    key = find_key(table, wanted)
    if key is None:
        return wanted, None
    own_unit = split_unit(key)[1]
    per_gpu = name == "tokens_per_sec" and is_per_gpu(key)
    return wanted, Origin(key, unit or (own_unit if own_unit in units else None), per_gpu=per_gpu, why="it was named")


def _assign(choices: KeyChoices, name: str, origin: Origin, reading: ReadOptions) -> None:
    """A key that the user gave to one field is not guessed for another."""
    if name in FIELDS:
        choices.origins = {
            other: each for other, each in choices.origins.items() if each.key != origin.key or other in reading.map
        }
        choices.doubts = {other: why for other, why in choices.doubts.items() if f"`{origin.key}`" not in why}
    choices.origins[name] = origin


def _apply(choices: KeyChoices, name: str, spec: str, log: Log, reading: ReadOptions) -> None:
    """An empty `spec` says that the field is to stay empty."""
    keys = log.table.key_names
    wanted, origin = _stated(name, spec, log.table) if spec else ("", None)
    is_absent = spec and not origin and log.table.size
    if is_absent and name in reading.map:
        if not reading.is_map_optional:
            raise RunlogError(
                f"{log.source}: --map {name}={spec}: the log has no key {wanted}. {suggest(wanted, keys())}"
            )
        choices.unmatched.add(name)
        return
    choices.doubts.pop(name, None)
    choices.origins.pop(name, None)
    if is_absent and name in reading.declared:
        choices.doubts[name] = (
            f"The contract takes {name} from {wanted}, which the log lacks, so it is not checked. "
            f"{suggest(wanted, keys())}"
        )
    if origin:
        _assign(choices, name, origin, reading)
    if name == "step" and name not in log.hints:
        choices.other_step_keys = []


def resolve(log: Log, reading: ReadOptions) -> KeyChoices:
    choices = Guesser(log.table).guess()
    for name in reading.map:
        if name not in FIELDS and name not in reading.declared:
            raise RunlogError(f"--map {name}: there is no such field. {suggest(name, FIELDS)}")
    for name, spec in {**log.hints, **reading.declared, **reading.map}.items():
        _apply(choices, name, spec, log, reading)
    if RANK_KEY in log.table.numbers:  # a file's name is surer than a column that may hold a local rank
        choices.origins["rank"] = Origin(RANK_KEY, why="from the files' names")
    return choices
