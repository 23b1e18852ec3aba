"""Decoding bytes as they come, before there are enough of them to be sure of their format."""

import io
from collections.abc import Callable

from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers import formats
from runlog.readers.json.lines import opens_with_records
from runlog.readers.streams import archives
from runlog.readers.streams.content import HEAD_BYTES, STDIN, Content, Head, display_name, is_compressed
from runlog.readers.streams.decoder import Decoder
from runlog.records.log import Log
from runlog.records.table import TooManyKeys

_SMALL_BYTES = 4096

Chooser = Callable[[Head, str | None], formats.Format | None]


class Stream:
    """Turns arriving bytes into logs. A short head can mislead, so the format is detected again as the head fills."""

    def __init__(self, path: str, reading: ReadOptions, choose: Chooser = formats.choose) -> None:
        self._name, self._reading, self._choose = display_name(path), reading, choose
        self._early = b""  # everything so far, until the head is full
        self._examined_bytes, self._is_sure = 0, False
        self._decoder: Decoder | None = None
        self.appends = True  # false for a format that must be read whole

    @property
    def is_settled(self) -> bool:
        return self._examined_bytes >= HEAD_BYTES or self._is_sure

    def feed(self, data: bytes) -> None:
        try:
            if not self.is_settled:
                self._early += data
                if len(self._early) < _SMALL_BYTES or len(self._early) >= min(2 * self._examined_bytes, HEAD_BYTES):
                    return self._choose_format()
            if self._decoder:
                self._decoder.feed(data)
        except TooManyKeys as error:
            raise RunlogError(f"{self._name}: {error}") from None

    def _choose_format(self) -> None:
        head = Head(self._name, self._early, self._reading.dialects)
        self._examined_bytes, self._decoder = len(self._early), None
        if is_compressed(self._early):
            archives.refuse(Head(self._name, Content(STDIN, io.BytesIO(self._early), None, ()).head.data))
        chosen = self._choose(head, self._reading.format)
        self.appends = not is_compressed(self._early) and (chosen is None or chosen.appends)
        if self.appends and chosen is None and len(self._early.strip(b" \t\r\n\0")) >= 64:
            raise formats.unknown(head)
        if self.appends and chosen and (self._reading.format is None or b"\n" in self._early or len(self._early) > 8):
            self._decoder = chosen.decoder(head)
            self._decoder.feed(self._early)
            # This spares each of many rank files its copy of the head, and being decoded again and again.
            self._is_sure = chosen is formats.JSONL and opens_with_records(head)
        if self.is_settled:
            self._early = b""

    def logs(self) -> list[Log]:
        return self._decoder.logs() if self._decoder else []

    def finish(self) -> None:
        if len(self._early) > self._examined_bytes:
            self._choose_format()
        if self._decoder:
            self._decoder.finish()
