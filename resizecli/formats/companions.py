"""The files that make up one input or output: its header, its data and its companions.

The detached headers of NIfTI, NRRD and MetaImage are known here, because the write rule and the search for inputs
need them without loading a codec.
"""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from resizecli import paths
from resizecli.failures import MOST_FRAMES, MOST_METADATA_BYTES, check_count, counted
from resizecli.formats import registry
from resizecli.formats.registry import by_name, split_name
from resizecli.messages import ResizeError
from resizecli.model.raster import Kind
from resizecli.paths import AnyPath

_NRRD_FIELD = re.compile(rb"data ?file: (.*)", re.IGNORECASE)
_METAIMAGE_FIELD = re.compile(rb"\s*ElementDataFile\s*[=:](.*)")
_NUMBERED = re.compile(r"((?:[^%]|%%)*+%\d{0,3}d(?:[^%]|%%)*?)\s++(-?\d++)\s++(-?\d++)\s++(-?\d++)(\s++\d++)?")
_SYNTAX = re.compile(r"[%\n\r]|^[\s=:]|^L(?=IST)|(?<=:)=")
_PART_OF_VMS = r"^(?:ImageFile[(),\d]*|MapFile|OptimisationFile|MacroImage) *=(.+)"
_MOST_LINES, _LONGEST_NAME = 500_000, 4096
DICOM_START = re.compile(rb".{128}DICM|[\x02\x08]\0[\0-\x18]\0", re.DOTALL)  # with a preamble, or without
_DATA_SUFFIXES = {".nhdr": (".raw", ".raw.gz"), ".mhd": (".raw", ".zraw")}
_OTHER_IMAGE = re.compile(rb"ENVI\s|#\?(RADIANCE|RGBE)|EHFA_HEADER_TAG")  # ENVI's and Radiance's .hdr, and ERDAS's .img

# What follows the stem in the names of companions. The first of a kind is the one that is written.
_OF_SCANS: dict[str, Kind] = {
    ".bvec": "bvec",
    ".bvecs": "bvec",
    ".voxel_space.bvecs": "bvec",  # the last is FreeSurfer's
    ".bval": "bval",
    ".bvals": "bval",
    ".json": "bids",
}
_IN_FSL_FOLDERS: dict[str, Kind] = {"bvecs": "bvec", "bvals": "bval"}  # beside data.nii.gz
_AFTER_WHOLE_NAME: dict[str, Kind] = {".aux.xml": "aux", ".msk": "mask", ".ovr": "overviews"}
DIRECTED_FORMATS = ("nifti", "mgh", "nrrd", "metaimage")
SCAN_FORMATS = (*DIRECTED_FORMATS, "mrc", "npy", "zarr")
ENDING = re.compile(r"(\.voxel_space)?\.?bv(ec|al)s?$|\.(json|prj|wld|\w{2,4}w|aux\.xml|msk|ovr)$", re.I)
# A JSON file is a sidecar if it has one of these keys, which annotations and other programs' records lack.
_BIDS_KEY = (
    r"(Repetition|Echo|Inversion|TotalReadout)Time\w*|SliceTiming|(Phase|Slice)Encoding(Direction|Axis)|FlipAngle"
    r"|MagneticFieldStrength|ConversionSoftware|ManufacturersModelName|TracerName|FrameTimesStart|PixelSizeUnits"
    r"|SkullStripped|SpatialReference|RawSources|IntendedFor|B0Field\w+|TaskName|AnatomicalLandmarkCoordinates"
    r"|EffectiveEchoSpacing|SliceThickness|SpacingBetweenSlices|ImageOrientationPatientDICOM|SeriesDescription"
)
_BIDS_KEY_OF_SCANS = r"Modality|Manufacturer|Sources|Units|Resolution|Type|Patient\w+"


@lru_cache(maxsize=64)
def may_have_parts(path: str) -> bool:
    """Tell whether an image of this name may have another header or other data, or be a folder of files."""
    format = by_name(path.rpartition(os.sep)[2])
    return format is None or format.has_parts


