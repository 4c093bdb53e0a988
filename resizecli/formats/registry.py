"""Finding a format by a file's name or contents. Importing this loads no codec."""

import os
import re
import zlib
from functools import cache, lru_cache
from pathlib import Path

from resizecli.formats import table
from resizecli.formats.table import GZIP_MAGIC, Format
from resizecli.messages import ResizeError
from resizecli.paths import AnyPath

_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".zip")
_PACKED = re.compile(r"(.+)\.(gz|bz2|xz|zst|zip)", re.IGNORECASE)


@cache
def all_formats() -> tuple[Format, ...]:
    return tuple(sorted(table.FORMATS, key=lambda format: (format.precedence, format.name)))


@cache
def _by_suffix() -> dict[str, Format]:
    return {suffix: format for format in all_formats() for suffix in format.suffixes}


@cache
def _by_borrowed_suffix() -> dict[str, Format]:
    return {suffix: format for format in all_formats() for suffix in format.borrowed_suffixes}


@lru_cache(maxsize=64)  # each step of a job asks about the same two names
def split_name(name: str) -> tuple[str, str]:
    """Split a file name into stem and suffix, in their own letter case: `a.nii.gz` is `a` and `.nii.gz`."""
    for parts in (2, 1):
        stem = name.rsplit(".", parts)[0]
        if stem and name[len(stem) :].lower() in _by_suffix():
            return stem, name[len(stem) :]
    return name, ""


@lru_cache(maxsize=64)
def by_name(name: str) -> Format | None:
    """Return the format that a file name's suffix stands for."""
    return _by_suffix().get(split_name(name)[1].lower())


def by_file_name(path: AnyPath) -> Format | None:
    """Return the format that an existing file's suffix stands for. Where two have that suffix, its start decides."""
    name = str(path).rpartition(os.sep)[2]
    borrower = _by_borrowed_suffix().get(split_name(name)[1].lower())
    return borrower if borrower and os.path.isfile(path) and has_signature(path, borrower) else by_name(name)


def is_data_name(name: str) -> bool:
    """Tell whether a name is that of a file of bare samples, such as an .img."""
    format = by_name(name)
    return format is not None and bool(format.data_suffixes) and name.lower().endswith(format.data_suffixes)


def is_store_name(name: str) -> bool:
    """Tell whether a name is that of a folder that is one image, such as a.zarr."""
    format = by_name(name)
    return format is stores() and not name.lower().endswith(stores().decisive_suffixes)


def is_archive_name(name: str) -> bool:
    """Tell whether a name is that of a tar or zip file. A zipped store is an image instead."""
    return name.lower().endswith(_ARCHIVES) and not by_name(name)


def archive_stem(name: str) -> str:
    suffix = next((each for each in _ARCHIVES if name.lower().endswith(each)), "")
    return name[: len(name) - len(suffix)] or name


@cache
def stores() -> Format:
    """Return the format of stores."""
    return next(format for format in all_formats() if format.folder_markers)


def store_format(folder: AnyPath) -> Format | None:
    """Return the format of the store that a folder is, or None if it is no store."""
    for format in all_formats():
        if any(os.path.isfile(os.path.join(folder, marker)) for marker in format.folder_markers):
            return format
    return None


def by_content(path: AnyPath) -> Format:
    """Return the format that a file or folder holds, whatever it is called."""
    name = str(path).rpartition(os.sep)[2]
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(4096)
    except OSError:
        if os.path.isdir(path):
            return _of_folder(Path(path))
        raise
    return by_start(name, start)


def by_start(name: str, start: bytes) -> Format:
    """Return the format of a file that has this name and these first bytes."""
    named, gzipped = by_name(name), start.startswith(GZIP_MAGIC)
    # Several unread kinds would pass for a TIFF or a JPEG, which is only their preview.
    if not named and (kind := table.by_name(name) or table.by_signature(start)):
        raise kind.refusal
    if not start:
        raise ResizeError("the file is empty")
    if named and name.lower().endswith(named.data_suffixes + named.decisive_suffixes):
        return named
    start = _unzipped(start) if gzipped else start
    for format in _in_order_of_trying(named and named.name):
        if (format.may_be_gzipped or not gzipped) and _compiled(format.signature).match(start):
            return format
    if named and named.signature_optional:
        return named
    if kind := table.by_signature(start):
        raise kind.refusal
    if (packed := _PACKED.fullmatch(name)) and (inner := by_name(packed[1])) and not inner.shares(packed[1]):
        raise table.UnreadError(f"{inner.name.upper()} is not read from a .{packed[2]} file; unpack it first")
    raise ResizeError("not a picture or volume in a format that resizecli reads")


def _of_folder(folder: Path) -> Format:
    if store := store_format(folder):
        return store
    if kind := table.of_folder(folder):
        raise kind.refusal
    return next(format for format in all_formats() if format.reads_folders)


@cache
def _in_order_of_trying(named: str | None) -> list[Format]:
    """The name is nearly always right, and trying its format first saves compiling the other signatures."""
    of_files = (format for format in all_formats() if not format.folder_markers)
    return sorted(of_files, key=lambda format: (format.precedence, format.name != named))


@cache
def _compiled(signature: bytes) -> re.Pattern[bytes]:
    return re.compile(signature, re.DOTALL)


def has_signature(path: AnyPath, format: Format) -> bool:
    """Tell whether a file starts as those of `format` do. One that cannot be opened may, so that its error is told."""
    try:
        with open(path, "rb") as file:
            return _compiled(format.signature).match(_unzipped(file.read(4096))) is not None
    except ResizeError:
        return False
    except OSError:
        return True


def _unzipped(start: bytes) -> bytes:
    if not start.startswith(GZIP_MAGIC):
        return start
    try:
        return zlib.decompressobj(wbits=31).decompress(start, 512)
    except zlib.error as error:
        raise ResizeError("its gzip stream is damaged; get a fresh copy") from error


def own_suffixes(path: AnyPath, is_file: bool = False) -> tuple[str, ...]:
    """Return the suffix for an output in this file's format, and then those to fall back on.

    The first is the file's own, unless that says nothing of its format or the format is not written.
    """
    named = by_file_name(path)
    if named and (is_file or not os.path.isdir(path) or store_format(path) is named):
        return named.written_as or split_name(str(path).rpartition(os.sep)[2])[1], *named.fallbacks
    format = by_content(path)
    if format.suffix_by_content:
        with open(path, "rb") as file:
            return (format.suffix_by_content(file.read(2)),)
    return format.written_as or format.suffixes[0], *format.fallbacks


def is_part_of_folder(path: Path) -> bool:
    """Tell whether a file is one of those that make their folder a single image, as DICOM slices do."""
    try:
        return path.name != "DICOMDIR" and (by_name(path.name) or by_content(path)).reads_folders
    except (OSError, ResizeError):
        return False
