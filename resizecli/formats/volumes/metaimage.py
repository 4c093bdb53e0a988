"""ITK's MetaImage: .mha, or .mhd with its data beside it. Its world is LPS."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from resizecli.arrays import Array
from resizecli.formats import companions, raw
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, components, fitting, gradients, marks, text_headers
from resizecli.formats.volumes.components import Components, VolumeHeader
from resizecli.formats.volumes.text_headers import integer, numbers, spell
from resizecli.frozen import record, replace
from resizecli.messages import ResizeError
from resizecli.metadata.privacy import Policy
from resizecli.model import units
from resizecli.model.raster import Measurement, Raster
from resizecli.model.space import Geometry
from resizecli.sources.source import Resources, Source

_NAMES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}
_NAMES |= {f"u{code[1]}": f"U{name}" for code, name in _NAMES.items() if code[0] == "i"}
_TYPES = {f"MET_{name}": code for code, name in _NAMES.items()} | {"MET_LONG": "i4", "MET_ULONG": "u4"}
_SYNONYMS = {
    "Position": "Offset",
    "Origin": "Offset",
    "Rotation": "TransformMatrix",
    "Orientation": "TransformMatrix",
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}
_INTENSITY = {"ElementToIntensityFunctionSlope": 1, "ElementToIntensityFunctionOffset": 0}  # ITK ignores them
_REWRITTEN = re.compile(
    r"ObjectType|NDims|DimSize|HeaderSize|Offset|TransformMatrix|AnatomicalOrientation|BinaryData\w*"
    r"|CompressedData\w*|Element(Spacing|Size|Min|Max|NumberOfChannels|Type|DataFile)|DistanceUnits"
)


@record()
class MetaImageHeader(VolumeHeader):
    fields: Mapping[str, str]

    @property
    def compressed(self) -> bool:
        return self.flag("CompressedData")

    @property
    def millimetres(self) -> float:
        return units.millimetres(self.unit) or 1.0

    @property
    def unit(self) -> str:
        return text_headers.unit_name(self.fields.get("DistanceUnits", ""))

    @property
    def steps(self) -> Array:
        return self.vector("ElementSpacing", self.vector("ElementSize", np.ones(integer(self.fields["NDims"]))))

    @property
    def stated_geometry(self) -> Geometry | None:
        """Its geometry, with the numbers left as they are if their unit is unknown."""
        if not self.fields.keys() & {"ElementSpacing", "ElementSize", "Offset", "TransformMatrix"}:
            return None
        rank = len(self.steps)
        columns = self.vector("TransformMatrix", np.eye(rank)).T * self.steps
        to_ras = affines.LPS_TO_RAS @ affines.scaling(self.millimetres)
        return affines.placed(columns[:3, :3], self.vector("Offset", np.zeros(rank))[:3], to_ras)

    @property
    def channels(self) -> int:
        return integer(self.fields.get("ElementNumberOfChannels", "1"))

    @property
    def components(self) -> Components | None:
        return components.of_channels(self.fields, self.channels, self.millimetres)

    @property
    def format_only_metadata(self) -> list[str]:
        scaled = any(numbers(self.fields.get(name, "")) not in ([], [plain]) for name, plain in _INTENSITY.items())
        return marks.format_only_metadata(self.fields) + (["MetaImage intensity function"] if scaled else [])

    def keeping(self, policy: Policy) -> Self:
        kept = (key for key in self.fields if _REWRITTEN.fullmatch(key) or policy.keeps("header key", key))
        return replace(self, fields={key: self.fields[key] for key in kept})

    def made_true(self, image: Raster) -> tuple[Self, list[str]]:
        fields, dropped = marks.true_keys(self.fields, image)
        return replace(self, fields=fields | components.mark_of(image)), dropped

    @property
    def gradient_keys(self) -> gradients.GradientKeys | None:
        return gradients.GradientKeys(self.fields, components.LPS) if marks.has_gradients(self.fields) else None

    def flag(self, name: str, default: str = "False") -> bool:
        return self.fields.get(name, default).startswith(("T", "t", "1"))

    def vector(self, name: str, default: Array) -> Array:
        values = numbers(self.fields[name]) if name in self.fields else default.ravel().tolist()
        if len(values) < default.size:
            raise ResizeError(f"{name} has {len(values)} values, not {default.size}; the header is damaged")
        return np.reshape(values[: default.size], default.shape)


def read(path: Path, options: ReadOptions) -> Raster:
    header, end = _read_header(path)
    rank = integer(header.fields["NDims"])
    if not 1 <= rank <= 10:
        raise ResizeError(f"the header claims {rank} dimensions; the file is damaged")
    size = tuple(map(integer, header.vector("DimSize", np.ones(rank))))
    channels = header.channels
    shape = size[::-1] if channels == 1 else (*size[::-1], channels)
    samples = _samples(path, header, end, shape)
    stated = header.stated_geometry
    geometry = None if text_headers.is_unknown_unit(header.unit) else stated
    steps = header.steps
    axes = fitting.axis_letters(rank)[::-1]
    if channels != 1:
        axes += "S" if channels == 3 and samples.dtype == np.uint8 else "C"
    return fitting.volume(
        samples,
        axes,
        "metaimage",
        header.fields,
        geometry=geometry,
        header=header,
        header_warnings=affines.shear_warnings(geometry),
        notes=text_headers.notes_on_units([header.unit]),
        measurement=Measurement(time_step=float(steps[3]) if rank > 3 and stated and 0 < steps[3] < math.inf else None),
    )


def _read_header(path: Path) -> tuple[MetaImageHeader, int]:
    """Return the header, and where it ends."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        for line in map(text_headers.decode_line, companions.header_lines(file)):
            key, separator, value = map(str.strip, line.removeprefix("\ufeff").partition("=" if "=" in line else ":"))
            if key and separator:
                fields[_SYNONYMS.get(key, key)] = value
            if "ElementDataFile" in fields:
                break
        end = file.tell()
    if fields.get("ObjectType", "Image").lower() != "image":
        raise ResizeError(f"this is a MetaIO {fields['ObjectType']}, not an image")
    for name in ("NDims", "DimSize", "ElementType", "ElementDataFile"):
        if not fields.get(name):
            raise ResizeError(f"the MetaImage header has no {name}; the file is truncated or damaged")
    return MetaImageHeader(fields), end


