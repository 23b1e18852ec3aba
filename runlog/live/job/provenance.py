"""Finding the commit and the versions that a job runs, beside it and without running any of its code."""

import contextlib
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence

import psutil

from runlog.model.provenance import PACKAGES, PYTHON

_PATIENCE_S, _LAST_WAIT_S = 30, 2
# A script may activate an environment or fetch data before it starts Python, so the job is looked at again and again.
_WAITS_S = [0.05 * 2**each for each in range(15)]
_GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_ASK_PYTHON = r"import sys; print('\n'.join(['version ' + sys.version.split()[0]] + sys.path))"
_INSTALLED = re.compile(r"(\w+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")


def _output(words: Sequence[str], environment: Mapping[str, str], folder: str = ".") -> str | None:
    """Run a command away from the job's terminal and signals, and return its output if it succeeds."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            words,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd=folder,
            timeout=_PATIENCE_S,
            start_new_session=True,
        ).decode(errors="replace")
    return None


def commit_of(command: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Describe the repository that tracks the command's script, or else the one around the working directory."""
    scripts = [os.path.abspath(word) for word in command if word.endswith((".py", ".sh")) and os.path.isfile(word)]
    folder = "."
    if scripts and _output([*_GIT, "ls-files", scripts[0]], environment, os.path.dirname(scripts[0])):
        folder = os.path.dirname(scripts[0])

    def git(*words: str) -> str | None:
        return _output([*_GIT, *words], environment, folder)

    if not (commit := git("rev-parse", "--verify", "HEAD")):
        return {}
    # To compare a file, git would run the repository's filters on it.
    filters = git("config", "--name-only", "--get-regexp", r"^filter\..*\.(clean|process|required)$") or ""
    blanks = [word for name in filters.splitlines() for word in ("-c", f"{name}=")]
    changes = git(*blanks, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty")
    return {"git_commit": commit.strip()} | ({} if changes is None else {"git_dirty": str(bool(changes)).lower()})


def versions_of(python: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Ask an interpreter where it looks for packages, and read their versions from the names of folders there."""
    said = re.search(r"^version (\S+)\n(.*)", _output([python, "-c", _ASK_PYTHON], environment) or "", re.M | re.S)
    if not said:
        return {}
    found: dict[str, str] = {}
    for folder in filter(None, said[2].splitlines()):
        with contextlib.suppress(OSError):
            named = filter(None, map(_INSTALLED.fullmatch, os.listdir(folder)))
            found = {each[1].lower(): each[2] for each in named} | found
    return {"python": said[1]} | {name: found[name] for name in PACKAGES if name in found}


def _largest_python(processes: Sequence[psutil.Process]) -> tuple[str, dict[str, str]] | None:
    """Return the interpreter and the environment of the Python that trains, which is larger than its launcher."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            if PYTHON.fullmatch(os.path.basename(name := process.cmdline()[0])):
                environment = process.environ()
                path = (
                    os.path.join(process.cwd(), name)
                    if "/" in name
                    else shutil.which(name, path=environment.get("PATH"))
                )
                if path and os.path.samefile(path, process.exe()) and _is_outside_a_container(process):
                    found.append((process.memory_info().rss, path, environment))
    return max(found, key=lambda each: each[0])[1:] if found else None


def _is_outside_a_container(process: psutil.Process) -> bool:
    return not psutil.LINUX or os.path.samefile(f"/proc/{process.pid}/root", "/")


class Provenance:
    """Notes the job's tags from a thread."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        processes: Callable[[], Sequence[psutil.Process]],
        note: Callable[..., None],
    ) -> None:
        self._command, self._environment, self._processes, self._note = command, environment, processes, note
        self._is_over = threading.Event()
        self._threads = [
            threading.Thread(target=each, daemon=True) for each in (self._note_commit, self._note_versions)
        ]
        for thread in self._threads:
            thread.start()

    def _note_commit(self) -> None:
        self._note("commit", tags=commit_of(self._command, self._environment))

    def _note_versions(self) -> None:
        if PYTHON.fullmatch(os.path.basename(self._command[0])):
            self._note("versions", tags=versions_of(self._command[0], self._environment))
            return
        known = None
        for wait_s in _WAITS_S:
            if (found := _largest_python(self._processes())) and found[0] != known:
                known = found[0]
                self._note("versions", tags=versions_of(*found))
            if self._is_over.wait(wait_s):
                return

    def finish(self) -> None:
        self._is_over.set()
        for thread in self._threads:
            thread.join(_LAST_WAIT_S)
