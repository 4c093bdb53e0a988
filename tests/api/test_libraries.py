"""nibabel's, Pillow's and SimpleITK's images, in and out."""

import pickle

import nibabel
import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import pytest

import resizecli
from resizecli import ResizeError, imresize, imresize3
from tests.support import noise, run

AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])
SHAPE = (6, 5, 4)


def scaled():
    image = nibabel.Nifti1Image(noise(SHAPE, "i2"), AFFINE)
    image.header.set_slope_inter(0.5, -1024)
    return image


def series():
    image = nibabel.Nifti1Image(noise((*SHAPE, 3), "f4"), AFFINE)
    image.header.set_xyzt_units("mm", "msec")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    return image


def label_map():
    image = nibabel.Nifti1Image(noise(SHAPE, "u1") % 3 * 50, AFFINE)
    image.header.set_intent("label")
    return image


NIFTIS = {
    "scaled": scaled,
    "series": series,
    "labels": label_map,
    "rgb": lambda: nibabel.Nifti1Image(noise((*SHAPE, 3), "u1").view([(c, "u1") for c in "RGB"])[..., 0], AFFINE),
    "nifti2": lambda: nibabel.Nifti2Image(noise(SHAPE, "f8"), AFFINE),
    "big-endian": lambda: nibabel.Nifti1Image(
        noise(SHAPE, "i2"), AFFINE, nibabel.Nifti1Header(endianness=">"), dtype="i2"
    ),
    "slice": lambda: nibabel.Nifti1Image(noise(SHAPE[:2], "u1"), AFFINE),
    "no affine": lambda: nibabel.Nifti1Image(noise(SHAPE, "u1"), None),
}


@pytest.mark.parametrize("kind", NIFTIS)
def test_nifti_images_give_the_result_of_the_command(kind, tmp_path):
    NIFTIS[kind]().to_filename(tmp_path / "in.nii")
    run("resize", tmp_path / "in.nii", "-o", tmp_path / "out.nii", "--spacing", "1")
    expected, loaded = nibabel.load(tmp_path / "out.nii"), nibabel.load(tmp_path / "in.nii")
    for image in (NIFTIS[kind](), loaded, type(loaded).from_bytes((tmp_path / "in.nii").read_bytes())):
        header = image.header.binaryblock
        small = pickle.loads(pickle.dumps(resizecli.open(image).resize(spacing=1)))
        result = small.to_nibabel()
        assert type(result) is type(expected)
        assert result.header == expected.header
        assert result.header.extensions == expected.header.extensions
        np.testing.assert_array_equal(result.dataobj, expected.dataobj)
        small.save(tmp_path / "ours.nii", overwrite=True)
        assert (tmp_path / "ours.nii").read_bytes() == (tmp_path / "out.nii").read_bytes()
        assert image.header.binaryblock == header


