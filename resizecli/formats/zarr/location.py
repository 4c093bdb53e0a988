"""Where a group or an array is: in a folder, a zip file or a bucket, or on a web server."""

import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from resizecli import buckets, paths
from resizecli.messages import ResizeError, ResumableError

if TYPE_CHECKING:
    from resizecli.formats.zarr.server import Server
    from resizecli.formats.zarr.zipped import Zip

Json = dict[str, Any]
Files: TypeAlias = "Folder | Zip | Bucket | Server"

UNFINISHED = ".__lock"  # TensorStore and we write a file under such a name first, and a killed process leaves it there

_MOST_JSON_BYTES = 32_000_000
_MOST_JSON_VALUES = 2_000_000  # each takes up to a hundred bytes once it is parsed
_MOST_JSON_DEPTH = 64


class Folder:
    """The files of a store on a disk, by their keys: their paths from its root."""

    forbids_absent_files = False  # whether a file that is not there cannot be told from one that is forbidden

    def __init__(self, root: Path, opened: int | None) -> None:
        self._root, self._opened = root, opened

    def close(self) -> None:
        """Do nothing, since no file is kept open."""

    def read(self, key: str, most: int, start: int | None = None) -> bytes | None:
        """Return a file of at most `most` bytes, or None if there is no such file.

        With `start`, return that many bytes from there on. A negative `start` counts from the end.
        """
        path = os.path.join(self._root, key)
        try:
            status = os.stat(path)
        except FileNotFoundError:
            self._check_absent(Path(key))
            return None
        if not stat.S_ISREG(status.st_mode):  # opening a pipe may wait for ever
            raise ResizeError(f"its {key} is a folder, pipe, socket or device, where a file should be")
        _check_file(key, status.st_size, status.st_mtime_ns, most if start is None else None, self._opened)
        with open(path, "rb") as file:
            if start:
                file.seek(max(0, status.st_size + start) if start < 0 else min(start, status.st_size))
            return file.read(min(most, status.st_size))

    def folders(self, key: str) -> list[str]:
        """Return the names of the folders in the one with this key."""
        return [path.name for path in (self._root / key).iterdir() if os.path.isdir(path)]

    def names(self, key: str) -> Iterator[str]:
        """Yield the paths of the files under a key, from there on."""
        folder = os.path.join(os.path.realpath(self._root / key), "")
        return (entry.path.removeprefix(folder).replace(os.sep, "/") for entry in paths.walk(Path(folder)))

    def _check_absent(self, key: Path) -> None:
        """Raise unless a file that was not found is simply not in the store."""
        nearest = next((part for part in (key, *key.parents) if os.path.lexists(self._root / part)), None)
        if nearest is None:
            raise store_changed()
        if not os.path.exists(self._root / nearest):
            raise ResizeError(f"its {nearest.as_posix()} is a broken link; restore what it leads to")


class Bucket:
    """The files of a store in a bucket. Its methods are those of `Folder`."""

    forbids_absent_files = False

    def __init__(self, url: str, opened: int | None) -> None:
        self._url, self._opened = url, opened

    def close(self) -> None:
        """Do nothing, since the client serves the whole process."""

    def read(self, key: str, most: int, start: int | None = None) -> bytes | None:
        if (answer := buckets.read(f"{self._url}/{key}", most, start)) is None:
            return None
        data, found = answer
        _check_file(key, found.size, found.time, most if start is None else None, self._opened)
        return data

    def folders(self, key: str) -> list[str]:
        return buckets.entries(f"{self._url}/{key}")[0]

    def names(self, key: str) -> Iterator[str]:
        return (found.url.removeprefix(f"{self._url}/{key}") for found in buckets.under(f"{self._url}/{key}"))


def _check_file(key: str, size: int, changed: int, most: int | None, opened: int | None) -> None:
    # A time in the future comes from another machine's clock, and tells nothing.
    if opened and opened < changed <= time.time_ns():
        raise store_changed()
    if most is not None and size > most:
        raise ResizeError(f"its {key} is larger than {most:,} bytes, which is the limit for such a file")


def store_changed() -> ResizeError:
    return ResizeError("the store has changed since it was opened, or has been moved or deleted; open it again")


class Location(NamedTuple):
    root: Path | str  # a folder, a zip file, or a URL
    key: str = ""  # the path from the root, which is empty or ends in a slash
    opened: int | None = None  # for an input, the time in nanoseconds after which none of its files may change

    @property
    def is_remote(self) -> bool:
        return isinstance(self.root, str)

    @property
    def is_served(self) -> bool:
        """Whether it is on a web server, which cannot be asked what it has."""
        return isinstance(self.root, str) and not paths.is_bucket(self.root)

    def child(self, path: str) -> "Location":
        """Return a location that the store's metadata names, which must lie inside the store."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not parts or ".." in parts or path.startswith("/") or set(path) & set("\\:\0"):
            raise ResizeError(f"its metadata names {path!r}, which is no path inside the store")
        return self._replace(key=f"{self.key}{'/'.join(parts)}/")

    def files(self) -> Files:
        if isinstance(self.root, str):
            from resizecli.formats.zarr.server import Server

            return Server(self.root) if self.is_served else Bucket(self.root, self.opened)
        if os.path.isfile(self.root):
            from resizecli.formats.zarr.zipped import Zip

            return Zip(self.root, self.opened)
        return Folder(self.root, self.opened)

    def damaged(self, cause: str) -> ResizeError:
        """Return the error for a file that makes no sense. A server may well give the right one next time."""
        if self.is_served:
            return ResumableError(f"{cause}, or the server sent something else; check any login, then run again")
        return ResizeError(f"{cause}; get a fresh copy")

    def read_json(self, name: str) -> Json | None:
        key = self.key + name
        with closing(self.files()) as files:
            data = files.read(key, _MOST_JSON_BYTES)
        if data is None:
            return None
        if sum(map(data.count, (b",", b"[", b"{"))) > _MOST_JSON_VALUES:
            raise ResizeError(f"its {key} has over {_MOST_JSON_VALUES:,} values; move them to an array")
        try:
            # zarr-python writes NaN and Infinity, which JSON lacks. As text they are spelt as Zarr's fill values are.
            found = dict(json.loads(data, parse_constant=str))
            _check_depth(found)
        except RecursionError:
            raise self.damaged(f"its {key} is nested over {_MOST_JSON_DEPTH} deep, and so is damaged") from None
        except (ValueError, TypeError) as error:
            raise self.damaged(f"its {key} is not valid JSON, and so is damaged") from error
        return found

    def write_json(self, name: str, value: Json) -> None:
        self.write(name, json.dumps(value, indent=2).encode() + b"\n")

    def write(self, name: str, contents: bytes | Path) -> None:
        """Write a file of a new store, which has its name only once it is whole."""
        if isinstance(self.root, str):
            buckets.put(f"{self.root}/{self.key}{name}", contents)
            return
        path = self.root / self.key / name
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{os.urandom(4).hex()}{UNFINISHED}")
        with (
            unfinished.open("wb") as file,
            BytesIO(contents) if isinstance(contents, bytes) else contents.open("rb") as old,
        ):
            shutil.copyfileobj(old, file)
            file.flush()
            os.fsync(file.fileno())  # as the chunks are, since the store may replace another
        unfinished.replace(path)

    def folders(self) -> list[str]:
        with closing(self.files()) as files:
            return sorted(files.folders(self.key))


def _check_depth(value: Json | list[Any], depth: int = 1) -> None:
    if depth > _MOST_JSON_DEPTH:
        raise RecursionError
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, dict | list):
            _check_depth(part, depth + 1)
