"""From file to file in one process, on files as they come: turned, with a profile, oblique or with missing data."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
import SimpleITK
from scipy.spatial.transform import Rotation

import resizecli
from benchmarks.inputs import PORTRAIT, Array, ct, display_p3, write_photo, write_scan
from benchmarks.timing import OURS, Row, race

PHOTO_SIZE, FIT = (4032, 3024), 1008
SCAN_SHAPE, SCAN_AFFINE = (512, 512, 150), np.diag([0.7, 0.7, 2, 1])
_NUMBERS = count()


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def beside(path: Path) -> Path:
    """Return a new name for an output. Replacing a file would time the disk, as resizecli then waits for it."""
    return path.with_name(f"{next(_NUMBERS)}{path.name}")


def job(path: Path, **options: Any) -> Callable[[], object]:
    return lambda: resizecli.open(path).resize(**options).save(beside(path))


def turned(size: tuple[int, int] = PHOTO_SIZE) -> Iterator[Row]:
    with scratch() as folder:
        tagged, plain = write_photo(folder / "tagged.jpg", size, PORTRAIT), write_photo(folder / "plain.jpg", size)
        peer = "the same with none"
        contenders = {OURS: job(tagged, fit=FIT), peer: job(plain, fit=FIT)}
        yield from race("a 12 MP JPEG with an orientation tag", contenders, 7, targets={peer: 1.1})


def _thumbnail_in_srgb(path: Path) -> None:
    small = pyvips.Image.thumbnail(str(path), FIT, output_profile="srgb")
    small.write_to_file(str(beside(path)), Q=90)


def colours(size: tuple[int, int] = PHOTO_SIZE) -> Iterator[Row]:
    pyvips.cache_set_max(0)  # Otherwise a later round would reuse the work of the first.
    with scratch() as folder:
        path = write_photo(folder / "p3.jpg", size, PORTRAIT, display_p3())
        rgb, grey = (job(path, fit=FIT, colour=colour) for colour in ("rgb", "grey"))
        for result, ours, peer, theirs, target in (
            ("sRGB", rgb, "pyvips thumbnail", partial(_thumbnail_in_srgb, path), 1.0),
            ("grey", grey, "the same to sRGB", rgb, 1.1),
        ):
            work = f"a turned 12 MP JPEG in Display P3 to {result}"
            yield from race(work, {OURS: ours, peer: theirs}, 7, targets={peer: target})


def write_oblique_grid(path: Path, shape: tuple[int, int, int], scan_shape: tuple[int, int, int]) -> Path:
    """The grid is turned about all three axes, shares the scan's centre, and lies mostly inside the scan."""
    extent = SCAN_AFFINE.diagonal()[:3] * scan_shape
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", (10, 15, 20), degrees=True).as_matrix() * (0.8 * extent / shape)
    affine[:3, 3] = extent / 2 - affine[:3, :3] @ shape / 2
    return write_scan(path, np.zeros(shape, np.uint8), affine)


def _resample_with_simpleitk(scan: Path, grid: Path) -> None:
    header = SimpleITK.ImageFileReader()
    header.SetFileName(str(grid))
    header.ReadImageInformation()
    place = (header.GetOrigin(), header.GetSpacing(), header.GetDirection())
    image = SimpleITK.ReadImage(scan)
    result = SimpleITK.Resample(image, header.GetSize(), SimpleITK.Transform(), SimpleITK.sitkLinear, *place)
    SimpleITK.WriteImage(result, beside(scan))


def oblique(shape: tuple[int, int, int] = SCAN_SHAPE, onto: tuple[int, int, int] = (256, 256, 200)) -> Iterator[Row]:
    with scratch() as folder:
        scan = write_scan(folder / "ct.nii", ct(shape), SCAN_AFFINE)
        grid, peer = write_oblique_grid(folder / "grid.nii", onto, shape), "SimpleITK linear"
        work = f"int16 {'x'.join(map(str, shape))} onto an oblique {'x'.join(map(str, onto))}"
        for how, match, target in ((", as ITK", "itk", 0.5), ("", None, 1.5)):
            contenders = {OURS: job(scan, like=grid, match=match), peer: partial(_resample_with_simpleitk, scan, grid)}
            yield from race(work + how, contenders, 4, targets={peer: target})


def _masked(scan: Array) -> Array:
    """Mark as missing the fifth of each slice that is furthest from its centre."""
    x, y = np.ogrid[-1 : 1 : scan.shape[0] * 1j, -1 : 1 : scan.shape[1] * 1j]
    radius = np.hypot(x, y)
    return np.where((radius > np.quantile(radius, 4 / 5))[..., None], np.float32("nan"), scan)


def missing_data(shape: tuple[int, int, int] = SCAN_SHAPE) -> Iterator[Row]:
    with scratch() as folder:
        scan, peer = ct(shape).astype(np.float32), "the same with no NaN"
        scattered = np.where(np.random.default_rng(0).random(shape) < 0.2, np.float32("nan"), scan)
        whole = job(write_scan(folder / "whole.nii", scan, SCAN_AFFINE), spacing=1)
        for where, gaps, targets in (("round the edge", _masked(scan), {peer: 1.5}), ("scattered", scattered, None)):
            contenders = {OURS: job(write_scan(folder / "gaps.nii", gaps, SCAN_AFFINE), spacing=1), peer: whole}
            work = f"float32 {'x'.join(map(str, shape))} to 1 mm, with a fifth NaN, {where}"
            yield from race(work, contenders, 4, targets=targets)
