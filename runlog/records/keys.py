"""What a key's words say, in any format."""

import re
from functools import lru_cache
from typing import Literal

HELD_OUT = re.compile(
    r"(?<![a-z])(val|valid|vali|validat(?:ion|ed?|ing)|eval|evaluat(?:ion|ed?|ing)|test(?:ing|ed)?|dev|cv(?=[\W_]*loss))(?![a-z])",
    re.IGNORECASE,
)
RENAMED_GROUP = "original"  # keys are put under this so that they are not taken for a field again
IS_STEP_KEY = "_is_step"  # 1 or 0, where a reader knows whether a row is a training step

_LOSS = re.compile(r"(?:^|_)(?:[a-z]{0,12}loss(?:es|[a-z]?\d*)|nll|xent|ce$|crossentropy|l_(?:pix|total))(?:_|$)")
# With one of these, a key is a count, a setting or a statistic of a loss, or another measure that is named after it.
_NOT_A_LOSS = frozenset(
    "scale scaler scaling std var variance weight weights min max minimum lowest best z coef coeff lambda num n count "
    "tokens mask ppl perplexity acc accuracy time ms ratio fn func function type delta diff change gap slope "
    "improved improvement decreased increased reduction threshold target patience previous prev initial spike spikes "
    "norm lr frac fraction pct idx epochs steps multiplier factor alpha gamma".split()
)
_AUXILIARY = frozenset(
    "aux auxiliary kl kld entropy reg regularization l2 wd decay value vf critic balance balancing router moe load "
    "kd mtp commit commitment unscaled sum".split()
)
_PLAIN = frozenset(
    "loss losses nll xent train training trained with trn tr avg average averaged avr mean total overall running "
    "smooth smoothed current cur batch step iter epoch global reduced lm final last so far the set value data".split()
)


@lru_cache(maxsize=8192)
def normalise(key: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", key).replace("%", "_pct")
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


@lru_cache(maxsize=8192)
def loss_kind(key: str) -> Literal["plain", "named", "auxiliary"] | None:
    """`avg_loss` is plainly the loss, `box_loss` is a named one, and `kl_loss` only ever goes with another."""
    name = normalise(key).replace("cross_entropy", "xent")
    words = {word for word in name.split("_") if not HELD_OUT.fullmatch(word) and word != "cv"}
    if not _LOSS.search(name) or not words.isdisjoint(_NOT_A_LOSS) or re.search(r"(lossless|gloss|blossom)", name):
        return None
    if not name.endswith("loss_value") and not words.isdisjoint(_AUXILIARY):
        return "auxiliary"
    return "plain" if words <= _PLAIN else "named"


def is_loss(key: str) -> bool:
    return loss_kind(key) is not None


def is_held_out(key: str) -> bool:
    return HELD_OUT.search(normalise(key)) is not None
