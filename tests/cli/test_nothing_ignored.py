"""Whatever is typed has its effect or is refused, and a format that nobody chose loses only resolution."""

import os
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import pytest

import resizecli
from resizecli import imresize
from tests.batch.running import pictures
from tests.support import json_lines, load_picture, noise, run


@pytest.fixture(autouse=True)
def _among_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(pictures(tmp_path, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resize . -o out --fit 20 --fit 40", "--name '{stem}-{width}{ext}'"),
        ("resize 000.png -o a.png --scale 2 --scale 3", "--name '{stem}x{factor}{ext}'"),
        ("resize 000.png -o a.png --scale 2 --format jpg --format png", "name a folder"),
        ("resize 000.png -o a.nii --scale 2 --format nii.gz", "--format nii.gz disagrees"),
        ("resize 000.png -o a.tif --scale 2 --format ome.tif", "--format ome.tif disagrees"),
        ("resize 000.png -o a.pgm --scale 2 --format ppm", "--format ppm disagrees"),
        ("resize . -o out --scale 2 --format mha --name {stem}.mhd", "--format mha disagrees"),
        ("resize . -o out --region 4x4 --region 8x8", "--region is given as both 4x4 and 8x8"),
        ("resize . -o out --scale 2 --colour rgb --color grey", "both rgb and grey"),
        ("resize . -o out --scale 2 -j1 --jobs=2", "both 1 and 2"),
        ("resize . -o out --output other --scale 2", "-o is given as both out and other"),
        ("resize . -o out --scale 2 --labels --no-labels", "--labels and --no-labels cannot"),
        ("resize . -o out --scale 2 --no-antialias --antialias", "--antialias and --no-antialias cannot"),
        ("info 000.png --axes YXS --axes YXC", "given as both"),
        ("preview 000.png -o a.png -o b.png", "given as both"),
        ("compare 000.png 001.png --border 1 --border 2", "given as both"),
        ("blocks split 000.png -o out --block 2x2 --block 4x4", "given as both"),
        ("blocks merge 000.png -o a.png -o b.png --block 2x2", "given as both"),
        ("resize 000.png -o a.png --scale 1/2,1/4", "--scale 1/2x1/4; for two outputs, give --scale 1/2 and"),
        ("resize 000.png -o a.png --scale 50%,25%", "is ambiguous"),
        ("resize 000.png -o a.png --region 4x4 --kernel box", "--kernel applies only with a target"),
        ("resize 000.png -o a.png --canvas 40 --linear-light", "--linear-light applies only with a target"),
        ("compare 000.png 001.png --overwrite", "only with --diff"),
        ("resize 000.png -o out.h5 --scale 2", "for a folder give -o out.h5/"),
        ("resize 000.png -o out.pdf --scale 2", ".pdf files are not written"),
        ("resize 000.png -o out.pgn --scale 2 --dry-run", ".pgn files are not written"),
        ("resize . -o out.stl --stack", ".stl files are not written"),
        ("resize . -o out.PDF --scale 2", ".PDF files are not written"),
        ("resize 000.png 001.png -o out.tif --scale 2", "or add --stack"),
        ("blocks split 000.png -o out.h5 --block 2x2", ".h5 files are not written"),
    ],
)
def test_what_would_be_ignored_is_wrong_usage(arguments, message):
    (line,) = run(*arguments.split(), status=2).stderr.splitlines()
    assert message in line
    assert sorted(os.listdir()) == ["000.png", "001.png"]


def test_jpeg_tiles_take_no_lossless_effort():
    options = ("--chunks", 16, "--quality", 80, "--compression", 9)
    assert "does not apply to the JPEG tiles" in run("resize", "000.png", "-o", "a.tif", *options, status=1).stderr


def test_repeated_formats_and_targets_each_add_outputs():
    formats = ("--format", "png,jpg", "--format", "png")
    run("resize", "000.png", "-o", "out", "--fit", 8, "--fit", 16, *formats, "--name", "{width}{ext}")
    assert sorted(os.listdir("out")) == ["16.jpg", "16.png", "8.jpg", "8.png"]


@pytest.mark.parametrize(
    ("format", "name"),
    [("nifti", "a.nii"), ("nii", "a.NII.GZ"), ("jpg", "a.jpeg"), ("ome.tif", "a.ome.tiff"), ("nrrd", "a.nhdr")],
)
def test_a_name_may_say_more_than_the_format(format, name):
    run("resize", "000.png", "-o", name, "--scale", 2, "--format", format)
    assert Path(name).is_file()


