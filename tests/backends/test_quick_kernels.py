"""The kernels that only large or turned images get give the bits of plain arithmetic."""

import numpy as np
import PIL.Image
import pytest
from PIL.ExifTags import Base
from PIL.ImageOps import exif_transpose

import resizecli
from resizecli import imresize
from resizecli.backends.cpu import windows
from tests import reference
from tests.steps.test_like import across, turned, volume
from tests.support import load_picture, noise

SIZE = (260, 277)


def alphas():
    y, x = np.indices(SIZE)
    return {
        "noise": noise(SIZE, "u1", seed=1),
        "faint": noise(SIZE, "u1", seed=2) % 3,
        "cut out": np.clip(40 * (100 - np.hypot(y - 120, x - 140)), 0, 255),
        "stripes": 255 * ((x // 6 + y // 10) % 2),
        "specks": 255 * (noise(SIZE, "u1", seed=3) == 0),
    }


def plainly_blended(rgba, scales, **options):
    values = rgba.astype("f4") * (np.float32(1) / np.float32(255))
    values[..., :3] *= values[..., 3:]
    sums = reference.imresize(values, scales, (0, 1), **options)
    alpha = sums[..., 3:]
    colours = np.divide(sums[..., :3], alpha, out=np.zeros_like(sums[..., :3]), where=alpha > 0)
    return (np.dstack([colours, alpha]).clip(0, 1) * np.float32(255) + np.float32(0.5)).astype("u1")


@pytest.mark.parametrize("alpha", alphas())
@pytest.mark.parametrize(
    ("scales", "options"),
    [
        ((0.5, 0.5), {}),
        ((0.27, 0.61), {"padding": "wrap"}),
        ((0.9, 0.13), {"kernel": "lanczos3"}),
        ((0.25, 0.25), {"kernel": "box"}),
        ((1.7, 1.3), {"padding": "replicate"}),
    ],
)
def test_premultiplied_alpha(alpha, scales, options):
    colours = noise((*SIZE, 3), "u1") & (0xFF if alpha == "noise" else 0x81)  # Few levels give many exact halves.
    rgba = np.dstack([colours, alphas()[alpha].astype("u1")])
    result = resizecli.open(rgba, axes="YXS").resize(scale=scales[::-1], labels=False, **options)
    np.testing.assert_array_equal(np.asarray(result), plainly_blended(rgba, scales, **options), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("options", [{}, {"match": "itk"}])
def test_the_inside_of_an_oblique_grid_is_like_its_edges(dtype, options, monkeypatch):
    array = noise((30, 40, 50), dtype)
    array[:, :20] = array[:, :20] % 2  # Many sums then lie near a half.
    image = volume(array)
    grid, results = across(image, turned((0.9, 0.8, 0.7)), (70, 45, 40)), []
    for least in (0, np.inf):
        monkeypatch.setattr(windows, "_WORTH_COMPILING", least)
        results.append(np.asarray(image.resize(like=grid, labels=False, **options)))
    np.testing.assert_array_equal(*results, strict=True)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(("mode", "scale"), [("RGB", 0.77), ("RGB", 1.3), ("L", 0.4), ("RGBA", 0.77)])
def test_a_turned_picture_is_resized_as_its_upright_copy_is(orientation, mode, scale, tmp_path):
    exif = PIL.Image.Exif()
    exif[Base.Orientation] = orientation
    PIL.Image.fromarray(noise((391, 530, 4), "u1")).convert(mode).save(tmp_path / "turned.png", exif=exif)
    with PIL.Image.open(tmp_path / "turned.png") as stored:
        PIL.Image.fromarray(np.asarray(exif_transpose(stored))).save(tmp_path / "upright.png")
    expected = np.asarray(resizecli.open(tmp_path / "upright.png").resize(scale=scale))
    if mode != "RGBA":
        np.testing.assert_array_equal(expected, imresize(load_picture(tmp_path / "upright.png"), scale))
    result = np.asarray(resizecli.open(tmp_path / "turned.png").resize(scale=scale))
    np.testing.assert_array_equal(result, expected, strict=True)
    assert result.flags.c_contiguous
