"""Putting the label images of a store on the grid of its resized image."""

from dataclasses import replace

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.zarr import ngff
from resizecli.formats.zarr.ngff import Header
from resizecli.model import units
from resizecli.model.raster import Raster
from resizecli.model.space import Geometry, Space, compose, solve
from resizecli.pipeline.recipe import Recipe, Reference
from resizecli.pipeline.resize import resize
from resizecli.resample.method import NEAREST

_TOLERANCE = 1e-6


def to_label_index(image: Raster, header: Header, label: Raster) -> Array:
    """Return the map from the resized image's index to a position in a label image, which may have another grid."""
    if label.size == header.size:
        return image.to_input
    assert isinstance(label.header, Header)
    return compose(solve(_in_millimetres(label.header, header), _in_millimetres(header, header)), image.to_input)


def _in_millimetres(header: Header, default: Header) -> Array:
    """Return a store's affine. An axis without a unit has that of `default`."""
    affine = ngff.affine_of(header.axes)
    for row, letter in enumerate("XYZ"):
        names = [each.axes[letter].unit for each in (header, default) if letter in each.axes]
        affine[row] *= next(filter(None, map(units.millimetres, names)), 1)
    return affine


def following(label: Raster, size: dict[str, int], index_map: Array, recipe: Recipe) -> Raster:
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
    return resize(replace(label, geometry=Geometry(np.eye(4))), onto_grid).image


def _all_touch(grid: Space, index_map: Array, labels: Space) -> bool:
    """Tell whether every output overlaps the labels. Rounding a size up can put the last centre just outside them."""
    spans = index_map[:3, :3] * (np.array(grid.lengths) - 1)
    reach = np.abs(index_map[:3, :3]).sum(axis=1) / 2 - _TOLERANCE
    first = index_map[:3, 3] + spans.clip(max=0).sum(axis=1)
    last = index_map[:3, 3] + spans.clip(min=0).sum(axis=1)
    return bool((first + reach > -0.5).all() and (last - reach < np.array(labels.lengths) - 0.5).all())
