import itertools
import tracemalloc

import numpy as np
import PIL.Image
import pytest

import resizecli
from tests import internals
from tests.support import load_picture, run

TOP, LEFT, STEP = 46, 8, 264  # where thumbnails are


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(*frames):
    first, *others = map(PIL.Image.fromarray, frames)
    first.save("a.png", save_all=True, append_images=others)
    return "a.png"


def scan(array, labels=False, **geometry):
    image = resizecli.open(array, axes="ZYX", **geometry)
    name = "a.nii" if "affine" in geometry else "a.nrrd"
    (image.resize(scale=1, labels=True) if labels else image).save(name, overwrite=True)
    return name


def thumbnails(name):
    run("preview", name, "-o", "sheet.png", "--overwrite")
    return load_picture("sheet.png")[TOP:-8, LEFT:]


def noise(*shape):
    return np.random.default_rng(0).integers(1, 250, shape, np.uint8)


def test_a_picture_is_shown_as_it_is():
    frames = noise(2, 256, 300, 3)
    np.testing.assert_array_equal(thumbnails(picture(*frames))[:, :300], frames[0])
    grey = frames[0, ..., 0]
    shown = thumbnails(picture(grey.astype("u2") * 257))
    np.testing.assert_array_equal(shown[:, :300], np.dstack([grey] * 3))


def test_transparency_is_a_checkerboard_without_hidden_colour():
    rgba = np.full((512, 512, 4), (255, 0, 0, 0), np.uint8)
    assert set(thumbnails(picture(rgba))[:, :256].ravel()) == {153, 204}


def test_slices_have_true_proportions():
    shown = thumbnails(scan(np.ones((4, 32, 128), "f4"), spacing=(1, 2, 8)))
    white = [(shown[:, column * STEP :][:, :256] == 255).all(axis=2) for column in range(3)]
    assert [(mask.any(axis=1).sum(), mask.any(axis=0).sum()) for mask in white] == [
        (128, 256),
        (64, 256),
        (64, 128),
    ]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, 1), (1, -1, -1)])
def test_anatomy_is_upright_however_it_is_stored(order, signs):
    ras = np.zeros((9, 9, 9), "f4")
    ras[4:, 4:, 4:] = 0.5  # right, anterior and superior
    stored = ras.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, order] * signs
    shown = thumbnails(scan(stored.T, affine=affine))
    for column in range(3):
        assert shown[[30, 230]][:, [column * STEP + 30, column * STEP + 230], 0].tolist() == [
            [0, 255],
            [0, 0],
        ]


def test_one_hot_voxel_does_not_darken_the_rest():
    volume = noise(33, 33, 33).astype("f4")
    volume[16, 16, 16], volume[16, 0, 0] = 1e9, np.nan
    assert 100 < thumbnails(scan(volume))[:, :256].mean() < 150


def test_label_maps_are_coloured_and_scans_are_not():
    def colours(volume, **fields):
        return np.unique(thumbnails(scan(volume, **fields))[:, :256].reshape(-1, 3), axis=0)

    stripes = np.broadcast_to(np.arange(32, dtype="u1") // 4, (32, 32, 32))
    assert len(colours(stripes)) == 8
    assert np.ptp(colours(stripes), axis=1)[1:].min() > 60
    assert not np.ptp(colours(noise(32, 32, 32)), axis=1).any()
    assert np.ptp(colours(noise(32, 32, 32), labels=True), axis=1).all()


@pytest.mark.parametrize("axes", ["X", "YXQ", "XYZ", "ZCYX", "QQZYX", "CZYXS"])
@pytest.mark.parametrize("dtype", ["?", "i8", "f2", "c8"])
def test_any_image_gets_a_row_under_any_name(axes, dtype):
    image = resizecli.open(noise(*[3] * len(axes)).astype(dtype), axes=axes)
    shown = internals.preview_sheet([("caf\udce9\n" * 30, internals.with_header(image, colour=None))] * 2)
    assert (shown.dtype, shown.shape[1:]) == (np.uint8, (800, 3))
    np.testing.assert_array_equal(*np.split(shown[:-8], 2))


def test_slices_are_taken_from_a_stream():
    array = noise(2, 5, 3, 6, 7)
    image = internals.streamed(resizecli.open(array, axes="TZCYX"), lambda: iter(np.array_split(array.ravel(), 11)))
    first, second = internals.preview_slices(image, [{"T": 1, "Z": 2}, {"T": 0, "X": 3}])
    np.testing.assert_array_equal(first, array[1, 2])
    np.testing.assert_array_equal(second, array[0, ..., 3])


def test_a_stream_is_never_held_whole():
    plane = noise(400, 400)
    volume = np.broadcast_to(plane, (600, 400, 400))
    image = internals.streamed(resizecli.open(volume, axes="ZYX"), lambda: (plane.copy() for _ in range(600)))
    internals.preview_sheet([("name", image)])  # loads the kernels
    tracemalloc.start()
    internals.preview_sheet([("name", image)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volume.nbytes / 2


def test_slices_go_through_a_lesion_and_it_is_drawn_over_its_scan():
    labels = np.zeros((32, 32, 32), "u1")
    labels[2:6, 2:6, 2:6] = 1
    resizecli.open(labels, axes="ZYX").save("in/labels/1.nrrd")
    alone = thumbnails("in/labels/1.nrrd")
    assert [(alone[:, column * STEP :][:, :256, 2] > 200).sum() for column in range(3)] == [32 * 32] * 3

    resizecli.open(noise(32, 32, 32), axes="ZYX").save("in/images/1.nrrd")
    run("preview", "in", "-r", "-o", "sheet.png", "--overwrite")
    over = load_picture("sheet.png")[-264:-8, LEFT:][:, :256]
    np.testing.assert_array_equal(np.ptp(over, axis=2) > 0, alone[:, :256, 2] > 200)
    assert over[100:].std() > 20


@pytest.mark.parametrize(("window", "greys"), [("40/400", [0, 102, 255]), ("auto", [0, 128, 255])])
def test_a_window_shows_real_values(window, greys):
    volume = np.repeat([-1000.5, 0, 1000.5], 8) * np.ones((24, 24, 1), "f4")
    run("preview", scan(volume), "-o", "sheet.png", "--window", window)
    assert load_picture("sheet.png")[TOP + 100, LEFT:][[40, 128, 216], 0].tolist() == greys
