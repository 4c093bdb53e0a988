import subprocess
import tracemalloc
from itertools import product

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
import tifffile

from resizecli import ResizeError
from tests.formats.internals import (
    changed,
    geometry_of,
    image_of,
    is_read_in_chunks,
    load,
    lower_bigtiff_limit,
    samples_of,
    streamed,
)
from tests.formats.tiff.helpers import halved, noise, save
from tests.support import needs_program


def ome_images(path):
    images = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]
    return images if isinstance(images, list) else [images]


@needs_program("convert")
@pytest.mark.parametrize(
    ("is_imagej", "change"),
    [(False, "-resize 50%"), (False, "-resize 200%"), *product([False, True], ["-delete 1-7", "-delete 4-7"])],
)
def test_a_description_that_another_program_copied_is_ignored(is_imagej, change, path, out):
    tifffile.imwrite(path, noise(8, 40, 60), imagej=is_imagej)
    subprocess.run(["convert", path, *change.split(), out], check=True)
    with PIL.Image.open(out) as picture:
        pages = [np.array(page) for page in PIL.ImageSequence.Iterator(picture)]
    np.testing.assert_array_equal(samples_of(load(out)), np.squeeze(pages))


def test_plain_pages_are_z_in_their_own_order(path, out):
    stack = noise(4, 6, 8)
    with tifffile.TiffWriter(path) as tiff:
        for plane, compression in zip(stack, [None, "zlib", None, "lzw"], strict=True):
            tiff.write(plane, compression=compression, metadata=None)
    image = load(path)
    assert (image.axes, image.colour, image.geometry) == ("ZYX", None, None)
    assert is_read_in_chunks(image, exact_type=True)
    save(image, out)
    np.testing.assert_array_equal(tifffile.imread(out), stack)


def test_planes_saved_one_by_one_are_a_stack(path, out):
    for plane in noise(3, 6, 8):
        tifffile.imwrite(path, plane, append=True)
    assert load(path).axes == "ZYX"
    save(load(path), out)
    np.testing.assert_array_equal(tifffile.imread(out), noise(3, 6, 8))


@pytest.mark.parametrize(
    ("shape", "stated", "options", "axes"),
    [
        ((6, 8, 10), None, {}, "ZYX"),
        ((6, 8, 10), "TYX", {"compression": "zlib"}, "TYX"),
        ((6, 8, 10), "ZYX", {"truncate": True}, "ZYX"),
        ((1, 6, 2, 8, 10), "TZCYX", {}, "ZCYX"),
        ((6, 8, 10, 1), "ZYXC", {}, "ZYX"),
        ((6, 8, 10), "XYZ", {}, "XYZ"),
        ((8, 10, 6), "YXC", {}, "YXC"),
        ((8, 10, 3), "YXC", {"photometric": "rgb"}, "YXS"),
        ((4, 8, 10), "ZYX", {"photometric": "rgb", "planarconfig": "separate"}, "ZYX"),
        ((2, 6, 8, 10), "EZYX", {}, "CZYX"),
        ((2, 6, 8, 10), None, {}, "QQYX"),
    ],
)
def test_shaped_files_keep_their_axes_and_keys(path, out, shape, stated, options, axes):
    array = noise(*shape)
    tifffile.imwrite(path, array, metadata={"who": "Zoë"} | ({"axes": stated} if stated else {}), **options)
    image = load(path)
    assert image.axes == axes
    save(halved(image), out)
    expected = array[tuple(slice(None, None, 1 + (axis in "XYZ")) for axis in stated or axes)]
    with tifffile.TiffFile(out) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), expected, strict=True)
        assert (tiff.shaped_metadata[0].get("axes"), tiff.shaped_metadata[0]["who"]) == (stated, "Zoë")


def hyperstack(path, **options):
    array, luts = noise(2, 4, 3, 6, 8, dtype=np.uint16), list(noise(3, 3, 256))
    metadata = {
        "axes": "TZCYX",
        "unit": "MICRONS",
        "spacing": 3.0,
        "finterval": 2,
        "tunit": "min",
        "xorigin": 4.5,
        "mode": "composite",
        "LUTs": luts,
        "Ranges": (0.0, 9.0) * 3,
        "Info": "Zoë",
        "ROI": b"Iout1234",
        "Labels": [f"plane {index}" for index in range(24)],
    }
    tifffile.imwrite(path, array, imagej=True, resolution=(2, 4), metadata=metadata, **options)
    # ImageJ's spelling, which some versions of tifffile would escape a second time.
    path.write_bytes(path.read_bytes().replace(b"MICRONS", b"\\u00B5m"))
    return array


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}, {"byteorder": ">"}])
def test_imagej_is_read_with_axes_and_calibration(path, options):
    array = hyperstack(path, **options)
    image = load(path)
    assert (image.axes, image.measurement.time_step, image.geometry.placed) == ("TZCYX", 120, False)
    assert image.geometry.spacing == pytest.approx({"X": 0.0005, "Y": 0.00025, "Z": 0.003})
    np.testing.assert_array_equal(samples_of(image), array, strict=True)


