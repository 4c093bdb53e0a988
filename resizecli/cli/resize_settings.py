"""The options of `resizecli resize`, checked against each other and resolved once."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from resizecli.batch.job import Settings
from resizecli.batch.limits import default_budget
from resizecli.cli import console, values
from resizecli.cli.files import read_header
from resizecli.errors import ResizeError, UsageError
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.imaging.recipe import Recipe, Reference
from resizecli.resample.conventions import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel, choice, resolve_method

_TARGETS = ("scale", "size", "fit", "cover", "spacing", "like")
_TYPES = (*(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")), "float32", "float64")
_TYPE_SPELLINGS = {"single": "float32", "float": "float32", "double": "float64"}

# An option, and those of which it needs one.
_NEEDS = {
    "enlarge": ("fit",),
    "output_size": ("scale",),
    "fill": ("like", "output_size"),
    "null": ("files_from",),
    "kernel_file": ("scale", "size"),
}
_CLASHES = (
    ("overwrite", "skip_existing"),
    ("quiet", "verbose"),
    ("kernel", "kernel_file"),
    ("kernel_file", "draft"),
    ("labels", "linear_light"),
    ("align_corners", "spacing"),
    ("align_corners", "output_size"),
)


def settings_of(options: SimpleNamespace) -> Settings:
    given = {name for name, value in vars(options).items() if value is not None and value is not False}
    targets = [name for name in _TARGETS if name in given]
    if len(targets) != 1:
        found = f", not {' and '.join(map(_flag, targets))}" if targets else ""
        hint = "; to keep a scale and reach a size, use --output-size" if targets == ["scale", "size"] else ""
        raise UsageError(f"give exactly one of {', '.join(map(_flag, _TARGETS))}{found}{hint}")
    for name, needed in _NEEDS.items():
        if name in given and given.isdisjoint(needed):
            raise UsageError(f"{_flag(name)} applies only with {' or '.join(map(_flag, needed))}")
    for first, second in _CLASHES:
        if {first, second} <= given:
            raise UsageError(f"{_flag(first)} and {_flag(second)} cannot be used together")

    reading = ReadOptions(auto_orient=not options.no_auto_orient, labels=bool(options.labels))
    try:
        recipe = _recipe(options, targets[0], reading)
        method = recipe.method(bool(options.labels))
    except ResizeError as error:
        raise UsageError(str(error)) from error
    if "sigma" in given and method.kernel != "gaussian":
        raise UsageError("--sigma applies only with --kernel gaussian")

    ranks = [
        len(recipe.values),
        len(recipe.output_size or ()),
        len(recipe.reference.size) if recipe.reference else 0,
    ]
    ranks.append(len(recipe.kernel.shape) if isinstance(recipe.kernel, CustomKernel) else 2)
    default = 0 if options.scheduler else default_budget()
    return Settings(
        recipe,
        replace(reading, array_rank=max(ranks)),
        WriteOptions(options.quality, options.compression, options.strip),
        default if options.max_memory is None else values.parse_memory(options.max_memory),
        "overwrite" if options.overwrite else "skip" if options.skip_existing else "refuse",
        options.dry_run,
    )


def _flag(name: str) -> str:
    return "-0" if name == "null" else f"--{name.replace('_', '-')}"


def _recipe(options: SimpleNamespace, target: Any, reading: ReadOptions) -> Recipe:
    text = getattr(options, target)
    dtype = options.dtype
    return Recipe(
        target,
        _target_values(target, text),
        _reference(text, reading, options.quiet) if target == "like" else None,
        None if options.output_size is None else values.parse_full_size("output-size", options.output_size),
        options.enlarge,
        options.modcrop,
        options.match,
        options.kernel if options.kernel_file is None else _custom_kernel(options.kernel_file),
        DEFAULT_SIGMA if options.sigma is None else options.sigma,
        options.antialias,
        options.padding,
        options.align_corners,
        0.0 if options.fill is None else values.parse_fill(options.fill),
        options.labels,
        None if dtype is None else choice("dtype", _TYPE_SPELLINGS.get(dtype.lower(), dtype), _TYPES),
        options.clamp,
        options.linear_light,
        options.draft,
    )


def _target_values(target: str, text: str) -> tuple[Scale | None, ...]:
    if target == "scale":
        return values.parse_scale(text)
    if target == "spacing":
        return values.parse_spacing(text)
    if target == "cover":
        return values.parse_full_size(target, text)
    return () if target == "like" else values.parse_size(target, text)


def _reference(name: str, reading: ReadOptions, quiet: bool) -> Reference:
    from resizecli.imaging.like import forms_note

    with console.blaming(name):
        image = read_header(Path(name), reading)
    if not quiet and (note := forms_note(image)):
        console.tell(f"note: {name}: {note}")
    return Reference(name, image.size, image.geometry, image.index_order, image.format == "npy")


def _custom_kernel(name: str) -> str | CustomKernel:
    from resizecli.formats.kernel_file import read_kernel

    with console.blaming(name):
        return resolve_method(kernel=read_kernel(Path(name))).kernel
