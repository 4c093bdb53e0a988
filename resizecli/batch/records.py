"""Jobs and images as the plain values that `--json` prints. These field names are public."""

from fractions import Fraction
from typing import Any

import numpy as np

from resizecli.api.request import Request
from resizecli.formats.options import WriteOptions
from resizecli.model.raster import Raster
from resizecli.notes import command_text
from resizecli.pipeline.resize import Resized
from resizecli.resample.method import CustomKernel, Method


def details(
    source: Raster, resized: Resized, result: Raster, request: Request, writing: WriteOptions
) -> dict[str, Any]:
    mapping = resized.mapping
    return {
        "input_size": list(source.size.values()),
        "size": list(result.size.values()),
        "dtype": result.samples.dtype.name,
        "grid": {
            axis: dict(zip(("offset", "step"), mapping.offset_and_step(axis), strict=True))
            for axis in sorted(mapping.grids)
        },
        "recipe": recipe_record(request, resized.method, writing),
    }


def recipe_record(request: Request, method: Method, writing: WriteOptions) -> dict[str, Any]:
    recipe = request.recipe
    values = [str(value) if isinstance(value, Fraction) else value for value in recipe.values]
    fill = "edge" if recipe.fill is None else recipe.fill if np.isfinite(recipe.fill) else str(recipe.fill)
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
        "auto_orient": request.reading.auto_orient,
        "quality": writing.quality,
        "strip": writing.strip,
    }


def image_record(image: Raster) -> dict[str, Any]:
    order, geometry = image.user_order, image.geometry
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
        "orientation": placed and placed.orientation,
        "affine": placed and placed.affine.tolist(),
        "slope": float(image.rescale[0]),
        "intercept": float(image.rescale[1]),
        "time_step": image.time_step and float(image.time_step),
        "metadata": [name for name, value in carried.items() if value],
        "notes": [command_text(note) for note in (*image.header_warnings, *image.notes)],
    }
