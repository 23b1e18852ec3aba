"""Joins the folders of each save, and checks its files against the saves before it."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from runlog.metrics.save_order import clear_gap_s
from runlog.model.shards import Checkpoint, ShardFault

_MOST_NAMED = 10
_ADDED_AFTER_S = 1800  # no save takes this long between its weights and a file that is not a rank's or an optimizer's
_DERIVED = re.compile(
    r"convert|export|merged|consolidated(?![-_.]?\d)|quant|onnx|gguf|eval|score|bench|hugging_?face"
    r"|(?<![a-z])(hf|fp32|fp16|bf16|half|int[48]|awq|gptq)(?![a-z])",
    re.IGNORECASE,
)
_HUB_FILE = re.compile(r"(pytorch_)?model\.(bin|safetensors)|(generation_)?config\.json|.*token.*|vocab\.json")
_DEEPSPEED_TAG = re.compile(r"^global_step\d+(?=[/\\])")
_SHARDED_WEIGHTS = re.compile(r"model_states\.pt$|model_optim_rng\.pt$")


def _joined(parts: list[Checkpoint]) -> Checkpoint:
    """Join the parts of one save. The figures are those of the part that is most likely the model."""
    main = min(parts, key=lambda part: ("optim" in os.path.basename(part.path), part.tensors is None, len(part.path)))
    numbered = min(parts, key=lambda part: (part.step is None, part.is_step_guessed))
    return replace(
        main,
        path=main.root or main.path,
        step=numbered.step,
        is_step_guessed=numbered.is_step_guessed,
        is_step_global=numbered.is_step_global,
        batches=numbered.batches,
        stepped_batches=numbered.stepped_batches,
        counts=main.counts or [each for each in (numbered.epoch, numbered.step) if each is not None],
        saved_s=min((part.saved_s for part in parts if part.saved_s is not None), default=None),
        written_s={name: time_s for part in parts for name, time_s in part.written_s.items()},
        has_optimizer=any(part.has_optimizer for part in parts),
        faults=list(dict.fromkeys(fault for part in parts for fault in part.faults)),
        files=[name for part in parts for name in part.files],
    )


def _expected(older: Checkpoint, newer: Checkpoint) -> list[str]:
    """List the files of `older` that `newer` lacks, allowing for a step in their names.

    DeepSpeed names its folder for its own count of steps, which may lag the trainer's.
    """

    def renumbered(digits: re.Match[str]) -> str:
        return str(newer.step).zfill(len(digits[0])) if digits[0].lstrip("0") == str(older.step) else digits[0]

    present = set(newer.files)
    names = (re.sub(r"\d+", renumbered, name) for name in older.files if name not in present)
    if tag := next(filter(None, map(_DEEPSPEED_TAG.match, newer.files)), None):
        names = (_DEEPSPEED_TAG.sub(tag[0], name) for name in names)
    return [name for name in names if name not in present]


def _kind(name: str) -> str:
    return re.sub(r"[-_]?\d+", "", name)


def _was_added_later(name: str, older: Checkpoint, newer: Checkpoint) -> bool:
    """Tell whether a file that only the older save has is a conversion or an evaluation, by its name or its time."""
    if "optim" in name or _kind(name) in map(_kind, newer.files):
        return False
    stem, suffix = os.path.splitext(name)
    has_other_format = suffix in (".safetensors", ".bin") and not {f"{stem}.pt", f"{stem}.pth"}.isdisjoint(newer.files)
    needs_no_hub_files = any(map(_SHARDED_WEIGHTS.search, newer.files)) and "trainer_state.json" not in newer.files
    is_gathered = needs_no_hub_files and _HUB_FILE.fullmatch(name)
    if has_other_format or is_gathered or _DERIVED.search(name):
        return True
    if name not in older.written_s or older.saved_s is None or newer.saved_s is None:
        return False
    is_after_the_next = older.saved_s + clear_gap_s([older, newer]) < newer.saved_s < older.written_s[name]
    return is_after_the_next or older.written_s[name] > older.saved_s + _ADDED_AFTER_S


def _lacking(checkpoint: Checkpoint, older: Sequence[Checkpoint], following: Checkpoint | None) -> list[str]:
    """List the files that the two whole saves before it have. One may have gained a file, but not an optimizer's."""
    lacking, earlier = _expected(older[-1], checkpoint), _expected(older[0], checkpoint)
    lacking = [name for name in lacking if name in earlier or "optim" in name]
    lacking = [name for name in lacking if not _was_added_later(name, older[-1], checkpoint)]
    has_fewer_ranks = set(map(_kind, lacking)) <= set(map(_kind, checkpoint.files))
    if has_fewer_ranks and following and not (_expected(following, checkpoint) or _expected(checkpoint, following)):
        return []  # two saves alike: the job went on with fewer ranks
    return lacking


def _compare(series: list[Checkpoint]) -> None:
    older: list[Checkpoint] = []
    for checkpoint, following in zip(series, [*series[1:], None]):
        known = {os.path.normpath(fault.file) for fault in checkpoint.faults}
        lacking = _lacking(checkpoint, older, following) if older else []
        for name in lacking[:_MOST_NAMED]:
            path = os.path.normpath(checkpoint.path if checkpoint.is_file else os.path.join(checkpoint.path, name))
            if checkpoint.is_file or path not in known:
                checkpoint.faults.append(ShardFault("missing", path, f"it lacks {name}, which {older[-1].name} has"))
        if not checkpoint.faults:
            is_same_layout = older and not _expected(older[-1], checkpoint)
            older = [older[-1], checkpoint] if is_same_layout else [checkpoint]


def whole(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Give one checkpoint for each save, with a fault for each file that it lacks."""
    parts: dict[str, list[Checkpoint]] = {}
    for each in checkpoints:
        parts.setdefault(os.path.normpath(each.root or each.path), []).append(each)
    saves = sorted(map(_joined, parts.values()), key=lambda each: each.counts)
    siblings: dict[tuple[str, str], list[Checkpoint]] = {}
    for each in saves:
        if each.series is not None and (each.counts or (each.step, each.epoch) != (None, None)):
            siblings.setdefault((os.path.dirname(each.path), each.series), []).append(each)
    for series in siblings.values():
        _compare(series)
    return saves
