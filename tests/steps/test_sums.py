"""The kernel `sum`, against plain sums."""

import nibabel as nib
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import resizecli
from resizecli import imresize
from tests.support import load_picture, noise, run, save_picture


def binned(array, *factors):
    padded = np.pad(array.astype(float), [(0, -length % n) for length, n in zip(array.shape, factors, strict=True)])
    shape = [part for length, n in zip(padded.shape, factors, strict=True) for part in (length // n, n)]
    return padded.reshape(shape).sum(axis=tuple(range(1, len(shape), 2)))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int16", "int32", "float64"])
def test_bins_are_plain_sums(dtype):
    counts = noise((9, 14), dtype)
    for result in (
        imresize(counts, (1 / 2, 1 / 4), kernel="sum"),
        resizecli.open(counts).resize(scale="1/4x1/2", kernel="sum"),
    ):
        assert result.dtype == (np.float32 if counts.itemsize <= 2 else np.float64)
        assert np.allclose(result, binned(counts, 2, 4), rtol=1e-12, atol=0)


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0.05, 4), st.sampled_from(["scale", "size", "spacing"]))
def test_any_grid_keeps_the_total(rows, columns, factor, target):
    counts = np.abs(noise((rows, columns), float))
    value = {"scale": factor, "size": round(factor * 20), "spacing": min(1 / factor, rows, columns)}[target]
    result = resizecli.open(counts, spacing=1).resize(**{target: value}, kernel="sum")
    assert np.sum(result) == pytest.approx(counts.sum(), rel=1e-6)


def test_enlarging_shares_each_count_evenly():
    assert np.array_equal(imresize(np.array([[4, 8]], np.uint8), 2, kernel="sum"), [[1, 1, 2, 2]] * 2)


def test_a_stack_is_binned_in_its_planes_whatever_the_memory(tmp_path):
    counts = np.random.default_rng(0).poisson(0.3, (5, 2, 600, 700)).astype(np.uint8).clip(0, 1)
    tifffile.imwrite(tmp_path / "a.ome.tif", counts, metadata={"axes": "ZCYX"})
    for name, budget in (("b.tif", "1GB"), ("c.tif", "8MB")):
        options = "--scale", "1/4x1/4x1", "--kernel", "sum", "--max-memory", budget
        run("resize", "a.ome.tif", "-o", name, *options, cwd=tmp_path)
        assert np.array_equal(tifffile.imread(tmp_path / name), binned(counts, 1, 1, 4, 4))


def test_real_values_are_summed_onto_a_shifted_reference():
    scan = nib.Nifti1Image(noise((12, 12, 12), np.uint8), np.eye(4))
    scan.header.set_slope_inter(0.5, 3)
    scan = nib.Nifti1Image.from_bytes(scan.to_bytes())
    reference = nib.Nifti1Image(np.zeros((5, 5, 5), np.uint8), nib.affines.from_matvec(np.eye(3) * 4, (-2, -2, -2)))
    result = resizecli.open(scan).resize(like=reference, kernel="sum").to_nibabel()
    assert result.get_fdata().sum() == pytest.approx(scan.get_fdata().sum(), rel=1e-6)
    reference.affine[0, 1] = 1
    with pytest.raises(resizecli.ResizeError, match="oblique"):
        resizecli.open(scan).resize(like=reference, kernel="sum")


