"""`resizecli.open` and `Image`, for paths and arrays."""

import inspect
import os
import pickle
import pydoc
import re
import shutil
import subprocess
import sys
from fractions import Fraction

import nibabel
import numpy as np
import PIL.Image
import pytest

import resizecli
from resizecli import ResizeError, imresize, imresize3
from tests.support import ROOT, json_lines, noise, run, save_picture

PICTURE, VOLUME, LABELS = (
    ROOT / "samples" / name for name in ("colour.png", "phantom.nii.gz", "phantom_labels.nii.gz")
)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])


def codes(notes):
    return [note.code for note in notes]


@pytest.mark.parametrize(
    ("source", "name", "flags", "resizing", "saving"),
    [
        (PICTURE, "a.png", "--scale 1/3 --compression 1", {"scale": Fraction(1, 3)}, {"compression": 1}),
        (
            str(PICTURE),
            "a.jpg",
            "--size 40x --quality 70 --strip",
            {"size": (40, None)},
            {"quality": 70, "strip": True},
        ),
        (PICTURE, "a.tif", "--cover 20x30 --dtype uint16", {"cover": "20x30", "dtype": np.uint16}, {}),
        (
            VOLUME,
            "a.nii.gz",
            "--spacing 3x3x5 --no-antialias",
            {"spacing": np.array([3, 3, 5]), "antialias": False},
            {},
        ),
        (LABELS, "a.nrrd", "--scale 0.3 --labels", {"scale": 0.3, "labels": True}, {}),
    ],
)
def test_save_gives_the_bytes_and_notes_of_the_command(source, name, flags, resizing, saving, tmp_path):
    (record,) = json_lines(run("resize", source, "-o", tmp_path / name, *flags.split(), "--json"))
    notes = resizecli.open(source).resize(**resizing).save(tmp_path / "new" / name, **saving)
    assert (tmp_path / "new" / name).read_bytes() == (tmp_path / name).read_bytes()
    assert [note.message for note in notes] == record["notes"]


def test_attributes_agree_with_info(tmp_path):
    np.save(tmp_path / "picture.npy", noise((5, 6, 3), "u1"))
    np.save(tmp_path / "volume.npy", np.asfortranarray(noise((5, 6, 7), "i2"), ">i2"))
    nibabel.Nifti1Image(noise((4, 5, 6, 2), "f4"), None).to_filename(tmp_path / "unplaced.nii")
    paths = [PICTURE, VOLUME, LABELS, *sorted(tmp_path.iterdir())]
    for record in json_lines(run("info", "--json", *paths)):
        image = resizecli.open(record["input"])
        found = {
            "size": list(image.size),
            "shape": list(np.asarray(image).shape),
            "axes": image.axes,
            "dtype": image.dtype.name,
            "spacing": image.spacing and list(image.spacing),
            "affine": None if image.affine is None else image.affine.tolist(),
            "labels": image.labels,
            "notes": [note.message for note in image.notes],
        }
        assert found == {name: record[name] for name in found}
        assert list(image.shape) == record["shape"]


def torch_tensor(array):
    return pytest.importorskip("torch").from_numpy(array).requires_grad_()


LAYOUTS = [np.asarray, np.asfortranarray, lambda a: a.astype(">f4"), lambda a: a[::-1].copy()[::-1], torch_tensor]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_in_any_layout(layout):
    array = noise((9, 10, 11), "f4")
    given = layout(array)
    np.testing.assert_array_equal(resizecli.open(given), array)
    np.testing.assert_array_equal(resizecli.open(given, axes="YXQ").resize(size=(4, 5)), imresize(array, size=(5, 4)))
    np.testing.assert_array_equal(resizecli.open(given).resize(size=(4, 5, 6)), imresize3(array, size=(4, 5, 6)))
    stack = resizecli.open(given, axes="ZYX").resize(size=(4, 5, 6))
    np.testing.assert_array_equal(stack, imresize3(array, size=(6, 5, 4)))
    channels = resizecli.open(given, axes="cyx").resize(scale=0.5)
    np.testing.assert_array_equal(channels, imresize(array, 0.5, axes=(1, 2)))
    placed = resizecli.open(given, affine=AFFINE).resize(scale=0.5).to_nibabel()
    np.testing.assert_array_equal(placed.dataobj, imresize3(array, 0.5))


def test_a_mapped_array_is_read_as_its_file_is(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(noise((9, 10, 3), "i2")))
    run("resize", tmp_path / "a.npy", "-o", tmp_path / "b.npy", "--scale", "0.5")
    notes = resizecli.open(np.load(tmp_path / "a.npy", mmap_mode="r")).resize(scale=0.5).save(tmp_path / "c.npy")
    assert (tmp_path / "c.npy").read_bytes() == (tmp_path / "b.npy").read_bytes()
    assert not notes


