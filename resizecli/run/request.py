"""Parsed options, resolved once into the frozen values that the pipeline and the formats take."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from resizecli.failures import errors_prefixed_with
from resizecli.formats import files
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.frozen import cached_property, record, replace
from resizecli.messages import Part, ResizeError, UsageError, option, options
from resizecli.paths import check_fields, fields_in, filled, matches, refuse_special
from resizecli.resample.method import CustomKernel
from resizecli.resample.settings import custom_kernel, kernel_names
from resizecli.run.options import TARGETS
from resizecli.steps.recipe import Recipe, Reference

_RECIPE_FIELDS = {field.name for field in fields(Recipe)}


_WORK_WITHOUT_TARGET = (
    *("orient", "region", "modcrop", "canvas", "colour", "window", "argmax"),
    *("strip", "strip_location", "pyramid", "chunks", "stack", "input_spacing", "axes"),
)
_BLACK = (0, 0, 0, 255)


@record(eq=False)
class Request:
    """All that a user asked for of one output: how to read an input, resize it, and write the result."""

    recipe: Recipe
    reading: ReadOptions
    writing: WriteOptions
    suffix: str | None = None  # from --format
    format_is_chosen: bool = True  # and not just taken from the input
    files: tuple[Path, ...] = ()  # those that the recipe was read from, which no output may replace
    like_template: str | None = None  # names a reference for each input; `for_input` reads it
    folder: Path = Path()  # where a relative template starts
    stack: bool = False  # this and `series` are as they were asked for; each Input has the result
    series: tuple[int | str, ...] = ()
    masks: tuple[str, ...] = ()  # patterns of the inputs that are label maps; `for_input` applies them

    def files_for(self, source: Input) -> tuple[Path, ...]:
        """Return the files that the recipe of an input is read from."""
        like = Input.at(self._like_name(source)).files if self.like_template else ()
        return (*self.files, *(self.folder / file for file in like))

    def for_input(self, source: Input) -> "Request":
        """Return the request for one input: as a mask or not, and with the reference that a template names."""
        request = self
        if self.masks:
            request = self._for_labels if matches(source.as_matched, self.masks) else self._for_intensities
        if not self.like_template:
            return request
        recipe = replace(request.recipe, reference=_reference(self._like_name(source), self.folder, self.reading))
        reading = _with_rank(request.reading, recipe.rank)
        return replace(self, recipe=recipe, reading=reading, files=self.files_for(source), like_template=None)

    @cached_property
    def _for_labels(self) -> "Request":
        """The request without the options that are for the other inputs, since no label map can take them."""
        kernel = None if isinstance(self.recipe.kernel, CustomKernel) else self.recipe.kernel
        recipe = replace(self.recipe, labels=True, kernel=kernel, window=None, linear_light=False, colour=None)
        return replace(self, recipe=recipe, reading=replace(self.reading, labels=True))

    @cached_property
    def _for_intensities(self) -> "Request":
        return replace(self, recipe=replace(self.recipe, labels=False))

    def _like_name(self, source: Input) -> str:
        template = self.like_template or ""
        return filled(template, source.fields(template))

    def absolute(self) -> "Request":
        """Return the request with paths that do not depend on the current folder."""
        return replace(self, files=tuple(path.absolute() for path in self.files), folder=self.folder.absolute())


def resolve_request(values: Mapping[str, Any], opened: ReadOptions | None = None) -> Request:
    """Resolve what `options.parsed` returned. A `like` is a file's name, a template or a Reference.

    `opened` is how an Image has been read so far.
    """
    try:
        request = _request(values, opened or ReadOptions())
        method = request.recipe.method(bool(request.recipe.labels))
    except ResizeError as error:
        raise UsageError(*error.args) from error
    if "masks" in values and "labels" in values:
        raise UsageError(option("masks"), " and ", option("labels", values["labels"]), " cannot be used together")
    if "sigma" in values and "gaussian" not in method.all_kernels:
        raise UsageError(option("sigma"), " applies only with ", option("kernel", "gaussian"))
    fill = request.recipe.fill
    if isinstance(fill, tuple) and fill[3] < 255 and (others := values.keys() & {"colour", "window"}):
        raise UsageError("a transparent fill needs alpha, which ", option(min(others)), " leaves out")
    return request


def with_median_spacing(request: Request, inputs: Iterable[Input]) -> Request:
    """Return the request with the median along each axis, over the inputs whose headers give a spacing."""
    from resizecli.steps.selection import oriented

    spacings: dict[str, list[float]] = {axis: [] for axis in "XYZ"}
    uneven = set()
    for source in inputs:
        with suppress(ResizeError, OSError):  # its own job will say what is wrong
            image = files.read(source, request.reading)
            if request.recipe.orient:
                image = oriented(image, request.recipe.orient)
            if image.geometry and image.geometry.uneven:
                uneven.add(image.geometry.uneven.axis)
            for axis, step in image.geometry.spacing.items() if image.geometry else ():
                if axis in image.size:
                    spacings[axis].append(step)
    if not spacings["X"] and "X" not in uneven:
        raise ResizeError(option("spacing", "median"), " needs an input that records its spacing")
    # The figures that are printed are the ones that are used. Headers hold about seven.
    values = tuple(
        float(f"{np.median(steps):.7g}") if steps else None
        for axis, steps in spacings.items()
        if steps or axis in uneven
    )
    recipe = replace(request.recipe, values=values, spacing_rule=None)
    return replace(request, recipe=recipe, writing=replace(request.writing, recipe=recipe))


def read_options(values: Mapping[str, Any]) -> ReadOptions:
    reading = ReadOptions(
        auto_orient=values.get("auto_orient", True),
        labels=bool(values.get("labels")),
        axes=values.get("axes"),
        input_spacing=values.get("input_spacing"),
    )
    return _with_rank(reading, reading.array_rank)


def write_options(values: Mapping[str, Any], recipe: Recipe) -> WriteOptions:
    given = {field.name: values[field.name] for field in fields(WriteOptions) if field.name in values}
    return WriteOptions(**given, recipe=recipe)


def _request(values: Mapping[str, Any], opened: ReadOptions) -> Request:
    target, like = _target(values), values.get("like")
    reading = read_options({"axes": opened.axes, "input_spacing": opened.input_spacing, **values})
    settings = {name: value for name, value in values.items() if name in _RECIPE_FIELDS}
    names = [values["kernel_file"]] if "kernel_file" in values else []
    template = like if isinstance(like, str) and fields_in(like) and not os.path.lexists(like) else None
    if template:
        check_fields(option("like", template), template, ("stem", "ext", "series"))
    elif isinstance(like, str):
        settings["reference"] = _reference(like, Path(), reading)
        names.append(like)
    elif like is not None:
        settings["reference"] = like
    elif target:
        settings["spacing_rule" if isinstance(values[target], str) else "values"] = values[target]
    if kernels := kernel_names(values.get("kernel")):
        settings["kernel"] = ",".join(kernels)
    elif "kernel_file" in values or "kernel" in values:
        settings["kernel"] = _custom_kernel(values, target)
    if "window" in values:
        settings.setdefault("fill", _BLACK)  # a real value of 0 is seldom black
    recipe = Recipe(target, fill_given="fill" in values, **settings)
    return Request(
        recipe,
        _with_rank(reading, recipe.rank),
        write_options(values, recipe),
        files=tuple(file for name in names for file in Input.at(name).files),
        like_template=template,
        stack=values.get("stack", False),
        series=values.get("series", ()),
        masks=values.get("masks", ()),
    )


def _with_rank(reading: ReadOptions, rank: int) -> ReadOptions:
    """Say how many axes of a bare array are space, unless they are named."""
    return reading if reading.axes else replace(reading, array_rank=max(rank, len(reading.input_spacing or ())))


def _target(values: Mapping[str, Any]) -> Any:
    names = [each.name for each in TARGETS]
    given = [name for name in names if name in values]
    if len(given) == 1 or (not given and any(values.get(name) for name in _WORK_WITHOUT_TARGET)):
        return next(iter(given), None)
    parts: list[Part] = ["give exactly one of ", options(names, ", ")]
    if given:
        parts += [", not ", options(given, " and ")]
    if given == ["scale", "size"]:
        parts += ["; to keep a scale and reach a size, use ", option("output_size")]
    raise UsageError(*parts)


def _reference(name: str, folder: Path, reading: ReadOptions) -> Reference:
    from resizecli.steps.reference import reference_of

    with errors_prefixed_with(name):
        source = Input.at(name if files.is_url(name) else folder / name)
        refuse_special(*source.files)
        own = ReadOptions(auto_orient=reading.auto_orient, labels=reading.labels)  # the rest describes the input
        return reference_of(files.read_header(source, own), name)


def _custom_kernel(values: Mapping[str, Any], target: str | None) -> CustomKernel:
    from resizecli.formats.kernel_file import read_kernel

    name = "kernel_file" if "kernel_file" in values else "kernel"
    if target not in ("scale", "size"):
        raise UsageError(option(name), " applies only with ", options(["scale", "size"], " or "))
    if values.get("draft"):
        raise UsageError(option(name), " and ", option("draft"), " cannot be used together")
    if name == "kernel":
        return custom_kernel(values[name])
    with errors_prefixed_with(values[name]):
        refuse_special(Path(values[name]))
        return custom_kernel(read_kernel(Path(values[name])))
