"""The key that fills each field: the one that the user or the format names, or else a guess."""

from collections.abc import Container
from dataclasses import replace

from runlog.model.errors import RunlogError, suggest
from runlog.model.settings import ReadOptions
from runlog.model.units import unit_named
from runlog.records.keys import normalise, score_named
from runlog.records.log import RANK_KEY, Log
from runlog.records.table import Table
from runlog.timeline import scores
from runlog.timeline.fields import FIELDS, units_of
from runlog.timeline.guessing import Guesser
from runlog.timeline.names import is_per_gpu, split_unit
from runlog.timeline.origin import PER_SECOND, KeyChoices, Origin, Score


def find_key(table: Table, wanted: str) -> str | None:
    """The key as written, or else ignoring case, spacing and a unit."""
    if wanted in table.numbers or wanted in table.texts:
        return wanted
    name, keys = normalise(wanted), table.key_names()
    return next((key for key in keys if normalise(key) == name), None) or next(
        (key for key in keys if split_unit(key)[0] == name), None
    )


def find_result_key(log: Log, wanted: str) -> str | None:
    """Find a key, preferring the evaluation's where printed lines give training's figure the same name."""
    names = (f"val/{wanted}", f"test/{wanted}", wanted) if log.line_kinds and score_named(wanted) else (wanted,)
    return next(filter(None, (find_key(log.table, name) for name in names)), None)


def _stated(name: str, spec: str, table: Table) -> tuple[str, Origin | None]:
    """The key that `KEY[:UNIT]` asks for, and its origin if the log has it."""
    units = units_of(name)
    wanted, colon, unit_text = spec.rpartition(":")
    if not colon or find_key(table, spec):
        wanted, unit_text = spec, ""
    unit = PER_SECOND if name == "wall_ms" and unit_text == PER_SECOND else unit_named(unit_text)
    if unit_text and unit not in (*units, PER_SECOND):
        choices = f"Use {', '.join(units)}." if units else "It takes none."
        raise RunlogError(f"{name}={spec}: {unit_text} is not a unit of {name}. {choices}")
    key = find_key(table, wanted)
    if key is None:
        return wanted, None
    own_unit = split_unit(key)[1]
    per_gpu = name == "tokens_per_sec" and is_per_gpu(key)
    return wanted, Origin(
        key, unit or (own_unit if own_unit in units else None), per_gpu=per_gpu, is_named=True, why="it was named"
    )


def _assign(choices: KeyChoices, name: str, origin: Origin, named: Container[str]) -> None:
    """A key that the user gave to one field is not guessed for another. The `named` fields keep theirs."""
    if name in FIELDS:
        choices.origins = {
            other: each for other, each in choices.origins.items() if each.key != origin.key or other in named
        }
        choices.doubts = {other: why for other, why in choices.doubts.items() if f"`{origin.key}`" not in why}
    choices.origins[name] = origin


def _is_the_projects(name: str, reading: ReadOptions) -> bool:
    return reading.project is not None and name in reading.project.mapped_fields


def _is_passed_over(name: str, table: Table, reading: ReadOptions) -> bool:
    """Tell a project file's entry whose key the log lacks. The field is then filled as if there were no entry."""
    spec = reading.map[name]
    if not spec or not _is_the_projects(name, reading):
        return False
    return not (find_key(table, spec) or (":" in spec and find_key(table, spec.rpartition(":")[0])))


def unused_project_fields(log: Log, reading: ReadOptions) -> list[str]:
    """List the fields that a project file takes from a key which the log lacks."""
    logs = log, *log.beside
    return [name for name in reading.map if all(_is_passed_over(name, each.table, reading) for each in logs)]


def _check_map(reading: ReadOptions, table: Table) -> None:
    for name, spec in reading.map.items():
        project = reading.project if _is_the_projects(name, reading) else None
        where = f"{project.path}: map." if project else "--map "
        if name not in FIELDS and name not in reading.declared:
            way_out = suggest(name, FIELDS) + (" Other options go above [map]." if project else "")
            raise RunlogError(f"{where}{name}: there is no such field. {way_out}")
        # A key may hold a colon, so what follows one is surely a unit only if the log has the part before it.
        if project and not _is_passed_over(name, table, reading):
            try:
                _stated(name, spec, table)
            except RunlogError as error:
                raise RunlogError(f"{where}{error}") from None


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
        is_the_users = name in reading.map or name in reading.declared
        _assign(choices, name, origin, reading.map if is_the_users else log.hints)
    if name == "step" and name not in log.hints:
        choices.other_step_keys = []


def _score(choices: KeyChoices, log: Log, reading: ReadOptions, found: list[Score]) -> Score | None:
    """Take the score from the first to name one that the log has: an option, a project, a contract or an export."""
    table, project = log.table, reading.project
    is_the_projects = project is not None and "score" in project.keys
    if reading.score is not None and not is_the_projects:
        key = find_result_key(log, scores.split_option(reading.score)[0])
        if key is None and (reading.is_map_optional or not table.size):
            return None
        if key is None and reading.is_score_optional:
            choices.score_notes.append(scores.why_absent(reading.score, table, "--score"))
            return None
        return scores.stated(reading.score, key, table, f"{log.source}: --score")
    files = (
        (reading.score, project.path if project else ""),
        (reading.declared_score, "the contract"),
        (log.score, "the export"),
    )
    for option, file in files:
        if option is None:
            continue
        if key := find_result_key(log, scores.split_option(option)[0]):
            return scores.stated(option, key, table, f"{file}: score")
        if table.size:
            choices.score_notes.append(f"The score {option} of {file} was not used: the log has no such key.")
    return found[0] if found else None


def _choose_score(choices: KeyChoices, log: Log, reading: ReadOptions) -> None:
    found = scores.found_in(log.table, choices)
    choices.score = _score(choices, log, reading, found)
    choices.other_scores = [each for each in found if not choices.score or each.key != choices.score.key]


def resolve(log: Log, reading: ReadOptions) -> KeyChoices:
    choices = Guesser(log.table, log.last_digits).guess()
    _check_map(reading, log.table)
    stated = {name: spec for name, spec in reading.map.items() if not _is_passed_over(name, log.table, reading)}
    reading = replace(reading, map=stated)
    for name, spec in {**log.hints, **reading.declared, **reading.map}.items():
        _apply(choices, name, spec, log, reading)
    if RANK_KEY in log.table.numbers:  # a file's name is surer than a column that may hold a local rank
        choices.origins["rank"] = Origin(RANK_KEY, why="from the file names")
    _choose_score(choices, log, reading)
    return choices
