"""The one table of options. The command's flags and the Python keywords are both made from it.

Importing this loads no array library, so that the command's help is quick.

Python's values are spelt as the command's text and then parsed, which gives both the same rules and the same errors.
An option that needs no target is also listed in `request.py`, and messages name an option through `messages.option`.
"""

import numbers
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple

from resizecli.messages import Part, UsageError, option, options
from resizecli.resample import method
from resizecli.run import parsing

Call = Literal["open", "resize", "save"]


class Option(NamedTuple):
    name: str  # the Python keyword; the flag has hyphens for its underscores
    help: str
    parse: Callable[[str, str], Any] | None = None  # None for a switch
    metavar: str = ""
    switch: Literal["on", "off", "either"] = "on"  # which of --name and --no-name a switch has
    calls: tuple[Call, ...] = ("resize",)  # the calls in Python that take it
    needs: tuple[str, ...] = ()  # it applies only with one of these
    excludes: tuple[str, ...] = ()
    choices: Callable[[], Collection[str]] | None = None  # for completion in a shell
    short: str = ""
    alias: str = ""  # another spelling of the name
    takes_objects: bool = False  # Python may give an array or an image, which is passed on as it is
    adds_up: bool = False  # its parser returns a tuple, and the tuples of a repeated option are joined


_for_open = partial(Option, calls=("open",))
_for_open_or_resize = partial(Option, calls=("open", "resize"))
_for_resize_or_save = partial(Option, calls=("resize", "save"))
_for_save = partial(Option, calls=("save",))

