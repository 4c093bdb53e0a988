"""Values that would make work without end are refused at once."""

import numpy as np
import pytest

from tests.support import noise, run


@pytest.fixture
def refusal(tmp_path):
    """Give a function that returns the error of a dry run in a folder with a picture, a.npy."""
    np.save(tmp_path / "a.npy", noise((400, 300), "u1"))
    return lambda *arguments: run("resize", *arguments, "--dry-run", status=1, cwd=tmp_path).stderr


def test_a_small_crop_of_a_vast_enlargement(refusal):
    assert "only to keep 10" in refusal("a.npy", "-o", "b.npy", "--scale", 100_000, "--canvas", 10)


def test_a_file_for_each_sample(refusal):
    pytest.importorskip("tensorstore")
    assert "120,000 files" in refusal("a.npy", "-o", "b.zarr", "--chunks", 1)


def test_a_store_that_grows_past_any_disk(refusal, tmp_path):
    pytest.importorskip("tensorstore")
    run("resize", "a.npy", "-o", "a.zarr", "--scale", 1, cwd=tmp_path)
    assert "of disk space" in refusal("a.zarr", "-o", "b.zarr", "--canvas", 2_000_000_000)
