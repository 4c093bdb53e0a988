"""Several targets and formats in one run, and options that differ from input to input."""

import nibabel
import numpy as np
import pytest

import resizecli
from resizecli import imresize
from tests.batch.running import contents, finish, pictures
from tests.formats.volume_support import OBLIQUE
from tests.support import json_lines, load_picture, noise, run, save_picture

SCALES = ("--scale", 1, "--scale", "1/2", "--scale", "1/3", "--scale", "1/4", "--modcrop", 12)
BY_FACTOR = ("--name", "X{factor}/{stem}x{factor}{ext}")


def test_a_super_resolution_dataset(tmp_path):
    pictures(tmp_path / "HR", 2, (50, 38, 3))
    records = json_lines(run("resize", "HR", "-o", "LR", *SCALES, *BY_FACTOR, "--json", cwd=tmp_path))
    expected = {f"LR/X{factor}/00{n}x{factor}.png": (n, factor) for n in range(2) for factor in range(1, 5)}
    assert sorted(record["output"] for record in records) == sorted(expected)
    for record in records:
        number, factor = expected[record["output"]]
        original = noise((50, 38, 3), "u1", number)[:48, :36]
        np.testing.assert_array_equal(load_picture(tmp_path / record["output"]), imresize(original, 1 / factor))
        assert record["to_input"][0] == pytest.approx([factor, 0, (factor - 1) / 2])


@pytest.mark.parametrize("draft", [False, True])
def test_each_output_is_what_its_own_run_writes(tmp_path, draft):
    path = save_picture(tmp_path / "in/a.jpg", noise((120, 160, 3), "u1"))
    options = ("--size", "20x", "--size", "100x", "--format", "webp,png", "--quality", 70, *["--draft"] * draft)
    run("resize", "in", "-o", "out", *options, "--name", "{stem}-{width}x{height}{ext}", cwd=tmp_path)
    for width in (20, 100):
        image = resizecli.open(path).resize(size=(width, None), draft=draft)
        image.save(tmp_path / f"own/a-{width}x{width * 3 // 4}.webp", quality=70)
        image.save(tmp_path / f"own/a-{width}x{width * 3 // 4}.png")
    assert contents(tmp_path / "out") == contents(tmp_path / "own")


ANNOUNCE_DECODES = """
import imagecodecs, sys
def announced(*arguments, decode=imagecodecs.png_decode, **options):
    sys.stderr.write("decoding\\n")
    return decode(*arguments, **options)
imagecodecs.png_decode = announced
"""


def test_an_input_is_decoded_once(tmp_path):
    pictures(tmp_path / "in", 3)
    messages = finish(ANNOUNCE_DECODES, "resize", tmp_path / "in", "-o", tmp_path / "out", *SCALES, *BY_FACTOR)
    assert messages.count("decoding") == 3


