"""The series that a folder holds, each under a safe name, and joining those that lie in several folders."""

import itertools
import os
import re
import threading
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from resizecli import forks
from resizecli.formats import registry
from resizecli.formats.companions import DICOM_START
from resizecli.formats.dicom.frames import Frame
from resizecli.formats.dicom.headers import DicomHeader, no_image, read_header
from resizecli.formats.dicom.stacks import Stack, claim, groups_of, is_placed, new_digest, stacks_of
from resizecli.messages import ResizeError

_SIGNATURE_END = 132
_STANDARD = "1.2.840.10008."  # how the identifier of every kind begins, unless it is a maker's own
_LONGEST_NAME = 60  # characters, of up to 3 bytes each, which leaves room in a file's name

_Headers = dict[Path, DicomHeader]
_Stamp = tuple[int, ...]  # changes when its file does
_parsing = threading.Lock()  # the jobs of one folder start together, and only the first should parse it


def _renew_lock() -> None:
    global _parsing
    _parsing = threading.Lock()


forks.in_child(_renew_lock)


class Series(NamedTuple):
    """One output's worth of a folder: a series, or a part of one that cannot be stacked with the rest."""

    name: str  # safe in a file's name, and unique in its folder whatever the case
    number: int | None
    description: str
    modality: str
    files: tuple[Path, ...]
    headers: _Headers  # of the files of all its parts
    stack: Stack | None
    error: ResizeError | None = None  # raised when it is read
    skipped: str | None = None  # why it is no image
    unreadable: tuple[Path, ...] = ()  # files that may have been its slices


class _Listing(NamedTuple):
    folder: _Stamp
    among: tuple[Path, ...]
    stamps: dict[Path, _Stamp]
    by_name: dict[str, Series]


_latest: list[_Listing] = []


def series_in(path: Path, files: Sequence[Path] = ()) -> list[Series]:
    """Return the series of a folder or of one file, by number. Any `files` are taken in place of the folder's own."""
    if not files and not path.is_dir():
        return _with_unique_names(_series_among([read_header(path)]))
    listing = _Listing(_stamp(path), tuple(files), {}, {})
    files = files or [path / name for name in sorted(os.listdir(path)) if not name.startswith(".")]
    with _parsing:
        listing.stamps.update((file, _stamp(file)) for file in files)
        found = _folder_series(tuple(listing.stamps.items()))
        listing.by_name.update((series.name, series) for series in found)
        _latest[:] = [listing]
    return found


def listed_series(path: Path, files: Sequence[Path], name: str) -> Series | None:
    """Return a series of the latest listing, if neither its folder nor its own files have changed since.

    Looking at all the files again for each series would take long in a folder that holds hundreds.
    """
    for listing in _latest[:]:
        series = listing.by_name.get(name)
        if series and (listing.folder, listing.among) == (_stamp(path), tuple(files)):
            is_same = all(listing.stamps[file] == _stamp(file) for file in series.headers)
            return series if is_same else None
    return None


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


@lru_cache(maxsize=1 << 15)  # a batch lists all its folders before it reads the first
def _header(path: Path, stamp: _Stamp) -> DicomHeader | None:
    """Return a file's header, or None if it is not DICOM."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if DICOM_START.match(file.read(_SIGNATURE_END)):
            return read_header(path)
    if (format := registry.by_name(path.name)) and format.name == "dicom":
        return DicomHeader(path, error=ResizeError(f"{path.name} is not DICOM; the file is truncated or damaged"))
    return None


@lru_cache(maxsize=16)
def _folder_series(stamps: tuple[tuple[Path, _Stamp], ...]) -> list[Series]:
    files = {path: _header(path, stamp) for path, stamp in stamps}
    headers = _with_lost_images([header for header in files.values() if header])
    known = {header.series_uid for header in headers if header.has_pixels}
    strays = {header.path for header in headers if known and _is_stray(header, known)}
    slices = [header.path for header in headers if header.has_pixels]
    others = [path for path, header in files.items() if not header]
    found = list(_series_among([header for header in headers if header.path not in strays]))
    return _with_unique_names(_with_unreadable(found, [*sorted(strays), *_lost_slices(others, slices)]))


def _is_stray(header: DicomHeader, known: Collection[str]) -> bool:
    """Tell whether a file breaks off before it has said which series it is of."""
    is_cut = header.error or (header.kind.name == header.kind and _STANDARD.startswith(header.kind[: len(_STANDARD)]))
    may_be_known = any(uid.startswith(header.series_uid) for uid in known) or "." not in header.series_uid
    return bool(is_cut) and may_be_known and not header.has_pixels and header.series_uid not in known


def _with_lost_images(headers: Sequence[DicomHeader]) -> list[DicomHeader]:
    """Mark as damaged the files that have no pixels, although others of their kind do."""
    kinds = {header.kind for header in headers if header.has_pixels and header.kind}
    return [
        replace(header, error=no_image(header.path)) if header.kind in kinds and not header.has_pixels else header
        for header in headers
    ]


def _pattern(path: Path) -> str:
    """Return a file's name without its numbers, which is often the same for all slices of a series."""
    return re.sub(r"[0-9]+(\.[0-9]+)*", "0", path.name.casefold())


