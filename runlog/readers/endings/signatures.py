"""The signatures of `signatures.toml`, and what one says of a line."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Literal

from runlog.model.ending import Cause

Role = Literal[
    "advice",
    "outside",
    "root",
    "echo",
    "traceback",
    "aside",
    "chain",
    "frame",
    "uncaught",
    "opening",
    "closing",
    "parting",
]

_EXCEPTION = re.compile(
    r"(?<![\w.\"/`(])(?:\w+\.)*((?:[A-Z_]\w*)?(?:Error|Exception|Interrupt|StopIteration))(?:\((\w+)\))?(?::\s*|\s*$)"
    r"|(?<![\w.\"/`(])(?:[a-z_]\w*\.)+([A-Z][a-z]\w+)(?:: |$)"
)


@dataclass(frozen=True)
class Signature:
    role: Role
    words: str
    pattern: re.Pattern[str]
    samples: list[str]
    cause: Cause = "exception"
    is_fatal: bool = False


@cache
def signatures() -> list[Signature]:
    document = tomllib.loads((resources.files(__package__) / "signatures.toml").read_text("utf-8"))
    return [Signature(**each | {"pattern": re.compile(each["pattern"])}) for each in document["signature"]]


def signature_of(line: str) -> Signature | None:
    return next((each for each in signatures() if each.pattern.search(line)), None)


def exception_in(line: str) -> tuple[str | None, str | None]:
    """Return the name of the exception that a line reports, and its message."""
    if (match := _EXCEPTION.search(line)) is None:
        return None, None
    return match[2] or match[1] or match[3], line[match.end() :].strip()


def cause_of(exception: str, message: str) -> Cause:
    """Return the cause for an exception that is known to have ended the job."""
    signature = signature_of(f"{exception}: {message}" if message else exception)
    return signature.cause if signature and signature.role in ("root", "outside") else "exception"
