"""Splines, and the conventions and stand-ins of the scientific libraries, against those libraries."""

import json
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import resizecli
from resizecli import compat, imresize, imresize3
from tests.formats.volume_support import OBLIQUE, itk_affine
from tests.support import CORPUS, json_lines, needs_shared, noise, run, save_picture

KERNELS = ["nearest", "linear", "bspline2", "bspline", "bspline4", "bspline5"]  # by their order
LENGTHS = st.sampled_from([1, 2, 3, 5, 8, 13, 22, 41])
PAIRS = st.lists(st.tuples(LENGTHS, LENGTHS), min_size=1, max_size=3)
ORDERS = st.integers(0, 5)
SCIPY_MODES = {"mirror": "mirror", "reflect": "reflect", "nearest": "replicate", "grid-wrap": "wrap"}
SCIPY_MODES |= {"grid-constant": "zero"}
SKIMAGE_MODES = {"reflect": "mirror", "symmetric": "reflect", "edge": "replicate", "wrap": "wrap"}


def assert_agrees(ours, theirs, array, exact=None):
    """Floats agree to their precision. Integers may differ by 1 only where the `exact` result is at a tie."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if ours.dtype.kind in "fc":
        tolerance = max(1e-9, 4 * np.finfo(ours.dtype).eps) * max(np.abs(theirs).max(), np.abs(array).max())
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=float(tolerance))
    elif exact is None:
        np.testing.assert_array_equal(ours, theirs)
    else:
        at_tie = np.abs(2 * exact - np.rint(2 * exact)) < 1e-4
        assert (np.abs(ours.astype(float) - theirs) <= at_tie).all()


def assume_as_scipy_1_17(padding, order, pairs):
    """The error of SciPy's reflecting prefilter on short axes differs by version, and the convention follows 1.17."""
    is_other = not pytest.importorskip("scipy").__version__.startswith("1.17.")
    assume(not (is_other and padding == "reflect" and order > 1 and any(1 < old < 20 for old, _ in pairs)))


@settings(max_examples=300)
@given(
    PAIRS,
    ORDERS,
    st.sampled_from([*SCIPY_MODES, "constant", "wrap", "grid-mirror"]),
    st.sampled_from(["f8", "f4", "i2", "u1"]),
    st.fixed_dictionaries({"grid_mode": st.booleans(), "prefilter": st.booleans(), "cval": st.sampled_from([0, 7.5])}),
)
def test_zoom(pairs, order, mode, dtype, options):
    ndimage = pytest.importorskip("scipy.ndimage")
    assume_as_scipy_1_17(SCIPY_MODES.get(mode.replace("grid-mirror", "reflect")), order, pairs)
    array, factors = noise([old for old, _ in pairs], dtype), [new / old for old, new in pairs]
    with warnings.catch_warnings(action="ignore"):
        theirs, exact = (ndimage.zoom(array, factors, kind, order, mode, **options) for kind in (None, float))
    assert_agrees(compat.zoom(array, factors, order=order, mode=mode, **options), theirs, array, exact)


