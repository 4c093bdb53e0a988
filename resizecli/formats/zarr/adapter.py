"""Fitting any image to OME-Zarr, and a store's label images to the grid of its resized image.

OME-Zarr has time, one axis of channels, and two or three of space, in that order.
"""

import math

import numpy as np

from resizecli.arrays import Array
from resizecli.formats import registry
from resizecli.formats.interface import WriteOptions
from resizecli.formats.volumes import fitting
from resizecli.formats.zarr import ngff
from resizecli.formats.zarr.ngff import ZarrHeader
from resizecli.formats.zarr.reader import label_image, read_group
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model import units
from resizecli.model.raster import CHANNEL_NAMES, Raster
from resizecli.model.space import Geometry, Space, compose, solve
from resizecli.model.units import Box
from resizecli.resample.method import NEAREST
from resizecli.sources.source import Mapped
from resizecli.steps import unnamed_axes
from resizecli.steps.colour import stripped, to_rgb
from resizecli.steps.recipe import Recipe, Reference
from resizecli.steps.resize import resize
from resizecli.steps.selection import cropped, selected

_PARALLEL = 1e-6
_TOLERANCE = 1e-6


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    """Return the image with the axes of OME-Zarr, except that a pixel's samples stay last for the filter."""
    if image.guess and has_levels(image, options) and len(options.chunks or ()) < 2:  # the levels halve any z
        raise unnamed_axes.refusal(image)
    if options.in_place and not registry.is_store_name(f"a{suffix}"):
        raise ResizeError("a zipped store is not resized in place; choose another output")
    if options.strip:
        image = stripped(image)
    image = to_rgb(image) if image.colour == "cmyk" else image
    image = fitting.as_measurements(fitting.with_real_values(image), "zarr")
    image = replace(_with_ngff_axes(image), column_major=False, pass_order="ZYX", bare=False)
    if _is_turned(image):
        lost = "OME-Zarr has no place for the directions of the axes; their spacing and offsets are kept"
        image = image.noting("geometry-dropped", lost)
    if not isinstance(header := image.header, ZarrHeader):
        return image
    lost_names = [] if options.in_place else list(header.others)  # in place, they are carried over
    channels = math.prod(image.samples.shape[at] for at in fitting.positions(image, "CS"))
    if header.omero and len(header.omero["channels"]) != channels:
        lost_names.append(CHANNEL_NAMES)
        header = replace(header, omero=None)
    if lost_names:
        image = image.noting("metadata-dropped", f"not kept in the store: {', '.join(lost_names)}")
    if header.level_count > 1 and not has_levels(image, options):
        advice = "for those, add ", option("pyramid")
        image = image.noting("pictures-dropped", "its smaller levels are not made again; ", *advice)
    return replace(image, header=header)


def has_levels(image: Raster, options: WriteOptions) -> bool:
    """Tell whether the store will be a pyramid. One that is resized in place stays one."""
    had_levels = isinstance(image.header, ZarrHeader) and image.header.level_count > 1
    return options.pyramid or (options.in_place and had_levels)


def _with_ngff_axes(image: Raster) -> Raster:
    time, space = image.axis_layout(fitting.positions(image, "T")), fitting.space(image, 2)
    places = [at for at, axis in enumerate(image.axes) if axis in "QCS"]
    places = [at for at in places if image.samples.shape[at] > 1] or places[-1:]
    others = image.axis_layout(places)
    if len(others) == 1 and others[0][0] == "S":
        return image.arranged([*time, *space, *others])
    if len(others) < 2:
        return image.arranged([*time, *others, *space])

    last = image.arranged([*time, *space, *others])
    rank = len(time) + len(space)
    lengths = last.samples.shape[rank:]
    samples = Mapped(last.samples, np.asarray, last.samples.dtype, rank=rank, channels=(math.prod(lengths),))
    merged = replace(last, samples=samples, axes=last.axes[:rank] + "C", colour=None, alpha=False, levels=())
    joined = f"{last.axes[rank:]} ({'x'.join(map(str, lengths))})"
    merged = merged.noting("channels-rearranged", f"OME-Zarr has one axis of channels, so {joined} are joined in it")
    return merged.arranged(merged.axis_layout([*range(len(time)), rank, *range(len(time), rank)]))


def _is_turned(image: Raster) -> bool:
    """Tell whether the image lies in the world in a way that scales and translations cannot say."""
    if not (image.geometry and image.geometry.placed):
        return False
    rank = len(image.size)
    columns = image.geometry.affine[:3, :rank]
    directions = columns / np.linalg.norm(columns, axis=0)
    is_off_plane = image.geometry.affine[rank:3, 3].any()
    return bool(is_off_plane or np.abs(directions - ngff.TO_RAS[:3, :rank]).max() > _PARALLEL)


