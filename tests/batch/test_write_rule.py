"""No command replaces a file unasked, or any file of an input."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.batch.running import contents, finish, pictures
from tests.support import load_picture, noise, run, save_picture

HALF = ("--scale", "1/2")
VOXELS = noise((4, 4, 4), "uint8").tobytes()


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def volume(header, data):
    """Write a MetaImage or NRRD header, and its data under any name."""
    text = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw\ndata file: {data}\n"
    if header.endswith((".mhd", ".mha")):
        text = f"ObjectType = Image\nNDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = {data}\n"
    Path(header).parent.mkdir(exist_ok=True)
    Path(header).write_text(text)
    Path(header).with_name(data).write_bytes(VOXELS)


def refusal(*arguments, status=1):
    """Return the error of a command that must change nothing. A dry run must give the same."""
    before = contents(Path())
    line = run(*arguments, status=status).stderr.splitlines()[0]
    if arguments[0] == "resize":
        assert run(*arguments, "--dry-run", status=status).stderr.splitlines()[0] == line
    assert contents(Path()) == before
    return line


@pytest.mark.parametrize(
    ("output", "other"),
    [("disk.hdr", "disk.img"), ("disk.IMG.gz", "disk.HDR.gz"), ("a.nhdr", "a.nhdr.raw"), ("a.mhd", "a.mhd.raw")],
)
def test_every_file_of_an_output_obeys_overwrite(output, other):
    volume("scan.mhd", "scan.raw")
    Path(other).write_bytes(b"unrelated")
    command = ("resize", "scan.mhd", "-o", output, *HALF)
    assert refusal(*command).endswith(f"{other} exists; add --overwrite")
    assert refusal(*command, "--skip-existing").endswith(f"{other} exists; add --overwrite")
    run(*command, "--overwrite")
    assert Path(other).read_bytes() != b"unrelated"


@pytest.mark.parametrize("header", ["scan.mhd", "scan.nhdr", "scan.mha", "scan.nrrd"])
@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_an_inputs_data_is_never_replaced(header, options):
    volume(header, "scan.img")
    assert f"scan.img is a file of the input {header}" in refusal("resize", header, "-o", "scan.hdr", *HALF, *options)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_inputs_are_known_through_links(link):
    volume("scan.mhd", "scan.raw")
    link("scan.raw", "a.img")
    os.symlink(".", "here")
    assert "a file of the input" in refusal("resize", "scan.mhd", "-o", "here/a.hdr", *HALF, "--overwrite")


def test_a_link_to_the_header_does_not_make_work_in_place():
    volume("scan.mhd", "scan.img")
    os.symlink("scan.mhd", "scan.hdr")
    assert "a file of the input" in refusal("resize", "scan.mhd", "-o", "scan.hdr", *HALF, "--overwrite")


def test_a_slice_is_never_replaced():
    Path("series").mkdir()
    Path("series/2.dcm").write_bytes(bytes(128) + b"DICM")
    os.link("series/2.dcm", "a.nii")
    assert "a file of the input series" in refusal("resize", "series", "-o", "a.nii", *HALF, "--overwrite")


def test_references_are_never_replaced():
    volume("in/a.mhd", "a.raw")
    volume("out/a.mhd", "b.img")
    like = ("--like", "out/a.mhd", "--overwrite")
    assert "is the input out/a.mhd" in refusal("resize", "in/a.mhd", "-o", "in/../out/a.mhd", *like)
    assert "a file of the input out/a.mhd" in refusal("resize", "in/a.mhd", "-o", "out/b.hdr", *like)
    assert "is the input out/a.mhd" in refusal("resize", "in", "-o", "out", *like, status=2)
    assert "resized 1 file" in run("resize", "out", "-o", "out", *like, status=1).stderr  # b.img has no .hdr

    np.save("k.npy", np.ones((2, 2)) / 4)
    pictures(Path(), 1)
    options = ("--kernel-file", "k.npy", *HALF, "--overwrite")
    assert "is the input k.npy" in refusal("resize", "000.png", "-o", "k.npy", *options)


@pytest.mark.parametrize(
    ("source", "output"), [("a.hdr", "a.img"), ("a.img", "./a.hdr"), ("a.nhdr", "."), ("a.mhd", ".")]
)
def test_work_in_place(source, output):
    volume("scan.mhd", "scan.raw")
    run("resize", "scan.mhd", "-o", source, "--scale", 2)
    run("resize", source, "-o", f"expected/{source}", *HALF)
    run("resize", source, "-o", output, *HALF, "--overwrite")
    expected = contents(Path("expected"))
    assert {name: data for name, data in contents(Path()).items() if name.startswith(("a.", "."))} == expected


def test_work_in_place_on_hard_links():
    source = pictures(Path("in"), 1)
    os.link("in/000.png", "in/twin.png")
    shutil.copytree("in", "out", copy_function=os.link)
    old = contents(source)
    run("resize", "in", "-o", "out", *HALF, "--overwrite")
    assert contents(source) == old
    run("resize", "in", "-o", "in", *HALF, "--overwrite")
    assert contents(source) == contents(Path("out")) != old


def test_the_other_commands_follow_the_rule():
    pictures(Path("a"), 2)
    shutil.copytree("a", "b")
    volume("scan.mhd", "scan.img")
    Path("disk.img").write_bytes(b"unrelated")
    run("blocks", "split", "a/000.png", "-o", "phases", "--block", "2x2")
    for command in (
        ("preview", "a/000.png", "-o", "a/000.png"),
        ("preview", "a", "-o", "a/001.png"),
        ("compare", "a/000.png", "b/000.png", "--diff", "b/000.png"),
        ("compare", "a", "b", "--diff", "a"),
        ("blocks", "split", "scan.mhd", "-o", "scan.hdr", "--block", "2x2x2"),
        ("blocks", "merge", "phases", "-o", "phases/000_phase1of2x2.png", "--block", "2x2"),
    ):
        assert "is never replaced" in refusal(*command, "--overwrite")
    assert "disk.img exists" in refusal("blocks", "split", "scan.mhd", "-o", "disk.hdr", "--block", "2x2x2")


@pytest.mark.parametrize(
    "command",
    [("preview", "a", "-o", "a/s.png"), ("preview", "a", "-o", "a/s.jpg"), ("compare", "a", "a", "--diff", "a/diffs")],
)
def test_drawing_again_among_the_inputs(command):
    pictures(Path("a"), 2)
    run(*command)
    first = contents(Path())
    run(*command, "--overwrite")
    assert contents(Path()) == first


def test_two_pairs_never_share_a_drawing():
    for name in ("x.jpg", "x.jpg.png"):
        save_picture(Path("a", name), noise((8, 8), "uint8"))
    assert "would both be drawn" in refusal("compare", "a", "a", "--diff", "d", "--overwrite", status=2)


def test_an_original_is_not_taken_for_an_earlier_output():
    for seed, name in enumerate(("img1.png", "img12.png")):
        save_picture(Path("p", name), noise((8, 8), "uint8", seed))
    options = ("-o", "p", "--name", "{stem}2{ext}", "--size", 8, "--overwrite")
    for inputs in (["p"], ["p/img1.png", "p/img12.png"]):
        line = refusal("resize", *inputs, *options, status=2)
        assert "p/img12.png is both an input and another input's output" in line


def test_resuming_among_the_inputs_does_every_original():
    for name in ("a.png", "a2.png", "a22.png"):
        save_picture(Path("p", name), noise((8, 8), "uint8"))
    result = run("resize", "p", "-o", "p", "--name", "{stem}2{ext}", *HALF, "--skip-existing", status=1)
    assert "p/a2.png exists, but is 8x8 and not 4x4" in result.stderr
    assert load_picture("p/a222.png").shape == (4, 4)


def test_batches_are_checked_with_their_data_files():
    volume("in/a.mhd", "a.raw")
    volume("in/b.nhdr", "a.img")
    options = ("--format", "hdr", *HALF, "--overwrite")
    assert "in/a.img is both an input" in refusal("resize", "in", "-o", "in", *options, status=2)
    os.remove("in/a.mhd")
    volume("in/c.mhd", "c.img")
    assert "a file of the input in/c.mhd" in refusal("resize", "in", "-o", "in", *options, status=2)
    volume("odd/a%.mhd", "a.raw")
    volume("odd/a_25.mhd", "b.raw")
    assert "would both become out/a_25.mhd.raw" in refusal("resize", "odd", "-o", "out", *HALF, status=2)


@pytest.mark.parametrize(
    "names", [("IMG.png", "img.jpg"), ("caf\u00e9.png", "cafe\u0301.jpg"), ("Sub/a.png", "sub/a.png")], ids=ascii
)
def test_names_that_only_some_disks_tell_apart(names):
    for name in names:
        save_picture(Path("in", name), noise((8, 8), "uint8"))
    command = ("resize", "in", "-r", "-o", "out", "--format", "png", *HALF)
    assert "would both become" in finish("disk_that_ignores_spelling()", *command, "--overwrite", status=2)
    assert os.listdir() == ["in"]
    run(*command)
    assert len(contents(Path("out"))) == 2
    run(*command, "--overwrite")
