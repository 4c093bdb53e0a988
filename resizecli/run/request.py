"""Parsed options, resolved once into the frozen values that the pipeline and the formats take."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from resizecli.failures import errors_prefixed_with
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.frozen import cached_property, record, replace
from resizecli.messages import Part, ResizeError, UsageError, option, options
from resizecli.model.units import Aspect
from resizecli.paths import check_fields, fields_in, filled, matches, refuse_special
from resizecli.resample.method import CustomKernel
from resizecli.resample.settings import custom_kernel, kernel_names
from resizecli.run.options import CANVASES, TARGETS
from resizecli.steps.recipe import Recipe

_RECIPE_FIELDS = {field.name for field in fields(Recipe)}


_WORK_WITHOUT_TARGET = (
    *("orient", "deoblique", "region", "crop_to", "modcrop", *CANVASES, "colour", "window", "argmax"),
    *("format", "strip", "strip_location", "pyramid", "chunks", "zarr_version", "stack", "input_spacing", "axes"),
)
_FILLING = ("canvas", "pad_to_multiple", "like", "deoblique", "output_size", "spacing", "match")
# Each of these would change a sum, or needs another kind of filter.
_NOT_WITH_SUMS = ("clamp", "linear_light", "window", "draft", "argmax", "deoblique")
_IMAGE_FIELDS = {"like": "reference", "crop_to": "crop_to"}  # the recipe's, for each option that names an image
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
    templates: tuple[tuple[str, str], ...] = ()  # options that name a file for each input, which `for_input` reads
    folder: Path = Path()  # where a relative template starts
    stack: bool = False  # this and `series` are as they were asked for; each Input has the result
    series: tuple[int | str, ...] = ()
    masks: tuple[str, ...] = ()  # patterns of the inputs that are label maps; `for_input` applies them

    def files_for(self, source: Input) -> tuple[Path, ...]:
        """Return the files that the recipe of an input is read from."""
        named = (file for name in self._names_for(source).values() for file in Input.at(name).files)
        return (*self.files, *(self.folder / file for file in named))

    def for_input(self, source: Input) -> "Request":
        """Return the request for one input: as a mask or not, and with the files that its templates name."""
        request = self
        if self.masks:
            request = self._for_labels if matches(source.as_matched, self.masks) else self._for_intensities
        if not self.templates:
            return request
        recipe = replace(request.recipe, **_read_images(self._names_for(source), self.folder, self.reading))
        reading, writing = _with_rank(request.reading, recipe.rank), replace(self.writing, recipe=recipe)
        return replace(
            self, recipe=recipe, reading=reading, writing=writing, files=self.files_for(source), templates=()
        )

    @cached_property
    def _for_labels(self) -> "Request":
        """The request without the options that are for the other inputs, since no label map can take them."""
        kernel = None if self.recipe.sums or isinstance(self.recipe.kernel, CustomKernel) else self.recipe.kernel
        recipe = replace(self.recipe, labels=True, kernel=kernel, window=None, linear_light=False, colour=None)
        return replace(self, recipe=recipe, reading=replace(self.reading, labels=True))

    @cached_property
    def _for_intensities(self) -> "Request":
        return replace(self, recipe=replace(self.recipe, labels=False))

    def _names_for(self, source: Input) -> dict[str, str]:
        return {name: filled(template, source.fields(template)) for name, template in self.templates}

    def absolute(self) -> "Request":
        """Return the request with paths that do not depend on the current folder."""
        return replace(self, files=tuple(path.absolute() for path in self.files), folder=self.folder.absolute())


def resolve_request(values: Mapping[str, Any], opened: ReadOptions | None = None) -> Request:
    """Resolve what `options.parsed` returned. A `like` or a `crop_to` is a name, a template, or what is read from one.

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
    if method.sums and (other := next(filter(values.get, _NOT_WITH_SUMS), None)):
        raise UsageError(option("kernel", "sum"), " and ", option(other), " cannot be used together")
    _check_limits(request.recipe, values)
    fill = request.recipe.fill
    if "fill" in values and not isinstance(fill, tuple) and not any(map(values.get, _FILLING)):
        raise UsageError(option("fill"), " applies only with ", options(_FILLING, " or "))
    if isinstance(fill, tuple) and fill[3] < 255 and (others := values.keys() & {"colour", "window"}):
        raise UsageError("a transparent fill needs alpha, which ", option(min(others)), " leaves out")
    return request


