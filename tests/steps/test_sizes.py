"""The rules that choose a size: areas, buckets, limits, multiples, aspects and DPIs."""

import math
from fractions import Fraction

import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import resizecli
from resizecli import imresize
from tests.support import json_lines, load_picture, noise, run, save_picture

sides = st.integers(1, 3000)


def blank(*size):
    return resizecli.open(np.broadcast_to(np.uint8(0), size), axes="XYZ"[: len(size)])


@given(sides, sides, st.integers(1, 4_000_000))
def test_an_area_is_the_largest_size_of_the_same_aspect(width, height, area):
    scale = math.sqrt(area / (width * height))
    if min(width, height) ** 2 * area < width * height:
        with pytest.raises(resizecli.ResizeError, match="leaves nothing"):
            blank(width, height).resize(area=area, enlarge=True)
        return
    size = blank(width, height).resize(area=area, enlarge=True).size
    assert math.prod(size) <= area
    assert all(-1e-6 < old * scale - new < 1 for old, new in zip((width, height), size, strict=True))
    assert blank(width, height).resize(area=area).size == (size if scale < 1 else (width, height))


@pytest.mark.parametrize("area", ["1MP", "1 mp", "1.0 Megapixels", "1000x1000", "2000 × 500", 10**6, (1000, 1000), 1e6])
def test_spellings_of_an_area(area):
    assert blank(4000, 1000).resize(area=area).size == (2000, 500)


def test_a_volumes_area_counts_its_voxels():
    assert blank(400, 200, 100).resize(area="100x100x100").size == (200, 100, 50)


@pytest.mark.parametrize(
    ("size", "bucket"), [((90, 88), (32, 32)), ((120, 80), (38, 26)), ((80, 120), (26, 38)), ((20, 9), (38, 26))]
)
def test_buckets_cover_the_box_that_is_nearest_in_aspect(size, bucket):
    picture = noise((*size[::-1], 3), np.uint8)
    result = resizecli.open(picture, axes="YXS").resize(buckets="32x32, 38 x 26,26x38")
    scale = max(Fraction(new, old) for new, old in zip(bucket, size, strict=True))
    whole = imresize(picture, size=[math.floor(old * scale + Fraction(1, 2)) for old in size[::-1]])
    top, left = (whole.shape[0] - bucket[1]) // 2, (whole.shape[1] - bucket[0]) // 2
    assert np.array_equal(result, whole[top : top + bucket[1], left : left + bucket[0]])
    assert blank(*size).resize(buckets=[(32, 32), (38, 26), (26, 38)]).size == bucket


def torchvision_size(width, height, side, max_size):
    """The arithmetic that torchvision documents for Resize(size, max_size=...)."""
    short, long = side, int(side * max(width, height) / min(width, height))
    if long > max_size:
        short, long = int(max_size * short / long), max_size
    return (short, long) if width <= height else (long, short)


@given(st.integers(30, 5000), st.integers(30, 5000))
def test_a_longest_side_is_limited_as_in_torchvision(width, height):
    assert blank(width, height).resize(short_side=800, max_side=1333).size == torchvision_size(width, height, 800, 1333)


# torchvision 0.29.1 gave these sizes for Resize(800, max_size=1333).
@pytest.mark.parametrize(("size", "wanted"), [((640, 427), (1199, 800)), ((333, 999), (444, 1333))])
def test_a_detectors_inputs_are_pillows(tmp_path, size, wanted):
    source = save_picture(tmp_path / "a.png", noise((*size[::-1], 3), np.uint8))
    limits = "--short-side", 800, "--max-side", 1333
    run("resize", source, "-o", tmp_path / "b.png", *limits, "--match", "pillow", "--kernel", "linear")
    with PIL.Image.open(source) as picture:
        assert np.array_equal(load_picture(tmp_path / "b.png"), picture.resize(wanted, PIL.Image.BILINEAR))


@pytest.mark.parametrize(
    ("target", "size"),
    [
        ({"short_side": 512}, (300, 200)),
        ({"short_side": 100}, (150, 100)),
        ({"short_side": 512, "max_side": 600}, (300, 200)),
        ({"size": "600x"}, (300, 200)),
        ({"size": "600x100"}, (300, 100)),
        ({"scale": 2}, (300, 200)),
        ({"cover": "100x400"}, (300, 200)),
        ({"cover": 100}, (100, 100)),
        ({"buckets": "600x400"}, (300, 200)),
        ({"spacing": "0.5x2"}, (300, 100)),
    ],
)
def test_no_enlarge_leaves_the_size_where_a_target_would_grow(target, size):
    array = noise((200, 300), np.uint8)
    result = resizecli.open(array, axes="YX", spacing=1).resize(**target, enlarge=False, labels=False)
    assert result.size == size
    assert size != (300, 200) or np.array_equal(result, array)


