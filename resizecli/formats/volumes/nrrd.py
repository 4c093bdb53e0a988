"""NRRD: .nrrd, or .nhdr with its data beside it."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from resizecli.arrays import DType, Shape
from resizecli.formats import companions, raw
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, components, fitting, marks, nrrd_header, text_headers
from resizecli.formats.volumes.nrrd_header import ABOUT_VALUES, NrrdHeader
from resizecli.formats.volumes.text_headers import integer, numbers, spell
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError
from resizecli.model.raster import Measurement, Raster
from resizecli.sources.source import Resources, Source

_CODECS: dict[str, raw.Codec] = {"raw": None, "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
_TEXT = ("ascii", "text", "txt")
_AS_LPS = Note("orientation-assumed", "it names no space, and is taken to be in LPS")
_KEPT_PER_AXIS = ("kinds", "centerings", "labels")
_KEPT_WITH_SPACE = ("space", "space dimension", "space units", "measurement frame")
# Each with the word for "unknown", which the spatial axes get: they are described afresh.
_KEPT_OFF_SPACE = {
    "spacings": "nan",
    "thicknesses": "nan",
    "axis mins": "nan",
    "axis maxs": "nan",
    "units": '""',
}


def read(path: Path, options: ReadOptions) -> Raster:
    header, end = NrrdHeader.read(path)
    if options.axes and not any(header.is_domain):  # the user knows better than the kinds
        header = replace(header, fields={name: text for name, text in header.fields.items() if name != "kinds"})
    dtype, shape, axes = _type(header), tuple(header.sizes[::-1]), header.letters[::-1]
    if header.kinds[0] == "complex" and shape[-1] == 2 and dtype.kind == "f":
        dtype, shape, axes = np.dtype(f"{dtype.byteorder}c{2 * dtype.itemsize}"), shape[:-1], axes[:-1]
    files = text_headers.data_files(path, nrrd=True) if "data file" in header.fields else [path]
    geometry = header.geometry
    is_assumed = bool("space" not in header.fields and geometry and geometry.placed)
    return fitting.volume(
        raw.joined_samples(files, shape, partial(_part, dtype, header, {path: end})),
        axes,
        "nrrd",
        header.keys,
        guess=header.guess,
        geometry=geometry,
        header=header,
        header_warnings=((_AS_LPS,) if is_assumed else ()) + affines.shear_warnings(geometry),
        notes=tuple(header.notes),
        measurement=Measurement(time_step=header.time_step, is_orientation_assumed=is_assumed),
    )


def _type(header: NrrdHeader) -> DType:
    dtype, endian = nrrd_header.sample_type(header.fields["type"]), header.fields.get("endian", "").lower()
    if endian not in ("little", "big") and dtype.itemsize > 1 and header.fields["encoding"].lower() not in _TEXT:
        raise ResizeError("the header does not give the byte order; add 'endian: little' or 'big'")
    return dtype.newbyteorder(">" if endian == "big" else "<")


def _part(dtype: DType, header: NrrdHeader, header_ends: dict[Path, int], path: Path, shape: Shape) -> Source:
    """Return the samples in one data file, which may be the header's own."""
    encoding, skip = header.fields["encoding"].lower(), integer(header.fields.get("byte skip", "0"))
    with path.open("rb") as file:
        file.seek(header_ends.get(path, 0))
        for _ in zip(range(integer(header.fields.get("line skip", "0"))), file, strict=False):
            pass
        start = file.tell()
    if skip == -1 and encoding == "raw":  # the samples are the end of the file
        skip = max(0, path.stat().st_size - start - math.prod(shape) * dtype.itemsize)
    if skip >= 0 and encoding in _TEXT:
        return raw.text_samples(path, shape, dtype, start + skip)
    if skip >= 0 and encoding == "hex":
        return raw.hex_samples(path, shape, dtype, start + skip)
    if skip < 0 or encoding not in _CODECS:
        what = f"the encoding '{encoding}'"
        if skip < 0:
            what += f" with a byte skip of {skip}"
        raise ResizeError(f"{what} is not supported; convert it with: unu save -f nrrd -e gzip")
    return raw.stored_samples(path, shape, dtype, _CODECS[encoding], start, skip)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    image = fitting.as_measurements(image, "nrrd", holds_components=True)
    image = fitting.with_c_type(fitting.with_real_values(image))
    if _fits_own_header(image):
        return image
    own = image.header if isinstance(image.header, NrrdHeader) else None
    if own and own.gradient_keys:  # they go into a .bvec, since their space goes
        keys = {key: value for key, value in own.keys.items() if not key.startswith("DWMRI_")}
        image = replace(image, header=replace(own, keys=keys))
    elif own and "measurement frame" in own.fields:
        image = image.noting("metadata-dropped", "not kept, as its axes have changed: measurement frame")
    image = components.convert(image)
    fastest = [len(image.axes) - 1] if image.axes[-1] in "CS" else []
    others = [at for at in fitting.positions(image, "CQT") if at not in fastest]
    if len(others + fastest) > 1:  # ITK reads only one axis that is not space
        others = [at for at in others if image.samples.shape[at] > 1]
    space = fitting.space(image, fitting.world_rank(image))
    return fitting.arrange(image, [*image.axis_layout(others), *space, *image.axis_layout(fastest)])


