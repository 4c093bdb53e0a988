"""A validity mask, inside a TIFF or in a .msk beside any picture, marks missing data."""

import numpy as np
import pytest
import tifffile

import resizecli
from resizecli import imresize
from tests.support import load_picture, noise, run, save_picture

VALID = np.add.outer(np.arange(48), np.arange(64)) > 40


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def masked_tiff(array, valid=VALID, name="a.tif", **options):
    with tifffile.TiffWriter(name) as tiff:
        tiff.write(array, **options)
        tiff.write(valid, photometric="mask", subfiletype=4, tile=options.get("tile"))
    return name


def pages(name):
    with tifffile.TiffFile(name) as tiff:
        return [page.asarray() for page in tiff.pages]


def is_valid(share):
    return share >= 0.5 - 1e-6


@pytest.mark.parametrize(
    ("dtype", "shape"), [("u1", (48, 64, 3)), ("u1", (48, 64)), ("i2", (48, 64)), ("f4", (48, 64))]
)
@pytest.mark.parametrize("padding", ["symmetric", "wrap"])
def test_masked_samples_have_no_weight(dtype, shape, padding):
    array, weights = noise(shape, dtype), VALID.reshape(48, 64, *[1] * (len(shape) - 2)) * np.ones(shape)
    assert "note" not in run("resize", masked_tiff(array), "-o", "b.tif", "--scale", 0.5, "--padding", padding).stderr
    result, mask = pages("b.tif")

    def halved(values):
        return imresize(values, 0.5, padding=padding)

    share = halved(weights)
    assert np.array_equal(mask, is_valid(halved(VALID * 1.0)))
    touched = np.isnan(halved(np.where(weights, 0, np.nan)))
    assert np.array_equal(result[~touched], halved(array)[~touched])
    edge = touched & is_valid(share)
    expected = halved(array * weights)[edge] / share[edge]
    limits = np.finfo(dtype) if dtype == "f4" else np.iinfo(dtype)
    np.testing.assert_allclose(result[edge], expected.clip(limits.min, limits.max), atol=0.501)


@pytest.mark.parametrize(
    "options",
    [
        "--scale 0.4",
        "--scale 1.5 --linear-light",
        "--scale 0.4 --labels",
        "--scale 0.4 --dtype uint16",
        "--scale 0.4 --colour grey --clamp",
        "--scale 0.4 --window auto",
        "--scale 0.4 --nodata 3",
        "--scale 0.4 --match pillow",
        "--scale 0.4 --kernel nearest",
        "--scale 0.5 --region 40x30+9+7 --canvas 30x20",
        "--scale 0.5 --argmax",
    ],
)
def test_what_lies_under_the_mask_does_not_matter(options):
    results = []
    for seed in (1, 2):
        array = np.where(VALID[..., None], noise((48, 64, 3), "u1") // 4 + 50, noise((48, 64, 3), "u1", seed))
        run("resize", masked_tiff(array), "-o", "b.tif", "--overwrite", *options.split())
        result, mask = pages("b.tif")
        assert 0.3 < mask.mean() < 0.9
        results.append(result[mask])
    assert np.array_equal(*results)


def test_the_mask_follows_a_turn_a_crop_and_a_canvas():
    array = np.where(VALID, 200, 0).astype("u1")
    image = resizecli.open(masked_tiff(array, extratags=[(274, "H", 1, 6)]))
    image.resize(region="30x40+15+2", canvas=(36, 44), labels=False).save("b.tif")
    result, mask = pages("b.tif")
    assert np.array_equal(mask, result == 200)
    assert np.array_equal(mask[2:-2, 3:-3], np.rot90(VALID, -1)[2:42, 15:45])
    image.resize(canvas=(50, 66), fill=9, labels=False).save("c.tif")
    assert pages("c.tif")[1][0].all()


def test_a_mask_goes_into_a_msk_file_and_is_read_from_one(tmp_path):
    run("resize", masked_tiff(np.where(VALID, 200, 0).astype("u1")), "-o", "in/b.png", "--scale", 0.5, "--no-labels")
    assert "passed over" not in run("resize", "in", "-o", "out", "--scale", 0.5, "--no-labels").stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["b.png", "b.png.msk"]
    (mask,) = pages("out/b.png.msk")
    assert (np.unique(mask).tolist(), np.array_equal(load_picture("out/b.png"), mask // 255 * 200)) == ([0, 255], True)


def test_nodata_none_ignores_the_mask():
    array = noise((48, 64), "u1")
    run("resize", masked_tiff(array), "-o", "b.tif", "--scale", 0.5, "--nodata", "none")
    assert np.array_equal(pages("b.tif"), [imresize(array, 0.5)])


def test_the_bytes_do_not_depend_on_the_budget(tmp_path):
    valid = np.kron(noise((30, 30), bool), np.ones((70, 70), bool))
    masked_tiff(noise(valid.shape, "u1"), valid, tile=(256, 256))
    run("resize", "a.tif", "-o", "b.tif", "--scale", 0.3)
    run("resize", "a.tif", "-o", "c.tif", "--scale", 0.3, "--max-memory", "150M")
    assert (tmp_path / "b.tif").read_bytes() == (tmp_path / "c.tif").read_bytes()


def test_each_level_of_a_pyramid_has_a_mask():
    source = masked_tiff(np.where(VALID, 200, 0).astype("u1"))
    run("resize", source, "-o", "b.tif", "--scale", 1, "--pyramid", "--chunks", 16, "--no-labels")
    levels = pages("b.tif")
    assert [level.shape for level in levels[::2]] == [(48, 64), (24, 32), (12, 16)]
    assert all(np.array_equal(level, mask * 200) for level, mask in zip(levels[::2], levels[1::2], strict=True))


def test_a_mask_of_another_size_is_refused(tmp_path):
    save_picture(tmp_path / "a.png", noise((8, 8), "u1"))
    tifffile.imwrite("a.png.msk", np.ones((4, 4), "u1"))
    assert "a.png.msk: this mask has another size" in run("resize", "a.png", "-o", "b", "--scale", 2, status=1).stderr


@pytest.mark.parametrize("is_internal", [True, False])
@pytest.mark.parametrize("output", ["b.tif", "b.ome.tif", "b.png", "b.jpg"])
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_gdal_reads_the_mask(is_internal, output):
    rasterio = pytest.importorskip("rasterio")
    profile = {"driver": "GTiff", "width": 64, "height": 48, "count": 3, "dtype": "uint8"}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), rasterio.open("a.tif", "w", **profile) as file:
        file.write(noise((3, 48, 64), "u1"))
        file.write_mask(VALID)
        file.build_overviews([2])
    run("resize", "a.tif", "-o", output, "--scale", 0.5, "--draft")
    with rasterio.open(output) as file:
        assert np.array_equal(file.read_masks(), [is_valid(imresize(VALID * 1.0, 0.5)) * 255] * 3)
