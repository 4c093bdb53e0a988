"""OpenEXR, through its makers' package. The picture is the display window, as in a viewer.

The channels that may be blended are the image. Each channel of IDs is a further page, so that it is resized as labels.
Only the package's older class, InputFile, reads by rows and raises on damaged data. Its `header` crashes on a preview.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import OpenEXR

from resizecli.arrays import Array, DType, Region, extent_of, index_of, overlap
from resizecli.backends.cpu.runner import converted
from resizecli.failures import MOST_METADATA_BYTES, check_count, counted, decoding, encoding
from resizecli.formats.binary import decode_text, length_of, take, unpack
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, reading
from resizecli.formats.volumes.fitting import with_real_values
from resizecli.frozen import record, replace
from resizecli.messages import ResizeError, truncated
from resizecli.metadata import profiles
from resizecli.metadata.placement import placement_of
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import Colour, FormatHeader, Metadata, OfOldGrid, Raster
from resizecli.sources.source import Resources
from resizecli.sources.stored import Chunked, Filler
from resizecli.steps import colour, pixels

_ABILITIES = fitting.Abilities(
    "OpenEXR", 2**30, sixteen_bits=True, measurements=True, floats=True, alpha=True, dpi=True
)
_TILED, _DEEP, _MULTI_PART = 0x200, 0x800, 0x1000
_UINT, _HALF, _FLOAT = _TYPES = tuple(map(np.dtype, ("u4", "f2", "f4")))
_ROWS = 256  # a multiple of the rows that any compression packs together
_LOSSY = ("PXR24", "B44", "DWA", "LJ2K")
_MADE_ANEW = ("channels", "type", "lineOrder", "chunkCount", "pixelAspectRatio", "chromaticities")
_OF_THE_FRAME = r"preview|envmap|wrapmodes|worldToNDC|screenWindow\w+|sensor\w+"  # false after a crop or on a canvas
_OF_THE_GRID = ("originalDataWindow", "ascFramingDecisionList")
_PLACE = r"(?i)latitude|longitude|altitude|gps"


class _Channel(NamedTuple):
    dtype: DType
    across: int  # This and the next are the steps between its samples.
    down: int


@record(eq=False)
class ExrHeader(FormatHeader):
    attributes: dict[str, Any]
    types: dict[str, DType]  # of this page's channels, in its order

    @property
    def format_only_metadata(self) -> Sequence[str]:
        has_own_names = not set(self.types) <= set("RGBYA")
        has_attributes = not all(re.match(r"compression|tiles|\w+Window|xDensity", name) for name in self.attributes)
        return ["the channels' names"] * has_own_names + ["OpenEXR's attributes"] * has_attributes

    def _without(self, names: list[str]) -> "ExrHeader":
        kept = {name: value for name, value in self.attributes.items() if name not in names}
        return replace(self, attributes=kept) if names else self

    def keeping(self, policy: Policy) -> "ExrHeader":
        return self._without([name for name in self.attributes if not policy.keeps("exr attribute", name)])

    def without_location(self) -> "ExrHeader":
        return self._without([name for name in self.attributes if re.search(_PLACE, name)])

    def made_true(self, image: Raster) -> tuple["ExrHeader", Sequence[str]]:
        moved = () if placement_of(image).keeps_frame else self.attributes
        stale = [name for name in moved if re.fullmatch(_OF_THE_FRAME, name)]
        stale += [name for name in _OF_THE_GRID if name in self.attributes]
        if self.attributes.get("envmap") == OpenEXR.ENVMAP_CUBE and image.size.get("Y") != 6 * image.size["X"]:
            stale.append("envmap")  # Its six faces are no longer square.
        lost: list[str] = [OfOldGrid(name) for name in stale if not name.startswith("screen")]  # All files have those.
        has_levels = "tiles" in self.attributes and self.attributes["tiles"].mode != OpenEXR.ONE_LEVEL
        return self._without(stale), lost + ["its mipmaps"] * has_levels


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        attributes, channels = _read_header(file)
    layout = _Layout(path, attributes, channels)
    types = {name: channel.dtype for name, channel in channels.items()}
    if {"Y", "RY", "BY"} <= types.keys() and types.keys().isdisjoint("RGB"):
        types = dict.fromkeys("RGB", types["Y"]) | {name: types[name] for name in types.keys() - {"Y", "RY", "BY"}}
    ids = [name for name in sorted(types) if types[name] == _UINT or _is_cryptomatte_id(name, attributes)]
    picture = _picture_channels([name for name in sorted(types) if name not in ids])
    blended = picture + sorted(types.keys() - {*picture, *ids})
    pages = list(filter(None, [blended, *([name] for name in ids)]))
    kept = {name: value for name, value in attributes.items() if name not in _MADE_ANEW}

    def page(names: list[str]) -> Raster:
        header = ExrHeader(kept if names == pages[0] else {}, {name: types[name] for name in names})
        labels = options.labels or names[0] in ids
        return Raster(layout.source(header.types), reading.axes_for(len(names)), "exr", labels=labels, header=header)

    image, *others = map(page, pages)
    density, aspect = attributes.get("xDensity"), attributes["pixelAspectRatio"]
    size = image.size["X"], image.size["Y"]
    dpi = (density, density * aspect) if isinstance(density, float) and density > 0 else None
    image = replace(
        image,
        metadata=Metadata(dpi=dpi, gamma=1.0 if picture else None, chromaticities=layout.chromaticities, size=size),
        lossless=not attributes["compression"].name.startswith(_LOSSY),
        further_pages=tuple(others),
    ).with_picture(premultiplied=len(picture) in (2, 4))
    if picture:
        kind: Colour = "rgb" if len(picture) > 2 else "grey"
        if picture == blended:
            image = replace(image, colour=kind, alpha=image.picture.premultiplied)
        else:
            image = image.with_picture(visible_bands=(kind, tuple(range(len(picture)))))
    if layout.has_overscan:
        image = image.noting("pictures-dropped", "what lies outside its display window is not kept")
    return image if dpi else reading.with_pixel_aspect(image, 1, aspect)


def _read_header(file: BinaryIO) -> tuple[dict[str, Any], dict[str, _Channel]]:
    """Return the attributes and the channels. The package fails on text in Latin-1, and does not tell the types."""
    start, stored = take(file, 8), dict[bytes, tuple[bytes, bytes]]()
    flags = int.from_bytes(start[4:], "little")
    if flags & _MULTI_PART:
        raise ResizeError("multi-part OpenEXR files are not read; part it first, with exrmultipart -separate")
    if flags & _DEEP:
        raise ResizeError("deep OpenEXR files are not read; flatten it first, with oiiotool --flatten")
    for name in counted(iter(partial(_word, file), b""), "attributes"):
        kind, (length,) = _word(file), unpack(file, "<I")
        check_count(file.tell() + length, "bytes in its header", MOST_METADATA_BYTES)
        stored[name] = kind, decode_text(take(file, length)).encode() if kind == b"string" else take(file, length)
    _check_is_whole(file, bool(flags & _TILED))
    parts = (b"%b\0%b\0%b" % (name, kind, struct.pack("<I", len(data)) + data) for name, (kind, data) in stored.items())
    with decoding("its header"):
        attributes = dict(OpenEXR.File(BytesIO(b"".join([start, *parts, bytes(9)])), header_only=True).header())
        listed = re.findall(rb"([^\0]+)\0(.{16})", stored[b"channels"][1], re.DOTALL)
        fields = {name.decode(): struct.unpack("<I4xII", data) for name, data in listed}
        return attributes, {name: _Channel(_TYPES[code], x, y) for name, (code, x, y) in fields.items()}


def _word(file: BinaryIO) -> bytes:
    return b"".join(counted(iter(partial(take, file, 1), b"\0"), "bytes in a name", 255))


def _check_is_whole(file: BinaryIO, is_tiled: bool) -> None:
    """Refuse a file that is cut short before the package sees it, since that prints its own errors."""
    first, last = length_of(file), 0
    while file.tell() < first:  # The table of the chunks' places ends where the first chunk starts.
        (place,) = unpack(file, "<Q")
        first, last = min(first, place), max(last, place)
    file.seek(min(last, length_of(file)))
    (length,) = unpack(file, "<16xI" if is_tiled else "<4xI")
    if not (first and last) or file.tell() + length > length_of(file):
        raise truncated()


def _is_cryptomatte_id(name: str, attributes: dict[str, Any]) -> bool:
    """Cryptomatte keeps IDs in floats: the red and blue channels of its numbered layers."""
    layers = (value for key, value in attributes.items() if re.fullmatch(r"cryptomatte/\w+/name", key))
    return any(re.fullmatch(rf"{re.escape(str(layer))}\d\d\.(?i:r|b|red|blue)", name) for layer in layers)


def _picture_channels(names: list[str]) -> list[str]:
    """Return the colours and then any alpha: those in no layer, in Blender's finished layer, or in the only layer."""
    layers = [name[:-1] for name in names if name.endswith(".R")]
    for layer in ("", *(each for each in layers if each.endswith("Combined.") or len(layers) == 1)):
        for letters in ("RGB", "Y"):
            if {layer + letter for letter in letters} <= set(names):
                return [layer + letter for letter in f"{letters}A" if layer + letter in names]
    return []


