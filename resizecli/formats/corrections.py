"""Taking the user's word for an image's axes and spacing, in place of the file's. This follows every reader."""

import numpy as np

from resizecli.formats.interface import ReadOptions
from resizecli.formats.volumes import affines
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import MOST_CHANNELS, Raster
from resizecli.model.space import Geometry
from resizecli.model.units import TypedLength
from resizecli.steps.spacing import with_dpi

_ARRAYS = ("npy", "array")  # formats whose order in memory means nothing to their users
_UNNAMED_AXES = Note("unnamed-axes", "it does not say which of its axes are space")


def corrected(image: Raster, options: ReadOptions) -> Raster:
    if image.further_pages:
        image = replace(image, further_pages=tuple(corrected(page, options) for page in image.further_pages))
    if options.axes:
        image = replace(_with_axes(image, options.axes), guess=None)
    if options.input_spacing:
        image = _with_spacing(image, options.input_spacing)
    return replace(image, header_warnings=(*image.header_warnings, _UNNAMED_AXES)) if image.guess else image


def in_index_order(image: Raster) -> Raster:
    """Return the image with its samples in the order that its users index them."""
    return replace(image.arranged(image.axis_layout(image.user_order)), column_major=False)


def _with_axes(image: Raster, letters: str) -> Raster:
    given = option("axes", letters)
    is_array = image.format in _ARRAYS
    if is_array and "S" in letters:  # S must be last in memory too
        image = in_index_order(image)
    order = image.user_order if is_array else range(len(image.axes))
    # A palette's indices become colours unless they are found to be labels, so S may be given or left out.
    leaves_out_colours = image.axes.endswith("S") and len(letters) == len(order) - 1 and "S" not in letters
    if image.picture.from_palette and leaves_out_colours:
        letters += "S"
    elif image.picture.palette is not None:
        letters = letters.removesuffix("S")
    if len(letters) != len(order):
        shape, now = tuple(int(image.samples.shape[at]) for at in order), "".join(image.axes[at] for at in order)
        raise ResizeError(given, f" does not fit the stored shape {shape}, now read as {now}; give a letter for each")
    axes = "".join(letter for _, letter in sorted(zip(order, letters, strict=True)))
    if is_array:  # passes tie in the order of its axes, as they do in `imresize`
        spatial = [axis for axis in letters if axis in "XYZ"]
        image = replace(image, pass_order="".join(dict.fromkeys([*spatial, *"YXZ"])), bare=False)
    if axes == image.axes:
        return image
    if "S" in axes and "S" not in image.axes:
        channels = image.samples.shape[-1]
        if not 2 <= channels <= MOST_CHANNELS:
            raise ResizeError(given, f": S is grey and alpha, RGB or RGBA, so call an axis of {channels} C")
        image = replace(image, colour="rgb" if channels > 2 else "grey", alpha=channels % 2 == 0)
    elif "S" in image.axes and "S" not in axes:
        image = replace(image, colour=None, alpha=False).with_picture(premultiplied=False, visible_bands=None)
        image = image.with_metadata(icc=None)
    if image.header and (lost := image.header.format_only_metadata):
        image = image.noting("metadata-dropped", f"not kept, since the axes are named anew: {', '.join(lost)}")
    if axes.find("T") != image.axes.find("T"):
        image = image.with_picture(animation=None).with_measurement(time_step=None)
    geometry = image.geometry and _renamed_geometry(image.geometry, dict(zip(axes, image.axes, strict=True)))
    return replace(image, axes=axes, geometry=geometry, header=None, levels=())  # The header describes other axes.


def _renamed_geometry(geometry: Geometry, old_names: dict[str, str]) -> Geometry | None:
    """Return the geometry in which each axis that is still space keeps its step and direction."""
    kept = {new: old for new, old in old_names.items() if new in "XYZ" and old in "XYZ"}
    spare = iter(axis for axis in "XYZ" if axis not in kept.values())
    columns = ["XYZ".index(kept.get(axis) or next(spare)) for axis in "XYZ"]
    affine = geometry.affine[:, [*columns, 3]]
    calibrated = "".join(axis for axis in "XYZ" if axis in kept and kept[axis] in geometry.calibrated)
    if geometry.placed:
        uneven = geometry.uneven
        renamed = (uneven._replace(axis=new) for new, old in kept.items() if uneven and old == uneven.axis)
        return Geometry(affine, calibrated=calibrated, uneven=next(renamed, None))
    return affines.unplaced([geometry.spacing[kept[axis]] if axis in calibrated else 0 for axis in "XYZ"])


def _with_spacing(image: Raster, steps: tuple[float | None, ...]) -> Raster:
    """Set the spacings that are given. The origin and the directions stay."""
    if len(steps) > len(image.size):
        size = image.size_as_text
        advice = "; if it has more axes in space, name them with ", option("axes")
        raise ResizeError(option("input_spacing"), f" has {len(steps)} values, but it is {size}", *advice)
    if image.guess and len(steps) == image.guess.settled_by == 3 and steps[2]:  # only space has a spacing
        image = replace(image, guess=None)
    steps *= len(image.size) if len(steps) == 1 else 1
    is_print = all(isinstance(step, TypedLength) and step.unit == "dpi" for step in steps)
    if is_print and len(steps) == len(image.size) == 2 and not image.space.is_placed:
        return with_dpi(replace(image, geometry=None, on_reference_grid=True), steps[0] or 0, steps[1] or 0)
    given = {axis: step for axis, step in zip(image.size, steps, strict=False) if step}
    old = image.geometry or Geometry(np.eye(4), placed=False, calibrated="")
    affine = old.affine.copy()
    for axis, step in given.items():
        column = affine[:3, "XYZ".index(axis)]
        column[:] = column / np.sqrt(np.square(column).sum()) * step
    calibrated = "".join(axis for axis in "XYZ" if axis in given or axis in old.calibrated)
    uneven = None if old.uneven and old.uneven.axis in given else old.uneven  # a step declares the slices even
    if given.keys() == image.size.keys():
        image = image.without_notes("unusual-unit", "spacings-disagree")
    return replace(
        image,
        geometry=Geometry(affine, old.placed, calibrated, uneven),
        on_reference_grid=True,  # so writers take nothing of the geometry from the old header
        metadata=replace(image.metadata, dpi=None),
    )
