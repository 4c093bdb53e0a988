"""Drawing an image small: a picture as it is, a volume as three slices, and a label map over its scan."""

import colorsys
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from resizecli.analysis.labels import numbered, real_labels
from resizecli.analysis.pairing import share_grid
from resizecli.arrays import Array
from resizecli.frozen import record, replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Raster
from resizecli.sources.source import UNLIMITED, Resources
from resizecli.sources.stored import InMemory
from resizecli.steps.colour import stripped, to_rgb
from resizecli.steps.pixels import without_extra_bands
from resizecli.steps.recipe import Recipe, Reference
from resizecli.steps.resize import resize
from resizecli.steps.selection import nearest_level

CELL, GAP = 256, 8  # the room for one slice, and between two
WIDTH = 3 * CELL + 2 * GAP
BACKGROUND, _MARK = (32, 32, 36), (255, 210, 60)
_CHANNEL_COLOURS = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)], "f4")
_LARGEST_HELD = 4096  # a picture of more pixels than this square is shrunk as it is read
_WINDOW_PERCENTILES = (0.5, 99.5)
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_TINT = np.uint8(90)  # of 255: how much of a label's colour covers the scan, inside its outline


class Scene(NamedTuple):
    """What one drawing shows."""

    image: Raster
    mask: Raster | None = None  # on the image's grid
    slices: Mapping[str, int] | None = None  # by axis; the central ones unless they are given
    window: Any = None  # as in a Recipe


@record()
class _View:
    """Which of the image's axes run across and down a thumbnail."""

    across: str
    down: str
    flipped: str = ""
    marks: str = ""  # the anatomical directions at its left and right


def laid_on(mask: Raster, scan: Raster) -> Raster | None:
    """Return a mask on the grid of a scan, where its place in the world puts it, or None if that is not known."""
    if share_grid(mask.space, scan.space):
        return mask
    if mask.space.is_placed and scan.space.is_placed:
        with suppress(ResizeError):  # They do not overlap.
            return resize(mask, Recipe("like", reference=Reference("", scan.space), kernel="nearest")).image
    return None


def memory_for(image: Raster, resources: Resources) -> int:
    """Return what drawing takes. A picture is drawn from all of its pixels, and a volume from three slices."""
    samples = _reduced(image).samples
    return samples.plan(resources, in_one_slab=False).memory + (0 if "Z" in image.size else samples.nbytes)


