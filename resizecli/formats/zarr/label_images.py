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
    rows = index_map[:3, :3] * (np.array(Space(size, None).lengths) - 1)
    reach = np.abs(index_map[:3, :3]).sum(axis=1) / 2 - _TOLERANCE
    first = index_map[:3, 3] + rows.clip(max=0).sum(axis=1)
    last = index_map[:3, 3] + rows.clip(min=0).sum(axis=1)
    # Rounding a size up can put the last centre just outside. Only outputs that lie wholly outside are background.
    all_touch = (first + reach > -0.5).all() and (last - reach < np.array(label.space.lengths) - 0.5).all()
    onto_grid = Recipe(
        "like",
        reference=Reference("the image", Space(size, Geometry(index_map))),
        kernel="nearest-exact" if recipe.kernel in NEAREST else None,
        fill=None if all_touch else 0.0,
        labels=True,
    )
    return resize(replace(label, geometry=Geometry(np.eye(4))), onto_grid).image
