"""Hiding passwords, tokens and API keys in text, in settings and in command lines.

Hiding twice changes nothing more, and the time taken is linear in the length of the text.
A setting is judged by its name and, where that leaves doubt, by its value: in training, most tokens belong to a
vocabulary and most keys name a column, so neither word settles it alone.
"""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import Any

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
HIDDEN = "(hidden)"

_KNOWN_TOKEN = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nt]))
    (?: (?:hf|api_org|gh[pousr]|gsk|r8|npm|[sr]k_live)_[A-Za-z0-9]{20,}
      | (?:github_pat_|wandb_v1_|glpat-|nvapi-|pypi-AgE|AIza|ya29\.|sk-(?:ant|proj|or|svcacct)-)[\w-]{16,}
      | sk-[A-Za-z0-9]{20}[\w-]* | xox[abeprs]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16}\b | dapi[0-9a-f]{32}
      | (?<![_-])eyJ[\w-]{12,}+(?:\.[\w-]+)+  # a JSON web token
      | eyJhcGlfYWRkcmVzcy[\w+/=]+  # Neptune's
      | -----BEGIN[A-Z ]{1,20}PRIVATE\ KEY-----(?s:.*?)(?:-----END[A-Z ]{1,40}-----|\Z)
    )""",
    re.VERBOSE,
)
# Each has two groups: what comes before the secret, and the secret.
_KNOWN_PLACES = tuple(
    map(
        re.compile,
        (
            r"""(://[^\s/:"']*+:)([^\s/"]+|(?!\d+/)[^\s@"',]{1,200})(?=@(?!sha256:))""",  # a password in a URL
            r"(://)([A-Za-z0-9]{20,}+)(?=@)",
            r"(hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)([\w/:-]+)",
            r"([Bb]earer +)(?![a-z]+\b(?![-.]\w))([\w.~+/=-]{6,})",
            r"(wandb login (?:--[a-z]{1,20} ){,3}['\"]?)(\w[\w-]{7,})",
            r"""((?<!\S)(?:-u|--user)[ =]['"]?[A-Za-z][\w.@-]*+:)(?!\(hidden)([^\s'"/]+)""",  # as curl takes it
        ),
    )
)
_MENTION = re.compile(r"token|key|secret|pass|pw|credential|auth|cookie|pat\b|sig|webhook")

_QUOTE = r"""(?:'"'"'|'\\''|\\{,7}["'])"""  # also as it is spelled inside a quoted shell command, or inside JSON
_SETTING = re.compile(
    rf"""(?<![\w.-])(?:
        (?P<flag>--?[A-Za-z][\w.-]*+)(?:{_QUOTE},\s*+|[ \t]++)(?!{_QUOTE}?(?:--|-[a-z]\b))
      | (?P<name>[\w.-]++)(?:{_QUOTE}\]?\s*+[:=]\s*+|=|[ ]++=[ ]*+|(?P<colon>:[ \t]*+|[ ]++(?::|\.{{3,}}+)[ ]++))
    )(?:(?:Bearer|Basic|[Tt]oken)[ ]++)?""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?:b|[\w.]{1,40}\()?'(?!"'"'|\\'')((?:'"'"'(?=\w)|\\.|[^'\n])*+)
      | (?:b|[\w.]{1,40}\()?"((?:\\.|[^"\n])*+)
      | (?P<quote>'"'"'|'\\''|\\{1,7}["'])((?:(?!(?P=quote)).)*+)
      | (\[[^\]\n]*+\]?)
      | (?![({](?!\w)|=|\$\{)((?:[^\s'"\\,:;&)\]}]|\\[^'"n]|[,:;&)\]}]++(?![\s'"]|$|[\w.+-]{1,80}=))++)""",
    re.VERBOSE,
)
_REST_OF_WORD = {quote: re.compile(rf"""((?:'"'"'(?=\w)|\\.|[^{quote}\n])++)(?={quote})""") for quote in "'\""}
_PROSE = re.compile(r"[A-Za-z]{1,12},? [\w']++(?![:=])|\d++: ")  # after a colon: a sentence, or a line's number
_ASSIGNMENT = re.compile(r"([\w.+/-]++)=(.*)", re.DOTALL)
_FLAG = re.compile(r"--[\w.-]*|-[A-Za-z][\w.-]*")
_JUDGED_LENGTH = 200  # of a value, so that a long harmless one is not scanned again for each name inside it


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


