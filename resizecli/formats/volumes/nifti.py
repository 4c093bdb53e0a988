"""NIfTI-1 and -2, as one file or a .hdr/.img pair, plain or gzipped; Analyze 7.5 is read too.

nibabel lays out the header. The samples bypass it, so that they stream and keep their stored values.
"""

import itertools
import math
import os
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from nibabel import nifti1, nifti2

from resizecli.arrays import DType, Shape
from resizecli.failures import MOST_METADATA_BYTES, counted
from resizecli.formats import companions, raw, registry
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, components, fitting, marks, nifti_header
from resizecli.formats.volumes.nifti_header import Fields, NiftiHeader
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, damaged
from resizecli.model.raster import Measurement, Raster, window_between
from resizecli.model.units import seconds
from resizecli.sources.source import Resources, Source

_VERSIONS: dict[int, Any] = {348: nifti1.Nifti1Header, 540: nifti2.Nifti2Header}  # by the header's size
_COLOUR_TYPES = {3: 128, 4: 2304}  # datatype codes, by the number of bytes in a voxel
_TIME_UNITS = {0: "s", 8: "s", 16: "ms", 24: "us"}  # by unit code; the others are not times

_SLICE_TIMING = ("slice_start", "slice_end", "slice_code", "slice_duration")
_ANALYZE_FIELDS = ("dim", "datatype", "pixdim", "vox_offset", "cal_max", "cal_min", "descrip", "aux_file", "db_name")


def read(path: Path, options: ReadOptions) -> Raster:
    if registry.is_data_name(path.name):
        path = companions.header_of(path) or _refuse_missing(".hdr")
    codec = raw.codec_of(path)
    with raw.open_unpacked(path, codec) as stream:
        fields, notes = _read_fields(stream, path)
        shape, dtype = layout(fields)
        offset = int(fields["vox_offset"]) if np.isfinite(fields["vox_offset"]) else 0
        if fields["magic"].item().startswith(b"n+"):
            offset = max(offset, fields.sizeof_hdr + 4)
            samples, end = raw.stored_samples(path, shape, dtype, codec, skip=offset), offset
        else:
            data = next(iter(companions.data_files(path)), None) or _refuse_missing(".img")
            packed = raw.codec_of(data) if data.name.lower().endswith(".gz") else None
            samples = raw.stored_samples(data, shape, dtype, packed, skip=offset)
            end = path.stat().st_size * (raw.GREATEST_RATIO if codec else 1)
        found = list(counted(_read_extensions(stream, fields.endianness, end - fields.sizeof_hdr), "extensions"))
    image = image_of(NiftiHeader(fields, tuple(filter(None, found))), samples, notes)
    if all(found):
        return image
    return image.noting("metadata-dropped", "too long or damaged, and so left out: a NIfTI extension")


def layout(fields: Fields) -> tuple[Shape, DType]:
    """Return the shape of the samples, slowest axis first, and their type in the file's byte order."""
    shape, (dtype, colours) = _read_size(fields)[::-1], _read_type(fields)
    return (*shape, colours) if colours else shape, dtype


def image_of(header: NiftiHeader, samples: Source, notes: tuple[Note, ...] = ()) -> Raster:
    """Return the image that a header describes."""
    fields = header.fields
    size, colours = _read_size(fields), _read_type(fields)[1]
    geometry, warnings, forms_disagree = nifti_header.read_geometry(fields, size[:3])
    slope, intercept = float(fields["scl_slope"]), float(fields["scl_inter"])
    scaled = not colours and math.isfinite(slope) and slope != 0
    step = float(fields["pixdim"][4]) * (seconds(_TIME_UNITS.get(int(fields["xyzt_units"]) & 56)) or 0)
    notes = (*notes, *nifti_header.notes_on_unit(fields))
    if geometry and geometry.placed and len(geometry.calibrated) < len(size[:3]):
        notes += (Note("position-ignored", "pixdim lacks a spacing, which the qform then takes for 1"),)
    return fitting.volume(
        samples,
        fitting.axis_letters(len(size))[::-1] + ("S" if colours else ""),
        "nifti",
        marks.in_text(*(content for _, content in header.extensions)),
        geometry=geometry,
        labels=not colours and fields["intent_code"] in nifti_header.LABEL_INTENTS,
        header=header,
        header_warnings=(*warnings, *notes),
        notes=notes,
        measurement=Measurement(
            rescale=(slope, intercept if math.isfinite(intercept) else 0.0) if scaled else (1.0, 0.0),
            bounds=None if colours else nifti_header.BOUNDS.get(int(fields["intent_code"])),
            window=window_between(fields["cal_min"], fields["cal_max"]),
            forms_disagree=forms_disagree,
            time_step=step if len(size) > 3 and 0 < step < math.inf else None,
        ),
    )


