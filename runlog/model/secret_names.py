"""Whether a setting is a secret, by its name and, where the name leaves doubt, by its value.

In training, most tokens belong to a vocabulary and most keys name a column, so neither word settles it alone.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = re.compile(r"[a-z]*(?:passw(?:or)?d|passphrase|secret|credential|(?:api|access|secret)key)s?|authorization")
_RUN_TOGETHER = re.compile(r"([a-z]+)(token|key)")
_ISSUERS = frozenset(
    """access account admin anthropic api app auth aws azure bearer bot clearml client cohere comet dagshub
    databricks db deploy discord docker encryption face gcp gemini gh git github gitlab google groq hf hub huggingface
    jwt kaggle license mistral mlflow mysql neptune ngc oauth openai openrouter private proxy pypi redis refresh
    registry service signing slack smtp ssh subscription swanlab telegram together wandb""".split()
)
_OF_TRAINING = frozenset(
    """assistant audio best blank bos boi cache class cls column cond decoder delimiter end eod eoi eol eos
    eot first foreign group image img index initializer input instance label last loss mask metric middle monitor new
    next output pad padding partition per placeholder prefix primary prng prompt public query random response reward
    rng score sentinel sep separator sort sos special split start state step stop suffix target text think unk unknown
    video vision""".split()
)
# A name that ends in one of these tells about a secret, or is a file's.
_ABOUT = frozenset(
    """acc accuracy budget count csv dim dir dropout enabled env err error expiry file ids json jsonl len length limit
    log loss method mode name out parquet path provider py rate ratio required size stdin txt type var weight yaml
    yml""".split()
)
_DOUBTFUL = ("key", "keys", "auth", "cookie", "pat", "pw", "sig", "signature", "webhook")
_NO_VALUE = re.compile(r"(?i:|null|none|true|false|yes|no|~|\?\?\?|\*+|\[\]|\{\})|\$[A-Z_]+|\$\{[\w.:]+\}")
_NUMBER = re.compile(r"[-+]?[\d.,]++(?:[eE][-+]?\d+)?[a-zµ%/]{0,4}")
_VOCABULARY = re.compile(r"<.*>|\[.*\]|\W{,2}", re.DOTALL)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16}")


class _NameMeans(Enum):
    SECRET = auto()
    SECRET_UNLESS_A_NUMBER = auto()
    TOKEN = auto()
    SECRET_IF_RANDOM = auto()
    NOTHING = auto()


def _words(name: str) -> list[str]:
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        parts = _RUN_TOGETHER.fullmatch(word)
        words += parts.groups() if parts and parts[1] in _ISSUERS else [word]
    return words


@lru_cache(maxsize=4096)
def _meaning_of(name: str) -> _NameMeans:
    words = _words(name)
    if not words or words[-1] in _ABOUT:
        return _NameMeans.NOTHING
    *before, last = words
    if _ALWAYS.fullmatch(last):
        return _NameMeans.SECRET
    is_alone_in_its_section = name.endswith((f".{last}", f"/{last}"))  # `output.token` is no `output_token`
    if last in ("token", "key") and before and before[-1] in _OF_TRAINING and not is_alone_in_its_section:
        return _NameMeans.NOTHING
    if last in ("token", "key", "pass", "pwd", "pw", "pat", "auth", "webhook") and _ISSUERS.intersection(before[-2:]):
        return _NameMeans.SECRET
    is_issued = any(first in _ISSUERS and second in ("token", "key", "keys") for first, second in pairwise(words))
    if is_issued or any(map(_ALWAYS.fullmatch, before)):
        return _NameMeans.SECRET_UNLESS_A_NUMBER
    if last == "token":
        return _NameMeans.TOKEN
    return _NameMeans.SECRET_IF_RANDOM if last in _DOUBTFUL else _NameMeans.NOTHING


def looks_random(value: str) -> bool:
    """Say whether letters and digits are mixed as a machine mixes them, and not as in `val/top1_acc`."""
    has_both_cases = value not in (value.lower(), value.upper())
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return is_mixed and len(value) >= 8 and " " not in value and (has_both_cases or bool(_LONG_RUN.search(value)))


def may_be_secret(name: str) -> bool:
    """Say whether any value could be a secret under this name."""
    return _meaning_of(name) is not _NameMeans.NOTHING


def is_secret(name: str, value: str) -> bool:
    """Say whether a setting is a secret. `hf_token` and `db.password` are, but not `eos_token` or `sort_key`."""
    meaning = _meaning_of(name)
    if meaning is _NameMeans.NOTHING or _NO_VALUE.fullmatch(value):
        return False
    if meaning is _NameMeans.SECRET_IF_RANDOM:
        return looks_random(value)
    if meaning is _NameMeans.TOKEN and _VOCABULARY.fullmatch(value):
        return False
    return meaning is _NameMeans.SECRET or not _NUMBER.fullmatch(value)