def _samples(path: Path, header: MetaImageHeader, end: int, shape: tuple[int, ...]) -> Source:
    code = _TYPES.get(header.fields["ElementType"].removesuffix("_ARRAY"))
    if code is None:
        raise ResizeError(f"the type {header.fields['ElementType']} is not supported; save integers or floats")
    dtype = np.dtype((">" if header.flag("BinaryDataByteOrderMSB") else "<") + code)
    skip = integer(header.fields.get("HeaderSize", "0"))

    def part(data: Path, shape: tuple[int, ...]) -> Source:
        start = skip if skip > 0 else end if data == path else 0
        if not header.flag("BinaryData", "True"):
            return raw.text_samples(data, shape, dtype, start)
        if header.compressed:
            return raw.stored_samples(data, shape, dtype, raw.codec_of(data, start) or "zlib", start)
        if skip == -1:  # the samples are the end of the file
            start = max(start, data.stat().st_size - math.prod(shape) * dtype.itemsize)
        return raw.stored_samples(data, shape, dtype, start=start)

    return raw.joined_samples(text_headers.data_files(path, nrrd=False) or [path], shape, part)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    image = fitting.with_every_spacing(fitting.as_measurements(image, "metaimage", holds_components=True))
    if not isinstance(image.header, MetaImageHeader):
        image = components.convert(image)
    image = fitting.with_c_type(fitting.with_real_values(image))
    if image.samples.dtype.kind == "c":
        note = "MetaImage has no complex type, so the real and imaginary parts are stored as two channels"
        image = fitting.with_complex_parts(image).noting("channels-rearranged", note)
    if image.format == "nifti" and image.axes == "QTZYX" and image.samples.shape[1] == 1:
        # NIfTI keeps a voxel's components behind a series of one.
        image = image.arranged([*image.axis_layout([2, 3, 4]), ("C", 0)]).with_measurement(time_step=None)
    channels = [len(image.axes) - 1] if image.axes[-1] in "CS" else []
    others = [at for at in fitting.positions(image, "SCQT") if at not in channels]
    space = fitting.space(image, 3 if others else fitting.world_rank(image))
    image = fitting.arrange(image, [*image.axis_layout(others), *space, *image.axis_layout(channels)])
    return replace(image, axes=image.axes.replace("S", "C"), colour=None, alpha=False)


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    own = image.header if isinstance(image.header, MetaImageHeader) else None
    detached = destination.path.suffix.lower() == ".mhd"
    compressed = text_headers.should_compress(options, own.compressed if own else None, detached)
    name = companions.data_name(destination.path, ".zraw" if compressed else ".raw") if detached else "LOCAL"
    fields = _fields(image, own or MetaImageHeader({})) | {"CompressedData": str(compressed)}

    def header(packed_size: int) -> bytes:
        # The size has a fixed width, so that it can be filled in once it is known.
        size = {"CompressedDataSize": f"{packed_size:<20}"} if compressed else {}
        in_order = fields | size | {"ElementDataFile": name}
        return text_headers.encode_lines(f"{key} = {value}" for key, value in in_order.items())

    file = destination.open()
    file.write(header(0))
    data = destination.open(name) if detached else file
    start = data.tell()
    parts = raw.sample_bytes(image.samples, resources)
    raw.write(data, parts, "zlib" if compressed else None, options.compression, resources.threads)
    packed_size = data.tell() - start
    file.seek(0)
    file.write(header(packed_size))


