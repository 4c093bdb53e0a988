"""Jobs and images as the plain values that `--json` prints. These field names are public."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from resizecli.formats.files import shown_location
from resizecli.messages import command_text
from resizecli.model.raster import Raster
from resizecli.model.space import compose, solve
from resizecli.resample.method import CustomKernel, Method
from resizecli.run.options import CANVASES
from resizecli.run.request import Request
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan
from resizecli.steps.values import fill_of


def details(source: Raster, prepared: Raster, resized: ResizePlan, result: Raster, request: Request) -> dict[str, Any]:
    """Describe a job. `prepared` is the source after the steps before the target, and `result` what is written."""
    to_source = resized.mapping.to_input
    selection = np.eye(4)
    if prepared.to_input is not source.to_input:
        selection = solve(source.to_input, prepared.to_input)
        to_source = compose(selection, to_source)
    to_input = None if np.isnan(result.to_input).any() else result.index_map_to(source)  # uneven slices have none
    is_parallel = to_input is not None and np.count_nonzero(result.to_input[:3, :3]) == 3  # a format may square a tilt
    axes = resized.mapping.grids if is_parallel else ()
    rows = sorted(int(np.abs(selection[:3, "XYZ".index(axis)]).argmax()) for axis in axes)
    return {
        "input_size": list(source.size.values()),
        **{f"input_{name}": value for name, value in _position(source).items()},
        "size": list(result.size.values()),
        "dtype": result.samples.dtype.name,
        # Along parallel axes, each row has one step.
        "grid": {
            "XYZ"[row]: {"offset": float(to_source[row, 3]), "step": float(to_source[row, :3].sum())} for row in rows
        },
        **_position(result),
        "to_input": None if to_input is None else to_input.tolist(),
        "recipe": recipe_record(request, resized.method, resized.image),
    }


def _position(image: Raster) -> dict[str, Any]:
    geometry = image.geometry
    return {
        "spacing": geometry and [geometry.spacing.get(axis) for axis in image.size],
        "affine": geometry.affine.tolist() if geometry and geometry.placed and not geometry.uneven else None,
    }


def recipe_record(request: Request, method: Method, result: Raster | None = None) -> dict[str, Any]:
    """Describe a request. With a `result`, it has what was decided for that image."""
    recipe, writing = request.recipe, request.writing
    templates, canvas = {name: shown_location(text) for name, text in request.templates}, recipe.canvas
    fill = fill_of(result, recipe) if result else recipe.fill
    kernel = method.kernel.array.tolist() if isinstance(method.kernel, CustomKernel) else method.kernel
    return {
        **_target_record(recipe, recipe.reference.name if recipe.reference else templates.get("like")),
        "output_size": recipe.output_size,
        "max_side": recipe.max_side,
        "enlarge": bool(recipe.enlarge),
        "no_enlarge": recipe.enlarge is False,
        "orient": recipe.orient,
        "deoblique": recipe.deoblique,
        "region": recipe.region and str(recipe.region),
        "crop_to": recipe.crop_to.grid.name if recipe.crop_to else templates.get("crop_to"),
        "margin": [each if each is None else f"{each.number:g}{each.unit}" for each in recipe.margin] or None,
        "modcrop": recipe.modcrop,
        **dict.fromkeys(CANVASES),
        **({"canvas": _aspect(canvas)} if recipe.canvas_rule == "aspect" else {recipe.canvas_rule: canvas}),
        "gravity": recipe.gravity,
        "match": method.match,
        "kernel": ",".join(method.kernels) or kernel,
        "sigma": method.sigma if "gaussian" in method.all_kernels else None,
        "antialias": method.antialias,
        "padding": method.padding,
        "align_corners": method.align_corners,
        "fill": "edge" if fill is None else _finite_or_text(fill),
        "labels": method.labels if result else recipe.labels,
        "masks": list(request.masks) or None,
        "keeps_volumes": method.keeps_volumes,
        "argmax": recipe.argmax,
        "nodata": _finite_or_text(recipe.nodata),
        "dtype": recipe.dtype,
        "colour": recipe.colour,
        "window": recipe.window,
        "clamp": recipe.clamp,
        "linear_light": recipe.linear_light,
        "draft": recipe.draft,
        "auto_orient": request.reading.auto_orient,
        "stack": request.stack,
        "series": request.series or None,
        "axes": request.reading.axes,
        "input_spacing": request.reading.input_spacing,
        "quality": writing.quality,
        "keep_metadata": writing.keep_metadata,
        "strip": writing.strip,
        "strip_location": writing.strip_location,
        "pyramid": writing.pyramid,
        "chunks": writing.chunks,
        "shards": writing.shards,
        "zarr_version": writing.zarr_version,
    }


def _target_record(recipe: Recipe, like: str | None) -> dict[str, Any]:
    """Describe the target by the options that give it."""
    record: dict[str, Any] = {"like": like} if like else {}
    if recipe.target == "aspect":
        record["cover"] = _aspect(recipe.values)
    elif recipe.target and recipe.target != "like":
        values = [str(value) if isinstance(value, Fraction) else value for value in recipe.values]
        record[recipe.target] = recipe.spacing_rule or recipe.buckets or values
    return record


def _aspect(shares: Any) -> str:
    return ":".join(f"{float(share):g}" for share in shares)


def _finite_or_text(value: Any) -> Any:
    """Spell NaN and the infinities as text, since JSON has no such numbers."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def image_record(image: Raster) -> dict[str, Any]:
    from resizecli.metadata.location import has_location

    order, geometry = image.user_order, image.geometry
    notes = (*image.header_warnings, *image.notes)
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
        **_position(image),
        "orientation": geometry.orientation if geometry and geometry.placed else None,
        "slope": float(image.measurement.rescale[0]),
        "intercept": float(image.measurement.rescale[1]),
        "time_step": image.measurement.time_step and float(image.measurement.time_step),
        "dpi": image.metadata.dpi and list(map(float, image.metadata.dpi)),
        "map_pixel": image.on_map and image.on_map.pixel_size,
        "nodata": None if image.nodata is None else _finite_or_text(float(image.nodata)),
        "metadata": [name for name, value in carried.items() if value],
        "location": has_location(image),
        "notes": list(map(command_text, notes)),
        "note_codes": [note.code for note in notes],
    }