def test_a_small_picture_is_written_once_for_all_the_targets_that_leave_it(tmp_path):
    save_picture(tmp_path / "a.png", noise((20, 30, 3), np.uint8))
    targets = "--short-side", 10, "--short-side", 40, "--short-side", 80
    run("resize", "a.png", "-o", "out", *targets, "--no-enlarge", "--name", "{width}{ext}", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["15.png", "30.png"]


@pytest.mark.parametrize(
    ("options", "rows", "columns"),
    [
        ({"crop_to_multiple": 16}, (2, 34), (1, 49)),
        ({"crop_to_multiple": "16x", "gravity": "left"}, (0, 37), (0, 48)),
        ({"pad_to_multiple": 16}, (-5, 43), (-7, 57)),
        ({"pad_to_multiple": 16, "gravity": "start"}, (0, 48), (0, 64)),
        ({"canvas": "1:1"}, (-6, 44), (0, 50)),
        ({"canvas": "2 : 1"}, (0, 37), (-12, 62)),
        ({"cover": "16:9"}, (4, 32), (0, 50)),
        ({"cover": "1:1", "gravity": "right"}, (0, 37), (13, 50)),
        ({"cover": "1.25:1"}, (0, 37), (2, 48)),
    ],
)
def test_multiples_and_aspects_only_crop_or_pad(options, rows, columns):
    array = noise((37, 50, 3), np.uint8)
    result = resizecli.open(array, axes="YXS").resize(**options)
    padded = np.pad(array, ((20, 20), (20, 20), (0, 0)))
    assert np.array_equal(result, padded[rows[0] + 20 : rows[1] + 20, columns[0] + 20 : columns[1] + 20])
    assert result.to_input.tolist() == [[1, 0, columns[0]], [0, 1, rows[0]], [0, 0, 1]]


def test_an_aspect_of_two_values_leaves_a_volumes_depth():
    assert blank(40, 30, 7).resize(canvas="1:1").size == (40, 40, 7)
    assert blank(40, 30, 7).resize(cover="1:1").size == (30, 30, 7)
    assert blank(40, 30, 7).resize(canvas="1:1:1").size == (40, 40, 40)


def test_the_json_names_each_rule(tmp_path):
    save_picture(tmp_path / "a.png", noise((40, 60, 3), np.uint8))
    for arguments, fields in {
        "--area 600 --crop-to-multiple 8": {"area": [600], "crop_to_multiple": [8], "canvas": None},
        "--cover 16:9 --canvas 1:1": {"cover": "16:9", "canvas": "1:1"},
        "--buckets 8x8,8x4 --no-enlarge": {"buckets": [[8, 8], [8, 4]], "enlarge": False, "no_enlarge": True},
        "--short-side 8 --max-side 9": {"short_side": [8], "max_side": 9},
    }.items():
        (line,) = json_lines(
            run("resize", "a.png", "-o", "out", *arguments.split(), "--dry-run", "--json", cwd=tmp_path)
        )
        assert line["recipe"] | fields == line["recipe"]


def test_a_size_that_rounds_to_nothing_fails_only_its_own_file(tmp_path):
    save_picture(tmp_path / "in/thin.png", noise((5, 300, 3), np.uint8))
    save_picture(tmp_path / "in/wide.png", noise((90, 120, 3), np.uint8))
    result = run("resize", "in", "-o", "out", "--area", 6000, "--crop-to-multiple", 64, cwd=tmp_path, status=1)
    assert "thin.png: --crop-to-multiple 64 leaves nothing of an axis of 5 samples" in result.stderr
    assert load_picture(tmp_path / "out/wide.png").shape == (64, 64, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fit 8 --max-side 9", "--max-side applies only with --short-side"),
        ("--short-side 800 --max-side 600", "is less than --short-side 800"),
        ("--like a.png --no-enlarge", "cannot be used together"),
        ("--canvas 8 --no-enlarge", "applies only with a target"),
        ("--fit 8 --enlarge --no-enlarge", "cannot be used together"),
        ("--canvas 8 --pad-to-multiple 8", "cannot be used together"),
        ("--crop-to-multiple 8 --pad-to-multiple 8", "cannot be used together"),
        ("--area 1,5MP", "not a number of samples"),
        ("--area 60,000", "not a number of samples"),
        ("--area 0", "greater than 0"),
        ("--buckets 8,16", "not a list of sizes"),
        ("--buckets 8x8,8x8x8", "not a list of sizes"),
        ("--cover 16:0", "greater than 0"),
        ("--canvas 1:", "not an aspect ratio"),
        ("--fit 8 --margin 1", "--margin applies only with --crop-to"),
        ("--crop-to a.png --margin -1", "is not a margin"),
        ("--crop-to a.png --region 4x4", "cannot be used together"),
        ("--deoblique --like a.png", "cannot be used together"),
        ("--fit 8 --fill 3", "--fill applies only with --canvas"),
        ("--scale 0.5 --kernel sum --labels", "cannot be added up"),
        ("--scale 0.5 --kernel sum --clamp", "cannot be used together"),
        ("--scale 0.5 --kernel sum --match pillow", "follows the overlaps"),
        ("--fit 8 --copy *.txt", "--copy applies only when -o is a folder"),
        ("--width 640", "there is no option --width; use --size 640x"),
        ("--height=480", "use --size x480"),
        ("--max-size 1024", "use --fit 1024 or --max-side 1333"),
        ("--crop 4x4", "use --cover 640x480 or --region"),
    ],
)
def test_contradictions_and_guesses_get_one_line(tmp_path, arguments, message):
    save_picture(tmp_path / "a.png", noise((9, 9, 3), np.uint8))
    (line,) = run("resize", "a.png", "-o", "b.png", *arguments.split(), cwd=tmp_path, status=2).stderr.splitlines()
    assert message in line


