"""Samples that hold no data carry no weight."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import resizecli
from resizecli import ResizeError
from tests import internals, reference
from tests.choices import KERNELS, MATCHES, PADDINGS
from tests.steps.test_like import across, turned, volume
from tests.steps.test_regions import CUSTOM, assert_any_cutting_agrees, peak_of, streaming
from tests.support import noise

MARKER = -9999


def holes(shape, seed=0):
    """A missing corner, and scattered missing samples in the first half."""
    missing = np.random.default_rng(seed).random(shape) < 0.1
    missing[shape[0] // 2 :] = False
    missing[tuple(slice(length // 3) for length in shape)] = True
    return missing


def resized(array, scale=0.5, axes="YX", header=None, **options):
    """Return the stored values of the result, and the result."""
    image = resizecli.open(array, axes=axes)
    image = internals.with_header(image, **header) if header else image
    image = image.resize(scale=scale, **options if "argmax" in options else {"labels": False} | options)
    return internals.stored_values(image) if header else np.asarray(image), image


def windows(shape, scale, kernel, padding="reflect"):
    """Yield each output's place, with the indices and the weights of its taps."""
    rows, columns = (list(zip(*reference.taps(n, scale, kernel, True, padding), strict=True)) for n in shape)
    for y, (ys, y_weights) in enumerate(rows):
        for x, (xs, x_weights) in enumerate(columns):
            yield (y, x), np.ix_(ys, xs), np.outer(y_weights, x_weights)


@pytest.mark.parametrize("kernel", ["cubic", "lanczos3", "linear", "box"])
@pytest.mark.parametrize(("scale", "padding"), [(0.5, "reflect"), (0.37, "wrap"), (3, "replicate")])
@pytest.mark.parametrize(("dtype", "marker"), [("f8", np.nan), ("i2", MARKER)])
def test_against_a_plain_reference(kernel, scale, padding, dtype, marker):
    shape = (40, 13) if scale < 1 else (14, 6)
    data, missing = noise(shape, "f8").astype(dtype), holes(shape)
    options = {"kernel": kernel, "padding": padding}
    result, _ = resized(np.where(missing, marker, data).astype(dtype), scale, nodata=marker, **options)
    plain, _ = resized(data, scale, **options)
    for place, window, weights in windows(shape, scale, kernel, padding):
        real = weights * ~missing[window]
        if not weights[missing[window]].any():
            assert result[place] == plain[place]
        elif real.sum() < 0.5 - 1e-9:
            np.testing.assert_equal(result[place], marker)
        else:
            expected = (real * data[window]).sum() / real.sum()
            assert result[place] == pytest.approx(expected, abs=0.5001 if dtype == "i2" else 1e-9)


@pytest.mark.parametrize("match", MATCHES)
@settings(max_examples=3)
@given(st.data(), st.sampled_from(KERNELS), st.sampled_from(PADDINGS), st.sampled_from([0.4, 1.3]))
def test_every_convention_in_any_cutting(match, data, kernel, padding, scale):
    assume((match, padding) != ("matlab-double", "zero"))  # im2double's zero is the least int16
    flat, missing = np.full((30, 9, 8), 700, "i2"), holes((30, 9, 8))
    missing[:8] = True
    image = volume(np.where(missing, MARKER, flat), affine=None)
    options = {"match": match, "kernel": kernel, "padding": padding}
    result = assert_any_cutting_agrees(data, image, scale=scale, nodata=MARKER, **options)
    plain, _ = resized(flat, scale, "ZYX", **options)
    is_real = result != MARKER
    assert 0.6 < is_real.mean() < 0.9
    np.testing.assert_allclose(result[is_real], plain[is_real], atol=1, rtol=0.02 if match == "itk" else 0)


@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "bspline"}, {"kernel": "nearest"}, {"padding": "exclude", "clamp": True}, {"labels": True}],
    ids=str,
)
@settings(max_examples=2)
@given(st.data())
def test_an_oblique_grid(options, data):
    array = np.full((12, 10, 11), 700, "i2")
    array[:, :, :4] = MARKER
    options = {"like": across(volume(array), turned((1.4, 0.8, 0.6)), (12, 14, 25)), "labels": False} | options
    result = assert_any_cutting_agrees(data, internals.with_header(volume(array), nodata=MARKER), **options)
    nearest = np.asarray(volume(array).resize(**options | {"kernel": "nearest", "fill": MARKER, "clamp": False}))
    assert set(np.unique(result)) == {MARKER, 700}
    assert (result == nearest).mean() > 0.98