def _window(first: Array, last: Array) -> Region:
    """Return the rows and columns between two corners, which are x first."""
    return range(int(first[1]), int(last[1]) + 1), range(int(first[0]), int(last[0]) + 1)


class _Layout:
    """Where a file's samples lie in its display window."""

    def __init__(self, path: Path, attributes: dict[str, Any], channels: dict[str, _Channel]) -> None:
        self._path, self._channels = path, channels
        points = attributes.get("chromaticities")
        self.chromaticities = (*points[6:], *points[:6]) if isinstance(points, tuple) else None
        self._weights = profiles.to_xyz(self.chromaticities or profiles.SRGB_CHROMATICITIES)[1]
        self._data, self._display = _window(*attributes["dataWindow"]), _window(*attributes["displayWindow"])
        self.has_overscan = overlap(self._display, self._data) != self._data
        self._is_subsampled = any(each.across * each.down > 1 for each in channels.values())

    def source(self, types: dict[str, DType]) -> Chunked:
        @contextmanager
        def opener(resources: Resources) -> Iterator[Filler]:
            with self._path.open("rb") as file:
                with decoding("its header"):
                    reader = OpenEXR.InputFile(file)
                with closing(reader):
                    yield lambda region, into: self._fill(reader, types, self._display[0][index_of(region)[0]], into)

        (height, width), (data_height, data_width) = extent_of(self._display), extent_of(self._data)
        shape = reading.shape_for(height, width, len(types))
        rows = max(data_height, height) if self._is_subsampled else _ROWS
        memory = rows * data_width * (48 if self._is_subsampled else 12) * len(self._channels)
        return Chunked(shape, np.result_type(*types.values()), (min(rows, height), *shape[1:]), opener, memory)

    def _fill(self, reader: Any, types: dict[str, DType], rows: range, into: Array) -> None:
        into[...] = 0
        wanted = rows, self._display[1]
        shown, columns = overlap(wanted, self._data)
        step = len(self._display[0]) if self._is_subsampled else _ROWS
        for start in range(0, len(shown) if columns else 0, step):
            part = shown[start : start + step], columns
            decoded = self._data if self._is_subsampled else (part[0], self._data[1])
            planes = self._planes(reader, list(types), decoded[0])
            area = np.atleast_3d(into)[index_of(part, wanted)]
            for at, name in enumerate(types):
                area[..., at] = planes[name][index_of(part, decoded)]

    def _planes(self, reader: Any, wanted: list[str], rows: range) -> dict[str, Array]:
        has_chroma = "R" in wanted and "R" not in self._channels
        names = [name for name in self._channels if name in wanted or (has_chroma and name in ("Y", "RY", "BY"))]
        with decoding("the OpenEXR data"):
            if self._is_subsampled:  # The package takes such channels only one at a time.
                data = list(map(reader.channel, names))
            else:
                data = reader.channels(names, scanLine1=rows[0], scanLine2=rows[-1])
        planes = {}
        for name, samples in zip(names, data, strict=True):
            dtype, across, down = self._channels[name]
            plane = np.frombuffer(samples, dtype).reshape(len(rows) // down, -1)
            planes[name] = _stretched(_stretched(plane, down).T, across).T
        if has_chroma:  # as OpenEXR's Technical Introduction defines it
            light, (of_red, of_green, of_blue) = planes["Y"].astype(np.float32), self._weights
            red, blue = (planes["RY"] * light + light, planes["BY"] * light + light)
            planes |= {"R": red, "G": (light - of_red * red - of_blue * blue) / of_green, "B": blue}
        return planes


def _stretched(plane: Array, step: int) -> Array:
    """Interpolate between the rows of a subsampled channel. The first lies on the picture's first."""
    if step == 1 or plane.dtype == _UINT:
        return plane.repeat(step, 0) if step > 1 else plane
    below, shares = np.vstack([plane[1:], plane[-1:]]), np.arange(step, dtype=np.float32)[:, None] / step
    rows: Array = plane[:, None] * (1 - shares) + below[:, None] * shares
    return rows.reshape(-1, plane.shape[1])


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    own = image.header if isinstance(image.header, ExrHeader) else None
    is_as_read = own is not None and len(own.types) == image.channels and image.axes in ("YX", "YXS")
    if not (is_as_read and (image.samples.dtype.kind == "f" or image.labels)):
        image = _as_picture(image, options)
    notes = dict.fromkeys(note for page in (image, *image.further_pages) for note in page.notes)
    return replace(image, notes=tuple(notes))


def _as_picture(image: Raster, options: WriteOptions) -> Raster:
    """Fit an image that has no channels of OpenEXR's. Those of a picture are linear light."""
    if image.colour is None or image.labels:
        image = with_real_values(image)
        if not image.labels and image.samples.dtype.kind in "biu":
            image = pixels.map_values(image, np.asarray, np.float32)
    if image.samples.dtype.itemsize > 4 and not image.labels:
        image = image.noting("type-changed", f"{image.samples.dtype} is rounded to float32 for OpenEXR")
    if image.labels:
        image = fitting.with_picture_axes(image, _ABILITIES.name)
        if image.channels > 1 or not np.can_cast(image.samples.dtype, _UINT):
            raise ResizeError("OpenEXR holds only labels that are unsigned numbers of up to 32 bits; use .tif")
        return pixels.map_values(image, np.asarray, _UINT)
    kept = Metadata(dpi=image.metadata.dpi, chromaticities=image.metadata.chromaticities)
    header = image.header if isinstance(image.header, ExrHeader) else None
    is_light = colour.is_linear_light(image)
    image = replace(colour.undescribed(image) if is_light else image, header=None if header else image.header)
    image = fitting.fitted(image, _ABILITIES, options)
    if image.samples.dtype.kind == "u":
        white, colours = np.iinfo(image.samples.dtype).max, image.channels - image.alpha

        def light(old: Array) -> Array:
            return np.hstack([profiles.srgb_light(old[:, :colours] / white), old[:, colours:] / white])

        image = pixels.map_pixels(image, light, image.channels, _HALF if white == 255 else _FLOAT)
        image = image.noting("depth-scaled", "colours become linear light from 0 to 1 for OpenEXR")
    if image.alpha:
        image = pixels.map_pixels(
            image, lambda old: np.hstack([old[:, :-1] * old[:, -1:], old[:, -1:]]), image.channels
        )
    return replace(image, header=header, metadata=kept if is_light else image.metadata)


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    """Each channel is copied, and the file is held. The further pages are made here, one at a time."""
    making = max((page.samples.plan(Resources(threads), True).memory for page in image.further_pages), default=0)
    return making + 3 * sum(page.samples.nbytes for page in (image, *image.further_pages))


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    channels: dict[str, Array] = {}
    for page in (image, *image.further_pages):
        array = np.atleast_3d(page.samples.read(resources))
        for at, (name, dtype) in enumerate(_types(page, options).items()):
            channels[name] = np.ascontiguousarray(converted(array[..., at], dtype))
    encoded = BytesIO()
    with encoding(image.samples.nbytes):
        OpenEXR.File(_attributes(image), channels).write(encoded)
    destination.open().write(encoded.getbuffer())


def _types(page: Raster, options: WriteOptions) -> dict[str, DType]:
    """Return the name and the type of each channel to write."""
    dtype = page.samples.dtype if page.samples.dtype in _TYPES else _FLOAT if page.samples.dtype.kind == "f" else _UINT
    if isinstance(page.header, ExrHeader) and len(page.header.types) == page.channels:
        return dict.fromkeys(page.header.types, dtype) if options.recipe.dtype else page.header.types
    return dict.fromkeys(("Y", "YA", "RGB", "RGBA")[page.channels - 1], dtype)


def _attributes(image: Raster) -> dict[str, Any]:
    attributes = dict(image.header.attributes) if isinstance(image.header, ExrHeader) else {}
    corner = np.rint(attributes.get("displayWindow", [(0, 0)])[0] * np.abs(placement_of(image).scales)).astype("i4")
    window = corner, corner + np.array([image.size["X"] - 1, image.size["Y"] - 1], "i4")
    attributes |= {"dataWindow": window, "displayWindow": window, "type": OpenEXR.scanlineimage}
    if "compression" not in attributes or attributes["compression"].name.startswith(_LOSSY):
        attributes["compression"] = OpenEXR.ZIP_COMPRESSION
    if old := attributes.get("tiles"):
        tiles = OpenEXR.TileDescription()  # with one level, as the package writes no more
        tiles.xSize, tiles.ySize = old.xSize, old.ySize
        attributes |= {"tiles": tiles, "type": OpenEXR.tiledimage}
    if dpi := image.metadata.dpi:
        attributes["pixelAspectRatio"] = dpi[1] / dpi[0]
        if "xDensity" in attributes or image.format != "exr":
            attributes["xDensity"] = float(dpi[0])
    if points := image.metadata.chromaticities:
        attributes["chromaticities"] = (*points[2:], *points[:2])
    return attributes
