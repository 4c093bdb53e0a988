"""A contact sheet: a captioned row for each picture or volume."""

import colorsys
import itertools
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from resizecli.arrays import Array
from resizecli.frozen import record, replace
from resizecli.model.raster import Raster
from resizecli.sources.source import UNLIMITED, Resources
from resizecli.sources.stored import InMemory
from resizecli.steps.colour import stripped, to_rgb
from resizecli.steps.masks import is_mask
from resizecli.steps.pixels import without_extra_bands
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import resize
from resizecli.steps.selection import nearest_level
from resizecli.steps.survey import has_mask_word, may_be_mask

_CELL, _GAP, _CAPTION = 256, 8, 38
_WIDTH = 3 * _CELL + 4 * _GAP
_BACKGROUND, _TEXT, _FAINT_TEXT, _MARK = (32, 32, 36), (240, 240, 240), (170, 170, 176), (255, 210, 60)
_CHANNEL_COLOURS = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)], "f4")
_LARGEST_HELD = 4096  # a picture of more pixels than this square is shrunk as it is read
_WINDOW_PERCENTILES = (0.5, 99.5)
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@record()
class _View:
    """Which of the image's axes run across and down a thumbnail."""

    across: str
    down: str
    flipped: str = ""
    marks: str = ""  # the anatomical directions at its left and right


def sheet(rows: Iterable[Array]) -> Raster:
    footer = np.full((_GAP, _WIDTH, 3), _BACKGROUND, np.uint8)
    return Raster(InMemory(np.concatenate([*rows, footer])), "YXS", "png", colour="rgb")


def reduced(image: Raster) -> Raster:
    """Return what a row is drawn from: the nearest stored level, shrunk further if it is still a large picture."""
    image = without_extra_bands(image)
    if level := nearest_level(image, _steps(image)):
        scaling = np.diag([level.factors.get(axis, 1.0) for axis in "XYZ1"])
        image = replace(image.moved(scaling), samples=level.samples(), levels=())
    if image.size.keys() != {"X", "Y"} or image.size["X"] * image.size["Y"] <= _LARGEST_HELD**2:
        return image
    scales = tuple(Fraction(1, max(1, int(step / 2))) for step in _steps(image).values())
    return resize(image, Recipe("scale", scales, kernel="nearest" if image.labels else "box")).image


def _steps(image: Raster) -> dict[str, float]:
    """Return how many samples along each axis fall on one pixel of the sheet, at least."""
    spacing, across = _spacing(image), _CELL if image.size.get("Z", 1) > 1 else _WIDTH - 2 * _GAP
    pixel = max(length * spacing[axis] / (across if axis == "X" else _CELL) for axis, length in image.size.items())
    return {axis: pixel / spacing[axis] for axis in image.size}


