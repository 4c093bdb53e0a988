import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

import resizecli
from tests.support import ROOT, json_lines, load_picture, noise, run, save_picture

SSIM_AS_PUBLISHED = {"data_range": 255, "gaussian_weights": True, "use_sample_covariance": False}


@pytest.fixture
def pair(tmp_path):
    a = noise((30, 40, 3), np.uint8)
    b = a.copy()
    b[5:20, 8:30] ^= noise((15, 22, 3), np.uint8, 1) // 16
    save_picture(tmp_path / "a.png", a)
    save_picture(tmp_path / "b.png", b)
    return a, b


def test_figures_agree_with_scikit_image(tmp_path, pair):
    metrics = pytest.importorskip("skimage.metrics")
    a, b = pair
    (record,) = json_lines(run("compare", "a.png", "b.png", "--json", "--diff", "diff.png", cwd=tmp_path))
    assert (record["differing"], record["max_difference"]) == ((a != b).sum(), np.abs(a.astype(int) - b).max())
    assert record["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(a, b))
    assert record["ssim"] == pytest.approx(metrics.structural_similarity(a, b, channel_axis=2, **SSIM_AS_PUBLISHED))
    assert np.array_equal(load_picture(tmp_path / "diff.png") > 0, (a != b).any(axis=2))
    assert "--overwrite" in run("compare", "a.png", "b.png", "--diff", "diff.png", cwd=tmp_path, status=1).stderr


def test_luma_and_border_follow_super_resolution_papers(tmp_path, pair):
    metrics, color = pytest.importorskip("skimage.metrics"), pytest.importorskip("skimage.color")
    a, b = (color.rgb2ycbcr(rgb)[6:-6, 6:-6, 0] for rgb in pair)
    (record,) = json_lines(run("compare", "a.png", "b.png", "--luma", "--border", 6, "--json", cwd=tmp_path))
    assert record["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(a, b, data_range=255))
    assert record["ssim"] == pytest.approx(metrics.structural_similarity(a, b, **SSIM_AS_PUBLISHED))


def test_sizes_that_differ_are_both_given(tmp_path, pair):
    save_picture(tmp_path / "b.png", pair[1][:20])
    (line,) = run("compare", "a.png", "b.png", cwd=tmp_path, status=1).stderr.splitlines()
    assert "40x30" in line
    assert "40x20" in line


def test_folders_are_paired_by_name_across_formats_and_depths(tmp_path):
    pixels = noise((16, 16, 3), np.uint8)
    for name in ("a/sub/same.png", "b/sub/same.bmp", "a/deep.png", "a/alone.png", "a/broken.png", "b/extra.png"):
        save_picture(tmp_path / name, pixels)
    (tmp_path / "b/deep.png").write_bytes(imagecodecs.png_encode(pixels * np.uint16(257)))
    (tmp_path / "b/broken.png").write_bytes(b"\x89PNG")
    result = run("compare", "a", "b", "--json", "--diff", "diffs", cwd=tmp_path, status=1)
    records = json_lines(result)
    assert {(each["a"], each["b"], each["differing"], each["psnr"]) for each in records if not each["error"]} == {
        ("a/deep.png", "b/deep.png", 0, None),
        ("a/sub/same.png", "b/sub/same.bmp", 0, None),
    }
    assert len(records) == 5
    assert len(result.stderr.splitlines()) == 3
    assert not load_picture(tmp_path / "diffs/sub/same.png").any()


def test_float_pictures_are_compared_whatever_their_white(tmp_path):
    pixels = noise((16, 16, 3), np.uint8)
    for white in (1, 255, 65535):
        save_picture(tmp_path / f"a/{white}.png", pixels)
        (tmp_path / "b").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"b/{white}.tif", (pixels + 0.25) / 255 * white, photometric="rgb")
    records = json_lines(run("compare", "a", "b", "--json", cwd=tmp_path))
    assert [record["max_difference"] for record in records] == pytest.approx([0.25] * 3)


def test_folders_end_with_their_mean(tmp_path):
    for name, error in (("one", 1), ("ten", 10)):
        save_picture(tmp_path / f"a/{name}.png", np.zeros((4, 4), np.uint8))
        save_picture(tmp_path / f"b/{name}.png", np.full((4, 4), error, np.uint8))
    lines = run("compare", "a", "b", cwd=tmp_path).stdout.decode().splitlines()
    assert lines[-1] == f"mean of 2 pairs: PSNR {20 * np.log10(255) - 10:.4f} dB"


def test_volumes_are_compared_in_real_values(tmp_path):
    stored = noise((5, 6, 7), np.int8).astype(np.int16)
    scaled = nibabel.Nifti1Image(stored, np.eye(4))
    scaled.header.set_slope_inter(2, 10)
    scaled.to_filename(tmp_path / "a.nii")
    real = stored * np.float32(2) + 10
    real[1, 2, 3] += 0.5
    nibabel.Nifti1Image(real, np.eye(4)).to_filename(tmp_path / "b.nii.gz")
    (record,) = json_lines(run("compare", "a.nii", "b.nii.gz", "--json", cwd=tmp_path))
    assert (record["differing"], record["max_difference"]) == (1, 0.5)


def test_a_benchmarks_scores_follow_basicsr(tmp_path):
    expected = []
    for number in range(2):
        original = noise((45, 50, 3), np.uint8, number)
        result = original[:44, :48] ^ noise((44, 48, 3), np.uint8, 9) // 8
        save_picture(tmp_path / f"HR/{number}.png", original)
        save_picture(tmp_path / f"SR/{number}x4.png", result)
        a, b = (rgb[4:40, 4:44] / 255 @ [65.481, 128.553, 24.966] + 16 for rgb in (original, result))
        expected.append(10 * np.log10(255**2 / np.mean((a - b) ** 2)))
    options = ("--name", "{stem}x4{ext}", "--luma", "--border", 4)
    records = json_lines(run("compare", "HR", "SR", *options, "--modcrop", 4, "--json", cwd=tmp_path))
    assert [record["psnr"] for record in records] == pytest.approx(expected, abs=1e-5)
    assert "add --modcrop 4" in run("compare", "HR", "SR", *options, cwd=tmp_path, status=1).stderr


def test_luma_of_grey_names_the_other_figure(tmp_path):
    for number in range(2):
        save_picture(tmp_path / f"{number}.png", noise((16, 16), np.uint8, number))
    assert "leave out --luma" in run("compare", "0.png", "1.png", "--luma", cwd=tmp_path).stderr
    assert run("compare", "0.png", "1.png", cwd=tmp_path).stderr == ""


def test_a_copy_placed_elsewhere_is_not_called_identical(tmp_path):
    for name, x in (("a.nii", 0), ("b.nii", 50)):
        affine = nibabel.affines.from_matvec(np.eye(3), [x, 0, 0])
        nibabel.Nifti1Image(noise((12, 12, 12), np.int16), affine).to_filename(tmp_path / name)
    result = run("compare", "a.nii", "b.nii", cwd=tmp_path)
    assert b"identical" not in result.stdout
    assert "differ by up to 50 mm" in result.stderr


def test_floats_of_0_to_1_are_not_taken_for_a_poor_copy(tmp_path, pair):
    np.save(tmp_path / "b.npy", pair[0] / np.float32(255))
    assert "ranges differ" in run("compare", "a.png", "b.npy", cwd=tmp_path).stderr


def test_json_has_the_codes_of_its_notes(tmp_path):
    save_picture(tmp_path / "a.png", noise((16, 16), np.uint8))
    (record,) = json_lines(run("compare", "a.png", "a.png", "--luma", "--json", cwd=tmp_path))
    assert (len(record["notes"]), record["note_codes"]) == (1, ["luma-of-grey"])


def label_maps(folder):
    a, b = np.zeros((2, 16, 16, 16), "u1")
    a[:8, :8, :8], b[2:8, :8, :8], a[12:, 12:, 12:], b[12:, :4, :4] = 1, 1, 2, 3
    for name, labels in (("a/1", a), ("b/1", b), ("a/2", a), ("b/2", 0 * a)):
        resizecli.open(labels, axes="ZYX", spacing=(1, 1, 2)).save(folder / f"{name}.nrrd")


def test_label_maps_get_dice_and_volumes(tmp_path):
    label_maps(tmp_path)
    first, empty = json_lines(run("compare", "a", "b", "--json", cwd=tmp_path))
    assert first["dice"] == {"1": 2 * 384 / (512 + 384), "2": 0, "3": 0}
    assert first["label_volumes"] == {"1": {"a": 1024, "b": 768}, "2": {"a": 128, "b": 0}, "3": {"a": 0, "b": 128}}
    assert empty["dice"] == {"1": 0, "2": 0}
    text = run("compare", "a/1.nrrd", "b/1.nrrd", cwd=tmp_path).stdout.decode()
    assert "label 1: Dice 0.8571, volume 1,024 and 768 mm3 (-25.0%)" in text
    assert "PSNR" not in text
    assert b"mean of 2 pairs of label maps: Dice 0.1429" in run("compare", "a", "b", cwd=tmp_path).stdout
    assert b"PSNR" in run("compare", "a/1.nrrd", "b/1.nrrd", "--no-labels", cwd=tmp_path).stdout


def test_masks_in_a_palette_are_compared_by_number_and_photos_get_no_dice(tmp_path):
    for name, side in (("a", 16), ("b", 8)):
        mask = PIL.Image.fromarray(np.pad(np.full((side, 16), 2, "u1"), ((0, 32 - side), (0, 16))))
        mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
        mask.save(tmp_path / f"{name}.png")
    assert json_lines(run("compare", "a.png", "b.png", "--json", cwd=tmp_path))[0]["dice"] == {"2": 2 / 3}
    assert json_lines(run("compare", *[ROOT / "samples/colour.png"] * 2, "--json"))[0]["dice"] is None