@settings(max_examples=2)
@given(st.data())
def test_a_custom_kernel_keeps_its_gain(data):
    array = np.where(holes((20, 12, 10)), MARKER, 100).astype("i2")
    result = assert_any_cutting_agrees(data, volume(array), scale=0.5, kernel=2 * CUSTOM, nodata=MARKER)
    assert set(np.unique(result)) == {MARKER, 200}


def test_a_ball_in_nan_keeps_its_volume():
    inside = ((np.indices((40, 40, 40)) - 19.5) ** 2).sum(axis=0) < 12**2
    ball = resizecli.open(np.where(inside, 5, np.nan).astype("f4"), spacing=(2, 2, 2))
    result = np.asarray(ball.resize(spacing=4, nodata="nan"))
    assert np.unique(result[~np.isnan(result)]).tolist() == [5]
    assert 8 * np.isfinite(result).sum() == pytest.approx(inside.sum(), rel=0.03)
    assert 8 * np.isfinite(ball.resize(spacing=4, nodata="none")).sum() < 0.3 * inside.sum()  # MATLAB's rule


def test_ct_air_beside_its_padding(tmp_path):
    stored = np.where(np.indices((21, 20, 6))[0] < 9, -2000, 24).astype("i2")
    scan = nibabel.Nifti1Image(stored, np.eye(4))
    scan.header.set_slope_inter(1, -1024)
    scan.to_filename(tmp_path / "ct.nii")
    result = resizecli.open(tmp_path / "ct.nii").resize(spacing=1.7, nodata=-3024)
    assert np.unique(result).tolist() == [-3024, -1000]
    assert np.unique(result.resize(scale=0.7, canvas=30)).tolist() == [-3024, -1000]  # it keeps its marker


def test_the_padding_value_stands_for_its_whole_range():
    array, header = (
        np.array([[-2000, -1700, -1500, 24, 24, 24]] * 2, "i2"),
        {"padding_value": -2000, "padding_limit": -1500},
    )
    assert resized(array, header=header, nodata=-2000)[0].tolist() == [[-2000, 24, 24]]


