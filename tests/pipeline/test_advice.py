"""Notes on masks, NaN and padding."""

import numpy as np
import PIL.Image
import pytest

import resizecli
from resizecli.pipeline.recipe import Recipe
from resizecli.pipeline.resize import resize
from tests.pipeline.test_regions import in_regions, streaming
from tests.support import CORPUS, needs_shared, noise

CODES = ("unmarked-labels", "nan-spreads", "padding-blended")


def advice(source, **options):
    return [note.code for note in resizecli.open(source).resize(scale=0.5, **options).notes if note.code in CODES]


def disc(radius=20):
    return np.hypot(*np.indices((64, 64)) - 30) < radius


def picture(array):
    return PIL.Image.fromarray(array.astype("u1"))


@pytest.mark.parametrize(
    "mask",
    [
        disc().astype("u1"),
        disc().astype("f4"),
        picture(disc() * 255),
        picture(disc(3) * 255),
        picture(disc() * 1 + disc(12) + disc(6)),
        picture(disc() * 128 + disc(12) * 127),
        picture(np.dstack([disc() * 255] * 3)),
        picture(np.dstack([disc() * 128, disc(12) * 128, disc(6) * 192])),
        np.kron(noise((8, 8), "u1") % 40, np.ones((8, 8), "u2")),
    ],
)
def test_masks_are_noted(mask):
    assert advice(mask) == ["unmarked-labels"]


@pytest.mark.parametrize("options", [{"labels": True}, {"labels": False}, {"kernel": "nearest"}, {"window": "auto"}])
def test_a_mask_is_not_noted_once_the_user_has_chosen(options):
    assert not advice(disc().astype("u1"), **options)


@pytest.mark.parametrize(
    "image",
    [
        noise((64, 64), "u1"),
        noise((64, 64), "u1") * disc(12),
        np.zeros((64, 64), "u1"),
        disc(),
        disc() * 0.37,
        np.where(disc(), 40, -1000),
        picture(np.indices((64, 256))[1] // 8),
        picture(np.indices((64, 256))[0]),
        picture(255 - disc(8) * 255),
        np.where(disc(), np.inf, 0),
        picture(noise((64, 64, 3), "u1") * disc(8)[..., None]),
        picture(np.dstack([np.indices((64, 256))[1] // 16] * 3)),
        picture(np.dstack([255 - disc(8) * 255] * 3)),
        picture(np.dstack([disc() * 255] * 3)).resize((48, 48)),
    ],
)
def test_other_images_are_not_noted(image):
    assert not advice(image)


def test_channels_are_masks_only_if_they_vary_in_space():
    assert not advice(resizecli.open(np.ones((8, 8, 8, 3), "f4") * [1, 2, 3], axes="XYZC"))
    assert advice(resizecli.open(np.stack([disc(), ~disc()]).astype("u1"), axes="CYX")) == ["unmarked-labels"]


def test_nan_is_noted_until_the_user_has_chosen():
    array = np.where(disc(), noise((64, 64), "f4"), np.nan)
    (note,) = resizecli.open(array).resize(scale=0.5).notes
    assert (note.code, "nodata='nan'" in note.message) == ("nan-spreads", True)
    assert advice(array, nodata="nan") == advice(array, nodata="none") == []


@pytest.mark.parametrize("extent", [(20, 16, 16), (1, 16, 16), (3, 5, 7)])
def test_notes_do_not_depend_on_the_cutting(extent):
    def notes(array, **fields):
        return in_regions(resize(streaming(array, **fields), Recipe("scale", (0.5,))).image.samples, extent)[1]

    mask, scan = np.zeros((40, 32, 32), "u1"), noise((40, 32, 32), "i2") // 100
    mask[30:38, 9:20, 9:20] = 1
    assert [note.code for note in notes(mask)] == ["unmarked-labels"]
    header = {"padding_value": -2000, "rescale": (1.0, -1024.0)}
    assert not notes(scan, **header)
    scan[30:, :8] = -2000
    (note,) = notes(scan, **header)
    assert (note.code, "nodata='-3024'" in note.message) == ("padding-blended", True)


@needs_shared
def test_the_corpus():
    assert advice(CORPUS / "volumes/totalsegmentator/example_seg.nii.gz") == ["unmarked-labels"]
    for name in ("tiff/hopper_g4.tif", "tiff/g4_orientation_1.tif", "tiff/tiff_gray_2_4_bpp_hopper2.tif"):
        assert not advice(CORPUS / name)
    assert not advice(CORPUS / "volumes/nibabel/anatomical.nii")
