"""Reading and writing tar and zip files member by member. Nothing here follows a link, or trusts a member's name."""

import bz2
import calendar
import gzip
import lzma
import os
import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from resizecli.failures import MOST_METADATA_BYTES, PastLimitError, check_count
from resizecli.formats import registry
from resizecli.formats.parts import needs_start
from resizecli.messages import ResizeError, damaged, one_line, truncated
from resizecli.storage.members import START_BYTES, Member

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_PIECE_BYTES = 1 << 20
_LARGEST_PLAIN_BYTES = 8 << 30  # An old tar header holds no larger size, but is quicker to make.
# An empty mask deflates to a thousandth, so only an archive that holds nothing else comes near this limit.
_ALWAYS_ALLOWED_BYTES, _MOST_INFLATION = 10**9, 2000
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ZIP_TIMES = 315_532_800, 4_354_819_198  # the first and the last second that a zip file can record
LINK = "it is a link, which is not followed; pack the file itself, as tar does with -h --hard-dereference"


class Stream:
    """A file that can be looked ahead in. Unless it `can_seek`, it only moves forward."""

    def __init__(self, file: Any, can_seek: bool = False) -> None:
        self._file, self._ahead, self._position, self.can_seek = file, b"", 0, can_seek
        self.last = b""  # what was read last

    def tell(self) -> int:
        return self._position

    def peek(self, length: int) -> bytes:
        if len(self._ahead) < length:
            self._ahead += self._file.read(length - len(self._ahead))
        return self._ahead[:length]

    def read(self, length: int) -> bytes:
        self.last, self._ahead = self.peek(length), self._ahead[length:]
        self._position += len(self.last)
        return self.last

    def seek(self, position: int) -> None:
        if self.can_seek:
            self._ahead, self._position = b"", self._file.seek(position)
        elif position < self._position:
            raise damaged("a member of the archive has a negative length")
        while self._position < position and self.read(min(position - self._position, _PIECE_BYTES)):
            pass


class _ForHeaders:
    """A stream as tarfile sees it, which reads only headers and holds each one whole."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.tell, self.seek, self.count = stream, stream.tell, stream.seek, 0

    def read(self, length: int) -> bytes:
        self.count += length
        check_count(self.count, "bytes in a member's header", MOST_METADATA_BYTES)
        return self._stream.read(length)


def suffix_by_start(start: bytes) -> str | None:
    """Return the suffix of the archive that a file with these first bytes is, if it is one."""
    if start.startswith(b"PK\3\4"):
        return ".zip"
    if start.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            start = zlib.decompressobj(wbits=31).decompress(start, _BLOCK)
    # No image starts as bzip2 or xz does, and their first block may be too long to wait for.
    return ".tar" if _is_plain_tar(start) or start.startswith((b"BZh", b"\xfd7zXZ\0")) else None


def _is_plain_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def reader(file: BinaryIO) -> "Tar | Zip":
    """Open an archive by what it holds, whatever it is called."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(_BLOCK)
    file.seek(0)
    if start.startswith(b"PK") and not _is_plain_tar(start):
        return Zip(file, size)
    return Tar(Stream(file, can_seek=True), size)


class Tar:
    """A tar file, which may be compressed. A pipe has no `size`, and its members are listed once."""

    def __init__(self, packed: Stream, size: int | None = None) -> None:
        self._packed, self._size = packed, size
        start = b"" if _is_plain_tar(first := packed.peek(_BLOCK)) else first
        self._unpacker = next((each for magic, each in _UNPACKERS.items() if start.startswith(magic)), None)
        self._stream = self._unpacked()
        self.is_sequential = not self._stream.can_seek  # Its members must be fetched in their own order.

    def _unpacked(self) -> Stream:
        return Stream(self._unpacker(self._packed)) if self._unpacker else self._packed

    def members(self) -> Iterator[Member]:
        stream, total = self._stream, 0
        with _reading():
            for info in self._headers():
                _check_inflation(total + info.size * bool(self._size), self._size or self._packed.tell())
                total += info.size
                if info.isreg() or info.issym() or info.islnk():
                    start = stream.peek(min(info.size, START_BYTES)) if needs_start(info.name) else b""
                    place = info.offset_data, info.sparse or [(0, info.size)]
                    yield _member(info.name, info.size, info.mtime, place, start, None if info.isreg() else LINK)

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        """Yield each header. tarfile takes a damaged one for the end, and stops after the first of joined files."""
        stream = self._stream
        while True:
            headers: Any = _ForHeaders(stream)
            archive: Any = tarfile.TarFile(fileobj=headers)
            while info := archive.next():
                archive.members.clear()
                headers.count = 0
                yield info
            if stream.last != _ZEROS:
                raise truncated() if len(stream.last) < _BLOCK else damaged("a member's header makes no sense")
            while stream.peek(_BLOCK) == _ZEROS:
                stream.read(_BLOCK)
            if not stream.peek(_BLOCK).strip(b"\0"):
                return

    def fetch(self, member: Member, path: Path) -> None:
        offset, segments = member.handle
        with open(path, "xb") as file, _reading():
            if self.is_sequential and offset < self._stream.tell():
                self._packed.seek(0)
                self._stream = self._unpacked()
            self._stream.seek(offset)
            for start, length in segments:
                if start:
                    file.seek(start)
                while length:
                    if not (written := file.write(self._stream.read(min(length, _PIECE_BYTES)))):
                        raise truncated()
                    length -= written
            if segments != [(0, member.size)]:
                file.truncate(member.size)


