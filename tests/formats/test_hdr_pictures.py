"""Radiance and OpenEXR, whose floats are linear light."""

import os
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

import resizecli
from resizecli import imresize
from tests.formats.internals import hide_extras
from tests.formats.pictures import smooth, values
from tests.support import ROOT, SHARED, json_lines, load_picture, needs_program, needs_shared, run, save_picture

HALF = ("--scale", "1/2")
LIGHT = smooth(4, np.uint16, 12, 16).astype(np.float32) / np.float32([8192, 8192, 8192, 65535])


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exr():
    return pytest.importorskip("OpenEXR")


def radiance(name, array, size=None, lines="FORMAT=32-bit_rle_rgbe"):
    header = f"#?RADIANCE\n{lines}\n\n{size or f'-Y {len(array)} +X {array.shape[1]}'}\n"
    Path(name).write_bytes(header.encode() + imagecodecs.rgbe_encode(np.float32(array).copy(), header=False, rle=True))
    return Path(name)


def save_exr(name, channels, **header):
    import OpenEXR

    OpenEXR.File(header, {key: np.ascontiguousarray(plane) for key, plane in channels.items()}).write(name)
    return name


def load_exr(name):
    import OpenEXR

    file = OpenEXR.File(name, separate_channels=True)
    return {key: channel.pixels for key, channel in file.channels().items()}, file.header()


def planes(array, names="RGBA"):
    return {name: array[..., at] for at, name in enumerate(names)}


def box(*corners):
    return np.int32(corners[:2]), np.int32(corners[2:])


def by_vips(name):
    subprocess.run(["vips", "copy", name, "vips.tif"], check=True)
    return tifffile.imread("vips.tif")


@needs_shared
def test_the_radiance_example():
    run("resize", SHARED / "inputs/radiance/a.hdr", "-o", "b.tif", *HALF)
    assert tifffile.imread("b.tif").tolist() == [[[4, 2, 1]] * 2] * 2


def test_radiance_equals_opencv():
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite("a.hdr", LIGHT[..., :3])
    run("resize", "a.hdr", "-o", "out/", *HALF)
    theirs = cv2.imread("a.hdr", cv2.IMREAD_UNCHANGED)[..., ::-1]
    assert np.array_equal(tifffile.imread("out/a.tif"), imresize(theirs, 0.5))


@pytest.mark.parametrize("rows", ["-Y", "+Y", "-X", "+X"])
@pytest.mark.parametrize("sign", "+-")
def test_radiance_is_turned_as_its_size_line_says(rows, sign):
    upright, columns = 2.0 ** np.arange(6).reshape(2, 3, 1).repeat(3, 2), sign + "XY"["X" in rows]
    stored = upright[:: -1 if "+Y" in (rows, columns) else 1, :: -1 if "-X" in (rows, columns) else 1]
    stored = stored.swapaxes(0, 1) if "X" in rows else stored
    path = radiance("a.hdr", stored, f"{rows} {stored.shape[0]} {columns} {stored.shape[1]}")
    assert np.array_equal(values(path), upright)


def test_xyze_becomes_rgb_and_an_exposure_is_told_of():
    path = radiance("a.hdr", np.full((2, 2, 3), (0.4124, 0.2126, 0.0193)), None, "FORMAT=32-bit_rle_xyze\nEXPOSURE=4")
    image = resizecli.open(path)
    assert np.allclose(image, (1, 0, 0), atol=0.01)
    assert "4 times the radiance" in image.notes[0].message


def test_a_radiance_hdr_is_told_from_that_of_a_volume():
    run("resize", ROOT / "samples/phantom.nii.gz", "-o", "in/scan.hdr", "--size", 8)
    radiance("in/sky.hdr", LIGHT[..., :3])
    Path("in/sky.img").write_bytes(bytes(64))
    lines = json_lines(run("resize", "in", "-o", "out", *HALF, "--json", status=1))
    assert [line["input"] for line in lines if line["error"]] == ["in/sky.img"]
    assert sorted(os.listdir("out")) == ["scan.hdr", "scan.img", "sky.tif"]
    assert "Radiance is read but not written" in run("resize", "in/sky.hdr", "-o", "b.hdr", *HALF, status=1).stderr


