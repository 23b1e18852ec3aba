"""Where a watch's events go beside the screen: the recording, and the `--on-alert` command."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from runlog.analysis.outputs import refuse_input
from runlog.live.events import Event, Found
from runlog.model import strict_json
from runlog.model.errors import RunlogError, reason_of
from runlog.model.units import plural
from runlog.readers.run_folder.outcome import CAUSE_OF_RULE
from runlog.recording.appender import LineAppender
from runlog.recording.run_folder import LAUNCH_NAME

PATIENCE_S = 10  # for commands that are still running when runlog has been told to stop, or its job has ended
_AT_ONCE = 4
_STDERR = 2
_OPENING = b'{"type": "start", "time": '
_EVENT = re.compile(rb'\{"type": ?"(?:start|gpu)", ?"(?:ti|index)')


class Alerts:
    """Runs the user's command without ever holding up sampling. `run` names the run of a finding that names none."""

    def __init__(
        self, command: str, environment: Mapping[str, str], say: Callable[[str], None], run: str | None = None
    ) -> None:
        self._command, self._environment, self._say, self._run_name = command, environment, say, run
        self._pool = ThreadPoolExecutor(_AT_ONCE, "runlog-alert")
        self._sent: list[Future[None]] = []
        self._running: set[int] = set()
        self._has_given_up = False

    def send(self, event: Found, **facts: object) -> None:
        finding, run, host = event.finding, event.run or self._run_name, event.host or socket.gethostname()
        cause = event.cause or CAUSE_OF_RULE.get(finding.rule, finding.rule)
        text = f"{run} on {host}" if run else host
        names = {"run": run, "host": host, "cause": cause, "text": f"{text}: {cause}: {finding.message}"}
        payload = f"{strict_json.dumps(event.to_dict() | names | facts)}\n".encode()
        self._sent = [each for each in self._sent if not each.done()]
        # Commands that hang must not keep the gravest news waiting.
        pool = ThreadPoolExecutor(1) if finding.rule in ("run-status", "stall", "restart") else self._pool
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


def event_line(event: Event) -> str:
    return strict_json.dumps(event.to_dict())


def _require_recording(record: str, inputs: list[str]) -> None:
    """Refuse to append to anything but a recording, since a run may read more files than were named."""
    refuse_input(record, [each for each in inputs if not os.path.isdir(each)])
    if LAUNCH_NAME.fullmatch(os.path.basename(os.path.dirname(os.path.realpath(record)))):
        raise RunlogError(f"{record} is part of a run folder, and inputs are never changed. Choose another name.")
    if os.path.isfile(record) and not record.startswith("/dev/"):
        with open(record, "rb") as file:
            head = file.read(len(_OPENING) + 8)
        if not head:  # a log that has no line yet looks the same
            refuse_input(record, inputs)
        elif not (_EVENT.match(head) or _OPENING.startswith(head.rstrip()[: len(_OPENING)])):
            raise RunlogError(
                f"--record {record}: this file is not a recording, so it is not changed. Choose another name."
            )


class EventSinks:
    """Records events and sends alerts. A full disk costs samples and the exit code, but never the watch."""

    def __init__(
        self, record: str | None, alerts: Alerts | None, inputs: list[str], say: Callable[[str], None]
    ) -> None:
        self._record, self._alerts, self._say, self.has_lost_events = record, alerts, say, False
        self._appender: LineAppender | None = None
        if record:
            try:
                _require_recording(record, inputs)
                self._appender = LineAppender(record)
            except OSError as error:
                raise RunlogError(f"--record {record}: {reason_of(error)}. Choose another place.") from error

    def take(self, event: Event) -> None:
        if self._alerts and isinstance(event, Found) and event.finding.reaches("warning"):
            self._alerts.send(event)
        try:
            if self._appender:
                self._appender.append(event_line(event))
        except OSError as error:
            if not self.has_lost_events:
                self._say(f"--record {self._record}: {reason_of(error)}, so samples are being lost. Free some space.")
            self.has_lost_events = True

    def close(self) -> None:
        if self._appender:
            self._appender.close()
