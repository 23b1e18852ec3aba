"""What a key's words say, in any format. The words themselves are in `vocabulary.toml`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from runlog.records.vocabulary import FIELD_WORDS, SCORES, ScoreWords, term

Split = Literal["train", "val", "test"]
LossKind = Literal["plain", "named", "auxiliary"]

SPLITS: tuple[Split, ...] = ("val", "test", "train")
RENAMED_GROUP = "original"  # keys are put under this so that they are not taken for a field again
IS_STEP_KEY = "_is_step"  # 1 or 0, where a reader knows whether a row is a training step
MEAN_LOSS_KEY = "overall_mean_loss"  # of a whole training, which stands in where no step has a loss
MEAN_TIME_KEY = "overall_mean_step_time(ms)"  # one figure for a whole training, which a reader puts on each row
RESUMES_KEY = "_resumes_told"  # it rises where a console log says that the job resumed
STARTS_KEY = "_starts_seen"  # it rises where a console log prints its opening lines again
TRAINING_KEY = "_training_number"  # it changes where a reader or an export knows that another training begins


@lru_cache(maxsize=8192)
def normalise(key: str) -> str:
    """Spell a key in lower case with `_` between its words, as `val_loss` for `ValLoss` and `valloss`."""
    spaced = re.sub(r"(?<=[A-Za-z]{2})(?=[A-Z][a-z]|(?i:loss))|(?<=[a-z]{3})(?=m?[A-Z]{2})", "_", key).replace(
        "%", "_pct"
    )
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


@lru_cache(maxsize=8192)
def says(key: str, name: str) -> bool:
    """Tell whether a key holds the vocabulary's term of this name."""
    return term(name).is_in(normalise(key))


def of_line(key: str, line: int) -> str:
    """Name one of several series that were printed under the same key, for its first line."""
    return f"{key} of line {line}"


def split_of(key: str) -> Split | None:
    return next((split for split in SPLITS if says(key, split)), None)


def is_a_split(name: str) -> bool:
    """Tell a name that is nothing but a split's, such as `val`."""
    return term("split").regex.fullmatch(name) is not None


def is_held_out(key: str) -> bool:
    return says(key, "held_out")


def are_twins(training_key: str, held_out_key: str) -> bool:
    """Tell keys that differ only in their split, as `train_mse` and `val_mse` do."""
    names = (term("split").regex.sub("", normalise(key)) for key in (training_key, held_out_key))
    is_logged = not held_out_key.startswith("_")  # and not a reader's own mark
    return split_of(training_key) == "train" and is_held_out(held_out_key) and is_logged and len(set(names)) == 1


@lru_cache(maxsize=8192)
def loss_kind(key: str) -> LossKind | None:
    """Tell the loss itself (`avg_loss`) from a named one (`box_loss`) and one that goes with another (`kl_loss`)."""
    if not says(key, "loss") or says(key, "not_a_loss"):
        return None
    name = re.sub("cross_ent(?:ropy)?", "xent", normalise(key))
    if says(name, "auxiliary_loss") and not name.endswith("loss_value"):
        return "auxiliary"
    return "plain" if all(map(term("plain_loss").is_in, name.split("_"))) else "named"


def is_loss(key: str) -> bool:
    return loss_kind(key) is not None


def are_of_training(names: Iterable[str]) -> bool:
    """Tell a log's keys from a data set's. A word such as `episode` or `round` counts only beside a score."""
    names = [name.strip() for name in names]
    if any(term("training_stem").is_in(name) or term("loss").regex.fullmatch(name) for name in names):
        return True
    has_a_counter = any(map(term("counter").regex.fullmatch, names))
    return has_a_counter and any(is_loss(name) or says(name, "score") for name in names)


def without_idle_words(name: str) -> str:
    return "_".join(word for word in name.split("_") if not term("idle").is_in(word))


def is_some_time(key: str) -> bool:
    """Tell a key that is a running clock or the duration of some stretch of training, such as `Time taken`."""
    name = without_idle_words(normalise(key.removesuffix("(ms)")))
    return any(FIELD_WORDS[each].is_in(name) for each in ("likely_a_clock", "likely_a_duration"))


@lru_cache(maxsize=8192)
def score_named(key: str) -> ScoreWords | None:
    """Find the kind of score that a key names. `best_acc` and `dice_loss` name none."""
    if not says(key, "score"):
        return None
    name = normalise(key)
    kind = next((each for each in SCORES if each.is_in(name)), None)
    # Perplexity is often named after the loss that it comes from.
    return None if says(re.sub("loss_(?=ppl)", "", name), "not_a_score") else kind


def higher_is_better(key: str) -> bool | None:
    """Give the direction of a score, or None for a key that is no known score."""
    kind = score_named(key)
    if kind is None:
        return None
    return kind.higher_is_better and not says(key, "error")


def is_a_reward(key: str) -> bool:
    """Tell a score that is measured on episodes, such as a return."""
    kind = score_named(key)
    return kind is not None and kind.measured_on == "episodes"


def is_a_result(key: str) -> bool:
    """Tell whether a key is a loss or a score."""
    return is_loss(key) or score_named(key) is not None
