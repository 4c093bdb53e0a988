"""Parsed options, resolved once into the frozen values that the pipeline and the formats take."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from resizecli.api.options import TARGETS
from resizecli.errors import ResizeError, UsageError
from resizecli.formats import files
from resizecli.formats.failures import errors_prefixed_with
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.paths import refuse_special
from resizecli.pipeline.recipe import Recipe, Reference
from resizecli.pipeline.reference import reference_of
from resizecli.resample.method import CustomKernel
from resizecli.resample.settings import custom_kernel
from resizecli.wording import Part, option, options

_RECIPE_FIELDS = {field.name for field in fields(Recipe)}


@dataclass(frozen=True)
class Request:
    """One resize, and how to read an input for it."""

    recipe: Recipe
    reading: ReadOptions
    files: tuple[Path, ...] = ()  # those that the recipe was read from, which no output may replace


def resolve_request(values: Mapping[str, Any]) -> Request:
    """Resolve what `options.parsed` returned. A `like` is a file's name or a Reference."""
    try:
        request = _request(values)
        method = request.recipe.method(bool(request.recipe.labels))
    except ResizeError as error:
        raise UsageError(*error.args) from error
    if "sigma" in values and method.kernel != "gaussian":
        raise UsageError(option("sigma"), " applies only with ", option("kernel", "gaussian"))
    return request


def write_options(values: Mapping[str, Any]) -> WriteOptions:
    return WriteOptions(values.get("quality"), values.get("compression"), values.get("strip", False))


def _request(values: Mapping[str, Any]) -> Request:
    target = _target(values)
    reading = ReadOptions(auto_orient=values.get("auto_orient", True), labels=bool(values.get("labels")))
    settings = {name: value for name, value in values.items() if name in _RECIPE_FIELDS}
    if target == "like":
        settings["reference"] = _reference(values["like"], reading)
    else:
        settings["values"] = values[target]
    if "kernel_file" in values or not isinstance(values.get("kernel", ""), str):
        settings["kernel"] = _custom_kernel(values, target)
    recipe = Recipe(target, **settings)
    paths = tuple(Path(values[name]) for name in ("like", "kernel_file") if isinstance(values.get(name), str))
    return Request(recipe, replace(reading, array_rank=recipe.rank), paths)


def _target(values: Mapping[str, Any]) -> Any:
    names = [each.name for each in TARGETS]
    given = [name for name in names if name in values]
    if len(given) == 1:
        return given[0]
    parts: list[Part] = ["give exactly one of ", options(names, ", ")]
    if given:
        parts += [", not ", options(given, " and ")]
    if given == ["scale", "size"]:
        parts += ["; to keep a scale and reach a size, use ", option("output_size")]
    raise UsageError(*parts)


def _reference(like: str | Reference, reading: ReadOptions) -> Reference:
    if isinstance(like, Reference):
        return like
    with errors_prefixed_with(like):
        refuse_special(Path(like))
        return reference_of(files.read_header(Path(like), reading), like)


def _custom_kernel(values: Mapping[str, Any], target: str) -> CustomKernel:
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