def test_gdals_tag_is_honoured_and_kept(tmp_path):
    heights = np.array([[MARKER] * 5 + [100] * 7] * 4, "i2")
    tifffile.imwrite(tmp_path / "in.tif", heights, extratags=[(42113, "s", 0, "-9999", True)])
    resizecli.open(tmp_path / "in.tif").resize(scale=0.5).save(tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert (result.asarray()[0].tolist(), result.pages[0].nodata) == ([MARKER] * 2 + [100] * 4, MARKER)


def test_the_headers_marker_applies_unless_it_is_turned_off():
    array, header = np.where(holes((16, 16)), MARKER, 100).astype("i2"), {"nodata": MARKER, "rescale": (0.5, 7)}
    result, image = resized(array, header=header)
    assert (set(np.unique(result)), internals.nodata_of(image)) == ({MARKER, 100}, MARKER)
    assert internals.nodata_of(image, real=True) == -4992.5
    level = internals.pyramid_level(image, {"X": 4, "Y": 4})
    assert (set(np.unique(internals.stored_values(level))), internals.nodata_of(level)) == ({MARKER, 100}, MARKER)
    result, image = resized(array, header=header, nodata="none")
    assert (result.tolist(), internals.nodata_of(image)) == (resized(array)[0].tolist(), None)


@pytest.mark.parametrize(("marker", "values", "nearest"), [(0, (1, 250), 1), (255, (254, 9), 254)])
def test_overshoot_never_makes_the_marker(marker, values, nearest):
    edge = np.tile(np.repeat(values, 4), (4, 1)).astype("u1")
    plain, _ = resized(edge, 3)
    assert marker in plain
    np.testing.assert_array_equal(resized(edge, 3, nodata=marker)[0], np.where(plain == marker, nearest, plain))


@pytest.mark.parametrize(("dtype", "marker"), [("i2", 0), ("f4", 0), ("f4", 5), ("c8", 5)])
def test_an_average_never_makes_the_marker(dtype, marker):
    result, _ = resized(np.array([[marker - 1, marker + 1]] * 2, dtype), kernel="box", nodata=marker)
    assert result.item() != marker
    assert result.item() == pytest.approx(marker, abs=1 if dtype == "i2" else 1e-6)


@pytest.mark.parametrize(
    ("dtype", "stored", "typed"),
    [
        ("f4", -9999.9, -9999.9),
        ("f4", np.finfo("f4").min, -3.40282e38),
        ("f4", np.finfo("f4").min, -3.4028235e38),
        ("f8", np.float32(9.96921e36), 9.96921e36),
        ("f2", -9999, -9999),
        ("f4", -np.inf, -np.inf),
        ("i8", np.iinfo("i8").max, float(np.iinfo("i8").max)),
    ],
)
def test_a_marker_typed_in_decimal(dtype, stored, typed):
    array = np.full((8, 8), 3, dtype)
    array[:, :3] = stored
    result, image = resized(array, nodata=typed)
    assert [float(value) for value in result[0]] == [internals.nodata_of(image), 3, 3, 3]
    assert internals.nodata_of(image) == pytest.approx(float(array[0, 0]))


@pytest.mark.parametrize("marker", [MARKER, np.nan, 0.5])
def test_a_marker_that_the_type_cannot_hold_marks_nothing(marker):
    array = noise((8, 8), "u1")
    result, image = resized(array, nodata=marker)
    assert (result.tolist(), internals.nodata_of(image)) == (resized(array)[0].tolist(), None)
    assert [note.code for note in image.notes] == ["nodata-unused"]


@pytest.mark.parametrize(
    ("src", "marker", "dst", "written", "colour"),
    [
        ("i2", MARKER, "f4", MARKER, None),
        ("i2", MARKER, "u1", 0, None),
        ("f4", np.nan, "i2", -32768, None),
        ("f8", np.finfo("f8").min, "f4", float(np.finfo("f4").min), None),
        ("u1", 255, "u2", 65535, "grey"),
    ],
)
def test_the_marker_in_another_type(src, marker, dst, written, colour):
    array = np.array([[marker] * 3 + [10] * 5] * 4, src)
    result, image = resized(array, header={"colour": colour}, nodata=marker, dtype=np.dtype(dst).name)
    assert (result[0].tolist(), internals.nodata_of(image)) == ([written, *[2570 if colour else 10] * 3], written)
    codes = ["nodata-changed"] * bool(marker != written) + ["depth-scaled"] * bool(colour)
    assert [note.code for note in image.notes] == codes


@pytest.mark.parametrize("options", [{"clamp": True}, {"match": "skimage", "kernel": "bspline"}], ids=str)
def test_ranges_leave_the_marker_out(options):
    array = np.array([[MARKER] * 3 + [10] * 4 + [900] * 4] * 4, "i2")
    result, _ = resized(array, 2, nodata=MARKER, **options)
    assert (result[result != MARKER].min(), result.max(), (result == MARKER).sum()) == (10, 900, 48)


def test_a_window_shows_nodata_as_black():
    array = np.array([[9999] * 2 + [10] * 2 + [20] * 2 + [30] * 2] * 2, "i2")
    result, image = resized(array, kernel="box", nodata=9999, window="auto")
    assert (result.tolist(), internals.nodata_of(image)) == ([[0, 0, 128, 255]], None)


@pytest.mark.parametrize(("fill", "expected"), [({}, MARKER), ({"fill": 0}, 0), ({"fill": "min"}, 4)])
@pytest.mark.parametrize("labels", [False, True])
def test_the_marker_is_the_default_fill(fill, expected, labels):
    array = np.array([[MARKER, 4], [4, 4]], "i2")
    result = np.asarray(resizecli.open(array).resize(canvas=4, nodata=MARKER, labels=labels, **fill))
    np.testing.assert_array_equal(result, np.pad(array, 1, constant_values=expected))


@pytest.mark.parametrize(("dtype", "marker"), [("i2", MARKER), ("f4", np.nan)])
def test_labels_vote_among_the_real_ones(dtype, marker):
    labels, missing = noise((30, 21), "u1") % 4, noise((30, 21), "u1", 1) < 110
    array = np.where(missing, marker, labels.astype(dtype))
    result, image = resized(array, 0.37, labels=True, kernel="linear", nodata=marker)
    for place, window, weights in windows(labels.shape, 0.37, "linear"):
        votes = np.bincount(labels[window].ravel(), (weights * ~missing[window]).ravel())
        if votes.sum() < 0.5:
            np.testing.assert_equal(result[place], marker)
        else:
            assert votes[int(result[place])] == pytest.approx(votes.max())
    assert not image.notes
    with pytest.raises(ResizeError, match="does not fit uint8"):
        resized(array, labels=True, nodata=marker, dtype="uint8")


def test_a_colour_label_is_nodata_only_as_a_whole():
    colours = np.array([[[0, 0, 0], [0, 0, 0], [9, 0, 0], [9, 0, 0], [0, 0, 0], [0, 7, 0]]] * 2, "u1")
    result, _ = resized(colours, axes="YXS", labels=True, kernel="box", nodata=0)
    assert result.tolist() == [[[0, 0, 0], [9, 0, 0], [0, 7, 0]]]


@pytest.mark.parametrize("options", [{}, {"linear_light": True}, {"match": "pillow"}, {"dtype": "uint16"}], ids=str)
@pytest.mark.parametrize("alpha", [None, 255, 200])
def test_pictures_and_their_alpha(options, alpha):
    pixels = np.tile(np.array([200, 90, 30, *([alpha] if alpha else [])], "u1"), (12, 16, 1))
    plain = np.asarray(resizecli.open(PIL.Image.fromarray(pixels)).resize(scale=0.5, **options))
    pixels[:, :5, :3] = 255
    result = np.asarray(resizecli.open(PIL.Image.fromarray(pixels)).resize(scale=0.5, nodata=255, **options))
    plain[:, :2, :3] = np.iinfo(plain.dtype).max
    np.testing.assert_allclose(result, plain, atol=1)
    np.testing.assert_array_equal(result[..., 3:], plain[..., 3:])


def test_colours_are_weighed_by_alpha_too():
    pixels = np.array([[[255, 50], [10, 50], [100, 150], [100, 0]]] * 4, "u1")
    result, _ = resized(pixels, 0.25, "YXS", kernel="box", nodata=255)
    np.testing.assert_allclose(result, [[[(10 * 50 + 100 * 150) / 200, 62.5]]], atol=0.51)


def test_a_change_of_colour_neither_loses_nor_makes_the_marker():
    picture = resizecli.open(PIL.Image.fromarray(np.array([[[0, 0, 0], [1, 1, 1], [0, 90, 90], [90, 90, 90]]], "u1")))
    assert np.asarray(picture.resize(colour="grey", nodata=0)).tolist() == [[0, 1, 0, 90]]
    picture = resizecli.open(PIL.Image.fromarray(np.array([[[8, 12, 10]]], "u1")))
    assert np.asarray(picture.resize(colour="grey", nodata=11)).tolist() == [[10]]


def test_a_class_without_a_score_cannot_win():
    scores = np.array([[[9999, 9999, 9999, 1]] * 2, [[2, 2, 2, 2]] * 2], "f4")
    result, image = resized(scores, axes="CYX", kernel="box", argmax=True, nodata=9999)
    assert (result.tolist(), internals.nodata_of(image)) == ([[1, 1]], None)


@pytest.mark.parametrize("options", [{"clamp": True}, {"labels": True}], ids=str)
def test_it_keeps_to_the_budget(options):
    array, budget = np.ones((96, 96, 96), "i2"), 5_000_000
    array[:, :40] = MARKER
    result = streaming(volume(array), chunk=1 << 16).resize(scale=0.7, nodata=MARKER, **{"labels": False} | options)
    np.asarray(result)  # loads the kernels
    assert peak_of(lambda: sum(chunk.size for chunk in internals.slabs(result, 2, budget))) < budget


@pytest.mark.parametrize("scale", [0.5, 0.37, 2])
@pytest.mark.parametrize("padding", ["reflect", "zero"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_infinities_are_skipped_as_nan_is_and_keep_their_places(dtype, padding, scale):
    depths = noise((60, 90), "f4").astype(dtype)
    depths[:, :20], depths[:, 70:], depths[40:, 35:55] = np.inf, -np.inf, np.nan
    made = resized(depths, scale, padding=padding)[0]
    expected = resized(np.where(np.isinf(depths), np.nan, depths), scale, padding=padding)[0]
    third = expected.shape[1] // 3
    expected[:, :third][np.isnan(expected[:, :third])] = np.inf
    expected[:, -third:][np.isnan(expected[:, -third:])] = -np.inf
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(made, expected, strict=True)


def test_infinity_is_missing_from_an_integer_result():
    depths = np.array([[np.inf] * 6 + [1200] * 6] * 2, np.float32)
    assert resized(depths, dtype="uint16")[0].tolist() == [[0, 0, 0, 1200, 1200, 1200]]
