"""Make the sample files and the manual's figures: python -m samples.make"""

import io
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import resizecli
from samples.study import write_study
from tests.browser import chromium, show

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


def vessels(side):
    """A label map of two branching trees, whose twigs are one pixel wide."""
    picture, random = Image.new("L", (side, side)), np.random.default_rng(3)

    def branch(start, angle, depth, label):
        end = start + (16 + 17 * depth) * random.uniform(0.8, 1.2) * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(picture).line((*start, *end), label, width=max(1, depth))
        for turn in (-0.5, 0.5) if depth else ():
            branch(end, angle + turn + random.uniform(-0.2, 0.2), depth - 1, label)

    branch(np.array([0, side]), -np.pi / 4, 5, 1)
    branch(np.array([side, 0]), 3 * np.pi / 4, 5, 2)
    return np.asarray(picture)


def results_figure(side=192, gap=12, caption=46):
    """Two shrinks, each with the defaults and as it is often done."""
    labels, colours = vessels(3 * side), np.array([(24, 24, 28), (255, 110, 100), (100, 170, 255)], np.uint8)
    panels = [
        (resizecli.imresize(zone_plate(), size=(side, side), antialias=antialias), text)
        for antialias, text in ((True, "Fine rings, by resizecli"), (False, "Without antialiasing"))
    ]
    for kernel, text in ((None, "A vessel mask, by resizecli"), ("linear", "By a plain vote")):
        small = resizecli.imresize(labels, 1 / 3, labels=True, kernel=kernel)
        panels.append((colours[small], f"{text}\n{np.mean(small > 0) / np.mean(labels > 0):.0%} of its area is left"))
    figure = Image.new("RGB", (len(panels) * (side + gap) + gap, side + gap + caption), "white")
    for column, (pixels, text) in enumerate(panels):
        figure.paste(Image.fromarray(pixels), (left := gap + column * (side + gap), gap))
        below = (left + side // 2, gap + side + 6)
        ImageDraw.Draw(figure).text(below, text, "black", ImageFont.load_default(14), "ma", align="center")
    return figure


def report_figure():
    """The top of the page for the study with four faults. This needs Chromium."""
    with TemporaryDirectory() as folder, chromium() as browser:
        write_study(Path(folder, "study"))
        command = "resizecli resize study -r -o study_3mm --spacing 3 --report run.html"
        subprocess.run([sys.executable, "-m", *command.split()], cwd=folder, check=False)
        show(browser, Path(folder, "run.html"), 1280, 1330)
        return Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")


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
    results_figure().save(SAMPLES.parent / "docs/results.png", optimize=True)
    report_figure().save(SAMPLES.parent / "docs/report.webp", quality=90)
    framing_figure(SAMPLES / "colour.png").save(SAMPLES.parent / "docs/framing.png", optimize=True)
    for volume, name in zip(phantom(), ("phantom.nii.gz", "phantom_labels.nii.gz"), strict=True):
        volume.to_filename(SAMPLES / name)


if __name__ == "__main__":
    main()