class Zip:
    is_sequential = False

    def __init__(self, file: BinaryIO, size: int) -> None:
        with _reading():
            self._zip = zipfile.ZipFile(file)
        self._infos = self._zip.infolist()
        _check_inflation(sum(info.file_size for info in self._infos), size)

    def members(self) -> Iterator[Member]:
        for number, info in enumerate(self._infos):
            name, start, fault = info.filename.replace("\\", "/"), b"", _fault_of(info)
            if not info.flag_bits & _UTF8_FLAG:
                with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
                    name = name.encode("cp437").decode()
            if name.endswith("/"):
                continue
            if needs_start(name) and not fault:
                with suppress(ResizeError), _reading(), self._zip.open(info) as file:  # Fetching it will fail too.
                    start = file.read(START_BYTES)
            year, month, *rest = info.date_time
            seconds = calendar.timegm((year, min(max(month, 1), 12), *rest))
            yield _member(name, info.file_size, seconds, number, start, fault)

    def fetch(self, member: Member, path: Path) -> None:
        with path.open("xb") as file, _reading(), self._zip.open(self._infos[member.handle]) as packed:
            shutil.copyfileobj(packed, file)


def _fault_of(info: zipfile.ZipInfo) -> str | None:
    if stat.S_ISLNK(info.external_attr >> 16):
        return LINK
    if info.flag_bits & _ENCRYPTED_FLAG:
        return "it is encrypted; unpack the archive with its password first"
    if info.compress_type not in _ZIP_METHODS:
        return "it is compressed by a method that is not read, such as Deflate64; unpack the archive first"
    return None


def _member(name: str, size: int, seconds: float, handle: object, start: bytes, fault: str | None) -> Member:
    """Return a member whose name has no root, as tar unpacks it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if not parts or ".." in re.split(r"[/\\]", name):
        fault = "its name leads outside the archive"
    return Member("/".join(parts), size, _in_range(seconds) * 10**9, handle, start, fault)


def _in_range(seconds: float) -> int:
    """Return a time that any archive can record."""
    return int(min(seconds, _ZIP_TIMES[1])) if seconds > 0 else 0


def _check_inflation(unpacked: int, packed: int) -> None:
    if unpacked > _ALWAYS_ALLOWED_BYTES + _MOST_INFLATION * packed:
        limit = f"1 GB and {_MOST_INFLATION:,} times its own size"
        raise PastLimitError(f"it unpacks to more than {limit}, which is the limit; if you trust it, unpack it first")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise truncated() from error
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, ValueError) as error:
        if isinstance(error, ResizeError) or getattr(error, "errno", None):
            raise
        raise damaged(f"the archive cannot be read ({one_line(error)})") from error


class TarWriter:
    """Writes a tar file in one pass. A member records its name, size and time, and no owner."""

    def __init__(self, file: Any, name: str) -> None:
        packers: dict[str, Callable[[], Any]] = {
            "gz": lambda: gzip.GzipFile("", "wb", 6, file, mtime=0),
            "bz2": lambda: bz2.BZ2File(file, "wb"),
            "xz": lambda: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
        }
        packer = next((each for end, each in packers.items() if name.lower().endswith(end)), None)
        self._file, self._is_packed, self._length = packer() if packer else file, bool(packer), 0
        self._is_closed = False

    def add(self, name: str, path: str, changed: int) -> None:
        with open(path, "rb", buffering=0) as file:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = os.fstat(file.fileno()).st_size, _in_range(changed // 10**9)
            is_plain = name.isascii() and len(name) <= tarfile.LENGTH_NAME and info.size < _LARGEST_PLAIN_BYTES
            self._write(info.tobuf(tarfile.USTAR_FORMAT if is_plain else tarfile.PAX_FORMAT, "utf-8"))
            for _ in range(0, info.size, _PIECE_BYTES):
                self._write(file.read(_PIECE_BYTES))
        self._write(bytes(-info.size % _BLOCK))

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._write(2 * _ZEROS + bytes(-(self._length + 2 * _BLOCK) % tarfile.RECORDSIZE))
        if self._is_packed:
            self._file.close()

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._length += len(data)


class ZipWriter:
    def __init__(self, file: Any) -> None:
        self._zip = zipfile.ZipFile(file, "w")

    def add(self, name: str, path: str, changed: int) -> None:
        if not name.isascii() and name != name.encode(errors="replace").decode():
            raise ResizeError(f"the name {name} is not UTF-8, which a zip file needs; write a .tar")
        info = zipfile.ZipInfo(name, time.gmtime(max(_in_range(changed // 10**9), _ZIP_TIMES[0]))[:6])
        info.file_size, info.external_attr = os.path.getsize(path), (stat.S_IFREG | 0o644) << 16
        format = registry.by_name(name.rpartition("/")[2])
        if not format or name.lower().endswith(format.uncompressed_suffixes):
            info.compress_type = zipfile.ZIP_DEFLATED
        with open(path, "rb") as file, self._zip.open(info, "w") as packed:
            shutil.copyfileobj(file, packed)

    def close(self) -> None:
        self._zip.close()


def writer(file: Any, name: str) -> TarWriter | ZipWriter:
    return ZipWriter(file) if name.lower().endswith(".zip") else TarWriter(file, name)