def _refuse_missing(suffix: str) -> Path:
    raise ResizeError(f"its {suffix} file is missing; a .hdr and its .img must be in one folder")


def _read_fields(stream: BinaryIO, path: Path) -> tuple[Fields, tuple[Note, ...]]:
    start = raw.read_exactly(stream, 4)
    for order in "<>":
        (length,) = struct.unpack(f"{order}i", start)
        if length in _VERSIONS:
            break
    else:
        raise ResizeError("the header is not a NIfTI or Analyze one")
    block = start + raw.read_exactly(stream, length - 4)
    fields = _VERSIONS[length](block, order, check=False)
    if length == 540 and fields["eol_check"].tobytes() not in (b"\r\n\x1a\n", bytes(4)):
        raise damaged("its line endings have been converted, as if it were text")
    if fields["magic"].item() in (fields.single_magic, fields.pair_magic):
        return fields, tuple(nifti_header.clear_unknown_codes(fields))
    stem, suffix = registry.split_name(path.name)
    if length != 348 or suffix.lower().startswith(".nii"):
        raise damaged("the NIfTI signature is missing")
    # Analyze has other things where NIfTI has its forms. SPM keeps a slope and an intercept where NIfTI does.
    analyze = nifti1.Nifti1PairHeader()  # type: ignore[no-untyped-call]
    analyze = analyze.as_byteswapped(order)  # type: ignore[no-untyped-call]
    for name in (*_ANALYZE_FIELDS, "scl_slope", "scl_inter"):
        analyze[name] = fields[name]
    analyze["pixdim"][0] = 1
    notes = []
    if any(block[252:259]):  # These bytes are the orientation code, and then SPM's origin.
        notes.append(Note("position-ignored", "Analyze's orientation code and origin are ambiguous, and are not used"))
    if (matrix := path.with_name(f"{stem}.mat")).is_file():
        cause = f"SPM's position in {matrix.name} is not read"
        notes.append(Note("geometry-dropped", f"{cause}; convert it with SPM first"))
    if block[263:313].strip(b"\0 "):
        notes.append(Note("metadata-dropped", "Analyze's fields for the scan and the patient are not kept"))
    return analyze, tuple(notes)


def _read_size(fields: Fields) -> tuple[int, ...]:
    """Return the length of each axis, x first. Refuse data that is not a grid."""
    rank, *lengths = map(int, fields["dim"])
    if not 1 <= rank <= 7:
        raise ResizeError(f"the header claims {rank} dimensions; the file is damaged")
    nifti_header.refuse_other_than_grid(int(fields["intent_code"]), lengths[:rank][:3])
    return tuple(lengths[:rank])


def _read_type(fields: Fields) -> tuple[np.dtype[Any], int]:
    """Return the type of a sample, and how many colours a voxel has."""
    code = int(fields["datatype"])
    dtype = fields.get_data_dtype() if code in nifti1.data_type_codes.value_set() else np.dtype("V")
    if dtype.names:
        return np.dtype("u1"), len(dtype.names)
    if dtype.kind not in "iufc" or dtype.char in "gG":
        raise ResizeError(f"NIfTI data type {code} is not supported; save it as integers or floats")
    return dtype, 0


