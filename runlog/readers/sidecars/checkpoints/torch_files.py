"""One file of `torch.save`: a zip archive, or before PyTorch 1.6 a row of pickles and then the tensors' bytes."""

import io
import itertools
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import IO

from runlog.model import limits
from runlog.model.errors import reason_of
from runlog.readers.sidecars.checkpoints import files
from runlog.readers.sidecars.checkpoints.files import Damaged
from runlog.readers.streams import pickles

_ZIP = b"PK\x03\x04"
_LEGACY = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_LARGEST_PICKLE_BYTES = 4 * 2**20  # that is looked into; a model's is under 1 MiB
_STEP_KEYS = ("global_step", "global_steps", "step", "iter_num", "iteration", "iter", "num_updates", "completed_steps")


@dataclass(frozen=True)
class TorchFile:
    storages: list[int] | None = None  # the bytes of each
    pickle: bytes = b""

    @property
    def has_optimizer(self) -> bool:
        return b"param_groups" in self.pickle

    def _nested(self, section: str, key: str) -> list[int]:
        """List the values of `key` from `section` on."""
        if section.encode() not in self.pickle:
            return []
        try:
            return [value for name, value in pickles.numbers_after(io.BytesIO(self.pickle), section) if name == key]
        except ValueError:
            return []

    def batches(self) -> tuple[int | None, int | None]:
        """Return Lightning's counts of all its batches, and of those after which an optimizer stepped."""
        every = self._nested("epoch_loop.batch_progress", "processed")
        stepped = self._nested("epoch_loop.state_dict", "_batches_that_stepped")
        return next(iter(every), None), next(iter(stepped), None)

    def best_name(self) -> str | None:
        """Name the file that Lightning's callbacks call the best, or give "" if they do not agree on one.

        A callback that monitors nothing, or a counter, gives that title to its latest file.
        """
        if b"best_model_path" not in self.pickle:
            return None
        names, monitor = set(), None
        try:
            for (_, key, _), (_, value, _) in itertools.pairwise(pickles.tokens(io.BytesIO(self.pickle))):
                if key == "monitor":
                    monitor = value
                elif key == "best_model_path" and value and monitor not in (None, "epoch", *_STEP_KEYS):
                    names.add(PureWindowsPath(str(value)).name)  # which takes either kind of slash
        except ValueError:
            return None
        return names.pop() if len(names) == 1 else ""

    def position(self) -> tuple[int | None, int | None, bool]:
        """Return the stored step and epoch, and whether the step's key says that it counts through all epochs."""
        try:
            found = pickles.outer_numbers(io.BytesIO(self.pickle))
        except ValueError:
            return None, None, False
        if updates := self._nested("optimizer_history", "num_updates"):  # fairseq's, one for each optimizer it has had
            return updates[-1], None, True
        key = next((key for key in _STEP_KEYS if found.get(key, -1) >= 0), "")
        epoch = found["epoch"] if found.get("epoch", -1) >= 0 else None  # a finished YOLO run stores -1
        if epoch is not None and b"ultralytics" in self.pickle:  # Ultralytics stores from 0, and logs from 1
            epoch += 1
        return found[key] if key else None, epoch, key not in ("", "step", "iter", "iteration")


class _Bounded(io.BufferedReader):
    """Refuses a huge read. A damaged length may claim gigabytes, which zipfile and pickletools would read."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > limits.HEADER_BYTES:
            raise ValueError("a length is too large")
        return super().read(size)


def is_safetensors(start: bytes) -> bool:
    return start[5:9] == b"\0\0\0{"


def is_torch(start: bytes) -> bool:
    return (start.startswith(_ZIP) and b"data" in start[30:300]) or (
        start.startswith(_PICKLES) and _LEGACY in start[:30]
    )


def is_known(path: str) -> bool:
    """Tell whether the file begins as saved state does. Token data, for one, does not."""
    try:
        start = files.read_start(path, 16)
    except Damaged:
        return True  # `read` says why it cannot be opened
    return (
        start.startswith(_ZIP)
        or is_safetensors(start)
        or (start.startswith(_PICKLES) and not path.endswith(".bin"))
        or _LEGACY[:3] in start
    )


def _read_zip(file: IO[bytes], path: str) -> TorchFile:
    """Read the directory, which is written last, and find the last entry, since a failed copy can leave a hole."""
    try:
        archive = zipfile.ZipFile(file)
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        if entries[0].header_offset:
            raise ValueError
        archive.open(entries[-1]).close()
        # torch can be told to write no checksums.
        small = [each for each in entries if each.CRC and each.file_size <= _LARGEST_PICKLE_BYTES]
        pickle = next((archive.read(each) for each in small if each.filename.endswith("/data.pkl")), b"")
    except (zipfile.BadZipFile, zlib.error, ValueError, IndexError, EOFError, RuntimeError, OverflowError):
        reason = f"the file is cut short or damaged: its {files.size_of(path):,} bytes are not a complete zip archive"
        raise Damaged("corrupt", path, reason) from None
    return TorchFile([each.file_size for each in entries if each.filename.split("/")[1:-1] == ["data"]], pickle)


def _skip_pickle(file: IO[bytes]) -> None:
    for _ in pickles.tokens(file):
        pass


def _read_legacy(file: IO[bytes], path: str) -> TorchFile:
    """Read the format from before PyTorch 1.6.

    It holds a magic number, a version, the machine, the object, its storages' keys, and each storage after its length.
    """
    size = files.size_of(path)
    try:
        for _ in range(3):
            _skip_pickle(file)
        start, storages, end = file.tell(), pickles.storage_bytes(file), file.tell()
        _skip_pickle(file)
    except (ValueError, IndexError):
        raise Damaged("corrupt", path, f"the file is cut short or damaged, at {size:,} bytes") from None
    if storages is not None and size < (wanted := file.tell() + sum(storages) + 8 * len(storages)):
        raise Damaged("corrupt", path, f"the file is cut short: {size:,} bytes where {wanted:,} are needed")
    file.seek(start)
    return TorchFile(storages, file.read(end - start) if end - start <= _LARGEST_PICKLE_BYTES else b"")


def read(path: str) -> TorchFile:
    """Read the file's structure, or raise `Damaged`."""
    size, start = files.size_of(path), files.read_start(path, 30)
    if path.endswith(".safetensors") or is_safetensors(start):
        return TorchFile([tensor.size_bytes for tensor in files.read_safetensors(path).values()])
    try:
        with _Bounded(io.FileIO(path)) as file:
            if start.startswith(_ZIP):
                return _read_zip(file, path)
            if start.startswith(_PICKLES) and _LEGACY in start:
                return _read_legacy(file, path)
            file.seek(max(0, size - 1))
            if start.startswith(_PICKLES) and file.read(1) == b".":  # a plain pickle ends with STOP
                return TorchFile()
    except OSError as error:
        raise Damaged("corrupt", path, f"the file cannot be read: {reason_of(error)}") from error
    if size < 16 or start.startswith(_PICKLES):
        raise Damaged("corrupt", path, f"the file is cut short, at {size:,} bytes")
    raise Damaged("corrupt", path, "the file does not begin like a torch.save file")
