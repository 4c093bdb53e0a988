"""Folders, names and what is reported of them."""

import os
import shutil

import numpy as np
import pytest

from resizecli import imresize
from tests.batch.running import contents, pictures
from tests.support import ROOT, json_lines, load_picture, noise, run, save_picture

HALF = ("--scale", "1/2")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_super_resolution_set(tmp_path):
    originals = {"0001": noise((43, 50, 3), "uint8"), "0002": noise((32, 37), "uint16")}
    for stem, array in originals.items():
        save_picture(tmp_path / f"HR/{stem}.png", array)
    run("resize", "HR", "-o", "LR", "--scale", "1/4", "--modcrop", 4, "--name", "X4/{stem}x4{ext}")
    assert sorted(contents(tmp_path / "LR")) == ["X4/0001x4.png", "X4/0002x4.png"]
    for stem, array in originals.items():
        cropped = array[: array.shape[0] // 4 * 4, : array.shape[1] // 4 * 4]
        np.testing.assert_array_equal(load_picture(f"LR/X4/{stem}x4.png"), imresize(cropped, 0.25))


def test_a_bad_file_gets_one_line_and_the_others_are_done(tmp_path):
    source = pictures(tmp_path / "in", 2)
    (source / "cut.png").write_bytes((source / "000.png").read_bytes()[:900])
    shutil.copy(ROOT / "samples/phantom.nii.gz", source)
    result = run("resize", "in", "-o", "out", *HALF, "--json", status=1)
    lines = {line["input"]: line for line in json_lines(result)}
    assert {name: (line["output"], line["status"]) for name, line in lines.items()} == {
        "in/000.png": ("out/000.png", "ok"),
        "in/001.png": ("out/001.png", "ok"),
        "in/cut.png": ("out/cut.png", "failed"),
        "in/phantom.nii.gz": ("out/phantom.nii.gz", "ok"),
    }
    assert all(line["recipe"]["scale"] == ["1/2"] for line in lines.values())
    error, summary = result.stderr.splitlines()
    assert error == f"error: in/cut.png: {lines['in/cut.png']['error']}"
    assert summary.startswith("resized 3 files, 1 failed in ")
    assert sorted(contents(tmp_path / "out")) == ["000.png", "001.png", "phantom.nii.gz"]


def test_two_inputs_for_one_output_are_refused_before_any_work(tmp_path):
    save_picture(pictures(tmp_path / "in", 2) / "001.jpg", noise((8, 8, 3), "uint8"))
    result = run("resize", "in", "-o", "out", *HALF, "--format", "png", status=2)
    assert "in/001.jpg and in/001.png would both become out/001.png" in result.stderr
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("options", "made"),
    [
        (["-o", "in/out"], ["out/000.png", "out/deep/000.png"]),
        (["-o", "in", "--name", "{stem}_s{ext}"], ["000_s.png", "deep/000_s.png"]),
    ],
)
def test_outputs_are_never_taken_as_inputs(tmp_path, options, made):
    pictures(pictures(tmp_path / "in", 1) / "deep", 1)
    for existing in ("--skip-existing", "--skip-existing", "--overwrite"):
        run("resize", "in", "-r", *options, *HALF, existing)
        assert set(contents(tmp_path / "in")) == {"000.png", "deep/000.png", *made}


def test_other_files_are_passed_over_and_counted_unless_named(tmp_path):
    source = pictures(tmp_path / "in", 1)
    for name in ("notes.txt", ".DS_Store", "._000.png", "Thumbs.db"):
        (source / name).write_text("no picture")
    assert run("resize", "in", "-o", "out", *HALF).stderr.startswith("resized 1 file, 4 passed over in ")
    assert "not a picture" in run("resize", "in/notes.txt", "-o", "out", *HALF, status=1).stderr


@pytest.mark.parametrize("named", [False, True])
def test_a_header_and_its_data_are_one_job(tmp_path, named):
    for name in ("a.hdr", "c.mhd"):
        run("resize", ROOT / "samples/phantom.nii.gz", "-o", f"in/{name}", "--size", 8)
    (tmp_path / "in/b.raw").write_bytes(bytes(64))
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw\ndata file: b.raw\n"
    (tmp_path / "in/b.nhdr").write_text(header)
    inputs = [f"in/{name}" for name in os.listdir("in")] if named else ["in"]
    result = run("resize", *inputs, "-o", "out", *HALF, "--json")
    assert sorted(line["input"] for line in json_lines(result)) == ["in/a.hdr", "in/b.nhdr", "in/c.mhd"]
    assert result.stderr.startswith("resized 3 files in ")


def test_existing_outputs(tmp_path):
    pictures(tmp_path / "in", 2)
    (tmp_path / "out").mkdir()
    old = tmp_path / "out/000.png"
    old.write_bytes(b"old")
    command = ("resize", "in", "-o", "out", *HALF)
    assert "out/000.png exists; add --overwrite or --skip-existing" in run(*command, status=1).stderr
    lines = json_lines(run(*command, "--skip-existing", "--json", status=1))
    assert {line["output"]: line["status"] for line in lines} == {"out/000.png": "failed", "out/001.png": "skipped"}
    assert old.read_bytes() == b"old"
    assert run(*command, "--overwrite", "-q").stderr == ""
    assert load_picture(old).shape == (12, 16, 3)


def test_a_dry_run_reads_headers_and_writes_nothing(tmp_path):
    path = pictures(tmp_path / "in", 1) / "000.png"
    damaged = bytearray(path.read_bytes())
    damaged[200:300] = bytes(100)
    path.write_bytes(damaged)
    assert (
        "in/000.png -> out/000.png: 32x24 to 16x12 uint8" in run("resize", "in", "-o", "out", *HALF, "--dry-run").stderr
    )
    assert not os.path.exists("out")


def test_any_name_works_and_is_shown_as_it_is(tmp_path):
    stems = ["-dash", "two words ", "[bold]x", "{stem}", "%s", "日本語", "line\nend", os.fsdecode(b"\xff"), "n" * 251]
    names = sorted(f"{stem}.png" for stem in stems)
    for name in names:
        save_picture(tmp_path / "in" / name, noise((4, 4), "uint8"))
    result = run("resize", "in", "-o", "out", *HALF, "--json", "-v")
    assert sorted(os.listdir("out")) == names
    assert sorted(line["input"] for line in json_lines(result)) == [f"in/{name}" for name in names]
    assert result.stderr.count("\n") == len(names) + 1
    for shown in ("[bold]x", "日本語", r"line\nend", r"\xff"):
        assert f"in/{shown}.png -> " in result.stderr
