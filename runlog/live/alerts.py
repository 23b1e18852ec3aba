"""Running the user's `--on-alert` command, without ever holding up sampling."""

import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from runlog.model import strict_json
from runlog.model.errors import reason_of

_AT_ONCE = 4
_STDERR = 2


class Alerts:
    def __init__(self, command: str, say: Callable[[str], None]) -> None:
        self._command, self._say = command, say
        self._pool = ThreadPoolExecutor(_AT_ONCE, "runlog-alert")

    def send(self, finding: dict[str, object]) -> None:
        self._pool.submit(self._run, f"{strict_json.dumps(finding)}\n".encode())

    def _run(self, payload: bytes) -> None:
        """Text from the log reaches the command on its standard input only. Its own session spares it a Ctrl-C."""
        try:
            done = subprocess.run(
                self._command, shell=True, input=payload, stdout=_STDERR, start_new_session=True, check=False
            )
        except OSError as error:
            self._say(f"--on-alert could not start: {reason_of(error)}.")
        else:
            if done.returncode:
                self._say(f"--on-alert exited with status {done.returncode}.")

    def wait(self) -> None:
        self._pool.shutdown()
