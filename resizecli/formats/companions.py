"""The files that make up one input or output. Importing this loads no codec."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from resizecli.errors import ResizeError
from resizecli.formats import paths
from resizecli.formats.registry import by_content, by_name, is_data_name, is_store_name, split_name, store_format
from resizecli.model.limits import MOST_FRAMES, MOST_METADATA_BYTES, check_count, counted

_NRRD_FIELD = re.compile(rb"data ?file: (.*)", re.IGNORECASE)
_METAIMAGE_FIELD = re.compile(rb"\s*ElementDataFile\s*[=:](.*)")
_NUMBERED = re.compile(r"((?:[^%]|%%)*+%\d{0,3}d(?:[^%]|%%)*?)\s++(-?\d++)\s++(-?\d++)\s++(-?\d++)(\s++\d++)?")
_SYNTAX = re.compile(r"[%\n\r]|^[\s=:]|^L(?=IST)|(?<=:)=")
_MOST_LINES, _LONGEST_NAME = 500_000, 4096
DICOM_START = re.compile(rb".{128}DICM|[\x02\x08]\0[\0-\x18]\0", re.DOTALL)  # with a preamble, or without
_DATA_SUFFIXES = {".nhdr": (".raw", ".raw.gz"), ".mhd": (".raw", ".zraw")}
_OTHER_IMAGE = re.compile(rb"ENVI\s|#\?(RADIANCE|RGBE)|EHFA_HEADER_TAG")  # ENVI's and Radiance's .hdr, and ERDAS's .img


def input_files(path: Path) -> list[Path]:
    """Return every file that reading `path` uses: a header and then its data, or a DICOM folder's slices."""
    files = [header_of(path) or path]
    try:
        if os.path.isdir(path) and not store_format(path):
            return list(filter(is_slice, path.iterdir()))
        format = by_name(path.name) or (by_content(path) if path.is_file() else None)
        if format and format.name in ("nrrd", "metaimage") and path.is_file():
            files += named_files(path, nrrd=format.name == "nrrd")  # a .nrrd or .mha may name data files too
        elif format and format.name == "nifti":
            files += data_files(files[0])
    except (OSError, ValueError, TypeError):  # whatever is wrong with it is for its reader to say
        pass
    return files


def output_files(path: Path) -> list[Path]:
    """Return every file that writing `path` may make, the header first. Data has two names if it may be compressed."""
    stem, suffix = split_name(path.name)
    if suffix.lower().startswith((".hdr", ".img")):
        return [path.with_name(stem + respelt(suffix, half)) for half in (".hdr", ".img")]
    files = [path]
    for end in _DATA_SUFFIXES.get(suffix.lower(), ()):
        files.append(path.with_name(data_name(path, end)))
    return files


def linked_stores(path: Path) -> set[Path]:
    """Return the stores that an input's symbolic links lead into or through, at any depth."""
    links = input_files(path)
    if store_format(path):
        links += [Path(entry) for entry in paths.walk(path) if entry.is_symlink()]
    return {step for step in paths.steps_to(links) if is_store_name(step.name) and store_format(step)}


def other_owner(file: Path, output: Path) -> Path | None:
    """Return another image that an existing file of `output` belongs to, or is."""
    header, *data = output_files(output)
    if not data or not os.path.isfile(file):
        return None
    if file != output and _is_other_image(file) and not _is_other_image(output):
        return file
    if file == header:
        return None
    names = set(os.listdir(file.parent) if os.access(file.parent, os.R_OK) else ())
    for name in names - {header.name}:
        # Only a header with no data file of its own name is opened, since a folder may hold many thousands.
        if (ends := _DATA_SUFFIXES.get(name[name.rfind(".") :].lower())) is None:
            continue
        own = {stem + end for stem in (name, name.rpartition(".")[0]) for end in ends} - {file.name}
        if own.isdisjoint(names) and any(paths.replaces(file, each) for each in data_files(file.with_name(name))):
            return file.with_name(name)
    return None


