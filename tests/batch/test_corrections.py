"""--axes and --input-spacing, in place of what a file says."""

from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

import resizecli
from resizecli import ResizeError, imresize
from tests.support import noise, save_picture

DATA = noise((5, 12, 16), "uint16")
TURNED = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])


def write_source(kind):
    """Write DATA with a wrong spacing, and with its first axis as z."""
    if kind == "imagej":
        fields = {"axes": "ZYX", "unit": "inch", "spacing": 7}
        tifffile.imwrite("in.tif", DATA, imagej=True, resolution=(72, 72), metadata=fields)
    elif kind == "ome":
        sizes = {f"PhysicalSize{axis}": 7 for axis in "XYZ"}
        tifffile.imwrite("in.ome.tif", DATA, metadata={"axes": "ZYX", **sizes})
    elif kind == "pages":
        tifffile.imwrite("in.tif", DATA, metadata=None)
    elif kind == "nii":
        nibabel.Nifti1Image(DATA.T, TURNED).to_filename("in.nii")
    else:
        resizecli.open(DATA.T, affine=TURNED).save(f"in.{kind}")
    return next(Path().glob("in.*")).name


@pytest.mark.parametrize("kind", ["imagej", "ome", "pages", "nii", "nrrd", "mha", "mgz"])
def test_the_output_has_the_given_spacing(command, kind):
    name = write_source(kind)
    (record,) = command(f"resize {name} -o out --input-spacing 0.5x0.25x2 --spacing 1x1x2 --json").records
    assert record["recipe"]["input_spacing"] == [0.5, 0.25, 2]
    result = resizecli.open(f"out/{name}")
    assert result.size == (8, 3, 5)
    assert result.spacing == pytest.approx((1, 1, 2))


@pytest.mark.parametrize("kind", ["nii", "nrrd", "mha", "mgz"])
def test_a_new_spacing_keeps_the_origin_and_directions(command, kind):
    name = write_source(kind)
    command(f"resize {name} -o out --input-spacing 1xx0.5")
    expected = [[0, -2, 0, 10], [1, 0, 0, -20], [0, 0, 0.5, 30], [0, 0, 0, 1]]
    assert np.allclose(resizecli.open(f"out/{name}").affine, expected, atol=1e-5)
    if kind == "nii":
        assert np.allclose(nibabel.load("out/in.nii").get_qform(), expected, atol=1e-5)


@pytest.mark.parametrize("letters", ["CYX", "TYX"])
@pytest.mark.parametrize("kind", ["imagej", "ome", "pages", "nii", "nrrd"])
def test_an_axis_that_is_not_space_is_left_alone(command, kind, letters):
    name = write_source(kind)
    (record,) = command(f"resize {name} -o out --axes {letters} --scale 1/2 --dtype float32 --json").records
    assert (record["size"][:2], record["recipe"]["axes"]) == ([8, 6], letters)
    assert not any("--axes" in note for note in record["notes"])
    result = resizecli.open(f"out/{name}")
    assert result.size[:2] == (8, 6)
    assert result.size[2:] in ((), (1,))
    samples = np.asarray(result)
    planes = np.moveaxis(samples, [result.axes.index(axis) for axis in "YX"], [-2, -1]).reshape(5, 6, 8)
    assert np.allclose(planes, imresize(DATA.astype(float), 0.5, axes=(1, 2)), atol=0.1)


@pytest.mark.parametrize("order", "CF")
def test_an_arrays_axes_are_named_as_it_is_indexed(command, order):
    np.save("in.npy", np.asarray(DATA, order=order))
    command("resize in.npy -o out.npy --axes cyx --size 8x6")
    expected = imresize(DATA, size=(6, 8), axes=(1, 2))
    assert np.array_equal(np.load("out.npy"), expected)
    assert np.array_equal(resizecli.open("in.npy", axes="CYX").resize(size=(8, 6)), expected)
    assert np.array_equal(resizecli.open(np.load("in.npy")).resize(size=(8, 6), axes="CYX"), expected)
    assert "16x12, uint16, axes CYX (5, 12, 16)" in command("info in.npy --axes CYX").output


def test_planes_that_were_stored_as_colours_can_be_z(command):
    tifffile.imwrite("in.tif", DATA[:3], photometric="rgb", planarconfig="separate")
    image = resizecli.open("in.tif", axes="ZYX")
    assert image.size == (16, 12, 3)
    assert np.array_equal(image, DATA[:3])


def test_frames_become_slices_whose_spacing_is_unknown(command):
    tifffile.imwrite("in.tif", DATA, imagej=True, resolution=(2, 2), metadata={"axes": "TYX", "unit": "mm"})
    assert resizecli.open("in.tif", axes="ZYX").spacing == (0.5, 0.5, None)
    command("resize in.tif -o out.tif --axes ZYX --input-spacing xx3")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("ZYX", 3)


def test_a_reference_keeps_its_own_axes_and_spacing(command):
    nibabel.Nifti1Image(DATA.T, TURNED).to_filename("reference.nii")
    nibabel.Nifti1Image(DATA.T, TURNED).to_filename("in.nii")
    command("resize in.nii -o out.nii --like reference.nii --input-spacing 9")
    assert np.allclose(nibabel.load("out.nii").affine, TURNED)


def test_a_pictures_wrong_resolution_is_not_repeated(command):
    save_picture(Path("in.png"), DATA[0], dpi=(72, 72))
    command("resize in.png -o out.png --input-spacing 0.1 --spacing 0.2")
    with PIL.Image.open("out.png") as picture:
        assert (picture.size, picture.info.get("dpi")) == ((8, 6), None)


@pytest.mark.parametrize(
    ("given", "status", "words"),
    [
        ("--axes ZYX", 1, "stored shape (12, 16)"),
        ("--axes YY", 2, "repeat only Q"),
        ("--axes ZX", 2, "must name X"),
        ("--axes SYX", 2, "last axis"),
        ("--input-spacing 1x1x2", 1, "has 3 values"),
        ("--input-spacing 0,5", 2, "ambiguous"),
        ("--input-spacing 0", 2, "greater than 0"),
    ],
)
def test_what_does_not_fit_is_refused(command, given, status, words):
    save_picture(Path("in.png"), DATA[0])
    assert words in command(f"resize in.png -o out.png --scale 2 {given}", status=status).messages


def test_only_the_first_resize_may_correct_the_file():
    with pytest.raises(ResizeError, match="first resize"):
        resizecli.open(DATA[0]).resize(scale=2).resize(scale=2, input_spacing=1)
