"""A job's params, from the arguments of its command."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import groupby, pairwise

from runlog.model.provenance import PYTHON

_SHELL = re.compile(r"(ba|da|z|k)?sh")
_LAUNCHER = re.compile(
    r"torchrun|accelerate(\.commands\.launch)?|deepspeed|torch\.distributed\.(run|launch)|srun|mpirun|mpiexec|horovodrun"
    r"|env|exec|nohup|nice|time|timeout|stdbuf|taskset|numactl|uv|poetry|pixi|pdm|conda|mamba|micromamba"
    r"|docker|podman|singularity|apptainer|nsys|composer|fabric"
)
_SUBCOMMANDS = ("launch", "run", "exec", "profile")
# Of a launcher's options only these change the training. The rest are ports, ranks and variables of the environment.
_WORLD_SIZES = ("nproc_per_node", "nnodes", "num_processes", "num_machines", "num_gpus", "num_nodes", "mixed_precision")
_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_SETTING = re.compile(r"\+{0,2}([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)  # Hydra's may begin with pluses
_OPERATORS = ";&|<>\n"


def _settings(words: Sequence[str]) -> dict[str, str]:
    """Read `--name value`, `--name=value` and `name=value`. A bare flag is true, and several values are joined."""
    found: dict[str, list[str]] = {}
    values: list[str] | None = None  # of the flag that is still open
    for word in words:
        if flag := _FLAG.fullmatch(word):
            values = found[flag[1].replace("-", "_")] = [] if flag[2] is None else [flag[2]]
            values = values if flag[2] is None else None
        elif setting := _SETTING.fullmatch(word):
            found[setting[1]], values = [setting[2]], None
        elif word == "--":
            values = None
        elif values is not None:
            values.append(word)
    return {name: " ".join(its_values) if its_values else "true" for name, its_values in found.items()}


def _runs_code(word: str) -> bool:
    name = os.path.basename(word)
    is_script = name.endswith((".py", ".sh")) and not word.startswith("-") and "=" not in word
    return is_script or any(each.fullmatch(name) for each in (PYTHON, _SHELL, _LAUNCHER))


def _launched(words: Sequence[str]) -> int:
    """Find the place of the program that a launcher starts."""
    pairs = list(enumerate(pairwise(words), 1))
    for place, (before, word) in pairs:
        is_module = before in ("-m", "--module") and not word.startswith("-")
        if word not in _SUBCOMMANDS and (is_module or _runs_code(word)):
            return place
    for place, (before, word) in pairs:
        is_value = before.startswith("-") and "=" not in before and before != "--"
        if not (is_value or word in _SUBCOMMANDS or "=" in word or re.match(r"[-\d]", word)):
            return place
    return len(words)


def _of_script(script: str) -> dict[str, str]:
    """Read the command that trains, in a line for a shell: of those that run code, the one with most arguments."""
    lexer = shlex.shlex(script.replace("\\\n", " "), posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split = " \t", True
    try:
        words = list(lexer)
    except ValueError:
        return {}
    commands = []
    for is_operator, group in groupby(zip(words, [*words[1:], ""]), lambda pair: not pair[0].strip(_OPERATORS)):
        if not is_operator:  # the 2 of `2>&1` is no argument
            commands.append([word for word, after in group if not (word in ("1", "2") and after.startswith(">"))])
    own = [each for each in commands if any(map(_runs_code, each))]
    own = own or [each for each in commands if each and each[0] not in ("export", "set", "declare", "tee")]
    return max(map(params_of, own), key=len, default={})


def params_of(words: Sequence[str]) -> dict[str, str]:
    """Return the settings that the training program was given, behind any launchers, shells and interpreters."""
    sizes: dict[str, str] = {}
    while words:
        name, rest = os.path.basename(words[0]), words[1:]
        if _SETTING.fullmatch(words[0]):  # a variable of the environment
            words = rest
        elif _LAUNCHER.fullmatch(name):
            place = _launched(words)
            sizes |= {
                key: value.split(" ")[0] for key, value in _settings(words[1:place]).items() if key in _WORLD_SIZES
            }
            words = words[place:]
        elif PYTHON.fullmatch(name) or _SHELL.fullmatch(name):
            bare = (at for at, word in enumerate(rest) if word[:1] != "-" and words[at] not in ("-W", "-X", "-o"))
            place = next(bare, len(rest))
            if not (re.fullmatch(r"-\w*c", words[place]) and rest[place:]):
                words = rest[place:]
            elif _SHELL.fullmatch(name):
                return sizes | _of_script(rest[place])
            else:
                return sizes | _settings(rest[place + 1 :])
        else:
            return sizes | _settings(rest)
    return sizes
