"""The framing of event files: u64 length, its checksum, the payload, its checksum."""

import struct
from functools import cache

import google_crc32c
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from runlog.records.markers import Indices, Mask, Octets

HEADER_BYTES, FRAME_BYTES = 12, 16
SHORT_BYTES = 512  # a scalar's record is shorter than this


def checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def length_at(data: bytes, start: int) -> int | None:
    """Return the payload's length, if a sound header stands at `start`."""
    if start + HEADER_BYTES > len(data):
        return None
    length, check = struct.unpack_from("<QI", data, start)
    return int(length) if checksum(data[start : start + 8]) == check else None


def next_header(data: bytes, start: int) -> int | None:
    """Find the next sound header after damage. A length's upper four bytes are zero, which narrows the search."""
    while (zeros := data.find(b"\0\0\0\0", start + 4)) >= 0:
        start = zeros - 4
        if length_at(data, start) is not None:
            return start
        start += 1
    return None


@cache
def _header_checksums() -> NDArray[np.uint32]:
    return np.array([checksum(struct.pack("<Q", length)) for length in range(SHORT_BYTES)], np.uint32)


def short_records(data: bytes) -> tuple[Indices, Indices]:
    """Return the start and payload length of everything that looks like a short, whole record."""
    size = len(data) - FRAME_BYTES
    if size < 0:
        return np.empty(0, int), np.empty(0, int)
    zero = np.frombuffer(data, np.uint8) == 0
    pair = zero[:-1] & zero[1:]
    starts = np.flatnonzero(pair[2 : size + 3] & pair[4 : size + 5] & pair[6 : size + 7])
    lengths = np.ndarray(size + 1, "<u2", data, strides=1)[starts].astype(int)
    checks = np.ndarray(size + 1, "<u4", data, offset=8, strides=1)[starts]
    sound = (lengths < SHORT_BYTES) & (starts + lengths <= size)
    sound &= _header_checksums()[lengths % SHORT_BYTES] == checks
    return starts[sound], lengths[sound]


@cache
def _crc_tables() -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Return the tables that advance CRC-32C by one byte, and by two."""
    crc = np.arange(2**16, dtype=np.uint32)
    tables = []
    for _ in range(2):
        for _ in range(8):
            crc = (crc >> 1) ^ ((crc & 1) * np.uint32(0x82F63B78))
        tables.append(crc)
    return tables[0][:256], tables[1]


def payloads(data: bytes, starts: Indices, length: int) -> tuple[Octets, Mask]:
    """Return records of one length as rows of a matrix, and whether each one's checksum holds.

    The checksums are computed side by side, since a library call for each record would take most of the read.
    """
    rows = sliding_window_view(np.frombuffer(data, np.uint8), length + 4)[starts + HEADER_BYTES]
    by_byte, by_pair = _crc_tables()
    crc: NDArray[np.integer] = np.full(len(rows), 0xFFFFFFFF, np.uint32)
    for pair in np.ascontiguousarray(rows[:, : length - length % 2].view("<u2").T):
        crc = by_pair.take(crc.astype(np.uint16) ^ pair) ^ (crc >> 16)
    if length % 2:
        crc = by_byte.take(crc.astype(np.uint8) ^ rows[:, length - 1]) ^ (crc >> 8)
    crc = ~crc
    masked = (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)
    return rows[:, :length], masked == rows[:, length:].view("<u4")[:, 0]