def labels_under(image: Raster, header: ZarrHeader, path: str, recipe: Recipe) -> tuple[Raster, Array]:
    """Return the part of a label image that the region keeps, and the map from the resized image's index to it."""
    label = label_image(header, path)
    to_label = _to_label_index(header, label)
    if recipe.region or recipe.crop_to:
        part = selected(read_group(header.node), recipe)
        label = cropped(label, _covering(part.space, compose(to_label, part.to_input), label))
    return label, solve(label.to_input, compose(to_label, image.to_input))


def _to_label_index(header: ZarrHeader, label: Raster) -> Array:
    """Return the map from the stored image's index to a position in a label image, which may have another grid."""
    assert isinstance(label.header, ZarrHeader)
    # Many writers give labels of the image's size a scale of 1 and no translation, wherever the image lies.
    if label.size == header.size and not ngff.affine_of(label.header.axes)[:3, 3].any():
        return np.eye(4)
    found = solve(_in_millimetres(label.header, header), _in_millimetres(header, header))
    return np.eye(4) if np.abs(found - np.eye(4)).max() < _TOLERANCE else found


def _covering(grid: Space, index_map: Array, label: Raster) -> Box:
    """Return the box of labels that the samples of a grid overlap. It is never empty."""
    first, last = _edges(grid, index_map)
    rows, lengths = ["XYZ".index(axis) for axis in label.size], np.array(list(label.size.values()))
    start = np.floor(first[rows, 0] + 0.5 + _TOLERANCE).clip(0, lengths - 1).astype(int)
    stop = np.ceil(last[rows, 1] + 0.5 - _TOLERANCE).clip(start + 1, lengths).astype(int)
    return Box(tuple((stop - start).tolist()), tuple(start.tolist()))


def _edges(grid: Space, index_map: Array) -> tuple[Array, Array]:
    """Return where a grid's lowest samples begin and end along each axis of the labels, and where its highest do."""
    spans = index_map[:3, :3] * (np.array(grid.lengths) - 1)
    reach = np.abs(index_map[:3, :3]).sum(axis=1, keepdims=True) * [-0.5, 0.5]
    first = index_map[:3, 3] + spans.clip(max=0).sum(axis=1)
    last = index_map[:3, 3] + spans.clip(min=0).sum(axis=1)
    return first[:, None] + reach, last[:, None] + reach


def _in_millimetres(header: ZarrHeader, default: ZarrHeader) -> Array:
    """Return a store's affine. An axis without a unit has that of `default`."""
    affine = ngff.affine_of(header.axes)
    for row, letter in enumerate("XYZ"):
        names = [each.axes[letter].unit for each in (header, default) if letter in each.axes]
        affine[row] *= next(filter(None, map(units.millimetres, names)), 1)
    return affine


def resize_labels(label: Raster, size: dict[str, int], index_map: Array, recipe: Recipe) -> Raster:
    """Resize a label image onto a grid of `size`. `index_map` takes an index of that to a position in the labels."""
    kernel = "nearest-exact" if recipe.kernel in NEAREST else None
    steps = index_map.diagonal()[:3]
    scaling = np.diag([*steps, 1])
    scaling[:3, 3] = (steps - 1) / 2
    if label.size.keys() == size.keys() and (steps > 0).all() and np.abs(index_map - scaling).max() < _TOLERANCE:
        # As a plain scale, it gives exactly what resizing the labels alone would, even at the far edges.
        scales = tuple(1 / float(step) for step in steps[: len(size)])
        onto_grid = Recipe("scale", scales, output_size=tuple(size.values()), kernel=kernel, labels=True)
    else:
        grid = Space(size, Geometry(index_map))
        fill = None if _all_touch(grid, index_map, label.space) else 0.0
        onto_grid = Recipe("like", reference=Reference("the image", grid), kernel=kernel, fill=fill, labels=True)
    return _with_ngff_axes(resize(replace(label, geometry=Geometry(np.eye(4))), onto_grid).image)


def _all_touch(grid: Space, index_map: Array, labels: Space) -> bool:
    """Tell whether every output overlaps the labels. Rounding a size up can put the last centre just outside them."""
    first, last = _edges(grid, index_map)
    ends = np.array(labels.lengths) - 0.5
    return bool((first[:, 1] - _TOLERANCE > -0.5).all() and (last[:, 0] + _TOLERANCE < ends).all())
