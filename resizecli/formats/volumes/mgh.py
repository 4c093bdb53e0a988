"""FreeSurfer's MGH, and MGZ, which is the same gzipped. The layout is as in nibabel's `mghformat`."""

import itertools
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np

from resizecli.failures import MOST_METADATA_BYTES, check_count, counted
from resizecli.formats import raw
from resizecli.formats.binary import take, unpack
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, fitting, marks
from resizecli.formats.volumes.components import VolumeHeader
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError, damaged, option
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import Measurement, Raster
from resizecli.model.space import Geometry
from resizecli.sources.source import Resources

# Version, four sizes, type, degrees of freedom, whether the rest is valid, spacings, directions and centre.
# The bytes after those are unused, and hold our marks: nibabel refuses a file that has FreeSurfer's label intent.
_HEADER = struct.Struct(">7ih15f194s")
_SCAN = struct.Struct(">5f")  # after the samples: TR in ms, flip angle, TE, TI and field of view; then tags
_TYPES = {0: "uint8", 1: "int32", 3: "float32", 4: "int16", 10: "uint16"}
_LABELS, _WARPS = 1, (3, 4)  # FreeSurfer's intents, which it keeps above the version's low byte
_COLOUR_TABLE, _OLD_TRANSFORM = 1, 30  # tags
_NO_POSITION = Note("no-position", "it has no position or orientation")
_CODES = {name: code for code, name in _TYPES.items()}


@record()
class MghHeader(VolumeHeader):
    labels: bool
    freedom: int
    footer: Callable[[], bytes]  # fetched on demand, as it means inflating all the samples

    def keeping(self, policy: Policy) -> "MghHeader":
        return replace(self, footer=lambda: _with_listed_tags(self.footer(), policy))


def _with_listed_tags(footer: bytes, policy: Policy) -> bytes:
    """Keep the scan's parameters, and the tags that the policy lists. FreeSurfer's tags.cpp lays those out."""
    tags, kept = BytesIO(footer[_SCAN.size :]), [footer[: _SCAN.size]]
    with suppress(ResizeError):  # the tags end here or are too many, or one has a layout that we do not know
        for tag in counted(iter(lambda: unpack(tags, ">i")[0], 0), "tags"):
            if tag == _COLOUR_TABLE:
                contents = _colour_table(tags)
            else:
                (length,) = unpack(tags, ">i" if tag == _OLD_TRANSFORM else ">q")
                contents = struct.pack(">q", length) + take(tags, length)
            kept += [struct.pack(">i", tag), contents] if policy.keeps("mgh tag", tag) else []
    return b"".join(kept)


def _colour_table(tags: BytesIO) -> bytes:
    """Read the labels' names and colours. The path of the file that they came from is replaced."""
    version, entries, path_length = unpack(tags, ">3i")
    if version != -2:
        raise damaged("its colour table is of an unknown version")
    take(tags, path_length)
    start = tags.tell()
    for _ in range(unpack(tags, ">i")[0]):
        take(tags, unpack(tags, ">4xi")[0] + 16)  # a number, a name and a colour
    return struct.pack(">3i5s", version, entries, 5, b"none") + tags.getvalue()[start : tags.tell()]


