"""MRC and CCP4 maps, plain or gzipped: volumes, stacks of images and stacks of volumes.

The samples bypass mrcfile, so that they are read and written by region.

A gzipped output has its header in a gzip member of its own, which is rewritten once the statistics are known.
"""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mrcfile import utils

from resizecli.arrays import Array, Shape
from resizecli.formats import raw, registry
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, fitting, marks, mrc_header
from resizecli.formats.volumes.mrc_header import STACK, VOLUME, VOLUME_STACK, Fields, MrcHeader
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, damaged, option
from resizecli.model.raster import AxesGuess, Measurement, Raster
from resizecli.sources.source import Cropped, Mapped, Resources, Source, regrouped

_VOLUME_SUFFIXES, _STACK_SUFFIXES = (".map", ".ccp4", ".rec"), (".mrcs", ".st", ".ali")
_SECTION_AXES = ("ZYX", "QYX", "TYX", "CYX")
_TYPES = ("int8", "int16", "uint16", "float16", "float32", "complex64")
_RECORDS_OF_EXPOSURES = (b"SERI", b"FEI1", b"FEI2")  # the extended headers of SerialEM and EPU
_MOST_TITLES = 10

_UNDETERMINED = {"dmin": 0.0, "dmax": -1.0, "dmean": -2.0, "rms": -1.0}  # as MRC2014 spells it

_BLOCK = 1 << 16  # values are summed in blocks of one size, so that the sums do not depend on the regions


def read(path: Path, options: ReadOptions) -> Raster:
    codec = raw.codec_of(path)
    with raw.open_unpacked(path, codec) as stream:
        header = MrcHeader.read(stream)
    shape, axes, is_sure = _layout(header, registry.split_name(path.name)[1].lower().removesuffix(".gz"))
    if not is_sure and options.array_rank == 3:
        axes = "ZYX"
    if options.axes in _SECTION_AXES and len(shape) == 3:  # taking it here keeps the header, and its spacing for z
        axes = options.axes
    geometry, notes = mrc_header.read_geometry(header, "XYZ" if "Z" in axes else "XY")
    samples, notes_on_samples = _samples(path, codec, header, shape)
    if len(header.extended) < header.fields["nsymbt"]:
        notes.append(Note("metadata-dropped", "too long, and so left out: the MRC extended header"))
    is_rgb = header.fields["mode"] == mrc_header.RGB
    colours = "S" if is_rgb else ""
    image = Raster(
        samples,
        axes + colours,
        "mrc",
        pass_order="ZYX",
        guess=None if is_sure else AxesGuess(f"ZYX{colours}", f"QYX{colours}", settled_by=3 if "Z" in axes else 2),
        colour="rgb" if is_rgb else None,
        geometry=geometry,
        measurement=Measurement(shear="cell"),
        header=header,
        header_warnings=affines.shear_warnings(geometry),
        notes=(*notes, *notes_on_samples),
    )
    return marks.apply(image, marks.in_text(*header.titles))


