"""What a new store will hold: its metadata, and its arrays with the samples of each. This needs only headers."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Shape
from resizecli.formats.interface import WriteOptions
from resizecli.formats.zarr import adapter, ngff, nodes
from resizecli.formats.zarr.chunks import ZarrSamples
from resizecli.formats.zarr.location import Json, Location
from resizecli.formats.zarr.ngff import Axis, ZarrHeader
from resizecli.formats.zarr.nodes import StoredArray
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.metadata.carrying import permitted
from resizecli.model import units
from resizecli.model.raster import Raster
from resizecli.model.space import Geometry, compose, solve
from resizecli.sources.source import Rearranged, Source
from resizecli.steps import pyramid

_VOLUME_CHUNK, _PICTURE_CHUNK = 128, 512
_COMPRESSION = 1
_LARGEST_CHUNK_BYTES = (1 << 31) - 32  # Blosc's limit
_FINEST_MILLIMETRES = 0.05  # a finer spacing is written in micrometres


class NewArray(NamedTuple):
    stored: StoredArray
    samples: Source
    unit: Shape  # the least that is made at once: a chunk, with all the samples of its pixels
    level: int
    fields: Json  # its metadata


class Layout:
    """The files and arrays of a store in `folder`. Each smaller level reads the array that comes before it."""

    def __init__(self, image: Raster, options: WriteOptions, folder: Path | str) -> None:
        self.arrays: list[NewArray] = []
        self.files: list[tuple[Location, str, Json]] = []
        self._options, root = options, Location(folder)
        header = image.header if isinstance(image.header, ZarrHeader) else None
        self.version = _version_of(header, options)
        self._chunk, self._shard = _chunks_and_shards(image, header if self.version == 3 else None, options)

        self._space = _spatial_axes(image, header)
        # Even scales without a unit tell the pyramid which axes are coarse.
        scales = Geometry(ngff.affine_of(self._space), placed=False, calibrated="".join(self._space))
        first = replace(image, to_input=np.eye(4), geometry=image.geometry or scales)
        has_levels = adapter.has_levels(image, options)
        halved = {axis: length for axis, length in self._chunk.items() if has_levels and length > 1}
        least = header.level_count if header and options.in_place and not options.chunks else 1
        self._levels = pyramid.levels(first, halved, options.recipe, partial(self._kept, root), least)
        self._add_image(root, self._levels)
        if header and header.label_paths:
            self._add_group(root.child("labels"), {"labels": list(header.label_paths)})
            for path in header.label_paths:
                self._add_labels(root.child("labels"), path, image, header)

    def _stored(self, group: Location, image: Raster, level: int) -> StoredArray:
        planar = _planar(image)
        shape = planar.samples.shape
        chunk = tuple(min(self._chunk.get(axis, 1), length) for axis, length in zip(planar.axes, shape, strict=True))
        if planar.samples.bytes_in(chunk) > _LARGEST_CHUNK_BYTES:
            raise ResizeError("a chunk can hold at most 2 GB; give smaller ", option("chunks"))
        # A shard is a whole number of chunks, and no more of them than the array has.
        sides = zip(planar.axes, chunk, shape, strict=True)
        shard = tuple(side * -(-min(self._shard.get(axis, 1), length) // side) for axis, side, length in sides)
        prefix = ("c",) if self.version == 3 else ()
        array = StoredArray(group.child(str(level)), self.version, shape, image.samples.dtype, chunk, shard, prefix)
        if math.prod(array.chunks_in_a_file) > nodes.MOST_CHUNKS_IN_A_SHARD:
            cause = f"a shard can hold at most {nodes.MOST_CHUNKS_IN_A_SHARD:,} chunks"
            raise ResizeError(f"{cause}; give smaller ", option("shards"))
        return array

    def _kept(self, group: Location, image: Raster, level: int) -> Source:
        """Return a level's samples as they will be read back from the store."""
        samples = ZarrSamples(self._stored(group, image, level))
        if not image.axes.endswith("S"):
            return samples
        return Rearranged(samples, [_planar(image).axes.index(axis) for axis in image.axes.replace("S", "C")])

    def _add_group(self, group: Location, metadata: Json) -> None:
        attributes = ngff.as_attributes(self.version, metadata) if metadata else {}
        self.files += [(group, *file) for file in nodes.group_files(self.version, attributes).items()]

    def _add_image(self, group: Location, levels: Sequence[Raster], further: Json | None = None) -> None:
        compression = _COMPRESSION if self._options.compression is None else self._options.compression
        axes = [self._axes(level, grid) for level, grid in zip(levels, self._levels, strict=True)]
        for number, level in enumerate(levels):
            stored, planar = self._stored(group, level, number), _planar(level)
            unit = list(stored.chunk)
            if level.axes.endswith("S"):
                unit[planar.axes.index("C")] = level.channels
            files = nodes.array_files(stored, [axis.name for axis in axes[0]], compression, level.nodata)
            self.arrays.append(NewArray(stored, planar.samples, tuple(unit), number, files[stored.metadata_name]))
            self.files += [(stored.location, *file) for file in files.items()]
        self._add_group(group, _image_metadata(levels[0], ngff.multiscale_of(axes)) | (further or {}))

    def _axes(self, image: Raster, grid: Raster) -> list[Axis]:
        """Return the axes of an array that lies on `grid`, which is a level of the main image."""
        known = dict(image.header.axes) if isinstance(image.header, ZarrHeader) else {}
        if image.measurement.time_step and "T" not in known:
            known["T"] = Axis("t", "time", "second", image.measurement.time_step)
        for letter, axis in self._space.items():
            row = "XYZ".index(letter)
            known[letter] = axis.at(grid.to_input[row, row], grid.to_input[row, 3])
        axes = {letter: known.get(letter, Axis(letter.lower())) for letter in _planar(image).axes}
        return [axis._replace(type=ngff.AXIS_TYPES.get(letter.lower(), axis.type)) for letter, axis in axes.items()]

    def _add_labels(self, labels: Location, path: str, image: Raster, header: ZarrHeader) -> None:
        group = labels.child(path)
        label, index_map = adapter.labels_under(image, header, path, self._options.recipe)
        label = permitted(label, self._options.policy)
        levels: list[Raster] = []
        for number, grid in enumerate(self._levels):
            if levels:
                label = replace(levels[-1], samples=self._kept(group, levels[-1], number - 1))
                index_map = solve(self._levels[number - 1].to_input, grid.to_input)
            levels.append(adapter.resize_labels(label, grid.size, index_map, self._options.recipe))
        parts = path.strip("/").split("/")
        for depth in range(1, len(parts)):
            self._add_group(labels.child("/".join(parts[:depth])), {})
        source = {"source": {"image": "../" * (len(parts) + 1)}}
        self._add_image(group, levels, {"image-label": _label_metadata(label) | source})


