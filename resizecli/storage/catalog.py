"""Cutting the members of an archive or a bucket into parcels, each of which can be resized as a folder on its own.

A unit is a set of members that must lie in one folder: an image with its data and companions, a store, or the DICOM
files of a series. A parcel is a run of whole units and whole samples.
"""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from resizecli.formats import parts, registry
from resizecli.messages import ResizeError
from resizecli.storage.members import Member, sample_of

PARCEL_MEMBERS, PARCEL_BYTES = 64, 16 << 20
_SLICES = "\0"  # ends the name of a folder's unit of DICOM files


class _Row(NamedTuple):
    member: Member
    unit: bytes
    takes: int  # this and the next are those of its `parts.Role`
    gives: int


class Catalog:
    """Members in their order, in a temporary database so that a million take no more memory than a few.

    With `by_folder`, each folder is a unit, as a stack needs. With `binds_captions`, any file stays with the image
    of its stem.
    """

    def __init__(self, is_archive: bool, by_folder: bool, binds_captions: bool) -> None:
        self._is_archive, self._binds_captions, self._by_folder = is_archive, binds_captions, by_folder
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("create table members (member, unit, takes, gives, parcel)")
        self._trees = set[str]()  # the folders that stay whole
        self._joined: dict[str | bytes, str] = {}  # leads from a series or a folder to a folder that has a part of it
        self._has_wide_units = by_folder
        self.images = 0  # about how many there are
        self.is_dicom_export = False

    def add(self, member: Member) -> _Row:
        folder, _, name = member.name.rpartition("/")
        role = parts.role_of(name, member.start, self._is_archive)
        role = parts.as_caption(role) if self._binds_captions else role
        member = member._replace(start=b"") if member.start else member
        if role.tree is not None:
            self._trees.add(f"{folder}/{role.tree}".strip("/"))
        if store := next((each for each in _folders(folder) if registry.is_store_name(each.rpartition("/")[2])), None):
            self._trees.add(store)
        is_known_folder = role.series is not None and folder in self._joined
        keys: list[str | bytes] = [] if role.series is None else [folder, *role.series]
        for key in keys:
            other = self._home(self._joined.setdefault(key, folder))
            self._joined[self._home(folder)] = other
        self.images += bool(role.takes) and not is_known_folder
        self.is_dicom_export |= name == "DICOMDIR"
        self._has_wide_units |= bool(self._trees or self._joined)
        unit = f"{folder}/{role.stem if role.series is None else _SLICES}".lstrip("/")
        row = pickle.dumps(member[:]), _blob(unit), role.takes, role.gives
        self._database.execute("insert into members values (?, ?, ?, ?, null)", row)
        return _Row(member, *row[1:])

    def _home(self, folder: str) -> str:
        while self._joined[folder] != folder:
            folder = self._joined[folder]
        return folder

    def _wide_unit(self, unit: str) -> str | None:
        """Return the unit that takes in this one and more, if there is any."""
        if (tree := next((each for each in ("", *_folders(unit)) if each in self._trees), None)) is not None:
            return tree
        folder, _, stem = unit.rpartition("/")
        if stem == _SLICES:
            return f"{self._home(folder)}/{_SLICES}"
        return f"{folder}/" if self._by_folder else None

    def _units_where(self, condition: str) -> list[tuple[bytes, int, bytes]]:
        """Widen the units, and return those whose members need one another and that meet a condition."""
        if self._has_wide_units:

            def wide_unit(unit: bytes) -> bytes | None:
                return None if (wide := self._wide_unit(_text(unit))) is None else _blob(wide)

            self._database.create_function("wide", 1, wide_unit)
            changes = f"unit = wide(unit), takes = {parts.TOGETHER}"
            self._database.execute(f"update members set {changes} where wide(unit) is not null")
        needs = f"max(takes) + max(gives) >= {parts.TOGETHER}"
        query = f"select unit, max(rowid), member from members group by unit having {needs} and {condition}"
        return self._database.execute(query).fetchall()

    def parcels(self, passing: Callable[[Member], Member]) -> Iterator[list[Member]]:
        """Yield all the members in parcels. `passing` is called with each in their own order."""
        ends = {unit: last for unit, last, _ in self._units_where("max(rowid) - min(rowid) >= count(*)")}
        cutter, query = _Cutter(passing), "select rowid, member, unit, takes, gives from members order by rowid"
        for position, data, unit, takes, gives in self._database.execute(query):
            yield from cutter.add(_Row(Member(*pickle.loads(data)), unit, takes, gives), is_held=unit in ends)
            if ends.get(unit) == position:
                yield from cutter.release(unit)
        yield from cutter.rest()

    def streamed(self, members: Iterable[Member], passing: Callable[[Member], Member]) -> Iterator[list[Member]]:
        """Yield parcels as their members come. A store or a series may go on at any time, so it waits for the end."""
        cutter = _Cutter(passing)
        for row in map(self.add, members):
            is_wide = self._has_wide_units and self._wide_unit(_text(row.unit)) is not None
            yield from cutter.add(row._replace(unit=b"", takes=parts.TOGETHER) if is_wide else row, is_held=is_wide)
            number = -1 if is_wide else cutter.count
            self._database.execute("update members set parcel = ? where rowid = last_insert_rowid()", (number,))
        for _, _, data in self._units_where("count(distinct parcel) > 1")[:1]:
            cause = f"{Member(*pickle.loads(data)).name} comes long after files that it belongs with"
            raise ResizeError(f"{cause}, which a pipe cannot go back to; name the archive as a file")
        yield from cutter.rest()


