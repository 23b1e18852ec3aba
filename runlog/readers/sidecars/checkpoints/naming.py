"""What the names of a checkpoint's files and folders say."""

import os
import re
from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

from runlog.model.shards import Checkpoint


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


STATE_SUFFIX = _pattern(r"\.(pt|pth|bin|ckpt|pth\.tar|safetensors)$")
RANK = _pattern(r"(?<![a-z])(?:rank|world_size|consolidated|model_part)[-_=.]?\d+|(?<=-)shard\d+")
# A save is renamed when it is whole: Orbax's, fairseq2's, OLMo's, NeMo RL's and some releases of Hugging Face's.
TEMPORARY = _pattern(r"\.orbax-checkpoint-tmp(-\d+)?$|(?<=\d)(-unsharded)?[-.]tmp$|^tmp[-_](?=(step_|checkpoint-)\d+$)")
OPTIMIZER = _pattern(r"optim|(?<![a-z])opt(?=[-_.](?!\d+(\.\d+)?[mb])|$)")
_TRAINING_STATE = _pattern(rf"{OPTIMIZER.pattern}|sched|scaler|rng|random_state|loader|sampler|args")
_SAYS_CHECKPOINT = _pattern(
    r"ckpt|checkpoint|model|snapshot|(?<![a-z])(weights?|state|step|iter(ation)?|epoch|last|latest|best|final)(?![a-z])"
)
_SAYS_OTHER_DATA = _pattern(
    r"token|embed|feat|cache|activation|logit|pred|sample(?!r)|latent|rollout|hidden|replay|buffer|vocab|pretrained"
    r"|tfevents|(?<![a-z])(data(set)?|batch|grads?|stats|results?|outputs?|metrics|loss(es)?)(?![a-z]|[-_=]?\d+\.\d)"
)
_CHECKPOINT_FOLDER = _pattern(r"ckpt|checkpoint|^(weights|snapshots|saves?|saved_models)$")
_TORCH_NAME = _pattern(r"[^.].*\.(pt|pth|ckpt|pth\.tar)|(optimizer|scheduler|training_args|pytorch_model).*\.bin")
_GROUPED = r"\d{1,3}(?:[_,]\d{3}){1,5}(?!\.?\d)"
_SCALED = r"\d{1,12}(?:\.\d{1,6})?[km](?![a-z])"
_COUNT = rf"{_SCALED}|{_GROUPED}|\d{{1,19}}"
_STEP = _pattern(rf"(?:(?:step|iter|iteration|update)s?[-_=]?|(?<=\d-)ba)({_COUNT})")
_TRAINERS_STEP = _pattern(rf"checkpoint-({_COUNT})$")
_EPOCH = _pattern(r"(?:epoch|(?<![a-z])ep)[-_=]?(\d{1,19})")
# Without the word "step", `124M` is a model's size, and `3_500` may be an epoch and a step.
_BARE = _pattern(
    r"(?:^|[-_.]|ckpt|checkpoint|model)(?<!\d\.)"
    r"(\d{1,12}(?:\.\d{1,6})?k|\d{1,3}(?:_000)+|\d{1,19})(?=$|[-_]|\.(?!\d))"
)
_NO_COUNT = _pattern(
    r"(?<![a-z])(loss|acc(uracy)?|top\d|f1|auc|m?ap|m?iou|dice|bleu|wer|ppl|psnr|fid|score|reward|seed|fold|lr|bs)"
    r"[-_=]-?\d+(\.\d+)?(e-\d+)?"
)
_GLOBAL_STEP = _pattern(r"global|step=\d.*\.ckpt$|\d-ba\d")  # Lightning's and Composer's never start again
_ENCLOSING = _pattern(r"^(global_?)?(step|iter|iteration|checkpoint|ckpt|epoch)[-_=]?\d|[-_.]step[-_=]\d|\.ckpt$")
_OF_A_RUN = _pattern(r"\.(log|out|err|jsonl|csv)$|tfevents|^(logs?|wandb|lightning_logs|checkpoints)$")


class Numbers(NamedTuple):
    step: int | None = None
    epoch: int | None = None
    bare: int | None = None  # as in `model_300`: a step, an epoch or a count of saves

    @property
    def any(self) -> int | None:
        return next((each for each in self if each is not None), None)


def _count(text: str) -> int:
    """Read a count such as `2k`, `1.5M` or `1_000`."""
    scale = {"k": 10**3, "m": 10**6}.get(text[-1].lower(), 1)
    return int(Decimal(re.sub(r"[^\d.]", "", text)) * scale)