def read(path: Path, options: ReadOptions) -> Raster:
    codec = raw.codec_of(path)
    with raw.open_unpacked(path, codec) as stream:
        fields = _HEADER.unpack(raw.read_exactly(stream, _HEADER.size))
    version, x, y, z, frames, code, freedom, valid, *place, unused = fields
    if version >> 8 in _WARPS:
        raise ResizeError("this is a FreeSurfer warp, which is tied to its grid, so it cannot be resized")
    fitting.refuse_overlay((x, y, z), any_mesh=True)
    if code not in _TYPES:
        raise ResizeError(f"MGH data type {code} is not supported; convert it with mri_convert")
    shape = (z, y, x) if frames == 1 else (frames, z, y, x)
    samples = raw.stored_samples(path, shape, np.dtype(_TYPES[code]).newbyteorder(">"), codec, skip=_HEADER.size)

    def footer() -> bytes:
        with raw.open_unpacked(path, codec) as stream:
            stream.seek(_HEADER.size + samples.nbytes)
            data = stream.read(MOST_METADATA_BYTES + 1)
        check_count(len(data), "bytes after its samples", MOST_METADATA_BYTES)
        return data.ljust(_SCAN.size, b"\0")

    geometry = Geometry(np.eye(4), placed=False)
    if valid > 0:
        columns = np.reshape(place[3:12], (3, 3)).T * place[:3]
        geometry = affines.placed(columns, place[12:] - columns @ (x, y, z) / 2, np.eye(4))
    step = _SCAN.unpack_from(footer())[0] / 1000 if frames > 1 else 0
    return fitting.volume(
        samples,
        "TZYX"[-len(shape) :],
        "mgh",
        marks.in_text(unused),
        geometry=geometry,
        labels=version >> 8 == _LABELS,
        header=MghHeader(version >> 8 == _LABELS, freedom, footer),
        header_warnings=affines.shear_warnings(geometry) if valid > 0 else (_NO_POSITION,),
        measurement=Measurement(time_step=step if 0 < step < math.inf else None),
    )


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    if options.compression and suffix == ".mgh":
        raise ResizeError(".mgh is not compressed; write .mgz, or drop ", option("compression"))
    image = fitting.with_every_spacing(fitting.as_measurements(image, "mgh"))
    image = _with_mgh_type(fitting.with_c_type(fitting.with_real_values(image)))
    others = [at for at in fitting.positions(image, "TCSQ") if image.samples.shape[at] > 1]
    if len(others) > 1:
        raise ResizeError("MGH holds one axis besides x, y and z; write .nii.gz or .nrrd")
    if others and image.axes[others[0]] in "CS":
        image = image.noting("channels-rearranged", "MGH has no channels, so they are stored as frames")
    if image.geometry and not image.geometry.placed and fitting.spacings_of(image) != [1, 1, 1]:
        note = "MGH has no spacing without an orientation, so x, y and z are said to be RAS"
        image = image.noting("orientation-assumed", note)
    image = fitting.arrange(image, [*(("T", at) for at in others), *fitting.space(image, 3)])
    return replace(image, colour=None, alpha=False)


def _with_mgh_type(image: Raster) -> Raster:
    dtype = image.samples.dtype
    if dtype.kind == "c":
        raise ResizeError("MGH does not hold complex numbers; write .nii.gz or .nrrd")
    if dtype.name == "int8":
        return fitting.with_type(image, "i2")
    if dtype.name == "uint16" and image.format != "mgh":  # MGH gained this type late, and some readers lack it.
        return fitting.with_type(image, "i4")
    if dtype.name in _CODES:
        return image
    return fitting.with_nearest_type(image, "f4" if dtype.kind == "f" else "i4", "MGH")


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    size = (*image.samples.shape[::-1], 1)[:4]
    own = image.header if isinstance(image.header, MghHeader) else MghHeader(False, 0, lambda: bytes(_SCAN.size))
    geometry = image.geometry
    affine = geometry.affine if geometry and geometry.placed else np.diag([*fitting.spacings_of(image), 1])
    steps = affines.column_lengths(affine)
    valid = geometry is not None and (geometry.placed or bool((steps != 1).any()))
    centre = affine[:3, :3] @ size[:3] / 2 + affine[:3, 3]
    place = (*steps, *(affine[:3, :3] / steps).T.flat, *centre)
    version = 1 | _LABELS << 8 if own.labels and image.labels else 1  # nibabel reads only 1
    code, unused = _CODES[image.samples.dtype.name], marks.as_text(marks.of_image(image))
    header = _HEADER.pack(version, *size, code, own.freedom, valid, *place, unused)
    footer = own.footer()
    repetition, *scan, _ = _SCAN.unpack_from(footer)
    repetition = 1000 * image.measurement.time_step if image.measurement.time_step else repetition
    footer = _SCAN.pack(repetition, *scan, max(steps * size[:3])) + footer[_SCAN.size :]
    parts = itertools.chain[raw.Bytes]([header], raw.sample_bytes(image.samples, resources, ">"), [footer])
    codec: raw.Codec = "gzip" if destination.path.suffix.lower() == ".mgz" else None
    raw.write(destination.open(), parts, codec, options.compression, resources.threads)