def test_a_guessed_keyword_names_the_right_one():
    with pytest.raises(TypeError, match="use size='640x'"):
        blank(8, 8).resize(width=4)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".bmp"])
@pytest.mark.parametrize("dpi", ["150dpi", "150 DPI", "150ppi"])
def test_a_scan_gets_its_new_dpi(tmp_path, suffix, dpi):
    source = save_picture(tmp_path / f"scan{suffix}", noise((80, 120, 3), np.uint8), dpi=(600, 600))
    for name in ("a.png", "a.tif", "a.jpg"):
        run("resize", source, "-o", tmp_path / name, "--spacing", dpi)
        with PIL.Image.open(tmp_path / name) as result:
            assert result.size == (30, 20)
            assert [float(each) for each in result.info["dpi"]] == pytest.approx([150, 150], abs=0.02)
    assert np.array_equal(load_picture(tmp_path / "a.png"), imresize(load_picture(source), 1 / 4))


def test_exif_tells_the_new_dpi_too_and_a_fax_gets_square_pixels(tmp_path):
    tags = PIL.Image.Exif()
    tags.update({282: 200.0, 283: 100.0, 296: 2})
    source = save_picture(tmp_path / "fax.jpg", noise((40, 120), np.uint8), dpi=(200, 100), exif=tags)
    run("resize", source, "-o", tmp_path / "a.jpg", "--spacing", "50dpi", "--keep-metadata")
    with PIL.Image.open(tmp_path / "a.jpg") as result:
        assert (result.size, result.info["dpi"]) == ((30, 20), (50, 50))
        assert (result.getexif()[282], result.getexif()[283]) == (50, 50)


def test_each_page_of_a_document_gets_the_dpi(tmp_path):
    with tifffile.TiffWriter(tmp_path / "pages.tif") as file:
        for shape, dpi in (((80, 120), 600), ((60, 40), 300)):
            file.write(noise(shape, np.uint8), resolution=(dpi, dpi), resolutionunit="inch", metadata=None)
    run("resize", "pages.tif", "-o", "a.tif", "--spacing", "150dpi", cwd=tmp_path)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert [(page.shape, page.resolution) for page in file.pages] == [
            ((20, 30), (150, 150)),
            ((30, 20), (150, 150)),
        ]


def test_a_picture_without_a_dpi_must_be_given_one(tmp_path):
    save_picture(tmp_path / "a.png", noise((80, 120, 3), np.uint8))
    command = "resize", "a.png", "-o", "b.png", "--spacing", "150dpi"
    assert "records no DPI" in run(*command, cwd=tmp_path, status=1).stderr
    assert "note" not in run(*command, "--input-spacing", "300dpi", cwd=tmp_path).stderr
    with PIL.Image.open(tmp_path / "b.png") as result:
        assert (result.size, round(result.info["dpi"][0])) == ((60, 40), 150)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("how", ["--format bmp --colour rgb", "--format jpg --quality 100"])
def test_alpha_is_flattened_onto_the_fill(tmp_path, mode, how):
    picture = PIL.Image.fromarray(np.kron(noise((2, 2, len(mode)), np.uint8), np.ones((32, 32, 1), np.uint8)))
    picture.save(tmp_path / "a.png")
    result = run("resize", "a.png", "-o", "out", *how.split(), "--fill", "#204080", "--no-labels", cwd=tmp_path)
    assert "flattened onto #204080" in result.stderr
    wanted = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "#204080"), picture.convert("RGBA"))
    (path,) = (tmp_path / "out").iterdir()
    assert np.abs(load_picture(path) - np.asarray(wanted, int)[..., :3])[16::32, 16::32].max() <= 2


