"""Cutting the members of an archive or a bucket into parcels, each of which can be resized as a folder on its own.

A unit is a set of members that must lie in one folder: an image with its data and companions, a store, or the DICOM
files of a series. A parcel is a run of whole units and whole samples.
"""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from resizecli.formats import parts, registry
from resizecli.messages import ResizeError
from resizecli.storage.members import Member, sample_of

PARCEL_MEMBERS, PARCEL_BYTES = 64, 16 << 20
_SLICES = "\0"  # ends the name of a folder's unit of DICOM files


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

    def add(self, member: Member, parcel: int | None = None) -> Member:
        folder, _, name = member.name.rpartition("/")
        role = parts.role_of(name, member.start, self._is_archive)
        role = parts.as_caption(role) if self._binds_captions else role
        member = member._replace(start=b"", is_other=not (role.takes or role.gives))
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
        self._last_unit = f"{folder}/{role.stem if role.series is None else _SLICES}".lstrip("/")
        row = pickle.dumps(member[:]), _blob(self._last_unit), role.takes, role.gives, parcel
        self._database.execute("insert into members values (?, ?, ?, ?, ?)", row)
        return member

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
        rows = self._database.execute("select rowid, member, unit, takes from members order by rowid")
        cutter = _Cutter()
        for position, data, unit, takes in rows:
            member = Member(*pickle.loads(data))
            member = passing(member._replace(is_other=False) if takes == parts.TOGETHER else member)
            yield from cutter.add(member, unit, is_held=unit in ends)
            if ends.get(unit) == position:
                yield from cutter.release(unit)
        yield from cutter.rest()

    def streamed(self, members: Iterable[Member], passing: Callable[[Member], Member]) -> Iterator[list[Member]]:
        """Yield parcels as their members come. A store or a series may go on at any time, so it waits for the end."""
        cutter = _Cutter()
        for member in members:
            member = self.add(member)
            wide = self._wide_unit(self._last_unit) if self._has_wide_units else None
            member = passing(member._replace(is_other=member.is_other and wide is None))
            yield from cutter.add(member, _blob(self._last_unit if wide is None else _SLICES), is_held=wide is not None)
            number = -1 if wide is not None else cutter.count
            self._database.execute("update members set parcel = ? where rowid = last_insert_rowid()", (number,))
        for _, _, data in self._units_where("count(distinct parcel) > 1")[:1]:
            cause = f"{Member(*pickle.loads(data)).name} comes long after files that it belongs with"
            raise ResizeError(f"{cause}, which a pipe cannot go back to; name the archive as a file")
        yield from cutter.rest()


class _Cutter:
    """Gathers members in parcels. The members of a unit that is held make one of their own."""

    def __init__(self) -> None:
        self._parcel: list[Member] = []
        self._held: dict[bytes, list[Member]] = {}
        self._bytes, self._unit, self.count = 0, b"", 0

    def add(self, member: Member, unit: bytes, is_held: bool) -> Iterator[list[Member]]:
        if is_held:
            self._held.setdefault(unit, []).append(member)
            return
        if (
            unit != self._unit
            and self._parcel
            and is_full(len(self._parcel), self._bytes, self._parcel[-1].name, member.name)
        ):
            yield from self._cut()
        self._parcel.append(member)
        self._bytes, self._unit = self._bytes + member.size, unit

    def _cut(self) -> Iterator[list[Member]]:
        parcel, self._parcel, self._bytes, self.count = self._parcel, [], 0, self.count + 1
        return iter([parcel] if parcel else [])

    def release(self, unit: bytes) -> Iterator[list[Member]]:
        yield from self._cut()
        yield self._held.pop(unit)

    def rest(self) -> Iterator[list[Member]]:
        yield from self._cut()
        yield from self._held.values()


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
