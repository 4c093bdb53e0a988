"""World files and GDAL's .aux.xml stay true."""

import numpy as np
import PIL.Image
import pytest
import tifffile

import resizecli
from tests.support import json_lines, load_picture, noise, run, save_picture

WORLD = np.array([[10, 2, 10000], [1, -10, 20000]])  # from a pixel's centre to the map
AUX = """<PAMDataset>
  <SRS>EPSG:32633</SRS>
  <GeoTransform>1000, 10, 0, 5000, 0, -10</GeoTransform>
  <Metadata><MDI key="surveyor">Roe</MDI></Metadata>
  <PAMRasterBand band="1">
    <Description>height</Description><Scale>2</Scale><NoDataValue>7</NoDataValue>
    <Histograms><HistItem><HistMin>0</HistMin></HistItem></Histograms>
    <Metadata><MDI key="STATISTICS_MEAN">5</MDI></Metadata>
  </PAMRasterBand>
</PAMDataset>"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def a_map(path, ending=".pgw", **options):
    save_picture(path, noise((24, 40), "u1"), **options)
    np.savetxt(path.with_suffix(ending), WORLD.T.ravel())
    return path


def world_in(path):
    return np.loadtxt(path).reshape(3, 2).T


@pytest.mark.parametrize(
    ("source", "ending", "output", "written"),
    [
        ("a.png", ".pgw", "b.png", "b.pgw"),
        ("a.png", ".pngw", "b.jpeg", "b.jgw"),
        ("a.jpg", ".jgw", "b.tiff", "b.tfw"),
        ("A.TIF", ".TFW", "B.TIF", "B.TFW"),
        ("a.tif", ".tifw", "b.tif", "b.tifw"),
        ("a.png", ".pgw", "b.pgm", "b.wld"),
        ("a.bmp", ".wld", "b.bmp", "b.wld"),
        ("a.png", ".wld", "b.ome.tif", "b.ome.tfw"),
    ],
)
def test_world_file_follows(tmp_path, source, ending, output, written):
    a_map(tmp_path / source, ending).with_suffix(".prj").write_text("PROJCS[]")
    run("resize", source, "-o", f"out/{output}", "--scale", 0.5)
    assert world_in(f"out/{written}").tolist() == [[20, 4, 10006], [2, -20, 19995.5]]
    assert (tmp_path / "out" / output).with_suffix(".prj").read_text() == "PROJCS[]"
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_each_pixel_keeps_its_place_through_a_turn_a_crop_and_a_canvas(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    stored = load_picture(a_map(tmp_path / "a.png", exif=exif))
    resizecli.open("a.png").resize(region="10x12+3+5", canvas=(14, 12)).save("b.png")
    to_old = np.linalg.solve([*WORLD, [0, 0, 1]], [*world_in("b.pgw"), [0, 0, 1]])
    for x, y in [(2, 0), (11, 3), (5, 11)]:
        old_x, old_y, _ = np.rint(to_old @ [x, y, 1]).astype(int)
        assert load_picture("b.png")[y, x] == stored[old_y, old_x]


def test_a_world_file_as_people_save_it(tmp_path):
    a_map(tmp_path / "a.png").with_suffix(".pgw").write_text("\ufeff10,0\r\n1\r\n\r\n2\r\n -1e1\r\n10000\r\n20000")
    run("resize", "a.png", "-o", "b.png", "--scale", 0.5)
    assert world_in("b.pgw").tolist() == [[20, 4, 10006], [2, -20, 19995.5]]
    (tmp_path / "a.pgw").write_text("10\n0\n0\n")
    assert "a.pgw: its coordinates" in run("resize", "a.png", "-o", "c.png", "--scale", 0.5, status=1).stderr


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("option", ["--strip", "--strip-location"])
def test_coordinates_are_a_location(tmp_path, option, name):
    a_map(tmp_path / name, ".wld").with_suffix(".prj").write_text("PROJCS[]")
    assert json_lines(run("info", name, "--json"))[0]["location"]
    run("resize", name, "-o", "out", option)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]
    run("resize", name, "-o", name, option, "--overwrite")
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "out"]


def test_an_aux_file_follows_and_gives_the_nodata_marker(tmp_path):
    save_picture(tmp_path / "a.png", np.uint8([[7] * 5 + [100] * 7] * 4))
    (tmp_path / "a.png.aux.xml").write_text(AUX)
    assert not resizecli.open("a.png").resize(scale=0.5, labels=False).save("b.bmp")
    assert load_picture("b.bmp")[0].tolist() == [7, 7, 100, 100, 100, 100]
    text = (tmp_path / "b.bmp.aux.xml").read_text()
    assert "1000.0, 20.0, 0.0, 5000.0, 0.0, -20.0" in text
    assert [word in text for word in ("EPSG:32633", "height", "<Scale>2<", "Value>7<")] == [True] * 4
    assert [word in text for word in ("Roe", "STATISTICS", "Hist")] == [False] * 3
    run("resize", "a.png", "-o", "a.png", "--scale", 0.5, "--overwrite")
    text = (tmp_path / "a.png.aux.xml").read_text()
    assert [word in text for word in ("Roe", "20.0", "STATISTICS")] == [True, True, False]


@pytest.mark.parametrize("output", ["b.png", "b.jpg", "b.tif", "b.gif", "b.bmp", "b.jp2"])
def test_gdal_finds_the_same_bounds(tmp_path, output):
    rasterio = pytest.importorskip("rasterio")
    a_map(tmp_path / "a.png")
    save_picture(tmp_path / "x.png", noise((24, 40), "u1"))
    (tmp_path / "x.png.aux.xml").write_text(AUX)
    for source in ("a.png", "x.png"):
        run("resize", source, "-o", output, "--size", "15x7", "--overwrite")
        with rasterio.open(source) as old, rasterio.open(output) as new:
            assert new.crs == old.crs
            np.testing.assert_allclose(new.bounds, old.bounds, rtol=1e-12)


def test_gdal_finds_control_points_and_polynomials_in_their_places(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    from rasterio.transform import RPCTransformer

    one, north, east = ([sign * (at == term) for at in range(20)] for term, sign in ((0, 1), (2, -1), (1, 1)))
    rpcs = rasterio.rpc.RPC(0, 100, 50, 0.1, one, north, 12, 12, 10, 0.1, one, east, 20, 20)
    profile = {"driver": "PNG", "width": 40, "height": 24, "count": 1, "dtype": "uint8", "crs": "EPSG:4326"}
    with rasterio.open(
        "a.png", "w", gcps=[rasterio.control.GroundControlPoint(8, 20, 3, 4)], rpcs=rpcs, **profile
    ) as a:
        a.write(noise((1, 24, 40), "u1"))
    run("resize", "a.png", "-o", "b.png", "--scale", "0.5x0.25")
    with rasterio.open("b.png") as new, RPCTransformer(new.rpcs) as after, RPCTransformer(rpcs) as before:
        assert [(point.row, point.col, point.x) for point in new.gcps[0]] == [(2, 10, 3)]
        np.testing.assert_allclose(after.xy(1, 7, offset="ul"), before.xy(4, 14, offset="ul"))


def a_geotiff(path, values, system=32633, nodata="7"):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, system)
    tags = [(33550, "d", (10, 10, 0)), (33922, "d", (0, 0, 0, 1000, 5000, 0)), (34735, "H", keys), (42113, "s", nodata)]
    tifffile.imwrite(path, values, extratags=[(code, kind, len(value), value) for code, kind, value in tags])


def test_a_geotiff_keeps_its_place_in_another_format(tmp_path):
    a_geotiff("a.tif", noise((24, 40), "u1"))
    assert not resizecli.open("a.tif").resize(scale=0.5).save("a.png")
    assert world_in("a.pgw").tolist() == [[20, 0, 1010], [0, -20, 4990]]
    assert all(word in (tmp_path / "a.png.aux.xml").read_text() for word in ("<SRS>EPSG:32633<", "<NoDataValue>7<"))
    run("resize", "a.tif", "-o", "out/a.png", "--strip-location")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.png"]
    a_geotiff("own.tif", noise((24, 40), "u1"), system=32767)
    assert "not kept in PNG: GeoTIFF's coordinate system" in run("resize", "own.tif", "-o", "b.png", "--fit", 9).stderr
    assert (tmp_path / "b.pgw").exists()


@pytest.mark.parametrize(("crs", "pixel", "shear"), [("EPSG:32633", "Area", 0), ("EPSG:4326", "Point", 0.01)])
@pytest.mark.parametrize("output", ["b.png", "b.jpg"])
def test_gdal_finds_a_converted_geotiff_in_its_place(crs, pixel, shear, output):
    rasterio = pytest.importorskip("rasterio")
    transform = rasterio.Affine(0.1, shear, 10, 0, -0.1, 50)
    with rasterio.open("a.tif", "w", "GTiff", 40, 24, 3, crs, transform, "uint8", nodata=7) as old:
        old.update_tags(AREA_OR_POINT=pixel)
        old.write(noise((3, 24, 40), "u1"))
    run("resize", "a.tif", "-o", output, "--scale", 0.5)
    with rasterio.open(output) as new:
        assert (new.crs, new.nodatavals) == (crs, (7, 7, 7))
        np.testing.assert_allclose(new.transform[:6], (0.2, 2 * shear, 10, 0, -0.2, 50))


def test_the_transparency_key_of_a_grey_map_is_its_nodata_marker(tmp_path):
    classes = np.uint8([[9] * 10 + [3] * 15 + [7] * 15] * 24)
    a_map(tmp_path / "a.png")
    save_picture(tmp_path / "a.png", classes, transparency=9)
    run("resize", "a.png", "-o", "a.png", "--scale", 0.5, "--overwrite")
    assert np.unique(load_picture("a.png")).tolist() == [3, 7, 9]
    assert "<NoDataValue>9<" in (tmp_path / "a.png.aux.xml").read_text()


def test_a_map_s_marker_is_left_out_of_the_window_that_shows_it():
    a_geotiff("a.tif", np.tile(np.int16([-9999, -9999, *range(100, 300, 10)]), (8, 1)), nodata="-9999")
    run("resize", "a.tif", "-o", "b.bmp", "--scale", 1)
    assert load_picture("b.bmp")[0, [2, -1]].tolist() == [0, 255]


def geotiff(path, heights, corner, step, system=32633):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, system)
    tags = [(33550, "d", 3, (step, step, 0)), (33922, "d", 6, (0, 0, 0, *corner, 0)), (34735, "H", 12, keys)]
    tifffile.imwrite(path, heights, extratags=tags)


@pytest.mark.parametrize("reference", ["reference.tif", "reference.png"])
def test_like_puts_a_map_on_the_grid_of_another(tmp_path, reference):
    rows, columns = np.indices((40, 60)) + 0.5
    geotiff("a.tif", (10 * columns + 0.25 * rows).astype("f4"), (500_000, 6_000_000), 10)
    geotiff("reference.tif", np.zeros((6, 8), "u1"), (500_105, 5_999_900), 20)
    run("resize", "reference.tif", "-o", "reference.png", "--scale", 1)
    run("resize", "a.tif", "-o", "b.tif", "--like", reference)
    rows, columns = np.indices((6, 8)) + 0.5
    np.testing.assert_allclose(tifffile.imread("b.tif"), 105 + 20 * columns + 0.25 * (10 + 2 * rows), rtol=1e-6)
    run("resize", "b.tif", "-o", "b.png", "--window", "auto")
    np.testing.assert_allclose(world_in("b.pgw"), world_in("reference.pgw"))


def test_like_refuses_maps_that_need_more_than_a_resize(tmp_path):
    geotiff("a.tif", noise((8, 8), "u1"), (10_000, 20_000), 10)
    geotiff("zone.tif", noise((8, 8), "u1"), (10_000, 20_000), 10, system=32634)
    geotiff("far.tif", noise((8, 8), "u1"), (90_000, 20_000), 10)
    a_map(tmp_path / "turned.png")
    for name, cause in {"zone.tif": "EPSG:32634", "far.tif": "wholly outside", "turned.png": "is turned"}.items():
        assert cause in run("resize", "a.tif", "-o", "b.tif", "--like", name, status=1).stderr
