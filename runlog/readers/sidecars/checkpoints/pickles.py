"""Reading a pickle without importing or running anything that it names."""

import io
import pickle
import pickletools
from collections.abc import Iterator
from typing import IO, Any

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


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"name": name})


def load_inert(data: bytes) -> Any:
    """Unpickle with `Inert` for every class and function. Raise ValueError for anything but a plain, whole pickle."""
    try:
        # The unpickler sizes buffers by lengths and memo indices that it has not checked against the input.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and not (type(argument) is int and argument <= len(data)):
                raise ValueError("a length is beyond the end")
        return _Unpickler(io.BytesIO(data)).load()
    except Exception as error:  # a damaged pickle raises nearly anything
        raise ValueError(str(error)) from None
