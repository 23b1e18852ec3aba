"""What `runlog watch --record` writes."""

import re
from typing import Any

from runlog.model.errors import RunlogError
from runlog.model.telemetry import RECORDING_SCHEMA, SAMPLE_KEYS, GpuSample
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import EventDecoder

_EVENT = re.compile(r'"type": ?"(?:start".*"schema"|gpu".*"index")')
_LISTS = {"throttle": str, "xids": int}
_SCALARS = {"uuid": str, "name": str, "visible": bool, "lost": bool}


def detect(head: Head) -> bool:
    return any(_EVENT.search(line) for line in head.opening[:3])


def _checked(key: str, value: Any) -> Any:
    """Return the value if its type suits the key, or else None."""
    if key in _LISTS:
        return [each for each in value if type(each) is _LISTS[key]] if isinstance(value, list) else None
    if key in _SCALARS:
        return value if type(value) is _SCALARS[key] else None
    return value if type(value) in (int, float) and abs(value) < 1e30 else None  # NaN fails too


class RecordingDecoder(EventDecoder):
    format = "recording"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.log.is_step_log = False
        self._after_start = False

    def take_event(self, event: dict[str, Any], line: int) -> None:
        if event.get("type") == "start":
            if event.get("schema") != RECORDING_SCHEMA:
                raise RunlogError(
                    f"{self.log.source}:{line}: this recording has schema {event.get('schema')!r}, "
                    f"and this runlog reads {RECORDING_SCHEMA}. Upgrade runlog."
                )
            self._after_start = True
        elif event.get("type") == "gpu":
            values = {key: _checked(key, event.get(key)) for key in SAMPLE_KEYS}
            if type(values["index"]) is not int:
                self.flaw("unreadable-line", "the sample has no GPU index", line)
                return
            self.log.add_sample(GpuSample(**values, after_gap=self._after_start))
            self._after_start = False