def _suffix(path: Path) -> str:
    return "" if path.suffix[1:].isdecimal() else path.suffix.casefold()


def _lost_slices(others: Sequence[Path], slices: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that are not DICOM, but by their names may have been slices."""
    patterns, suffixes = set(map(_pattern, slices)), set(map(_suffix, slices))
    are_numbered = all("0" in pattern for pattern in patterns)
    for path in others:
        # Discs hold such files as LOCKFILE and VERSION beside slices that have no suffix either.
        is_alike = _suffix(path) in suffixes and bool(_suffix(path) or "0" in _pattern(path) or not are_numbered)
        if is_alike and _is_unreadable(path, may_be_text=_pattern(path) in patterns):
            yield path


def _is_unreadable(path: Path, may_be_text: bool) -> bool:
    """Tell whether a file is lost, empty or in no known format. A failed download may leave text in a slice's place."""
    if not path.is_file():
        return not path.exists()  # It is a broken link.
    with suppress(ResizeError):
        registry.by_content(path)
        return False
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_END)
    return may_be_text or not start or b"\0" in start


def _with_unreadable(found: list[Series], unreadable: Sequence[Path]) -> list[Series]:
    """Refuse each series that may have lost one of these files. A lost first or last slice leaves no gap to notice."""
    if not unreadable:
        return found
    patterns = {at: set(map(_pattern, series.files)) for at, series in enumerate(found) if _is_in_slices(series)}
    if not patterns:  # each file stands alone, so the others lack nothing
        return [*found, *map(_failure, unreadable)]
    lost: dict[int, list[Path]] = {}
    for path in unreadable:
        for at in [at for at, own in patterns.items() if _pattern(path) in own] or patterns:
            lost.setdefault(at, []).append(path)
    return [_with_lost_slices(series, lost[at]) if at in lost else series for at, series in enumerate(found)]


def _is_in_slices(series: Series) -> bool:
    """Tell whether a series is of a kind that has a file for each slice or volume."""
    frames = series.stack.frames if series.stack else []
    return bool(frames) and (len(series.files) > 1 or (len(frames) == 1 and is_placed(frames)))


def _failure(path: Path) -> Series:
    error = ResizeError(f"{path.name} is empty or not readable as DICOM; restore it, or move it out of the folder")
    header = DicomHeader(path, description=path.name, error=error)
    return _series(header, (path,), {path: header})._replace(error=error)


def _with_lost_slices(series: Series, lost: Sequence[Path]) -> Series:
    more = f", like {len(lost) - 1} more" if len(lost) > 1 else ""
    cause = f"{lost[0].name} is empty or not readable as DICOM{more}, so a slice may be missing"
    error = ResizeError(f"{cause}; restore it, or move it out of the folder")
    return series._replace(error=error, unreadable=tuple(lost))


def _series_among(headers: Sequence[DicomHeader]) -> Iterator[Series]:
    """Sort files into series, and those into stacks."""
    groups = groups_of(headers, lambda header: (header.series_uid, bool(header.has_pixels or header.error)))
    for group in sorted(groups, key=lambda group: (group[0].number is None, group[0].number, group[0].series_uid)):
        by_path = {header.path: header for header in group}
        first = next((header for header in group if header.image), group[0])
        error = next((header.error for header in group if header.error), None)
        stacks: list[Stack] = []
        if first.image and not error:
            try:
                stacks = stacks_of(group)
            except ResizeError as refusal:
                error = refusal.with_traceback(None)
        for stack in stacks:
            files = tuple(dict.fromkeys(frame.path for frame in stack.frames))
            yield _series(by_path[files[0]], files, by_path, stack)
        if not stacks:
            series = _series(first, tuple(by_path), by_path)
            yield series._replace(error=error) if error else series._replace(skipped=_why_no_image(first))


