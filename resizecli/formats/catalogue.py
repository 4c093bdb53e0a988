"""The formats by name, suffix and signature. Importing this loads no codec."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from resizecli.errors import ResizeError


@dataclass(frozen=True)
class Format:
    name: str  # also the module in this package that handles it
    suffixes: tuple[str, ...]
    signature: bytes  # a pattern that the file's first bytes match
    settings: tuple[str, ...] = ()  # which of `quality` and `compression` its writer takes
    written_as: str | None = None  # for a format that is only read, the suffix of its outputs


FORMATS = (
    Format("png", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n", ("compression",)),
    Format("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), rb"\xff\xd8\xff", ("quality",)),
    # Before TIFF, as a DICOM preamble may be a TIFF header.
    Format("dicom", (".dcm", ".dicom", ".ima"), rb".{128}DICM", written_as=".nii.gz"),
    Format("tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff"), rb"II[*+]\0|MM\0[*+]", ("compression",)),
    Format("webp", (".webp",), rb"RIFF....WEBP", ("quality", "compression")),
    Format("avif", (".avif", ".avifs"), rb"....ftyp(....){0,8}avi[fs]", ("quality",)),
    Format("gif", (".gif",), rb"GIF8[79]a"),
    Format("bmp", (".bmp",), rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    Format("pnm", (".pnm", ".ppm", ".pgm", ".pbm", ".pfm"), rb"P[1-6Ff]\s"),
    Format("jpeg2000", (".jp2", ".j2k"), rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", ("quality",)),
    Format("npy", (".npy",), rb"\x93NUMPY"),
    Format(
        "nifti",
        (".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz"),
        rb"\x5c\x01\0\0|\0\0\x01\x5c|\x1c\x02\0\0|\0\0\x02\x1c",
        ("compression",),
    ),
    Format("mgh", (".mgz", ".mgh"), rb"\0\0[\0-\x05]\x01\0\0", ("compression",)),
    Format("nrrd", (".nrrd", ".nhdr"), rb"NRRD000", ("compression",)),
    Format("metaimage", (".mha", ".mhd"), rb"\s*(ObjectType|NDims|Comment)\s*=", ("compression",)),
    Format("ico", (".ico",), rb"\0\0\x01\0[^\0]\0", written_as=".png"),
)

# Pictures and volumes that are refused by name, rather than passed over: suffixes, and what to convert them with.
UNREAD = {
    "MINC": ((".mnc", ".mnc.gz"), "mnc2nii"),
    "AFNI": ((".head", ".brik", ".brik.gz"), "3dAFNItoNIFTI"),
    "HEIF": ((".heic", ".heif"), "heif-convert"),
    "JPEG XL": ((".jxl",), "djxl"),
    "OpenEXR": ((".exr",), "oiiotool"),
}

_GZIP = b"\x1f\x8b"
_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}


def split_name(name: str) -> tuple[str, str]:
    """A file name's stem and suffix, in their own letter case: `a.nii.gz` is `a` and `.nii.gz`."""
    for parts in (2, 1):
        stem = name.rsplit(".", parts)[0]
        if stem and name[len(stem) :].lower() in _BY_SUFFIX:
            return stem, name[len(stem) :]
    return name, ""


def by_name(name: str) -> Format | None:
    """The format that a file name's suffix stands for."""
    return _BY_SUFFIX.get(split_name(name)[1].lower())


def by_content(path: Path) -> Format:
    """The format that a file holds, whatever it is called. A folder is a DICOM series."""
    if path.is_dir():
        return _BY_SUFFIX[".dcm"]
    with path.open("rb") as file:
        start = file.read(4096)
    if not start:
        raise ResizeError("the file is empty")
    if start.startswith(_GZIP):
        try:
            start = zlib.decompressobj(wbits=31).decompress(start, 512)
        except zlib.error as error:
            raise ResizeError("its gzip stream is damaged; get a fresh copy") from error
        candidates = tuple(format for format in FORMATS if format.name in ("nifti", "mgh"))
    else:
        candidates = FORMATS
    named = by_name(path.name)
    if split_name(path.name)[1].lower() in (".img", ".img.gz"):  # bare samples, which may look like anything
        return _BY_SUFFIX[".img"]
    for format in candidates:
        if re.match(format.signature, start, re.DOTALL):
            return format
    if named and named.name in ("dicom", "metaimage"):  # their signatures are optional
        return named
    if unread := unread_format(path.name):
        raise ResizeError(f"{unread} files are not read; convert it first, for example with {UNREAD[unread][1]}")
    raise ResizeError("not a picture or volume in a format that resizecli reads")


def unread_format(name: str) -> str | None:
    return next((format for format, (suffixes, _) in UNREAD.items() if name.lower().endswith(suffixes)), None)


def own_suffix(path: Path) -> str:
    """The suffix for an output in the same format as this file: its own, unless that says nothing of its format."""
    suffix = split_name(path.name)[1]
    format = None if path.is_dir() else by_name(path.name)
    if format:
        return format.written_as or suffix
    format = by_content(path)
    if format.written_as:
        return format.written_as
    with path.open("rb") as file:
        start = file.read(2)
    special = {("nifti", True): ".nii.gz", ("mgh", False): ".mgh"}
    return ".pfm" if start in (b"PF", b"Pf") else special.get((format.name, start == _GZIP), format.suffixes[0])


def is_dicom(path: Path) -> bool:
    try:
        return path.name != "DICOMDIR" and (by_name(path.name) or by_content(path)).name == "dicom"
    except (OSError, ResizeError):
        return False
