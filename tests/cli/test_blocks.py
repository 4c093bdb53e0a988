from itertools import product

import nibabel
import numpy as np
import pytest

from tests.support import load_picture, noise, run, save_picture


def test_a_picture_splits_into_its_phases_and_merges_exactly(tmp_path):
    pixels = noise((7, 10, 4), np.uint8)
    save_picture(tmp_path / "a.png", pixels)
    run("blocks", "split", "a.png", "-o", "phases", "--block", "3x2", cwd=tmp_path)
    paths = sorted((tmp_path / "phases").iterdir())
    for path, (y, x) in zip(paths, product(range(2), range(3)), strict=True):
        assert np.array_equal(load_picture(path), pixels[y::2, x::3])

    def merge(block, status):
        return run("blocks", "merge", "phases", "-o", "b.png", "--block", block, cwd=tmp_path, status=status).stderr

    assert "--block 3x2" in merge("2x3", 1)
    merge("3x2", 0)
    assert np.array_equal(load_picture(tmp_path / "b.png"), pixels)
    assert "--overwrite" in merge("3x2", 1)
    (tmp_path / "b.png").unlink()
    paths[-1].unlink()
    assert "5 phases" in merge("3x2", 1)
    assert not (tmp_path / "b.png").exists()


def test_phases_of_a_jpeg_lose_nothing(tmp_path):
    photo = save_picture(tmp_path / "a.jpg", noise((16, 16, 3), np.uint8))
    run("blocks", "split", photo, "-o", tmp_path / "phases", "--block", "2")
    run("blocks", "merge", tmp_path / "phases", "-o", tmp_path / "merged", "--block", "2")
    assert np.array_equal(load_picture(tmp_path / "merged/a.png"), load_picture(photo))


def test_phases_of_a_volume_stay_in_place(tmp_path):
    values, affine = noise((5, 6, 4), np.int16), nibabel.affines.from_matvec(np.diag([1, -2, 3]), [4, 5, 6])
    nibabel.Nifti1Image(values, affine).to_filename(tmp_path / "a.nii.gz")
    run("blocks", "split", "a.nii.gz", "-o", "phases", "--block", "2x1x2", cwd=tmp_path)
    paths = sorted((tmp_path / "phases").iterdir())
    for path, (x, z) in zip(paths, product(range(2), range(2)), strict=True):
        phase = nibabel.load(path)
        assert np.array_equal(phase.dataobj, values[x::2, :, z::2])
        assert np.array_equal(phase.affine, affine @ nibabel.affines.from_matvec(np.diag([2, 1, 2]), [x, 0, z]))
    run("blocks", "merge", "phases", "-o", "b.nii", "--block", "2x1x2", cwd=tmp_path)
    merged = nibabel.load(tmp_path / "b.nii")
    assert np.array_equal(merged.dataobj, values)
    assert np.array_equal(merged.affine, affine)


@pytest.mark.parametrize(("block", "cause"), [("64", "larger"), ("2x2x2", "3 values"), ("300", "65,536 phases")])
def test_a_block_that_cannot_apply_is_refused(tmp_path, block, cause):
    save_picture(tmp_path / "a.png", noise((8, 8), np.uint8))
    assert cause in run("blocks", "split", "a.png", "-o", "out", "--block", block, cwd=tmp_path, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_one_file_holds_the_phases_side_by_side(tmp_path):
    array = np.arange(1, 21, dtype="u1").reshape(4, 5)
    np.save(tmp_path / "a.npy", array)
    run("blocks", "split", "a.npy", "-o", "phases.npy", "--block", "2x2", cwd=tmp_path)
    tiles = [[array[row::2, column::2] for column in (0, 1)] for row in (0, 1)]
    np.testing.assert_array_equal(np.load(tmp_path / "phases.npy"), np.block(tiles))
    run("blocks", "merge", "phases.npy", "-o", "whole.npy", "--block", "2x2", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "whole.npy"), array)
    assert "exactly" in run("blocks", "split", "a.npy", "-o", "a.jpg", "--block", "2", status=2, cwd=tmp_path).stderr