def _why_no_image(header: DicomHeader) -> str:
    if header.kind.name == header.kind:  # pydicom knows no name for this kind.
        return "it holds no DICOM image"
    return f"it holds no DICOM image, as its kind is {header.kind.name.removesuffix(' Storage')}"


def _series(header: DicomHeader, files: tuple[Path, ...], headers: _Headers, stack: Stack | None = None) -> Series:
    number = "" if header.number is None else str(header.number)
    words = re.findall(r"[^\W_]+(?:[.+-][^\W_]+)*", f"{number} {header.description or header.modality}")
    name = "_".join(filter(None, ["_".join(words)[:_LONGEST_NAME].strip("_.+-") or "series", stack and stack.label]))
    if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE):  # these are devices on Windows
        name = f"series_{name}"
    return Series(name, header.number, header.description, header.modality, files, headers, stack)


def _with_unique_names(found: Iterable[Series]) -> list[Series]:
    """Number the names that would otherwise be the same."""
    named, taken = [], set()
    for series in found:
        names = (f"{series.name}_{count}" if count > 1 else series.name for count in itertools.count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        named.append(series._replace(name=name))
    return named


@dataclass(eq=False)
class _Part:
    """What one folder holds of a series."""

    folder: int
    series: list[Series]

    @property
    def headers(self) -> list[DicomHeader]:
        return list(self.series[0].headers.values())

    @property
    def frames(self) -> dict[Hashable, Frame]:
        return {claim(frame): frame for header in self.headers if header.image for frame in header.image.frames}


def joined_files(folders: Mapping[int, tuple[Path, Sequence[Path]]]) -> dict[int, tuple[Path, ...]]:
    """Move each series to the first folder that has a part of it. Return the files of the folders that change."""
    parts = []
    for number, (folder, among) in folders.items():
        with suppress(Exception):  # reading it fails in the same way, and then only its own job does
            parts += [_Part(number, own) for own in groups_of(series_in(folder, among), _identity)]
    homes: dict[_Part, int] = {}
    identified = [part for part in parts if "." in part.headers[0].series_uid]  # a bare number recurs in other studies
    for alike in groups_of(identified, lambda part: _identity(part.series[0])):
        for whole in _complements(alike):
            if len(whole) > 1 and _make_fewer_stacks(whole):
                homes |= dict.fromkeys(whole, whole[0].folder)
    files: dict[int, list[Path]] = {part.folder: [] for part in homes}
    for part in parts:
        if part.folder in files:
            unreadable = (path for series in part.series for path in series.unreadable)
            files[homes.get(part, part.folder)] += [*part.series[0].headers, *unreadable]
    return {at: tuple(dict.fromkeys(path.absolute() for path in paths)) for at, paths in files.items()}


def _identity(series: Series) -> Hashable:
    """Return what the stacks of a series share. Some anonymisers give the series of all patients one identifier."""
    header = series.headers[series.files[0]]
    return header.series_uid, header.study, bool(series.skipped)


def _complements(parts: Sequence[_Part]) -> Iterator[list[_Part]]:
    """Yield the groups of parts that add to one another. A copy starts a group of its own."""
    groups: list[tuple[list[_Part], dict[Hashable, Frame]]] = []
    for part in parts:
        own = part.frames
        for members, frames in groups:
            if _adds_to(own, frames):
                members.append(part)
                frames.update(own)
                break
        else:
            groups.append(([part], own))
    return (members for members, _ in groups)


def _adds_to(own: dict[Hashable, Frame], others: dict[Hashable, Frame]) -> bool:
    """Tell whether each has frames that the other lacks. Where they overlap, neither may have been reworked."""
    if own and others and (own.keys() <= others.keys() or others.keys() <= own.keys()):
        return False
    shared, digest = next((key for key in own if key in others), None), new_digest()
    try:
        return shared is None or digest(own[shared]) == digest(others[shared])
    except ResizeError:  # reading the series will name the damaged file
        return True


def _make_fewer_stacks(parts: Sequence[_Part]) -> bool:
    """Tell whether joining changes anything. It does not for images that each stand alone, such as radiographs."""
    joined = list(_series_among([header for part in parts for header in part.headers]))
    return len(joined) < sum(len(part.series) for part in parts)