def test_imagej_stays_imagej_without_what_is_stale(path, out):
    array = hyperstack(path)
    notes = save(halved(load(path)), out)
    assert "selection" in notes
    assert "labels" in notes
    with tifffile.TiffFile(out) as tiff:
        fields = tiff.imagej_metadata
        np.testing.assert_array_equal(tiff.asarray(), array[:, ::2, :, ::2, ::2])
        assert tiff.pages[0].resolution == (1, 2)
    np.testing.assert_array_equal(fields.pop("LUTs"), noise(3, 3, 256))
    assert b"unit=\\u00B5m\n" in out.read_bytes()
    del fields["unit"]  # which some versions of tifffile unescape
    assert fields == {
        "ImageJ": "1.11a",
        "images": 12,
        "channels": 3,
        "slices": 2,
        "frames": 2,
        "hyperstack": True,
        "mode": "composite",
        "loop": False,
        "spacing": 6,
        "finterval": 2,
        "tunit": "min",
        "xorigin": 2,
        "Info": "Zoë",
        "Ranges": (0, 9) * 3,
    }
    save(halved(load(path), "XY", np.float32), out)
    fields = tifffile.TiffFile(out).imagej_metadata
    assert (len(fields["Labels"]), fields["spacing"], "Ranges" in fields) == (24, 3, False)


def test_imagej_look_up_tables_do_not_change_a_stack(path, out):
    stack, colormap = noise(5, 6, 8), noise(3, 256).astype(np.uint16) << 8
    tifffile.imwrite(path, stack, imagej=True, colormap=colormap, metadata={"axes": "ZYX"})
    assert load(path).geometry is None
    save(load(path), out)
    np.testing.assert_array_equal(tifffile.imread(out), stack)
    np.testing.assert_array_equal(tifffile.TiffFile(out).pages[0].colormap, colormap)


def test_imagej_signed_values_are_a_rescale(path, out):
    metadata = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    tifffile.imwrite(path, np.full((2, 5, 6), 31768, np.uint16), imagej=True, metadata=metadata)
    save(load(path), out)
    assert load(out).measurement.rescale == (1, -32768)
    save(load(path), out.with_suffix(".ome.tif"))
    assert (tifffile.imread(out.with_suffix(".ome.tif")) == -1000).all()


def test_ome_is_updated_and_keeps_its_names_and_units(path, out):
    array = noise(2, 4, 6, 8, dtype=np.uint16)
    metadata = {
        "axes": "CZYX",
        "Channel": {"Name": ["Δ & <λ>", "GFP"]},
        "Plane": {"PositionZ": list(range(8))},
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.5,
        "PhysicalSizeZ": 700,
        "PhysicalSizeZUnit": "nm",
    }
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(array, photometric="minisblack", subifds=1, metadata=metadata)
        tiff.write(array[..., ::2, ::2], photometric="minisblack", subfiletype=1)
    image = load(path)
    assert image.geometry.spacing == pytest.approx({"X": 0.0005, "Y": 0.0005, "Z": 0.0007})
    save(halved(image, dtype=np.float32), out)
    np.testing.assert_array_equal(tifffile.imread(out), array[:, ::2, ::2, ::2].astype("f4"), strict=True)
    pixels = ome_images(out)[0]["Pixels"]
    assert [channel["Name"] for channel in pixels["Channel"]] == metadata["Channel"]["Name"]
    expected = {
        "SizeX": 4,
        "SizeY": 3,
        "SizeZ": 2,
        "Type": "float",
        "PhysicalSizeX": 1,
        "PhysicalSizeZ": 1400,
    }
    assert {key: pixels[key] for key in expected} == expected
    assert (pixels["PhysicalSizeZUnit"], "Plane" in pixels) == ("nm", False)
    assert "UUID" not in tifffile.tiffcomment(out)
    sitk = pytest.importorskip("SimpleITK")
    assert sitk.ReadImage(str(out)).GetSpacing()[:2] == pytest.approx((0.001, 0.001))


def test_ome_images_of_one_size_stay_separate(path, out):
    array = noise(3, 2, 6, 8)
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for index, field in enumerate(array):
            tiff.write(field, metadata={"axes": "CYX", "Name": f"well {index}", "PhysicalSizeX": 1})
    assert load(path).axes == "QCYX"
    save(halved(load(path)), out)
    described = [(image["Name"], image["Pixels"]["PhysicalSizeX"]) for image in ome_images(out)]
    assert described == [("well 0", 2), ("well 1", 2), ("well 2", 2)]
    np.testing.assert_array_equal(tifffile.imread(out, series=2), array[2, :, ::2, ::2])


