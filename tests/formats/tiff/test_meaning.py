"""Values that are not intensities, axes that are not space, and tags that count pixels."""

import numpy as np
import PIL.Image
import pytest
import tifffile

import resizecli
from resizecli import ResizeError, imresize
from tests.formats.internals import load
from tests.formats.tiff.helpers import noise, resized
from tests.support import CORPUS, needs_shared


def tags_of(path):
    with tifffile.TiffFile(path) as tiff:
        return {tag.code: tag.value for tag in tiff.pages.first.tags}


def pages_of(path):
    with tifffile.TiffFile(path) as tiff:
        return [page.asarray() for page in tiff.pages]


@pytest.mark.parametrize(
    ("dtype", "text", "marker"),
    [("int16", "-9999", -9999), ("float32", "nan", np.nan), ("float32", "-3.40282e+38", np.finfo("f4").min)],
)
def test_gdals_nodata_is_honoured_and_kept(path, out, dtype, text, marker):
    heights = np.full((36, 36), 100, dtype)
    heights[:, 17:] = marker
    tifffile.imwrite(path, heights, extratags=[(42113, "s", 0, text, True)])
    resized(path, out, {"pyramid": True, "chunks": 16}, scale=2 / 3)
    with tifffile.TiffFile(out) as tiff:
        assert len(tiff.pages) == 2
        for page in tiff.pages:
            np.testing.assert_array_equal(np.unique(page.asarray()), np.unique(heights))
            np.testing.assert_equal(float(page.tags[42113].value), float(marker))


@pytest.mark.parametrize("text", ["-9999", "1.5", "none"])
def test_a_nodata_value_that_the_type_lacks_marks_nothing(path, text):
    tifffile.imwrite(path, noise(6, 8), extratags=[(42113, "s", 0, text, True)])
    assert load(path).nodata is None


def geotiff(path, raster_type, *tags, orientation=1):
    keys = (1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633)
    tags = [(code, "d", len(values), values, True) for code, values in tags]
    tags += [(34735, "H", len(keys), keys, True), (274, "H", 1, orientation, True)]
    tifffile.imwrite(path, noise(40, 60), extratags=tags, metadata=None)


SCALED = ((33550, (10, 20, 0)), (33922, (0, 0, 0, 5000, 9000, 0)))


# The region starts 8 columns and 4 rows in. A point's coordinates are those of the first pixel's centre.
@pytest.mark.parametrize(("raster_type", "corner"), [(1, (5080, 8920)), (2, (5095, 8890))])
@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif"])
def test_a_map_stays_in_its_place(path, name, raster_type, corner):
    geotiff(path, raster_type, *SCALED)
    assert resized(path, path.with_name(name), region="40x32+8+4", scale="1/4") == []
    tags = tags_of(path.with_name(name))
    assert (tags[33550], tags[33922], tags[34735]) == ((40, 80, 0), (0, 0, 0, *corner, 0), tags_of(path)[34735])


def test_a_turned_map_gets_a_matrix(path, out):
    geotiff(path, 1, *SCALED, orientation=3)
    resized(path, out, scale="1/2")
    assert tags_of(out)[34264][:8] == (-20, 0, 0, 5600, 0, 40, 0, 8200)
    assert 33550 not in tags_of(out)


def test_matrices_control_points_and_polynomials_follow(path, out):
    matrix, polynomials = (3, 4, 0, 100, 4, -3, 0, 200, *[0] * 7, 1), np.arange(92.0)
    geotiff(path, 1, (34264, matrix), (33922, (10, 20, 0, 1, 2, 0, 60, 40, 0, 3, 4, 0)), (50844, polynomials))
    resized(path, out, region="50x40+10+0", scale="1/2")
    tags = tags_of(out)
    assert tags[34264][:8] == (6, 8, 0, 130, 8, -6, 0, 240)
    assert tags[33922] == (0, 10, 0, 1, 2, 0, 25, 20, 0, 3, 4, 0)
    assert tags[50844][:10] == (0, 1, 0.75, -3.75, 4, 5, 6, 3.5, 4, 9)