TARGETS = (
    Option("scale", "Multiply the size by 0.5, 1/3, 50% or 0.5x0.5x1.", parsing.scale, "S"),
    Option("size", "Make it exactly 640x480 or 128x128x64; 640x keeps the aspect ratio.", parsing.size, "WxH"),
    Option("fit", "Take the largest size inside this box.", parsing.size, "WxH"),
    Option("cover", "Fill this box, and crop the centre; 16:9 only crops.", parsing.full_size_or_aspect, "WxH"),
    Option("short_side", "Make the shortest side N, and keep the aspect ratio.", parsing.short_side, "N"),
    Option("area", "Take the largest size with at most so many samples: 1MP, 1024x1024 or 60000.", parsing.area, "N"),
    Option("buckets", "Cover the box that is nearest in aspect: 1024x1024,1216x832.", parsing.buckets, "WxH,..."),
    Option(
        "spacing",
        "Space the samples by 1, 0.8x0.8x3, 0.5um or 150dpi; by the median of all inputs; or by each one's finest.",
        parsing.spacing_or_rule,
        "MM",
    ),
    Option(
        "like",
        "Take this image's shape and its place in the world, or with a spacing, its field of view. "
        "{stem} in its name stands for the input's.",
        parsing.as_is,
        "REF",
        takes_objects=True,
    ),
)
LIMITS = (
    Option(
        "max_side",
        "With a short side, keep the longest side within N, as torchvision's max_size does.",
        parsing.side,
        "N",
        needs=("short_side",),
    ),
    Option(
        "enlarge",
        "Let a fit or an area make the image larger; or leave the size as it is where any target would.",
        switch="either",
        needs=("fit", "area"),
    ),
    Option("output_size", "Keep the scale, and crop or fill to this size.", parsing.full_size, "WxH", needs=("scale",)),
)
CANVASES = ("canvas", "crop_to_multiple", "pad_to_multiple")
READING = (
    _for_open(
        "stack",
        "The inputs, in natural order, are the slices of one volume; with -r, of one for each folder.",
        excludes=("series",),
    ),
    _for_open(
        "series", "Take only these DICOM series: 3, 3,5 or part of a description.", parsing.series, "N", adds_up=True
    ),
    _for_open_or_resize(
        "input_spacing",
        "The input's spacing, if the file lacks it or has it wrong: 0.3x0.3x2um.",
        parsing.spacing,
        "MM",
    ),
    _for_open_or_resize(
        "axes", "The input's axes as stored, slowest first, such as CYX or TZYX.", parsing.axes, "LETTERS"
    ),
)
GRID = (
    Option(
        "canvas",
        "Last, crop or pad to exactly this size; 1:1 only pads.",
        parsing.size_or_aspect,
        "WxH",
        excludes=CANVASES[1:],
    ),
    Option("crop_to_multiple", "Last, crop each side to a multiple of N.", parsing.size, "N", excludes=CANVASES[2:]),
    Option("pad_to_multiple", "Last, pad each side to a multiple of N.", parsing.size, "N"),
    Option(
        "gravity",
        "Where a canvas or a cover is anchored: centre (default), top, bottom-left and so on, start or end.",
        parsing.gravity,
        "PLACE",
        needs=(*CANVASES, "cover", "buckets"),
    ),
    Option(
        "fill",
        "What goes outside the input: a number, white, #727272, 114,114,114, transparent, min or edge. "
        "The default is air round a CT, missing data if there is any, or else 0. "
        "A colour is also what alpha is flattened onto.",
        parsing.fill,
        "VALUE",
    ),
    Option("region", "Keep only this box of the input: 640x480+100+50.", parsing.box, "WxH+X+Y"),
    Option(
        "crop_to",
        "Keep only the box round this mask's foreground. {stem} in its name stands for the input's.",
        parsing.as_is,
        "MASK",
        excludes=("region",),
        takes_objects=True,
    ),
    Option(
        "margin",
        "Keep so much more round the foreground: in mm, or in samples if there is no spacing.",
        parsing.margin,
        "MM",
        needs=("crop_to",),
    ),
    Option("modcrop", "Crop the input to a multiple of N.", parsing.whole_number(1), "N"),
    Option("orient", "Permute and flip a volume's axes to RAS, LIA or the like.", parsing.orientation, "CODE"),
    Option(
        "deoblique",
        "Resample a tilted volume onto the world's own axes.",
        excludes=("like", "modcrop", "align_corners", "kernel_file"),
    ),
    Option("auto_orient", "Pictures are turned upright first, unless this is switched off.", switch="off"),
)
FILTERING = (
    Option(
        "match",
        f"Take every default from a library: {', '.join(method.matches())}. The default is matlab.",
        parsing.as_is,
        "NAME",
        choices=lambda: method.matches(),
    ),
    Option(
        "kernel",
        f"One of {', '.join(method.KERNELS)}; or one for each axis, as in bspline,bspline,nearest. "
        "The default is cubic. Labels keep their volume unless one is named.",
        parsing.as_is,
        "NAME",
        excludes=("kernel_file",),
        choices=lambda: method.KERNELS,
        takes_objects=True,
    ),
    Option(
        "sigma",
        "The gaussian's width (default 2): in output samples when antialiasing a shrink, else in input samples.",
        parsing.number,
        "X",
    ),
    Option("kernel_file", "A 2D or 3D blur kernel in .npy or .mat.", parsing.as_is, "FILE"),
    Option("antialias", "Widen the kernel when shrinking (default: as the matched library does).", switch="either"),
    Option(
        "padding",
        "What lies past the edges: reflect (MATLAB's), mirror, replicate, wrap, zero or exclude.",
        parsing.as_is,
        "RULE",
        choices=lambda: method.PADDINGS,
    ),
    Option("align_corners", "Keep the first and last samples in place.", excludes=("spacing", "output_size")),
    Option("draft", "Allow approximate shortcuts, such as shrinking a JPEG while decoding."),
)
VALUES = (
    Option(
        "labels",
        "The data is a label map (default: as its header or its samples say).",
        switch="either",
        excludes=("linear_light",),
    ),
    Option(
        "masks",
        "Inputs such as '*_seg.nii.gz' or 'masks/*' are label maps, and the others are not; it may be repeated.",
        parsing.pattern,
        "PATTERN",
        excludes=("argmax",),
        adds_up=True,
    ),
    Option(
        "argmax",
        "The channels are class scores: write the label of the highest after resizing.",
        excludes=("labels", "colour", "window", "clamp", "linear_light", "fill"),
    ),
    Option(
        "nodata",
        "Samples of this value, such as -9999, are missing, as NaN is; none takes every sample for real.",
        parsing.nodata,
        "VALUE",
    ),
    Option("dtype", "The output's type, such as uint16 or float32.", parsing.dtype, "TYPE"),
    Option("colour", "Make exactly three sRGB channels (rgb), or one (grey).", parsing.colour, "NAME", alias="color"),
    Option(
        "window",
        "Show real values as an 8-bit picture: a centre and width such as 40/400, header or auto.",
        parsing.window,
        "C/W",
        excludes=("dtype", "labels", "linear_light"),
    ),
    Option("clamp", "Keep results inside the input's own range."),
    Option("linear_light", "Filter sRGB pictures in linear light."),
)
WRITING = (
    _for_save(
        "format",
        "The output format, such as png or nii.gz; webp,avif makes both.",
        parsing.suffixes,
        "SUFFIX",
        adds_up=True,
    ),
    _for_save("quality", "For JPEG, WebP, AVIF, JPEG XL, JPEG 2000 and tiled TIFF.", parsing.whole_number(1, 100), "N"),
    _for_save("compression", "Lossless effort: 0 is none, 9 is smallest.", parsing.whole_number(0, 9), "N"),
    _for_save("pyramid", "Add halved levels until one fits a chunk, in Zarr or TIFF."),
    _for_save("chunks", "The size of Zarr's chunks or TIFF's tiles: 128, 512x512x64.", parsing.size, "N"),
    _for_save(
        "shards", "The size of Zarr's shards, such as 1024, or none (default: the input's).", parsing.shards, "N"
    ),
    _for_save("zarr_version", "OME-Zarr 0.4 or 0.5 (default: the input's, or else 0.5).", parsing.zarr_version, "V"),
    _for_save("keep_metadata", "Keep private metadata too, such as GPS data.", excludes=("strip",)),
    _for_save("strip", "Drop all metadata, converting colours to sRGB first."),
    _for_save("strip_location", "Drop GPS data, place names and map coordinates, even in place."),
    _for_save("overwrite", "Replace existing outputs."),
)
RESOURCES = (
    _for_resize_or_save(
        "jobs", "Threads in all (default: the usable cores).", parsing.whole_number(1, 4096), "N", short="-j"
    ),
    _for_resize_or_save(
        "max_memory", "Such as 500MB (default: 3/4 of what this process may use).", parsing.memory, "SIZE"
    ),
)
GROUPS = {
    "Target (give one; repeat it for several outputs)": TARGETS,
    "Limits on the target": LIMITS,
    "Writing": WRITING,
    "Cropping, padding and turning": GRID,
    "Values": VALUES,
    "Filtering": FILTERING,
    "Reading": READING,
    "Threads and memory": RESOURCES,
}
# The commands that search folders take these. Python is given its files one by one.
RECURSIVE = Option("recursive", "Look in subfolders too.", short="-r")
EXCLUDE = Option(
    "exclude",
    "Leave out these files and folders, such as '*.cr2' or old; it may be repeated.",
    parsing.pattern,
    "PATTERN",
    adds_up=True,
)
OPTIONS = {each.name: each for group in GROUPS.values() for each in group}