def test_ome_with_planes_elsewhere_is_refused(path):
    tifffile.imwrite(path, noise(5, 6, 8), ome=True, metadata={"axes": "ZYX"})
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeZ="5"', 'SizeZ="2000000000"'))
    with pytest.raises(ResizeError, match="several files"):
        load(path)


@pytest.mark.parametrize(
    ("axes", "dtype", "name", "kind", "stored"),
    [
        ("ZYX", "i2", "a.tif", "imagej", "ZYX"),
        ("TZYX", "f4", "a.tif", "imagej", "TZYX"),
        ("XYZ", "u1", "a.tif", "imagej", "ZYX"),
        ("ZYXC", "u2", "a.tif", "imagej", "ZCYX"),
        ("CZYX", "u2", "a.tif", "ome", "CZYX"),
        ("ZYX", "i1", "a.tif", "ome", "ZYX"),
        ("ZYX", "c8", "a.tif", "ome", "ZYX"),
        ("ZYX", "i8", "a.tif", "shaped", "ZYX"),
        ("TZYX", "u1", "a.OME.TIF", "ome", "TZYX"),
    ],
)
def test_a_volume_becomes_a_calibrated_stack(tmp_path, axes, dtype, name, kind, stored):
    array = noise(*(2, 3, 4, 5)[: len(axes)]).astype(dtype)
    affine = np.array([[0, -0.7, 0, 9], [0.5, 0, 0, 8], [0, 0, 3, 7], [0, 0, 0, 1]])
    volume = image_of(array, axes, "nifti", geometry=geometry_of(affine), time_step=2.5)
    assert "position and direction" in save(volume, tmp_path / name)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == (kind, stored)
        np.testing.assert_array_equal(tiff.asarray(), array.transpose([axes.index(axis) for axis in stored]))
    again = load(tmp_path / name)
    assert again.geometry.spacing == pytest.approx({"X": 0.5, "Y": 0.7, "Z": 3})
    assert again.measurement.time_step == (2.5 if "T" in axes else None)


def test_a_slope_is_applied(out):
    volume = image_of(np.full((2, 5, 6), 10, np.int16), "ZYX", "nifti", rescale=(0.5, -1.0))
    assert "real values" in save(volume, out)
    assert (tifffile.imread(out) == 4).all()


def test_ome_refuses_a_type_that_it_lacks(tmp_path):
    with pytest.raises(ResizeError, match="dtype='int32'"):
        save(image_of(np.zeros((2, 5, 6), np.int64), "ZYX", "nifti"), tmp_path / "a.ome.tif")


def test_bigtiff_only_when_needed(path, out, monkeypatch):
    hyperstack(path)
    save(load(path), out)
    assert not tifffile.TiffFile(out).is_bigtiff
    lower_bigtiff_limit(monkeypatch, 1000)
    save(load(path), out)
    assert tifffile.TiffFile(out).is_bigtiff
    np.testing.assert_array_equal(samples_of(load(out)), tifffile.imread(path))


def test_bytes_do_not_depend_on_threads_or_chunks(path, out):
    array = noise(3, 700, 500) // 32
    whole = image_of(array, "ZYX", "npy")
    split = streamed(array.shape, array.dtype, lambda: np.array_split(array.ravel(), 7))
    save(whole, path.with_suffix(".ome.tif"))
    save(changed(whole, samples=split), out.with_suffix(".ome.tif"), threads=4, memory=300_000)
    assert path.with_suffix(".ome.tif").read_bytes() == out.with_suffix(".ome.tif").read_bytes()


def test_an_error_at_the_end_of_the_source_leaves_no_file(out):
    def chunks():
        yield noise(2, 5, 6)
        raise ResizeError("bad checksum")

    with pytest.raises(ResizeError, match="checksum"):
        save(image_of(streamed((2, 5, 6), "u1", chunks), "ZYX", "nifti"), out)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("compression", [0, 1])
def test_a_stack_is_never_held_whole(path, out, compression):
    plane = np.tile(noise(1024), (1024, 1))
    samples = streamed((100, 1024, 1024), plane.dtype, lambda: (plane for _ in range(100)))
    save(image_of(samples, "ZYX", "npy"), path, compression=compression)
    tracemalloc.start()
    save(load(path), out, compression=compression, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert (out.stat().st_size > 100 * plane.nbytes) == (compression == 0)
    np.testing.assert_array_equal(tifffile.imread(out, key=99), plane)
