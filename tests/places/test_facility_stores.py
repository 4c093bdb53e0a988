"""Shards, both versions of OME-Zarr, zipped stores, plates and bioformats2raw's collections."""

import json
import shutil
import warnings
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import resizecli
from tests.batch.running import contents
from tests.batch.test_cluster import Cluster
from tests.formats.zarr_stores.stores import (
    add_image,
    add_labels,
    blocks,
    levels,
    metadata,
    ome_zarr,
    set_ome,
    validate,
)
from tests.places.datasets import members_of, pack
from tests.report.reading import cards
from tests.support import noise

zarr = pytest.importorskip("zarr")

HALF = "--scale 0.5"
FIELDS = ("A/1/0", "A/1/1", "B/2/0")


def sharded(path, array, chunks, shards):
    ome_zarr(path, array)
    zarr.open_group(path).create_array(
        "s0", data=array, chunks=chunks, shards=shards, dimension_names=list("zyx"), overwrite=True
    )


def plate(path, version=3):
    root, old = zarr.open_group(path, mode="w", zarr_format=version), {"version": "0.4"} if version == 2 else {}
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}, {"path": "B/2", "rowIndex": 1, "columnIndex": 1}]
    fields = {"rows": [{"name": "A"}, {"name": "B"}], "columns": [{"name": "1"}, {"name": "2"}], "wells": wells}
    fields |= {"name": "screen", "field_count": 2, "acquisitions": [{"id": 0, "name": "first", "operator": "Jane"}]}
    set_ome(root, {"plate": fields | old})
    for well in wells:
        images = [name[-1] for name in FIELDS if name.startswith(well["path"])]
        group = root.create_group(well["path"])
        set_ome(group, {"well": {"images": [{"path": name, "acquisition": 0} for name in images]} | old})
    for number, name in enumerate(FIELDS):
        add_image(root.create_group(name), noise((2, 16 + 4 * number, 24), "uint16", number), "cyx", [1, 0.5, 0.5])
    add_labels(f"{path}/A/1/1", "cells", blocks((1, 20, 24)), "cyx", [1, 0.5, 0.5])
    return Path(path)


def validated(path, kind):
    group = zarr.open_group(path, mode="r")
    models = pytest.importorskip(f"ome_zarr_models.v0{group.metadata.zarr_format + 2}")
    with warnings.catch_warnings(action="ignore"):
        return getattr(models, kind).from_zarr(group)


def test_a_store_keeps_its_shards(command):
    sharded("a.zarr", array := noise((48, 32, 32), "uint16"), (8, 8, 8), (16, 32, 32))
    command("resize a.zarr -o b.zarr --scale 1")
    result = zarr.open_array("b.zarr/0")
    assert (result.chunks, result.shards) == ((8, 8, 8), (16, 32, 32))
    assert len(contents(Path("b.zarr/0/c"))) == 3
    assert np.array_equal(result, array)
    validate("b.zarr")
    for number, options in enumerate(("--shards none", "--zarr-version 0.4")):
        command(f"resize a.zarr -o plain{number}.zarr {options}")
        assert zarr.open_array(f"plain{number}.zarr/0").shards is None
        assert np.array_equal(levels(f"plain{number}.zarr")[0], array)
        validate(f"plain{number}.zarr")


@pytest.mark.parametrize("source", ["a.zarr", "a.nii.gz"])
def test_shards_hold_the_same_samples_however_the_work_is_cut(command, source):
    array = noise((70, 90, 100), "uint16")
    array[:50, :70] = 0
    resizecli.open(array, axes="ZYX", spacing=1).save(source, **{"chunks": 16} if "zarr" in source else {})
    line = f"resize {source} --scale 0.9 --pyramid --chunks 8"
    command(f"{line} -o plain.zarr")
    command(f"{line} -o a1.zarr --shards 32x48x24")
    command(f"{line} -o a2.zarr --shards 32x48x24 --max-memory 900kB -j 1")
    assert contents(Path("a1.zarr")) == contents(Path("a2.zarr"))
    assert zarr.open_array("a1.zarr/0").shards == (24, 48, 32)
    assert not Path("a1.zarr/0/c/0/0/0").exists()
    assert all(map(np.array_equal, levels("a1.zarr"), levels("plain.zarr")))
    assert len(validate("a1.zarr").attributes.ome.multiscales[0].datasets) == len(levels("plain.zarr")) > 2


