"""The scratch disk: a private folder on it, and arrays that live there and not in memory. Nothing on it must last."""

import contextlib
import errno
import fcntl
import logging
import mmap
import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

MOST_BYTES_IN_MEMORY = 32 << 20  # of one array


def temporary_root() -> Path | None:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:  # nothing can be written
        return None


@contextlib.contextmanager
def own_folder(scratch: Path | None, name: str) -> Iterator[Path | None]:
    """One that no other process is using, and that has what the last to use it left there.

    None where there can be none, as on a disk that is full or cannot be written. A model must serve all the same.
    """
    root, folder = (scratch or temporary_root() or Path("/tmp")) / f"driftchain-{os.getuid()}", None
    with contextlib.ExitStack() as stack:
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            # The pages hold events' cells, and anyone can make a folder in /tmp.
            if root.lstat().st_uid != os.getuid():
                raise PermissionError(errno.EPERM, "it belongs to another user")
            folder = next(each for number in count() if _is_ours_alone(each := root / f"{name}.{number}", stack))
        except OSError as error:
            log.warning(
                "cannot use %s (%s), so few events can wait; name a folder with --scratch", root, error.strerror
            )
        yield folder


def _is_ours_alone(folder: Path, until: contextlib.ExitStack) -> bool:
    folder.mkdir(0o700, exist_ok=True)
    until.callback(os.close, lock := os.open(folder, os.O_RDONLY))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class ScratchArray:
    """Grows without being copied, once it is a mapped file. It stays in memory while it is small, or the disk is full.

    The file has no name, so nothing can cut it short and a crash leaves nothing behind.
    """

    def __init__(self, dtype: np.dtype[Any], folder: Path | None) -> None:
        self.items: NDArray[Any] = np.zeros(0, dtype)
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._map: mmap.mmap | None = None

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def grow(self, length: int) -> None:
        old, size = self.items, length * self.items.itemsize
        was_mapped, self._map = self._map is not None, None
        if self._folder and size > MOST_BYTES_IN_MEMORY:
            with contextlib.suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                _reserve(self._file, size)
                self._map = mmap.mmap(self._file.fileno(), size)
                self._map.madvise(mmap.MADV_RANDOM)  # or one changed item would make the system write many pages
        self.items = np.zeros(length, old.dtype) if self._map is None else np.frombuffer(self._map, old.dtype)
        if self._map is None or not was_mapped:
            self.items[: len(old)] = old

    @property
    def is_on_disk(self) -> bool:
        return self._map is not None

    def read_ahead(self, firsts: Iterable[int], length: int = 1) -> None:
        """So many items from each of these will be needed soon."""
        if self._map is not None and self._file:
            size = self.items.itemsize
            read_ahead(repeat(self._file.fileno()), map(size.__mul__, firsts), repeat(length * size))

    def leave_memory(self) -> None:
        """Hand the file's pages back to the system's cache, which may drop them."""
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)


def read_ahead(files: Iterable[int], starts: Iterable[int], sizes: Iterable[int]) -> None:
    """A disk serves many scattered reads at once in about the time of a few, one after the other."""
    if hasattr(os, "posix_fadvise"):  # macOS lacks it
        deque(map(os.posix_fadvise, files, starts, sizes, repeat(os.POSIX_FADV_WILLNEED)), 0)


def _reserve(file: IO[bytes], size: int) -> None:
    """Writing to a mapped hole on a full disk would kill the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:  # macOS
        file.seek(0, os.SEEK_END)
        file.write(bytes(max(size - file.tell(), 0)))
        file.flush()