def _fits_own_header(image: Raster) -> bool:
    """Tell whether the image was read from a NRRD whose axes and space can still describe it."""
    header = image.header
    return (
        isinstance(header, NrrdHeader)
        and header.letters[::-1] == fitting.with_complex_parts(image).axes
        and fitting.world_rank(image) <= (header.world_rank or len(image.size))
    )


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    own = image.header if isinstance(image.header, NrrdHeader) else None
    detached = destination.path.suffix.lower() == ".nhdr"
    was_compressed = bool(_CODECS.get(own.fields["encoding"].lower())) if own else None
    compressed = text_headers.should_compress(options, was_compressed, detached)
    base = own if own and _fits_own_header(image) else _plain_header(image)
    image = fitting.with_complex_parts(image)
    dtype = image.samples.dtype
    fields = {
        "type": nrrd_header.type_name(dtype),
        "dimension": str(len(image.axes)),
        "sizes": spell(image.samples.shape[::-1]),
        "kinds": " ".join(map(_usual_kind, base.letters, base.is_domain)),
        **(_axis_fields(image, base) if base is own else {"kinds": base.fields["kinds"]}),
        **{name: base.fields[name] for name in ABOUT_VALUES if name in base.fields},
        **_place(image, base),
        "endian": "little",
        "encoding": "gzip" if compressed else "raw",
    }
    if detached:
        fields["data file"] = companions.data_name(destination.path, ".raw.gz" if compressed else ".raw")
    lines = ["NRRD0005", *(f"{name}: {value}" for name, value in fields.items()), *(own.comments if own else ())]
    if own and "content" in own.fields:
        lines.append(f"content: {own.fields['content']}")
    keys = dict(own.keys if own else {}) | marks.of_image(image) | components.mark_of(image)
    lines += [*(f"{key}:={value}" for key, value in keys.items()), ""]
    file = destination.open()
    file.write(text_headers.encode_lines(lines))
    data = destination.open(fields["data file"]) if detached else file
    parts = raw.sample_bytes(image.samples, resources)
    raw.write(data, parts, "gzip" if compressed else None, options.compression, resources.threads)


def _usual_kind(letter: str, is_domain: bool) -> str:
    """Return the kind for an axis whose header gave none."""
    return "domain" if is_domain else "vector" if letter == "C" else "list"


