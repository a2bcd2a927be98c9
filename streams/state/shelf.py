"""Keeps *pages*: bytes that are written once, and named by a serial number and their checksum.

Under `serve` Kafka has every page and the disk is only a cache, so a page that is missing or damaged is fetched again.
"""

import contextlib
import logging
import os
import resource
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import crc32c

from driftchain.streams.errors import UserError
from driftchain.streams.state.scratch import read_ahead, temporary_root
from driftchain.streams.state.snapshots import Damaged

log = logging.getLogger(__name__)

# Left free for others: this share of the disk, up to so many bytes.
RESERVED_SHARE, MOST_RESERVED = 0.1, 2 << 30
BYTES_OFF_DISK = 256 << 20  # of pages are held in memory when the disk is full, and the rest are fetched for each use
_READS_AT_ONCE = 128


class PageId(NamedTuple):
    name: int  # the serial number above the CRC-32C
    offset: int  # in the archive: at or before the page

    @property
    def serial(self) -> int:
        return self.name >> 32

    def fits(self, content: bytes) -> bool:
        return crc32c.crc32c(content) == self.name & 0xFFFFFFFF


class Archive(Protocol):
    """The durable copy."""

    def add(self, name: int, content: bytes) -> int:
        """Returns the page's offset."""

    def fetch(self, pages: Sequence[PageId]) -> Iterator[tuple[PageId, bytes]]: ...


class Shelf:
    def __init__(self, folder: Path | None = None, archive: Archive | None = None) -> None:
        """With no folder, pages are held in memory."""
        self.folder, self._archive = folder, archive
        self.is_archived = archive is not None
        self._is_full = False  # the last page could not be written
        self._off_disk: dict[int, bytes] = {}
        self._files: dict[int, int] = {}  # those that are open
        self._most_files = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, _READS_AT_ONCE)
        self._holders: dict[str, set[int]] = {}
        self._sizes = {int(file.stem, 16): file.stat().st_size for file in folder.glob("*.page")} if folder else {}

    def __del__(self) -> None:
        self._close(list(self._files))

    def put(self, serial: int, content: bytes) -> PageId:
        name = serial << 32 | crc32c.crc32c(content)
        self._keep(name, content)
        return PageId(name, self._archive.add(name, content) if self._archive else 0)

    def gather(self, pages: Sequence[PageId]) -> None:
        """Fetch those that are not here in one pass, which is much faster than each as it is read."""
        if self._archive and (missing := [page for page in pages if page.name not in self._sizes]):
            log.info("fetching %s pages of waiting events that the scratch disk lacks", f"{len(missing):,}")
            for page, content in self._archive.fetch(missing):
                self._keep(page.name, content)
                if page.name not in self._sizes and sum(map(len, self._off_disk.values())) > BYTES_OFF_DISK / 2:
                    return

    def read(self, names: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """A span of each named page. It may be short or wrong: the caller checks, and then calls `fetch_again`."""
        spans: list[bytes] = []
        for first in range(0, len(names), _READS_AT_ONCE):
            own = slice(first, first + _READS_AT_ONCE)
            spans += self._read_files(names[own], starts[own], sizes[own])
        for at, name in enumerate(names if self._off_disk else ()):
            if name in self._off_disk:
                spans[at] = self._off_disk[name][starts[at] : starts[at] + sizes[at]]
        return spans

    def whole(self, page: PageId) -> bytes:
        content = self._off_disk.get(page.name) or self.read([page.name], [0], [self._sizes.get(page.name, 0)])[0]
        return content if page.fits(content) else self.fetch_again(page)

    def fetch_again(self, page: PageId) -> bytes:
        if not self._archive:
            raise Damaged(f"a page of waiting events in {self.folder or 'memory'} is missing or altered")
        if page.name in self._sizes:
            log.warning("a page of waiting events on the scratch disk is damaged or gone; fetching it again")
        [(_, content)] = self._archive.fetch([page])
        self._keep(page.name, content)
        return content

    def hold(self, holder: str, pages: Iterable[PageId]) -> None:
        """These replace the pages that this holder had. A page that nobody holds is deleted."""
        had, self._holders[holder] = self._holders.get(holder), {page.name for page in pages}
        if had == self._holders[holder]:
            return
        for name in (self._sizes.keys() | self._off_disk.keys()).difference(*self._holders.values()):
            self._off_disk.pop(name, None)
            self._delete(name)

    @property
    def bytes_on_disk(self) -> int:
        return sum(self._sizes.values())

    def room(self) -> int | None:
        """How many bytes the pages may take in all. None for no limit."""
        if not self.folder:
            return 0 if self._archive else None
        try:
            disk = shutil.disk_usage(self.folder)
        except OSError:  # the folder was deleted, and the next page will make it again
            disk = shutil.disk_usage(next(filter(Path.exists, self.folder.absolute().parents)))
        free = 0 if self._is_full else disk.free  # a quota does not show in it
        return max(self.bytes_on_disk + free - int(min(RESERVED_SHARE * disk.total, MOST_RESERVED)), 0)

    def _read_files(self, names: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        try:
            if len(self._files) > self._most_files:
                self._close(list(self._files)[-_READS_AT_ONCE:])
            for name in set(names).difference(self._files):
                self._files[name] = os.open(self._path(name), os.O_RDONLY)
            files = list(map(self._files.__getitem__, names))
            read_ahead(files, starts, sizes)
            return list(map(os.pread, files, sizes, starts, strict=False))
        except OSError:
            if len(names) == 1 or not self._sizes:
                return [b""] * len(names)
        return [
            self._read_files([name], [start], [size])[0] for name, start, size in zip(names, starts, sizes, strict=True)
        ]

    def _close(self, names: Iterable[int]) -> None:
        for name in self._files.keys() & names:
            os.close(self._files.pop(name))

    def _keep(self, name: int, content: bytes) -> None:
        if self.folder:
            self._close([name])
            try:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)  # a cleaner of /tmp may have taken it
                Path(self._path(name)).write_bytes(content)
                self._sizes[name], self._is_full = len(content), False
                self._off_disk.pop(name, None)
                return
            except OSError as error:
                if not self._is_full:
                    log.warning("cannot write waiting events to %s: %s", self.folder, error.strerror)
                self._is_full = True
                self._delete(name)
        self._off_disk[name] = content
        while self._archive and len(self._off_disk) > 1 and sum(map(len, self._off_disk.values())) > BYTES_OFF_DISK:
            del self._off_disk[next(iter(self._off_disk))]

    def _delete(self, name: int) -> None:
        self._sizes.pop(name, None)
        self._close([name])
        if self.folder:
            with contextlib.suppress(OSError):
                os.unlink(self._path(name))

    def _path(self, name: int) -> str:
        return f"{self.folder}/{name:016x}.page"


@contextlib.contextmanager
def temporary_shelf(scratch: Path | None = None, archive: Archive | None = None) -> Iterator[Shelf]:
    """For a command that ends. It is in memory if no folder was named and none can be written."""
    if not (scratch or temporary_root()):
        yield Shelf(None, archive)
        return
    try:
        if scratch:
            scratch.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix="driftchain-", dir=scratch)
    except OSError as error:
        raise UserError(f"cannot use {scratch or 'the temporary folder'} as scratch: {error.strerror}") from None
    with folder:
        yield Shelf(Path(folder.name), archive)