def row(name: str, original: Raster, resources: Resources = UNLIMITED) -> Array:
    image = reduced(original)
    views = _views(image)
    planes = _planes(image, views, resources)
    is_open = not image.labels and image.channels == 1 and may_be_mask(image, name)
    labels = is_mask(image, has_mask_word(name), resources) if is_open else image.labels
    shown = [_label_colours(plane, image) for plane in planes] if labels else _colours(planes, image)
    spacing = _spacing(image)
    extents = [
        (plane.shape[0] * spacing[view.down], plane.shape[1] * spacing[view.across])
        for view, plane in zip(views, planes, strict=True)
    ]
    widest = _CELL if len(views) > 1 else _WIDTH - 2 * _GAP
    zoom = min(min(_CELL / height, widest / width) for height, width in extents)
    if len(views) == 1 and not image.geometry and zoom > 1:
        zoom = int(zoom)  # A small picture's pixels then stay equal squares.
    sizes = [(max(1, round(height * zoom)), max(1, round(width * zoom))) for height, width in extents]

    canvas = PIL.Image.new("RGB", (_WIDTH, _GAP + _CAPTION + max(height for height, _ in sizes)), _BACKGROUND)
    draw, font = PIL.ImageDraw.Draw(canvas), PIL.ImageFont.load_default(13)
    printable = "".join(letter if letter.isprintable() else "?" for letter in name)
    while draw.textlength(printable, font) > _WIDTH - 2 * _GAP:
        printable = "..." + printable[4:]
    draw.text((_GAP, _GAP), printable, _TEXT, font)
    draw.text((_GAP, _GAP + 17), _summary(original, labels), _FAINT_TEXT, font)
    for column, (view, colours, size) in enumerate(zip(views, shown, sizes, strict=True)):
        left, top = _GAP + column * (_CELL + _GAP), _GAP + _CAPTION
        blocky = labels or (len(views) == 1 and size[0] >= len(colours))
        canvas.paste(PIL.Image.fromarray(_thumbnail(colours, size, blocky)), (left, top))
        for mark, x, anchor in zip(view.marks, (left + 3, left + size[1] - 3), ("lm", "rm"), strict=False):
            draw.text((x, top + size[0] // 2), mark, _MARK, font, anchor, stroke_width=1, stroke_fill="black")
    return np.asarray(canvas)


def _summary(image: Raster, labels: bool) -> str:
    lengths = zip(image.axes, image.samples.shape, strict=True)
    parts = [" x ".join(map(str, image.size.values())), image.samples.dtype.name]
    parts += [f"{axis}: {length}" for axis, length in lengths if axis in "TCQ" and length > 1]
    if image.geometry and (steps := [step for axis, step in image.geometry.spacing.items() if axis in image.axes]):
        factor, unit = (1000, "um") if max(steps) < 0.1 else (1, "mm")
        parts.append(" x ".join(f"{step * factor:.3g}" for step in steps) + f" {unit}")
    return ",  ".join([*parts, "labels"] if labels else parts)


def _spacing(image: Raster) -> dict[str, float]:
    known = image.geometry.spacing if image.geometry else {}
    return {axis: known.get(axis, min(known.values(), default=1.0)) for axis in "XYZ"}


def _views(image: Raster) -> list[_View]:
    if image.size.get("Z", 1) == 1:
        return [_View("X", "Y")]
    if not (image.geometry and image.geometry.placed):
        return [_View("X", "Y"), _View("X", "Z"), _View("Y", "Z")]
    directions = image.geometry.affine[:3, :3] / np.linalg.norm(image.geometry.affine[:3, :3], axis=0)
    nearest = max(itertools.permutations(range(3)), key=lambda order: np.abs(directions[range(3), order]).sum())
    right, front, up = ("XYZ"[index] for index in nearest)
    forward = {"XYZ"[index]: directions[world, index] > 0 for world, index in enumerate(nearest)}
    return [
        _View(across, down, across * (not forward[across]) + down * bool(forward[down]), marks)
        for across, down, marks in ((right, front, "LR"), (right, up, "LR"), (front, up, "PA"))
    ]


def _planes(image: Raster, views: Sequence[_View], resources: Resources) -> list[Array]:
    """Return the central slices of the first frame, as (down, across, channels)."""
    if image.axes == "YXQ" and image.samples.shape[-1] in (3, 4):  # These are a bare array's colours.
        image = replace(image, axes="YXC")
    fixed = {"T": 0, "Q": 0} | ({"C": 0} if "S" in image.axes else {})
    cuts = [
        fixed | {axis: length // 2 for axis, length in image.size.items() if axis not in view.across + view.down}
        for view in views
    ]
    planes = []
    for view, cut, plane in zip(views, cuts, _slices(image, cuts, resources), strict=True):
        axes = "".join(axis for axis in image.axes if axis not in cut).replace("C", "S")
        axes += "".join(axis for axis in view.down + view.across + "S" if axis not in axes)
        plane = plane.reshape(plane.shape + (1,) * (3 - plane.ndim))
        plane = np.flip(plane, tuple(map(axes.index, view.flipped)))
        planes.append(plane.transpose([axes.index(axis) for axis in view.down + view.across + "S"]))
    return planes


def _label_colours(plane: Array, image: Raster) -> Array:
    """A label has the same colour in every row, and labels with near numbers have far hues."""
    values, places = np.unique(np.nan_to_num(plane[..., 0].real), return_inverse=True)
    if image.picture.palette is not None:
        table = image.picture.palette.take(values.astype(np.intp), axis=0, mode="clip")
    else:
        shades = [
            (value * _GOLDEN_RATIO % 1, 0.9 - value % 3 * 0.2, (1 - value // 3 % 2 * 0.25) * (value != 0))
            for value in values.astype(float)
        ]
        table = np.array([colorsys.hsv_to_rgb(*shade) for shade in shades]) * 255
    return table.astype(np.uint8)[places.reshape(plane.shape[:2])]


def _colours(planes: Sequence[Array], image: Raster) -> list[Array]:
    """Return the planes as 8-bit RGB or RGBA."""
    if image.colour:
        return [_as_displayed(plane, image) for plane in planes]
    count = min(planes[0].shape[-1], len(_CHANNEL_COLOURS))
    tints = _CHANNEL_COLOURS if count > 1 else np.ones((1, 3), np.float32)
    mixed = [np.zeros((*plane.shape[:2], 3), np.float32) for plane in planes]
    for channel in range(count):
        values = [_real(plane[..., channel], image) for plane in planes]
        low, high = _window(np.concatenate([plane[np.isfinite(plane)] for plane in values]))
        for total, plane in zip(mixed, values, strict=True):
            total += np.nan_to_num((plane - low) / (high - low)).clip(0, 1)[..., None] * tints[channel]
    return [_eight_bit(total, 1) for total in mixed]


def _real(stored: Array, image: Raster) -> Array:
    values = np.abs(stored) if stored.dtype.kind == "c" else stored
    return values.astype(np.float64) * image.measurement.rescale[0]


def _window(values: Array) -> tuple[float, float]:
    if values.size:
        for low, high in (np.percentile(values, _WINDOW_PERCENTILES), (values.min(), values.max())):
            if low < high:
                return float(low), float(high)
    return 0.0, 1.0


def _as_displayed(plane: Array, image: Raster) -> Array:
    if plane.dtype != np.uint8:
        plane = _eight_bit(plane, np.iinfo(plane.dtype).max if plane.dtype.kind in "iu" else 1)
    picture = Raster(InMemory(plane), "YXS", "", colour=image.colour, alpha=image.alpha, metadata=image.metadata)
    plane = to_rgb(stripped(picture)).samples.read().reshape(*plane.shape[:2], -1)
    return plane if plane.shape[-1] > 2 else plane[..., [0, 0, 0, 1][: 2 + plane.shape[-1]]]


def _eight_bit(values: Array, white: int) -> Array:
    levels = np.nan_to_num(values * np.float32(255 / white), copy=False)
    return np.asarray(np.rint(levels.clip(0, 255, out=levels), out=levels), np.uint8)


def _thumbnail(colours: Array, size: tuple[int, int], blocky: bool) -> Array:
    """Return the colours resized, with transparency shown over a checkerboard."""
    transparent = colours.shape[-1] == 4
    if transparent:
        colours = np.asarray(PIL.Image.fromarray(colours).convert("RGBa"))  # premultiplied
    recipe = Recipe("size", size[::-1], kernel="nearest" if blocky else "cubic")
    small = resize(Raster(InMemory(colours), "YXC", ""), recipe).image.samples.read()
    if not transparent:
        return small
    squares = np.where((np.indices(size) // 8).sum(axis=0) % 2, 153, 204)[..., None]
    return _eight_bit(small[..., :3] + squares * (1 - small[..., 3:] / 255), 255)


def _slices(image: Raster, cuts: Sequence[Mapping[str, int]], resources: Resources = UNLIMITED) -> list[Array]:
    """For each cut, return what is left when the axes with its letters are held at its indices. It takes one pass."""
    samples = image.samples
    slices = [
        np.empty([n for axis, n in zip(image.axes, samples.shape, strict=True) if axis not in cut], samples.dtype)
        for cut in cuts
    ]
    for region, slab in samples.slabs(resources):
        spans = list(zip(image.axes, region, strict=True))
        for cut, found in zip(cuts, slices, strict=True):
            if all(cut[axis] in span for axis, span in spans if axis in cut):
                place = tuple(slice(span.start, span.stop) for axis, span in spans if axis not in cut)
                within = tuple(cut[axis] - span.start if axis in cut else slice(None) for axis, span in spans)
                found[place] = slab[within]
    return slices