def _axis_fields(image: Raster, own: NrrdHeader) -> dict[str, str]:
    """Return the header's words about each axis. They follow their axes through a permutation."""
    fields = {name: own.fields[name] for name in _KEPT_PER_AXIS if name in own.fields}
    letters = image.axes[::-1]
    old_axis = {axis: "XYZ"[np.abs(image.to_input[:3, "XYZ".index(axis)]).argmax()] for axis in image.size}
    is_permuted = set(old_axis.values()) == set(old_axis) and list(old_axis.values()) != list(old_axis)
    if not is_permuted:
        return fields
    places = [letters.index(old_axis[letter]) if letter in old_axis else at for at, letter in enumerate(letters)]
    return {name: " ".join(own.per_axis(name, "")[at] for at in places) for name in fields}


def _plain_header(image: Raster) -> NrrdHeader:
    """Return a header that gives only the kinds of the axes, for an image from another format."""
    colour = {3: "RGB-color", 4: "RGBA-color"}.get(image.samples.shape[-1], "vector")
    # Time is a list: ITK refuses the kind "time" in a space without it.
    kinds = {"S": colour, "C": "vector", "T": "list", "Q": "list"}
    if found := components.find(image):
        kinds["C"] = nrrd_header.kind_for(found[0])
    letters = image.axes[::-1]
    if image.samples.dtype.kind == "c":
        letters = "c" + letters  # the real and imaginary parts are the fastest axis
    fields = {
        "dimension": str(len(letters)),
        "sizes": spell([1] * len(letters)),
        "kinds": " ".join("complex" if letter == "c" else kinds.get(letter, "domain") for letter in letters),
        "spacings": spell((image.measurement.time_step if letter == "T" else None) or math.nan for letter in letters),
        "units": " ".join('"s"' if letter == "T" else '""' for letter in letters),
    }
    return NrrdHeader(fields, {})


def _place(image: Raster, base: NrrdHeader) -> dict[str, str]:
    """Return the fields of the geometry, in the space and units of `base`, or else in LPS millimetres."""
    letters, geometry = image.axes[::-1], image.geometry
    spatial = {at: "XYZ".index(letter) for at, letter in enumerate(letters) if letter in "XYZ"}
    per_axis = {
        name: [unknown if at in spatial else word for at, word in enumerate(base.per_axis(name, unknown))]
        for name, unknown in _KEPT_OFF_SPACE.items()
    }
    fields, units = {}, {}
    if not geometry and (stated := base.stated_geometry):  # its unit is unknown, so the numbers follow in that unit
        geometry = stated.moved(image.to_input) if stated.placed else None
        units = {"space units": " ".join(f'"{unit}"' for unit in base.spatial_units.values())}
    if geometry and geometry.placed:
        rank = base.world_rank or len(spatial)
        if base.world_rank:
            fields = {name: base.fields[name] for name in _KEPT_WITH_SPACE if name in base.fields}
        else:
            fields = {"space": "left-posterior-superior"} if rank == 3 else {"space dimension": str(rank)}
        fields |= {name: text for name, text in units.items() if name not in fields}
        affine = np.linalg.inv(NrrdHeader(fields, {}).to_ras) @ geometry.affine

        def vector(column: int, old: list[float]) -> str:
            """Spell a column of the affine. A fourth dimension, time, stays as it was in `old`."""
            return f"({spell([*affine[:3, column], *old[3:], *[0] * rank][:rank], ',')})"

        fields["space directions"] = " ".join(
            vector(spatial[at], old) if at in spatial else f"({spell(old, ',')})" if old else "none"
            for at, old in enumerate(base.directions)
        )
        fields["space origin"] = vector(3, numbers(base.fields.get("space origin", "").replace("none", "")))
    elif geometry:
        for at in spatial:
            if letters[at] in geometry.calibrated:
                per_axis["spacings"][at] = spell([geometry.spacing[letters[at]]])
                per_axis["units"][at] = '"mm"'
    known = {name: words for name, words in per_axis.items() if set(words) != {_KEPT_OFF_SPACE[name]}}
    return fields | {name: " ".join(words) for name, words in known.items()}
