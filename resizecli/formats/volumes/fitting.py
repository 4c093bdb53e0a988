"""What the volume formats share: making an image of a file's grid, and fitting any image to their axes and types."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array
from resizecli.formats.interface import WriteOptions
from resizecli.formats.volumes import components, marks
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import AxisLayout, Raster
from resizecli.sources.source import Mapped, Source
from resizecli.steps.pixels import map_values, real_values
from resizecli.steps.recipe import Recipe
from resizecli.steps.square import is_tilted

# Values on a brain's surface are stored as if they were a volume. These are the sizes of FreeSurfer's subdivided
# icosahedra, and of the HCP's fs_LR meshes.
_VERTEX_COUNTS = (*(10 * 4**order + 2 for order in range(3, 8)), 32492, 59292)


def spacings_of(image: Raster) -> list[float]:
    """Return the spacings of x, y and z, with 1 for the unknown."""
    known = image.geometry.spacing if image.geometry else {}
    return [known.get(axis, 1.0) for axis in "XYZ"]


def axis_letters(rank: int) -> str:
    """Return the usual letters for a volume's axes, x first: space, then time, then any others."""
    return "XYZT".ljust(rank, "Q")[:rank]


def volume(samples: Source, axes: str, format: str, keys: Mapping[str, str], **fields: Any) -> Raster:
    """Return an image that its users index in reverse, x first, with what its header's free `keys` say of it."""
    if "S" in axes:
        fields |= {"colour": "rgb", "alpha": samples.shape[-1] == 4}
    return marks.apply(Raster(samples, axes, format, column_major=True, pass_order="XYZ", **fields), keys)


def as_measurements(image: Raster, format: str, holds_components: bool = False) -> Raster:
    """Note what only pictures, or only the input's own format, can hold."""
    if image.colour == "cmyk":
        raise ResizeError("volume formats do not hold CMYK; write a .tif, or convert to .png first")
    lost = [
        *(["palette"] if image.picture.palette is not None else []),
        *(["colour profile"] if image.metadata.icc else []),
        *(["frame timing"] if image.picture.animation else []),
        *(image.header.format_only_metadata if image.header and image.format != format else ()),
    ]
    if image.format != format and (found := components.find(image)):
        lost = [name for name in lost if name != found[0].recorded_in]
        if not holds_components:
            lost.append(f"the meaning of its {found[0].kind}'s components, which are copied as they are")
    if lost:
        image = image.noting("metadata-dropped", f"not kept in this format: {', '.join(lost)}")
    return image if format == "nifti" and not image.on_reference_grid else with_one_form(image)


def with_one_form(image: Raster) -> Raster:
    """Note that a NIfTI's sform and qform disagree, for an output that keeps only one."""
    if not image.measurement.forms_disagree or any(note.code == "forms-disagree" for note in image.notes):
        return image
    return image.noting("forms-disagree", "its sform and qform disagree; the output follows the sform")


def check_compression(suffix: str, options: WriteOptions) -> None:
    """Refuse a level of compression for a format that is compressed only when its name ends in .gz."""
    if options.compression and not suffix.endswith(".gz"):
        raise ResizeError(f"{suffix} is not compressed; write {suffix}.gz, or drop ", option("compression"))


def with_every_spacing(image: Raster) -> Raster:
    """Refuse an unknown spacing beside known ones, for formats that would state it as 1 mm."""
    known = image.geometry.calibrated if image.geometry else "XYZ"
    unknown = [axis for axis, length in image.size.items() if length > 1 and axis not in known]
    if not unknown:
        return image
    example = option("input_spacing", "x".join("2um" if axis in unknown else "" for axis in image.size))
    cause = f"its spacing along {' and '.join(unknown).lower()} is unknown, which this format cannot say"
    raise ResizeError(f"{cause}; give it, as in ", example, ", or write .nrrd or .ome.tif")


def with_square_axes(image: Raster, recipe: Recipe) -> Raster:
    """Square a tilted DICOM series that is only converted, since ITK reads no sheared NIfTI. A target has done so."""
    if image.format != "dicom" or recipe.target or recipe.canvas or not is_tilted(image):
        return image
    from resizecli.steps.resize import resize

    same_size = Recipe("scale", (1,), fill=recipe.fill, fill_given=recipe.fill_given, labels=recipe.labels)
    cause = "its tilted slices are shifted onto square axes, as ITK needs in a NIfTI"
    return resize(image, same_size).image.noting("sheared", f"{cause}; a .nrrd keeps the samples as they are")