def test_an_input_larger_than_the_budget(tmp_path):
    nibabel.Nifti1Image(noise((128, 128, 200), "i2") // 999, OBLIQUE).to_filename(tmp_path / "a.nii.gz")
    options = ("--scale", "1/2", "--scale", "1/4", "--orient", "LIA", "--canvas", 70, *BY_FACTOR)
    run("resize", "a.nii.gz", "-o", "small", *options, "--max-memory", "6MB", cwd=tmp_path)
    run("resize", "a.nii.gz", "-o", "large", *options, cwd=tmp_path)
    assert len(contents(tmp_path / "small")) == 2
    assert contents(tmp_path / "small") == contents(tmp_path / "large")


def test_dry_runs_and_resuming_go_output_by_output(tmp_path):
    pictures(tmp_path / "in", 2)
    command = ("resize", "in", "-o", "out", *SCALES, *BY_FACTOR, "--json")
    planned = json_lines(run(*command, "--dry-run", cwd=tmp_path))
    assert not (tmp_path / "out").exists()
    done = json_lines(run(*command, cwd=tmp_path))
    assert {each["output"]: each["size"] for each in planned} == {each["output"]: each["size"] for each in done}
    whole = contents(tmp_path / "out")
    (tmp_path / "out/X3/001x3.png").unlink()
    statuses = [record["status"] for record in json_lines(run(*command, "--skip-existing", cwd=tmp_path))]
    assert sorted(statuses) == ["ok"] + ["skipped"] * 7
    assert contents(tmp_path / "out") == whole


@pytest.mark.parametrize(
    "options",
    [
        ("--scale", 2, "--scale", "1/2", *BY_FACTOR),
        ("--size", "8x4", "--size", "8x6", "--name", "{stem}-{width}{ext}"),
        ("--fit", 8, "--fit", 12, "--canvas", 16, "--name", "{stem}-{width}{ext}"),
        ("--scale", 2, "--format", "png,jpg", "--name", "{stem}.png"),
    ],
)
def test_outputs_that_clash_are_refused_before_any_work(tmp_path, options):
    pictures(tmp_path / "in", 1)
    assert len(run("resize", "in/000.png", "-o", "out", *options, cwd=tmp_path, status=2).stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_a_region_outside_one_input_fails_only_that_one(tmp_path):
    save_picture(pictures(tmp_path / "in", 2) / "small.png", noise((8, 8), "u1"))
    result = run("resize", "in", "-o", "out", "--region", "10x10+2+2", "-q", cwd=tmp_path, status=1)
    (line,) = result.stderr.splitlines()
    assert "small.png: --region 10x10+2+2 reaches outside" in line
    assert sorted(contents(tmp_path / "out")) == ["000.png", "001.png"]


def test_a_dataset_goes_to_its_median_spacing_and_predictions_come_back(tmp_path):
    (tmp_path / "images").mkdir()
    for name, spacing in {"a": (1, 1, 2), "b": (0.5, 0.8, 5), "c": (0.75, 2, 3)}.items():
        mask = np.zeros((24, 24, 12), "u1")
        mask[6:18, 6:18, 3:9] = 7
        nibabel.Nifti1Image(mask, np.diag([*spacing, 1])).to_filename(tmp_path / f"images/{name}_0000.nii.gz")
    result = run("resize", "images", "-o", "median", "--spacing", "median", "--labels", cwd=tmp_path)
    assert "--spacing 0.75x1x3" in result.stderr
    run("resize", "images", "-o", "typed", "--spacing", "0.75x1x3", "--labels", cwd=tmp_path)
    assert contents(tmp_path / "median") == contents(tmp_path / "typed")

    for old, new in zip("abc", ["a", "b", "stray"], strict=True):
        (tmp_path / f"median/{old}_0000.nii.gz").rename(tmp_path / f"median/{new}.nii.gz")
    like = ("--like", "images/{stem}_0000.nii.gz", "--labels", "-q")
    (line,) = run("resize", "median", "-o", "back", *like, cwd=tmp_path, status=1).stderr.splitlines()
    assert "images/stray_0000.nii.gz" in line
    for name in "ab":
        original, back = (nibabel.load(tmp_path / f"{each}.nii.gz") for each in (f"images/{name}_0000", f"back/{name}"))
        np.testing.assert_array_equal(back.affine, original.affine)
        assert np.mean(back.get_fdata() == original.get_fdata()) > 0.97
        template = tmp_path / "images/{stem}_0000.nii.gz"
        in_python = resizecli.open(tmp_path / f"median/{name}.nii.gz").resize(like=template, labels=True)
        np.testing.assert_array_equal(in_python, back.dataobj)


def test_a_reference_that_really_has_braces_in_its_name_wins(tmp_path):
    pictures(tmp_path / "in", 1)
    save_picture(tmp_path / "{stem}.png", noise((5, 7), "u1"))
    save_picture(tmp_path / "000.png", noise((9, 9), "u1"))
    run("resize", "in", "-o", "out", "--like", "{stem}.png", cwd=tmp_path)
    assert load_picture(tmp_path / "out/000.png").shape == (5, 7, 3)


def test_no_output_replaces_an_inputs_reference(tmp_path):
    pictures(tmp_path / "in", 2)
    before = contents(pictures(tmp_path / "references", 2, (5, 7)))
    run("resize", "in", "-o", "references", "--like", "references/{stem}{ext}", "--overwrite", cwd=tmp_path, status=2)
    assert contents(tmp_path / "references") == before


def test_a_letterbox_maps_boxes_back(tmp_path):
    array = np.zeros((300, 500, 3), "u1")
    array[100:140, 200:260] = 255
    save_picture(tmp_path / "a.png", array)
    options = ("--fit", 640, "--enlarge", "--canvas", 640, "--fill", 114, "--json")
    (record,) = json_lines(run("resize", "a.png", "-o", "b.png", *options, cwd=tmp_path))
    result = load_picture(tmp_path / "b.png")
    expected = np.pad(imresize(array, size=(384, 640)), [(128, 128), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(result, expected)
    y, x = np.nonzero(result[..., 0] > 127)
    assert np.dot(record["to_input"], [x.mean(), y.mean(), 1]) == pytest.approx([229.5, 119.5, 1], abs=0.4)


def test_a_slice_is_named_by_the_size_of_its_picture(tmp_path):
    nibabel.Nifti1Image(noise((5, 6, 7), "u1"), np.eye(4)).to_filename(tmp_path / "a.nii")
    run("resize", "a.nii", "-o", "out", "--region", "5x1x7+0+2+0", "--name", "{width}x{height}.png", cwd=tmp_path)
    assert load_picture(tmp_path / "out/5x7.png").shape == (7, 5)