def _read_extensions(stream: BinaryIO, order: str, room: int) -> Iterator[nifti_header.Extension | None]:
    """Yield each extension, or None in place of one that is damaged or would take them past the limit."""
    room, allowance = room - 4, MOST_METADATA_BYTES
    if any(stream.read(4)[:1]):
        while room >= 8 and len(start := stream.read(8)) == 8:
            length, code = struct.unpack(f"{order}ii", start)
            if not 8 <= length <= room:
                if length:  # zeros are padding
                    yield None
                break
            room -= length
            if length > allowance:
                stream.seek(length - 8, os.SEEK_CUR)
                yield None
            else:
                allowance -= length
                yield code, raw.read_exactly(stream, length - 8)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    fitting.check_compression(suffix, options)
    image = fitting.with_square_axes(image, options.recipe)
    image = fitting.with_c_type(fitting.as_measurements(image, "nifti", holds_components=True))
    if not isinstance(image.header, NiftiHeader):
        image = components.convert(fitting.with_every_spacing(image), for_nifti=True)
    coloured = image.colour == "rgb" and image.samples.dtype == np.uint8 and "S" in image.axes
    if "S" in image.axes and not coloured:
        image = replace(image, axes=image.axes.replace("S", "C"), colour=None, alpha=False)
        cause = "NIfTI's only colour types are 8-bit RGB and RGBA"
        image = image.noting("channels-rearranged", f"{cause}, so the channels are stored as a vector")
    # The fourth dimension is for a series, and a voxel's components start at the fifth.
    others = image.axis_layout(fitting.positions(image, "CQT"))
    if others and others[-1][0] == "C":
        others.append(("T", None))
    if len(others) > 4:
        raise ResizeError("NIfTI holds at most 7 dimensions; write .nrrd or .npy")
    colours = image.axis_layout(fitting.positions(image, "S"))
    least_rank = 1 if isinstance(image.header, NiftiHeader) else fitting.world_rank(image)  # a NIfTI keeps its own
    rank = 3 if others else least_rank
    image = fitting.arrange(image, [*others, *fitting.space(image, rank), *colours])
    if image.geometry and affines.is_sheared(image.geometry.affine) and not _keeps_own_forms(image):
        cause = "the grid is sheared, which only the sform can hold"
        image = image.noting("sheared", f"{cause}; for ITK write .nrrd or .mha")
    return image


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    stem, suffix = registry.split_name(destination.path.name)
    codec: raw.Codec = "gzip" if suffix.lower().endswith(".gz") else None
    store = partial(raw.write, codec=codec, compression=options.compression, threads=resources.threads)
    if suffix.lower().startswith(".nii"):
        parts = single_file(image, resources)
        store(destination.open(), parts)
    else:
        header = _header_bytes(image, single=False)
        store(destination.open(stem + companions.respelt(suffix, ".hdr")), [header])
        store(destination.open(stem + companions.respelt(suffix, ".img")), raw.sample_bytes(image.samples, resources))


def single_file(image: Raster, resources: Resources) -> Iterable[raw.Bytes]:
    """Return the bytes of a .nii file, in parts."""
    return itertools.chain([_header_bytes(image, single=True)], raw.sample_bytes(image.samples, resources))


def _header_bytes(image: Raster, single: bool) -> bytes:
    fields = _fields(image)
    extensions = nifti_header.extensions_to_write(image, fields)
    tail = bytes([bool(extensions), 0, 0, 0])
    for code, content in extensions:
        padded = content + bytes(-(len(content) + 8) % 16)
        tail += struct.pack("<ii", len(padded) + 8, code) + padded
    fields["magic"] = fields.single_magic if single else fields.pair_magic
    fields["vox_offset"] = fields.sizeof_hdr + len(tail) if single else 0
    return bytes(fields.binaryblock) + tail


def _keeps_own_forms(image: Raster) -> bool:
    return isinstance(image.header, NiftiHeader) and not image.on_reference_grid


def _fields(image: Raster) -> Fields:
    """Return the header to write: the image's own, if it has one, with everything that changed brought up to date."""
    size, colours = image.samples.shape[::-1], 0
    if image.axes.endswith("S"):
        colours, size = size[0], size[1:]
    old = image.header.fields if isinstance(image.header, NiftiHeader) else None
    fields = _VERSIONS[540 if max(size) > 32767 else 348 if old is None else old.sizeof_hdr](endianness="<")
    if old is not None:
        for name in set(old) & set(fields) - {"sizeof_hdr", "magic", "eol_check"}:
            fields[name] = old[name]
    elif image.measurement.time_step and len(size) > 3:
        fields["pixdim"][4], fields["xyzt_units"] = image.measurement.time_step, 8  # seconds
    if _keeps_own_forms(image):
        nifti_header.move_forms(fields, image.to_input)
    else:
        nifti_header.set_forms(fields, image)
        fields["dim_info"] = 0
    slice_axis = (int(fields["dim_info"]) >> 4 & 3 or 3) - 1  # it is z unless the header names another
    same_slices = not image.on_reference_grid and np.array_equal(image.to_input[slice_axis], np.eye(4)[slice_axis])
    if not same_slices or fields["dim"][slice_axis + 1] != (*size, 1, 1)[slice_axis]:
        for name in _SLICE_TIMING:
            fields[name] = 0
    fields["dim"] = [len(size), *size, *[1] * (7 - len(size))]
    fields.set_data_dtype(_COLOUR_TYPES[colours] if colours else image.samples.dtype)
    fields["scl_slope"], fields["scl_inter"] = image.measurement.rescale
    nifti_header.set_intent(fields, image)
    return fields