def test_saying_the_same_twice_is_harmless():
    run("resize", "000.png", "-o", "a.jpg", "--fit", 8, "--fit", "8px", "--quality", 80, "--quality", 80, "-qq")
    assert load_picture("a.jpg").shape == (6, 8, 3)


@pytest.mark.parametrize("scale", ["1/2x1/4", "(0.5, 0.25)", (0.5, 0.25)])
def test_a_scale_for_each_axis_can_still_be_given(scale):
    assert resizecli.open("000.png").resize(scale=scale).size == (16, 6)


@pytest.mark.parametrize(
    ("source", "folder"), [("000.png", "out.h5/"), ("000.png", "x0.5"), ("000.png", "old.pdf"), (".", "photos.small")]
)
def test_a_folder_may_have_a_dot(source, folder):
    os.mkdir("old.pdf")
    run("resize", source, "-o", folder, "--scale", 2)
    assert Path(folder, "000.png").is_file()


def save_heif(name, array, mode):
    pillow_heif = pytest.importorskip("pillow_heif")
    Path("in").mkdir(exist_ok=True)
    options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    pillow_heif.encode(mode, array.shape[1::-1], array.tobytes(), f"in/{name}", **options)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", "alpha.png deep.png download.png plain.jpg"),
        ("--quality 80", "alpha.webp deep.avif download.webp plain.jpg"),
        ("--colour rgb --dtype uint8", "alpha.jpg deep.jpg download.jpg plain.jpg"),
        ("--canvas 40 --fill transparent", "alpha.png deep.png download.png plain.png"),
        ("--dtype float32", "alpha.tif deep.tif download.tif plain.tif"),
        ("--format jpg", "alpha.jpg deep.jpg download.jpg plain.jpg"),
    ],
)
def test_a_heif_goes_to_a_format_that_holds_it(options, names):
    save_heif("plain.heic", noise((64, 64, 3), "uint8"), "RGB")
    save_heif("deep.heic", noise((64, 64, 3), "uint16"), "RGB;16")
    for name in ("alpha.heic", "download"):
        save_heif(name, noise((64, 64, 4), "uint8"), "RGBA")
    command = ("resize", "in", "-o", "out", "--scale", "1/2", "--json", *options.split())
    for extra in (["--dry-run"], []):
        assert sorted(Path(line["output"]).name for line in json_lines(run(*command, *extra))) == names.split()
    assert sorted(os.listdir("out")) == names.split()


def test_a_heif_keeps_its_alpha_and_its_ten_bits():
    deep = noise((64, 64, 4), "uint16")
    save_heif("a.heic", deep, "RGBA;16")
    result = run("resize", "in/a.heic", "-o", "-", "--scale", 1)
    assert "the output is a PNG" in result.stderr
    np.testing.assert_array_equal(imagecodecs.png_decode(result.stdout) >> 6, deep >> 6)


def test_a_bmp_keeps_its_alpha():
    rgba = noise((6, 10, 4), "uint8")
    header = struct.pack(
        "<2sI4xIIiiHHI20x4I52x", b"BM", 362, 122, 108, 10, -6, 1, 32, 3, *(255 << at for at in (0, 8, 16, 24))
    )
    Path("a.bmp").write_bytes(header + rgba.tobytes())
    run("resize", "a.bmp", "-o", "out", "--scale", 2, "--kernel", "nearest")
    with PIL.Image.open("out/a.bmp") as result:
        np.testing.assert_array_equal(result, imresize(rgba, 2, kernel="nearest"))


@pytest.mark.parametrize(("bits", "options"), [(12, []), (8, ["--canvas", 40, "--fill", "transparent"])])
def test_a_loss_to_the_inputs_own_format_is_refused(bits, options):
    pixels = noise((16, 16, 3), "uint16") >> 4 if bits == 12 else noise((16, 16, 3), "uint8")
    Path("a.jpg").write_bytes(imagecodecs.jpeg8_encode(pixels, bitspersample=bits))
    command = ("resize", "a.jpg", "-o", "out", "--scale", 2, *options)
    assert "add --format png to keep it, or --format jpg to allow it" in run(*command, status=1).stderr
    run(*command, "--format", "png,jpg")
    assert sorted(os.listdir("out")) == ["a.jpg", "a.png"]


def test_a_wrong_suffix_is_no_choice_of_format():
    Path("a.jpg").write_bytes(imagecodecs.png_encode(noise((16, 16, 4), "uint8")))
    assert "add --format png to keep it" in run("resize", "a.jpg", "-o", "out", "--scale", 2, status=1).stderr
    run("resize", "a.jpg", "-o", "out", "--scale", 2, "--format", "png")
    assert load_picture("out/a.png").shape == (32, 32, 4)