def test_gdals_statistics_go_and_its_scale_stays(path, out):
    items = '<Item name="STATISTICS_MEAN" sample="0">3</Item><Item name="SCALE" sample="0" role="scale">0.1</Item>'
    tifffile.imwrite(path, noise(6, 8), extratags=[(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)])
    assert resized(path, out, {"keep_metadata": True}, scale=2) == ["metadata-dropped"]
    assert tags_of(out)[42112] == '<GDALMetadata><Item name="SCALE" sample="0" role="scale">0.1</Item></GDALMetadata>'


def test_map_coordinates_are_a_location_that_other_formats_lose(path, out):
    geotiff(path, 1, *SCALED)
    for option in ("strip", "strip_location"):
        resized(path, out, {option: True}, scale=2)
        assert not {33550, 33922, 34735} & tags_of(out).keys()
    assert "metadata-dropped" in resized(path, out.with_suffix(".png"), scale=2)


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif"])
@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None}])
def test_the_label_mark_is_kept(path, name, options):
    tifffile.imwrite(path, (noise(5, 12, 12) > 128).astype(np.uint8) * 90, **options)
    resized(path, path.with_name(name), scale=2, labels=True, axes="ZYX")
    again = resizecli.open(path.with_name(name))
    assert again.labels
    assert set(np.asarray(again.resize(scale=0.7, axes="ZYX")).ravel()) == {0, 90}


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("sizes", [[(30, 40)] * 4, [(30, 40), (40, 30), (60, 80)]])
def test_a_documents_pages_are_resized_each_by_itself(path, out, sizes, metadata):
    pages = [noise(*size) // (number + 1) for number, size in enumerate(sizes)]
    with tifffile.TiffWriter(path) as tiff:
        for page in pages:
            tiff.write(page, subfiletype=2, resolution=(250, 250), metadata=metadata)
    assert resized(path, out, fit=20) == []
    for page, result in zip(pages, pages_of(out), strict=True):
        np.testing.assert_array_equal(result, imresize(page, 20 / max(page.shape)))
    assert (load(out).size, load(out).metadata.dpi) == ({"X": 20, "Y": 15}, (250, 250))


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_that_differ_make_no_array(path, out, metadata):
    tifffile.imwrite(path, noise(20, 30), metadata=metadata)
    tifffile.imwrite(path, noise(10, 8, 3), metadata=metadata, append=True)
    resized(path, out, scale="1/2")
    assert [page.shape for page in pages_of(out)] == [(10, 15), (5, 4, 3)]
    for name in ("out.png", "out.ome.tif"):
        with pytest.raises(ResizeError, match=r"its pages (or scenes )?differ"):
            resized(path, path.with_name(name), scale="1/2")


@needs_shared
def test_a_real_document(out):
    resized(CORPUS / "tiff/multipage.tiff", out, scale="1/2")
    found = [(page.shape, page[0, 0].tolist()) for page in pages_of(out)]
    assert found == [((5, 5, 3), [0, 128, 0]), ((5, 5, 3), [255, 0, 0]), ((10, 10, 3), [0, 0, 255])]


def test_unnamed_pages_are_not_blended_unasked(path, out):
    tifffile.imwrite(path, noise(6, 8, 8), metadata=None)
    with pytest.raises(resizecli.ResizeError, match="axes='ZYX'"):
        resizecli.open(path).resize(scale="1/2")
    assert resized(path, out, scale=(0.5, 0.5, 1)) == []
    assert resizecli.open(path, axes="CYX").resize(scale="1/2").shape == (6, 4, 4)
    tifffile.imwrite(path, noise(6, 8, 8), metadata={"axes": "ZYX"})
    assert resized(path, out, scale="1/2") == []


def test_separate_samples_are_named_as_they_are_stored(path):
    tifffile.imwrite(path, noise(3, 8, 10), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(resizecli.open(path, axes="ZYX"), noise(3, 8, 10))


def test_infrared_is_a_fourth_band_and_never_alpha(path, out):
    bands = noise(12, 16, 4)
    tifffile.imwrite(path, bands, photometric="rgb", extrasamples=["unspecified"])
    assert resized(path, out, scale="1/2") == []
    np.testing.assert_array_equal(tifffile.imread(out), imresize(bands, 0.5))
    assert (tags_of(out)[262], tags_of(out)[338]) == (2, (0,))
    assert "channels-dropped" in resized(path, out.with_suffix(".png"), scale="1/2")
    with PIL.Image.open(out.with_suffix(".png")) as picture:
        np.testing.assert_array_equal(picture, imresize(bands[..., :3], 0.5))


@pytest.mark.parametrize("shape", [(4, 8, 12), (8, 12)])
def test_itk_finds_the_new_spacing(path, out, shape):
    sitk = pytest.importorskip("SimpleITK")
    image = sitk.GetImageFromArray(noise(*shape))
    image.SetSpacing((0.127, 0.5, 1)[: len(shape)])  # which is 200 dpi
    sitk.WriteImage(image, path)
    assert resized(path, out, scale="1/2") == []
    result = sitk.ReadImage(out)
    assert result.GetSize() == (6, 4, 2)[: len(shape)]
    assert result.GetSpacing()[:2] == pytest.approx((0.254, 1))
    assert resizecli.open(out).spacing[:2] == pytest.approx((0.254, 1))


@pytest.mark.parametrize("options", [{"metadata": None}, {}, {"imagej": True}])
def test_a_stacks_resolution_is_its_spacing(path, out, options):
    tifffile.imwrite(path, noise(6, 8, 12), resolution=(500, 250), resolutionunit="centimeter", **options)
    resized(path, out, scale="1/2", axes=None if options.get("imagej") else "ZYX")
    with tifffile.TiffFile(out) as tiff:
        assert tiff.pages.first.get_resolution("centimeter") == pytest.approx((250, 125))


@pytest.mark.parametrize(("shape", "dpi"), [((8, 12, 3), 300), ((8, 12, 3), 2711), ((6, 8, 12), 72)])
def test_a_print_size_stays(path, out, shape, dpi):
    tifffile.imwrite(path, noise(*shape), resolution=(dpi, dpi), resolutionunit="inch", metadata=None)
    resized(path, out, scale="1/2", axes="YXS" if shape[-1] == 3 else "ZYX")
    assert (load(out).geometry, load(out).metadata.dpi) == (None, (dpi, dpi))


def test_a_fax_keeps_its_shape_on_paper(path, out):
    first, *others = (PIL.Image.new("1", (200, 100), shade) for shade in (0, 1, 0))
    first.save(path, compression="group4", dpi=(200, 100), save_all=True, append_images=others)
    resized(path, out, size=(50, 50))
    assert [page.mean() for page in pages_of(out)] == [0, 255, 0]
    across, down = load(out).metadata.dpi
    assert 50 / across == pytest.approx(50 / down)


def test_stage_positions_go_with_a_crop(path, out):
    planes = {"PositionX": [5.0, 5.0], "PositionY": [7.0, 7.0], "DeltaT": [0.0, 2.0]}
    tifffile.imwrite(path, noise(2, 16, 16), ome=True, metadata={"axes": "TYX", "Plane": planes})
    assert resized(path, out, scale="1/2") == []
    assert "PositionX" in tifffile.tiffcomment(out)
    assert resized(path, out, region="8x8+4+4") == ["metadata-dropped"]
    assert ("PositionX" in tifffile.tiffcomment(out), "DeltaT" in tifffile.tiffcomment(out)) == (False, True)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "furlong"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeXUnit": "reference frame"}},
    ],
)
def test_an_unknown_unit_is_told(path, options):
    tifffile.imwrite(path, noise(8, 8), **options)
    image = resizecli.open(path)
    assert (image.spacing, [note.code for note in image.notes]) == (None, ["unusual-unit"])


def test_gdals_copy_of_exif_loses_its_pixel_counts_and_its_place(path, out):
    items = ('name="EXIF_GPSLatitude"', 'name="EXIF_PixelXDimension"', 'name="DESCRIPTION" role="description"')
    text = "".join(f"<Item {item}>8</Item>" for item in items)
    tifffile.imwrite(path, noise(6, 8), extratags=[(42112, "s", 0, f"<GDALMetadata>{text}</GDALMetadata>", True)])
    for strip, kept in ((False, [True, False, True]), (True, [False, False, True])):
        resized(path, out, {"keep_metadata": True, "strip_location": strip}, scale=2)
        assert [item in tags_of(out)[42112] for item in items] == kept
