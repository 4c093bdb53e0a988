"""`resizecli.open` on bytes, binary files, and MONAI's and TorchIO's images."""

import gc
import io
import pickle
import tempfile

import nibabel as nib
import numpy as np
import pytest

import resizecli
from resizecli import imresize
from tests.support import noise, save_picture

AFFINE = np.array([[0, -1.5, 0, 10], [2, 0, 0, -7], [0, 0, 3, 4], [0, 0, 0, 1]])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".tga"])
def test_bytes_and_files_give_what_the_path_does(tmp_path, suffix):
    picture = noise((20, 30, 3), np.uint8)
    path = save_picture(tmp_path / f"a{suffix}", picture)
    data, written = path.read_bytes(), io.BytesIO()
    written.write(data)
    with path.open("rb") as file:
        sources = [file, data, bytearray(data), written.getbuffer(), written]
        images = list(map(resizecli.open, sources))
    for image in (*images, pickle.loads(pickle.dumps(images[0]))):
        assert np.array_equal(image.resize(scale=0.5), imresize(picture, 0.5))


def test_a_scans_bytes_keep_their_affine_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    image = resizecli.open(nib.Nifti1Image(noise((4, 5, 6), np.int16), AFFINE).to_bytes()).resize(scale=1)
    assert np.array_equal(image.to_nibabel().affine, AFFINE)
    del image
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("source", "cause"), [(b"", "empty"), (b"hello, world", "not"), (io.StringIO("a"), "'rb'")])
def test_other_contents_are_refused(source, cause):
    with pytest.raises(resizecli.ResizeError, match=cause):
        resizecli.open(source)


@pytest.fixture
def scan(tmp_path):
    nib.Nifti1Image(noise((12, 10, 8), np.float32), AFFINE).to_filename(tmp_path / "a.nii")
    return tmp_path / "a.nii"


def check_like_file(image, path, tmp_path):
    result, wanted = image.resize(spacing=2.5), resizecli.open(path).resize(spacing=2.5)
    assert np.array_equal(np.squeeze(result), wanted)
    assert np.allclose(result.affine, wanted.affine)
    result.save(tmp_path / "b.nii")
    assert np.array_equal(nib.load(tmp_path / "b.nii").dataobj, wanted)


@pytest.mark.parametrize("channel_first", [False, True])
def test_a_meta_tensor_has_its_affine(scan, tmp_path, channel_first):
    transforms = pytest.importorskip("monai.transforms")
    tensor = transforms.LoadImage(ensure_channel_first=channel_first)(scan)
    assert resizecli.open(tensor).shape == tensor.shape
    check_like_file(resizecli.open(tensor), scan, tmp_path)


def test_a_meta_tensors_channels_are_not_resized(tmp_path):
    monai = pytest.importorskip("monai")
    nib.Nifti1Image(noise((12, 10, 8, 6), np.float32), AFFINE).to_filename(tmp_path / "a.nii")
    as_read = monai.transforms.LoadImage()(tmp_path / "a.nii")
    cropped = monai.transforms.CenterSpatialCrop(6)(monai.transforms.EnsureChannelFirst()(as_read))
    flat = monai.data.MetaTensor(noise((3, 12, 10), np.float32))
    shapes = [resizecli.open(each).resize(scale=0.5).shape for each in (as_read, cropped, flat)]
    assert shapes == [(6, 5, 4, 6), (6, 3, 3, 3), (3, 6, 5)]
    assert np.array_equal(resizecli.open(cropped).affine, cropped.affine)
    with pytest.raises(resizecli.ResizeError, match="batch"):
        resizecli.open(monai.data.list_data_collate([cropped, cropped]))


def test_a_torchio_image_has_its_affine_and_its_kind(scan, tmp_path):
    torchio = pytest.importorskip("torchio")
    check_like_file(resizecli.open(torchio.ScalarImage(scan)), scan, tmp_path)
    speckles = noise((1, 12, 10, 8), np.uint8)
    blocks = np.kron(np.eye(2, dtype=np.uint8) * 100, np.ones((1, 12, 6, 6), np.uint8))
    labels = resizecli.open(torchio.LabelMap(tensor=speckles, affine=AFFINE))
    assert labels.labels
    assert set(np.unique(labels.resize(scale=0.6))) <= set(np.unique(speckles))
    intensities = resizecli.open(torchio.ScalarImage(tensor=blocks, affine=AFFINE)).resize(scale=0.6)
    assert np.array_equal(intensities, imresize(blocks, 0.6, axes=(1, 2, 3)))