def drawn(scene: Scene, resources: Resources = UNLIMITED) -> PIL.Image.Image:
    """Return the views side by side, in true proportions, within WIDTH and CELL."""
    image, views = _reduced(scene.image), _views(scene.image)
    slices = {axis: length // 2 for axis, length in scene.image.size.items()} | dict(scene.slices or {})
    lengths = (zip(each.axes, each.samples.shape, strict=True) for each in (scene.mask, scene.image) if each)
    at = {axis: (min(max(slices.get(axis, 0), 0), n - 1) + 0.5) / n for own in lengths for axis, n in own}
    if image.labels:
        shown = [_label_colours(plane, image) for plane in _planes(image, views, at, resources)]
    elif scene.window and image.channels == 1:
        windowed = resize(image, Recipe(window=scene.window)).image
        shown = _colours(_planes(windowed, views, at, resources), windowed, (0, 255))
    else:
        shown = _colours(_planes(image, views, at, resources), image)
    sizes = _sizes(image, views, shown)
    panels = [
        _thumbnail(colours, size, blocky=image.labels or (len(views) == 1 and size[0] >= len(colours)))
        for colours, size in zip(shown, sizes, strict=True)
    ]
    if scene.mask:
        mask = _reduced(scene.mask)
        planes = zip(panels, _planes(mask, views, at, resources), strict=True)
        panels = [_overlaid(panel, _label_colours(plane, mask, is_clear=True)) for panel, plane in planes]

    width = (len(views) - 1) * (CELL + GAP) + sizes[-1][1]
    canvas = PIL.Image.new("RGB", (width, max(height for height, _ in sizes)), BACKGROUND)
    draw, font = PIL.ImageDraw.Draw(canvas), PIL.ImageFont.load_default(13)
    for column, (view, panel, size) in enumerate(zip(views, panels, sizes, strict=True)):
        canvas.paste(PIL.Image.fromarray(panel), (left := column * (CELL + GAP), 0))
        for mark, x, anchor in zip(view.marks, (left + 3, left + size[1] - 3), ("lm", "rm"), strict=False):
            draw.text((x, size[0] // 2), mark, _MARK, font, anchor, stroke_width=1, stroke_fill="black")
    return canvas


def _sizes(image: Raster, views: Sequence[_View], planes: Sequence[Array]) -> list[tuple[int, int]]:
    """Return the height and width of each view. All have the same scale."""
    spacing, widest = _spacing(image), CELL if len(views) > 1 else WIDTH
    extents = [
        (plane.shape[0] * spacing[view.down], plane.shape[1] * spacing[view.across])
        for view, plane in zip(views, planes, strict=True)
    ]
    zoom = min(min(CELL / height, widest / width) for height, width in extents)
    if len(views) == 1 and not image.geometry and zoom > 1:
        zoom = int(zoom)  # A small picture's pixels then stay equal squares.
    return [(max(1, round(height * zoom)), max(1, round(width * zoom))) for height, width in extents]


def _reduced(image: Raster) -> Raster:
    """Return what an image is drawn from: the nearest stored level, shrunk further if it is still a large picture."""
    image = without_extra_bands(image)
    if level := nearest_level(image, _steps(image)):
        scaling = np.diag([level.factors.get(axis, 1.0) for axis in "XYZ1"])
        image = replace(image.moved(scaling), samples=level.samples(), levels=())
    if image.size.keys() != {"X", "Y"} or image.size["X"] * image.size["Y"] <= _LARGEST_HELD**2:
        return image
    scales = tuple(Fraction(1, max(1, int(step / 2))) for step in _steps(image).values())
    return resize(image, Recipe("scale", scales, kernel="nearest" if image.labels else "box")).image


def _steps(image: Raster) -> dict[str, float]:
    """Return how many samples along each axis fall on one pixel of the drawing, at least."""
    spacing, across = _spacing(image), CELL if image.size.get("Z", 1) > 1 else WIDTH
    pixel = max(length * spacing[axis] / (across if axis == "X" else CELL) for axis, length in image.size.items())
    return {axis: pixel / spacing[axis] for axis in image.size}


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


def _planes(image: Raster, views: Sequence[_View], at: Mapping[str, float], resources: Resources) -> list[Array]:
    """Return slices of one frame, as (down, across, channels). They lie `at` a share of each axis."""
    if image.axes == "YXQ" and image.samples.shape[-1] in (3, 4):  # These are a bare array's colours.
        image = replace(image, axes="YXC")
    frame = int(at["T"] * image.samples.shape[image.axes.index("T")]) if "T" in image.axes else 0
    fixed = {"T": frame, "Q": 0} | ({"C": 0} if "S" in image.axes else {})
    cuts = [
        fixed
        | {axis: int(at.get(axis, 0) * n) for axis, n in image.size.items() if axis not in view.across + view.down}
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


def _label_colours(plane: Array, image: Raster, is_clear: bool = False) -> Array:
    """Return a plane's labels in colour. A label always has the same, and labels with near numbers have far hues.

    If the background `is_clear`, it is black whatever a palette says.
    """
    if image.channels > 2:
        return _as_displayed(plane, image)[..., :3] if image.colour else _eight_bit(plane[..., :3], 255)
    values, places = np.unique(
        real_labels(plane[..., 0] if image.alpha else plane.max(axis=-1), numbered(image)), return_inverse=True
    )
    if image.picture.palette is not None:
        table = image.picture.palette[:, :3].take(values.astype(np.intp), axis=0, mode="clip")
        table[values == 0] *= not is_clear
    else:
        shades = [
            (value * _GOLDEN_RATIO % 1, 0.9 - value % 3 * 0.2, (1 - value // 3 % 2 * 0.25) * (value != 0))
            for value in values.astype(float)
        ]
        table = np.array([colorsys.hsv_to_rgb(*shade) for shade in shades]) * 255
    return table.astype(np.uint8)[places.reshape(plane.shape[:2])]


def _overlaid(panel: Array, labels: Array) -> Array:
    """Tint a panel with the colours of some labels, and outline each."""
    colours = PIL.Image.fromarray(labels).resize(panel.shape[1::-1], PIL.Image.Resampling.NEAREST)
    numbers = np.asarray(colours.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
    padded = np.pad(numbers, 1, "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    is_outline = np.any([numbers != neighbour for neighbour in neighbours], axis=0)
    cover = np.where(is_outline, np.uint8(255), _TINT) * (numbers != 0)
    return np.asarray(PIL.Image.composite(colours, PIL.Image.fromarray(panel), PIL.Image.fromarray(cover)))


def _colours(planes: Sequence[Array], image: Raster, window: tuple[float, float] | None = None) -> list[Array]:
    """Return the planes as 8-bit RGB or RGBA. Without a window, measurements get one that suits them."""
    if image.colour:
        return [_as_displayed(plane, image) for plane in planes]
    count = min(planes[0].shape[-1], len(_CHANNEL_COLOURS))
    tints = _CHANNEL_COLOURS if count > 1 else np.ones((1, 3), np.float32)
    mixed = [np.zeros((*plane.shape[:2], 3), np.float32) for plane in planes]
    for channel in range(count):
        values = [_real(plane[..., channel], image) for plane in planes]
        low, high = window or _window(np.concatenate([plane[np.isfinite(plane)] for plane in values]))
        for total, plane in zip(mixed, values, strict=True):
            total += np.nan_to_num((plane - low) / (high - low)).clip(0, 1)[..., None] * tints[channel]
    return [_eight_bit(total, 1) for total in mixed]


def _real(stored: Array, image: Raster) -> Array:
    """Return values that grow with the brightness that they are to have."""
    values = np.abs(stored) if stored.dtype.kind == "c" else stored
    return values.astype(np.float64) * image.measurement.rescale[0] * (-1 if image.measurement.white_is_zero else 1)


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


def _thumbnail(colours: Array, size: tuple[int, ...], blocky: bool) -> Array:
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