def test_the_array_of_a_nifti_has_real_values(tmp_path, monkeypatch):
    scaled().to_filename(tmp_path / "a.nii.gz")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        opened = resizecli.open(nibabel.load("a.nii.gz"))
    loaded = nibabel.load(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(opened, loaded.get_fdata())
    np.testing.assert_array_equal(resizecli.open(loaded).affine, AFFINE)
    doubled = nibabel.Nifti1Image(loaded.get_fdata() * 2, AFFINE * [[2], [2], [2], [1]], loaded.header)
    np.testing.assert_array_equal(resizecli.open(doubled).to_nibabel().get_fdata(), doubled.get_fdata())
    np.testing.assert_array_equal(resizecli.open(doubled).affine, doubled.affine)
    np.testing.assert_array_equal(resizecli.open(loaded.slicer[::-1, 1:]), loaded.get_fdata()[::-1, 1:])


@pytest.mark.parametrize("name", ["a.mgz", "a.mgh"])
def test_an_mgh_image(name, tmp_path):
    array = noise((*SHAPE, 2), "i2")
    image = nibabel.MGHImage(array, AFFINE)
    image.header["tr"] = 2500
    image.to_filename(tmp_path / name)
    run("resize", tmp_path / name, "-o", tmp_path / "out.nii", "--scale", "2")
    expected = nibabel.load(tmp_path / "out.nii")
    for source in (image, nibabel.load(tmp_path / name)):
        result = pickle.loads(pickle.dumps(resizecli.open(source))).resize(scale=2).to_nibabel()
        np.testing.assert_array_equal(result.dataobj, imresize3(array, 2))
        np.testing.assert_allclose(result.affine, expected.affine, atol=1e-5)
        assert result.header.get_zooms() == expected.header.get_zooms() == (0.75, 1, 1.5, 2.5)


@pytest.mark.parametrize("name", ["a.nii", "a.mgz", "a.img"])
def test_the_file_behind_a_nibabel_image_is_an_input(name, tmp_path):
    kind = {"a.nii": nibabel.Nifti1Image, "a.mgz": nibabel.MGHImage, "a.img": nibabel.AnalyzeImage}[name]
    kind(noise(SHAPE, "i2"), AFFINE).to_filename(tmp_path / name)
    reference = nibabel.load(tmp_path / name)
    small = resizecli.open(noise(SHAPE, "u1"), affine=reference.affine).resize(like=reference)
    with pytest.raises(ResizeError, match="never replaced"):
        small.save(tmp_path / name, overwrite=True)


def test_nibabel_logs_nothing_about_an_odd_header(tmp_path, caplog):
    image = nibabel.Nifti1Image(noise(SHAPE, "u1"), None)
    image.header["pixdim"][:4] = [0, 0, -2, 1]
    image.header["qform_code"] = -1
    (tmp_path / "a.nii").write_bytes(image.header.binaryblock + bytes(4) + image.dataobj.tobytes("F"))
    caplog.set_level("DEBUG", "nibabel.global")
    for source in (image, tmp_path / "a.nii"):
        np.testing.assert_array_equal(resizecli.open(source).to_nibabel().dataobj, image.dataobj)
    assert caplog.messages == []


def picture(mode):
    if mode.startswith("I;16"):
        return PIL.Image.frombytes(mode, (9, 8), noise((8, 9), "u2").tobytes())
    colours = PIL.Image.fromarray(noise((8, 9, 4), "u1"))
    if mode in ("La", "RGBa"):
        return colours.convert(mode.upper()).convert(mode)
    return colours.convert(mode) if mode in ("LA", "RGBA") else colours.convert("RGB").convert(mode)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "I", "F", "I;16"])
def test_pillow_modes_match_pillow(mode):
    small = resizecli.open(picture(mode)).resize(size=(5, 4), match="pillow").to_pillow()
    assert small.mode == mode
    np.testing.assert_array_equal(small, picture(mode).resize((5, 4)))
    small.putpixel((0, 0), small.getpixel((1, 1)))  # it is not read-only


@pytest.mark.parametrize(
    ("mode", "plain"),
    [
        ("1", "L"),
        ("P", "RGB"),
        ("PA", "RGBA"),
        ("La", "LA"),
        ("RGBa", "RGBA"),
        ("RGBX", "RGB"),
        ("YCbCr", "RGB"),
        ("HSV", "RGB"),
        ("I;16B", "I"),
        ("I;16L", "I"),
    ],
)
def test_other_pillow_modes_are_converted(mode, plain):
    image = pickle.loads(pickle.dumps(resizecli.open(picture(mode))))
    np.testing.assert_array_equal(image.to_pillow(), picture(mode).convert(plain))


def test_labels_keep_their_palette_and_its_alpha():
    mask = PIL.Image.fromarray(noise((8, 9), "u1") % 3)
    mask.putpalette([0, 0, 0, 0, 255, 0, 0, 128, 0, 255, 0, 255], "RGBA")
    image = pickle.loads(pickle.dumps(resizecli.open(mask)))
    np.testing.assert_array_equal(image, mask.convert("RGBA"))
    large = image.resize(scale=2, labels=True).to_pillow()
    assert large.mode == "P"
    assert large.getpalette("RGBA") == mask.getpalette("RGBA")
    np.testing.assert_array_equal(large, imresize(np.asarray(mask), 2, labels=True))
    bits = picture("1")
    np.testing.assert_array_equal(
        resizecli.open(bits).resize(scale=1, labels=True), np.asarray(bits.convert("L")) // 255
    )


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_a_pillow_image_is_turned_once_and_keeps_its_profile(suffix, tmp_path):
    exif, path = PIL.Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112] = 6
    profile = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    picture("RGB").save(path, exif=exif, icc_profile=profile)
    with PIL.Image.open(path) as source:
        image, expected = resizecli.open(source), PIL.ImageOps.exif_transpose(source)
        source.paste(0, (0, 0, 4, 4))
    result = image.resize(scale=2).to_pillow()
    assert result.size == (16, 18)
    np.testing.assert_array_equal(result, imresize(np.asarray(expected), 2))
    assert result.getexif().get(0x0112, 1) == 1
    assert result.info["icc_profile"] == profile