def _value_span(text: str, setting: re.Match[str], end: int) -> tuple[int, int] | None:
    start, before = setting.end(), text[setting.start() - 1 : setting.start()]
    if setting["colon"]:
        is_in_a_sentence = setting["name"].isalpha() and _PROSE.match(text, start, end)
        if is_in_a_sentence or before == "/" or setting["name"].startswith("-"):  # a path or a flag that is spoken of
            return None
    # All of a quoted `'--password=two words'` is one setting, unlike the `'HF_TOKEN=x python train.py'` of `sh -c`.
    is_quoted_whole = before in _REST_OF_WORD and setting[0] == f"{setting['name']}=" and not setting[0].isupper()
    rest = _REST_OF_WORD[before].match(text, start, min(end, start + _JUDGED_LENGTH)) if is_quoted_whole else None
    value = rest or _VALUE.match(text, start, end)
    return value.span(value.lastindex or 0) if value else None


def _hide_named(text: str) -> str:
    parts, done = [], 0
    for setting in _SETTING.finditer(text):
        name = setting["flag"] or setting["name"]
        if setting.start() < done or not may_be_secret(name):
            continue
        span = _value_span(text, setting, setting.end() + _JUDGED_LENGTH)
        if span and not text.startswith("(hid", span[0]) and is_secret(name, text[slice(*span)]):
            start, end = _value_span(text, setting, len(text)) or span
            parts += [text[done:start], HIDDEN]
            done = end
    return "".join(parts) + text[done:]


def _hide(text: str) -> str:
    text = _KNOWN_TOKEN.sub(HIDDEN, text)
    for place in _KNOWN_PLACES:
        text = place.sub(rf"\1{HIDDEN}", text)
    return _hide_named(text) if _MENTION.search(text.lower()) else text


_hide_short = lru_cache(maxsize=8192)(_hide)  # a sweep's reports and a live screen repeat the same few texts


def hide(text: str) -> str:
    """Replace each secret with `(hidden)`: by the name before it, by its own shape, or by its place in a URL."""
    return _hide_short(text) if len(text) < 1000 else _hide(text)


def hide_setting(name: str, value: str) -> str:
    return HIDDEN if is_secret(name, value) else hide(value)


def hide_settings(settings: Mapping[str, str]) -> dict[str, str]:
    return {hide(name): hide_setting(name, value) for name, value in settings.items()}


def _hide_word(word: str, previous: str) -> str:
    follows_its_flag = _FLAG.fullmatch(previous) and not re.match(r"--|-[a-z]$", word) and is_secret(previous, word)
    if follows_its_flag or (previous in ("login", "--relogin") and looks_random(word)):
        return HIDDEN
    if previous in ("-u", "--user"):
        return hide(f"-u {word}").removeprefix("-u ")
    setting = _ASSIGNMENT.fullmatch(word)
    is_script = " " in word and (previous in ("-c", "-lc") or word.partition("=")[0].isupper())
    return f"{setting[1]}={HIDDEN}" if setting and not is_script and is_secret(setting[1], setting[2]) else hide(word)


def hide_command(words: Sequence[str]) -> list[str]:
    return [_hide_word(word, previous) for word, previous in zip(words, ["", *words])]


def hide_throughout(document: Any) -> Any:
    """Copy nested lists and mappings, with the secrets in each of their texts hidden."""
    if isinstance(document, str):
        return hide(document)
    if isinstance(document, dict):
        return {hide_throughout(key): hide_throughout(value) for key, value in document.items()}
    if isinstance(document, list | tuple):
        return [hide_throughout(each) for each in document]
    return document