def test_a_plain_number_fills_opaquely():
    result = resizecli.open(noise((4, 8, 4), np.uint8), axes="YXS").resize(canvas="1:1", fill=114)
    assert np.asarray(result)[0, 0].tolist() == [114, 114, 114, 255]


def test_colour_makes_one_frame(tmp_path):
    frames = [PIL.Image.fromarray(noise((8, 8, 3), np.uint8, seed)) for seed in range(3)]
    frames[0].save(tmp_path / "a.png", save_all=True, append_images=frames[1:])
    result = resizecli.open(tmp_path / "a.png").resize(scale=0.5, colour="rgb")
    assert np.array_equal(result, imresize(np.asarray(frames[0]), 0.5))
    assert [note.code for note in result.notes] == ["frames-dropped"]


def test_colour_gives_eight_bits_where_the_library_reads_so(tmp_path):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(tmp_path / "a.png", noise((8, 8, 3), np.uint16))
    image = resizecli.open(tmp_path / "a.png")
    assert np.array_equal(image.resize(colour="rgb", match="opencv"), cv2.imread(tmp_path / "a.png")[..., ::-1])
    assert np.array_equal(image.resize(colour="rgb", match="pillow"), load_picture(tmp_path / "a.png"))
    assert image.resize(colour="rgb").dtype == np.uint16


def test_colour_gives_pillows_own_eight_bits_and_first_page(tmp_path):
    save_picture(tmp_path / "deep.png", noise((8, 8), np.uint16) // 128)
    pages = [PIL.Image.fromarray(noise((8, 8 + more, 3), np.uint8, seed)) for seed, more in enumerate((0, 0, 1))]
    pages[0].save(tmp_path / "alike.tif", save_all=True, append_images=pages[1:2])
    pages[0].save(tmp_path / "unlike.tif", save_all=True, append_images=pages[2:])
    for name, code in (
        ("deep.png", "values-clipped"),
        ("alike.tif", "frames-dropped"),
        ("unlike.tif", "frames-dropped"),
    ):
        result = resizecli.open(tmp_path / name).resize(colour="rgb", match="pillow")
        with PIL.Image.open(tmp_path / name) as picture:
            assert np.array_equal(result, picture.convert("RGB"))
        assert code in [note.code for note in result.notes]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_dpi_that_is_given_reaches_the_output_under_any_target(tmp_path, suffix):
    save_picture(tmp_path / f"a.{suffix}", noise((80, 120, 3), np.uint8), dpi=(72, 72))
    for target, size in (("--cover=35x45", (35, 45)), ("--fit=500", (120, 80))):
        command = "resize", f"a.{suffix}", "-o", f"b.{suffix}", target, "--input-spacing", "300dpi", "--overwrite"
        assert "note" not in run(*command, cwd=tmp_path).stderr
        with PIL.Image.open(tmp_path / f"b.{suffix}") as result:
            assert (result.size, round(result.info["dpi"][0])) == (size, 300)
    assert b"300 dpi" in run("info", f"b.{suffix}", cwd=tmp_path).stdout


def test_a_page_that_is_picked_from_a_scanned_book_is_no_mask(tmp_path):
    page = np.ones((80, 120), bool)
    page[11:30, 11:50] = page[41:60, 21:90] = False
    first, *others = (PIL.Image.fromarray(np.roll(page, 2 * number, 0)) for number in range(3))
    first.save(tmp_path / "book.tif", save_all=True, append_images=others, compression="group4", dpi=(600, 600))
    command = "resize", "book.tif", "-o", "a.png", "--spacing", "300dpi"
    assert "--region WxHx1+0+0+PAGE" in run(*command, cwd=tmp_path, status=1).stderr
    run(*command, "--region", "120x80x1+0+0+1", cwd=tmp_path)
    with PIL.Image.open(tmp_path / "a.png") as result:
        assert np.array_equal(result, resizecli.imresize(np.roll(page, 2, 0).astype("u1") * 255, 0.5))


def test_a_map_tells_its_pixel_size_in_place_of_a_spacing(tmp_path):
    save_picture(tmp_path / "a.png", noise((8, 12), np.uint8))
    (tmp_path / "a.pgw").write_text("30\n0\n0\n-30\n500000\n4000000\n")
    assert b"pixels of 30 map units" in run("info", "a.png", cwd=tmp_path).stdout
    refusal = run("resize", "a.png", "-o", "b.png", "--spacing", "90m", cwd=tmp_path, status=1).stderr
    assert "30 of the map's units wide; use --scale or --size\n" in refusal