def _fields(image: Raster, own: MetaImageHeader) -> dict[str, str]:
    """Return the fields for the image's geometry and type, with those of `own` that are still true."""
    size, channels = image.samples.shape[::-1], 1
    if image.axes.endswith("C"):
        channels, size = size[0], size[1:]
    rank, geometry, unit = len(size), image.geometry, own.fields.get("DistanceUnits")
    if text_headers.is_unknown_unit(own.unit):
        if geometry:  # the user has given a spacing, in millimetres
            unit = "mm"
        elif stated := own.stated_geometry:  # the numbers follow in their own unit
            geometry = stated.moved(image.to_input)
    fields = {"ObjectType": "Image", "NDims": str(rank), "BinaryData": "True", "BinaryDataByteOrderMSB": "False"}
    # Beyond the third dimension, the input's own values stand.
    old = own if rank > 3 else MetaImageHeader({})
    steps, origin = old.vector("ElementSpacing", np.ones(rank)), old.vector("Offset", np.zeros(rank))
    steps[:3] = np.divide(fitting.spacings_of(image), own.millimetres)[:rank]
    steps[3:4] = image.measurement.time_step or steps[3:4]
    if geometry and geometry.placed:
        affine = affines.scaling(1 / own.millimetres) @ affines.LPS_TO_RAS @ geometry.affine
        directions = np.eye(rank)
        steps[:3], origin[:3] = affines.column_lengths(affine)[:rank], affine[:3, 3][:rank]
        directions[:3, :3] = affine[:3, :3][:rank, :rank] / steps[:3]
        fields |= {"TransformMatrix": spell(directions.T.flat), "Offset": spell(origin)}
    if geometry or image.measurement.time_step:
        fields["ElementSpacing"] = spell(steps)
    if unit is not None:
        fields["DistanceUnits"] = unit
    fields |= {key: value for key, value in own.fields.items() if not _REWRITTEN.fullmatch(key)}
    fields |= marks.of_image(image) | components.mark_of(image)
    return fields | {
        "DimSize": spell(size),
        "ElementNumberOfChannels": str(channels),
        "ElementType": f"MET_{_NAMES[image.samples.dtype.str[1:]]}",
    }