@pytest.mark.parametrize("output", ["a.png", "a.jpg", "a.ppm"])
def test_linear_light_is_shown_as_srgb(output):
    radiance("a.hdr", np.full((8, 8, 3), (2, 0.5, 0.125)))
    (line,) = json_lines(run("resize", "a.hdr", "-o", output, *HALF, "--json"))
    assert np.abs(load_picture(output) - np.array([255, 188, 99])).max() <= (output == "a.jpg")
    assert line["note_codes"] == ["depth-scaled"]


def test_linear_light_keeps_its_white_in_another_type_or_colour():
    radiance("a.hdr", np.full((8, 8, 3), (8, 0.5, 0.125)))
    assert np.array(resizecli.open("a.hdr").resize(scale=0.5, dtype="uint8"))[0, 0].tolist() == [255, 128, 32]
    run("resize", radiance("b.hdr", np.full((8, 8, 3), 0.5)), "-o", "b.png", *HALF, "--colour", "grey")
    assert load_picture("b.png").tolist() == [[188] * 4] * 4


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("names", ["RGBA", "RGB", "YA", "Y", "Z", "UV"])
def test_exr_channels_are_filtered_as_they_are_stored(exr, dtype, names):
    stored = planes(LIGHT.astype(dtype), names)
    if "A" in names:
        stored["A"][:, :6] = 0  # a glow, which is light that hides nothing
    assert run("resize", save_exr("a.exr", stored), "-o", "out/", *HALF, "-q").stderr == ""
    made, _ = load_exr("out/a.exr")
    assert made.keys() == stored.keys()
    for name, plane in stored.items():
        np.testing.assert_array_equal(made[name], imresize(plane, 0.5), strict=True)


def test_overshoot_does_not_make_a_half_infinite(exr):
    sun = np.pad(np.full((8, 8), 65504, np.float16), 4)
    run("resize", save_exr("a.exr", dict.fromkeys("RGB", sun)), "-o", "b.exr", *HALF)
    assert load_exr("b.exr")[0]["G"].max() == 65504


def test_the_only_layer_with_colours_is_the_picture(exr):
    light = np.full((8, 8, 4), (2, 0.5, 0.125, 90), np.float16)
    save_exr("a.exr", planes(light, ["beauty.R", "beauty.G", "beauty.B", "Z"]))
    run("resize", "a.exr", "-o", "b.png", *HALF)
    assert load_picture("b.png").tolist() == [[[255, 188, 99]] * 4] * 4


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_an_infinite_background_stays_infinite(exr, dtype):
    depth = np.pad(np.full((8, 8), 5.5, dtype), 4, constant_values=np.inf)
    save_exr("a.exr", dict.fromkeys("RGB", np.ones((16, 16), np.float16)) | {"Z": depth})
    run("resize", "a.exr", "-o", "b.exr", *HALF)
    made, _ = load_exr("b.exr")
    np.testing.assert_allclose([made["Z"], made["G"]], [depth[::2, ::2], np.ones((8, 8))], rtol=1e-6)


def test_layers_keep_their_types_and_ids_are_not_blended(exr):
    ids = np.kron(np.uint32([[7, 4_000_000_001], [90, 7]]), np.ones((6, 8), np.uint32))
    stored = planes(LIGHT.astype(np.float16)) | {"depth.Z": LIGHT[..., 0] * 1000, "id": ids}
    stored |= {"Crypto00.R": np.float32(ids) / 3, "Crypto00.G": LIGHT[..., 3]}
    save_exr("a.exr", stored, **{"cryptomatte/0a/name": "Crypto"})
    run("resize", "a.exr", "-o", "b.exr", *HALF)
    made, header = load_exr("b.exr")
    assert {name: plane.dtype for name, plane in made.items()} == {name: plane.dtype for name, plane in stored.items()}
    assert all(np.array_equal(made[name], stored[name][::2, ::2]) for name in ("id", "Crypto00.R"))
    assert np.array_equal(made["depth.Z"], imresize(stored["depth.Z"], 0.5))
    assert np.allclose(made["G"], imresize(stored["G"], 0.5), rtol=2e-3)
    assert header["cryptomatte/0a/name"] == "Crypto"
    assert "channels-dropped" in json_lines(run("resize", "a.exr", "-o", "b.png", *HALF, "--json"))[0]["note_codes"]
    assert load_picture("b.png").shape == (6, 8, 4)


