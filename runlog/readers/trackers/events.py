"""The scalars and hparams in TensorBoard events.

Protobuf reads one event at a time, and NumPy reads many events of one layout at once.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from runlog.readers.trackers.protobuf import DecodeError, message_class
from runlog.records.log import as_params
from runlog.records.markers import Floats, Indices, Mask, Octets

HPARAMS_TAG = b"_hparams_/session_start_info"

_RAW_TYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}  # by TensorFlow's dtype number
_BFLOAT16 = 14
_STEP_AT = 10  # after the wall time's tag and eight bytes, and the step's tag


def _tensor_value(tensor: Any) -> float | None:
    if any(dim.size != 1 for dim in tensor.shape.dims):
        return None
    listed = [*tensor.floats, *tensor.doubles, *tensor.ints, *tensor.longs]
    raw = struct.pack("<H", tensor.halves[0] & 0xFFFF) if tensor.halves else tensor.content
    if listed:
        return float(listed[0]) if len(listed) == 1 else None
    dtype = _RAW_TYPES.get(tensor.dtype)
    if tensor.dtype == _BFLOAT16:  # the upper half of a float32
        dtype, raw = "<f4", b"\0\0" + raw
    return float(np.frombuffer(raw, dtype)[0]) if dtype and len(raw) == np.dtype(dtype).itemsize else None


def scalars(payload: bytes) -> list[tuple[bytes, float, float, float]]:
    """Return the tag, step, value and time of each scalar in one event, or raise `DecodeError`."""
    event = message_class("Event").FromString(payload)
    found = []
    for entry in event.summary.values:
        value = entry.simple_value if entry.HasField("simple_value") else _tensor_value(entry.tensor)
        if value is not None:
            found.append((entry.tag, float(event.step), value, event.wall_time))
    return found


@dataclass(frozen=True)
class EventLayout:
    """Where one scalar event keeps its step, tag and value. Events that match in every other byte share it."""

    template: Octets
    step_bytes: int
    tag: slice
    value: slice

    @classmethod
    def of(cls, payload: bytes) -> "EventLayout | None":
        try:
            found = scalars(payload)
        except DecodeError:
            return None
        if len(found) != 1 or payload[0] != 0x09 or payload[_STEP_AT - 1 : _STEP_AT] != b"\x10":
            return None
        tag = found[0][0]
        step_bytes = next((at + 1 for at, byte in enumerate(payload[_STEP_AT : _STEP_AT + 7]) if byte < 0x80), 0)
        tag_at = payload.find(b"\n" + bytes([len(tag) % 128]) + tag, _STEP_AT + step_bytes) + 2
        if not step_bytes or not tag or tag_at < 2:
            return None
        # The value stands wherever writing a probe changes it, and nothing else.
        for start, code in product(range(tag_at + len(tag), len(payload)), "fd"):
            probe = struct.pack("<" + code, 1234.5678)
            try:
                altered = scalars(payload[:start] + probe + payload[start + len(probe) :])
            except DecodeError:
                continue
            if [each[:3] for each in altered] == [(*found[0][:2], struct.unpack("<" + code, probe)[0])]:
                spans = slice(tag_at, tag_at + len(tag)), slice(start, start + len(probe))
                return cls(np.frombuffer(payload, np.uint8), step_bytes, *spans)
        return None

    def matches(self, rows: Octets) -> Mask:
        fixed = np.full(len(self.template), 0xFF, np.uint8)
        fixed[1 : _STEP_AT - 1] = fixed[self.tag] = fixed[self.value] = 0
        fixed[_STEP_AT : _STEP_AT + self.step_bytes] = 0x80  # only the bit that says another byte follows
        differs = np.zeros(len(rows), np.uint8)
        for at in np.flatnonzero(fixed):
            differs |= (rows[:, at] ^ self.template[at]) & fixed[at]
        return np.asarray(differs == 0)

    def extract(self, rows: Octets) -> Iterator[tuple[bytes, Indices, Floats]]:
        """Yield each tag with the rows that have it, and their steps, values and times."""
        points = np.zeros((3, len(rows)))
        for at in range(self.step_bytes):
            points[0] += (rows[:, _STEP_AT + at] & 0x7F) * 128.0**at
        with np.errstate(invalid="ignore"):  # a signalling NaN
            points[1] = rows[:, self.value].view(f"<f{self.value.stop - self.value.start}")[:, 0]
        points[2] = rows[:, 1 : _STEP_AT - 1].view("<f8")[:, 0]
        tags = np.ascontiguousarray(rows[:, self.tag])
        names = tags.view(f"S{tags.shape[1]}")[:, 0]
        if (tags == tags[0]).all():
            yield tags[0].tobytes(), np.arange(len(rows)), points
            return
        order = np.argsort(names, kind="stable")
        ends = [*(np.flatnonzero(names[order][1:] != names[order][:-1]) + 1).tolist(), len(order)]
        points, packed, width = points[:, order], tags[order].tobytes(), tags.shape[1]
        for start, end in zip([0, *ends], ends):
            yield packed[start * width : (start + 1) * width], order[start:end], points[:, start:end]


def _plain(value: Any) -> Any:
    """Convert a protobuf value to Python. Every number is stored as a double, so a whole one becomes an int."""
    if value.HasField("number"):
        return int(value.number) if value.number.is_integer() and abs(value.number) < 2**53 else value.number
    if value.HasField("text"):
        return value.text.decode(errors="replace")
    if value.HasField("object"):
        return _by_name(value.object)
    if value.HasField("list"):
        return list(map(_plain, value.list.values))
    return value.flag if value.HasField("flag") else None


def _by_name(message: Any) -> dict[str, Any]:
    return {each.name.decode(errors="replace"): _plain(each.value) for each in message.entries}


def hparams(payload: bytes) -> dict[str, str]:
    """Return the params that the hparams plugin keeps in an event, or raise `DecodeError`."""
    params: dict[str, str] = {}
    for entry in message_class("Event").FromString(payload).summary.values:
        if entry.tag == HPARAMS_TAG:
            session = message_class("Hparams").FromString(entry.metadata.plugin.content).session
            params |= as_params(dict(sorted(_by_name(session).items())))
    return params