def _planar(image: Raster) -> Raster:
    """Return the image as it is stored, where a pixel's samples are channels."""
    if not image.axes.endswith("S"):
        return image
    last, first = len(image.axes) - 1, image.axes.count("T")
    return image.arranged([*image.axis_layout(range(first)), ("C", last), *image.axis_layout(range(first, last))])


def _version_of(header: ZarrHeader | None, options: WriteOptions) -> int:
    """Return the version of Zarr to write. Only the third has shards."""
    if options.zarr_version:
        return next(version for version, name in ngff.VERSIONS.items() if name == options.zarr_version)
    return header.node.version if header and not options.shards else 3


def _chunks_and_shards(
    image: Raster, header: ZarrHeader | None, options: WriteOptions
) -> tuple[dict[str, int], dict[str, int]]:
    """Return the length of a chunk along each spatial axis, and that of a shard if there are any."""
    usual = dict.fromkeys(image.size, _VOLUME_CHUNK if image.size.get("Z", 1) > 1 else _PICTURE_CHUNK)
    # The shards of an input come with the chunks that they were made for.
    old = header.shards if header and options.shards != () else {}
    usual |= {axis: old[axis][0] for axis in image.size if axis in old}
    chunk = _lengths(options.chunks, usual) if options.chunks else usual
    if not options.shards:
        return chunk, {axis: shard for axis, (_, shard) in old.items()}
    shard = _lengths(options.shards, chunk)
    for axis, length in shard.items():
        if not options.chunks:
            lengths = range(min(chunk[axis], length), min(chunk[axis], length) // 2, -1)
            chunk[axis] = next((each for each in lengths if length % each == 0), chunk[axis])
        if length % chunk[axis]:
            cause = f"a shard of {length} is no whole number of chunks of {chunk[axis]}; change "
            raise ResizeError(cause, option("shards"), " or ", option("chunks"))
    return chunk, shard


def _lengths(given: tuple[int | None, ...], usual: dict[str, int]) -> dict[str, int]:
    """Return the length that an option gives to each spatial axis. Two lengths make single planes."""
    lengths = given * 3 if len(given) == 1 else (*given, 1)
    return {axis: int(length or usual[axis]) for axis, length in zip(usual, lengths, strict=False)}


def _spatial_axes(image: Raster, header: ZarrHeader | None) -> dict[str, Axis]:
    """Return the unit, scale and translation of x, y and z."""
    spacing = image.geometry.spacing if image.geometry else {}
    old = header.axes if header else {}
    usual_unit = "micrometer" if min(spacing.values(), default=1) < _FINEST_MILLIMETRES else "millimeter"
    axes = {}
    for letter in image.size:
        column, unit = "XYZ".index(letter), old[letter].unit if letter in old else None
        if image.geometry and letter in spacing:
            unit = unit if units.millimetres(unit) else usual_unit
            affine = image.geometry.affine / (units.millimetres(unit) or 1)
        else:
            unit = None if units.millimetres(unit) else unit
            affine = compose(ngff.affine_of(old), image.to_input) if old else np.eye(4)
        scale = float(np.linalg.norm(affine[:3, column]))
        translation = float((affine[:3, column] / scale * affine[:3, 3]).sum())  # along the axis itself
        axes[letter] = Axis(letter.lower(), "space", unit, scale, translation)
    return axes


def _image_metadata(image: Raster, multiscale: Json) -> Json:
    header = image.header if isinstance(image.header, ZarrHeader) else None
    multiscale = {"name": str((header and header.name) or "image")} | multiscale
    if image.nodata is not None:
        multiscale["metadata"] = {"nodata": repr(float(image.nodata))}  # as text, since JSON has no NaN
    metadata: Json = {"multiscales": [multiscale]}
    if rendering := ngff.omero_for(image, header.omero if header else None):
        metadata["omero"] = rendering
    if image.labels:
        metadata["image-label"] = _label_metadata(image)
    return metadata


def _label_metadata(image: Raster) -> Json:
    known = image.header.image_label if isinstance(image.header, ZarrHeader) else {}
    return {key: value for key, value in known.items() if key not in ("source", "version")}