def _is_other_image(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and split_name(path.name)[1].lower() in (".hdr", ".img"):
            with path.open("rb") as file:
                return _OTHER_IMAGE.match(file.read(16)) is not None
    return False


def is_slice(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return DICOM_START.match(file.read(132)) is not None
    return False


def header_of(path: Path) -> Path | None:
    """The .hdr beside an .img."""
    return _beside(path, ".hdr") if is_data_name(path.name) else None


def lacks_header(path: Path) -> bool:
    """Tell whether this is an .img with no .hdr beside it, which cannot be read."""
    return is_data_name(path.name) and not header_of(path)


def data_files(path: Path) -> list[Path]:
    """The data files of a .hdr, .nhdr or .mhd. Whatever is wrong with the header is for its reader to say."""
    suffix = split_name(path.name)[1].lower()
    if suffix.startswith(".hdr"):
        return [data] if (data := _beside(path, ".img")) else []
    try:
        return named_files(path, nrrd=suffix == ".nhdr") if suffix in _DATA_SUFFIXES and path.is_file() else []
    except (OSError, ValueError, TypeError):
        return []


def header_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield the lines of a NRRD or MetaImage header, within the limits. The caller knows where it ends."""
    count = total = 0
    while line := file.readline(MOST_METADATA_BYTES + 1):
        check_count(count := count + 1, "lines in its header", _MOST_LINES)
        check_count(total := total + len(line), "bytes in its header", MOST_METADATA_BYTES)
        yield line


def named_files(path: Path, nrrd: bool) -> list[Path]:
    """The files that a NRRD or MetaImage header names: one, a list, or a numbered run."""
    with path.open("rb") as file:
        lines = header_lines(file)
        for line in lines:
            if field := (_NRRD_FIELD if nrrd else _METAIMAGE_FIELD).match(line):
                break
            if nrrd and not line.strip():
                return []
        else:
            return []
        value = os.fsdecode(field[1].strip())
        check_count(len(value), "characters in a data file's name", _LONGEST_NAME)
        if value.upper() == "LOCAL" and not nrrd:
            return []
        if re.fullmatch(r"LIST(\s+\d+D?)?", value):
            names = list(
                counted(filter(None, (os.fsdecode(line.strip()) for line in lines)), "data files", MOST_FRAMES)
            )
            check_count(max(map(len, names), default=0), "characters in a data file's name", _LONGEST_NAME)
        elif run := _NUMBERED.fullmatch(value):
            first, last, step = map(int, run.group(2, 3, 4))
            if not step:
                raise ResizeError(f"the data files '{value}' are not a usable run; the header is damaged")
            check_count(count := (last - first) // step + 1, "data files", MOST_FRAMES)
            check_count(count * len(run[1] % last), "bytes in its data files' names", MOST_METADATA_BYTES)
            names = [run[1] % number for number in range(first, last + (1 if step > 0 else -1), step)]
        else:
            names = [value]
    if any("\0" in name for name in names):
        raise ResizeError("the name of a data file has a zero byte; the header is damaged")
    return [path.parent / name for name in names]


def data_name(header: Path, suffix: str) -> str:
    """The header's whole name, so that a.nhdr and a.mhd share nothing, less what readers take for syntax."""
    return _SYNTAX.sub(lambda found: f"_{ord(found[0]):02x}", header.name) + suffix


def respelt(suffix: str, other: str) -> str:
    """`suffix` with its first part changed to `other`, in the same letter case: `.HDR.GZ` to `.IMG.GZ`."""
    letters = (new.upper() if old.isupper() else new for old, new in zip(suffix, other, strict=False))
    return "".join(letters) + suffix[len(other) :]


def _beside(path: Path, other: str) -> Path | None:
    stem, suffix = split_name(path.name)
    # Trying each spelling costs the same in any folder; listing a large one for each of its files would not.
    spellings = (
        "".join(letters)
        for plain in (other, f"{other}.gz")
        for letters in itertools.product(*(dict.fromkeys((letter, letter.upper())) for letter in plain))
    )
    candidates = (path.with_name(stem + end) for end in itertools.chain([respelt(suffix, other)], spellings))
    return next(filter(os.path.isfile, candidates), None)