def with_real_values(image: Raster) -> Raster:
    """Apply the slope and intercept, for formats that have none."""
    real = real_values(image)
    if real is image:
        return image
    note = f"this format has no slope and intercept, so the real values are stored, as {real.samples.dtype}"
    return real.noting("real-values-stored", note)


def with_type(image: Raster, dtype: DTypeLike) -> Raster:
    """Widen the samples, which loses nothing."""
    return image if image.samples.dtype == dtype else map_values(image, np.asarray, dtype)


def with_nearest_type(image: Raster, dtype: DTypeLike, format: str) -> Raster:
    """Store the samples in a type that the format has, with a note. Floats may round, but integers must not change."""
    old, new = image.samples.dtype, np.dtype(dtype)

    def converted(values: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            result = values.astype(new)
            if old.kind in "fc":
                changed = np.isinf(result) != np.isinf(values)
            else:
                changed = (result != values) | (result.astype(old) != values)
        if changed.any():
            raise ResizeError(f"some values do not fit {format}'s {new}; write .nii.gz or .nrrd")
        return result

    if image.nodata is not None and old.kind == new.kind == "f":  # The marker must round as the samples do.
        image = replace(image, nodata=float(converted(np.array(image.nodata))))
    image = map_values(image, converted, new)
    return image.noting("type-changed", f"{format} has no {old}, so the values are stored as {new}")


def with_c_type(image: Raster) -> Raster:
    """Widen booleans and half floats, which no volume format has."""
    dtype = image.samples.dtype
    return with_type(image, {"bool": "u1", "float16": "f4"}.get(dtype.name, dtype))


def positions(image: Raster, letters: str) -> list[int]:
    """Return where the axes with these letters are: letter by letter, in the order that a volume stores them."""
    order = range(len(image.axes)) if image.column_major else range(len(image.axes))[::-1]
    return [at for letter in letters for at in order if image.axes[at] == letter]


def world_rank(image: Raster) -> int:
    """Return how many dimensions its place needs. A slice outside the plane z = 0 needs three."""
    rank = len(space(image))
    if image.geometry and image.geometry.placed and image.geometry.affine[rank:3, [*range(rank), 3]].any():
        return 3
    return rank


def with_complex_parts(image: Raster) -> Raster:
    """Store complex samples as a last axis of real and imaginary parts."""
    samples = image.samples
    if samples.dtype.kind != "c":
        return image
    part = np.finfo(samples.dtype).dtype
    parts = Mapped(samples, lambda values: values.ravel().view(part), part, channels=(2,))
    return replace(image, samples=parts, axes=image.axes + "C")


def space(image: Raster, rank: int = 1) -> list[tuple[str, int | None]]:
    """Return the layout of Z, Y and X: at least `rank` of them, and enough to reach each that the image has."""
    rank = max(rank, *("XYZ".index(axis) + 1 for axis in image.size))
    return [(axis, image.axes.index(axis) if axis in image.axes else None) for axis in "ZYX"[-rank:]]


def arrange(image: Raster, layout: AxisLayout) -> Raster:
    """Lay the image out for a format whose users index it in reverse."""
    return replace(image.arranged(layout), column_major=True)


def not_a_grid(what: str) -> ResizeError:
    return ResizeError(f"this is {what}, not a grid of voxels, so it cannot be resized")


def refuse_overlay(size: Sequence[int], any_mesh: bool) -> None:
    """Refuse a size (x, y, z) that is a standard mesh's list of vertices or, with `any_mesh`, any long list.

    FreeSurfer folds a list into x and z where a format's sizes have 16 bits.
    """
    count, is_list = math.prod(size), sorted(size)[:2] == [1, 1]
    is_standard = count in _VERTEX_COUNTS and len(size) == 3 and (is_list or size[1] == 1)
    if is_standard or (any_mesh and is_list and count >= _VERTEX_COUNTS[0]):
        raise not_a_grid(f"a surface overlay of {count:,} vertices")
