"""Pictures through the command. Many files share a run, as starting it is most of the time."""

import random
from io import BytesIO

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.ImageSequence
import pytest
import tifffile

from resizecli import imresize
from tests.support import CORPUS, json_lines, load_picture, needs_shared, noise, run, save_picture

ORIENTATION = 0x0112


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def resized(source, *options):
    output = source.with_name(f"out{len(list(source.parent.iterdir()))}")
    run("resize", source, "-o", output, *options)
    return output


def save_deep(path, array):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(array)))


def load_deep(path):
    return tifffile.imread(path) if path.suffix == ".tif" else imagecodecs.png_decode(path.read_bytes())


def smooth(height, width):
    return np.asarray(PIL.Image.fromarray(noise((4, 5, 3), np.uint8)).resize((width, height)))


@pytest.mark.parametrize("options", [[], ["--linear-light"], ["--clamp", "--padding", "zero"], ["--dtype", "uint16"]])
def test_hidden_colours_do_not_bleed_into_edges(source, options):
    pixels = np.zeros((16, 32, 4), np.uint8)
    pixels[:, :15] = 255
    save_deep(source / "rgba8.png", pixels)
    save_deep(source / "grey8.png", pixels[..., 2:])
    save_deep(source / "rgba16.png", pixels * np.uint16(257))
    save_deep(source / "grey16.png", pixels[..., 2:] * np.uint16(257))
    save_picture(source / "keyed.png", pixels[..., 0], transparency=0)
    tifffile.imwrite(source / "stored.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    output = resized(source, "--scale", "0.5", *options)
    for path in source.iterdir():
        result = load_deep(output / path.name)
        white = np.iinfo(result.dtype).max
        assert abs(result[4, 7, -1] - white / 2) <= 0.5, path.name
        assert (result[result[..., -1] > 0][:, :-1] == white).all(), path.name


def test_opaque_pictures_match_the_python_function_with_or_without_alpha(source):
    pictures = {dtype: noise((21, 34, 3), dtype) for dtype in ("uint8", "uint16")}
    for dtype, rgb in pictures.items():
        save_deep(source / f"rgb_{dtype}.png", rgb)
        save_deep(source / f"rgba_{dtype}.png", np.insert(rgb, 3, np.iinfo(dtype).max, axis=2))
    output = resized(source, "--scale", "0.7")
    for dtype, rgb in pictures.items():
        expected = imresize(rgb, 0.7)
        assert np.array_equal(load_deep(output / f"rgb_{dtype}.png"), expected)
        assert np.array_equal(load_deep(output / f"rgba_{dtype}.png"), np.insert(expected, 3, np.iinfo(dtype).max, 2))


def test_stripes_halved_in_linear_light_keep_their_brightness(source):
    stripes = np.tile(np.uint8([0, 255]), (16, 16))
    save_picture(source / "grey.png", stripes)
    save_picture(source / "rgb.png", np.dstack([stripes] * 3))
    save_picture(source / "bits.png", stripes > 0)
    for options, expected in (([], 128), (["--linear-light"], 188)):
        output = resized(source, "--scale", "0.5", *options)
        for path in source.iterdir():
            assert (load_picture(output / path.name)[:, 2:-2] == expected).all(), path.name


def test_fit_enlarges_only_when_asked(source):
    for name, shape in {"wide": (60, 120), "tall": (90, 30), "small": (10, 20)}.items():
        save_picture(source / f"{name}.png", noise(shape, np.uint8))
    for options, small in (([], (10, 20)), (["--enlarge"], (20, 40))):
        shapes = {path.stem: load_picture(path).shape for path in resized(source, "--fit", "40x30", *options).iterdir()}
        assert shapes == {"wide": (20, 40), "tall": (30, 10), "small": small}


def test_cover_fills_the_box_and_keeps_the_centre(source):
    wide = noise((40, 80, 3), np.uint8)
    save_picture(source / "wide.png", wide)
    save_picture(source / "tall.png", wide.swapaxes(0, 1))
    save_picture(source / "small.png", wide[:10, :20])
    output = resized(source, "--cover", "20x20")
    assert np.array_equal(load_picture(output / "wide.png"), imresize(wide, 0.5)[:, 10:30])
    assert np.array_equal(load_picture(output / "tall.png"), imresize(wide.swapaxes(0, 1), 0.5)[10:30])
    assert np.array_equal(load_picture(output / "small.png"), imresize(wide[:10, :20], 2)[:, 10:30])


@pytest.mark.parametrize(("size", "advice"), [("800x600>", "--fit 800x600"), ("800x600!", "--size 800x600")])
def test_imagemagick_sizes_are_shown_their_option(source, size, advice):
    assert advice in run("resize", source, "-o", source / "out", "--size", size, status=2).stderr


def test_pictures_are_turned_upright_before_they_are_sized(source):
    for orientation in range(1, 9):
        exif = PIL.Image.Exif()
        exif[ORIENTATION] = orientation
        for suffix in ("png", "jpg", "webp"):
            save_picture(source / f"{orientation}.{suffix}", smooth(96, 160), exif=exif)
    naming = ["--name", "{stem}{ext}.png"]
    upright, drafts = (resized(source, "--size", "24x", *naming, *options) for options in ([], ["--draft"]))
    stored = resized(source, "--size", "20x", "--no-auto-orient")
    for path in source.iterdir():
        with PIL.Image.open(path) as picture:
            expected = imresize(np.asarray(PIL.ImageOps.exif_transpose(picture)), size=(None, 24))
        with PIL.Image.open(upright / f"{path.name}.png") as picture:
            assert np.array_equal(picture, expected), path.name
            assert picture.getexif()[ORIENTATION] == 1
        error = np.abs(load_picture(drafts / f"{path.name}.png") - expected.astype(int)).mean()
        assert 0 < error < 3 if path.suffix == ".jpg" else error == 0, path.name
        with PIL.Image.open(stored / path.name) as picture:
            assert (picture.size, picture.getexif()[ORIENTATION]) == ((20, 12), int(path.stem))


def test_another_depth_keeps_white_white(source):
    levels = noise((12, 12, 3), np.uint8)
    save_deep(source / "deep.png", levels * np.uint16(257))
    tifffile.imwrite(source / "float.tif", np.float32(levels / 255), photometric="rgb")
    output = resized(source, "--scale", "1", "--dtype", "uint8")
    for path in source.iterdir():
        assert np.array_equal(load_deep(output / path.name), levels)


def test_a_float_type_means_no_rounding(source):
    levels = noise((12, 12, 3), np.uint8)
    save_picture(source / "a.png", levels)
    result = load_deep(resized(source, "--scale", "0.75", "--dtype", "float64", "--format", "tif") / "a.tif")
    assert np.array_equal(result, imresize(levels.astype(float), 0.75))


def test_match_pillow_treats_alpha_as_pillow_does(source):
    pictures = {channels: noise((23, 31, channels), np.uint8) for channels in (2, 3, 4)}
    for channels, pixels in pictures.items():
        save_picture(source / f"{channels}.png", pixels)
    output = resized(source, "--size", "13x17", "--match", "pillow")
    for channels, pixels in pictures.items():
        assert np.array_equal(load_picture(output / f"{channels}.png"), PIL.Image.fromarray(pixels).resize((13, 17)))


def test_animations_keep_every_frame_with_timing_and_looping(source):
    frames = [noise((12, 16), np.uint8, seed) for seed in range(3)]
    first, *rest = map(PIL.Image.fromarray, frames)
    for suffix in ("gif", "png", "webp"):
        first.save(source / f"a.{suffix}", append_images=rest, duration=[40, 90, 200], loop=3, lossless=True)
    output = resized(source, "--scale", "0.5")
    for path in source.iterdir():
        with PIL.Image.open(output / path.name) as result:
            shown = [
                (np.asarray(each.convert("L")), each.info["duration"]) for each in PIL.ImageSequence.Iterator(result)
            ]
            assert result.info["loop"] == 3
        assert [duration for _, duration in shown] == [40, 90, 200]
        assert np.array_equal([pixels for pixels, _ in shown], [imresize(frame, 0.5) for frame in frames]), path.name


def test_masks_keep_their_palette_and_gain_no_colours(source):
    labels = np.uint8([[0, 7], [200, 3]]).repeat(15, axis=0).repeat(15, axis=1)
    palette = noise((256, 3), np.uint8)
    indexed = PIL.Image.fromarray(labels)
    indexed.putpalette(palette.tobytes())
    for suffix in ("png", "tif", "bmp", "gif"):
        indexed.save(source / f"indexed.{suffix}", optimize=False)
    save_picture(source / "colours.png", palette[labels])
    output = resized(source, "--scale", "0.4", "--labels")
    expected = np.uint8([[0, 7], [200, 3]]).repeat(6, axis=0).repeat(6, axis=1)
    for path in source.iterdir():
        with PIL.Image.open(output / path.name) as result:
            assert np.array_equal(result.convert("RGB"), palette[expected]), path.name
            assert path.stem == "colours" or np.array_equal(result, expected), path.name


def test_a_conversion_names_each_loss_once(source):
    for name in "ab":
        save_deep(source / f"deep_{name}.png", np.full((8, 8), 257 * 60, np.uint16))
        save_picture(source / f"clear_{name}.png", np.zeros((8, 8, 4), np.uint8))
    told = run("resize", source, "-o", source / "out", "--scale", "0.5", "--format", "jpg").stderr
    assert told.count("16 bits are scaled to 8") == told.count("flattened onto white") == 1
    assert (load_picture(source / "out/deep_b.jpg") == 60).all()
    assert (load_picture(source / "out/clear_b.jpg") == 255).all()


@needs_shared
def test_the_corpus_is_halved(tmp_path):
    folders = [CORPUS / name for name in ("animated", "jpeg", "other", "photos", "png", "tiff")]
    records = json_lines(run("resize", "-r", *folders, "-o", tmp_path, "--scale", "0.5", "--json"))
    assert len(records) == sum(path.is_file() for folder in folders for path in folder.rglob("*"))
    assert {record["status"] for record in records} == {"ok"}
    for record in records:
        if record["input"].endswith((".png", ".jpg", ".gif", ".webp", ".bmp")):
            with PIL.Image.open(record["input"]) as before, PIL.Image.open(record["output"]) as after:
                assert after.size == tuple(-(-side // 2) for side in PIL.ImageOps.exif_transpose(before).size)


def test_damaged_files_give_a_result_or_one_line(source):
    picture, chance = PIL.Image.fromarray(smooth(24, 32)), random.Random(0)
    moving = {"append_images": [picture.rotate(90)]}
    stills = ["png", "jpg", "tif", "webp", "avif", "gif", "bmp", "ppm", "jp2", "j2k", "ico"]
    kinds = [(suffix, {}) for suffix in stills] + [(suffix, moving) for suffix in ("png", "gif", "webp", "avif")]
    kinds += [("tif", {"compression": name}) for name in ("tiff_lzw", "jpeg")] + [("jpg", {"progressive": True})]
    for kind, (suffix, options) in enumerate(kinds):
        file = BytesIO()
        file.name = f"a.{suffix}"
        picture.save(file, **options)
        data = file.getvalue()
        for number in range(4):
            (source / f"cut{kind}_{number}.{suffix}").write_bytes(data[: chance.randrange(len(data) // 2)])
        for number in range(20):
            flipped = bytearray(data)
            flipped[chance.randrange(len(data) if number % 2 else 120)] ^= 1 << chance.randrange(8)
            (source / f"flipped{kind}_{number}.{suffix}").write_bytes(flipped)
    output = source.with_name("out")
    result = run("resize", source, "-o", output, "--scale", "0.5", "--max-memory", "300MB", "--json", status=1)
    records = json_lines(result)
    assert len(records) == 24 * len(kinds)
    done = {record["output"] for record in records if record["status"] == "ok"}
    assert set(map(str, output.iterdir())) == done
    assert not list(output.glob("cut*"))
    lines = [line for line in result.stderr.splitlines()[:-1] if not line.startswith("note: ")]
    assert all(line.startswith(f"error: {source}") for line in lines)
    assert len(lines) == len(records) - len(done)


@pytest.mark.parametrize("options", [["--linear-light"], ["--kernel", "gaussian"], ["--kernel", "nearest"]])
def test_draft_takes_no_shortcut_that_defeats_another_option(source, options):
    save_picture(source / "a.jpg", noise((64, 64, 3), "u1"))
    exact, draft = (resized(source, "--scale", "1/4", "--format", "png", *options, *more) for more in ([], ["--draft"]))
    np.testing.assert_array_equal(load_picture(draft / "a.png"), load_picture(exact / "a.png"))


def test_a_float_picture_that_overshoots_is_still_scaled(source):
    tifffile.imwrite(source / "a.tif", np.float32([[[-0.1, 0.2, 1.1]]]), photometric="rgb")
    output = resized(source, "--scale", "1", "--dtype", "uint8", "--format", "png")
    assert load_picture(output / "a.png").tolist() == [[[0, 51, 255]]]


def test_floats_made_from_a_picture_with_alpha_stay_in_its_range(source):
    save_picture(source / "a.png", noise((30, 30, 4), "u1") // 128 * 255)
    values = np.load(resized(source, "--scale", "1.5", "--dtype", "float32", "--format", "npy") / "a.npy")
    assert (values.min(), values.max()) == (0, 255)
