"""OME-TIFFs with several images, against tifffile and against each scene in a file of its own."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

import resizecli
from tests.formats.tiff.helpers import noise, smooth
from tests.support import json_lines, run


def scene(array, axes, spacing, **more):
    sizes = {f"PhysicalSize{axis}": spacing for axis in "XYZ" if axis in axes and spacing}
    return array, {"axes": axes, **sizes, **more}


CELLS = scene(noise(2, 40, 60, dtype=np.uint16), "CYX", 0.5, Name="cells", Channel={"Name": ["DAPI", "GFP"]})
VOLUME = scene(noise(6, 50, 34, dtype=np.float32), "ZYX", 1, Name="volume")
SLIDE = scene(smooth(70, 90), "YXS", 0.25, Name="slide")
GREY = scene(noise(48, 64), "YX", 1, Name="grey")
MASK = scene(np.kron([[0, 1, 0], [5, 0, 2]], np.ones((15, 17))).astype(np.uint8), "YX", 1, Name="classes")
FILES = {
    "unlike": [CELLS, VOLUME, SLIDE],
    "grey before colour": [GREY, SLIDE],
    "halves": [GREY, scene(noise(24, 32), "YX", 1, Name="half")],
    "alike": [CELLS, (CELLS[0][::-1], CELLS[1] | {"Name": "more", "Channel": {"Name": ["a", "b"]}})],
    "other spacing": [GREY, scene(GREY[0][::-1], "YX", 0.5, Name="fine")],
    "other type": [GREY, scene(noise(48, 64, dtype=np.uint16), "YX", 1, Name="deep")],
    "masks": [MASK, GREY, MASK],
}


def write(path, scenes, levels=0):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for array, metadata in scenes:
            options = {"photometric": "rgb" if "S" in metadata["axes"] else "minisblack", "compression": "zlib"}
            tiff.write(array, metadata=dict(metadata), subifds=levels or None, **options)
            for level in range(1, levels + 1):
                steps = tuple(slice(None, None, 2**level if axis in "XY" else 1) for axis in metadata["axes"])
                tiff.write(array[steps], subfiletype=1, metadata=None, **options)
    return path


def described(path):
    """Return each scene's levels, resolution and XML, without what only tells its place in the file."""
    with tifffile.TiffFile(path) as tiff:
        images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
        return [
            (
                [(level.axes, level.shape, level.dtype, level.asarray().tobytes()) for level in series.levels],
                series.keyframe.resolution,
                [(each.tag, each.attrib | {"ID": "", "IFD": ""}) for each in image.iter()],
            )
            for series, image in zip(tiff.series, images, strict=True)
        ]


def assert_as_if_alone(folder, scenes, options, levels=0):
    run("resize", write(folder / "in.ome.tif", scenes, levels), "-o", folder / "out.ome.tif", *options)
    alone = []
    for number, each in enumerate(scenes):
        run("resize", write(folder / f"{number}.tif", [each], levels), "-o", folder / f"{number}.ome.tif", *options)
        alone += described(folder / f"{number}.ome.tif")
    assert described(folder / "out.ome.tif") == alone


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("options", ["--scale 1/2", "--spacing 1.5um", "--fit 50", "--scale 0.9 --pyramid --chunks 16"])
def test_each_scene_is_resized_as_if_alone(tmp_path, name, options):
    assert_as_if_alone(tmp_path, FILES[name], options.split())


def test_a_draft_starts_from_each_scenes_own_levels(tmp_path):
    assert_as_if_alone(tmp_path, [CELLS, GREY, SLIDE], ["--scale", "1/4", "--draft"], levels=2)


@pytest.mark.parametrize("scenes", [[SLIDE, GREY], [GREY, SLIDE]])
def test_scenes_whose_colours_change_stay_beside_the_others(tmp_path, scenes):
    assert_as_if_alone(tmp_path, scenes, ["--scale", "1/2", "--colour", "grey", "--match", "pillow"])


def test_nan_is_looked_for_in_every_scene(tmp_path):
    gaps = scene(np.where(noise(30, 20) > 200, np.nan, noise(30, 20)).astype(np.float32), "YX", 1, Name="gaps")
    assert_as_if_alone(tmp_path, [GREY, gaps], ["--scale", "1/2", "--dtype", "int16"])


