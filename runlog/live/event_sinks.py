"""Where a watch's events go beside the screen: the recording, and the alert command."""

import os
import re
from collections.abc import Callable

from runlog.analysis.outputs import refuse_input
from runlog.live.alerts import Alerts
from runlog.live.events import Event, Found
from runlog.model import strict_json
from runlog.model.errors import RunlogError, reason_of
from runlog.recording.appender import LineAppender
from runlog.recording.run_folder import LAUNCH_NAME

_OPENING = b'{"type": "start", "time": '
_EVENT = re.compile(rb'\{"type": ?"(?:start|gpu)", ?"(?:ti|index)')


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
                f"--record {record}: this file is no recording, so it is not changed. Choose another name."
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
            self._alerts.send(event.to_dict())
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