def test_what_pillow_cannot_hold_is_refused():
    for array, axes in [(noise(SHAPE, "u1"), "XYZ"), (noise((4, 4, 3), "u2"), "YXS"), (noise((4, 4), "f8"), "YX")]:
        with pytest.raises(ResizeError, match="Pillow"):
            resizecli.open(array, axes=axes).to_pillow()


@pytest.mark.parametrize(
    ("shape", "dtype", "is_vector"),
    [
        ((6, 8), "f4", False),
        ((6, 8, 3), "u1", True),
        ((4, 6, 8), "i2", False),
        ((4, 6, 8, 2), "f4", True),
        ((3, 4, 6, 8), "f8", False),
        ((1, 6, 8), "u2", False),
        ((1, 4, 6, 8), "u1", False),
        ((6, 8, 1), "u1", True),
    ],
)
def test_simpleitk_images(shape, dtype, is_vector):
    sitk = pytest.importorskip("SimpleITK")
    array = noise(shape, dtype)
    image = sitk.GetImageFromArray(array, isVector=is_vector)
    rank = image.GetDimension()
    space, direction = min(rank, 3), np.eye(rank)
    direction[:space, :space] = np.linalg.qr(noise((space, space), "f8"))[0]
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing([0.5, 0.75, 2, 1.5][:rank])
    image.SetOrigin([10, -20, 30, 7][:rank])
    opened = resizecli.open(image)
    index = [3, 1, 0, 0][:rank]
    lps = [*image.TransformIndexToPhysicalPoint(index), 0][:3]
    np.testing.assert_allclose((opened.affine @ [3, 1, 0, 1])[:3] * [-1, -1, 1], lps)

    result = pickle.loads(pickle.dumps(opened.resize(scale=(0.5, 0.5, 1)[:space]))).to_simpleitk()
    assert result.GetSize() == (4, 3, *image.GetSize()[2:])
    expected = imresize(array, 0.5, axes=(rank - 2, rank - 1), dtype="f8")
    if array.dtype.kind == "f":
        np.testing.assert_allclose(sitk.GetArrayFromImage(result), expected, atol=1e-4)
    assert result.GetNumberOfComponentsPerPixel() == image.GetNumberOfComponentsPerPixel()
    for index in ([0, 0, 0, 0], [3, 1, 2, 1]):
        position = [2 * index[0] + 0.5, 2 * index[1] + 0.5, *map(float, index[2:rank])]
        np.testing.assert_allclose(
            result.TransformIndexToPhysicalPoint(index[:rank]), image.TransformContinuousIndexToPhysicalPoint(position)
        )
    image[[0] * rank] = image[[1] + [0] * (rank - 1)]
    np.testing.assert_array_equal(sitk.GetArrayFromImage(opened.to_simpleitk()).ravel(), array.ravel())


def test_to_simpleitk_equals_what_it_reads_from_the_file(tmp_path):
    sitk = pytest.importorskip("SimpleITK")
    vectors = nibabel.Nifti1Image(noise((*SHAPE, 1, 3), "f4"), AFFINE)
    vectors.header.set_intent("vector")
    for source in (scaled(), series(), NIFTIS["rgb"](), vectors):
        source.to_filename(tmp_path / "a.nii")
        ours, theirs = resizecli.open(tmp_path / "a.nii").to_simpleitk(), sitk.ReadImage(tmp_path / "a.nii")
        np.testing.assert_array_equal(sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(theirs))
        for fact in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
            np.testing.assert_allclose(getattr(ours, fact)(), getattr(theirs, fact)(), atol=1e-6)


def test_images_without_usable_samples_are_refused(tmp_path):
    (tmp_path / "a.nii").write_bytes(series().to_bytes()[:600])
    for image in (nibabel.load(tmp_path / "a.nii"), nibabel.GiftiImage(), PIL.Image.new("L", (0, 4))):
        with pytest.raises(ResizeError):
            np.asarray(resizecli.open(image))
    sitk = pytest.importorskip("SimpleITK")
    for image in (sitk.Image(), sitk.Image([4, 4], sitk.sitkLabelUInt8)):
        with pytest.raises(ResizeError):
            resizecli.open(image)