# What other programs call our options, and examples of those that do the same here.
_GUESSES = {
    "width w": [("size", "640x")],
    "height H": [("size", "x480")],
    "resize dimensions shape geometry s": [("size", "640x480"), ("fit", "640")],
    "max_size max long_side longest_side thumbnail": [("fit", "1024"), ("max_side", "1333")],
    "max_width": [("fit", "640x")],
    "max_height": [("fit", "x480")],
    "min_size shortest_side": [("short_side", "256")],
    "crop": [("cover", "640x480"), ("region", "640x480+100+50"), ("canvas", "224"), ("crop_to", "mask.nii.gz")],
    "center_crop centre_crop pad extent letterbox": [("canvas", "224")],
    "aspect ratio square": [("cover", "16:9"), ("canvas", "1:1")],
    "percent factor zoom": [("scale", "50%")],
    "dpi density": [("spacing", "150dpi"), ("input_spacing", "300dpi")],
    "voxel_size resolution": [("spacing", "1")],
    "reference ref": [("like", "ct.nii.gz")],
    "filter method interpolation interp mode order": [("kernel", "linear")],
    "background": [("fill", "white")],
    "grey gray grayscale greyscale": [("colour", "grey")],
    "threads workers": [("jobs", "4")],
    "no_enlarge no_upscale shrink_only without_enlargement": [("enlarge", False)],
    "force f": [("overwrite", True)],
}