def _layout(header: MrcHeader, suffix: str) -> tuple[Shape, str, bool]:
    """Return the shape, the axes, and whether the header settles if the sections are z."""
    x, y, sections, depth, group = (int(header.fields[name]) for name in ("nx", "ny", "nz", "mz", "ispg"))
    if utils.spacegroup_is_volume_stack(group):
        if depth < 1 or sections % depth:
            raise damaged(f"its {sections} sections do not make volumes of {depth}")
        return (sections // depth, depth, y, x), "QZYX", True
    if group == STACK and sections == 1:
        return (y, x), "YX", True
    # Before 2014, volumes had the space group of stacks. And particle stacks are known by their suffix alone.
    if group != STACK:
        may_be_movie = sections > 1 and suffix not in _VOLUME_SUFFIXES and _has_signs_of_frames(header)
        is_stack, is_sure = suffix == ".mrcs" or may_be_movie, suffix not in _STACK_SUFFIXES and not may_be_movie
    elif depth == 1 or suffix in _STACK_SUFFIXES:
        is_stack, is_sure = True, True
    elif suffix in _VOLUME_SUFFIXES:
        is_stack, is_sure = False, True
    else:
        is_stack, is_sure = not x == y == sections, False
    return (sections, y, x), "QYX" if is_stack else "ZYX", is_sure


def _has_signs_of_frames(header: MrcHeader) -> bool:
    """Tell whether a header that has the space group of a volume describes its sections as separate images."""
    fields, (x, y, z) = header.fields, mrc_header.steps_of(header.fields)
    lacks_length = fields["cella"]["x"] != 0 and np.isnan(z)  # many volumes have no cell at all
    has_default_length = z == 1 and x > 0 and x != 1 and np.isclose(x, y)  # IMOD's library starts with 1 Å
    has_exposures = header.extended and header.extended_type in _RECORDS_OF_EXPOSURES
    return bool(lacks_length or has_default_length or has_exposures or fields["mz"] == 1 < fields["mx"])


def _samples(path: Path, codec: raw.Codec, header: MrcHeader, shape: Shape) -> tuple[Source, list[Note]]:
    mode, skip = header.fields["mode"], mrc_header.LAYOUT.itemsize + int(header.fields["nsymbt"])
    row_bytes = math.ceil(shape[-1] / 2)  # Each row of nibbles starts on a whole byte.
    rows = {mrc_header.COMPLEX_SHORTS: (shape[-1], 2), mrc_header.RGB: (shape[-1], 3), mrc_header.NIBBLES: (row_bytes,)}

    def notes_on_rest(count: int) -> list[Note]:
        """A recording that was cut short may have more sections than its header counts."""
        if count >= samples.nbytes // int(header.fields["nz"]):
            raise damaged(f"it has {count:,} bytes more than its header claims, so sections would be lost")
        return [Note("metadata-dropped", f"the {count:,} bytes after its samples are not kept")] if count else []

    stored_shape = (*shape[:-1], *rows.get(mode, shape[-1:]))
    samples = raw.stored_samples(path, stored_shape, header.stored_type, codec, skip=skip, notes_on_rest=notes_on_rest)
    notes = [] if codec else notes_on_rest(path.stat().st_size - skip - samples.nbytes)
    if mode == mrc_header.COMPLEX_SHORTS:
        return Mapped(samples, lambda pairs: pairs[..., 0] + 1j * pairs[..., 1], "c8", rank=len(shape)), notes
    if mode == mrc_header.NIBBLES:
        unpacked = Mapped(samples, _nibbles, "u1", rank=len(shape) - 1, channels=(2 * row_bytes,))
        return Cropped(unpacked, tuple(map(range, shape))), notes
    return samples, notes


def _nibbles(packed: Array) -> Array:
    return np.stack([packed & 15, packed >> 4], axis=-1)


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    fitting.check_compression(suffix, options)
    image = _with_mrc_type(fitting.with_real_values(fitting.as_measurements(image, "mrc")))
    is_own = isinstance(image.header, MrcHeader)
    others = [at for at in fitting.positions(image, "TCSQ") if is_own or image.samples.shape[at] > 1]
    if len(others) > 1:
        raise ResizeError("MRC holds one axis besides x, y and z; write .nii.gz or .nrrd")
    if others and image.axes[others[0]] in "CS":
        image = image.noting("channels-rearranged", "MRC2014 has no channels, so they are stored as a stack")
    if others and image.measurement.time_step:
        image = image.noting("metadata-dropped", "not kept in this format: time step")
    image = image.arranged([*(("Q", at) for at in others), *fitting.space(image, 2)])
    own = _own_header(image)
    place = mrc_header.placement(image, own)
    if place.is_turned and not image.measurement.is_orientation_assumed:  # Assumed directions are no loss.
        if _is_mirrored(image) and not options.recipe.orient:
            cause = "MRC has no place for flipped axes, so this would be a mirror image"
            raise ResizeError(f"{cause}; add ", option("orient", "RAS"))
        cause = "MRC has no place for flipped or tilted axes, so their directions are lost; "
        image = image.noting("geometry-dropped", cause, option("orient", "RAS"), " keeps those that are only flipped")
    if own.space_group > VOLUME and not place.keeps_cell:
        cause = "the new grid does not divide the crystal's cell"
        image = image.noting("metadata-dropped", f"{cause}, so its symmetry goes")
    if own.space_group > VOLUME and not any(own.fields["origin"].item()) and np.any(place.fields["origin"]):
        cause = "the first voxel is now off the cell's grid, so its place is in the header's origin"
        image = image.noting("position-ignored", f"{cause}, which some crystallographic programs ignore")
    return replace(image, colour=None, alpha=False, column_major=False)


def _is_mirrored(image: Raster) -> bool:
    return bool(image.geometry and min(image.space.lengths) > 1 and np.linalg.det(image.geometry.affine) < 0)


def _with_mrc_type(image: Raster) -> Raster:
    dtype = image.samples.dtype
    if dtype.name in _TYPES:
        return image
    if dtype.name == "bool":
        return fitting.with_type(image, "i1")
    return fitting.with_nearest_type(image, {"uint8": "u2", "complex128": "c8"}.get(dtype.name, "f4"), "MRC")


def _own_header(image: Raster) -> MrcHeader:
    return image.header if isinstance(image.header, MrcHeader) else MrcHeader.blank()


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    fields, extended = _fields(image)
    file, statistics = destination.open(), _Statistics(image.samples)
    little = image.samples.dtype.newbyteorder("<")
    codec: raw.Codec = "gzip" if destination.path.suffix.lower() == ".gz" else None

    # The statistics are known last. In a gzip file the header is an uncompressed member, so that it keeps its length.
    raw.write(file, [fields.tobytes(), extended], codec, 0, resources.threads)
    blocks = (np.ascontiguousarray(block, little).view("u1").data for block in statistics.blocks(resources))
    raw.write(file, blocks, codec, options.compression, resources.threads)
    for name, value in statistics.fields.items():
        fields[name] = value
    file.seek(0)
    raw.write(file, [fields.tobytes(), extended], codec, 0, resources.threads)


def _fields(image: Raster) -> tuple[Fields, bytes]:
    """Return the header to write, without its statistics, and the extended header."""
    own, (*sections, y, x) = _own_header(image), image.samples.shape
    place = mrc_header.placement(image, own)
    group = own.space_group if place.keeps_cell else VOLUME
    if "Z" not in image.axes:
        group = STACK
    elif "Q" in image.axes:
        group += VOLUME_STACK
    if own.extended_type == b"CCP4" and not place.keeps_cell:
        own = replace(own, extended=b"")
    mark = [marks.as_text(needed)] if (needed := marks.of_image(image)) else []
    titles = [title for title in own.titles if not marks.in_text(title)]
    titles = titles[: _MOST_TITLES - len(mark)] + mark
    values = place.fields | {
        "nx": x,
        "ny": y,
        "nz": math.prod(sections),
        "mode": utils.mode_from_dtype(image.samples.dtype),
        "ispg": group,
        "nsymbt": len(own.extended),
        "exttyp": own.extended_type if own.extended else b"",
        "nversion": 20141,
        "extra2": own.imod_fields,
        "map": b"MAP ",
        "machst": list(utils.machine_stamp_from_byte_order("<")),
        "nlabl": len(titles),
        "label": titles + [b""] * (_MOST_TITLES - len(titles)),
    }
    fields = MrcHeader.blank().fields
    for name, value in values.items():
        fields[name] = value
    if group > VOLUME_STACK:  # here mz is the depth of a volume, whichever edge of the cell it divides
        fields["cella"]["z"] *= image.size["Z"] / fields["mz"]
        fields["mz"] = image.size["Z"]
    return fields, own.extended


class _Statistics:
    """The statistics in the header, which are gathered while the samples are written."""

    def __init__(self, samples: Source) -> None:
        self._samples = samples
        self._count, self._least, self._greatest = 0, math.inf, -math.inf
        self._mean: complex = 0.0
        self._squares = 0.0  # of the deviations from the mean

    def blocks(self, resources: Resources) -> Iterator[Array]:
        """Yield the samples in order, and count them in."""
        whole, rest = divmod(math.prod(self._samples.shape), _BLOCK)
        shapes = itertools.chain(itertools.repeat((_BLOCK,), whole), [(rest,)])
        for block in regrouped(self._samples.chunks(resources), shapes):
            with np.errstate(invalid="ignore"):
                self._add(block)
            yield block

    def _add(self, block: Array) -> None:
        """Merge a block's mean and deviations with the others', as Chan, Golub and LeVeque do."""
        values = block.astype(np.result_type(block, np.float64))
        mean, count = values.mean(), self._count + block.size
        shift = mean - self._mean
        values -= mean
        parts = values.view(np.float64)
        self._squares += np.square(parts, out=parts).sum() + abs(shift) ** 2 * self._count * block.size / count
        self._mean, self._count = self._mean + shift * block.size / count, count
        if block.dtype.kind != "c":
            self._least, self._greatest = min(self._least, float(block.min())), max(self._greatest, float(block.max()))

    @property
    def fields(self) -> dict[str, float]:
        """The header's fields. They are undetermined if a value is NaN or infinite."""
        if not math.isfinite(self._squares):
            return _UNDETERMINED
        rms = min(math.sqrt(self._squares / self._count), float(np.finfo(np.float32).max))
        if self._samples.dtype.kind == "c":
            return _UNDETERMINED | {"rms": rms}
        # mrcfile checks the deviation of half floats by summing in that type, and rejects any figure if that overflows.
        largest_sum = max(self._squares, abs(self._mean) * self._count)
        if self._samples.dtype == np.float16 and largest_sum > float(np.finfo(np.float16).max):
            rms = _UNDETERMINED["rms"]
        return {"dmin": self._least + 0.0, "dmax": self._greatest + 0.0, "dmean": self._mean.real, "rms": rms}
