"""A contact sheet: a captioned row for each picture or volume."""

from collections.abc import Iterable

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from resizecli.analysis.drawing import BACKGROUND, GAP, WIDTH, Scene, drawn
from resizecli.arrays import Array
from resizecli.model.raster import Raster
from resizecli.sources.source import UNLIMITED, Resources
from resizecli.sources.stored import InMemory

_CAPTION = 38
_TEXT, _FAINT_TEXT = (240, 240, 240), (170, 170, 176)


def sheet(rows: Iterable[Array]) -> Raster:
    footer = np.full((GAP, WIDTH + 2 * GAP, 3), BACKGROUND, np.uint8)
    return Raster(InMemory(np.concatenate([*rows, footer])), "YXS", "png", colour="rgb")


def row(name: str, image: Raster, scene: Scene, resources: Resources = UNLIMITED) -> Array:
    """Return the scene that shows an image, under its name and a summary of it."""
    drawing = drawn(scene, resources)
    canvas = PIL.Image.new("RGB", (WIDTH + 2 * GAP, GAP + _CAPTION + drawing.height), BACKGROUND)
    canvas.paste(drawing, (GAP, GAP + _CAPTION))
    draw, font = PIL.ImageDraw.Draw(canvas), PIL.ImageFont.load_default(13)
    printable = "".join(letter if letter.isprintable() else "?" for letter in name)
    while draw.textlength(printable, font) > WIDTH:
        printable = "..." + printable[4:]
    draw.text((GAP, GAP), printable, _TEXT, font)
    draw.text((GAP, GAP + 17), _summary(image), _FAINT_TEXT, font)
    return np.asarray(canvas)


def _summary(image: Raster) -> str:
    lengths = zip(image.axes, image.samples.shape, strict=True)
    parts = [" x ".join(map(str, image.size.values())), image.samples.dtype.name]
    parts += [f"{axis}: {length}" for axis, length in lengths if axis in "TCQ" and length > 1]
    if image.geometry and (steps := [step for axis, step in image.geometry.spacing.items() if axis in image.axes]):
        factor, unit = (1000, "um") if max(steps) < 0.1 else (1, "mm")
        parts.append(" x ".join(f"{step * factor:.3g}" for step in steps) + f" {unit}")
    return ",  ".join([*parts, "labels"] if image.labels else parts)