def test_alpha_is_straight_in_other_formats_and_premultiplied_in_exr(exr):
    save_exr("a.exr", planes(np.full((4, 4, 4), (0.25, 0.125, 0, 0.25), np.float32)))
    for output in ("a.tif", "a.png"):
        run("resize", "a.exr", "-o", output, *HALF)
    assert tifffile.imread("a.tif")[0, 0].tolist() == [1, 0.5, 0, 0.25]
    assert load_picture("a.png")[0, 0].tolist() == [255, 188, 0, 64]
    run("resize", "a.png", "-o", "b.exr", *HALF)
    assert np.allclose([load_exr("b.exr")[0][name].item() for name in "RGBA"], (0.25, 0.125, 0, 0.25), atol=0.002)


def test_labels_become_a_channel_of_integers(exr):
    run("resize", save_picture(Path("a.png"), np.full((4, 4), 9, np.uint8)), "-o", "a.exr", *HALF, "--labels")
    np.testing.assert_array_equal(load_exr("a.exr")[0]["Y"], np.full((2, 2), 9, np.uint32), strict=True)


@pytest.mark.parametrize(("left", "top", "codes"), [(14, 26, []), (4, 16, ["pictures-dropped"])])
def test_the_picture_is_the_display_window(exr, left, top, codes):
    windows = {"dataWindow": box(left, top, left + 15, top + 11), "displayWindow": box(10, 20, 41, 43)}
    save_exr("a.exr", {"Y": LIGHT[..., 0]}, **windows)
    (line,) = json_lines(run("resize", "a.exr", "-o", "b.exr", *HALF, "--json"))
    whole = np.zeros((44, 42), np.float32)
    whole[top : top + 12, left : left + 16] = LIGHT[..., 0]
    made, header = load_exr("b.exr")
    assert np.array_equal(made["Y"], imresize(whole[20:, 10:], 0.5))
    assert np.array_equal([header["dataWindow"], header["displayWindow"]], [box(5, 10, 20, 21)] * 2)
    assert line["note_codes"] == codes


@pytest.mark.parametrize(("size", "aspect"), [("8x6", 2), ("16x6", 1)])
def test_the_pixel_aspect_stays_true(exr, size, aspect):
    save_exr("a.exr", {"Y": LIGHT[..., 0]}, pixelAspectRatio=2.0)
    run("resize", "a.exr", "-o", "b.exr", "--size", size, "--strip")
    assert load_exr("b.exr")[1]["pixelAspectRatio"] == aspect


@pytest.mark.parametrize(("old", "new"), [("PIZ", "PIZ"), ("NO", "NO"), ("DWAA", "ZIP")])
def test_tiles_and_lossless_compression_are_kept(exr, old, new):
    tall, tiles = np.tile(LIGHT[..., 0], (50, 1)), exr.TileDescription()
    save_exr("a.exr", {"Y": tall}, type=exr.tiledimage, tiles=tiles, compression=getattr(exr, f"{old}_COMPRESSION"))
    run("resize", "a.exr", "-o", "b.exr", *HALF)
    made, header = load_exr("b.exr")
    assert np.array_equal(made["Y"], imresize(load_exr("a.exr")[0]["Y"], 0.5))
    assert (header["tiles"], header["compression"].name) == (tiles, f"{new}_COMPRESSION")


