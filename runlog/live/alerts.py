"""Running the user's `--on-alert` command, without ever holding up sampling."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from runlog.model import strict_json
from runlog.model.errors import reason_of
from runlog.model.units import plural

PATIENCE_S = 10  # for commands that are still running when runlog has been told to stop, or its job has ended
_AT_ONCE = 4
_STDERR = 2


class Alerts:
    def __init__(self, command: str, environment: Mapping[str, str], say: Callable[[str], None]) -> None:
        self._command, self._environment, self._say = command, environment, say
        self._pool = ThreadPoolExecutor(_AT_ONCE, "runlog-alert")
        self._sent: list[Future[None]] = []
        self._running: set[int] = set()
        self._has_given_up = False

    def send(self, finding: dict[str, object]) -> None:
        payload = f"{strict_json.dumps(finding)}\n".encode()
        self._sent = [each for each in self._sent if not each.done()]
        # Commands that hang must not keep the gravest news waiting.
        pool = ThreadPoolExecutor(1) if finding.get("rule") in ("run-status", "stall") else self._pool
        self._sent.append(pool.submit(self._run, payload))

    def _run(self, payload: bytes) -> None:
        """Run the command, with the log's text on its standard input only. Its own session spares it a Ctrl-C."""
        try:
            process = subprocess.Popen(
                self._command,
                shell=True,
                stdin=subprocess.PIPE,
                stdout=_STDERR,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            self._say(f"--on-alert could not start: {reason_of(error)}.")
            return
        self._running.add(process.pid)
        process.communicate(payload)
        self._running.discard(process.pid)
        if process.returncode and not self._has_given_up:
            self._say(f"--on-alert exited with status {process.returncode}.")

    def wait(self, is_out_of_time: Callable[[], bool]) -> None:
        while unfinished := wait(self._sent, 0.05).not_done:
            if is_out_of_time():
                self._has_given_up = True
                self._pool.shutdown(wait=False, cancel_futures=True)
                for pid in list(self._running):
                    with contextlib.suppress(OSError):
                        os.killpg(pid, signal.SIGTERM)
                self._say(f"Stopped {plural(len(unfinished), '--on-alert command')} that had not finished.")
                return