@pytest.mark.parametrize("way", ["plain name", "in place", "python"])
def test_every_way_of_saving_keeps_the_scenes(tmp_path, way):
    source = write(tmp_path / "in.ome.tif", FILES["unlike"])
    out = source if way == "in place" else tmp_path / "out.tif"
    if way == "python":
        resizecli.open(source).resize(scale=0.5).save(out)
    else:
        run("resize", source, "-o", out, "--scale", "1/2", "--overwrite")
    with tifffile.TiffFile(out) as tiff:
        assert [each.shape for each in tiff.series] == [(2, 20, 30), (3, 25, 17), (35, 45, 3)]
        assert np.array_equal(tiff.asarray(series=2), resizecli.imresize(SLIDE[0], 0.5))
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    spacings = [(each["Name"], each["Pixels"]["PhysicalSizeX"]) for each in images]
    assert spacings == [("cells", 1), ("volume", 2), ("slide", 0.5)]
    assert [channel["Name"] for channel in images[0]["Pixels"]["Channel"]] == ["DAPI", "GFP"]


def test_a_whole_output_is_skipped_and_info_counts_the_scenes(tmp_path):
    source, out = write(tmp_path / "in.ome.tif", FILES["unlike"]), tmp_path / "out.ome.tif"
    command = "resize", source, "-o", out, "--scale", "1/2", "--skip-existing", "--json"
    assert [json_lines(run(*command))[0]["status"] for _ in range(2)] == ["ok", "skipped"]
    assert "first of 3 scenes" in run("info", out).stdout.decode()
    out.write_bytes(out.read_bytes()[:-2000])
    run(*command, status=1)


def with_shared_records(path):
    shared = """<Plate ID="Plate:0"><Well ID="Well:0"><WellSample ID="WellSample:0"><ImageRef ID="Image:1"/>
        </WellSample></Well></Plate><Experimenter ID="Experimenter:0" LastName="Secret"/>
        <Instrument ID="Instrument:0"><Microscope Model="Kept" SerialNumber="Secret"/></Instrument><Image """
    links = '<ExperimenterRef ID="Experimenter:0"/><InstrumentRef ID="Instrument:0"/><Pixels '
    xml = tifffile.tiffcomment(path).replace("<Image ", shared, 1).replace("<Pixels ", links)
    xml = xml.replace("</Image>", '<ROIRef ID="ROI:0"/></Image>').replace("</OME>", '<ROI ID="ROI:0"/></OME>')
    tifffile.tiffcomment(path, xml)
    return path


@pytest.mark.parametrize("keeps", [False, True])
def test_what_scenes_share_is_kept_once_by_the_usual_rules(tmp_path, keeps):
    source, out = with_shared_records(write(tmp_path / "in.ome.tif", [GREY, SLIDE])), tmp_path / "out.ome.tif"
    notes = resizecli.open(source).resize(fit=64).save(out, keep_metadata=keeps)  # Only the second scene shrinks.
    assert "regions of interest" in " ".join(map(str, notes))
    xml = tifffile.tiffcomment(out)
    counts = [xml.count(word) for word in ("Kept", "<InstrumentRef", "ROI", "Secret", "<ExperimenterRef", "<ImageRef")]
    assert counts == [1, 2, 0, 2 * keeps, 2 * keeps, keeps]


@pytest.mark.parametrize("scenes", [[SLIDE, GREY], [GREY, SLIDE]])
def test_no_link_outlives_what_it_led_to(tmp_path, scenes):
    source, out = with_shared_records(write(tmp_path / "in.ome.tif", scenes)), tmp_path / "out.ome.tif"
    resizecli.open(source).resize(scale=0.5, colour="grey").save(out, keep_metadata=True)
    every = [each for each in ElementTree.fromstring(tifffile.tiffcomment(out)).iter() if each.get("ID")]
    names = [each.get("ID") for each in every if not each.tag.endswith("Ref")]
    assert sorted(names) == sorted({each.get("ID") for each in every})


def test_a_later_scene_keeps_an_axis_that_ome_folds_into_another(tmp_path):
    lifetimes = scene(noise(2, 3, 20, 30), "THYX", 1)
    source, out = write(tmp_path / "in.ome.tif", [GREY, lifetimes]), tmp_path / "out.ome.tif"
    run("resize", source, "-o", out, "--scale", "1/2")
    with tifffile.TiffFile(out) as tiff:
        assert [(each.axes, each.shape) for each in tiff.series] == [("YX", (24, 32)), ("THYX", (2, 3, 10, 15))]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *((f"out.{suffix} --scale 1/2", "write a .tif") for suffix in ("png", "nii", "npy", "zarr")),
        ("out.tif --scale 1/2 --dtype int64", "OME-TIFF has no int64; add --dtype int32\n"),
        ("out.tif --spacing 2um", "scene 2: the file records no spacing"),
    ],
)
def test_what_cannot_be_done_for_every_scene_is_refused(tmp_path, options, words):
    write(tmp_path / "in.ome.tif", [GREY, scene(noise(20, 30), "YX", None)])
    error = run("resize", "in.ome.tif", "-o", *options.split(), cwd=tmp_path, status=1).stderr
    assert (words in error, error.count("\n"), list(tmp_path.glob("out*"))) == (True, 1, [])