def _bare_numbers(name: str) -> list[int]:
    return [_count(each) for each in _BARE.findall(_NO_COUNT.sub("x", RANK.sub("", STATE_SUFFIX.sub("", name))))]


def numbers_in(name: str) -> Numbers:
    stem = RANK.sub("", STATE_SUFFIX.sub("", name))
    step, epoch = _STEP.search(stem) or _TRAINERS_STEP.search(name), _EPOCH.search(stem)
    if step or epoch:
        return Numbers(_count(step[1]) if step else None, int(epoch[1]) if epoch else None)
    return Numbers(bare=found[-1] if (found := _bare_numbers(name)) else None)


def is_rounded(name: str) -> bool:
    """Tell whether the name has a number such as `2k`, which may stand for step 2,048."""
    return re.search(_SCALED, name, re.IGNORECASE) is not None


def masked(name: str) -> str:
    """Replace each number in the name with a star, except a rank's."""
    pattern = rf"(?i)({RANK.pattern})|{_SCALED}|\d{{1,3}}(?:_000)+|\d+(?:\.\d+)?"
    plain = _STEP.sub(lambda match: match[0].replace(match[1], "0"), name)
    return re.sub(pattern, lambda match: match[1] or "*", plain)


def is_for_checkpoints(folder: str) -> bool:
    """Tell whether a folder is named like `checkpoints` or `step_100`, but not like `samples/step_100`."""
    parent, name = os.path.split(os.path.abspath(folder))
    is_of_a_step = _STEP.search(name) is not None and not says_other_data(os.path.basename(parent))
    return is_of_a_step or _CHECKPOINT_FOLDER.search(name) is not None


def is_surely_torch(name: str) -> bool:
    """Tell whether, under this name in a checkpoint, any content but a sound archive is damage."""
    return _TORCH_NAME.fullmatch(name) is not None and not says_other_data(name)


def is_training_state(name: str) -> bool:
    return _TRAINING_STATE.search(name) is not None and not re.search("model|ckpt|checkpoint", name)


def says_checkpoint(name: str) -> bool:
    return not says_other_data(name) and bool(_SAYS_CHECKPOINT.search(name) or _TRAINING_STATE.search(name))


def says_other_data(name: str) -> bool:
    return _SAYS_OTHER_DATA.search(name) is not None and not name.endswith(".ckpt")


def set_numbers(checkpoint: Checkpoint) -> None:
    """Give the checkpoint the numbers that its name holds."""
    name = TEMPORARY.sub("", checkpoint.name)
    numbers = numbers_in(name)
    checkpoint.step, checkpoint.epoch = numbers.step if numbers.bare is None else numbers.bare, numbers.epoch
    checkpoint.is_step_guessed = numbers.bare is not None
    named = [each for each in (numbers.epoch, numbers.step) if each is not None]
    checkpoint.counts = named or _bare_numbers(name)
    checkpoint.is_step_global = _GLOBAL_STEP.search(checkpoint.name) is not None


def _holds_a_run(names: Collection[str]) -> bool:
    """Tell whether these are the files of a run's own folder, whose number is a seed, a job or a setting."""
    return any(map(_OF_A_RUN.search, names)) and "trainer_state.json" not in names


def root_of(folder: str, names: Collection[str]) -> str | None:
    """Return the numbered folder that `folder` is, or is a part of, as in `iter_0000100/mp_rank_00`."""
    own = os.path.basename(os.path.abspath(folder))
    if _holds_a_run(names):
        return None
    is_numbered = _STEP.search(own) or _EPOCH.search(own) or re.search(r"^\d+k?$|(checkpoint|ckpt)s?[-_=]?\d", own)
    root = folder if is_numbered or own.endswith(".ckpt") else None
    above = folder
    for level in (1, 2):
        above = os.path.normpath(os.path.join(above, os.pardir))
        name = os.path.basename(os.path.abspath(above))
        is_enclosing = _ENCLOSING.search(name) is not None
        if root is None:
            is_root = is_enclosing or (level == 1 and name.isdecimal() and not _CHECKPOINT_FOLDER.search(own))
        else:  # DeepSpeed's `checkpoint-100/global_step100`
            is_root = is_enclosing and own.startswith("global_step")
        if is_root and os.access(above, os.R_OK) and not _holds_a_run(os.listdir(above)):
            return above
        if root:
            break
    return root
