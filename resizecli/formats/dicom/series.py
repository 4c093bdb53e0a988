"""The series that a folder holds, each under a safe name."""

import itertools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from resizecli import forks
from resizecli.errors import ResizeError
from resizecli.formats import registry
from resizecli.formats.companions import DICOM_START
from resizecli.formats.dicom.headers import Header, no_image, read_header
from resizecli.formats.dicom.stacks import Stack, grouped, stacks_of
from resizecli.notes import Note

_SIGNATURE_END = 132
_LONGEST_NAME = 60  # characters, of up to 3 bytes each, which leaves room in a file's name

_Stamp = tuple[int, ...]  # changes when its file does
_parsing = threading.Lock()  # the jobs of one folder start together, and only the first should parse it


def _renew_lock() -> None:
    global _parsing
    _parsing = threading.Lock()


forks.in_child(_renew_lock)


class Series(NamedTuple):
    """One output's worth of a folder: a series, or a part of one that cannot be stacked with the rest."""

    key: str  # for ReadOptions.series
    number: int | None
    description: str
    modality: str
    name: str  # safe in a file's name, and unique in its folder whatever the case
    files: tuple[Path, ...]
    skipped: str | None  # why it is no image
    uid: str = ""  # the same for all parts of a series, in whichever folder; empty if its files give none


class Entry(NamedTuple):
    """A series with what reading it needs."""

    series: Series
    headers: dict[Path, Header]
    stack: Stack | None
    error: ResizeError | None
    notes: tuple[Note, ...] = ()


def entries_in(path: Path) -> list[Entry]:
    """Return the series of a folder or of one file, by number."""
    if not path.is_dir():
        return _named(_entries([read_header(path)]))
    with os.scandir(path) as found:
        names = sorted(entry.name for entry in found if not entry.name.startswith("."))
    with _parsing:
        return _folder_entries(path, tuple((name, _stamp(os.path.join(path, name))) for name in names))


def _stamp(path: str) -> _Stamp:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


@lru_cache(maxsize=1 << 15)  # a batch lists all its folders before it reads the first
def _header(path: Path, stamp: _Stamp) -> Header | None:
    """Return a file's header, or None if it is not DICOM."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if DICOM_START.match(file.read(_SIGNATURE_END)):
            return read_header(path)
    if (format := registry.by_name(path.name)) and format.name == "dicom":
        return Header(path, error=ResizeError(f"{path.name} is not DICOM; the file is truncated or damaged"))
    return None


@lru_cache(maxsize=16)
def _folder_entries(folder: Path, stamps: tuple[tuple[str, _Stamp], ...]) -> list[Entry]:
    files = {folder / name: _header(folder / name, stamp) for name, stamp in stamps}
    headers = _with_lost_images([header for header in files.values() if header])
    known = {header.series_uid for header in headers if header.has_pixels}
    strays = [header for header in headers if header.error and not header.has_pixels and header.series_uid not in known]
    if len(known) == 1:  # a damaged file that names no series can only be of this one
        headers = [replace(header, series_uid=min(known)) if header in strays else header for header in headers]
        strays = []
    elif known:
        headers = [header for header in headers if header not in strays]
    suffixes = {header.path.suffix for header in headers if header.has_pixels}
    unknown = [header.path for header in headers if not header.has_pixels and header.kind.name == header.kind]
    unknown += [header.path for header in strays]
    unknown += [path for path, header in files.items() if not header and _may_be_a_slice(path, suffixes)]
    return [entry._replace(notes=_left_out(unknown)) for entry in _named(_entries(headers))]


def _with_lost_images(headers: Sequence[Header]) -> list[Header]:
    """Mark as damaged the files that have no pixels, although others of their kind do."""
    kinds = {header.kind for header in headers if header.has_pixels and header.kind}
    return [
        replace(header, error=no_image(header.path)) if header.kind in kinds and not header.has_pixels else header
        for header in headers
    ]


def _may_be_a_slice(path: Path, suffixes: set[str]) -> bool:
    """Whether what is not DICOM may have been: it is named as slices are, and is lost, very short or not text."""
    if path.suffix[1:].isalpha() and path.suffix not in suffixes:
        return False
    if not path.is_file():
        return not path.exists()  # a broken link
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_END)
    return len(start) < _SIGNATURE_END or b"\0" in start


def _left_out(paths: Sequence[Path]) -> tuple[Note, ...]:
    if not paths:
        return ()
    names = ", ".join(path.name for path in paths[:4])
    if len(paths) > 4:
        names += f" and {len(paths) - 4} more"
    return (
        Note("files-left-out", f"left out, as empty or not readable as DICOM: {names}; check that no slice is missing"),
    )


def _entries(headers: Sequence[Header]) -> Iterator[Entry]:
    groups = grouped(headers, lambda header: (header.series_uid, bool(header.has_pixels or header.error)))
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
            yield Entry(_series(by_path[files[0]], files, stack.label), by_path, stack, None)
        if not stacks:
            series = _series(first, tuple(by_path), "")
            yield Entry(series if error else series._replace(skipped=_why_no_image(first)), by_path, None, error)


def _why_no_image(header: Header) -> str:
    if header.kind.name == header.kind:  # no known name
        return "it holds no DICOM image"
    return f"it holds no DICOM image, as its kind is {header.kind.name.removesuffix(' Storage')}"


def _series(header: Header, files: tuple[Path, ...], label: str) -> Series:
    number = "" if header.number is None else str(header.number)
    words = re.findall(r"[^\W_]+(?:[.+-][^\W_]+)*", f"{number} {header.description or header.modality}")
    name = "_".join(filter(None, ["_".join(words)[:_LONGEST_NAME].strip("_.+-") or "series", label]))
    if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE):  # these are devices on Windows
        name = f"series_{name}"
    uid = header.series_uid if "." in header.series_uid else ""  # a bare number recurs in other studies
    return Series(name, header.number, header.description, header.modality, name, files, None, uid)


def _named(entries: Iterator[Entry]) -> list[Entry]:
    """Number the names that would otherwise be the same."""
    named, taken = [], set()
    for entry in entries:
        names = (f"{entry.series.name}_{count}" if count > 1 else entry.series.name for count in itertools.count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        named.append(entry._replace(series=entry.series._replace(key=name, name=name)))
    return named