class _Cutter:
    """Gathers members in parcels. The members of a unit that is held make one of their own."""

    def __init__(self, passing: Callable[[Member], Member]) -> None:
        self._passing, self._bytes, self.count = passing, 0, 0
        self._rows: list[_Row] = []
        self._held: dict[bytes, list[_Row]] = {}

    def add(self, row: _Row, is_held: bool) -> Iterator[list[Member]]:
        row = _Row(
            self._passing(row.member if row.takes or row.gives else row.member._replace(is_other=True)), *row[1:]
        )
        if is_held:
            self._held.setdefault(row.unit, []).append(row)
            return
        last = self._rows[-1] if self._rows else row
        if row.unit != last.unit and is_full(len(self._rows), self._bytes, last.member.name, row.member.name):
            yield from self._cut()
        self._rows.append(row)
        self._bytes += row.member.size

    def _cut(self) -> list[list[Member]]:
        rows, self._rows, self._bytes, self.count = self._rows, [], 0, self.count + 1
        return [_members(rows)] if rows else []

    def release(self, unit: bytes) -> list[list[Member]]:
        return [*self._cut(), _members(self._held.pop(unit))]

    def rest(self) -> list[list[Member]]:
        return [*self._cut(), *map(_members, self._held.values())]


def _members(rows: list[_Row]) -> list[Member]:
    """Return a parcel's members. One that could be a companion is none if no image of its unit takes it."""
    most = dict(sorted((row.unit, row.takes) for row in rows))
    return [
        member._replace(is_other=True) if gives and not takes and most[unit] + gives < parts.TOGETHER else member
        for member, unit, takes, gives in rows
    ]


def is_full(count: int, size: int, last: str, following: str) -> bool:
    """Tell whether a parcel ends between two names. Names that start alike part only if they are very many."""
    is_large = count >= PARCEL_MEMBERS or size >= PARCEL_BYTES
    return is_large and (count >= 2 * PARCEL_MEMBERS or sample_of(last) != sample_of(following))


def _folders(path: str) -> Iterator[str]:
    """Yield each start of a path that ends with a whole name, the shortest first."""
    return accumulate(filter(None, path.split("/")), "{}/{}".format)


def _blob(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # A name may hold bytes that are no text, which SQLite would refuse.


def _text(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass")
