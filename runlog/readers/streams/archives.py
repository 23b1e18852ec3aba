"""Telling archives, and files that are packed in a way which runlog does not unpack, from their first bytes."""

import re
from typing import NamedTuple

from runlog.model.errors import RunlogError
from runlog.readers.streams.content import Head

START_BYTES = 512


class Packing(NamedTuple):
    description: str
    command: str  # that unpacks it
    magic: bytes  # a pattern


_PACKINGS = (
    Packing("a tar archive", "tar -xf", rb".{148}[ 0-7]{6}[\0 0-7][\0 ].{101}(?:ustar[\0 ]|(?<=\0)\0{8})"),
    Packing("a zip archive", "unzip", rb"PK(?:\x03\x04|\x05\x06|\x07\x08)"),
    Packing("a 7-Zip archive", "7z x", rb"7z\xbc\xaf\x27\x1c"),
    Packing("a RAR archive", "unrar x", rb"Rar!\x1a\x07"),
    Packing("a cpio archive", "cpio -id <", rb"07070[127][0-9A-Fa-f]{70}"),
    Packing("an xz archive", "xz -dk", rb"\xfd7zXZ\0"),
    Packing("an lzma archive", "xz -dk", rb"\x5d\0\0..\xff{8}"),
    Packing("a bzip2 archive", "bzip2 -dk", rb"BZh[1-9]1AY&SY"),
    Packing("an LZ4 archive", "lz4 -d", rb"\x04\x22\x4d\x18"),
)
_TAR_NAME = re.compile(r"\.(tar\.\w+|t[xl]z|tbz2?)$", re.IGNORECASE)
# torch.save writes a zip, whatever the file is called. Its first member is one of these, in a folder.
_TORCH = re.compile(
    rb"PK\x03\x04.{26}[^/]*/(?:data\.pkl|(?:data/\d+|version|byteorder|\.format_version)(?![./_-])|\.data/)", re.DOTALL
)


def packing_of(name: str, start: bytes) -> Packing | None:
    found = next((each for each in _PACKINGS if re.match(each.magic, start, re.DOTALL)), None)
    if found is None or _TORCH.match(start):
        return None
    return _PACKINGS[0] if _TAR_NAME.search(name) else found


def refuse(head: Head) -> None:
    """Raise an error for an archive, whose members would otherwise read as one log with damage between them."""
    if packing := packing_of(head.name, head.data[:START_BYTES]):
        raise RunlogError(
            f"{head.name}: this is {packing.description}, which runlog does not read. "
            f"Unpack it with `{packing.command} FILE`, and name the folder or log that comes out."
        )