def test_an_array_with_an_affine_or_a_spacing():
    small = resizecli.open(noise((8, 6, 4, 2), "i2"), affine=AFFINE).resize(scale=0.5)
    halving = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
    assert (small.axes, small.shape, small.spacing) == ("XYZT", (4, 3, 2, 2), (3, 4, 6))
    np.testing.assert_array_equal(small.to_input, halving)
    np.testing.assert_array_equal(small.affine, AFFINE @ halving)
    cells = resizecli.open(noise((4, 6, 8), "u2"), axes="ZYX", spacing="0.5x0.5x2um").resize(spacing="1um")
    assert (cells.shape, cells.affine) == ((8, 3, 4), None)
    assert cells.spacing == pytest.approx([0.001] * 3)
    assert resizecli.open(noise((6, 8, 3), "u1"), spacing=(1, 2)).resize(spacing=2).shape == (6, 4, 3)


def test_colours_are_weighed_by_alpha():
    pixels = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)
    small = resizecli.open(pixels, axes="YXS").resize(size=(1, 1), kernel="box")
    assert np.asarray(small).tolist() == [[[255, 0, 0, 128]]]


def test_to_input_undoes_an_exif_turn(tmp_path):
    stored, exif = noise((12, 18), "u1"), PIL.Image.Exif()
    exif[0x0112] = 6
    path = save_picture(tmp_path / "a.png", stored, exif=exif)
    small = resizecli.open(path).resize(scale="1/3", kernel="nearest")
    assert small.size == (4, 6)
    y, x = np.indices(small.shape)
    columns, rows, _ = np.tensordot(small.to_input, [x, y, x * 0 + 1], 1).round().astype(int)
    np.testing.assert_array_equal(small, stored[rows, columns])
    np.testing.assert_array_equal(resizecli.open(path, auto_orient=False), stored)
    assert resizecli.open(path).resize(scale=1, auto_orient=False).size == (18, 12)
    with pytest.raises(ResizeError, match="already an Image"):
        resizecli.open(resizecli.open(path), auto_orient=False)
    assert resizecli.open(path, auto_orient=False).resize(like=path).size == (18, 12)
    assert resizecli.open(path, auto_orient=False).resize(like=PIL.Image.open(path)).size == (18, 12)


def test_chained_resizes_equal_two_commands(tmp_path):
    run("resize", LABELS, "-o", tmp_path / "a.nii", "--scale", "0.5", "--labels")
    run("resize", tmp_path / "a.nii", "-o", tmp_path / "b.nii", "--like", LABELS, "--labels")
    back = resizecli.open(LABELS).resize(scale=0.5, labels=True).resize(like=LABELS)
    assert back.labels
    np.testing.assert_array_equal(back, nibabel.load(tmp_path / "b.nii").dataobj)
    np.testing.assert_allclose(back.to_input, np.eye(4), atol=1e-9)