def instead_of(guess: str) -> list[Part]:
    """Return the words that name our options for one that people guess, or none if it is no known guess."""
    name = guess.lstrip("-").replace("-", "_")
    examples: Any = next((ours for theirs, ours in _GUESSES.items() if name in theirs.split()), ())
    return [part for at, example in enumerate(examples) for part in (" or " if at else "; use ", option(*example))]


def options_of(call: Call) -> dict[str, Option]:
    return {name: each for name, each in OPTIONS.items() if call in each.calls}


def parsed(given: Mapping[str, Any], table: Mapping[str, Option]) -> dict[str, Any]:
    """Parse the options that were given, as text or as Python values, and check them against each other."""
    values: dict[str, Any] = {}
    for name, value in given.items():
        each = table[name]
        if value is None:
            continue
        if each.parse is None:
            if not _is_switch_value(value):
                raise UsageError(option(name), f" must be True or False, not {value!r}")
            values[name] = bool(value)
        elif each.takes_objects and not isinstance(value, str | os.PathLike):
            values[name] = value
        elif each.adds_up and isinstance(value, list | tuple):
            values[name] = tuple(dict.fromkeys(term for one in value for term in each.parse(name, as_text(name, one))))
        else:
            values[name] = each.parse(name, as_text(name, value))
    chosen = {name for name, value in values.items() if value is not False}
    for name in filter(chosen.__contains__, table):
        if table[name].needs and chosen.isdisjoint(table[name].needs):
            raise UsageError(option(name), " applies only with ", options(table[name].needs, " or "))
        for other in chosen.intersection(table[name].excludes):
            raise UsageError(option(name), " and ", option(other), " cannot be used together")
    return values


def _is_switch_value(value: object) -> bool:
    return not isinstance(value, str) and getattr(value, "shape", ()) == () and value in (True, False)


def as_text(name: str, value: Any) -> str:
    """Spell a Python value as the command takes it, so that one parser serves both."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, type):
        import numpy as np

        return str(np.dtype(value).name)
    if hasattr(value, "itemsize") and not hasattr(value, "tolist"):  # a data type of NumPy or torch
        return str(getattr(value, "name", value)).removeprefix("torch.")
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, tuple | list) and value:
        if name == "region":
            return _box_as_text(value)
        if name == "buckets" and all(isinstance(each, tuple | list | str) for each in value):
            return ",".join(as_text("size", each) for each in value)
        if None in value and name == "scale":
            raise UsageError(option(name), " leaves a value out; give 1 to keep an axis as it is")
        return "x".join(_spelt(name, value))
    return next(iter(_spelt(name, [value])))


def _box_as_text(value: Any) -> str:
    # Four plain numbers mean different boxes in different libraries, so none is assumed.
    if len(value) != 2 or not all(isinstance(part, tuple | list) for part in value):
        raise UsageError("region takes a size and a start, as in ((640, 480), (100, 50)) or '640x480+100+50'")
    return "+".join(["x".join(_spelt("region", value[0])), *_spelt("region", value[1])])


def _spelt(name: str, values: Iterable[Any]) -> Iterable[str]:
    for value in values:
        if value is None or isinstance(value, str):
            yield value or ""
        elif isinstance(value, Fraction):
            yield f"{value.numerator}/{value.denominator}"
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            yield str(value) if isinstance(value, numbers.Integral) else repr(float(value))
        else:
            raise UsageError(option(name), f" takes numbers or text, not {value!r}")
