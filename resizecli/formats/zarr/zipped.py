"""A store in one zip file, as RFC 9 of OME-NGFF has it. It is read where it lies, without unpacking."""

import json
import os
import shutil
import struct
import zipfile
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path
from typing import BinaryIO

from resizecli.failures import decoding
from resizecli.formats import registry
from resizecli.messages import ResizeError

_LENGTHS = struct.Struct("<26x2H")  # of the name and the extra field, in the header before a member's data


class Zip:
    """The files of a zipped store. Its methods are those of `location.Folder`."""

    forbids_absent_files = False

    def __init__(self, path: Path, opened: int | None) -> None:
        status = path.stat()
        if opened and status.st_mtime_ns > opened:
            raise ResizeError("the store has changed since it was opened; open it again")
        self._path = path
        self._zip, self._members, self._keys = _directory(path, status.st_mtime_ns, os.getpid())

    def close(self) -> None:
        """Do nothing, since its list of members is kept for the next reader."""

    def read(self, key: str, most: int, start: int | None = None) -> bytes | None:
        if (member := self._members.get(key)) is None:
            return None
        if start is None and member.file_size > most:
            raise ResizeError(f"its {key} is larger than {most:,} bytes, which is the limit for such a file")
        first = max(0, member.file_size + start) if start and start < 0 else min(start or 0, member.file_size)
        length = min(most, member.file_size - first)
        with decoding(f"its {key}"):
            if start is None or member.compress_type != zipfile.ZIP_STORED:
                with self._zip.open(member) as packed:
                    packed.seek(first)
                    return packed.read(length)
            # zipfile would read all of a shard that comes before the chunk.
            with self._path.open("rb") as file:
                file.seek(member.header_offset)
                file.seek(sum(_LENGTHS.unpack(file.read(_LENGTHS.size))) + first, os.SEEK_CUR)
                return file.read(length)

    def folders(self, key: str) -> list[str]:
        return list({name.partition("/")[0] for name in self.names(key) if "/" in name})

    def names(self, key: str) -> Iterator[str]:
        later = islice(self._keys, bisect_left(self._keys, key), None)
        return (name.removeprefix(key) for name in takewhile(lambda name: name.startswith(key), later))


@lru_cache(maxsize=2)
def _directory(path: Path, changed: int, process: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo], list[str]]:
    """Open a zip file, and return its members by their keys, and those in order. A forked process opens its own."""
    with decoding("the zip file"):
        archive = zipfile.ZipFile(path)
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist() if not member.is_dir()}
    # File browsers put the store's own folder in the zip file.
    markers = (name for name in members if name.rpartition("/")[2] in registry.stores().folder_markers)
    folder, slash, _ = min(markers, key=lambda name: name.count("/"), default="").rpartition("/")
    root = folder + slash
    members = {name.removeprefix(root): member for name, member in members.items() if name.startswith(root)}
    return archive, members, sorted(members)


def pack(folder: Path, file: BinaryIO) -> None:
    """Zip a finished store. Its metadata comes first, level by level, and nothing is compressed again."""
    keys = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    keys.sort(key=lambda key: (key.rpartition("/")[2] != "zarr.json", key.count("/"), key))
    with zipfile.ZipFile(file, "w") as archive:
        if "zarr.json" in keys:
            archive.comment = json.dumps({"ome": {"version": "0.5"}}).encode()
        for key in keys:
            member = zipfile.ZipInfo(key)
            member.external_attr = 0o100644 << 16
            with (folder / key).open("rb") as old, archive.open(member, "w", force_zip64=True) as new:
                shutil.copyfileobj(old, new)
