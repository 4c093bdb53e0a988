"""What in a folder is an input, and leaving some out."""

import gzip
import io
import os
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import resizecli
from resizecli import imresize
from tests.batch.running import contents, pictures
from tests.support import ROOT, json_lines, load_picture, noise, run, save_picture

HALF = ("--scale", "1/2")
PIXELS = noise((8, 10, 3), "uint8")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made():
    return sorted(contents(Path("out")))


def encoded(format):
    file = io.BytesIO()
    PIL.Image.fromarray(PIXELS).save(file, format)
    return file.getvalue()


def put(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def test_pictures_and_volumes_need_no_suffix():
    for name, format in {"download": "PNG", "a.jpg?w=800": "JPEG", "a.jpg?w=400": "JPEG", "b.png.1": "PNG"}.items():
        put(f"in/{name}", encoded(format))
    put("in/plain", encoded("PPM"))
    shutil.copy(ROOT / "samples/phantom.nii.gz", "in/scan")
    assert run("resize", "in", "-o", "out", *HALF).stderr.startswith("resized 6 files in")
    assert made() == ["a.jpg?w=400.jpg", "a.jpg?w=800.jpg", "b.png.1.png", "download.png", "plain.pnm", "scan.nii.gz"]
    np.testing.assert_array_equal(load_picture("out/download.png"), imresize(PIXELS, 0.5))
    assert len(json_lines(run("info", "in", "--json"))) == 6


def test_slices_without_a_suffix_make_a_stack():
    for number in range(3):
        put(f"in/slice{number}", encoded("PNG"))
    assert resizecli.open("in", stack=True).size == (10, 8, 3)


def test_old_dicom_needs_neither_suffix_nor_preamble():
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID, scan.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3", "1.2"
    scan.set_pixel_data(noise((8, 10), "uint16"), "MONOCHROME2", 16)
    del scan.file_meta
    Path("in").mkdir()
    scan.save_as("in/IM1", implicit_vr=True, little_endian=True)
    (record,) = json_lines(run("resize", "in", "-o", "out", *HALF, "--json"))
    assert (record["output"], record["size"][:2]) == ("out/in.nii.gz", [5, 4])


def test_files_that_only_start_like_pictures_are_passed_over():
    pictures(Path("in"), 1)
    put("in/priorities.txt", b"P1 is the most urgent\n")
    put("in/README", b"Comment: these are ours\n")
    put("in/counts.bin", b"\0\0\0\1\0\0" + bytes(400))
    put("in/thesis.lof", b"\\contentsline {figure}{A cat}{1}\n")
    for number, text in enumerate(("SIMPLE  = yes", "ENVI version = 5", "mrtrix image formats", "gimp xcf files")):
        put(f"in/{number}.txt", text.encode())
    put("in/gone.tif.ovr", encoded("TIFF"))
    put("in/gone.tif.msk", encoded("TIFF"))
    assert run("resize", "in", "-o", "out", *HALF).stderr.startswith("resized 1 file, 10 passed over")


def test_a_data_file_that_looks_like_a_picture_stays_with_its_header():
    put("in/samples.bin", encoded("PNG")[:64])
    put("in/a.nhdr", b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw\ndata file: samples.bin\n")
    assert run("resize", "in", "-o", "out", *HALF).stderr.startswith("resized 1 file in")


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("cells.czi", b"ZISRAWFILE" + bytes(100), "CZI"),
        ("cells", b"ZISRAWFILE" + bytes(100), "CZI"),
        ("cells.ND2", b"\xda\xce\xbe\x0a" + bytes(100), "ND2"),
        ("cells.lif", b"", "LIF"),
        ("cells.ims", b"\x89HDF\r\n\x1a\n", "Imaris"),
        ("cells.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("sky.fit", b"SIMPLE  =                    T", "FITS"),
        ("DSC_1.NEF", encoded("TIFF"), "camera RAW"),
        ("img0001.pcd", bytes(2048) + b"PCD_IPI", "Photo CD"),
        ("cells.lof", b"\x70\0\0\0\x36\0\0\0\x2a\x0f\0\0\0" + "LMS_Object_File".encode("utf-16-le"), "LIF"),
        ("IM1.dcm.gz", gzip.compress(b"\x5c\x01".ljust(128, b"\0") + b"DICM", mtime=0), "DICOM"),
        ("brain.nii.bz2", b"BZh9", "NIFTI"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_kind_that_is_not_read_fails_by_name(name, data, kind):
    pictures(Path("in"), 1)
    put(f"in/{name}", data)
    error, summary = run("resize", "in", "-o", "out", *HALF, "--format", "png", status=1).stderr.splitlines()
    assert error.startswith(f"error: in/{name}: {kind} ")
    assert summary.startswith("resized 1 file, 1 failed")
    way_out = error.partition("--exclude ")[2].strip("'")
    run("resize", "in", "-o", "again", *HALF, "--exclude", way_out)
    with pytest.raises(resizecli.ResizeError, match=f"{kind} .*not read.* it first"):
        resizecli.open(f"in/{name}")


@pytest.mark.parametrize(
    ("name", "converter"),
    [
        *(("a.h5", "h5py"), ("a.ims", "bfconvert"), ("a.n5", "Fiji"), ("a.czi", "bfconvert"), ("a.nd2", "bfconvert")),
        *(("a.lif", "bfconvert"), ("a.fits", "Astropy"), ("a.cr2", "darktable")),
    ],
)
def test_the_refusal_of_an_unread_kind_names_its_converter(name, converter):
    put(f"{name}/attributes.json" if name == "a.n5" else name, b"{}")
    (error,) = run("resize", name, "-o", "a.png", *HALF, status=1).stderr.splitlines()
    assert converter in error


def test_the_preview_of_a_dng_is_never_taken_for_the_photo():
    tifffile.imwrite("download", PIXELS, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    assert "camera RAW" in run("resize", "download", "-o", "a.png", *HALF, status=1).stderr


@pytest.mark.parametrize("name", ["cells.n5", "cells"])
@pytest.mark.parametrize("searched", [["in"], ["in", "-r"], ["in/{}"]])
def test_an_n5_folder_fails_as_one_image(name, searched):
    put(f"in/{name}/attributes.json", b'{"n5": "2.5.1"}')
    put(f"in/{name}/s0/0/0", b"\0\0\0\2")
    messages = run("resize", *(each.format(name) for each in searched), "-o", "out", *HALF, status=1).stderr
    assert messages.startswith(f"error: in/{name}: N5 files are not read")
    assert messages.count("\n") == 1


def test_hidden_and_system_folders_are_entered_only_if_named():
    for folder in (".git", "@eaDir/000.png", "__MACOSX", "deep/.ipynb_checkpoints", "deep"):
        pictures(Path("in", folder), 1)
    assert run("resize", "in", "-r", "-o", "out", *HALF).stderr.startswith("resized 1 file, 4 passed over")
    assert made() == ["deep/000.png"]
    assert run("resize", "in/.git", "-o", "hidden", *HALF).stderr.startswith("resized 1 file in")


def test_verbose_names_all_that_is_passed_over():
    for folder in ("in", "in/deep", "in/.cache"):
        pictures(Path(folder), 2)
    put("in/notes.txt", b"text")
    run("resize", "in/000.png", "-o", "in/000-small.png", *HALF)
    options = ("--name", "{stem}-small{ext}", "--exclude", "001.*", "--skip-existing", "-v")
    *lines, summary = run("resize", "in", "-o", "in", *HALF, *options).stderr.splitlines()
    named = sorted(line.removeprefix("passed over ").partition(":")[0] for line in lines if line.startswith("passed"))
    assert named == ["in/.cache", "in/000-small.png", "in/001.png", "in/deep", "in/notes.txt"]
    assert "5 passed over" in summary


TREE = ["a.png", "b.JPG", "new/a.png", "new/old/a.png", "old/a.png", "old/deep/b.png", "scan [1].png"]


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        (["*.jpg"], ["b.JPG"]),
        (["old"], ["new/old/a.png", "old/a.png", "old/deep/b.png"]),
        (["in/old/"], ["old/a.png", "old/deep/b.png"]),
        (["./new\\*"], ["new/a.png", "new/old/a.png"]),
        (["scan [1].png", "b.*"], ["b.JPG", "old/deep/b.png", "scan [1].png"]),
    ],
)
def test_exclude_leaves_out_files_and_folders(patterns, left_out):
    for name in TREE:
        save_picture(Path("in", name), PIXELS)
    flags, kept = [f"--exclude={pattern}" for pattern in patterns], [name for name in TREE if name not in left_out]
    run("resize", "in", "-r", "-o", "out", *HALF, *flags)
    assert made() == kept
    for inputs in (["in", "-r"], [f"in/{name}" for name in TREE]):
        assert [line["input"] for line in json_lines(run("info", *inputs, "--json", *flags))] == [
            f"in/{name}" for name in kept
        ]
    assert len(json_lines(run("compare", "in", "in", "--json", *flags))) == len(kept)


def test_exclude_says_when_it_matches_nothing_or_everything():
    pictures(Path("in"), 1)
    assert "--exclude olf matches nothing" in run("resize", "in", "-o", "out", *HALF, "--exclude", "olf").stderr
    for source in ("in", "in/000.png"):
        assert "--exclude leaves" in run("resize", source, "-o", "b", *HALF, "--exclude", "*.png", status=1).stderr
    assert "is empty" in run("resize", "in", "-o", "b", *HALF, "--exclude=", status=2).stderr
    assert not os.path.exists("b")


@pytest.mark.parametrize("has_other_part", [False, True])
def test_exclude_takes_files_out_of_a_dicom_folder(has_other_part):
    from tests.formats.dicom_support import write_slices

    volume = noise((6, 8, 10), "uint16")
    write_slices(Path("in/a"), volume[:4])
    if has_other_part:
        write_slices(Path("in/b"), volume[4:], heights=[4, 5], first=5)
    run("resize", "in", "-r", "-o", "a.npy", "--scale", 1, "--exclude", "a/IM0")
    np.testing.assert_array_equal(
        np.sort(np.load("a.npy"), None), np.sort(volume[1 : 6 if has_other_part else 4], None)
    )


def test_a_stack_is_made_beside_its_unread_original_only_with_exclude():
    pictures(Path("in"), 3)
    put("in/cells.czi", b"ZISRAWFILE")
    command = ("resize", "in", "-o", "a.tif", "--stack")
    assert "--exclude '*.czi'" in run(*command, status=1).stderr
    run(*command, "--exclude", "*.czi")
    assert len(tifffile.imread("a.tif")) == 3


def test_an_unread_file_fails_only_its_own_comparison():
    pictures(Path("in"), 1)
    put("in/cells.czi", b"ZISRAWFILE")
    assert [bool(line["error"]) for line in json_lines(run("compare", "in", "in", "--json", status=1))] == [False, True]
