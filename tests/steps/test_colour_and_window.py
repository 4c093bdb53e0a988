"""`colour` against each library's own conversion, and `window` against its formula."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

import resizecli
from resizecli import ResizeError, imresize3
from tests.support import load_picture, noise

RGB = noise((150, 200, 3), "u1")


@pytest.mark.parametrize("wanted", ["RGB", "L"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "CMYK"])
def test_colour_as_pillow_converts(mode, wanted):
    original = PIL.Image.frombytes(mode, (200, 150), noise((150, 200, len(mode)), "u1").tobytes())
    result = resizecli.open(original).resize(colour={"RGB": "rgb", "L": "grey"}[wanted], match="pillow")
    np.testing.assert_array_equal(result, original.convert(wanted), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_grey_as_opencv_converts(dtype):
    cv2 = pytest.importorskip("cv2")
    array = noise(RGB.shape, dtype)
    result = resizecli.open(array, axes="YXS").resize(colour="grey", match="opencv")
    np.testing.assert_array_equal(result, cv2.cvtColor(array, cv2.COLOR_RGB2GRAY), strict=True)


def test_grey_as_torchvision_converts():
    torch = pytest.importorskip("torch")
    red, green, blue = torch.from_numpy(RGB).unbind(-1)
    expected = (0.2989 * red + 0.587 * green + 0.114 * blue).to(torch.uint8)
    np.testing.assert_array_equal(resizecli.open(RGB, axes="YXS").resize(colour="grey", match="torch"), expected)


def test_grey_is_otherwise_the_y_of_yiq_as_in_matlab():
    weights = np.linalg.inv([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.106, 1.703]])[0]
    np.testing.assert_array_equal(resizecli.open(RGB).resize(colour="grey"), np.floor(RGB @ weights + 0.5))


def test_colours_change_after_a_shrink_and_before_an_enlargement():
    def grey(array):
        return np.asarray(resizecli.open(array).resize(colour="grey"))

    shrunk, enlarged = (
        np.asarray(resizecli.open(RGB, axes="YXS").resize(scale=scale, colour="grey")) for scale in (0.3, 1.5)
    )
    np.testing.assert_array_equal(shrunk, grey(resizecli.imresize(RGB, 0.3)))
    np.testing.assert_array_equal(enlarged, resizecli.imresize(grey(RGB), 1.5))


def test_a_matched_library_changes_colours_first():
    theirs = PIL.Image.fromarray(RGB).convert("L").resize((60, 45))
    np.testing.assert_array_equal(resizecli.open(RGB).resize(size=(60, 45), colour="grey", match="pillow"), theirs)


def test_alpha_is_otherwise_flattened_with_a_note():
    result = resizecli.open(PIL.Image.new("RGBA", (2, 2), (0, 100, 200, 51))).resize(colour="rgb")
    assert np.asarray(result)[0, 0].tolist() == [204, 224, 244]
    assert [note.code for note in result.notes] == ["alpha-flattened"]


def scan(slope=1, intercept=0, **fields):
    image = nibabel.Nifti1Image(noise((20, 24, 10), "i2") // 50, np.eye(4))
    image.header.set_slope_inter(slope, intercept)
    for name, value in fields.items():
        image.header[name] = value
    return image


def shown(values, low, high):
    return np.floor(np.clip((values - low) * 255 / (high - low), 0, 255) + 0.5)


@pytest.mark.parametrize("slope", [1, 0.5, -2])
def test_a_window_takes_real_values_and_rounds_once(tmp_path, slope):
    scan(slope, -100).to_filename(tmp_path / "a.nii")
    real, image = nibabel.load(tmp_path / "a.nii").get_fdata(), resizecli.open(tmp_path / "a.nii")
    result = image.resize(scale=0.5, window=(41, 401))
    np.testing.assert_array_equal(result, shown(imresize3(real, 0.5), -159.5, 241.5).astype("u1"), strict=True)
    np.testing.assert_allclose(image.resize(window="auto"), (real - real.min()) * 255 / np.ptp(real), atol=0.501)
    assert np.asarray(image.resize(window="40/400", canvas=30))[0, 0, 0] == 0


def test_a_window_from_a_nifti_header_is_used_up(tmp_path):
    original = scan(cal_min=-100, cal_max=301)
    resizecli.open(original).resize(window="header").save(tmp_path / "a.nii")
    result = nibabel.load(tmp_path / "a.nii")
    np.testing.assert_array_equal(result.dataobj, shown(original.get_fdata(), -100, 301))
    assert (result.header["cal_min"], result.header["cal_max"]) == (0, 0)
    assert resizecli.open(original).resize(scale=0.5).to_nibabel().header["cal_max"] == 301


def test_a_window_from_an_imagej_header_is_used_up(tmp_path):
    array = noise((3, 8, 9), "u1")
    tifffile.imwrite(tmp_path / "a.tif", array, imagej=True, metadata={"axes": "ZYX", "min": 10, "max": 61})
    resizecli.open(tmp_path / "a.tif").resize(window="header").save(tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as result:
        np.testing.assert_array_equal(result.asarray(), shown(array.astype(float), 10, 61))
        assert "max" not in result.imagej_metadata


@pytest.mark.parametrize(("colour", "function"), [("MONOCHROME1", "LINEAR_EXACT"), ("MONOCHROME2", "LINEAR")])
def test_a_window_from_a_dicom_header_is_as_pydicom_applies_it(tmp_path, colour, function):
    pydicom = pytest.importorskip("pydicom")
    from tests.formats.test_dicom import write

    array = noise((30, 40), "u2") // 32
    fields = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": [40, -600], "WindowWidth": [256, 1500]}
    path = write(tmp_path / "a.dcm", array, colour, VOILUTFunction=function, **fields)
    result = resizecli.open(path).resize(window="header")
    expected = (pydicom.pixels.apply_windowing(array.T - 1024.0, pydicom.dcmread(path)) + 1024) * 255 / 65535
    np.testing.assert_allclose(result, 255 - expected if colour == "MONOCHROME1" else expected, atol=0.501)
    assert result.notes == ()


@pytest.mark.parametrize(
    ("region", "index"),
    [("20x24x1+0+0+3", np.s_[:, :, 3]), ("20x1x10+0+5+0", np.s_[:, 5]), ("1x24x10+7+0+0", np.s_[7])],
)
def test_a_slice_of_any_facing_becomes_a_picture(tmp_path, region, index):
    resizecli.open(scan()).resize(region=region, window="40/401").save(tmp_path / "a.png")
    np.testing.assert_array_equal(load_picture(tmp_path / "a.png"), shown(scan().get_fdata()[index].T, -160.5, 240.5))


def test_measurements_have_no_colour_until_they_are_windowed():
    with pytest.raises(ResizeError, match="add window"):
        resizecli.open(scan()).resize(colour="rgb")
    assert resizecli.open(scan()).resize(colour="rgb", window="auto").shape == (20, 24, 10, 3)


@pytest.mark.parametrize("axes", [None, "YXC"])
def test_three_windowed_channels_are_the_colours(tmp_path, axes):
    array = noise((8, 9, 3), "i2") // 50
    image, expected = resizecli.open(array, axes=axes), shown(array, -160.5, 240.5)
    np.testing.assert_array_equal(image.resize(window="40/401", colour="rgb"), expected)
    assert image.resize(window="40/401", colour="grey").shape == (8, 9)
    image.resize(window="40/401").save(tmp_path / "a.png")
    np.testing.assert_array_equal(load_picture(tmp_path / "a.png"), expected)


@pytest.mark.parametrize(("fill", "level"), [(None, 0), ("white", 255)])
def test_bands_are_windowed_and_filled(tmp_path, fill, level):
    array = noise((8, 8, 5), "u2") // 200
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="minisblack", planarconfig="contig")
    result = resizecli.open(tmp_path / "a.tif").resize(window="40/401", canvas=10, fill=fill)
    expected = np.pad(shown(array, -160.5, 240.5), [(1, 1), (1, 1), (0, 0)], constant_values=level)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "axes", "options", "cause"),
    [
        ((2, 8, 9), "u2", "CYX", {"colour": "grey"}, "2 channels are not colours"),
        ((4, 8, 9), "u2", "CYX", {"colour": "rgb", "window": "auto"}, "4 channels are not colours"),
        ((3, 8, 9), "u2", "CYX", {"canvas": 12, "fill": "white"}, "fills only pictures"),
        ((8, 9, 3), "f4", None, {"colour": "grey"}, "add window"),
    ],
)
def test_other_channels_are_not_taken_for_colours(shape, dtype, axes, options, cause):
    with pytest.raises(ResizeError, match=cause):
        resizecli.open(noise(shape, dtype), axes=axes).resize(**options)


def test_no_header_describes_the_values_before_a_window(tmp_path):
    statistic = resizecli.open(scan(intent_code=3, intent_p1=20)).resize(window="auto").to_nibabel()
    assert statistic.header.get_intent() == ("none", (), "")

    array = noise((8, 9), "u1")
    tifffile.imwrite(tmp_path / "a.tif", array, imagej=True, metadata={"cf": 1, "c0": 1, "c2": 3, "vunit": "Gy"})
    header = b"NRRD0005\ntype: uint8\ndimension: 2\nsizes: 9 8\nencoding: raw\nsample units: Gy\nold max: 7\n\n"
    (tmp_path / "a.nrrd").write_bytes(header + array.tobytes())
    for name, words in (("a.tif", (b"vunit", b"cf=", b"c2=")), ("a.nrrd", (b"sample units", b"old max"))):
        resizecli.open(tmp_path / name).resize(window="auto").save(tmp_path / "out" / name)
        assert not [word for word in words if word in (tmp_path / "out" / name).read_bytes()]
