"""Copying the members of an archive or a bucket to a scratch folder, one parcel at a time."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from resizecli import buckets
from resizecli.failures import describe
from resizecli.formats import companions, files, registry
from resizecli.messages import ResizeError
from resizecli.paths import is_bucket, refuse_special
from resizecli.storage import archives, remote
from resizecli.storage.catalog import Catalog
from resizecli.storage.members import Member, Packed
from resizecli.storage.partial import Scratch

_SMALL_BYTES = 64 << 20  # for which the disk is not asked

Wanted = Callable[[Member], bool]


class Parcel(NamedTuple):
    """Members that have been copied, unless they have a fault or were not wanted."""

    folder: Path  # stands for the archive or the prefix
    members: list[Member]

    def path_of(self, member: Member) -> str:
        return f"{self.folder}{os.sep}{member.name.replace('/', os.sep)}"


class Archive(ExitStack):
    """An archive that is being read: a file, a `pipe`, or a URL.

    One at a URL is downloaded, unless only its start is needed and a bucket can give that alone.
    """

    def __init__(self, location: str, scratch: Scratch, pipe: archives.Stream | None = None, is_glance: bool = False):
        super().__init__()
        self._name, self._scratch = files.shown_location(location), scratch
        self._place = self._name if files.is_url(location) else os.path.abspath(location)
        self._stamp: Callable[[], object] = lambda: None
        self.time: int | None = None  # when it was last changed, in nanoseconds
        with ExitStack() as opening:
            self.reader = archives.Tar(pipe) if pipe else archives.reader(self._open(location, is_glance, opening))
            self.push(opening.pop_all())
        self._first_stamp, self._is_streamed = self._stamp(), bool(pipe) or (is_glance and is_bucket(location))

    def _open(self, location: str, is_glance: bool, stack: ExitStack) -> Any:
        path, found = Path(location), remote.required(location) if is_bucket(location) else None
        if found and is_glance:
            self.time = found.time
            return buckets.opened(found)
        if files.is_url(location):
            stack.callback(self._scratch.drop, path := self._scratch.stand_in(self._name))
            if found:
                _check_room(found.size, path)
                remote.fetch(found, path)
            else:
                remote.download(location, path)
        refuse_special(path)
        file = stack.enter_context(path.open("rb"))
        self.time = os.fstat(file.fileno()).st_mtime_ns
        self._stamp = lambda: os.fstat(file.fileno()).st_mtime_ns
        return file

    def parcels(self, catalog: Catalog, takes: Callable[[str], bool], wanted: Wanted) -> Iterator[Parcel]:
        """Copy the members whose names it `takes`, parcel by parcel. The caller drops each from the scratch folder."""
        members = (member for member in self.reader.members() if takes(member.name))
        fetch: Callable[[Member, Path], object] = self.reader.fetch
        passing: Callable[[Member], Member] = lambda member: member  # noqa: E731
        if self.reader.is_sequential:
            self.callback(self._scratch.drop, waiting := self._scratch.stand_in(self._name))
            passing, fetch = partial(self._set_aside, waiting, count(), wanted), _move
        if self._is_streamed:
            runs = catalog.streamed(members, passing)
        else:
            for member in members:
                catalog.add(member)
            runs = catalog.parcels(passing)
        for run in runs:
            folder = self._scratch.stand_in(self._name, self._place)
            copied = [_copy(member, folder, fetch, self.time) if wanted(member) else member for member in run]
            if self._stamp() != self._first_stamp:
                raise ResizeError("it has changed since it was opened; run again")
            yield Parcel(folder, copied)

    def _set_aside(self, stem: Path, numbers: Iterator[int], wanted: Wanted, member: Member) -> Member:
        """Copy a member as the stream passes it, since its parcel may be made later."""
        if member.fault or not wanted(member):
            return member
        _check_room(member.size, stem)
        self.reader.fetch(member, path := stem.with_name(str(next(numbers))))
        return member._replace(handle=path)


def _move(member: Member, path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError
    member.handle.rename(path)


def fetched(packs: Sequence[Packed], scratch: Scratch) -> list[Parcel]:
    """Copy the objects of some parcels, many at a time."""

    def copy(task: tuple[Packed, Path, Member]) -> Member:
        packed, folder, member = task
        return _copy(member, folder, _fetch_named if packed.named else _fetch_listed)

    folders = [scratch.stand_in(packed.root) for packed in packs]
    tasks = [
        (packed, folder, member) for packed, folder in zip(packs, folders, strict=True) for member in packed.objects
    ]
    copied = iter(buckets.each(copy, tasks))
    parcels = [
        Parcel(folder, [next(copied) for _ in packed.objects]) for packed, folder in zip(packs, folders, strict=True)
    ]
    for packed, parcel in zip(packs, parcels, strict=True):
        for at, member in enumerate(parcel.members):
            name = member.name.rpartition("/")[2]
            if is_bucket(packed.root) and companions.is_bids_name(name) and registry.by_name(name) and not member.fault:
                try:
                    remote.fetch_inherited(f"{packed.root}/{member.name}", parcel.folder / member.name)
                except ResizeError as error:
                    parcel.members[at] = member._replace(fault=describe(error, name))
    return parcels


def _fetch_named(member: Member, path: Path) -> None:
    remote.fetch_named(member.handle, path)


def _fetch_listed(member: Member, path: Path) -> None:
    remote.fetch(member.handle, path)


def _copy(member: Member, folder: Path, fetch: Callable[[Member, Path], object], time: int | None = None) -> Member:
    """Copy a member to its place under a folder. Return it, with the fault if that fails."""
    if member.fault:
        return member
    if os.name == "nt" and (":" in member.name or ".." in member.name.replace("/", "\\").split("\\")):
        return member._replace(fault="on Windows, its name leads outside its folder")
    path = folder / member.name
    try:
        _check_room(member.size, folder)
        try:
            fetch(member, path)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            fetch(member, path)
        if time is not None and not member.is_other:
            os.utime(path, ns=(time, time))  # An output is stale if it is older than the archive.
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        return member._replace(fault="another member has this name, or that of one of its folders")
    except (ResizeError, OSError) as error:
        return member._replace(fault=describe(error, path))
    return member


def _check_room(size: int, path: Path) -> None:
    if size > _SMALL_BYTES and size > shutil.disk_usage(path.parent).free:
        raise ResizeError(f"the temporary folder has no room for its {size:,} bytes; set TMPDIR to one that has")
