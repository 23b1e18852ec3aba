"""Reading a pickle without importing or running anything that it names."""

import io
import pickle
import pickletools
import re
from collections.abc import Iterator
from functools import cache
from typing import IO, Any, NoReturn

_SIZING_OPCODES = ("PUT", "LONG_BINPUT", "FRAME")
_ITEM_BYTES = {
    name: size
    for size, names in {
        1: "Byte Char Bool QInt8 QUInt8 Untyped",
        2: "Half BFloat16 Short",
        4: "Float Int QInt32",
        8: "Double Long ComplexFloat",
        16: "ComplexDouble",
    }.items()
    for name in names.split()
}


def tokens(stream: IO[bytes]) -> Iterator[tuple[str, Any, int]]:
    """Yield each opcode's name, its text or number if it pushes one, and its depth. Raise ValueError at damage."""
    memo: dict[int, Any] = {}
    depth, value = 0, None
    for opcode, argument, _ in pickletools.genops(stream):
        name = opcode.name
        if name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = value
        elif name != "FRAME":
            depth += (name == "MARK") - (pickletools.markobject in opcode.stack_before)
            value = memo.get(argument) if name.endswith("GET") else argument  # type: ignore[arg-type]
            value = value if isinstance(value, str | int) and name != "PROTO" else None
            yield name, value, depth


def outer_numbers(stream: IO[bytes]) -> dict[str, int]:
    """Return the whole numbers of the outermost dictionary, by key."""
    found: dict[str, int] = {}
    key, last = None, None
    for name, value, depth in tokens(stream):
        if name == "SETITEM" and depth and last:  # that was the only item of an inner dictionary
            del found[last]
        last = None
        if isinstance(key, str) and type(value) is int and depth <= 1 and key not in found:
            found[last := key] = value
        key = value
    return found


def numbers_after(stream: IO[bytes], section: str) -> Iterator[tuple[str, int]]:
    """Yield each key that has a whole number, at any depth, from the key `section` to the pickle's end."""
    key, has_begun = None, False
    for _, value, _ in tokens(stream):
        has_begun = has_begun or value == section
        if has_begun and isinstance(key, str) and type(value) is int:
            yield key, value
        key = value


def storage_bytes(stream: IO[bytes]) -> list[int] | None:
    """Return the size of each storage in a legacy `torch.save` pickle, or None if a type is unknown."""
    sizes: dict[str, int | None] = {}
    parts: list[Any] | None = None  # of ("storage", type, key, device, elements, view)
    for name, value, _ in tokens(stream):
        if value == "storage":
            parts = []
        elif name == "BINPERSID" and parts:
            kind, key, _, elements = [each for each in parts if not str(each).endswith(("torch", ".cuda"))][:4]
            item_bytes = _ITEM_BYTES.get(str(kind).split()[-1].removesuffix("Storage"))
            sizes[key], parts = item_bytes and item_bytes * int(elements), None
        elif parts is not None and value is not None and len(parts) < 8:
            parts.append(value)
    return None if None in sizes.values() else [size or 0 for size in sizes.values()]


class Inert:
    """Stands in for every class and function. It only remembers what it was given."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        instance = super().__new__(cls)
        instance.arguments = arguments
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Let an OrderedDict, or any other mapping, be filled."""
        if not isinstance(self.state, dict):
            self.state = {}
        self.state[key] = value


class NamesCode(ValueError):
    """A pickle that should hold only plain data names a class or a function."""


class Damaged(ValueError):
    """A pickle is cut or malformed. `parts` are the containers and texts that were begun before that, in order."""

    def __init__(self, reason: str, offset: int, parts: list[Any]) -> None:
        super().__init__(reason)
        self.offset, self.parts = offset, parts


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"name": name})


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise NamesCode(f"{module}.{name}"[:80])


@cache
def _harmless_opcodes() -> re.Pattern[bytes]:
    """Match a stretch of opcodes that state no large length. That is far quicker than `genops`."""
    by_length: dict[int, bytes] = {}
    for opcode in pickletools.opcodes:
        length = opcode.arg.n if opcode.arg else 0
        if length >= 0 and opcode.name not in ("STOP", *_SIZING_OPCODES):
            by_length[length] = by_length.get(length, b"") + re.escape(opcode.code.encode("latin-1"))
    fixed = [b"[%b].{%d}" % (codes, length) for length, codes in sorted(by_length.items())]
    counted = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(256))
    short = b"[%b%b](?:%b)" % (pickle.LONG1, pickle.SHORT_BINUNICODE, counted)
    return re.compile(b"(?:%b)*+" % b"|".join([*fixed, short]), re.DOTALL)


def _sound_length(data: bytes) -> int:
    """Count the bytes that are safe to unpickle: the unpickler sizes buffers by numbers that it does not check."""
    stream, end = io.BytesIO(data), 0
    while stretch := _harmless_opcodes().match(data, end):
        end = stream.seek(stretch.end())
        try:
            opcode, argument, _ = next(pickletools.genops(stream))
        except ValueError:
            break
        if opcode.name in _SIZING_OPCODES and not (type(argument) is int and argument <= len(data)):
            break
        end = stream.tell()
        if opcode.name == "STOP":
            break
    return end


def _load(data: bytes, unpickler_type: type[pickle.Unpickler]) -> Any:
    length = _sound_length(data)
    unpickler = unpickler_type(io.BytesIO(data[:length]))
    try:
        return unpickler.load()
    except NamesCode:
        raise
    except Exception as error:  # a damaged pickle raises nearly anything
        raise Damaged(str(error), length, list(unpickler.memo.copy().values())) from None


def load_inert(data: bytes) -> Any:
    """Unpickle with `Inert` for every class and function. Raise `Damaged` for anything but a whole pickle."""
    return _load(data, _InertUnpickler)


def load_plain(data: bytes) -> Any:
    """Unpickle numbers, texts and containers. Raise `NamesCode` for anything else, or `Damaged`."""
    return _load(data, _PlainUnpickler)