def test_pickles_into_another_process_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(VOLUME.parent)
    grid = resizecli.open(VOLUME.name).resize(spacing=5)
    images = [
        resizecli.open(LABELS.name).resize(like=grid, labels=True),
        resizecli.open(noise((8, 8), "f4"), spacing=1).resize(scale=0.5, kernel=np.full((2, 2), 0.25), jobs=1),
    ]
    assert len(pickle.dumps(images[0])) < 5000
    program = """
import pickle, sys, numpy
pickle.dump([numpy.asarray(image) for image in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(images), cwd=tmp_path)
    for image, array in zip(images, pickle.loads(output), strict=True):
        np.testing.assert_array_equal(image, array)


@pytest.mark.parametrize(
    "options",
    [
        None,
        {"scale": 1},
        {"scale": 1, "labels": True},
        {"cover": (6, 4)},
        {"region": "3x3+1+1"},
        {"orient": "LPS"},
        {"canvas": 4},
    ],
)
def test_results_share_nothing(options):
    array, affine = noise((6, 6), "u1"), AFFINE.copy()
    image = resizecli.open(array, affine=affine)
    image = image.resize(**options) if options else image
    first, place, matrix = np.asarray(image), image.affine.tolist(), image.to_input.tolist()
    assert first.flags.writeable
    assert not np.shares_memory(first, array)
    assert not np.shares_memory(first, np.asarray(image))
    affine[:], image.affine[:], image.to_input[:] = 0, 0, 0
    assert (image.affine.tolist(), image.to_input.tolist()) == (place, matrix)
    with pytest.raises(AttributeError):
        image.size = (1, 1)


def test_notes_that_depend_on_the_samples():
    mask = np.zeros((8, 8), np.uint8)
    mask[0, 0] = 7
    small = resizecli.open(mask).resize(scale=0.25, labels=True)
    assert [(note.code, note.message) for note in small.notes] == [("labels-vanished", "1 label vanished: 7")]
    assert small.resize(scale=2, labels=False).notes == small.notes
    assert pickle.loads(pickle.dumps(small.notes)) == small.notes
    assert codes(resizecli.open(mask * 100.5).resize(scale=1, dtype="uint8").notes) == ["values-clipped"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "give exactly one of scale, size"),
        ({"scale": 2, "size": 3}, "use output_size"),
        ({"scale": -1}, "scale="),
        ({"scale": True}, "scale takes numbers"),
        ({"scale": (1, 2, 3)}, "scale has 3 values"),
        ({"size": 2.5}, "use scale="),
        ({"scale": 2, "enlarge": True}, "enlarge applies only with fit"),
        ({"scale": 2, "labels": True, "linear_light": True}, "labels and linear_light"),
        ({"scale": 2, "labels": "no"}, "labels must be True or False"),
        ({"scale": 2, "sigma": 1}, "kernel='gaussian'"),
        ({"spacing": 1}, "use scale or size"),
        ({"like": 3}, "like"),
        ({"like": "absent.png"}, "absent.png"),
    ],
)
def test_errors_name_keywords(options, words):
    with pytest.raises(ResizeError, match=re.escape(words)) as caught:
        resizecli.open(PICTURE).resize(**options)
    assert "--" not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (None, {}),
        (b"bytes", {}),
        (np.zeros((0, 4)), {}),
        (PICTURE, {"axes": "YX"}),
        (PICTURE, {"spacing": 1}),
        (np.zeros((4, 4)), {"axes": "YXS"}),
        (np.zeros((4, 4)), {"axes": "XZ"}),
        (np.zeros((4, 4, 5)), {"axes": "YXS"}),
        (np.zeros((4, 4)), {"affine": np.zeros((4, 4))}),
        (np.zeros((4, 4)), {"affine": AFFINE, "spacing": 1}),
        (np.zeros((4, 4)), {"spacing": (1, 1, 1)}),
    ],
)
def test_what_cannot_be_opened(source, options):
    with pytest.raises(ResizeError):
        resizecli.open(source, **options)


def test_wrong_keywords_and_limits(tmp_path):
    image = resizecli.open(PICTURE)
    with pytest.raises(TypeError, match=r"it is for save\(\)"):
        image.resize(scale=2, quality=5)
    with pytest.raises(ResizeError, match="raise max_memory"):
        np.asarray(image.resize(scale=30, max_memory="1MB"))
    with pytest.raises(ResizeError, match="format='jpg' disagrees"):
        image.save(tmp_path / "a.png", format="jpg")
    with pytest.raises(FileNotFoundError):
        resizecli.open(tmp_path / "absent.png")


def test_save_protects_what_exists_and_every_input(tmp_path):
    source, reference, other = (shutil.copy(PICTURE, tmp_path / name) for name in ("a.png", "b.png", "c.png"))
    for like in (reference, str(reference), resizecli.open(reference).resize(scale=0.5)):
        with pytest.raises(ResizeError, match="never replaced"):
            resizecli.open(source).resize(like=like).resize(scale=0.5).save(reference, overwrite=True)
    small = resizecli.open(source).resize(size=(8, 8))
    for path in (source, other):
        with pytest.raises(ResizeError, match="add overwrite=True"):
            small.save(path)
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {PICTURE.read_bytes()}
    small.save(source, overwrite=True)
    assert resizecli.open(source).size == (8, 8)


def test_a_file_that_changed_after_open(tmp_path):
    nibabel.Nifti1Pair(noise((4, 4, 4), "i2"), AFFINE).to_filename(tmp_path / "a.hdr")
    image = resizecli.open(tmp_path / "a.hdr")
    small, pickled = image.resize(scale=0.5), pickle.dumps(image)
    os.utime(tmp_path / "a.img", (0, 0))
    uses = [small.to_nibabel, lambda: small.save(tmp_path / "b.nii"), lambda: image.resize(scale=2)]
    for use in [*uses, lambda: np.asarray(pickle.loads(pickled))]:
        with pytest.raises(ResizeError, match="has changed since it was opened"):
            use()


def test_a_star_import_replaces_neither_open_nor_image():
    names = {}
    exec("from resizecli import *", names)
    assert {"Note", "imresize"} <= names.keys()
    assert not {"open", "Image"} & names.keys()


def test_help_lists_every_option_of_the_command():
    flags = set(re.findall(r"--([a-z][a-z-]+)", run("resize", "--help").stdout.decode()))
    text = pydoc.render_doc(resizecli.Image, renderer=pydoc.plaintext)
    assert "--" not in re.sub("---+", "", text)
    for method in (resizecli.Image.resize, resizecli.Image.save):
        keywords = inspect.signature(method).parameters.keys() - {"self", "path"}
        assert keywords
        for keyword in keywords:
            assert re.search(rf"\|\s+{keyword}\s+[A-Z]", text)
            assert {keyword.replace("_", "-"), "no-" + keyword.replace("_", "-")} & flags


def test_the_manual_lists_exactly_the_note_codes():
    sources = "\n".join(path.read_text() for path in (ROOT / "resizecli").rglob("*.py"))
    used = set(re.findall(r'(?:\bNote|\.noting)\(\s*"([^"]+)"', sources))
    section = (ROOT / "docs/python.md").read_text().split("## Note")[1].split("\n## ")[0]
    listed = set(re.findall(r"^\| `([a-z-]+)` \|", section, re.M))
    assert used
    assert used - listed == set()
    assert [code for code in listed if f'"{code}"' not in sources] == []
