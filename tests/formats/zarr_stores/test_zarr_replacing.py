"""Replacing a store deletes nothing but its image, and work in place loses only resolution."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import resizecli
from tests.batch.running import contents
from tests.formats.zarr_stores.by_hand import PLANE, array, group, image, write_json
from tests.support import run

HALF = ("--scale", "1/2")
IN_PLACE = ("resize", "a.zarr", "-o", "a.zarr", "--overwrite")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image("a.zarr")


def refusal(*arguments, status=1):
    """Return the error of a command that must change nothing. A dry run must give the same."""
    before = contents(Path())
    line = run(*arguments, status=status).stderr.splitlines()[0]
    assert run(*arguments, "--dry-run", status=status).stderr.splitlines()[0] == line
    assert contents(Path()) == before
    return line


def read_json(path):
    return json.loads(Path(path).read_text())


def add_labels(store):
    group(f"{store}/labels", labels=["cells"], by="Ada")
    image(f"{store}/labels/cells", PLANE % 3, **{"image-label": {}, "model": "cyto"})


def add_tables(store):
    group(f"{store}/tables", tables=["cells"])
    array(f"{store}/tables/cells")


def add_further_image(store):
    attributes = read_json(f"{store}/.zattrs")
    group(store, multiscales=attributes["multiscales"] * 2)


@pytest.mark.parametrize(
    "attributes", [{}, {"plate": {"wells": [{"path": "0"}]}}, {"well": {}}, {"bioformats2raw.layout": 3}], ids=str
)
def test_a_group_that_is_no_image(attributes):
    image(group("b.zarr", **attributes) / "0")
    assert "not one image" in refusal("resize", "a.zarr", "-o", "b.zarr", *HALF, "--overwrite")


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (add_tables, "holds tables"),
        (add_labels, "holds the label image labels/cells"),
        (add_further_image, "several images"),
        (lambda store: Path(store, "README.md").touch(), "holds README.md"),
        (lambda store: Path(store, "s0/1/notes.txt").touch(), "holds s0/1/notes.txt"),
        (lambda store: array(f"{store}/s1"), "holds s1"),
        (lambda store: Path(store, ".zattrs").write_text("{"), "not valid JSON"),
    ],
)
def test_an_image_with_something_else(add, message):
    add(image("b.zarr"))
    assert message in refusal("resize", "a.zarr", "-o", "b.zarr", *HALF, "--overwrite")


def test_an_earlier_output_and_a_plain_array_are_replaced():
    add_labels("a.zarr")
    (array("b.zarr") / ".DS_Store").touch()
    for scale in (2, 0.5):
        run("resize", "a.zarr", "-o", "b.zarr", "--scale", scale, "--pyramid", "--chunks", 8, "--overwrite")
        np.testing.assert_array_equal(resizecli.open("b.zarr"), resizecli.imresize(PLANE, scale))


@pytest.mark.parametrize("part", ["s0", "s0/1", "s0/1/2"])
@pytest.mark.parametrize("through", ["b.zarr", "alias"])
def test_a_store_that_the_input_links_into(part, through):
    image("b.zarr")
    Path("alias").symlink_to("b.zarr")
    Path("a.zarr", part).rename("unused")
    Path("a.zarr", part).symlink_to("../" * (part.count("/") + 1) + f"{through}/{part}")
    assert "links into b.zarr" in refusal("resize", "a.zarr", "-o", "b.zarr", *HALF, "--overwrite")


def test_a_store_that_another_input_links_into():
    shutil.rmtree(image("b.zarr") / "s0")
    Path("b.zarr/s0").symlink_to("../a.zarr/s0")
    assert "a.zarr is both an input and" in refusal("resize", ".", "-o", ".", *HALF, "--overwrite", status=2)


def test_a_pyramid_in_place_keeps_everything():
    attributes = read_json("a.zarr/.zattrs")
    attributes["multiscales"][0] |= {"type": "gaussian", "metadata": {"method": "old", "stain": "DAPI"}}
    group("a.zarr", **attributes, lab={"room": 7})
    write_json(Path("a.zarr/s0/.zattrs"), {"exposure": 20})
    add_tables("a.zarr")
    add_labels("a.zarr")
    for name in ("README.md", "labels/cells/notes.txt"):
        Path("a.zarr", name).write_text("mine")
    Path("a.zarr/latest").symlink_to("README.md")
    tables = contents(Path("a.zarr/tables"))

    assert "not kept" not in run(*IN_PLACE, "--pyramid", "--chunks", 8).stderr
    np.testing.assert_array_equal(resizecli.open("a.zarr/1"), resizecli.imresize(PLANE, 1 / 2))
    assert contents(Path("a.zarr/tables")) == tables
    assert Path("a.zarr/latest").readlink() == Path("README.md")
    assert Path("a.zarr/latest").read_text() == Path("a.zarr/labels/cells/notes.txt").read_text() == "mine"
    for node, name, value in (("", "lab", {"room": 7}), ("0", "exposure", 20), ("labels", "by", "Ada")):
        assert read_json(f"a.zarr/{node}/.zattrs")[name] == value
    assert read_json("a.zarr/labels/cells/.zattrs")["model"] == "cyto"
    (multiscale,) = read_json("a.zarr/.zattrs")["multiscales"]
    assert (multiscale["metadata"], multiscale.get("type")) == ({"stain": "DAPI"}, None)


def test_a_pyramid_of_version_3_stays_one_in_place():
    resizecli.open(PLANE).save("b.zarr", pyramid=True, chunks=8)
    fields = read_json("b.zarr/zarr.json")
    fields["attributes"]["lab"], fields["attributes"]["ome"]["mine"] = 7, 8
    write_json(Path("b.zarr/zarr.json"), fields)
    run("resize", "b.zarr", "-o", "b.zarr", "--overwrite", *HALF, "--chunks", 8)
    attributes = read_json("b.zarr/zarr.json")["attributes"]
    assert (attributes["lab"], attributes["ome"]["mine"]) == (7, 8)
    assert resizecli.open("b.zarr/1").size == (6, 4)


def test_tables_are_not_left_beside_other_samples():
    add_tables(image("a.zarr", lab=7))
    Path("a.zarr/README.md").write_text("mine")
    assert "its tables may count the old samples" in refusal(*IN_PLACE, *HALF)
    assert "tables are not kept" in run(*IN_PLACE, *HALF, "--strip").stderr
    assert sorted(path.name for path in Path("a.zarr").iterdir()) == [".zattrs", ".zgroup", "0", "README.md"]
    assert "lab" not in read_json("a.zarr/.zattrs")


@pytest.mark.parametrize(
    ("add", "options", "message"),
    [
        (lambda store: Path(store, "s0/notes.txt").touch(), ("--pyramid",), "s0/notes.txt would have no place"),
        (lambda store: array(f"{store}/0"), ("--pyramid",), "its 0 would have no place"),
        (add_labels, (*HALF, "--axes", "XY"), "the label image"),
        (lambda store: None, (*HALF, "--axes", "XY"), "would lose its OME metadata"),
    ],
)
def test_what_cannot_be_carried_over(add, options, message):
    add("a.zarr")
    assert message in refusal(*IN_PLACE, *options)
