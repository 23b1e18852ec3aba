"""Checkpoints that are files in a folder, such as `step_100.pt`, or `model_100.pt` with `optim_100_rank0.pt`."""

import os
import re
from collections.abc import Collection, Sequence

from runlog.model.shards import Checkpoint, ShardFault
from runlog.readers.sidecars.checkpoints import files, markers, naming, state, torch_files
from runlog.readers.sidecars.checkpoints.files import Damaged

_TAG = re.compile(r"(?<![a-z])(best|last|latest|final)(?![a-z])", re.IGNORECASE)
_ROLE = re.compile(
    r"(?<![a-z])(model|ema|state|train(er|ing)|[gd]|generator|discriminator|actor|critic|shared)(?![a-z])", re.I
)
_META = re.compile(r"(meta|(trainer_)?state)\w*\.json")
_OF_ANY_FORMAT = "CKPT.yaml"  # beside SpeechBrain's `.ckpt` files, some of which are text
_MOST_TRIES = 20  # kinds of name in one folder whose files are opened to see what they are
_SCAN_BYTES = 4 * 2**20  # of pickle in one folder, newest first: about a second


def _holds_state(paths: Sequence[str]) -> bool:
    """Tell whether the files hold training state. Weights alone may be a pretrained model, unless in a series."""
    for path in paths[:2]:
        try:
            archive = torch_files.read(path)
        except Damaged:
            continue
        return archive.has_optimizer or (len(paths) > 1 and b".weight" in archive.pickle)
    return False


def _was_begun(path: str) -> bool:
    """Tell whether a save was begun here. A failed one can leave no bytes or zeros, but so can any `.bin`."""
    return torch_files.is_known(path) or (not path.endswith(".bin") and not files.read_start(path, 64).strip(b"\0"))


def saved_state(folder: str, names: Collection[str]) -> list[str]:
    """List the files that are a checkpoint's. Those named alike are judged as one, so a damaged one counts."""
    if _OF_ANY_FORMAT in names:
        names = [name for name in names if name.endswith(".ckpt") and _was_begun(os.path.join(folder, name))]
    named_alike: dict[str, list[str]] = {}
    for name in sorted(filter(naming.STATE_SUFFIX.search, names)):
        if not name.startswith("."):
            named_alike.setdefault(re.sub(r"\d+", "*", naming.masked(name)), []).append(name)
    is_for_checkpoints = naming.is_for_checkpoints(folder)
    kept, doubtful = list[str](), list[str]()
    tries_left = 0 if naming.says_other_data(os.path.basename(os.path.abspath(folder))) else _MOST_TRIES
    for members in named_alike.values():
        first = members[0]
        paths = (path for name in members[:3] if os.path.isfile(path := os.path.join(folder, name)))
        if naming.says_checkpoint(first) or (is_for_checkpoints and not naming.says_other_data(first)):
            if any(map(_was_begun, paths)):
                kept += members
            doubtful += filter(naming.is_surely_torch, members)
        elif (tries_left := tries_left - 1) >= 0 and _holds_state(list(paths)):
            kept += members
    return sorted(name for name in {*kept, *doubtful} if _is_own_file(folder, name)) if kept else []


def _is_own_file(folder: str, name: str) -> bool:
    """Tell whether this is a file, and not a link such as `latest.pt` to a file beside it."""
    path = os.path.join(folder, name)
    is_alias = os.path.islink(path) and os.path.dirname(os.path.realpath(path)) == os.path.realpath(folder)
    return os.path.isfile(path) and not is_alias


def _save_of(name: str) -> tuple[str, int | None]:
    """Return the tag and the number that the files of one save share."""
    return tag[0].lower() if (tag := _TAG.search(name)) else "", naming.numbers_in(name).any


def _is_marked(name: str) -> bool:
    """Tell whether the name sets its save apart from others in the folder."""
    return _save_of(name) != ("", None)


def _stem(name: str) -> str:
    """Return what the names of one save's weights share. `checkpoint1` and `checkpoint_1` stay apart."""
    return re.sub(r"[-_.=]+", "_", _ROLE.sub("", naming.RANK.sub("", naming.STATE_SUFFIX.sub("", name)))).strip("_")


def _groups(saved: Sequence[str], names: Collection[str]) -> list[list[str]]:
    """Group the files by save, newest first. Each group begins with its weights."""
    by_stem: dict[str, list[str]] = {}
    for name in sorted(saved, key=lambda name: ("ema" in name, name)):
        if not naming.is_training_state(name):
            key = _stem(name) if _is_marked(name) else naming.RANK.sub("", name)
            by_stem.setdefault(key, []).append(name)
    groups = sorted(by_stem.values(), key=lambda group: -(_save_of(group[0])[1] or 2**64))
    by_save = {_save_of(group[0]): group for group in reversed(groups)}
    for name in (*filter(naming.is_training_state, saved), *sorted(filter(_META.fullmatch, names))):
        if group := by_save.get(_save_of(name)):
            group.append(name)
        elif naming.OPTIMIZER.search(name) and _is_marked(name):
            groups.append(by_save.setdefault(_save_of(name), [name]))
        elif groups and name in saved and not _is_marked(name):  # written anew at each save
            groups[0].append(name)
    return groups


def inspect(folder: str, saved: Sequence[str], names: Collection[str]) -> list[Checkpoint]:
    checkpoints, budget_bytes = [], _SCAN_BYTES
    for group in _groups(saved, names):
        paths = [os.path.normpath(os.path.join(folder, name)) for name in group]
        series = _stem(naming.masked(group[0])) + os.path.splitext(group[0])[1]
        checkpoint = Checkpoint(paths[0], group[0], series=series, is_file=True)
        checkpoint.files = [naming.masked(name) for name in group if _is_marked(name)]
        checkpoint.written_s = {naming.masked(name): files.written_s(path) for name, path in zip(group, paths)}
        checkpoint.saved_s = state.saved_s(paths)
        naming.set_numbers(checkpoint)
        if naming.is_training_state(group[0]):
            checkpoint.faults.append(ShardFault("missing", paths[0], "no weights were saved with this optimizer state"))
        markers.inspect(checkpoint)
        budget_bytes -= state.inspect(checkpoint, paths, may_scan=budget_bytes > 0)
        checkpoints.append(checkpoint)
    return checkpoints