def test_the_version_and_the_shards_are_checked(command):
    ome_zarr("a.zarr", noise((300, 8, 8), "uint8"), version=2)
    add_labels("a.zarr", "cells", blocks((300, 8, 8)))
    for number, options in enumerate(("--zarr-version 0.5", "--zarr-version V3", "--shards 200")):
        command(f"resize a.zarr -o {number}.zarr {options}")
        assert metadata(f"{number}.zarr")["version"] == "0.5"
        assert validate(f"{number}.zarr").labels
    assert (zarr.open_array("2.zarr/0").chunks[0], zarr.open_array("2.zarr/0").shards[0]) == (100, 200)
    for options, status, cause in (
        ("-o b.zarr --shards 64 --zarr-version 0.4", 2, "0.4 has no shards"),
        ("-o b.zarr --zarr-version 0.6", 2, "0.4"),
        ("-o b.tif --shards 64", 2, "only to zarr"),
        ("-o b.zarr --shards 100 --chunks 64", 1, "no whole number of chunks of 64"),
        ("-o a.zarr --zarr-version 0.5 --overwrite", 1, "keeps its version"),
    ):
        assert cause in command(f"resize a.zarr {options}", status=status).messages


def test_a_zip_file_is_a_store(command):
    sharded("a.zarr", noise((16, 32, 32), "uint16"), (8, 8, 8), (16, 16, 32))
    command(f"resize a.zarr -o plain.zarr {HALF} --pyramid")
    files, expected = contents(Path("a.zarr")), contents(Path("plain.zarr"))
    shutil.copy(pack("in/a.zarr.zip", {f"a.zarr/{name}": data for name, data in files.items()}), "in/B.OZX")
    resizecli.open("a.zarr").save("in/c.ozx")
    command(f"resize in -o out {HALF} --pyramid")
    assert [members_of(f"out/{name}") for name in ("a.zarr.zip", "B.OZX", "c.ozx")] == [expected] * 3
    assert contents(Path("out")).keys() == {"a.zarr.zip", "B.OZX", "c.ozx"}
    with zipfile.ZipFile("out/c.ozx") as archive:
        assert (archive.namelist()[0], json.loads(archive.comment)) == ("zarr.json", {"ome": {"version": "0.5"}})
    with zarr.storage.ZipStore("out/c.ozx") as store:
        assert np.array_equal(zarr.open_group(store, mode="r")["0"], levels("plain.zarr")[0])
    assert "3 skipped" in command(f"resize in -o out {HALF} --pyramid --skip-existing").messages
    assert "not resized in place" in command(f"resize in/c.ozx -o in/c.ozx {HALF} --overwrite", status=1).messages