@needs_program("vips")
def test_luminance_and_chroma_equal_libvips(exr):
    import Imath

    colours = smooth(3, np.uint16).astype(np.float32) / 65535
    light = colours @ np.float32([0.2126, 0.7152, 0.0722])
    stored = {"Y": light, "RY": (colours[..., 0] / light - 1)[::2, ::2], "BY": (colours[..., 2] / light - 1)[::2, ::2]}
    header, half = exr.Header(56, 40), Imath.PixelType(Imath.PixelType.HALF)
    header["channels"] = {name: Imath.Channel(half, len(name), len(name)) for name in stored}
    file = exr.OutputFile("a.exr", header)
    file.writePixels({name: plane.astype(np.float16).tobytes() for name, plane in stored.items()})
    file.close()
    run("resize", "a.exr", "-o", "b.exr", "--scale", 1)
    assert np.abs(by_vips("b.exr") - by_vips("a.exr")).mean() < 0.002
    assert np.abs(by_vips("b.exr")[..., :3] - colours).mean() < 0.002


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"capDate"}),
        (["--strip"], set()),
        (["--keep-metadata"], {"capDate", "owner", "comments", "latitude", "preview", "worldToNDC"}),
        (["--keep-metadata", "--strip-location", "--region", "8x8+0+0"], {"capDate", "owner", "comments"}),
    ],
)
def test_attributes_obey_the_policy(exr, options, expected):
    extra = {"capDate": "2020:01:02 03:04:05", "owner": "Ann", "comments": "at home", "latitude": 51.5}
    extra |= {"preview": exr.PreviewImage(2, 2), "worldToNDC": np.eye(4, dtype=np.float32)}
    points = tuple(np.float32([0.7347, 0.2653, 0, 1, 0.0001, -0.077, 0.32168, 0.33767]).tolist())
    save_exr("a.exr", planes(LIGHT), chromaticities=points, **extra)
    (line,) = json_lines(run("resize", "a.exr", "-o", "b.exr", *HALF, *options, "--json"))
    _, header = load_exr("b.exr")
    assert header.keys() & extra.keys() == (expected if options else expected | {"worldToNDC"})
    assert header["chromaticities"] == points
    assert ("location-dropped" in line["note_codes"]) == (not options)


def test_an_attribute_may_be_in_latin_1(exr):
    path = Path(save_exr("a.exr", {"Y": LIGHT[..., 0]}, Copyright="c Ann"))
    path.write_bytes(path.read_bytes().replace(b"c Ann", b"\xa9 Ann"))
    run("resize", path, "-o", "b.exr", *HALF)
    assert load_exr("b.exr")[1]["Copyright"] == "© Ann"


def test_multi_part_and_deep_files_are_refused_by_name(exr):
    exr.File([exr.Part({}, {"Y": LIGHT[..., 0].copy()}, name) for name in ("left", "right")]).write("multi-part.exr")
    samples = np.empty((1, 2), object)
    samples[0, 0], samples[0, 1] = np.float32([1]), np.float32([2, 3])
    exr.File({"type": exr.deepscanline, "compression": exr.ZIPS_COMPRESSION}, {"Z": samples}).write("deep.exr")
    for kind in ("multi-part", "deep"):
        assert f": {kind} OpenEXR files" in run("resize", f"{kind}.exr", "-o", "b.exr", *HALF, status=1).stderr


def test_a_truncated_exr_gets_one_line(exr):
    whole = Path(save_exr("a.exr", planes(np.tile(LIGHT, (3, 1, 1))))).read_bytes()
    for length in (6, 50, 330, 360, len(whole) // 2, len(whole) - 1):
        Path("a.exr").write_bytes(whole[:length])
        result = run("resize", "a.exr", "-o", "b.exr", *HALF, status=1)
        assert (result.stdout, result.stderr) == (b"", "error: a.exr: the data ends early; the file is truncated\n")


def test_without_its_extra_exr_is_refused_with_the_install_line(monkeypatch):
    hide_extras(monkeypatch)
    Path("a.exr").write_bytes(b"\x76\x2f\x31\x01")
    assert "[exr]" in run("resize", ".", "-o", "out", *HALF, status=1).stderr