def input_files(path: Path) -> list[Path]:
    """Return every file that reading `path` uses: a header and then its data, or a DICOM folder's slices."""
    files = [header_of(path) or path]
    try:
        if os.path.isdir(path) and not registry.store_format(path):
            return list(filter(is_slice, path.iterdir()))
        format = by_name(path.name) or (registry.by_content(path) if path.is_file() else None)
        if format and format.name in ("nrrd", "metaimage") and path.is_file():
            files += named_files(path, nrrd=format.name == "nrrd")  # a .nrrd or .mha may name data files too
        elif format and format.name == "nifti":
            files += data_files(files[0])
        elif format and format.name == "slide":
            files += _parts_of_slide(path)
    except (OSError, ValueError, TypeError):  # whatever is wrong with it is for its reader to say
        pass
    return files


def _parts_of_slide(path: Path) -> list[Path]:
    """Return the files in a MIRAX slide's folder, or those that Hamamatsu's list of settings names."""
    if path.suffix == ".mrxs":
        return sorted(path.with_suffix("").iterdir())
    if path.suffix.lower() not in (".vms", ".vmu"):
        return []
    return [path.parent / name.strip() for name in re.findall(_PART_OF_VMS, text_of(contents(path)), re.MULTILINE)]


def output_files(path: Path) -> list[Path]:
    """Return every file that writing `path` may make, the header first. Data has two names if it may be compressed."""
    stem, suffix = split_name(path.name)
    if suffix.lower().startswith((".hdr", ".img")):
        return [path.with_name(stem + respelt(suffix, half)) for half in (".hdr", ".img")]
    files = [path]
    for end in _DATA_SUFFIXES.get(suffix.lower(), ()):
        files.append(path.with_name(data_name(path, end)))
    return files


def found_beside(path: AnyPath) -> list[tuple[Kind, Path]]:
    """Return the companions that lie beside an image, whether or not the image itself is there."""
    folder, separator, image = str(path).rpartition(os.sep)
    found: list[tuple[Kind, Path]] = []
    # Trying each name costs the same in any folder; listing a large one for each of its files would not.
    for stem, ending, kind in _companion_names(image):
        if (found or kind != "projection") and os.access(name := folder + separator + stem + ending, os.F_OK):
            file = Path(name)
            if kind == "projection" and "world" not in dict(found):
                continue  # alone, it is a shapefile's
            is_known = any(paths.replaces(file, each) for _, each in found)  # on a disk that ignores letter case
            if file.is_file() and not is_known and (kind != "bids" or is_bids_sidecar(file, image)):
                found.append((kind, file))
    return found


@lru_cache(maxsize=16)  # An output is often named as its input is.
def _companion_names(name: str) -> list[tuple[str, str, Kind]]:
    """Return the stem, the ending and the kind of each name that a companion of this image may have."""
    stem, suffix = split_name(name)
    stems = {"stem": stem, "map": name.rpartition(".")[0] if suffix else name, "whole": name, "none": ""}
    endings = _companion_endings(suffix, is_bids_name(name), stem == "data")
    return [(stems[start], ending, kind) for start, ending, kind in endings]


@lru_cache
def _companion_endings(suffix: str, is_bids: bool, is_fsl_data: bool) -> list[tuple[str, str, Kind]]:
    """Return the endings of companions with their kinds, and with which part of the image's name comes before."""
    format, endings = by_name(f"a{suffix}"), list[tuple[str, str, Kind]]()
    if format and format.reads_folders:
        return []
    if format and format.name in (*SCAN_FORMATS, "tiff"):
        endings += [("stem", ending, kind) for ending, kind in _OF_SCANS.items()]
        endings += [("none", whole, kind) for whole, kind in _IN_FSL_FOLDERS.items() if is_fsl_data]
    elif is_bids:  # BIDS has pictures too, from microscopes
        endings.append(("stem", ".json", "bids"))
    # GDAL knows no double suffix, such as .ome.tif. For .png it tries .pgw, .pngw and .wld, in that order.
    if format and format.name not in (*SCAN_FORMATS, "pnm"):
        last = suffix.lower().rpartition(".")[2]
        endings += [("map", f".{last[0]}{last[-1]}w", "world"), ("map", f".{last}w", "world")]
    endings += [("map", ".wld", "world"), ("map", ".prj", "projection")]
    endings += [("whole", ending, kind) for ending, kind in _AFTER_WHOLE_NAME.items()]
    return [
        (start, spelling, kind)
        for start, ending, kind in endings
        for spelling in ((ending, ending.upper()) if start != "whole" or suffix.isupper() else (ending,))
    ]