@pytest.mark.parametrize("written", ["0.4", "0.5"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_plate_is_resized_whole(command, version, written):
    plate("p.zarr", version)
    zarr.open_group("p.zarr").create_group("tables")
    options = f"{HALF} --pyramid --chunks 8 --zarr-version {written}"
    result = command(f"resize p.zarr -o out.zarr {options} --json")
    assert [(each["input"], each["output"]) for each in result.records] == [
        (f"p.zarr/{n}", f"out.zarr/{n}") for n in FIELDS
    ]
    assert "not kept in the store: the group tables" in result.messages
    for name in FIELDS:
        command(f"resize p.zarr/{name} -o alone/{name}.zarr {options}")
        assert contents(Path("out.zarr", name)) == contents(Path(f"alone/{name}.zarr"))
    assert len(list(validated("out.zarr", "HCS").well_groups)) == 2
    old, new = (metadata(name)["plate"] for name in ("p.zarr", "out.zarr"))
    assert [new[key] for key in ("name", "rows", "columns", "wells")] == [
        old[key] for key in ("name", "rows", "columns", "wells")
    ]
    assert new["acquisitions"] == [{"id": 0, "name": "first"}]
    assert [each["size"] for each in command("info out.zarr --json").records] == [[12, 8], [12, 10], [12, 12]]


def test_a_plate_is_named_only_when_whole_and_follows_the_write_rule(command):
    plate("in/p.zarr")
    line = f"resize in -o out {HALF}"
    command(f"{line} --dry-run")
    assert not Path("out").exists()
    chunk = Path("in/p.zarr/B/2/0/s0/c/0/0/0")
    good = chunk.read_bytes()
    chunk.write_bytes(b"damaged")
    assert "not written, since 1 of its 3 images failed" in command(line, status=1).messages
    assert not Path("out/p.zarr").exists()
    chunk.write_bytes(good)
    command(line)
    whole = contents(Path("out"))
    assert all(name.startswith("p.zarr/") for name in whole)

    assert "exists; add --overwrite" in command(line, status=1).messages
    assert "1 skipped" in command(f"{line} --skip-existing").messages
    assert (
        "its image A/1/0 is 12x8 and not 6x4"
        in command("resize in -o out --scale 0.25 --skip-existing", status=1).messages
    )
    command(f"{line} --overwrite")
    assert "not resized in place" in command(f"resize in -o in {HALF} --overwrite", status=1).messages
    assert "not one image" in command(f"resize in/p.zarr/A/1/0 -o out/p.zarr {HALF} --overwrite", status=1).messages
    assert "resize it to a .zarr" in command(f"resize in/p.zarr -o a.tif {HALF}", status=1).messages
    assert contents(Path("out")) == whole
    zarr.open_group("out/p.zarr").create_group("tables")
    assert "holds tables" in command(f"{line} --overwrite", status=1).messages


def test_a_plate_goes_between_buckets_archives_and_workers(command, bucket, proxy, tmp_path_factory):
    files = contents(plate("p.zarr"))
    command(f"resize p.zarr -o plain.zarr {HALF}")
    expected = contents(Path("plain.zarr"))
    command(f"resize {pack('p.zarr.zip', files)} -o out.ozx {HALF}")
    assert members_of("out.ozx") == expected
    command(f"resize {pack('p.tar', {f'p.zarr/{name}': data for name, data in files.items()})} -o out.tar {HALF}")
    assert members_of("out.tar") == {f"p.zarr/{name}": data for name, data in expected.items()}

    bucket.put("p.zarr/", files)
    line = f"resize {bucket.url}/p.zarr -o {bucket.url}/out.zarr {HALF}"
    proxy.fault = lambda request: request.key.startswith("out.zarr/B/2/0/0/c") and request.answer(403)
    command(line, status=1)
    assert "zarr.json" not in bucket.contents("out.zarr/")
    proxy.reset()
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(workers=2)
        assert "resized 1 file, 2 skipped" in command(f"{line} --scheduler {cluster.address}").messages
        command(f"resize p.zarr -o shared.zarr {HALF} --scheduler {cluster.address}")
        command(f"resize p.tar -o shared.tar {HALF} --scheduler {cluster.address}")
    assert bucket.contents("out.zarr/") == contents(Path("shared.zarr")) == expected
    assert Path("shared.tar").read_bytes() == Path("out.tar").read_bytes()
    command(f"{line} --overwrite")
    assert bucket.contents("out.zarr/") == expected


XML = """<?xml version="1.0" encoding="UTF-8"?>
<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
<Experimenter ID="Experimenter:0" LastName="Doe"/>{}</OME>"""
IMAGE = """<Image ID="Image:{0}"><Pixels ID="Pixels:{0}" DimensionOrder="XYZCT" Type="uint16" SizeX="{1}" SizeY="16"
SizeZ="1" SizeC="1" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5"><Channel ID="Channel:{0}:0" Name="DAPI"/>
<MetadataOnly/><Plane TheZ="0" TheC="0" TheT="0" PositionX="7"/></Pixels></Image>"""


@pytest.mark.parametrize("version", [2, 3])
def test_a_bioformats2raw_collection_keeps_its_images_and_a_true_description(command, version):
    root, widths = zarr.open_group("a.zarr", mode="w", zarr_format=version), (24, 40)
    set_ome(root, {"bioformats2raw.layout": 3})
    set_ome(root.create_group("OME"), {"series": ["0", "1"]})
    Path("a.zarr/OME/METADATA.ome.xml").write_text(
        XML.format("".join(IMAGE.format(*each) for each in enumerate(widths)))
    )
    for number, width in enumerate(widths):
        array = noise((1, 1, 1, 16, width), "uint16", number)
        add_image(root.create_group(str(number)), array, "tczyx", [1, 1, 1, 0.5, 0.5])
    command(f"resize a.zarr -o b.zarr {HALF} --dtype float32")
    assert (metadata("b.zarr")["bioformats2raw.layout"], metadata("b.zarr/OME")["series"]) == (3, ["0", "1"])
    xml = Path("b.zarr/OME/METADATA.ome.xml").read_text()
    assert "Doe" not in xml
    for number, pixels in enumerate(ElementTree.fromstring(xml).findall(".//{*}Pixels")):
        alone = resizecli.open(f"a.zarr/{number}").resize(scale=0.5, dtype="float32")
        assert np.array_equal(levels(f"b.zarr/{number}")[0], alone)
        validate(f"b.zarr/{number}")
        told = [pixels.get(name) for name in ("SizeX", "SizeY", "SizeZ", "PhysicalSizeX", "Type")]
        assert told == [str(widths[number] // 2), "8", "1", "1.0", "float"]
        assert pixels.find("{*}Channel").get("Name") == "DAPI"
    assert number == 1
    validated("b.zarr", "BioFormats2Raw")


def test_a_plate_is_named_by_the_size_of_its_first_field(command):
    command(f"resize {plate('a.zarr')} -o out --size 8 --size 12 --name {{stem}}-{{width}}{{ext}}")
    assert [zarr.open_array(f"out/a-{width}.zarr/B/2/0/0").shape for width in (8, 12)] == [(2, 8, 8), (2, 12, 12)]


def test_the_report_draws_each_field_of_a_plate(command):
    command(f"resize {plate('a.zarr')} -o b.zarr {HALF} --report run.html")
    drawn = {card.name: list(card.pictures) for card in cards() + cards("others")}
    assert drawn == {f"a.zarr/{field}": ["Before", "After"] for field in FIELDS}
