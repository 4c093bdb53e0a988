"""Make the sample files and the manual's figures: python samples/make.py"""

from pathlib import Path

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import resizecli

SAMPLES = Path(__file__).parent
SHAPE, SPACING = (96, 112, 30), (1.5, 1.5, 5.0)
# Label, intensity, centre and radii, in RAS millimetres. Only the left side has the small bright ball.
ELLIPSOIDS = (
    (1, 900, (0, 0, 0), (64, 78, 66)),
    (2, 400, (0, 0, 0), (58, 72, 59)),
    (3, 120, (-14, 4, 4), (8, 26, 15)),
    (4, 120, (14, 4, 4), (8, 26, 15)),
    (5, 600, (0, -46, -12), (30, 16, 22)),
    (6, 800, (-38, 0, 0), (8, 8, 8)),
)


def colour_picture():
    """Smooth gradients, hard edges, thin lines and text."""
    y, x = np.mgrid[0:1:400j, 0:1:600j]
    picture = Image.fromarray(np.rint(np.dstack([40 + 200 * y, 70 + 90 * x, 220 - 150 * y])).astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    for angle in np.radians(np.arange(0, 360, 6)):
        draw.line((440, 140, 440 + 120 * np.cos(angle), 140 + 120 * np.sin(angle)), "white")
    draw.circle((440, 140), 44, "gold")
    for index, colour in enumerate(("red", "lime", "blue", "cyan", "magenta", "yellow", "white", "black")):
        draw.rectangle((20 + 70 * index, 310, 89 + 70 * index, 379), colour)
    draw.text((30, 100), "resizecli", "white", ImageFont.load_default(64))
    return picture


def zone_plate(side=512):
    """Rings whose frequency rises to half a cycle per pixel at the middle of each edge."""
    y, x = np.indices((side, side)) - (side - 1) / 2
    return np.rint(127.5 + 127.5 * np.cos(np.pi * (x * x + y * y) / side)).astype(np.uint8)


def aliasing_figure(plate, side=256, gap=12, caption=30):
    figure = Image.new("L", (2 * side + 3 * gap, side + gap + caption), "white")
    for column, (antialias, text) in enumerate(
        ((True, "with antialiasing (the default)"), (False, "without antialiasing"))
    ):
        left = gap + column * (side + gap)
        small = resizecli.imresize(plate, size=(side // 2, side // 2), antialias=antialias)
        figure.paste(Image.fromarray(small.repeat(2, axis=0).repeat(2, axis=1)), (left, gap))
        middle = (left + side // 2, gap + side + caption // 2)
        ImageDraw.Draw(figure).text(middle, text, "black", ImageFont.load_default(16), "mm")
    return figure


def framing_figure(path, side=180, gap=24, caption=48):
    """The ways to put a wide picture in a square box, which is outlined."""
    framings = (
        (f"--fit {side}", {"fit": side}),
        (f"--cover {side}", {"cover": side}),
        (f"--fit {side} --canvas {side}\n--fill silver", {"fit": side, "canvas": side, "fill": "silver"}),
        (f"--canvas {side}", {"canvas": side}),
    )
    figure = Image.new("RGB", (len(framings) * (side + gap) + gap, side + gap + caption), "white")
    draw = ImageDraw.Draw(figure)
    for column, (text, options) in enumerate(framings):
        left = gap + column * (side + gap)
        figure.paste(Image.fromarray(np.asarray(resizecli.open(path).resize(**options))), (left, gap))
        draw.rectangle((left - 3, gap - 3, left + side + 2, gap + side + 2), outline="grey")
        draw.text((left + side // 2, gap + side + 8), text, "black", ImageFont.load_default(15), "ma", align="center")
    return figure


def phantom():
    """A head of ellipsoids in thick slices, with a scanner's shading, and its label map."""
    affine = np.diag([*SPACING, 1.0])
    affine[:3, 3] = -(np.array(SHAPE) - 1) / 2 * SPACING
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(SHAPE), 0, -1))
    intensities, labels = np.zeros(SHAPE), np.zeros(SHAPE, np.uint8)
    for label, intensity, centre, radii in ELLIPSOIDS:
        inside = (((world - centre) / radii) ** 2).sum(axis=-1) <= 1
        intensities[inside], labels[inside] = intensity, label
    shaded = np.rint(intensities * (1 + world @ (0.002, 0.002, 0.001))).astype(np.int16)
    return nifti(shaded, affine, "none"), nifti(labels, affine, "label")


def nifti(array, affine, intent):
    volume = nibabel.Nifti1Image(array, affine)
    volume.set_qform(affine, "scanner")
    volume.set_sform(affine, "scanner")
    volume.header.set_xyzt_units("mm")
    volume.header.set_intent(intent)
    return volume


def main():
    colour_picture().save(SAMPLES / "colour.png", optimize=True)
    Image.fromarray(zone_plate()).save(SAMPLES / "zone_plate.png", optimize=True)
    aliasing_figure(zone_plate()).save(SAMPLES.parent / "docs/zone_plate.png", optimize=True)
    framing_figure(SAMPLES / "colour.png").save(SAMPLES.parent / "docs/framing.png", optimize=True)
    for volume, name in zip(phantom(), ("phantom.nii.gz", "phantom_labels.nii.gz"), strict=True):
        volume.to_filename(SAMPLES / name)


if __name__ == "__main__":
    main()