def name_beside(output: str, kind: Kind, old: str, source: str) -> str:
    """Return the name of an output's companion. `old` is the name of the one beside `source`, if there is one."""
    if kind == "bids":
        return split_name(output)[0] + (old[-len(".json") :])
    names = [(stem, ending) for stem, ending, each in _companion_names(output) if each == kind]
    # A .wld would be shared with the same map in other formats.
    is_renamed = kind == "world" and split_name(output)[1].lower() != split_name(source)[1].lower()
    for stem, ending, _ in () if is_renamed else _companion_names(source):
        for new_stem, new_ending in names:
            if (old, ending) == (stem + ending, new_ending):
                return new_stem + ending
    return "".join(names[0]) if names else f"{split_name(output)[0]}.{kind}"


def images_of(file: Path) -> Iterator[Path]:
    """Yield the images that a file is a companion of. A shapefile counts as one for its .prj."""
    if not (ending := ENDING.search(file.name)):
        return
    stem, folder = file.name[: ending.start()] or "data", str(file).removesuffix(file.name)
    if ending[0].lower() in _AFTER_WHOLE_NAME:
        suffixes = [""]
    elif ending[0].lower() == ".json" and not is_bids_name(stem):  # most are annotations, so few names are tried
        scans = (format for format in registry.all_formats() if format.name in (*SCAN_FORMATS, "tiff"))
        suffixes = [suffix for format in scans for suffix in format.suffixes]
    else:
        suffixes = [*(suffix for format in registry.all_formats() for suffix in format.suffixes), ".gz", ".shp"]
    for name in dict.fromkeys(folder + stem + end for suffix in suffixes for end in (suffix, suffix.upper())):
        if os.access(name, os.F_OK):
            image = header_of(Path(name)) or Path(name)
            is_shapefile = (image.suffix.lower(), ending[0].lower()) == (".shp", ".prj")
            if is_shapefile or (by_name(image.name) and any(each == file for _, each in found_beside(image))):
                yield image


def has_directions(name: str) -> bool:
    """Tell whether a file of this name records where its axes point, which decides how a .bvec beside it counts."""
    format = by_name(name)
    return format is not None and format.name in DIRECTED_FORMATS


def is_bids_name(name: str) -> bool:
    return name.startswith("sub-")


def is_bids_sidecar(file: Path, image: str) -> bool:
    """Tell a BIDS sidecar from other JSON, such as annotations. One that is damaged is told by its text."""
    import json

    format = by_name(image)
    is_scan = format is not None and format.name in SCAN_FORMATS
    key = f"{_BIDS_KEY}|{_BIDS_KEY_OF_SCANS}" if is_scan else _BIDS_KEY
    try:
        text = text_of(contents(file))
    except (OSError, ResizeError):
        return False
    try:
        fields = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return re.search(f'"({key})"', text) is not None
    if not isinstance(fields, dict):
        return False
    return (is_scan and is_bids_name(image)) or any(re.fullmatch(key, name) for name in fields)


def contents(file: Path) -> bytes:
    """Return the bytes of a companion that holds text, within the limit on metadata."""
    check_count(file.stat().st_size, "bytes", MOST_METADATA_BYTES)
    return file.read_bytes()


def text_of(data: bytes) -> str:
    """Decode a companion's text, which Windows may have saved as UTF-16 or with a byte order mark."""
    import json

    return data.decode(json.detect_encoding(data), "replace")


def linked_stores(path: Path) -> set[Path]:
    """Return the stores that an input's symbolic links lead into or through, at any depth."""
    links = input_files(path)
    if registry.store_format(path):
        links += [Path(entry) for entry in paths.walk(path) if entry.is_symlink()]
    return {step for step in paths.steps_to(links) if registry.is_store_name(step.name) and registry.store_format(step)}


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
    header = _beside(path, ".hdr") if registry.is_data_name(path.name) else None
    return header if header and registry.by_file_name(header) is by_name(path.name) else None


def lacks_header(path: Path) -> bool:
    """Tell whether this is an .img with no .hdr beside it, which cannot be read."""
    return registry.is_data_name(path.name) and not header_of(path)


def data_files(path: Path) -> list[Path]:
    """The data files of a .hdr, .nhdr or .mhd. Whatever is wrong with the header is for its reader to say."""
    suffix = split_name(path.name)[1].lower()
    if suffix.startswith(".hdr"):
        return [data] if (data := _beside(path, ".img")) and registry.by_file_name(path) is by_name(path.name) else []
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
            listed = filter(None, (os.fsdecode(line.strip()) for line in lines))
            names = list(counted(listed, "data files", MOST_FRAMES))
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