@pytest.mark.parametrize("mode", [*SCIPY_MODES, "constant", "wrap"])
@pytest.mark.parametrize(("order", "grid_mode"), [(2, False), (3, False), (3, True), (5, True)])
@pytest.mark.parametrize(("shape", "factors", "dtype"), [((9001,), 0.5, "f8"), ((5000, 20), (1.37, 1), "i2")])
def test_zoom_of_a_long_line(shape, factors, dtype, order, grid_mode, mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    array, options = noise(shape, dtype), {"order": order, "mode": mode, "grid_mode": grid_mode}
    with warnings.catch_warnings(action="ignore"):
        theirs, exact = (ndimage.zoom(array, factors, kind, **options) for kind in (None, float))
    assert_agrees(compat.zoom(array, factors, **options), theirs, array, exact)


def test_zoom_takes_an_output_complex_values_and_masks():
    ndimage = pytest.importorskip("scipy.ndimage")
    array, output = noise((9, 8), "f8"), np.empty((14, 12), "f4")
    assert compat.zoom(array, 1.5, output) is output
    assert_agrees(output, ndimage.zoom(array, 1.5, "f4"), array)
    assert_agrees(compat.zoom(array + 1j * array[::-1], 0.7), ndimage.zoom(array + 1j * array[::-1], 0.7), array)
    assert_agrees(compat.zoom(array > 0, 2, order=0), ndimage.zoom(array > 0, 2, order=0), array)
    for wrong in ({"order": 6}, {"mode": "edge"}, {"output": np.empty((3, 3))}):
        with pytest.raises(RuntimeError):
            compat.zoom(array, 2, **wrong)


@settings(max_examples=80)
@given(PAIRS, ORDERS, st.sampled_from(list(SCIPY_MODES)), st.sampled_from(["f8", "f4", "i2"]))
def test_scipy(pairs, order, mode, dtype):
    ndimage = pytest.importorskip("scipy.ndimage")
    assume_as_scipy_1_17(SCIPY_MODES[mode], order, pairs)
    array, factors = noise([old for old, _ in pairs], dtype), [new / old for old, new in pairs]
    ours = imresize(
        array, factors, axes=range(len(pairs)), match="scipy", kernel=KERNELS[order], padding=SCIPY_MODES[mode]
    )
    theirs, exact = (ndimage.zoom(array, factors, kind, order, mode) for kind in (None, float))
    assert_agrees(ours, theirs, array, exact)


@settings(max_examples=250)
@given(
    PAIRS,
    st.sampled_from(["f8", "f4", "f2", "i2", "u1"]),
    st.fixed_dictionaries(
        {},
        optional={
            "order": ORDERS,
            "mode": st.sampled_from([*SKIMAGE_MODES, "constant"]),
            "cval": st.just(3),
            "clip": st.just(False),
            "preserve_range": st.just(True),
            "anti_aliasing": st.just(False),
            "anti_aliasing_sigma": st.just(0.8),
        },
    ),
)
def test_resize(pairs, dtype, options):
    transform = pytest.importorskip("skimage.transform")
    assume_as_scipy_1_17(SKIMAGE_MODES.get(options.get("mode")), options.get("order", 1), pairs)
    array, shape = noise([old for old, _ in pairs], dtype), [new for _, new in pairs]
    with warnings.catch_warnings(action="ignore"):
        theirs = transform.resize(array, shape, **options)
    assert_agrees(compat.resize(array, shape, **options), theirs, array if dtype[0] == "f" else theirs + 1e-3)


def test_resize_keeps_channels_adds_axes_and_takes_masks():
    transform = pytest.importorskip("skimage.transform")
    array = noise((9, 8, 3), "u1")
    for given_array, shape in ((array, (5, 11)), (array, (5, 11, 2, 2)), (array > 99, (4, 20)), (array, (4.4, 6.0))):
        assert_agrees(compat.resize(given_array, shape), transform.resize(given_array, shape), 1)


@settings(max_examples=120)
@given(
    PAIRS, ORDERS, st.sampled_from(list(SKIMAGE_MODES)), st.sampled_from([None, False]), st.sampled_from(["f8", "f4"])
)
def test_skimage(pairs, order, mode, antialias, dtype):
    transform = pytest.importorskip("skimage.transform")
    assume_as_scipy_1_17(SKIMAGE_MODES[mode], order, pairs)
    array, shape = noise([old for old, _ in pairs], dtype), [new for _, new in pairs]
    options = {"kernel": KERNELS[order], "padding": SKIMAGE_MODES[mode], "antialias": antialias}
    ours = imresize(array, size=shape, axes=range(len(pairs)), match="skimage", **options)
    assert_agrees(ours, transform.resize(array, shape, order, mode, anti_aliasing=antialias), array)


@settings(max_examples=40)
@given(
    st.tuples(LENGTHS, LENGTHS, LENGTHS),
    st.sampled_from([0.5, 0.57, 1.0, 1.7]),
    st.sampled_from([(None, "sitkLinear"), ("bspline", "sitkBSpline"), ("nearest", "sitkNearestNeighbor")]),
    st.sampled_from(["f8", "i2"]),
)
def test_itk(shape, spacing, kernels, dtype):
    itk = pytest.importorskip("SimpleITK")
    assume(kernels[0] != "bspline" or 2 not in shape)  # there ITK mirrors only once, and reads outside the axis
    image = itk.GetImageFromArray(noise(shape, dtype))
    image.SetSpacing((0.8313, 1.1307, 1.0))
    image.SetOrigin((3, -4, 5))
    size = [max(1, round(n * old / spacing)) for n, old in zip(image.GetSize(), image.GetSpacing(), strict=True)]
    theirs, exact = (
        itk.Resample(each, size, itk.Transform(), getattr(itk, kernels[1]), image.GetOrigin(), [spacing] * 3)
        for each in (image, itk.Cast(image, itk.sitkFloat64))
    )
    ours = resizecli.open(image).resize(spacing=[spacing] * 3, match="simpleitk", kernel=kernels[0]).to_simpleitk()
    np.testing.assert_allclose(itk_affine(ours), itk_affine(theirs), atol=1e-9)
    assert_agrees(*map(itk.GetArrayFromImage, (ours, theirs, image, exact)))


def saved(library):
    with np.load(Path(__file__).with_name("saved") / f"{library}.npz") as file:
        cases = enumerate(json.loads(str(file["settings"])))
        return [(file[f"input{at}"], file[f"result{at}"], options) for at, options in cases]


def test_pillow12():
    for array, theirs, options in saved("pillow12"):
        np.testing.assert_array_equal(imresize(array, match="pillow12", **options), theirs)


def test_tensorflow():
    for array, theirs, options in saved("tensorflow"):
        np.testing.assert_allclose(
            imresize(array, match="tensorflow", **options), theirs, atol=4e-6, err_msg=str(options)
        )


def test_monai():
    for array, theirs, options in saved("monai"):
        new_affine = options.pop("new_affine")
        ours = resizecli.open(array, affine=options.pop("affine")).resize(match="monai", **options)
        assert_agrees(np.asarray(ours), theirs, array)
        np.testing.assert_allclose(ours.affine, new_affine, atol=1e-9)


@pytest.mark.parametrize(("array", "theirs", "arguments"), saved("nnunet"), ids=range(len(saved("nnunet"))))
def test_nnunet(array, theirs, arguments):
    is_seg, results = arguments["is_seg"], [compat.resample_data_or_seg_to_shape(array, **arguments)]
    if arguments["force_separate_z"] is None and arguments["order"] == (1 if is_seg else 3):
        image = resizecli.open(array, axes="CXYZ", spacing=arguments["current_spacing"])
        results.append(np.asarray(image.resize(spacing=arguments["new_spacing"], match="nnunet", labels=is_seg)))
    parts = np.concatenate([array == label for label in range(4)]) if is_seg else array
    exact = compat.resample_data_or_seg_to_shape(parts.astype(float), **arguments | {"is_seg": False})
    for ours in results:
        if is_seg:  # where the labels differ, they have the same score
            assert (ours.dtype, np.mean(ours == theirs) > 0.95) == (theirs.dtype, True)
            np.testing.assert_allclose(*(np.take_along_axis(exact, each, 0) for each in (ours, theirs)), atol=1e-9)
        else:
            assert_agrees(ours, theirs, array, exact)


@needs_shared
def test_a_real_ct_and_label_map():
    transform = pytest.importorskip("skimage.transform")
    ct, mask = (
        np.asarray(nibabel.load(CORPUS / f"volumes/bench/{name}.nii.gz").dataobj)
        for name in ("ct_body", "labels_allen")
    )
    ct, mask = (each[tuple(slice(n // 2 - 16, n // 2 + 16) for n in each.shape)] for each in (ct.astype("f4"), mask))
    shape, options = (47, 23, 41), {"mode": "edge", "anti_aliasing": False}
    assert_agrees(imresize3(ct, size=shape, match="nnunet"), transform.resize(ct, shape, 3, **options), ct)
    labels, ours = np.unique(mask), imresize3(mask, size=shape, match="nnunet", labels=True)
    scores = np.stack([transform.resize(1.0 * (mask == label), shape, 1, **options) for label in labels])
    assert len(labels) > 3
    np.testing.assert_allclose(np.take_along_axis(scores, labels.searchsorted(ours)[None], 0)[0], scores.max(0))


def test_identify_tells_pillow_12_from_13(tmp_path):
    array, theirs, _ = saved("pillow12")[0]
    for name, each in {"a": array, "12": theirs, "13": imresize(array, size=theirs.shape[:2], match="pillow")}.items():
        save_picture(tmp_path / f"{name}.png", each)
    best = json_lines(run("identify", "a.png", "12.png", "--json", cwd=tmp_path))[0]
    assert (best["match"], best["kernel"], best["differing"]) == ("pillow12", "cubic", 0)
    candidates = json_lines(run("identify", "a.png", "13.png", "--json", cwd=tmp_path))
    assert [each["match"] for each in candidates if each["match"][:6] == "pillow" and not each["differing"]] == [
        "pillow"
    ]


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize("mode", SCIPY_MODES)
def test_splines_on_an_oblique_grid(order, mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    array, placement = noise((21, 20, 22), "f8"), OBLIQUE.copy()
    placement[:3, 3] = 5, 2, 1
    like = resizecli.open(np.zeros((12, 14, 6), "u1"), affine=placement)
    options = {"kernel": KERNELS[order], "padding": SCIPY_MODES[mode], "antialias": False, "fill": "nan"}
    ours = np.asarray(resizecli.open(array, affine=np.eye(4)).resize(like=like, **options))
    positions = np.moveaxis(nibabel.affines.apply_affine(placement, np.moveaxis(np.indices(ours.shape), 0, -1)), -1, 0)
    inside = ((positions >= 0) & (positions <= 19)).all(axis=0)
    assert inside.mean() > 0.3
    theirs = ndimage.map_coordinates(array, positions, order=order, mode=mode)
    np.testing.assert_allclose(ours[inside], theirs[inside], atol=1e-3)  # its weights come from a table


def test_an_antialiased_spline_on_an_oblique_grid_removes_what_is_too_fine():
    x = np.arange(60.0)[:, None, None] + np.zeros((60, 60, 60))
    placement = OBLIQUE.copy()
    placement[:3] = np.column_stack([3 * OBLIQUE[:3, :3] / np.linalg.norm(OBLIQUE[:3, :3], axis=0), [25, 22, 22]])
    like = resizecli.open(np.zeros((4, 4, 4), "u1"), affine=placement)
    ours = resizecli.open(np.sin(x / 9) + np.cos(2.5 * x), affine=np.eye(4)).resize(like=like, kernel="bspline")
    positions = nibabel.affines.apply_affine(placement, np.moveaxis(np.indices((4, 4, 4)), 0, -1))
    np.testing.assert_allclose(ours, np.sin(positions[..., 0] / 9), atol=0.01)


def test_a_spline_is_exact_on_a_short_reflected_axis():
    ndimage = pytest.importorskip("scipy.ndimage")
    array = noise(2, "f8")
    theirs = ndimage.zoom(np.tile([*array, *array[::-1]], 20), 3, mode="grid-wrap", grid_mode=True)[:6]
    assert_agrees(imresize(array, 3, axes=0, kernel="bspline"), theirs, array)


def test_a_kernel_for_each_axis():
    array = noise((9, 10, 11), "f8")
    expected = array
    for axis, kernel in enumerate(["bspline", "linear", "nearest"]):
        expected = imresize(expected, 0.6, axes=axis, kernel=kernel)
    assert_agrees(imresize3(array, 0.6, kernel="bspline,linear,nearest"), expected, array)
    assert_agrees(imresize3(array, 0.6, axes=(2, 0, 1), kernel=("nearest", "bspline", "linear")), expected, array)
    volume = resizecli.open(array.T, axes="ZYX")
    assert_agrees(np.asarray(volume.resize(scale=0.6, kernel="BSpline, linear, nearest")).T, expected, array)
    with pytest.raises(resizecli.ResizeError, match="has 2 names"):
        volume.resize(scale=0.6, kernel="bspline,linear")


@pytest.mark.parametrize("options", [{"match": "skimage", "kernel": "bspline"}, {"match": "nnunet"}, {"match": "itk"}])
def test_tensors(options):
    torch = pytest.importorskip("torch")
    array = noise((2, 9, 10), "f8")
    ours = imresize(torch.from_numpy(array), 2, axes=(1, 2), **options)
    assert_agrees(ours.numpy(), imresize(array, 2, axes=(1, 2), **options), array)


def test_the_stand_ins_return_native_arrays_in_c_order():
    array = np.asfortranarray(noise((4, 5, 6), "f4"), ">f4")
    results = [compat.zoom(array, 1), compat.zoom(array, 2), compat.resize(array, (3, 7, 4))]
    results.append(compat.resample_data_or_seg_to_shape(array[None], (3, 7, 4), [1, 1, 1], [1, 1, 1]))
    assert [(each.flags.c_contiguous, each.dtype.isnative) for each in results] == [(True, True)] * 4