def _check_limits(recipe: Recipe, values: Mapping[str, Any]) -> None:
    if recipe.max_side and recipe.max_side < values["short_side"][0]:
        sides = option("max_side", recipe.max_side), " is less than ", option("short_side", values["short_side"][0])
        raise UsageError(*sides, "; to limit only the longest side, use ", option("fit", recipe.max_side))
    if recipe.enlarge is False and (other := next((name for name in ("like", "output_size") if name in values), None)):
        raise UsageError(option("enlarge", False), " and ", option(other), " cannot be used together")
    if recipe.enlarge is False and not recipe.target:
        raise UsageError(option("enlarge", False), " applies only with a target, such as ", option("short_side"))


def read_options(values: Mapping[str, Any]) -> ReadOptions:
    reading = ReadOptions(
        auto_orient=values.get("auto_orient", True),
        labels=bool(values.get("labels")),
        axes=values.get("axes"),
        input_spacing=values.get("input_spacing"),
    )
    return _with_rank(reading, reading.array_rank)


def write_options(values: Mapping[str, Any], recipe: Recipe) -> WriteOptions:
    if values.get("shards") and values.get("zarr_version") == "0.4":
        raise UsageError("OME-Zarr 0.4 has no shards; leave out ", option("shards"), " or ", option("zarr_version"))
    given = {field.name: values[field.name] for field in fields(WriteOptions) if field.name in values}
    return WriteOptions(**given, recipe=recipe)


def _request(values: Mapping[str, Any], opened: ReadOptions) -> Request:
    target = _target(values)
    reading = read_options({"axes": opened.axes, "input_spacing": opened.input_spacing, **values})
    settings = {name: value for name, value in values.items() if name in _RECIPE_FIELDS} | _sizes(values, target)
    templates, named = dict[str, str](), dict[str, str]()
    for name in filter(values.__contains__, _IMAGE_FIELDS):
        image = values[name]
        settings[_IMAGE_FIELDS[name]] = None if isinstance(image, str) else image
        if _is_template(image):
            check_fields(option(name, image), image, ("stem", "ext", "series", "dir"))
            templates[name] = image
        elif isinstance(image, str):
            named[name] = image
    if named:
        settings |= _read_images(named, Path(), reading)
    names = [*([values["kernel_file"]] if "kernel_file" in values else []), *named.values()]
    if kernels := kernel_names(values.get("kernel")):
        settings["kernel"] = ",".join(kernels)
    elif "kernel_file" in values or "kernel" in values:
        settings["kernel"] = _custom_kernel(values, target)
    if "window" in values:
        settings.setdefault("fill", _BLACK)  # a real value of 0 is seldom black
    recipe = Recipe(fill_given="fill" in values, **settings)
    return Request(
        recipe,
        _with_rank(reading, recipe.rank),
        write_options(values, recipe),
        files=tuple(file for name in names for file in Input.at(name).files),
        templates=tuple(templates.items()),
        stack=values.get("stack", False),
        series=values.get("series", ()),
        masks=values.get("masks", ()),
    )


def _read_images(names: Mapping[str, str], folder: Path, reading: ReadOptions) -> dict[str, Any]:
    from resizecli.run.other_images import other_images

    return other_images(names, folder, reading)


def _is_template(value: object) -> bool:
    return isinstance(value, str) and bool(fields_in(value)) and not os.path.lexists(value)


def _sizes(values: Mapping[str, Any], target: str | None) -> dict[str, Any]:
    """Return the recipe's fields for the target and the canvas."""
    settings: dict[str, Any] = {"target": target}
    if target and isinstance(values[target], Aspect):
        settings |= {"target": "aspect", "values": values[target].shares}
    elif target not in (None, "like", "buckets"):
        settings["spacing_rule" if isinstance(values[target], str) else "values"] = values[target]
    for name in values.keys() & CANVASES:
        is_aspect = isinstance(values[name], Aspect)
        settings["canvas"] = values[name].shares if is_aspect else values[name]
        settings["canvas_rule"] = "aspect" if is_aspect else name
    return settings


def _with_rank(reading: ReadOptions, rank: int) -> ReadOptions:
    """Say how many axes of a bare array are space, unless they are named."""
    return reading if reading.axes else replace(reading, array_rank=max(rank, len(reading.input_spacing or ())))


def _target(values: Mapping[str, Any]) -> Any:
    names = [each.name for each in TARGETS]
    given = [name for name in names if name in values]
    has_other_work = not given and (any(map(values.get, _WORK_WITHOUT_TARGET)) or "shards" in values)
    if len(given) == 1 or given == ["spacing", "like"] or has_other_work:
        return next(iter(given), None)
    parts: list[Part] = ["give exactly one of ", options(names, ", ")]
    if given:
        parts += [", not ", options(given, " and ")]
    if given == ["scale", "size"]:
        parts += ["; to keep a scale and reach a size, use ", option("output_size")]
    raise UsageError(*parts)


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
