import nibabel
import numpy as np
import PIL.Image
import pytest

from tests.support import load_picture, noise, run, save_picture


def correlated(array, kernel, strides):
    fronts = [(taps - stride) // 2 for taps, stride in zip(kernel.shape, strides, strict=True)]
    padded = np.pad(array.astype(float), [(front, 9) for front in fronts], "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape)
    return np.tensordot(windows[tuple(map(slice, [0] * array.ndim, array.shape, strides))], kernel, kernel.ndim)


@pytest.mark.parametrize("name", ["k.npy", "k.mat"])
def test_a_kernel_file_has_rows_then_columns(tmp_path, name):
    pixels, kernel = noise((11, 16), np.uint8), np.arange(20.0).reshape(4, 5) / 256
    save_picture(tmp_path / "a.png", pixels)
    np.save(tmp_path / "k.npy", kernel)
    pytest.importorskip("scipy.io").savemat(tmp_path / "k.mat", {"Kernel": kernel})
    result = run("resize", "a.png", "-o", "b.png", "--scale", "1/3x1/2", "--kernel-file", name, cwd=tmp_path)
    assert np.array_equal(load_picture(tmp_path / "b.png"), np.floor(correlated(pixels, kernel, (2, 3)) + 0.5))
    assert "0.742" in result.stderr


def test_a_volumes_geometry_follows_its_kernels_shift(tmp_path):
    x, y, z = np.indices((12, 14, 16))
    ramp, kernel = x + 20.0 * y + 400 * z, np.arange(24.0).reshape(2, 3, 4) / 276
    nibabel.Nifti1Image(ramp, np.eye(4)).to_filename(tmp_path / "a.nii")
    np.save(tmp_path / "k.npy", kernel)
    run("resize", "a.nii", "-o", "b.nii", "--scale", "0.5", "--kernel-file", "k.npy", cwd=tmp_path)
    result = nibabel.load(tmp_path / "b.nii")
    np.testing.assert_allclose(result.get_fdata(), correlated(ramp, kernel, (2, 2, 2)))
    assert result.dataobj[2, 3, 4] == pytest.approx((result.affine @ (2, 3, 4, 1))[:3] @ (1, 20, 400), abs=1e-2)


def test_output_size_crops_and_fills(tmp_path):
    save_picture(tmp_path / "a.png", noise((4, 5), np.uint8))
    doubling = ("resize", "a.png", "--scale", "2", "-o")
    run(*doubling, "b.png", cwd=tmp_path)
    run(*doubling, "c.png", "--output-size", "11x7", "--fill", "9", cwd=tmp_path)
    expected = np.pad(load_picture(tmp_path / "b.png")[:7], [(0, 0), (0, 1)], constant_values=9)
    assert np.array_equal(load_picture(tmp_path / "c.png"), expected)
    assert "9 to 11" in run(*doubling, "d.png", "--output-size", "30x8", cwd=tmp_path, status=1).stderr


def test_match_pillow_breaks_ties_as_pillow_does_at_each_depth(tmp_path):
    for dtype in ("u1", "u2"):
        save_picture(tmp_path / "in" / f"{dtype}.png", noise((2, 69), dtype))
    run("resize", "in", "-o", "out", "--size", "127x7", "--match", "pillow", "--kernel", "nearest", cwd=tmp_path)
    for dtype in ("u1", "u2"):
        expected = PIL.Image.fromarray(noise((2, 69), dtype)).resize((127, 7), PIL.Image.NEAREST)
        assert np.array_equal(load_picture(tmp_path / "out" / f"{dtype}.png"), expected)