def with_gaps(dtype):
    """Return counts, and which are missing. In bins of 3x3, one has no real count, one a single one, and one zeros."""
    counts, missing = (noise((9, 12), np.uint8) // 8).astype(dtype), noise((9, 12), np.uint8, seed=1) > 150
    missing[:6, 3:6], missing[4, 4], missing[6:, 9:], counts[6:, 9:] = True, False, False, 0
    return counts, missing


def real_sums(counts, missing, marker):
    return np.where(binned(~missing, 3, 3), binned(np.where(missing, 0, counts), 3, 3), marker)


@pytest.mark.parametrize(
    ("stored", "marker", "dtype", "written"),
    [
        ("float32", np.nan, None, np.nan),
        ("float64", -9999, None, -9999),
        ("int16", -9999, "int32", -9999),
        ("uint8", 255, None, 255),
        ("uint8", 255, "uint16", 65535),
        ("int16", -9999, "uint16", 65535),
        ("float32", np.nan, "uint16", 65535),
        ("float32", np.nan, "int16", -32768),
    ],
)
def test_a_bin_is_missing_only_if_all_its_inputs_are(stored, marker, dtype, written):
    counts, missing = with_gaps(stored)
    image = resizecli.open(np.where(missing, marker, counts).astype(stored))
    result = image.resize(scale="1/3", kernel="sum", dtype=dtype, nodata=None if np.isnan(marker) else marker)
    np.testing.assert_allclose(result, real_sums(counts, missing, written), atol=1e-9)
    assert "values-clipped" not in [note.code for note in result.notes]


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 0.37, 1, 2.5])
def test_gaps_keep_the_total_on_any_grid(scale):
    counts = np.abs(noise((60, 60), float))
    counts[:30, 30:] = np.nan
    result = np.asarray(resizecli.open(counts).resize(scale=scale, kernel="sum"))
    assert np.nansum(result) == pytest.approx(np.nansum(counts), rel=1e-9)
    starts = np.arange(len(result)) / scale
    assert np.array_equal(np.isnan(result), np.outer(starts + 1 / scale < 30.001, starts > 29.999))


def test_an_infinity_is_no_gap():
    result = resizecli.open(np.array([[np.inf, np.nan], [1, 2]])).resize(scale=0.5, kernel="sum")
    assert np.array_equal(result, [[np.inf]])


def test_a_files_marker_is_kept_and_stays_clear_of_clipped_sums(tmp_path):
    counts, missing = with_gaps(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", np.where(missing, 255, counts * 8), extratags=[(42113, "s", 0, "255")])
    options = "--scale", "1/3", "--kernel", "sum", "--dtype", "uint8"
    assert "reach the limit" in run("resize", "a.tif", "-o", "b.tif", *options, cwd=tmp_path).stderr
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert tiff.pages.first.nodata == 255
        assert np.array_equal(
            tiff.asarray(), np.nan_to_num(real_sums(counts * 8, missing, np.nan).clip(0, 254), nan=255)
        )


@pytest.mark.parametrize("stored", ["uint8", "float32"])
def test_a_validity_mask_hides_only_the_bins_with_no_real_input(tmp_path, stored):
    counts, missing = with_gaps(stored)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(counts, metadata=None)
        tiff.write(~missing, photometric="mask", subfiletype=4, metadata=None)
    run("resize", "a.tif", "-o", "b.tif", "--scale", "1/3", "--kernel", "sum", cwd=tmp_path)
    sums, valid = (tifffile.imread(tmp_path / "b.tif", key=page) for page in (0, 1))
    np.testing.assert_allclose(sums, real_sums(counts, missing, np.nan), atol=1e-9)
    assert np.array_equal(valid, binned(~missing, 3, 3) > 0)


def test_a_pictures_sums_need_a_type_that_its_format_holds(tmp_path):
    counts = noise((8, 8), np.uint8)
    command = "resize", save_picture(tmp_path / "a.png", counts), "--scale", 0.5, "--kernel", "sum", "-o"
    assert "cannot hold float32" in run(*command, tmp_path / "b.png", status=1).stderr
    assert "note" not in run(*command, tmp_path / "b.png", "--dtype", "uint16").stderr
    assert np.array_equal(load_picture(tmp_path / "b.png"), binned(counts, 2, 2))
    assert "reach the limit of uint8" in run(*command, tmp_path / "c.png", "--dtype", "uint8").stderr


def test_masks_beside_counts_keep_their_labels(tmp_path):
    save_picture(tmp_path / "in/a_seg.png", np.full((8, 8), 7, np.uint8))
    save_picture(tmp_path / "in/a.png", np.full((8, 8), 7, np.uint8))
    run(
        "resize",
        "in",
        "-o",
        "out",
        "--scale",
        0.5,
        "--kernel",
        "sum",
        "--masks",
        "*_seg.png",
        "--format",
        "tif",
        cwd=tmp_path,
    )
    assert [tifffile.imread(tmp_path / "out" / name).max() for name in ("a.tif", "a_seg.tif")] == [28, 7]


def test_a_tensors_sums_are_floats():
    torch = pytest.importorskip("torch")
    counts = noise((8, 8), np.uint8)
    assert np.array_equal(imresize(torch.from_numpy(counts), 0.5, kernel="sum"), binned(counts, 2, 2))
