"""Jobs and images as the plain values that `--json` prints. These field names are public."""

from fractions import Fraction
from typing import Any

import numpy as np

from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.recipe import Recipe
from resizecli.imaging.resize import Resized
from resizecli.resample.method import CustomKernel, Method


def details(
    source: Image,
    resized: Resized,
    result: Image,
    recipe: Recipe,
    reading: ReadOptions,
    writing: WriteOptions,
) -> dict[str, Any]:
    return {
        "input_size": list(source.size.values()),
        "size": list(result.size.values()),
        "dtype": result.samples.dtype.name,
        "grid": {
            axis: {"offset": grid.offset + grid.kept.start * grid.step, "step": grid.step}
            for axis, grid in sorted(resized.grids.items())
        },
        "recipe": recipe_record(recipe, resized.method, reading, writing),
    }


def recipe_record(recipe: Recipe, method: Method, reading: ReadOptions, writing: WriteOptions) -> dict[str, Any]:
    values = [str(value) if isinstance(value, Fraction) else value for value in recipe.values]
    fill = "edge" if method.fill is None else method.fill if np.isfinite(method.fill) else str(method.fill)
    return {
        recipe.target: recipe.reference.name if recipe.reference else values,
        "output_size": recipe.output_size,
        "enlarge": recipe.enlarge,
        "modcrop": recipe.modcrop,
        "match": method.match,
        "kernel": method.kernel.array.tolist() if isinstance(method.kernel, CustomKernel) else method.kernel,
        "sigma": method.sigma if method.kernel == "gaussian" else None,
        "antialias": method.antialias,
        "padding": method.padding,
        "align_corners": method.align_corners,
        "fill": fill,
        "labels": method.labels,
        "dtype": recipe.dtype,
        "clamp": recipe.clamp,
        "linear_light": recipe.linear_light,
        "draft": recipe.draft,
        "auto_orient": reading.auto_orient,
        "quality": writing.quality,
        "strip": writing.strip,
    }


def image_record(image: Image) -> dict[str, Any]:
    """Shape and axes are in the order that the format's users index them."""
    order = list(range(len(image.axes)))
    if image.column_major:
        order.sort(key=lambda at: (image.axes[at] == "S", -at))
    geometry = image.geometry
    placed = geometry if geometry and geometry.placed else None
    carried = {"icc": image.metadata.icc, "exif": image.metadata.exif, "xmp": image.metadata.xmp}
    return {
        "format": image.format,
        "size": list(image.size.values()),
        "shape": [int(image.samples.shape[at]) for at in order],
        "axes": "".join(image.axes[at] for at in order),
        "dtype": image.samples.dtype.name,
        "colour": image.colour,
        "alpha": image.alpha,
        "labels": image.labels,
        "spacing": geometry and [geometry.spacing.get(axis) for axis in image.size],
        "orientation": placed and _orientation(placed),
        "affine": placed and placed.affine.tolist(),
        "slope": float(image.rescale[0]),
        "intercept": float(image.rescale[1]),
        "time_step": image.time_step and float(image.time_step),
        "metadata": [name for name, value in carried.items() if value],
        "notes": [*image.oddities, *image.notes],
    }


def _orientation(geometry: Geometry) -> str:
    """Where each axis points most nearly, such as RAS."""
    directions = geometry.affine[:3, :3] / np.maximum(np.linalg.norm(geometry.affine[:3, :3], axis=0), 1e-300)
    letters, unassigned = ["?"] * 3, np.abs(directions)
    for _ in range(3):
        world, axis = np.unravel_index(unassigned.argmax(), (3, 3))
        letters[axis] = ("RAS" if directions[world, axis] > 0 else "LPI")[world]
        unassigned[world] = unassigned[:, axis] = -1
    return "".join(letters)
