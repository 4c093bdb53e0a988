"""Orienting, cropping and padding, against NumPy's slices, nibabel's coordinates and torchvision's rules."""

from itertools import permutations, product

import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import resizecli
from resizecli import ResizeError, imresize, imresize3
from tests import internals
from tests.formats.volume_support import FLIPPED, OBLIQUE, SAGITTAL
from tests.support import noise, save_picture

ORIENTATIONS = ["".join(code) for pairs in permutations(["RL", "AP", "SI"]) for code in product(*pairs)]
SIDES = st.integers(1, 70)


def picture(array):
    return resizecli.open(PIL.Image.fromarray(array))


def centre_crop(array, side):
    """Follow torchvision's CenterCrop, which pads with zeros first."""
    missing = [max(side - length, 0) for length in array.shape[:2]]
    array = np.pad(array, [*((gap // 2, (gap + 1) // 2) for gap in missing), (0, 0)])
    top, left = (round((length - side) / 2) for length in array.shape[:2])
    return array[top : top + side, left : left + side]


@pytest.mark.parametrize(("kernel", "resample"), [("linear", "BILINEAR"), ("cubic", "BICUBIC")])
@settings(max_examples=60)
@given(SIDES, SIDES, st.integers(1, 40), st.integers(1, 40), st.sampled_from(["RGB", "L", "RGBA", "LA", "P", "1"]))
def test_short_side_and_canvas_follow_torchvision(kernel, resample, width, height, short, side, mode):
    original = PIL.Image.fromarray(noise((height, width, 4), "u1")).convert("RGBA" if "A" in mode else "RGB")
    original = original.convert(mode)
    size = (short, int(short * height / width)) if width <= height else (int(short * width / height), short)
    expected = centre_crop(np.asarray(original.convert("RGB").resize(size, PIL.Image.Resampling[resample])), side)
    result = resizecli.open(original).resize(short_side=short, canvas=side, color="rgb", match="pillow", kernel=kernel)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("affine", [OBLIQUE, FLIPPED, SAGITTAL], ids=["oblique", "flipped", "sagittal"])
def test_orient_agrees_with_nibabel(affine):
    original = nibabel.Nifti1Image(noise((5, 6, 7, 2), "i2"), affine)
    for code in ORIENTATIONS:
        turn = nibabel.orientations.ornt_transform(
            nibabel.io_orientation(affine), nibabel.orientations.axcodes2ornt(code)
        )
        expected, result = original.as_reoriented(turn), resizecli.open(original).resize(orient=code).to_nibabel()
        np.testing.assert_array_equal(result.dataobj, expected.dataobj)
        np.testing.assert_allclose(result.affine, expected.affine, atol=1e-4)


@settings(max_examples=25)
@given(
    st.sampled_from(ORIENTATIONS),
    st.sampled_from(["centre", "start", "end", "top-right"]),
    st.tuples(*[st.integers(8, 24)] * 3),
    st.sampled_from([{"spacing": 1.3}, {"scale": 0.8, "modcrop": 2}, {"fit": (9, 12, 10)}, {"short_side": 9}, {}]),
)
def test_every_sample_is_where_the_header_says(code, gravity, canvas, target):
    # Each voxel holds its own world coordinates, and linear interpolation keeps a ramp true away from the edges.
    indices = np.moveaxis(np.indices((18, 20, 16)), 0, -1)
    original = nibabel.Nifti1Image(nibabel.affines.apply_affine(OBLIQUE, indices), OBLIQUE)
    steps = {"orient": code, "region": "12x13x14+2+1+2", "canvas": canvas, "gravity": gravity, **target}
    result = resizecli.open(original).resize(**steps, kernel="linear", antialias=False, fill="nan")
    written = result.to_nibabel()
    indices = np.moveaxis(np.indices(written.shape[:3]), 0, -1)
    world = nibabel.affines.apply_affine(written.affine, indices)
    region = resizecli.open(original).resize(orient=code, region=steps["region"])
    in_region = nibabel.affines.apply_affine(np.linalg.inv(region.affine), world)
    inside = ((in_region > -1e-3) & (in_region < np.subtract(region.size, 2))).all(axis=-1)
    outside = ((in_region < -1) | (in_region > region.size)).any(axis=-1)
    assert (written.shape[:3], nibabel.aff2axcodes(written.affine)) == (canvas, tuple(code))
    assert inside.sum() > 50
    np.testing.assert_allclose(written.get_fdata()[inside], world[inside], atol=1e-3)
    assert np.isnan(written.get_fdata()[outside]).all()
    np.testing.assert_allclose(OBLIQUE @ result.to_input, written.affine, atol=1e-3)


def test_a_region_is_taken_for_the_whole_file():
    array = noise((20, 30, 25), "i2")
    result = resizecli.open(array, affine=OBLIQUE).resize(region=((10, 12, 8), (3, 4, 5)), scale=0.6)
    np.testing.assert_array_equal(result, imresize3(array[3:13, 4:16, 5:13], 0.6))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_steps_count_in_the_upright_picture_and_map_back_to_the_stored_one(tmp_path, orientation):
    stored, exif = noise((20, 30, 3), "u1"), PIL.Image.Exif()
    exif[0x0112] = orientation
    path = save_picture(tmp_path / "a.png", stored, exif=exif)
    with PIL.Image.open(path) as opened:
        upright = np.asarray(PIL.ImageOps.exif_transpose(opened))
    result = resizecli.open(path).resize(region="9x7+4+2", canvas="5x3", gravity="bottom-right")
    np.testing.assert_array_equal(result, upright[6:9, 8:13])
    x, y, _ = (result.to_input @ [4, 1, 1]).astype(int)
    np.testing.assert_array_equal(stored[y, x], np.asarray(result)[1, 4])


@pytest.mark.parametrize(("gravity", "start"), [("left", 0), ("centre", 5), ("right", 10), ("top", 5), ("end", 10)])
def test_gravity_anchors_a_cover(gravity, start):
    array = noise((20, 40, 3), "u1")
    result = picture(array).resize(cover=10, gravity=gravity)
    np.testing.assert_array_equal(result, imresize(array, size=(10, 20))[:, start : start + 10])


def test_modcrop_needs_no_target():
    array = noise((21, 30, 3), "u1")
    np.testing.assert_array_equal(picture(array).resize(modcrop=4), array[:20, :28])


@pytest.mark.parametrize(
    ("mode", "fill", "expected"),
    [
        ("RGB", "114", (114, 114, 114)),
        ("RGB", "#102030", (16, 32, 48)),
        ("RGB", (1, 2, 3), (1, 2, 3)),
        ("RGB", "transparent", (0, 0, 0, 0)),
        ("RGBA", 114, (114, 114, 114, 255)),
        ("RGBA", "114,114,114", (114, 114, 114, 255)),
        ("RGBA", "min", (9, 9, 9, 255)),
        ("L", "white", 255),
        ("L", "red", (255, 0, 0)),
        ("L", "transparent", (0, 0)),
        ("I;16", "white", 65535),
        ("I;16", "#727272", 114 * 257),
        ("CMYK", "white", (0, 0, 0, 0)),
        ("CMYK", "red", (0, 255, 255, 0)),
    ],
)
def test_fills(mode, fill, expected):
    original = PIL.Image.new(mode, (2, 2), 9 if mode in ("L", "I;16") else (9,) * len(mode))
    result = np.asarray(resizecli.open(original).resize(canvas=4, fill=fill))
    np.testing.assert_array_equal(result[0, 0], expected)
    assert result[0, 0].shape == np.shape(expected)
    assert result[1, 1].flat[0] == 9


def test_min_and_edge_fill_a_scan():
    array = noise((4, 5, 6), "i2")
    image, widths = resizecli.open(array, affine=OBLIQUE), [(2, 2), (1, 2), (1, 1)]
    np.testing.assert_array_equal(
        image.resize(canvas=8, fill="min"), np.pad(array, widths, constant_values=array.min())
    )
    np.testing.assert_array_equal(image.resize(canvas=8, fill="edge"), np.pad(array, widths, "edge"))


def test_labels_stay_labels_on_a_canvas():
    mask = noise((12, 12, 12), "u1") % 3 * 7
    image = resizecli.open(mask, affine=OBLIQUE)
    expected = np.pad(imresize3(mask, 0.5, labels=True), 2, constant_values=255)
    np.testing.assert_array_equal(image.resize(scale=0.5, canvas=10, labels=True, fill=255), expected)


def test_every_frame_of_an_animation_gets_the_steps(tmp_path):
    frames = [PIL.Image.fromarray(noise((12, 16, 3), "u1", seed)) for seed in range(3)]
    frames[0].save(tmp_path / "a.png", save_all=True, append_images=frames[1:], duration=[30, 40, 50])
    steps = {"region": "10x8+2+2", "scale": 0.5, "canvas": 7, "fill": "red"}
    resizecli.open(tmp_path / "a.png").resize(**steps).save(tmp_path / "b.png")
    with PIL.Image.open(tmp_path / "b.png") as result:
        for number, frame in enumerate(frames):
            result.seek(number)
            np.testing.assert_array_equal(result.convert("RGB"), resizecli.open(frame).resize(**steps))
            assert result.info["duration"] == 30 + 10 * number


def test_the_finest_spacing_serves_every_axis():
    image = resizecli.open(noise((8, 8, 4), "i2"), affine=np.diag([0.5, 1, 2, 1])).resize(spacing="finest")
    assert (image.size, image.spacing) == ((8, 16, 16), (0.5, 0.5, 0.5))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"region": "10x10+25+0"}, "outside its 30x20"),
        ({"region": "5x5x5+0+0+0"}, "3 lengths"),
        ({"orient": "RAS"}, "records no orientation"),
        ({"spacing": "finest"}, "records no spacing"),
        ({"canvas": 40, "fill": 300}, "does not fit uint8"),
        ({"canvas": 40, "fill": "transparent", "colour": "rgb"}, "needs alpha"),
        ({"scale": 1, "gravity": "top"}, "applies only with"),
        ({"window": "header"}, "has no window"),
        ({"like": "{stem}.png"}, "opened from a file"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ResizeError, match=cause):
        picture(noise((20, 30, 3), "u1")).resize(**options)


def test_a_canvas_does_not_guess_a_bare_arrays_axes():
    with pytest.raises(resizecli.ResizeError, match="axes="):
        resizecli.open(noise((5, 6, 7), "u1")).resize(canvas=9)


@pytest.mark.parametrize(("fill", "expected"), [((1, 2, 3, 4), [1, 2, 3, 4]), (np.array([1.0, 2, 3]), [1, 2, 3])])
def test_a_fill_takes_pythons_usual_colours(fill, expected):
    assert np.asarray(picture(noise((2, 2, 3), "u1")).resize(canvas=4, fill=fill))[0, 0].tolist() == expected


def test_each_row_of_the_table_names_a_function():
    assert all(map(callable, internals.step_functions()))
