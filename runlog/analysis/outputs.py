"""Writing a file so that it appears whole or not at all, and never over an input."""

import contextlib
import os
import re
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import IO

from runlog.model.errors import RunlogError, reason_of
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import STDIN
from runlog.rules.contract import BUILT_IN, Contract

_READ_BESIDE_A_LOG = re.compile(r"(config|h?params|args|meta|trainer_state)\.(json|ya?ml)")
_PAGES = (".html", ".svg", ".png")


def named_in(reading: ReadOptions, contract: Contract | None = None) -> list[str]:
    """List the inputs that options name: telemetry, dialects and a contract file."""
    contract_file = contract.name if contract and contract.name not in BUILT_IN else None
    return [path for path in (reading.telemetry, *reading.dialects, contract_file) if path]


def refuse_input(path: str, inputs: Iterable[str]) -> None:
    """Raise if `path` is one of `inputs`: files, or folders in which any file but a saved page may be read."""
    real, exists = os.path.realpath(path), os.path.exists(path)
    is_input = exists and _READ_BESIDE_A_LOG.fullmatch(os.path.basename(real)) is not None
    for each in inputs:
        is_input |= real == os.path.realpath(each)
        with contextlib.suppress(OSError, ValueError):  # also catches a hard link, and `< file`
            is_input |= os.path.samestat(
                os.stat(path), os.fstat(sys.stdin.fileno()) if each == STDIN else os.stat(each)
            )
        is_input |= exists and not real.endswith(_PAGES) and real.startswith(os.path.join(os.path.realpath(each), ""))
    if is_input:
        raise RunlogError(f"{path} is an input, and inputs are never changed. Choose another name.")


@contextlib.contextmanager
def _removed_at_the_end(path: str) -> Iterator[None]:
    """Remove `path` on leaving, also when a signal ends the process, which by default runs no `finally`."""

    def remove() -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)

    def remove_and_die(number: int, _: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    names = ("SIGTERM", "SIGHUP", "SIGQUIT") if threading.current_thread() is threading.main_thread() else ()
    fatal = [each for each in signal.Signals if each.name in names and signal.getsignal(each) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, remove_and_die)
    try:
        yield
    finally:
        remove()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def _swapped_in(target: str) -> Iterator[IO[bytes]]:
    """Write a temporary file and rename it to `target`. It is never open to more users than the one it replaces."""
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:50]}.{os.urandom(4).hex()}.tmp")
    old = os.stat(target) if os.path.exists(target) else None
    with _removed_at_the_end(temporary):
        with open(temporary, "xb", opener=lambda path, flags: os.open(path, flags, 0o600 if old else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            with contextlib.suppress(OSError, AttributeError):  # only root may give a file away
                os.chown(temporary, -1, old.st_gid)
                os.chown(temporary, old.st_uid, -1)
            withheld = 0 if os.stat(temporary).st_gid == old.st_gid else stat.S_IRWXG
            os.chmod(temporary, stat.S_IMODE(old.st_mode) & ~withheld)
        os.replace(temporary, target)


@contextlib.contextmanager
def replacing(path: str, inputs: Iterable[str], force: bool) -> Iterator[IO[bytes]]:
    refuse_input(path, inputs)
    if os.path.lexists(path) and not force:
        raise RunlogError(f"{path} exists. Pass --force to replace it.")
    target = os.path.realpath(path)
    is_special = os.path.exists(target) and not os.path.isfile(target)  # a device or a pipe is written to, not replaced
    try:
        with open(target, "wb") if is_special else _swapped_in(target) as file:
            yield file
    except OSError as error:
        raise RunlogError(
            f"{path}: cannot write: {reason_of(error)}. Nothing was changed; choose another place."
        ) from error
